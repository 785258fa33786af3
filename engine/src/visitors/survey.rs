//! Shows a caller every value of a record, and what the rules would do about it.

use topicveil_detect::Span;
use topicveil_detect::field::{FieldValue, ValueType};
use topicveil_rules::{Action, Detector, Part};

use super::payload::{NO_FIELDS, Payload, UNKNOWN_SCHEMA};
use super::{Context, RecordState, View, headers, names};
use crate::actions::pseudonymize;
use crate::crypto::Envelope;
use crate::formats::json;
use crate::need::Need;
use crate::plan::{Plans, Selector, State};
use crate::resources::Resources;
use crate::rules::name_for_detectors;
use crate::unread::UnreadCause;
use crate::walk::{
    Edits, Kind, Place, Scratch, Target, Tracker, Value, Visitor, WalkError, WalkResult,
};

/// One value met by [`TopicRules::survey`](crate::TopicRules::survey).
pub struct Leaf<'a> {
    pub part: Part,
    /// The name of the outermost record, if a schema gives one.
    pub record: Option<&'a str>,
    /// Safe to print, and valid as a rule's `field`. Empty for plain text.
    pub field: &'a str,
    /// The value's name, as evidence for detectors: `ssn^` for `ssn.value`, and `card^.number`. It
    /// may be data: never print it.
    pub name: Option<&'a str>,
    /// Numbers are given as decimal text.
    pub text: &'a [u8],
    pub value_type: ValueType,
    /// It is the key of a map's entry or of a JSON member, and `field` leads to that entry.
    pub is_name: bool,
    /// Whether its type can hold an envelope.
    pub holds_envelope: bool,
    /// It is in a file or a table, and so has no headers to carry one.
    pub is_unframed: bool,
    /// Whether its column becomes one of strings under a rule that names it and encrypts.
    pub is_retypable: bool,
    /// Whether an enforcing produce rule would act on all of it, were it written now. That says
    /// nothing of these bytes, which are in clear unless `is_mask`.
    pub protected: bool,
    /// Whether it is what the mask of such a rule leaves.
    pub is_mask: bool,
    /// What enforcing `detect` rules would mask in `text`.
    pub masked: &'a [Span],
}

impl Leaf<'_> {
    /// Whether what was found is stored in clear. A constant mask may look like PII. One with stars
    /// keeps characters, which may be PII, though the `le` of `****le` is no name.
    pub fn is_in_clear(&self, found: &Span) -> bool {
        let reach = usize::from(found.detector == Detector::Person);
        let around = found.start.saturating_sub(reach)..self.text.len().min(found.end + reach);
        !self.is_mask || self.text.contains(&b'*') && !self.text[around].contains(&b'*')
    }

    /// What discovery judges a field by.
    pub fn value(&self) -> FieldValue<'_> {
        FieldValue {
            text: self.text,
            name: self.name,
            value_type: self.value_type,
        }
    }
}

/// Nothing is visited if a [`Need`] is returned. `Some` says why part of the record was not read.
pub(crate) fn run(
    plans: &Plans,
    record: View,
    resources: &dyn Resources,
    visit: &mut dyn FnMut(&Leaf),
) -> Result<Option<String>, Need> {
    let mut work = RecordState::default();
    let mut surveyor = Surveyor {
        context: Context::new(resources, record, &mut work),
        selector: Selector::new(&plans.key),
        visit,
        is_covered: false,
        unread: None,
    };
    let value = surveyor.identify(Part::Value, record.value)?;
    if let Some((payload, bytes)) = surveyor.identify(Part::Key, record.key)? {
        surveyor.document(&payload, bytes)?;
    }

    (surveyor.context.part, surveyor.selector) = (Part::Headers, Selector::new(&plans.headers));
    let walked = surveyor
        .selector
        .start(plans.headers.schemaless())
        .and_then(|start| {
            let state_of =
                |_: &_, name: &[u8]| Selector::new(&plans.headers).exact_name(start, name);
            headers::walk(
                &mut surveyor,
                record.headers,
                &Place::root(start),
                state_of,
                |it| &mut it.context.work.headers,
            )
        });
    surveyor.note_failure(walked)?;

    (surveyor.context.part, surveyor.selector) = (Part::Value, Selector::new(&plans.value));
    surveyor.is_covered = plans
        .payload
        .rules()
        .iter()
        .any(|rule| rule.enforces() && rule.is_always());
    if let Some((payload, bytes)) = value {
        surveyor.document(&payload, bytes)?;
    }
    Ok(surveyor.unread)
}

struct Surveyor<'a, 'plan, 'visit> {
    context: Context<'a>,
    selector: Selector<'plan>,
    visit: &'visit mut dyn FnMut(&Leaf),
    /// An enforcing `in: payload` rule covers this part.
    is_covered: bool,
    unread: Option<String>,
}

impl<'a, 'plan> Surveyor<'a, 'plan, '_> {
    fn identify<'b>(
        &mut self,
        part: Part,
        bytes: Option<&'b [u8]>,
    ) -> Result<Option<(Payload<'a>, &'b [u8])>, Need> {
        self.context.part = part;
        let context = &self.context;
        let is_clear = |it: &&[u8]| !context.is_blank(it) && context.as_envelope(it).is_none();
        let Some(bytes) = bytes.filter(is_clear) else {
            return Ok(None);
        };
        match self.context.identify(bytes)? {
            (Payload::Unavailable(id), _) => Err(Need::Schema(id)),
            identified => Ok(Some(identified)),
        }
    }

    fn document(&mut self, payload: &Payload, bytes: &[u8]) -> Result<(), Need> {
        let (plan, is_value) = (self.selector.plan, self.context.part == Part::Value);
        let is_binary = || Value::opaque(bytes).kind == Kind::Bytes;
        let start = match (payload, payload.schema()) {
            (_, Some(schema)) => {
                let binding = self.selector.bind(schema);
                self.selector.start(&binding)
            }
            (Payload::Unreadable(unread), _) => {
                self.unread = Some(unread.message.into());
                return Ok(());
            }
            (Payload::Json(_), _) if json::is_valid(bytes) => {
                self.selector.start(plan.schemaless())
            }
            _ => {
                let message = match payload {
                    Payload::Json(_) => Some("it is not valid JSON"),
                    Payload::UnknownSchema if is_value => Some(UNKNOWN_SCHEMA.message),
                    _ => (is_value && is_binary()).then_some(NO_FIELDS.message),
                };
                self.unread = message.map(Into::into).or(self.unread.take());
                if is_binary() {
                    return Ok(());
                }
                return self.walk(
                    &Payload::Opaque,
                    self.selector.start(plan.fieldless()),
                    bytes,
                );
            }
        };
        self.walk(payload, start, bytes)
    }

    fn walk(
        &mut self,
        payload: &Payload,
        start: WalkResult<&'plan State>,
        bytes: &[u8],
    ) -> Result<(), Need> {
        let walked =
            start.and_then(|start| payload.walk(self, start, bytes, &mut Edits::default()));
        self.note_failure(walked)
    }

    fn note_failure(&mut self, walked: WalkResult) -> Result<(), Need> {
        if let Some(unread) = walked.err().map(WalkError::cause).transpose()? {
            self.unread = Some(unread.message.into());
        }
        Ok(())
    }

    fn show(&mut self, place: &Place<&'plan State>, value: &Value, is_name: bool) {
        let has_stand_in = self.context.work.headers.has_stand_ins;
        if Envelope::parse(value.stored).is_some()
            || pseudonymize::split_marked(value.stored).is_some()
            || (has_stand_in && self.context.carried(place, value).is_some())
        {
            return;
        }
        let unnamed = Place::root(place.state);
        let named = if is_name { &unnamed } else { place };
        let (mut protected, mut masked, mut spans) = (self.is_covered, Vec::new(), Vec::new());
        let mut is_mask = false;
        let rules = self.selector.selected(place.state);
        for rule in rules.filter(|rule| rule.enforces() && (rule.detects() || !is_name)) {
            let masks_whole = rule.action == Action::Mask
                && !is_name
                && !(rule.masks_spans() && value.kind.is_text());
            is_mask |= masks_whole && rule.mask.wrote(value);
            is_mask |= rule.masks_spans() && rule.matcher.is_mask_of_named_field(value.text);
            if rule.matcher.matches(value.text, named, &mut spans) {
                // In a name these are only reported.
                spans.retain(|span| !is_name || span.detector != Detector::Person);
                match is_name || (rule.masks_spans() && value.kind.is_text()) {
                    true => masked.append(&mut spans),
                    false => protected = true,
                }
            }
        }
        let is_retypable =
            self.context.is_retypable() && place.embeddings() == 0 && !value.is_map_key;
        let name = name_for_detectors(named);
        let path = &mut self.context.work.path;
        names::print_path(place, None, value.text, path);
        (self.visit)(&Leaf {
            part: self.context.part,
            record: place.record,
            field: path,
            name: str::from_utf8(&name).ok().filter(|name| !name.is_empty()),
            text: value.text,
            value_type: value_type(value),
            is_name,
            holds_envelope: value.too_narrow.is_none(),
            is_unframed: self.context.format.is_some(),
            is_retypable,
            protected,
            is_mask,
            masked: &masked,
        });
    }
}

fn value_type(value: &Value) -> ValueType {
    match value.kind {
        _ if value.date_unit.is_some() => ValueType::Date,
        Kind::String => ValueType::Text,
        Kind::Bytes => ValueType::Bytes,
        Kind::Int | Kind::Long => ValueType::Integer,
        Kind::Float | Kind::Double => ValueType::Float,
        Kind::Other if value.zero == b"false" => ValueType::Boolean,
        Kind::Other => ValueType::Other,
    }
}

impl<'plan> Visitor for Surveyor<'_, 'plan, '_> {
    type State = &'plan State;

    fn tracker(&self) -> &impl Tracker<State = Self::State> {
        &self.selector
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.context.work.scratch
    }

    fn enters(&self, _: Self::State) -> bool {
        true
    }

    fn wants_text(&self, _: Self::State) -> bool {
        true
    }

    fn wants_scalar(&self, _: Self::State) -> bool {
        true
    }

    fn leaf(&mut self, place: &Place<Self::State>, value: &Value, _: Target) -> WalkResult {
        self.show(place, value, false);
        Ok(())
    }

    fn wants_key(&self, _: Self::State, key: &[u8]) -> bool {
        names::may_be_data(key)
    }

    fn key(
        &mut self,
        entry: &Place<Self::State>,
        key: &Value,
        _: Target,
        _: &mut Vec<u8>,
    ) -> WalkResult {
        self.show(entry, key, true);
        Ok(())
    }

    fn unread(&mut self, _: &Place<Self::State>, unread: UnreadCause) {
        self.unread = Some(unread.message.into());
    }
}
