//! Runs the engine for a data path: the compiled policy, the caches and the one batch driver.
//!
//! A data path holds an [`Inspector`], which compiles the policy, keeps what it has looked up through
//! outages, and hands out a [`TopicPolicy`] on which records are inspected without waiting.
//! [`TopicPolicy::drive`] is the one loop that looks up what a batch lacks.

mod events;
mod inspector;
mod plaintext;
mod record_search;

pub use events::{EventAggregator, Tally};
pub use inspector::{
    Batch, BatchOptions, Fallback, Inspector, Lack, Needs, TopicPolicy, Uninspected, UnreadCounts,
};
pub use plaintext::{PlaintextCounts, PlaintextFinder, is_plaintext};

/// Every value behind our locks is valid between statements, so a poisoned lock is still usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
