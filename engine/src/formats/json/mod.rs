//! JSON, with or without a JSON Schema.

mod references;
mod scan;
mod schema;
mod text;
mod walk;

pub(super) use scan::Scanner;
pub(crate) use scan::{Opening, is_valid, opening};
pub(crate) use schema::{Types, compile};
pub(crate) use text::encode;
pub(crate) use walk::walk_untyped;
pub(super) use walk::{Shape, walk};
