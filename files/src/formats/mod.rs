//! The kinds of file, and how one is recognised.

mod avro;
mod csv;
mod csv_dialect;
mod json;
mod lines;
mod parquet;
mod parquet_types;
mod parquet_writer;
mod pushdown;

use std::io::BufRead;
use std::path::Path;

pub(crate) use csv::write_cell;
pub use csv_dialect::Dialect;
pub(crate) use pushdown::Pushdown;

use crate::Input;
use crate::chunk::Source;
use crate::error::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    JsonLines,
    Json,
    Csv,
    Text,
    Avro,
    Parquet,
}

impl Format {
    /// Each name is also an extension.
    pub const NAMES: [(&str, Self); 10] = [
        ("jsonl", Self::JsonLines),
        ("ndjson", Self::JsonLines),
        ("json", Self::Json),
        ("csv", Self::Csv),
        ("tsv", Self::Csv),
        ("text", Self::Text),
        ("txt", Self::Text),
        ("log", Self::Text),
        ("avro", Self::Avro),
        ("parquet", Self::Parquet),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(name))
            .map(|it| it.1)
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        Self::named(path.extension()?.to_str()?)
    }

    /// By its first bytes, then by its name. Anything else is taken for JSON Lines.
    pub fn of(input: &mut Input) -> Self {
        match input.reader.fill_buf() {
            Ok([b'O', b'b', b'j', 1, ..]) => Self::Avro,
            Ok([b'P', b'A', b'R', b'1', 0..0x20, ..]) => Self::Parquet,
            _ => Self::of_path(Path::new(&input.name)).unwrap_or(Self::JsonLines),
        }
    }

    /// `names` are the fields that rules and conditions spell.
    pub(crate) fn open(
        self,
        input: Input,
        dialect: Dialect,
        names: &[&str],
        pushdown: &Pushdown,
    ) -> Result<Source, Problem> {
        match self {
            Self::JsonLines => Ok(lines::open_json(input)),
            Self::Text => lines::open_text(input),
            Self::Json => json::open(input),
            Self::Csv => csv::open(input, dialect, names),
            Self::Avro => avro::open(input),
            Self::Parquet => parquet::open(input, pushdown),
        }
    }
}
