//! The first release's sidecar, as the operator sees it. It must keep working with every later operator.
//!
//! `policy` and `answers` are its parsers, and `tests/fixtures/v1-exchanges.json` holds each kind of
//! request that it sends with what it must be answered. Never change those to make a test pass.

mod answers;
mod exchanges;
mod policy;
mod test_operator;

pub use policy::{Framing, Policy};
