//! Policy, schemas, keys and a place for events, for every data path.

pub mod telemetry;
