//! Reads one version of an object, in ranges. No request stays open while its reader is slow.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::GetOptions;

use super::errors::changed;
use super::location::Kind;
use super::runtime::{Pending, run};
use super::{Place, is_same};
use crate::seekable::Seekable;
use crate::stores::Object;

/// Enough to tell the format. A reader that stops there, as Parquet's does, has fetched no more.
const FIRST_BYTES: u64 = 256 << 10;
const REQUEST_BYTES: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 4;

/// The object from its start, and in any order. Nothing is fetched until it is read, and both fail
/// once the object has changed.
pub(crate) fn open(object: &Object) -> io::Result<(Box<dyn Read + Send>, Arc<dyn Seekable>)> {
    let place = Place::of(&object.url)?;
    let (store, key) = (place.store.clone(), place.key.clone());
    run(async move { store.check_complete(&key).await })?;
    let version = Arc::new(Version {
        place,
        object: object.clone(),
    });
    let ranges = Arc::new(Ranges {
        version,
        first: OnceLock::new(),
    });
    let stream = Sequential {
        ranges: ranges.clone(),
        at_hand: Bytes::new(),
        position: 0,
        ahead: VecDeque::new(),
    };
    Ok((Box::new(stream), ranges))
}

struct Version {
    place: Place,
    object: Object,
}

impl Version {
    /// The client resumes an answer that is cut, and refuses one that is short.
    async fn fetch(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        let Self { place, object } = &*self;
        let is_hdfs = place.bucket.kind == Kind::Hdfs;
        let tag = match &object.version {
            tag if tag.is_empty() => None,
            tag if is_hdfs => Some(tag.clone()),
            tag => Some(format!("\"{tag}\"")),
        };
        let options = GetOptions::new().with_range(Some(range)).with_if_match(tag);
        let found = match place.store.objects().get_opts(&place.key, options).await {
            Ok(found) if is_same(&found.meta, object) => found,
            Ok(_) | Err(object_store::Error::NotFound { .. }) => return Err(changed()),
            Err(error) => return Err(place.explain(error)),
        };
        if is_hdfs {
            // It looked the blocks up after it compared the version.
            place.head_unchanged(object).await?;
        }
        found.bytes().await.map_err(|it| place.explain(it))
    }
}

struct Ranges {
    version: Arc<Version>,
    first: OnceLock<Bytes>,
}

impl Seekable for Ranges {
    fn size(&self) -> u64 {
        self.version.object.size
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(first) = self.first.get().filter(|it| range.end <= it.len() as u64) {
            return Ok(first.slice(range.start as usize..range.end as usize));
        }
        let version = self.version.clone();
        run(async move {
            let end = range.end;
            let mut all = Vec::with_capacity((end - range.start) as usize);
            let mut pieces = stream::iter(range.step_by(REQUEST_BYTES as usize))
                .map(move |start| version.clone().fetch(start..end.min(start + REQUEST_BYTES)))
                .buffered(REQUESTS_AT_ONCE);
            while let Some(piece) = pieces.try_next().await? {
                all.extend_from_slice(&piece);
            }
            Ok(all.into())
        })
    }
}

struct Sequential {
    ranges: Arc<Ranges>,
    at_hand: Bytes,
    /// Where `at_hand` ends.
    position: u64,
    /// The ranges that follow it.
    ahead: VecDeque<Pending<io::Result<Bytes>>>,
}

impl Sequential {
    fn next_piece(&mut self) -> io::Result<Bytes> {
        let (version, size) = (&self.ranges.version, self.ranges.size());
        // The second piece is small too, for a reader that looks a little further before it seeks.
        if self.position < 2 * FIRST_BYTES {
            let end = size.min(self.position + FIRST_BYTES);
            let piece = run(version.clone().fetch(self.position..end))?;
            self.ranges.first.get_or_init(|| piece.clone());
            return Ok(piece);
        }
        let starts = (self.position..size).step_by(REQUEST_BYTES as usize);
        for start in starts.take(REQUESTS_AT_ONCE).skip(self.ahead.len()) {
            let fetch = version
                .clone()
                .fetch(start..size.min(start + REQUEST_BYTES));
            self.ahead.push_back(Pending::start(fetch)?);
        }
        let next = self.ahead.pop_front();
        next.ok_or(io::ErrorKind::UnexpectedEof)?.wait()?
    }
}

impl Read for Sequential {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.at_hand.is_empty() && self.position < self.ranges.size() {
            // Whoever reads on after an error must not get what lies beyond the gap.
            self.at_hand = self.next_piece().inspect_err(|_| self.ahead.clear())?;
            self.position += self.at_hand.len() as u64;
        }
        let length = into.len().min(self.at_hand.len());
        self.at_hand.copy_to_slice(&mut into[..length]);
        Ok(length)
    }
}
