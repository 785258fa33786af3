use std::collections::{BTreeMap, HashMap};

use topicveil_detect::{Detectors, Span};
use topicveil_engine::Leaf;
use topicveil_rules::{Detector, Part};

use super::Sample;

/// Fields are counted only up to this many, since an object's keys may be data without end.
const MAX_FIELDS: usize = 10_000;
/// Places and products pass for a person's name now and then, so one in this many is not enough.
const RECORDS_FOR_EACH_NAME: u64 = 10;

/// What the records of one topic or file hold.
pub struct Inventory {
    /// The topic's or file's name.
    pub source: String,
    /// The caller counts a record before it adds the record's leaves.
    pub records: u64,
    pub unreadable: u64,
    /// The partition and offset of the record being added, if it is of a topic.
    pub(super) position: Option<(i32, i64)>,
    first_unreadable: Option<String>,
    last_unreadable: LastOffsets,
    overflowed: bool,
    detectors: Detectors,
    fields: HashMap<FieldLocation, Field>,
    /// Reused, so that a field seen before costs no allocation.
    place: FieldLocation,
    spans: Vec<Span>,
}

/// Where a field is, as a rule would say it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FieldLocation {
    pub part: Part,
    /// Empty with no schema.
    pub record: String,
    /// Empty for plain text.
    pub field: String,
}

#[derive(Default)]
pub(super) struct Field {
    present: Records,
    /// Records in which the whole value is PII, rather than a part of it.
    wholly_pii: Records,
    pub needs_header: bool,
    /// It is in a file that has neither a header nor another type to give it.
    pub has_no_room: bool,
    /// It is in a file, where its column can become one of strings.
    pub is_retypable: bool,
    /// PII was found in the keys that lead to it.
    pub has_pii_in_name: bool,
    kinds: BTreeMap<Detector, Kind>,
}

#[derive(Default)]
pub(super) struct Kind {
    pub found: Records,
    /// Some value is stored in clear. A rule makes no difference to that.
    pub is_unprotected: bool,
    /// No rule would protect such a value if it were written now.
    pub lacks_rule: bool,
    last_in_clear: LastOffsets,
    full_name_in_prose: bool,
}

/// By partition.
#[derive(Default)]
struct LastOffsets(BTreeMap<i32, i64>);

impl LastOffsets {
    fn add(&mut self, position: Option<(i32, i64)>) {
        if let Some((partition, offset)) = position {
            let last = self.0.entry(partition).or_insert(offset);
            *last = offset.max(*last);
        }
    }

    /// Returns whether any is left.
    fn keep_stored(&mut self, stored: &Sample) -> bool {
        (self.0).retain(|&partition, offset| stored.holds(partition, *offset));
        !self.0.is_empty()
    }
}

/// Counts a record once, however many values of an array it holds.
#[derive(Default)]
pub(super) struct Records {
    pub count: u64,
    last: Option<u64>,
}

impl Records {
    fn add(&mut self, record: u64) {
        self.count += u64::from(self.last.replace(record) != Some(record));
    }
}

impl Field {
    pub fn kinds(&self) -> impl Iterator<Item = (Detector, &Kind)> {
        self.kinds
            .iter()
            .map(|(&detector, kind)| (detector, kind))
            .filter(|(detector, kind)| {
                *detector != Detector::Person
                    || kind.full_name_in_prose
                    || kind.found.count * RECORDS_FOR_EACH_NAME > self.present.count
            })
    }

    /// Whether holding PII is this field's job, so that even values the detectors miss are PII.
    pub fn is_dedicated(&self) -> bool {
        self.wholly_pii.count * 2 > self.present.count
    }
}

impl Inventory {
    pub fn new(source: &str, detectors: Detectors) -> Self {
        Self {
            source: source.into(),
            records: 0,
            unreadable: 0,
            position: None,
            first_unreadable: None,
            last_unreadable: LastOffsets::default(),
            overflowed: false,
            detectors,
            fields: HashMap::new(),
            place: FieldLocation::default(),
            spans: Vec::new(),
        }
    }

    pub fn add(&mut self, leaf: &Leaf) {
        let length = leaf.text.trim_ascii().len();
        if length == 0 {
            return;
        }
        self.detectors.find(leaf.text, leaf.name, &mut self.spans);
        if leaf.is_name && self.spans.is_empty() {
            return;
        }
        self.place.part = leaf.part;
        leaf.record
            .unwrap_or_default()
            .clone_into(&mut self.place.record);
        leaf.field.clone_into(&mut self.place.field);
        if !self.fields.contains_key(&self.place) {
            // Half of the room is kept for fields that turn out to hold PII.
            let room = if self.spans.is_empty() {
                MAX_FIELDS / 2
            } else {
                MAX_FIELDS
            };
            if self.fields.len() >= room {
                self.overflowed |= !self.spans.is_empty();
                return;
            }
            self.fields.insert(self.place.clone(), Field::default());
        }
        let Some(field) = self.fields.get_mut(&self.place) else {
            return;
        };
        field.present.add(self.records);
        field.needs_header |= !leaf.holds_envelope;
        field.has_no_room |= !leaf.holds_envelope && leaf.is_unframed && !leaf.is_retypable;
        field.is_retypable |= leaf.is_retypable;
        field.has_pii_in_name |= leaf.is_name;
        for span in &self.spans {
            let is_whole = span.end - span.start == length;
            if is_whole {
                field.wholly_pii.add(self.records);
            }
            let would_be_masked = leaf
                .masked
                .iter()
                .any(|mask| mask.start <= span.start && span.end <= mask.end);
            let kind = field.kinds.entry(span.detector).or_default();
            kind.found.add(self.records);
            // A mask with stars keeps characters, which may be PII. It does so in new records too.
            let is_kept = leaf.is_mask
                && leaf.text.contains(&b'*')
                && !leaf.text[span.start..span.end].contains(&b'*');
            if !leaf.is_mask || is_kept {
                kind.is_unprotected = true;
                kind.lacks_rule |= is_kept || (!leaf.protected && !would_be_masked);
                kind.last_in_clear.add(self.position);
            }
            kind.full_name_in_prose |= leaf.text[span.start..span.end].contains(&b' ')
                && length > 2 * (span.end - span.start);
        }
    }

    /// Notes a record that could not be inspected, wholly or in part.
    pub fn add_unreadable(&mut self, reason: &str) {
        self.unreadable += 1;
        self.last_unreadable.add(self.position);
        self.first_unreadable.get_or_insert_with(|| reason.into());
    }

    /// Forgets what was found only in records that the topic no longer holds.
    pub(super) fn keep_stored(&mut self, stored: &Sample) {
        for field in self.fields.values_mut() {
            (field.kinds).retain(|_, kind| kind.last_in_clear.keep_stored(stored));
        }
        if !self.last_unreadable.keep_stored(stored) {
            (self.unreadable, self.first_unreadable) = (0, None);
        }
    }

    fn has_kind(&self, test: impl Fn(&Kind) -> bool) -> bool {
        let mut kinds = self.fields.values().flat_map(Field::kinds);
        kinds.any(|(_, kind)| test(kind))
    }

    /// Whether PII is stored in clear, whatever the rules say.
    pub fn has_unprotected(&self) -> bool {
        self.has_kind(|kind| kind.is_unprotected)
    }

    /// Whether PII is stored in clear although a rule covers it.
    pub fn has_plaintext_despite_rules(&self) -> bool {
        self.has_kind(|kind| kind.is_unprotected && !kind.lacks_rule)
    }

    pub(super) fn lacks_rules(&self) -> bool {
        self.has_kind(|kind| kind.lacks_rule)
    }

    /// Why there may be more PII than was found.
    pub fn blind_spot(&self) -> Option<String> {
        let unread = self
            .first_unreadable
            .as_ref()
            .map(|reason| format!("some records could not be read: {reason}"));
        unread.or_else(|| {
            let cure = "if its JSON keys are data, a rule with `*` in their place covers them all";
            self.overflowed.then(|| {
                format!("it has more than {MAX_FIELDS} fields, and not all are listed: {cure}")
            })
        })
    }

    /// Whether record keys hold PII that no rule would protect.
    pub fn has_unprotected_keys(&self) -> bool {
        let in_keys = self
            .fields
            .iter()
            .filter(|(place, _)| place.part == Part::Key);
        in_keys
            .flat_map(|(_, field)| field.kinds())
            .any(|(_, kind)| kind.lacks_rule)
    }

    pub(super) fn has_plain_text_values(&self) -> bool {
        self.fields
            .keys()
            .any(|place| place.part == Part::Value && place.field.is_empty())
    }

    /// The fields that hold PII, in order.
    pub(super) fn findings(&self) -> Vec<(&FieldLocation, &Field)> {
        let mut found: Vec<_> = self
            .fields
            .iter()
            .filter(|(_, field)| field.kinds().next().is_some())
            .collect();
        found.sort_unstable_by_key(|(place, _)| *place);
        found
    }
}
