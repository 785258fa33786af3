//! JSON, with or without a JSON Schema.

mod constant;
mod envelopes;
mod keywords;
mod references;
mod restrictions;
mod scan;
mod schema;
mod stand_ins;
mod subschema;
mod text;
mod uri;
mod validate;
mod walk;

pub(super) use scan::Scanner;
pub(crate) use scan::{NOT_JSON, Opening, is_valid, opening};
pub(crate) use schema::{Types, compile};
pub(crate) use text::encode;
pub(crate) use walk::walk_untyped;
pub(super) use walk::{Shape, walk};
