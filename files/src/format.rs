//! The kinds of file, and how one is recognised.

use std::path::Path;

use serde::de::IgnoredAny;

use crate::Input;
use crate::compression::plain_name;
use crate::json_lines::{content, non_finite_as_null};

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

    /// By its extension, or by the one before `.gz` or `.zst`.
    pub fn of_path(path: &Path) -> Option<Self> {
        Self::named(plain_name(path).extension()?.to_str()?)
    }

    /// By its first bytes, then by its name. Anything else is taken for JSON Lines.
    pub fn of(input: &mut Input) -> Self {
        let (name, by_start) = (Path::new(&input.name), Self::of_start(&input.start));
        let is_file = input.seekable.is_some() || input.compression.is_some();
        match by_start {
            Some(binary @ (Self::Avro | Self::Parquet)) => binary,
            Some(text) if is_file && plain_name(name).extension().is_none() => text,
            _ => Self::of_path(name).unwrap_or(Self::JsonLines),
        }
    }

    /// For a file with no extension.
    pub(crate) fn of_start(start: &[u8]) -> Option<Self> {
        match (start, content(start)) {
            ([b'O', b'b', b'j', 1, ..], _) => Some(Self::Avro),
            ([b'P', b'A', b'R', b'1', 0..0x20, ..], _) => Some(Self::Parquet),
            (_, []) => Some(Self::JsonLines),
            (_, text @ [b'{' | b'[', ..]) => json_layout(text),
            (_, text) => has_table_layout(text).then_some(Self::Csv),
        }
    }
}

/// None for a log whose lines begin with a bracket.
fn json_layout(text: &[u8]) -> Option<Format> {
    let text = non_finite_as_null(text);
    let mut values = serde_json::Deserializer::from_slice(&text).into_iter::<IgnoredAny>();
    let is_cut = values
        .next()?
        .map_or_else(|it| it.is_eof().then_some(true), |_| Some(false))?;
    let (first, rest) = text.split_at(if is_cut {
        text.len()
    } else {
        values.byte_offset()
    });
    let next_on_line = rest.iter().find(|it| !b" \t\r".contains(it));
    match next_on_line {
        _ if first.contains(&b'\n') => Some(Format::Json),
        _ if first.starts_with(b"[") && rest.trim_ascii().is_empty() => Some(Format::Json),
        // Firehose puts nothing between its records, so a long first one tells nothing.
        None if is_cut => Some(Format::Json),
        None | Some(b'\n') => Some(Format::JsonLines),
        Some(b'{' | b'[') => Some(Format::Json),
        Some(_) => None,
    }
}

/// A line of plain names, and below it one with as many delimiters or with quotes.
fn has_table_layout(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let mut lines = text.split(['\r', '\n']).filter(|it| !it.is_empty());
    let (Some(header), Some(row)) = (lines.next(), lines.next()) else {
        return false;
    };
    let is_name = |cell: &str| {
        let name = cell.trim_matches(['"', ' ']);
        !name.starts_with(|it: char| it.is_ascii_digit())
            && name
                .chars()
                .all(|it| it.is_alphanumeric() || "_-. ".contains(it))
            && !name.ends_with('.')
    };
    [',', ';', '\t', '|'].into_iter().any(|delimiter| {
        let (above, below) = (
            header.split(delimiter).count(),
            row.split(delimiter).count(),
        );
        above > 1 && (below == above || row.contains('"')) && header.split(delimiter).all(is_name)
    })
}
