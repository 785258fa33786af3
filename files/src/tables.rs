//! Folders whose files are listed in a log, so that they are no ordinary files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fmt, fs, io};

use regex::bytes::Regex;

use crate::stores;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TableKind {
    Delta,
    Iceberg,
    Hudi,
    /// The file sink of Spark's structured streaming, whose log has each file's length.
    SparkStream,
}

/// Other folders have this name too, so only what is in it tells.
pub(crate) const ICEBERG_LOG: &str = "metadata";
const LOGS: [(&str, TableKind); 3] = [
    ("_delta_log", TableKind::Delta),
    (".hoodie", TableKind::Hudi),
    ("_spark_metadata", TableKind::SparkStream),
];

impl TableKind {
    pub(crate) fn of_log(folder_name: &OsStr) -> Option<Self> {
        LOGS.iter().find(|it| folder_name == it.0).map(|it| it.1)
    }

    /// If so, its files hold rows that it no longer has, and its log holds values.
    pub(crate) fn keeps_history(self) -> bool {
        self != Self::SparkStream
    }
}

impl fmt::Display for TableKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Delta => "a Delta table",
            Self::Iceberg => "an Iceberg table",
            Self::Hudi => "a Hudi table",
            Self::SparkStream => "the output of a Spark stream",
        })
    }
}

/// `v1.metadata.json` from a Hadoop catalog, and `00001-UUID.metadata.json` from the others.
pub(crate) fn is_iceberg_version(path: &Path) -> bool {
    static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?-u)^(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?$").ok()
    });
    path.parent().is_some_and(|it| it.ends_with(ICEBERG_LOG))
        && (NAME.as_ref().zip(path.file_name()))
            .is_some_and(|(pattern, name)| pattern.is_match(name.as_encoded_bytes()))
}

/// Looks at the folders above paths, and at each only once.
#[derive(Default)]
pub(crate) struct TablesAbove(HashSet<PathBuf>);

impl TablesAbove {
    /// The table that `path` is in, unless that has been told before. `path` need not exist.
    pub fn find(&mut self, path: &Path) -> io::Result<Option<TableKind>> {
        let real = match stores::is_url(path) {
            true => path.to_owned(),
            false => real_path(path)?,
        };
        for folder in real.ancestors().skip(1) {
            let is_past_bucket = stores::is_url(path) && folder.components().count() < 2;
            if is_past_bucket || !self.0.insert(folder.into()) {
                break;
            }
            match kind_of(folder) {
                // A role is often held to one prefix, and may not list what is above it.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Ok(None) => {}
                other => return other,
            }
        }
        Ok(None)
    }
}

/// Follows the links in as much of it as exists.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let whole = std::path::absolute(path)?;
    let real = whole.ancestors().find_map(|start| {
        let rest = whole.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.join(rest))
    });
    Ok(real.unwrap_or(whole))
}

fn kind_of(folder: &Path) -> io::Result<Option<TableKind>> {
    let is_stored = stores::is_url(folder);
    let exists = |log: &Path| match is_stored {
        true => stores::has_any(log),
        false => Ok(log.is_dir()),
    };
    for (log, kind) in LOGS {
        if exists(&folder.join(log))? {
            return Ok(Some(kind));
        }
    }
    let log = folder.join(ICEBERG_LOG);
    let is_iceberg = exists(&log)?
        && match is_stored {
            true => (stores::list(&log)?.iter()).any(|it| is_iceberg_version(&it.url)),
            false => (fs::read_dir(&log)?.flatten()).any(|it| is_iceberg_version(&it.path())),
        };
    Ok(is_iceberg.then_some(TableKind::Iceberg))
}
