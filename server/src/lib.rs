//! The data service: people and jobs read protected data while they hold no key.
//!
//! Replicas share no state. Opening a read gives its caller a ticket and splits, sealed with a secret
//! that all replicas have, and any of them streams a split. Each request is authorised afresh, and so
//! is each second of a stream. [`Callers`] says whose a token is and what holds for them; the records
//! go through the same code as those of `cat` and `protect`.

mod access;
mod callers;
pub mod client;
mod cluster;
mod failure;
mod file_callers;
mod folder;
mod https;
mod messages;
mod metrics;
mod reads;
mod reloaded;
mod routes;
mod seal;
mod service;
mod sessions;
mod sources;
mod splits;
mod stream;
mod tokens;
mod topic;
mod upload;
mod writes;

pub use callers::Callers;
pub use cluster::ClusterCallers;
pub use failure::{Code, Failure};
pub use file_callers::FileCallers;
pub use messages::{Column, Read, ReadRequest, Summary};
pub use service::{Options, Server};
pub use sources::parse_size;

/// Every value behind our locks is valid between statements, so a poisoned lock is still usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
