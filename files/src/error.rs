use std::io;
use std::path::PathBuf;

use topicveil_api::ControlError;

use crate::TableKind;

/// Why a file was not read to its end. No text here quotes a record.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {file}: {cause}")]
    Read { file: String, cause: io::Error },
    #[error("cannot write the output: {0}")]
    Write(io::Error),
    #[error("{file}{}: {cause}", .line.map(|line| format!(":{line}")).unwrap_or_default())]
    Content {
        file: String,
        line: Option<u64>,
        cause: String,
    },
    /// The records need a key or a schema that cannot be had. `cause` says whether to try again.
    #[error("{file}:{line}: {cause}")]
    Lookup {
        file: String,
        line: u64,
        cause: ControlError,
    },
    #[error("{file} has changed since it was listed: list it again")]
    Changed { file: String },
    #[error("{file} holds keys or belongs to a keyring, and is never read as data")]
    Keys { file: String },
    /// `kind` also says what to do about it.
    #[error("{file} cannot be read: it is {kind}")]
    Unsupported { file: String, kind: &'static str },
}

impl FileError {
    /// Where each file has an output of its own, a failure to write must say which.
    pub(crate) fn in_output(self, name: &str) -> FileSetError {
        match self {
            Self::Write(cause) => at(name)(cause),
            other => other.into(),
        }
    }
}

/// Why a command stopped before the end of its files.
#[derive(Debug, thiserror::Error)]
pub enum FileSetError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("standard input has no name to write under: leave out --to")]
    Unnamed,
    #[error("two files would both be written as {}: take them one at a time", .0.display())]
    SameName(PathBuf),
    #[error("{} would replace its own source: give --to another folder", .0.display())]
    OwnSource(PathBuf),
    #[error("these files cannot be joined into one: name a folder with --to")]
    CannotJoin,
    #[error("{} is not a regular file", .0.display())]
    NotRegular(PathBuf),
    #[error(
        "{name} belongs to {kind}, whose log says which files and rows count, and would no longer match them: go through the table's own engine, as the Spark recipe in docs/spark.md does"
    )]
    Table { name: String, kind: TableKind },
    /// Each has been told to the watcher.
    #[error("{count} of {of} files failed, and the others were done")]
    Failed { count: usize, of: usize },
}

/// Takes a file's name for messages, and not its path.
pub(crate) fn at(name: &str) -> impl FnOnce(io::Error) -> FileSetError + use<> {
    let path = name.into();
    |cause| FileSetError::Io { path, cause }
}

/// A [`FileError`] that is not yet told which file it is about.
#[derive(Debug)]
pub(crate) enum Problem {
    Read(io::Error),
    Write(io::Error),
    Content(Option<u64>, String),
    Lookup(u64, ControlError),
}

impl Problem {
    pub fn at(line: u64, cause: impl ToString) -> Self {
        Self::Content(Some(line), cause.to_string())
    }

    pub fn new(cause: impl ToString) -> Self {
        Self::Content(None, cause.to_string())
    }

    pub fn in_file(self, file: &str) -> FileError {
        let file = file.into();
        match self {
            Self::Read(cause) => FileError::Read { file, cause },
            Self::Write(cause) => FileError::Write(cause),
            Self::Lookup(line, cause) => FileError::Lookup { file, line, cause },
            Self::Content(line, cause) => FileError::Content { file, line, cause },
        }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}
