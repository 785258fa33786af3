//! The input of one stage.

use topicveil_rules::{Action, Part};

use super::payload::Payload;
use super::{FindingRef, RecordState};
use crate::crypto::Content;
use crate::formats::{Format, Types, Unframed};
use crate::record::{Headers, Record, Rewritten};
use crate::walk::{
    Edits, Kind, Place, Scratch, Target, Tracker, Untracked, Value, Visitor, WalkResult,
};

const UNWRITABLE: &str =
    "Its value would be replaced whole, which its format cannot hold: protect its fields";

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// None if the record's framing tells.
    pub format: Option<Format<'a>>,
}

impl<'a> From<&Record<'a>> for View<'a> {
    fn from(record: &Record<'a>) -> Self {
        Self {
            key: record.key,
            value: record.value,
            headers: Headers::Borrowed(record.headers),
            format: None,
        }
    }
}

impl<'a> From<Unframed<'a>> for View<'a> {
    fn from(value: Unframed<'a>) -> Self {
        Self {
            key: None,
            value: Some(value.bytes),
            headers: Headers::Borrowed(&[]),
            format: Some(value.format),
        }
    }
}

impl Rewritten {
    /// The record with the rewritten parts in place of its own.
    pub fn over<'a>(&'a self, record: View<'a>) -> View<'a> {
        View {
            key: self.key.get().or(record.key),
            value: self.value.get().or(record.value),
            headers: self.headers.get().map_or(record.headers, Headers::Owned),
            format: record.format,
        }
    }
}

impl<'a> View<'a> {
    /// See [`Format::has_schema`].
    pub fn has_schema(&self) -> bool {
        self.format.is_some_and(Format::has_schema)
    }

    /// The value for what takes it whole. A table's row is its texts, between zero bytes.
    pub fn whole_value(&self, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let bytes = self.value.unwrap_or_default();
        let Some(format) = self.format.filter(|it| it.is_row()) else {
            return bytes;
        };
        buffer.push(0);
        let mut joiner = Joiner(buffer, Scratch::default());
        match Payload::of(format, bytes).walk(&mut joiner, (), bytes, &mut Edits::default()) {
            Ok(()) => buffer,
            Err(_) => bytes,
        }
    }

    /// Whether bytes that a processor has made can take the place of the value.
    pub fn can_hold(&self, bytes: &[u8]) -> bool {
        match self.format {
            Some(format) if format.is_row() => false,
            Some(Format::Schema(schema)) if matches!(schema.types, Types::Text) => {
                Value::opaque(bytes).kind == Kind::String && !bytes.contains(&b'\n')
            }
            Some(format) if format.has_schema() => Payload::of(format, bytes).is_all_of(bytes),
            _ => true,
        }
    }
}

impl RecordState {
    /// Blocks a record whose value `rule` would replace by what its format cannot hold.
    pub fn refuse_replacement(&mut self, rule: &str) {
        if self.findings.blocking().is_none() {
            self.is_unwritable = true;
            let message = [UNWRITABLE, ""];
            let draft = FindingRef::of_record(rule, Part::Payload, Action::Block, message);
            self.findings.add(&draft);
        }
    }
}

/// Appends the keys of maps, and the values that are stored as their bytes.
struct Joiner<'a>(&'a mut Vec<u8>, Scratch);

impl Visitor for Joiner<'_> {
    type State = ();

    fn tracker(&self) -> &impl Tracker<State = ()> {
        &Untracked
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.1
    }

    fn enters(&self, (): ()) -> bool {
        true
    }

    fn wants_text(&self, (): ()) -> bool {
        true
    }

    fn wants_scalar(&self, (): ()) -> bool {
        true
    }

    fn leaf(&mut self, _: &Place<()>, value: &Value, _: Target) -> WalkResult {
        if value.content == Content::Raw {
            self.0.extend(value.stored.iter().chain(&[0]));
        }
        Ok(())
    }

    fn wants_key(&self, (): (), _: &[u8]) -> bool {
        true
    }

    fn key(
        &mut self,
        entry: &Place<()>,
        key: &Value,
        target: Target,
        _: &mut Vec<u8>,
    ) -> WalkResult {
        self.leaf(entry, key, target)
    }
}
