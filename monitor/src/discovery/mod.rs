//! Finds PII that nobody declared.
//!
//! A [`Sampler`] reads a sample of each topic, and an [`Inventory`] counts what the detectors
//! find in each field. It keeps names and counts, never a value. [`table`] and [`suggest`] present
//! inventories to a person, and `watch` reports them to the operator.

mod action;
mod fetch;
mod finding;
mod inventory;
mod json;
mod overlap;
mod read;
mod sample;
mod spread;
mod stored;
mod suggest;
mod table;
#[cfg(test)]
mod tests;
mod watch;

pub use inventory::Inventory;
pub use json::to_json;
pub use sample::{Sample, SampleError, Sampler};
pub use spread::Spread;
pub use suggest::{RuleScope, suggest, suggest_for};
pub(crate) use table::field_name;
pub use table::table;
pub(crate) use watch::watch;
