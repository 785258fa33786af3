//! People's secrets in a cluster. Only the operator reaches their store.

mod client;
mod key;
mod proof;

pub use client::ClusterSubjects;
pub(crate) use key::{ClusterKey, POD};
pub(crate) use proof::{Requester, SignedCommand};
