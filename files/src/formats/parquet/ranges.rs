//! Serves Parquet's many small reads from few large ones, since in an object store each is a request.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::unreadable;
use crate::error::Problem;
use crate::seekable::Seekable;

/// For the columns that are read side by side, each of which has a window.
const BUDGET_BYTES: u64 = 64 << 20;
const MIN_WINDOW_BYTES: u64 = 256 << 10;
const MAX_WINDOW_BYTES: u64 = 8 << 20;
/// To read so much in vain is quicker than a second request.
const MAX_GAP_BYTES: u64 = 16 << 10;

#[derive(Clone)]
pub(super) struct Ranges(Arc<Shared>);

struct Shared {
    file: Arc<dyn Seekable>,
    /// All that will be read, in order. Each is either one column chunk or no larger than a window.
    spans: Vec<Range<u64>>,
    window_bytes: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the index of its span: where a window starts, and its bytes.
    windows: BTreeMap<usize, (u64, Bytes)>,
    /// The decoder would pass it on as a fault of the file.
    failure: Option<io::Error>,
}

pub(super) fn range_of(column: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = column.byte_range();
    start..start + length
}

impl Ranges {
    /// Of what is `needed`, so many ranges are read `at_once`.
    pub fn new(
        file: Arc<dyn Seekable>,
        needed: impl Iterator<Item = Range<u64>>,
        at_once: usize,
    ) -> Self {
        let window_bytes =
            (BUDGET_BYTES / at_once.max(1) as u64).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES);
        let mut needed: Vec<_> = needed
            .filter(|it| !it.is_empty() && it.end <= file.size())
            .collect();
        needed.sort_by_key(|it| it.start);
        let mut spans: Vec<Range<u64>> = Vec::new();
        for range in needed {
            match spans.last_mut() {
                Some(last)
                    if range.start <= last.end + MAX_GAP_BYTES
                        && range.end - last.start <= window_bytes =>
                {
                    last.end = last.end.max(range.end);
                }
                _ => spans.push(range),
            }
        }
        Self(Arc::new(Shared {
            file,
            spans,
            window_bytes,
            state: Mutex::default(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn release_before(&self, offset: u64) {
        self.state()
            .windows
            .retain(|&span, _| self.0.spans[span].end > offset);
    }

    /// What a decoder's error comes to.
    pub fn explain(&self, error: impl std::fmt::Display) -> Problem {
        self.state()
            .failure
            .take()
            .map_or_else(|| unreadable(error), Problem::Read)
    }

    /// At least `length` bytes from `start`, and as many more as are at hand.
    fn bytes_from(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let Shared {
            file,
            spans,
            window_bytes,
            ..
        } = &*self.0;
        let end = start.checked_add(length).filter(|&it| it <= file.size());
        let end = end.ok_or(io::ErrorKind::UnexpectedEof)?;
        let span = spans.partition_point(|it| it.start <= start).checked_sub(1);
        let span = span.filter(|&it| end <= spans[it].end);
        let mut state = self.state();
        if let Some((at, bytes)) = span.and_then(|it| state.windows.get(&it))
            && (*at <= start && end <= at + bytes.len() as u64)
        {
            return Ok(bytes.slice((start - at) as usize..));
        }
        let range = match span.map(|it| &spans[it]) {
            Some(span) if span.end - span.start <= *window_bytes => span.clone(),
            Some(span) => start..span.end.min(end.max(start + window_bytes)),
            None => start..file.size().min(end.max(start + MAX_GAP_BYTES)),
        };
        let bytes = file.read_range(range.clone()).map_err(|error| {
            let kind = error.kind();
            state.failure = Some(error);
            io::Error::from(kind)
        })?;
        state
            .windows
            .extend(span.map(|it| (it, (range.start, bytes.clone()))));
        Ok(bytes.slice((start - range.start) as usize..))
    }
}

impl Length for Ranges {
    fn len(&self) -> u64 {
        self.0.file.size()
    }
}

impl ChunkReader for Ranges {
    type T = Onward;

    fn get_read(&self, start: u64) -> Result<Onward> {
        Ok(Onward {
            ranges: self.clone(),
            next: start,
            at_hand: Bytes::new(),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        match length {
            0 => Ok(Bytes::new()),
            _ => self
                .bytes_from(start, length as u64)
                .map(|it| it.slice(..length))
                .map_err(ParquetError::from),
        }
    }
}

pub(super) struct Onward {
    ranges: Ranges,
    /// The offset that follows `at_hand`.
    next: u64,
    at_hand: Bytes,
}

impl Read for Onward {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.at_hand.is_empty() && !out.is_empty() && self.next < self.ranges.len() {
            self.at_hand = self.ranges.bytes_from(self.next, 1)?;
            self.next += self.at_hand.len() as u64;
        }
        let length = out.len().min(self.at_hand.len());
        self.at_hand.copy_to_slice(&mut out[..length]);
        Ok(length)
    }
}
