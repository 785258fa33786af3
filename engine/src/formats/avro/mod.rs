//! Avro's binary encoding.

mod layout;
mod scalar;
mod schema;
mod skip;
mod walk;

pub use layout::Layout;
pub(crate) use layout::of_layout;
pub(crate) use schema::{Types, compile};
pub(crate) use walk::walk;
