//! Avro's binary encoding.

mod compile;
mod file;
mod layout;
mod logical;
mod names;
mod scalar;
mod schema;
mod skip;
mod transcode;
mod types;
mod walk;

pub(crate) use compile::compile;
pub use file::{AvroField, restore_avro, widen_avro, widened_avro_fields};
pub use layout::Layout;
pub(crate) use layout::of_layout;
pub(super) use logical::TimeOfDay;
pub(crate) use schema::Types;
pub(crate) use walk::{walk, walk_datum};
