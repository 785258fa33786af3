//! The engine over files at rest.
//!
//! An [`Input`] is a named stream of bytes. A format, today [`JsonLines`], cuts it into records and
//! writes them back. A pass ([`protect`], [`reveal`] or [`survey`]) hands each record to the engine
//! and tells its caller of every finding as a [`Notice`]. One record is in memory at a time.

mod error;
mod input;
mod json_lines;
mod notice;
mod pass;

pub use error::FileError;
pub use input::Input;
pub use json_lines::{JsonLines, Line, Malformed};
pub use notice::{Notice, Subject, Summary};
pub use pass::{protect, reveal, survey};
