//! Produce requests. Each partition's batch is forwarded, rewritten record for record, or refused.
//!
//! `planner` makes the decisions, and does no I/O. `executor` carries out its steps for a request,
//! and `response` for the broker's response. `oversized` takes apart a request too large to hold,
//! and `ahead` spreads one over several cores.

mod ahead;
mod executor;
mod oversized;
mod planner;
mod response;

pub use executor::forward;
pub use oversized::forward_oversized;
pub use response::PendingResponse;
