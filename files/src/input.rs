use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::compression::Compression;
use crate::error::Problem;
use crate::names::Namer;
use crate::seekable::{self, Seekable};
use crate::sniff::{self, START_BYTES};
use crate::stores::{self, Object};
use crate::{DataFile, FileError, Format};

/// Also about the size of a chunk.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;
pub(crate) const MAX_RECORD_BYTES: usize = 64 << 20;
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A stream of bytes, and what to call it in messages.
pub struct Input {
    pub(crate) name: String,
    /// Empty for a stream. Unlike `name`, it is not for messages.
    pub(crate) path: PathBuf,
    pub(crate) reader: BufReader<Box<dyn Read + Send>>,
    /// The same bytes, for a format that must seek.
    pub(crate) seekable: Option<Arc<dyn Seekable>>,
    /// The names and values of the `name=value` folders above it. They are columns of each record.
    pub(crate) partitions: Vec<(String, Option<String>)>,
    /// Of a Parquet file, only these are read.
    pub(crate) row_groups: Option<Range<usize>>,
    /// A copy of the first bytes that `reader` gives.
    pub(crate) start: Vec<u8>,
    /// What `reader` undoes.
    pub(crate) compression: Option<Compression>,
}

impl Input {
    /// Opens a file or a URL, or standard input for `-`. See [`DataFile::open`].
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let name = Namer::default().of_file(path);
        let found = match path == Path::new("-") {
            true => None,
            false => DataFile::look_up(path).map_err(|it| Problem::Read(it).in_file(&name))?,
        };
        let file = found.unwrap_or_else(|| DataFile::bare(path.into()));
        DataFile { name, ..file }.open()
    }

    /// Waits for its first bytes, and treats them as [`DataFile::open`] does.
    pub fn from_reader(name: &str, reader: impl Read + Send + 'static) -> Result<Self, FileError> {
        Self::new(name, reader).recognise()
    }

    pub(crate) fn of_file(name: &str, file: File) -> io::Result<Self> {
        let is_regular = file.metadata()?.is_file();
        let copy = is_regular.then(|| file.try_clone()).transpose()?;
        Ok(Self {
            seekable: copy.map(seekable::local).transpose()?,
            ..Self::new(name, file)
        })
    }

    pub(crate) fn of_object(name: &str, object: &Object) -> io::Result<Self> {
        let (reader, seekable) = stores::open(object)?;
        Ok(Self {
            seekable: Some(seekable),
            ..Self::new(name, reader)
        })
    }

    /// Looks at its start, undoes its compression, and refuses what is no data that can be read.
    pub(crate) fn recognise(self) -> Result<Self, FileError> {
        let file = self.name.clone();
        let input = self
            .unpack()
            .map_err(|it| Problem::Read(it).in_file(&file))?;
        if sniff::is_key_file(&input.start) {
            return Err(FileError::Keys { file });
        }
        let kind = match input.compression {
            Some(_) if Compression::of_start(&input.start).is_some() => {
                Some("compressed twice: decompress it once")
            }
            Some(_) if Format::of_start(&input.start) == Some(Format::Parquet) => {
                Some("Parquet inside gzip or zstd, which cannot be read in parts: decompress it")
            }
            _ => sniff::unsupported_kind(Path::new(&file), &input.start),
        };
        kind.map_or(Ok(input), |kind| Err(FileError::Unsupported { file, kind }))
    }

    fn unpack(mut self) -> io::Result<Self> {
        // A range spares a store from sending all of it, and a pipe must not wait for more.
        self.start = match &self.seekable {
            Some(file) if file.size() == 0 => Vec::new(),
            Some(file) => {
                let first = |bytes: usize| file.read_range(0..file.size().min(bytes as u64));
                match first(START_BYTES)? {
                    start if start.starts_with(sniff::SQLITE) => {
                        first(sniff::DATABASE_START_BYTES)?.into()
                    }
                    start => start.into(),
                }
            }
            None => self
                .reader
                .fill_buf()?
                .iter()
                .take(START_BYTES)
                .copied()
                .collect(),
        };
        let Some(compression) = Compression::of_start(&self.start) else {
            return Ok(self);
        };
        let (mut plain, mut start) = (compression.reader(self.reader)?, Vec::new());
        (&mut plain)
            .take(START_BYTES as u64)
            .read_to_end(&mut start)?;
        Ok(Self {
            start: start.clone(),
            compression: Some(compression),
            ..Self::new(&self.name, io::Cursor::new(start).chain(plain))
        })
    }

    pub(crate) fn new(name: &str, reader: impl Read + Send + 'static) -> Self {
        Self {
            name: name.into(),
            path: PathBuf::new(),
            reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(reader)),
            seekable: None,
            partitions: Vec::new(),
            row_groups: None,
            start: Vec::new(),
            compression: None,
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
