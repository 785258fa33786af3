//! Walkers: each knows one encoding and the `Visitor` trait, and no rule.

#[cfg(feature = "arrow")]
pub(crate) mod arrow;
pub(crate) mod avro;
mod candidates;
pub(crate) mod cells;
pub(crate) mod connect;
pub(crate) mod json;
pub(crate) mod outline;
mod path_tags;
mod pattern;
pub(crate) mod protobuf;
mod schema;
mod schema_text;
mod semantic;
mod string_format;
mod unframed;

pub use schema::Schema;
pub(crate) use schema::Types;
pub(crate) use unframed::Format;
pub use unframed::Unframed;
