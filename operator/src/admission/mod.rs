//! The webhooks.
//!
//! [`Admission`] gathers what a request depends on, and pure functions decide. Objects stay JSON
//! throughout and changes are explicit patch operations, so fields of a newer Kubernetes survive.
//! A pod's own copy of the sidecar is never trusted: it is removed, and a fresh one is added.

mod annotations;
mod bypass;
mod changes;
mod decision;
mod default_connection;
#[cfg(test)]
mod fixtures;
mod injection;
mod object;
mod options;
mod patch;
mod preview;
mod records;
mod refusal;
mod resources;
mod review;
mod running;
mod workloads;

pub use options::Options;
pub use preview::{Preview, PreviewError, Verdict};
pub use review::{Admission, ReviewError};
pub use running::{bypassable, wants_sidecar};
