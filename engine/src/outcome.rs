//! What became of one record, in buffers that serve the next one too.

use std::mem::swap;
use std::sync::Arc;

use topicveil_crds::Part;

use crate::pass::Work;
use crate::record::{Headers, View};
use crate::{Finding, Header, OwnedHeader, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Unchanged,
    Changed,
    /// Refused on produce, withheld on fetch.
    Blocked,
}

/// Keep one for each thread or connection: every call resets it and reuses its memory.
#[derive(Default)]
pub struct Outcome {
    pub(crate) work: Work,
    /// The result of the stages so far.
    pub(crate) done: Rewritten,
    /// Where the running stage writes.
    pub(crate) next: Rewritten,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        if self.work.findings.blocking().is_some() {
            Verdict::Blocked
        } else if self.done.key.is_set || self.done.value.is_set || self.done.headers.is_set {
            Verdict::Changed
        } else {
            Verdict::Unchanged
        }
    }

    /// The new key, if it was rewritten.
    pub fn key(&self) -> Option<&[u8]> {
        self.done.key.get()
    }

    /// The new value, if it was rewritten.
    pub fn value(&self) -> Option<&[u8]> {
        self.done.value.get()
    }

    /// The whole new list of headers, if any was changed, added or removed.
    pub fn headers(&self) -> Option<&[OwnedHeader]> {
        self.done.headers.get()
    }

    pub fn findings(&self) -> &[Arc<Finding>] {
        &self.work.findings.list
    }

    /// Names the rule and the field that blocked the record.
    pub fn block_reason(&self) -> Option<String> {
        let Finding {
            rule,
            part,
            record,
            field,
            message,
            ..
        } = self.work.findings.blocking()?;
        let place = match (part, field.as_str()) {
            (Part::Headers, "") => "the headers".into(),
            (Part::Headers, _) => format!("header {field}"),
            (_, "") => format!("the {part}"),
            (Part::Key, _) => format!("key field {field}"),
            _ => format!("field {field}"),
        };
        let owner = record
            .as_ref()
            .map(|record| format!(" of {record}"))
            .unwrap_or_default();
        Some(format!("rule {rule} blocks {place}{owner}: {message}"))
    }

    /// How many envelopes were opened.
    pub fn decrypted(&self) -> usize {
        self.work.decrypted
    }

    pub(crate) fn reset(&mut self) {
        self.work.findings.clear();
        self.work.decrypted = 0;
        self.done.unset();
    }

    /// Makes the running stage's output the next stage's input.
    pub(crate) fn advance(&mut self) {
        if self.work.findings.blocking().is_some() {
            return self.done.unset();
        }
        if self.next.key.is_set {
            swap(&mut self.done.key, &mut self.next.key);
        }
        if self.next.value.is_set {
            swap(&mut self.done.value, &mut self.next.value);
        }
        if self.next.headers.is_set {
            swap(&mut self.done.headers, &mut self.next.headers);
        }
    }
}

#[derive(Default)]
pub(crate) struct Rewritten {
    pub key: Slot,
    pub value: Slot,
    pub headers: HeaderList,
}

impl Rewritten {
    pub fn unset(&mut self) {
        (self.key.is_set, self.value.is_set, self.headers.is_set) = (false, false, false);
    }

    /// The record with the rewritten parts in place of its own.
    pub fn over<'a>(&'a self, record: &Record<'a>) -> View<'a> {
        View {
            key: self.key.get().or(record.key),
            value: self.value.get().or(record.value),
            headers: self
                .headers
                .get()
                .map_or(Headers::Borrowed(record.headers), Headers::Owned),
        }
    }
}

#[derive(Default)]
pub(crate) struct Slot {
    bytes: Vec<u8>,
    is_set: bool,
}

impl Slot {
    pub fn get(&self) -> Option<&[u8]> {
        self.is_set.then_some(&self.bytes)
    }

    pub fn start(&mut self) -> &mut Vec<u8> {
        self.is_set = true;
        self.bytes.clear();
        &mut self.bytes
    }
}

/// Headers past `count` are kept for their memory.
#[derive(Default)]
pub(crate) struct HeaderList {
    headers: Vec<OwnedHeader>,
    count: usize,
    is_set: bool,
}

impl HeaderList {
    fn get(&self) -> Option<&[OwnedHeader]> {
        self.is_set.then(|| &self.headers[..self.count])
    }

    pub fn start(&mut self) {
        (self.is_set, self.count) = (true, 0);
    }

    pub fn push(&mut self, header: Header) {
        if self.count == self.headers.len() {
            self.headers.push(OwnedHeader::default());
        }
        let owned = &mut self.headers[self.count];
        header.name.clone_into(&mut owned.name);
        match header.value {
            Some(value) => value.clone_into(owned.value.get_or_insert_default()),
            None => owned.value = None,
        }
        self.count += 1;
    }
}
