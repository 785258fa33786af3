//! Controllers, admission and the control API.
//!
//! Watches fill a store, and from the store each replica builds the same model of what is in force.
//! Every replica answers admission, and serves sidecars from its model. The one that holds the
//! Lease also runs the controllers. Replicas never talk to each other: what they must share, such
//! as keys and who holds which rule, goes through the API server.

pub mod admission;
mod api;
mod certificates;
mod controllers;
#[cfg(test)]
mod first_release;
mod generation_store;
pub mod in_force;
mod installation;
mod key_secret;
pub mod keys;
mod kubernetes;
mod leader;
pub mod lost;
mod metrics;
mod model;
mod modules;
mod monitors;
mod replica_status;
mod run;
mod server;
mod services;
mod settings;
pub mod status;
mod store;
pub mod subjects;

pub use installation::{Cluster, ClusterError};
pub use run::{Options, StartError, run};
pub use settings::Settings;
