//! The webhooks.
//!
//! [`Admission`] gathers what a request depends on, and pure functions decide. They read typed pods,
//! and changes are patch operations on the original JSON, so fields of a newer Kubernetes survive.
//! A pod's own copy of the sidecar is never trusted: it is removed, and a fresh one is added. What
//! other admission steps did to ours is carried over.

mod annotations;
mod audit;
mod bypass;
mod changes;
mod claim;
mod decision;
mod default_connection;
mod events;
#[cfg(test)]
mod fixtures;
mod injection;
mod json;
mod operator_addresses;
mod options;
mod outline;
mod patch;
mod pod;
mod preview;
mod refusal;
mod reinvocation;
mod reserved;
mod resources;
mod review;
mod running;
mod workloads;

pub(crate) use audit::ChangeAudit;
pub use options::Options;
pub use preview::{Preview, PreviewError, PreviewOutcome};
pub use review::{Admission, ReviewError};
pub use running::{bypassable, wants_sidecar};

#[deprecated(note = "renamed to `PreviewOutcome`")]
pub type Verdict = PreviewOutcome;
