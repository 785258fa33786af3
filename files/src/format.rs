//! The kinds of file, and how one is recognised.

use std::io::BufRead;
use std::path::Path;

use crate::Input;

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
}
