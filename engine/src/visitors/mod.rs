//! One trip over a record, for one purpose each: enforce, decrypt, survey, collect for a condition.

pub(crate) mod collect;
pub(crate) mod decrypt;
mod embedded;
pub(crate) mod enforce;
mod findings;
mod headers;
mod names;
mod opening;
mod payload;
mod protection;
mod subject;
pub(crate) mod survey;
mod texts;
mod view;

use topicveil_rules::{Action, Part};

pub use findings::Finding;
pub(crate) use findings::{FindingRef, Findings};
use headers::HeaderEdits;
pub use payload::connect_payload;
pub(crate) use protection::Protection;
pub(crate) use view::View;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::actions::{FieldHashes, seal};
use crate::crypto::{Content, Envelope, Form, Plaintext, Sealer, WriterKey};
use crate::formats::{Format, Types};
use crate::need::{Lookup, Need};
use crate::record::Headers;
use crate::resources::Resources;
use crate::rules::CompiledRule;
use crate::unread::UnreadReasons;
use crate::walk::{Place, Scratch, Value};

const KEY_IN_HEADER: &str = "Its value would be hidden whole, but the header of an `inHeader` value \
    would spell a map's key from it: use `mask` on that value, or protect the keys with `detect`";

/// Results so far, and memory that is reused from record to record.
#[derive(Default)]
pub(crate) struct RecordState {
    pub findings: Findings,
    pub decrypted: usize,
    pub unread_in_value: UnreadReasons,
    pub unread_elsewhere: UnreadReasons,
    /// See [`Self::refuse_replacement`].
    pub is_unwritable: bool,
    /// It has something that a rule selects.
    pub has_met_a_rule: bool,
    /// What the condition at hand has met.
    pub protections: BTreeSet<Protection>,
    /// Those whose conditions were taken to hold for that reason, each with the mask, if it was one.
    pub assumed_rules: Vec<(Arc<CompiledRule>, Option<Arc<CompiledRule>>)>,
    /// Its whole value was an erased person's, and nothing that a reader could parse is left.
    pub is_erased: bool,
    /// Some value dated from before its person's erasure, and was emptied and not encrypted.
    pub has_emptied: bool,
    /// The reader was given some person's secret for it.
    pub has_used_secret: bool,
    /// The last walk to open envelopes has left none behind.
    pub has_opened_all: bool,
    pub scratch: Scratch,
    sealer: Sealer,
    field_hashes: FieldHashes,
    headers: HeaderEdits,
    matching: enforce::Matching,
    /// The path of the finding that is being made.
    path: String,
}

/// How far a visitor had come, so that a walk which fails halfway leaves no trace.
#[derive(Clone, Copy)]
struct Checkpoint {
    findings: usize,
    decrypted: usize,
    header_edits: usize,
    unread: [UnreadReasons; 2],
}

impl RecordState {
    /// Appends the envelope of a whole key, value or header, which is bound to no name.
    pub fn seal_whole(
        &mut self,
        key: (&WriterKey, &str),
        bytes: &[u8],
        form: Form,
        out: &mut Vec<u8>,
    ) -> Result<(), Need> {
        let field = self.field_hashes.of(b"");
        seal(
            key,
            &Plaintext::new(bytes, Content::Raw),
            (field, form),
            &mut self.sealer,
            out,
        )
    }

    /// Blocks a record whose value `rule` protects whole, if a header would give part of it away.
    pub fn refuse_keys_in_headers(&mut self, rule: &str) {
        if self.headers.spells_data() {
            let message = [KEY_IN_HEADER, ""];
            let draft = FindingRef::of_record(rule, Part::Payload, Action::Block, message);
            self.findings.add(&draft);
        }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            findings: self.findings.list().len(),
            decrypted: self.decrypted,
            header_edits: self.headers.len(),
            unread: [self.unread_in_value, self.unread_elsewhere],
        }
    }

    fn rewind(&mut self, checkpoint: Checkpoint) {
        self.findings.truncate(checkpoint.findings);
        self.decrypted = checkpoint.decrypted;
        self.headers.truncate(checkpoint.header_edits);
        [self.unread_in_value, self.unread_elsewhere] = checkpoint.unread;
    }
}

/// Any answer but the key is an outage: nothing is written without it.
pub(crate) fn writer_key<'a, 'name>(
    resources: &'a dyn Resources,
    name: &'name str,
) -> Result<(&'a WriterKey, &'name str), Need> {
    match resources.writer_key(name) {
        Lookup::Found(key) => Ok((key, name)),
        _ => Err(Need::WriterKey(name.into())),
    }
}

/// What every visitor has at hand while it walks one part of a record.
struct Context<'a> {
    part: Part,
    resources: &'a dyn Resources,
    headers: Headers<'a>,
    format: Option<Format<'a>>,
    work: &'a mut RecordState,
    /// A record's envelopes are mostly one person's. It ends with the record, as that person may be erased.
    last_subject: Option<Box<opening::HeldSubject>>,
}

impl<'a> Context<'a> {
    fn new(resources: &'a dyn Resources, record: View<'a>, work: &'a mut RecordState) -> Self {
        work.headers.start(record.headers);
        Self {
            part: Part::Value,
            resources,
            headers: record.headers,
            format: record.format,
            work,
            last_subject: None,
        }
    }

    /// Whether the record is of a table or an Avro file, whose columns can become strings.
    fn is_retypable(&self) -> bool {
        self.format.is_some_and(|format| match format {
            Format::Schema(schema) => matches!(schema.types, Types::Avro(_)),
            _ => format.is_row(),
        })
    }

    /// Whether headers carry values that belong in this part.
    #[inline]
    fn has_carriers(&self) -> bool {
        self.part == Part::Value && self.work.headers.carries_any()
    }

    /// The index of the header that is named after this place, whatever the place holds.
    fn carrier_of<S: Copy>(&mut self, place: &Place<S>) -> Option<usize> {
        if !self.has_carriers() {
            return None;
        }
        let mut name = self.work.scratch.take_buffer();
        name.extend_from_slice(headers::PREFIX);
        let index = place.pointer(false, &mut name).and_then(|()| {
            self.work
                .headers
                .carriers(self.headers, &name)
                .last()
                .copied()
        });
        self.work.scratch.keep_buffer(name);
        index
    }

    /// Removes the headers that carry values from inside this place.
    fn remove_carriers_below<S: Copy>(&mut self, place: &Place<S>) {
        if !self.has_carriers() {
            return;
        }
        let mut name = self.work.scratch.take_buffer();
        name.extend_from_slice(headers::PREFIX);
        if place.pointer(false, &mut name).is_some() {
            name.push(b'/');
            self.work.headers.remove_carriers_from(self.headers, &name);
        }
        self.work.scratch.keep_buffer(name);
    }

    /// The header that carries this place's value, as long as the place holds its stand-in.
    fn carried<S: Copy>(
        &mut self,
        place: &Place<S>,
        value: &Value,
    ) -> Option<(usize, Envelope<'a>)> {
        if !self.has_carriers() || !(self.work.headers.has_stand_ins || value.is_stand_in()) {
            return None;
        }
        let index = self.carrier_of(place)?;
        let envelope = Envelope::parse(self.headers.get(index).value?)?;
        let holds_stand_in = match envelope.has_stand_in() {
            true => envelope.has_left(value.stored),
            false => value.is_stand_in(),
        };
        holds_stand_in.then_some((index, envelope))
    }
}
