//! People's keys. A batch asks for all that it lacks at once, and an erasure takes one away at once.
//!
//! They are too many for the cache, which is copied on each change, and an erasure cannot wait for
//! a batch to give up its snapshot. So they are in tables that all batches share.

mod batch;
mod follow;
mod held;
mod table;
#[cfg(test)]
pub(super) mod tests;

pub(super) use batch::{PeopleMisses, PeoplePins};
pub(super) use held::{HeldKeys, Identity};
