//! What every format provides: chunks of records, and a way to write them back.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use topicveil_engine::{Schema, Table, Unframed};

use crate::Malformed;
use crate::error::Problem;

/// A file that is open for reading.
pub(crate) struct Source {
    pub chunks: Box<dyn Iterator<Item = Result<Box<dyn Chunk>, Problem>> + Send>,
    /// Writes a file of the same kind.
    pub sink: Box<dyn Sink>,
    pub warnings: Vec<String>,
    /// Unlike a warning, it does not mean that some part of the file goes unread.
    pub hint: Option<String>,
}

impl Source {
    pub fn new<C: Chunk + 'static>(
        mut next: impl FnMut() -> Result<Option<C>, Problem> + Send + 'static,
        sink: impl Sink + 'static,
    ) -> Self {
        let chunks =
            std::iter::from_fn(move || next().map(|it| it.map(|it| Box::new(it) as _)).transpose());
        Self {
            chunks: Box::new(chunks),
            sink: Box::new(sink),
            warnings: Vec::new(),
            hint: None,
        }
    }
}

/// Some consecutive records.
pub(crate) trait Chunk: Send {
    /// About how many bytes of the file it stands for.
    fn size(&self) -> u64;
    fn records(&mut self) -> Result<Records, Problem>;
    /// In the file's own format.
    fn render(&self, results: Results) -> Result<Output, Problem>;
    /// As JSON Lines or Arrow, for another format to be made of.
    fn export(&self, results: Results) -> Result<Output, Problem>;
}

pub(crate) enum Output {
    Bytes(Vec<u8>),
    Arrow(RecordBatch),
}

pub(crate) trait Sink {
    fn write(&mut self, output: Output, out: &mut dyn Write) -> Result<(), Problem>;
    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Problem>;

    /// See [`Summary::stale_lists`](crate::Summary::stale_lists).
    fn has_dropped_listed_values(&self) -> bool {
        false
    }
}

/// A file that is the bytes of its chunks one after another, with these around them.
#[derive(Default)]
pub(crate) struct ByteSink {
    pub head: Vec<u8>,
    pub separator: &'static [u8],
    pub tail: &'static [u8],
    pub has_begun: bool,
}

impl Sink for ByteSink {
    fn write(&mut self, output: Output, out: &mut dyn Write) -> Result<(), Problem> {
        let Output::Bytes(bytes) = output else {
            return Err(Problem::new("its records cannot be written as they were"));
        };
        if bytes.is_empty() {
            return Ok(());
        }
        let before = if std::mem::replace(&mut self.has_begun, true) {
            self.separator
        } else {
            &self.head
        };
        write_all(out, &[before, &bytes])
    }

    fn finish(&mut self, out: &mut dyn Write) -> Result<(), Problem> {
        write_all(
            out,
            &[if self.has_begun { &[] } else { &self.head }, self.tail],
        )
    }
}

pub(crate) fn write_all(out: &mut dyn Write, parts: &[&[u8]]) -> Result<(), Problem> {
    parts
        .iter()
        .try_for_each(|part| out.write_all(part))
        .and_then(|()| out.flush())
        .map_err(Problem::Write)
}

/// A chunk's records, as the engine reads them.
#[derive(Default)]
pub(crate) struct Records {
    pub bytes: Vec<u8>,
    pub entries: Vec<Entry>,
    pub encoding: Encoding,
}

#[derive(Default)]
pub(crate) enum Encoding {
    #[default]
    Json,
    Schema(Arc<Schema>),
    /// Each entry is the row of its index, and has no bytes.
    Table(Arc<Table>),
}

pub(crate) struct Entry {
    /// Its line or, in a binary file, its place from 1.
    pub number: u64,
    pub range: Range<usize>,
    pub state: State,
}

#[derive(Clone)]
pub(crate) enum State {
    Value,
    /// A tombstone, or a blank line: it is kept, and no rule sees it.
    Empty,
    Malformed(Malformed),
}

impl Records {
    pub fn with_schema(schema: &Arc<Schema>, bytes: Vec<u8>, entries: Vec<Entry>) -> Self {
        Self {
            bytes,
            entries,
            encoding: Encoding::Schema(schema.clone()),
        }
    }

    pub fn value(&self, index: usize) -> Unframed<'_> {
        let bytes = &self.bytes[self.entries[index].range.clone()];
        match &self.encoding {
            Encoding::Json => Unframed::json(bytes),
            Encoding::Schema(schema) => Unframed::new(schema, bytes),
            Encoding::Table(table) => table.row(index),
        }
    }
}

pub(crate) enum Decision {
    Kept,
    Changed(Vec<u8>),
    Dropped,
}

#[derive(Clone, Copy)]
pub(crate) struct Results<'a>(pub &'a Records, pub &'a [Decision]);

/// A record that is to be written.
pub(crate) struct Kept<'a> {
    pub index: usize,
    pub entry: &'a Entry,
    pub bytes: &'a [u8],
    pub is_changed: bool,
}

impl<'a> Results<'a> {
    pub fn kept(self) -> impl Iterator<Item = Kept<'a>> {
        self.0
            .entries
            .iter()
            .zip(self.1)
            .enumerate()
            .filter_map(|(index, (entry, decision))| match decision {
                Decision::Kept => Some(Kept {
                    index,
                    entry,
                    bytes: &self.0.bytes[entry.range.clone()],
                    is_changed: false,
                }),
                Decision::Changed(bytes) => Some(Kept {
                    index,
                    entry,
                    bytes,
                    is_changed: true,
                }),
                Decision::Dropped => None,
            })
    }
}

impl Kept<'_> {
    pub fn unwritable(&self) -> Problem {
        unwritable(self.entry.number)
    }
}

pub(crate) fn unwritable(number: u64) -> Problem {
    Problem::at(
        number,
        "the rules turn this record into something that the file cannot hold: in a file, protect fields, with no `in: payload` or `inHeader`, and no processor that changes its form",
    )
}
