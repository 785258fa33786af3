//! Writes an object in parts: one is sent while the next is filled.

use std::io::{self, Write};
use std::mem;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;

use super::errors::invalid;
use super::location::Kind;
use super::runtime::{Pending, run};
use super::{Place, Sink};
use crate::stores::{Condition, OldContent};

const PART_BYTES: usize = 8 << 20;

/// The next content of an object. Nobody sees it before [`Upload::commit`], and dropping it leaves
/// the object as it was. The store hears nothing until a part is full.
pub(crate) struct Upload {
    place: Place,
    condition: Condition,
    modified: Option<SystemTime>,
    part: Vec<u8>,
    parts_sent: usize,
    state: State,
}

enum State {
    New,
    Sending(Pending<(Box<dyn Sink>, io::Result<()>)>),
    /// Committed, or failed and cleared away.
    Over,
}

impl Upload {
    pub(crate) fn new(url: &Path, condition: Condition) -> io::Result<Self> {
        let place = Place::of(url)?;
        if place.key.is_root() {
            return Err(invalid("the URL names no file: add a name to it"));
        }
        Ok(Self {
            place,
            condition,
            modified: None,
            part: Vec::new(),
            parts_sent: 0,
            state: State::New,
        })
    }

    /// Gives its records this age. It must come before the first write.
    pub(crate) fn set_modified(&mut self, time: SystemTime) {
        self.modified = Some(time);
    }

    pub(crate) fn commit(mut self) -> io::Result<OldContent> {
        let (mut sink, last) = (self.take_sink()?, mem::take(&mut self.part));
        run(async move {
            let result = sink.finish(last.into()).await;
            if result.is_err() {
                sink.abort().await;
            }
            result
        })
    }

    /// Once it has stored every part so far.
    fn take_sink(&mut self) -> io::Result<Box<dyn Sink>> {
        match mem::replace(&mut self.state, State::Over) {
            State::New => {
                let (place, condition) = (self.place.clone(), self.condition.clone());
                let (store, modified) = (place.store.clone(), self.modified);
                run(async move { store.begin(place, condition, modified).await })
            }
            State::Sending(pending) => match pending.wait()? {
                (sink, Ok(())) => Ok(sink),
                (sink, Err(error)) => {
                    abort(sink);
                    Err(error)
                }
            },
            State::Over => Err(io::Error::other("a part of it was not stored")),
        }
    }

    fn send_part(&mut self) -> io::Result<()> {
        let mut sink = self.take_sink()?;
        self.parts_sent += 1;
        let most_parts = match self.place.bucket.kind {
            Kind::S3 => 10_000,
            Kind::Azure => 50_000,
            Kind::Gcs | Kind::Hdfs => usize::MAX,
        };
        if self.parts_sent >= most_parts {
            abort(sink);
            return Err(invalid(format!(
                "it would be larger than {} GiB: split it into several files",
                (most_parts * PART_BYTES) >> 30
            )));
        }
        let part = Bytes::from(mem::replace(&mut self.part, Vec::with_capacity(PART_BYTES)));
        self.state = State::Sending(Pending::start(async move {
            let result = sink.write(part).await;
            (sink, result)
        })?);
        Ok(())
    }
}

fn abort(mut sink: Box<dyn Sink>) {
    let _ = Pending::start(async move { sink.abort().await }).and_then(Pending::wait);
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES && !bytes.is_empty() {
            self.send_part()?;
        }
        let length = bytes.len().min(PART_BYTES - self.part.len());
        self.part.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if matches!(self.state, State::Sending(_))
            && let Ok(sink) = self.take_sink()
        {
            abort(sink);
        }
    }
}
