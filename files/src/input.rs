use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use crate::FileError;

const BUFFER_BYTES: usize = 256 << 10;

/// A stream of bytes, and what to call it in messages.
pub struct Input {
    pub(crate) name: String,
    pub(crate) reader: BufReader<Box<dyn Read + Send>>,
}

impl Input {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        if path == Path::new("-") {
            return Ok(Self::new("stdin", io::stdin()));
        }
        let file = path.display().to_string();
        match File::open(path) {
            Ok(opened) => Ok(Self::new(&file, opened)),
            Err(cause) => Err(FileError::Read { file, cause }),
        }
    }

    pub fn new(name: &str, reader: impl Read + Send + 'static) -> Self {
        Self {
            name: name.into(),
            reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(reader)),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}
