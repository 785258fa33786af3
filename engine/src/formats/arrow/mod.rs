//! Arrow record batches, a row at a time.
//!
//! Values are read where they lie. Arrays cannot be edited, so the bytes that a row carries from
//! stage to stage are a list of its `changes`. At the end only the arrays with a change are rebuilt.

mod arrays;
mod changes;
mod compact;
mod detach;
mod rebuild;
mod retype;
mod schema;
mod table;
mod text;
mod types;
mod variant;
mod walk;

/// Columns one at a time: their types before and after the rules, and what they hold.
pub mod columns {
    pub use super::compact::{compact_column, trim_column};
    pub use super::detach::detach_column;
    pub use super::retype::{
        TYPE_KEY, awaiting_restoration, each_string, inner_fields, is_leaf, is_string, leaf_arrays,
        may_hold_envelope, restored, retype, type_name, widened, with_inner_fields,
    };
    pub use super::text::{GEOMETRY_EXTENSION, JSON_EXTENSION, VARIANT_EXTENSION};
}

pub use compact::compact;
pub(crate) use schema::Types;
pub use table::{Table, TableError};
pub(crate) use walk::walk;
