//! People's secrets in a cluster. Only the operator reaches their store.

mod client;
mod holders;
mod key;
mod proof;

pub use client::ClusterSubjects;
pub(crate) use holders::{has_ended_since, holder_name, pod_of};
pub(crate) use key::ClusterKey;
pub(crate) use proof::{Requester, SignedCommand};
