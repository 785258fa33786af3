use std::collections::{BTreeMap, HashMap};

use topicveil_detect::field::{self, Label, ValueType, Verdict};
use topicveil_detect::{Detectors, Span};
use topicveil_engine::Leaf;
use topicveil_rules::{Detector, Part};

use super::Sample;
use super::finding::Finding;

/// Fields are counted only up to this many, since an object's keys may be data without end.
const MAX_FIELDS: usize = 10_000;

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
    label: Label,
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

pub(super) struct Field {
    values: field::Field,
    /// The keys that lead to it, where they may be data.
    names: Option<field::Field>,
    pub is_date: bool,
    pub needs_header: bool,
    /// It is in a file that has neither a header nor another type to give it.
    pub has_no_room: bool,
    /// It is in a file, where its column can become one of strings.
    pub is_retypable: bool,
    /// What the detectors matched, in values or keys.
    matched: BTreeMap<Detector, Kind>,
    /// That, and the values that count only if holding the kind is the field's job.
    possible: BTreeMap<Detector, Kind>,
}

#[derive(Default)]
pub(super) struct Kind {
    pub found: Records,
    /// Some value is stored in clear. A rule makes no difference to that.
    pub is_unprotected: bool,
    /// No rule would protect such a value if it were written now.
    pub lacks_rule: bool,
    last_in_clear: LastOffsets,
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

impl Kind {
    fn add(&mut self, leaf: &Leaf, found: &Span, record: u64, position: Option<(i32, i64)>) {
        self.found.add(record);
        if leaf.is_in_clear(found) {
            let would_be_masked =
                (leaf.masked.iter()).any(|mask| mask.start <= found.start && found.end <= mask.end);
            self.is_unprotected = true;
            // What a mask keeps, it keeps in new records too.
            self.lacks_rule |= leaf.is_mask || (!leaf.protected && !would_be_masked);
            self.last_in_clear.add(position);
        }
    }
}

impl Field {
    fn new(place: &FieldLocation) -> Self {
        Self {
            values: field::Field::new(&place.record, &place.field),
            names: None,
            is_date: true,
            needs_header: false,
            has_no_room: false,
            is_retypable: false,
            matched: BTreeMap::new(),
            possible: BTreeMap::new(),
        }
    }

    pub fn kind(&self, verdict: &Verdict) -> Option<&Kind> {
        match verdict.is_whole_field {
            true => self.possible.get(&verdict.detector),
            false => self.matched.get(&verdict.detector),
        }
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
            label: Label::default(),
        }
    }

    pub fn add(&mut self, leaf: &Leaf) {
        let length = leaf.text.trim_ascii().len();
        if length == 0 {
            return;
        }
        self.place.part = leaf.part;
        leaf.record
            .unwrap_or_default()
            .clone_into(&mut self.place.record);
        leaf.field.clone_into(&mut self.place.field);
        let is_roomy = self.fields.len() < MAX_FIELDS / 2;
        let mut new = None;
        let field = match self.fields.get_mut(&self.place) {
            Some(field) => field,
            None => new.insert(Field::new(&self.place)),
        };
        let profile = match leaf.is_name {
            true => field.names.get_or_insert_with(|| field::Field::new("", "")),
            false => &mut field.values,
        };
        let possible = profile.add(
            self.detectors,
            &leaf.value(),
            &mut self.label,
            &mut self.spans,
        );
        let may_hold_pii = !self.spans.is_empty() || profile.is_named_as_personal();
        if !leaf.is_name || may_hold_pii {
            field.is_date &= leaf.value_type == ValueType::Date;
            field.needs_header |= !leaf.holds_envelope;
            field.has_no_room |= !leaf.holds_envelope && leaf.is_unframed && !leaf.is_retypable;
            field.is_retypable |= leaf.is_retypable;
        }
        let add = |kinds: &mut BTreeMap<Detector, Kind>, found: &Span| {
            (kinds.entry(found.detector).or_default()).add(
                leaf,
                found,
                self.records,
                self.position,
            );
        };
        for span in &self.spans {
            add(&mut field.matched, span);
            add(&mut field.possible, span);
        }
        let start = leaf.text.len() - leaf.text.trim_ascii_start().len();
        let end = start + length;
        for detector in possible.iter() {
            add(
                &mut field.possible,
                &Span {
                    start,
                    end,
                    detector,
                },
            );
        }
        // Half of the room is kept for fields that turn out to hold PII.
        if let Some(field) = new.filter(|_| is_roomy || may_hold_pii) {
            match self.fields.len() < MAX_FIELDS {
                true => drop(self.fields.insert(self.place.clone(), field)),
                false => self.overflowed = true,
            }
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
            for kinds in [&mut field.matched, &mut field.possible] {
                kinds.retain(|_, kind| kind.last_in_clear.keep_stored(stored));
            }
        }
        if !self.last_unreadable.keep_stored(stored) {
            (self.unreadable, self.first_unreadable) = (0, None);
        }
    }

    fn has_kind(&self, test: impl Fn(&Kind) -> bool) -> bool {
        (self.findings().iter()).any(|(_, finding)| finding.kinds().any(|(_, kind)| test(kind)))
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
        let findings = self.findings();
        let in_keys = findings.iter().filter(|(place, _)| place.part == Part::Key);
        in_keys
            .flat_map(|(_, finding)| finding.kinds())
            .any(|(_, kind)| kind.lacks_rule)
    }

    pub(super) fn places(&self) -> impl Iterator<Item = &FieldLocation> {
        self.fields.keys()
    }

    /// An empty path is plain text's.
    pub(super) fn has_value_field(&self, path: &str) -> bool {
        self.fields
            .keys()
            .any(|place| place.part == Part::Value && place.field == path)
    }

    /// The fields that hold PII, in order.
    pub(super) fn findings(&self) -> Vec<(&FieldLocation, Finding<'_>)> {
        let profiles: Vec<_> = self.fields.values().map(|field| &field.values).collect();
        let verdicts = field::judge(self.detectors, &self.source, &profiles);
        let judged = self
            .fields
            .iter()
            .zip(verdicts)
            .filter_map(|((place, field), of_values)| {
                let names = field
                    .names
                    .iter()
                    .flat_map(|it| field::judge(self.detectors, "", &[it]));
                Some((
                    place,
                    Finding::new(field, of_values, names.flatten().collect())?,
                ))
            });
        let mut found: Vec<_> = judged.collect();
        found.sort_unstable_by_key(|(place, _)| *place);
        found
    }
}
