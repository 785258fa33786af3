//! Violation events: tallied for each batch, and aggregated under a flood.

mod aggregator;
mod tally;

pub use aggregator::EventAggregator;
pub use tally::Tally;
