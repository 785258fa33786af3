use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::FileError;
use crate::error::Problem;
use crate::seekable::{self, Seekable};

/// Also about the size of a chunk.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 20;
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A stream of bytes, and what to call it in messages.
pub struct Input {
    pub(crate) name: String,
    pub(crate) reader: BufReader<Box<dyn Read + Send>>,
    /// The same bytes, for a format that must seek.
    pub(crate) file: Option<File>,
    pub(crate) seekable: Option<Arc<dyn Seekable>>,
    /// The names and values of the `name=value` folders above it. They are columns of each record.
    pub(crate) partitions: Vec<(String, Option<String>)>,
    /// Of a Parquet file, only these are read.
    pub(crate) row_groups: Option<Range<usize>>,
}

impl Input {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        if path == Path::new("-") {
            return Ok(Self::new("stdin", io::stdin()));
        }
        let name = path.display().to_string();
        let open = || {
            let file = File::open(path)?;
            let seekable = file
                .metadata()?
                .is_file()
                .then(|| file.try_clone())
                .transpose()?;
            Ok(Self {
                seekable: seekable
                    .as_ref()
                    .map(|it| seekable::local(it.try_clone()?))
                    .transpose()?,
                file: seekable,
                ..Self::new(&name, file)
            })
        };
        open().map_err(|cause| Problem::Read(cause).in_file(&name))
    }

    pub(crate) fn new(name: &str, reader: impl Read + Send + 'static) -> Self {
        Self {
            name: name.into(),
            reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(reader)),
            file: None,
            seekable: None,
            partitions: Vec::new(),
            row_groups: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn select_row_groups(&mut self, groups: Range<usize>) {
        self.row_groups = Some(groups);
    }

    /// Appends the whole lines that are at hand, or waits for one. False at the end.
    pub(crate) fn read_lines(&mut self, number: u64, out: &mut Vec<u8>) -> Result<bool, Problem> {
        let buffered = self.reader.fill_buf()?;
        if let Some(end) = memchr::memrchr(b'\n', buffered) {
            out.extend_from_slice(&buffered[..=end]);
            self.reader.consume(end + 1);
            return Ok(true);
        }
        self.read_line(number, out)
    }

    pub(crate) fn read_line(&mut self, number: u64, out: &mut Vec<u8>) -> Result<bool, Problem> {
        match (&mut self.reader)
            .take(MAX_RECORD_BYTES as u64 + 1)
            .read_until(b'\n', out)?
        {
            length if length > MAX_RECORD_BYTES => Err(Problem::at(
                number,
                format!(
                    "the line is longer than {} MiB: put each record on a line of its own",
                    MAX_RECORD_BYTES >> 20
                ),
            )),
            length => Ok(length > 0),
        }
    }

    /// Takes a byte-order mark off the start, and returns it.
    pub(crate) fn take_mark(&mut self) -> io::Result<&'static [u8]> {
        let mark = if self.reader.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            BYTE_ORDER_MARK
        } else {
            &[]
        };
        self.reader.consume(mark.len());
        Ok(mark)
    }
}

/// In UTF-16 or a compressed file, rules would find nothing and say nothing.
pub(crate) fn as_text(bytes: &[u8], line: u64) -> Result<&str, Problem> {
    match str::from_utf8(bytes) {
        Ok(_) if memchr::memchr(0, bytes).is_some() => Err(Problem::at(
            line,
            "the line is not UTF-8 text, or holds a NUL: remove that, or save the file as UTF-8",
        )),
        text => text.map_err(|_| Problem::at(line, crate::Malformed::Encoding)),
    }
}
