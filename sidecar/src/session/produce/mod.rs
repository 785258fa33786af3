//! Produce requests. Each partition's batch is forwarded, rewritten record for record, or refused.

mod executor;
mod response;

pub use executor::forward;
pub use response::PendingResponse;
