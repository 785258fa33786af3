//! Protobuf's wire format, in any syntax or edition. Unknown fields are kept as they are.

mod check;
mod choice;
mod descriptor;
mod files;
mod link;
mod names;
mod scalar;
mod schema;
mod text;
mod walk;
mod wire;

pub(crate) use link::compile;
pub(crate) use schema::Types;
pub(crate) use walk::walk;
