//! Violation events: tallied for each batch, and folded under a flood.

mod folder;
mod tally;

pub use folder::EventFolder;
pub use tally::Tally;
