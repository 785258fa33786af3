//! The engine over files at rest.
//!
//! A [`FileSet`] is the files of one command, which can be written elsewhere or go through a
//! [`Purge`]. Each becomes an [`OpenFile`], and its format cuts it into chunks. A chunk is worked on
//! by one of several threads: it shows the engine its records, a [`Task`] decides what becomes of
//! each, and the chunk writes itself back in its own format or in another. Only a few chunks are in
//! memory at once.

// Each feature is the only user of some of the shared code.
#![cfg_attr(not(all(feature = "parquet", feature = "stores")), allow(dead_code))]

pub mod batches;
mod chunk;
mod compression;
mod convert;
mod data_file;
mod entries;
mod error;
mod file_set;
mod folder;
mod format;
mod formats;
mod header_doubt;
mod input;
mod json_lines;
mod mirror;
mod names;
mod new_file;
mod notice;
mod omission;
mod open_file;
mod parallel;
mod partitioned_json;
mod partitions;
mod purge;
mod replace;
mod seekable;
mod sniff;
mod stores;
mod subjects;
mod tables;
mod task;
mod verify;
mod worker;
mod write;

pub use convert::{Converter, OutputFormat, SchemaSampler};
pub use data_file::DataFile;
pub use error::{FileError, FileSetError};
pub use file_set::{Failure, FileSet, ReadOptions};
pub use folder::find_files;
pub use format::Format;
pub use formats::Dialect;
pub use input::Input;
pub use json_lines::{JsonLines, Line, Malformed};
pub use names::PrivateColumns;
pub use new_file::NewFile;
pub use notice::Summary;
pub use omission::{Omission, Omitted};
pub use open_file::{Destination, OpenFile, Watcher};
pub use purge::{Purge, PurgeTotals, Purged};
pub use replace::{Draft, draft_path};
pub use stores::Object;
pub use subjects::{Subjects, read_ids};
pub use tables::TableKind;
pub use task::{Selection, Task};

#[deprecated(note = "renamed to `DataFile`")]
pub type Found = DataFile;
#[deprecated(note = "renamed to `OpenFile`")]
pub type Pass<'a> = OpenFile<'a>;
#[deprecated(note = "renamed to `OutputFormat`")]
pub type Target = OutputFormat;
