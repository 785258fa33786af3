//! Which files in a folder are not read, and why.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::compression::plain_name;
use crate::{DataFile, FileError, Format, TableKind, sniff};

/// Why a file or folder is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    Link,
    UnknownKind,
    /// What it is, and what to do about that.
    Unsupported(&'static str),
    Hidden,
    TableLog(TableKind),
    /// It is no data, so nothing is missed without it.
    Keys,
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link => f.write_str("it is a link or a device: name it"),
            Self::UnknownKind => f.write_str("its format is not known: name it, or pass --format"),
            Self::Unsupported(kind) => write!(f, "it is {kind}"),
            Self::Hidden => f.write_str("it is hidden: name it"),
            Self::TableLog(kind) if kind.keeps_history() => write!(f, "it is the log of {kind}, and may hold the least and greatest value of each column in each file"),
            Self::TableLog(kind) => write!(f, "it is the log of {kind}"),
            Self::Keys => f.write_str("it holds keys or belongs to a keyring, and is never read as data: keep it apart from the data"),
        }
    }
}

pub struct Omitted {
    pub path: PathBuf,
    /// As in [`DataFile::name`].
    pub name: String,
    pub reason: Omission,
}

impl Omitted {
    /// Whether it makes a command's exit status 1.
    pub(crate) fn is_missed(&self) -> bool {
        !matches!(self.reason, Omission::Keys | Omission::Hidden)
    }
}

/// A file that is wanted and cannot be read is kept, so that it fails in its turn.
pub(crate) fn omission(file: &DataFile, is_wanted: bool) -> Option<Omission> {
    if sniff::has_key_file_name(&file.path) {
        return Some(Omission::Keys);
    }
    if file.path.ends_with("_metadata") {
        return Some(Omission::Unsupported(
            "a summary of Parquet files, with the least and greatest value of each column: delete it",
        ));
    }
    let by_name = Format::of_path(&file.path);
    // A pipe can be read only once, and in a store each look is a request. Opening checks again.
    let is_looked_at = match file.object {
        Some(_) => sniff::may_be_key_file(&file.path),
        None => file.path.is_file(),
    };
    let is_known_by_content =
        plain_name(&file.path).extension().is_none() && !is_bookkeeping(&file.relative);
    match is_looked_at.then(|| file.open()) {
        Some(Err(FileError::Keys { .. })) => Some(Omission::Keys),
        _ if is_wanted || by_name.is_some() => None,
        Some(Err(FileError::Unsupported { kind, .. })) => Some(Omission::Unsupported(kind)),
        Some(Err(_)) if is_known_by_content => None,
        Some(Ok(input)) if is_known_by_content && Format::of_start(&input.start).is_some() => None,
        // As in `part-0.parquet.snappy`, which is named after the codec inside it.
        Some(Ok(input))
            if matches!(
                Format::of_start(&input.start),
                Some(Format::Avro | Format::Parquet)
            ) && sniff::unsupported_kind_by_name(&file.path).is_some() =>
        {
            None
        }
        _ => Some(
            sniff::unsupported_kind_by_name(&file.path)
                .map_or(Omission::UnknownKind, Omission::Unsupported),
        ),
    }
}

/// What jobs keep beside their data, often as JSON with no extension: all that Hadoop hides behind
/// a `_`, the `metadata` of a Spark checkpoint, and the `manifest` of Redshift.
fn is_bookkeeping(relative: &Path) -> bool {
    let mut names = relative.iter().map(|it| it.as_encoded_bytes());
    names.any(|it| it.starts_with(b"_") && !it.contains(&b'='))
        || ["metadata", "manifest"]
            .iter()
            .any(|it| relative.ends_with(it))
}
