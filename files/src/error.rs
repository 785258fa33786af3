use std::io;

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
}

/// A [`FileError`] that is not yet told which file it is about.
#[derive(Debug)]
pub(crate) enum Problem {
    Read(io::Error),
    Write(io::Error),
    Content(Option<u64>, String),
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
            Self::Content(line, cause) => FileError::Content { file, line, cause },
        }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}
