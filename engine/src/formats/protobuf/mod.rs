//! Protobuf's wire format, proto2 and proto3. Unknown fields are kept as they are.

mod choice;
mod files;
mod scalar;
mod schema;
mod walk;
mod wire;

pub(crate) use schema::{Types, compile};
pub(crate) use walk::walk;
