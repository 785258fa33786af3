//! Avro's binary encoding.

mod scalar;
mod schema;
mod walk;

pub(crate) use schema::{Types, compile};
pub(crate) use walk::walk;
