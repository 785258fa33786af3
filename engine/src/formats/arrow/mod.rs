//! Arrow record batches, a row at a time.
//!
//! Values are read where they lie. Arrays cannot be edited, so the bytes that a row carries from
//! stage to stage are a list of its `changes`. At the end only the arrays with a change are rebuilt.

mod arrays;
mod changes;
mod compact;
mod rebuild;
mod scalar;
mod schema;
mod table;
mod walk;

pub use compact::compact;
pub(crate) use schema::Types;
pub use table::{Table, TableError};
pub(crate) use walk::walk;
