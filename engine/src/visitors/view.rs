//! The input of one stage.

use topicveil_rules::{Action, Part};

use super::payload::Payload;
use super::{FindingRef, RecordState, texts};
use crate::formats::{Format, Types, Unframed};
use crate::record::{Headers, Record, Rewritten};
use crate::walk::{Kind, Value};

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

    pub fn is_row(&self) -> bool {
        self.format.is_some_and(Format::is_row)
    }

    /// The value for what takes it whole. Where the lengths between its texts could pass for part
    /// of them, or it has no bytes of its own, that is its texts between zero bytes.
    pub fn whole_value(&self, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let bytes = self.value.unwrap_or_default();
        match self.joined_payload() {
            Some(payload) if texts::join(&payload, bytes, buffer).is_ok() => buffer,
            _ => bytes,
        }
    }

    /// The value's bytes, given a changed [`Self::whole_value`]. None if its format cannot hold that.
    pub fn with_whole_value(&self, changed: &[u8]) -> Option<Vec<u8>> {
        match self.joined_payload() {
            Some(payload) => texts::split(&payload, self.value?, changed),
            None => self.can_hold(changed).then(|| changed.into()),
        }
    }

    fn joined_payload(&self) -> Option<Payload<'a>> {
        let format = self.format.filter(|it| match it {
            Format::Schema(schema) => matches!(schema.types, Types::Avro(_) | Types::Cells(_)),
            _ => it.is_row(),
        })?;
        Some(Payload::of(format, self.value?))
    }

    /// Whether these bytes can take the place of the value.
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
