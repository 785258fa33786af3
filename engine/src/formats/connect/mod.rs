//! Kafka Connect's JSON: `{"schema": …, "payload": …}`. The wrapper is transparent, and its schema
//! gives the payload's types.

mod maps;
mod schema;
mod wrapper;

pub(crate) use schema::{Types, compile};
pub(crate) use wrapper::{PAYLOAD, SCHEMA, Wrapper, may_hide_envelope};
