//! Counts what the values of one field look like.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::FixedState;

use super::codes::Codes;
use super::fit::{Fit, is_international_number, names_an_illness};
use super::hints::Hints;
use super::label::{AttributePart, Label, specific_claim};
use super::name::{Meaning, parent};
use super::pairs::{find_pairs, trimmed};
use super::person_name::NameForm;
use super::value::{Cell, ValueType};
use super::vocabulary::{Holds, Sense};
use crate::{Detector, Detectors, Span, lookalikes};

/// Enough to tell a few codes from many different values.
const MAX_DISTINCT: usize = 16;

/// The CDC's codes for the main races and ethnicities, as US health records give them.
const RACE_CODES: [&str; 8] = [
    "1002-5", "2028-9", "2054-5", "2076-8", "2106-3", "2131-1", "2135-2", "2186-5",
];

pub struct FieldValue<'a> {
    pub text: &'a [u8],
    /// Its own name, which the path may hide as `*`.
    pub name: Option<&'a str>,
    pub value_type: ValueType,
}

pub struct Field {
    /// With the record's name before it.
    path: String,
    pub(super) meaning: Meaning,
    pub(super) hints: Hints,
    /// A whole value with no name, as in a topic of plain text.
    pub(super) is_nameless: bool,
    /// Its path ends in `*`, so each value has a name of its own.
    pub(super) has_varying_name: bool,
    pub(super) attribute_part: AttributePart,
    pub(super) counts: Counts,
}

#[derive(Default)]
pub(super) struct Counts {
    /// Placeholders are left out.
    pub values: u64,
    pub possible: u64,
    pub typical: u64,
    pub name_forms: [u64; NameForm::COUNT],
    pub sexes: u64,
    pub groups: u64,
    pub illnesses: u64,
    /// Some value is FHIR's reference to one, or a type of resource that is about one.
    pub refers_to_a_patient: bool,
    /// Some value is GeoJSON's name for an outline.
    pub names_an_area: bool,
    /// Single words that are in no dictionary.
    pub handles: u64,
    pub sentences: u64,
    /// In a clinical section, those that are no date, flag, link or ID.
    pub findings: u64,
    /// Hashes, paths and bytes, which nobody types as a password.
    pub untyped: u64,
    pub first_length: usize,
    pub has_other_lengths: bool,
    pub numbers: u64,
    /// Digits alone that the name suggests are phone numbers.
    pub dialled: u64,
    pub codes: Codes,
    /// Hashes, too short to give a value back.
    pub distinct: Vec<u16>,
    pub found: BTreeMap<Detector, Found>,
}

/// What one detector found. Counted in values.
#[derive(Default)]
pub(super) struct Found {
    pub anywhere: u64,
    pub whole: u64,
    /// Named by a label beside it, or by its key in a map.
    pub labelled: u64,
    /// Those that are among [`Codes`].
    pub codes: u64,
    /// The whole value, with dashes or spaces in it.
    pub grouped: u64,
    pub full_names: u64,
    pub given_names: u64,
}

impl Field {
    /// `path` is the names that lead to it, with dots between them. `record` is its schema's name, if any.
    pub fn new(record: &str, path: &str) -> Self {
        let record = record.rsplit('.').next().unwrap_or_default();
        let whole = match record {
            "" => path.to_owned(),
            _ => format!("{record}.{path}"),
        };
        let has_varying_name = path.rsplit('.').next() == Some("*");
        let is_nameless = path.is_empty();
        Self {
            meaning: match () {
                _ if is_nameless => Meaning::of(""),
                _ if has_varying_name => Meaning::of_entries(parent(path)),
                _ => Meaning::of(&whole),
            },
            hints: Hints::of(path),
            is_nameless,
            has_varying_name,
            attribute_part: AttributePart::of(path),
            path: whole,
            counts: Counts::default(),
        }
    }

    pub(super) fn parent(&self) -> &str {
        parent(&self.path)
    }

    /// Whether its path, and some value so far, suggest personal data.
    pub fn is_named_as_personal(&self) -> bool {
        self.counts.possible > 0
    }

    /// Forgets the values, and keeps what the path says.
    pub fn clear(&mut self) {
        self.counts = Counts::default();
    }

    /// Counts a value, and replaces `spans` with what the detectors find in it. Returns the kinds that the
    /// whole value is of, should [`judge`](super::judge) find that the whole field is.
    pub fn add(
        &mut self,
        wanted: Detectors,
        value: &FieldValue,
        label: &mut Label,
        spans: &mut Vec<Span>,
    ) -> Detectors {
        wanted.find_in_text(value.text, value.name, spans);
        let respelled = lookalikes::respelled(value.text);
        let cell = Cell::new(respelled.as_deref().unwrap_or(value.text), value.value_type);
        let Range { start, end } = trimmed(value.text);
        self.count_spans(value.text, &cell, spans);
        let labelled = match self.has_varying_name {
            true => value.name.and_then(specific_claim),
            false => label.see(self.attribute_part, &self.path, &cell),
        };
        let mut kinds = Detectors::NONE;
        if cell.is_placeholder() {
            self.counts.values += u64::from(!spans.is_empty());
            return kinds;
        }
        let is_known = spans
            .iter()
            .any(|it| (it.start, it.end) == (start, end) && it.detector != Detector::Person);
        // What a mask with stars has kept of a value is no longer the whole value.
        let is_starred = cell.is_partly_masked() && self.meaning.holds() != Some(Holds::Password);
        if let Some(claim) = labelled.or(self.meaning.claim.filter(|_| is_starred))
            && !is_known
            && wanted.contains(claim.holds.detector())
            && let Some(span) = claim.span_in(value.text)
        {
            self.counts.found.entry(span.detector).or_default().labelled += 1;
            spans.push(span);
        }
        if wanted.contains(Detector::Person) {
            self.add_labelled_names(value.text, spans);
        }
        self.count_form(&cell, &mut |detector| kinds.insert(detector));
        kinds
    }

    /// `last_name=Smith` within a value, where the name model would want more than one word.
    fn add_labelled_names(&mut self, text: &[u8], spans: &mut Vec<Span>) {
        let before = spans.len();
        find_pairs(Detectors::new(&[Detector::Person]), text, spans);
        if spans.len() > before {
            self.counts
                .found
                .entry(Detector::Person)
                .or_default()
                .labelled += 1;
        }
    }

    fn count_spans(&mut self, text: &[u8], cell: &Cell, spans: &[Span]) {
        let (mut counted, mut has_full_name) = (Detectors::NONE, false);
        for span in spans {
            let found = self.counts.found.entry(span.detector).or_default();
            let is_first = !counted.contains(span.detector);
            counted.insert(span.detector);
            found.anywhere += u64::from(is_first);
            let part = &text[span.start..span.end];
            found.whole += u64::from(part.len() == text.trim_ascii().len());
            found.grouped += u64::from(part.len() == cell.text.len() && part.len() > cell.digits);
            if span.detector == Detector::Person {
                let form = NameForm::of_mention(part);
                found.full_names += u64::from(form == NameForm::Full && !has_full_name);
                found.given_names += u64::from(form == NameForm::Given && is_first);
                has_full_name |= form == NameForm::Full;
            }
        }
        if self.counts.codes.add(cell, counted) {
            counted
                .iter()
                .for_each(|it| self.counts.found.entry(it).or_default().codes += 1);
        }
    }

    fn count_form(&mut self, cell: &Cell, propose: &mut dyn FnMut(Detector)) {
        let counts = &mut self.counts;
        counts.values += 1;
        if counts.distinct.len() < MAX_DISTINCT {
            let hash = FixedState::default().hash_one(cell.text) as u16;
            counts
                .distinct
                .extend((!counts.distinct.contains(&hash)).then_some(hash));
        }
        counts.untyped += u64::from(cell.is_a_hash() || cell.is_url() || cell.is_binary());
        match counts.values {
            1 => counts.first_length = cell.text.len(),
            _ => counts.has_other_lengths |= cell.text.len() != counts.first_length,
        }
        counts.numbers += u64::from(cell.letters == 0);
        if self.hints.may_be_dialled && is_international_number(cell)
            || self.hints.is_a_contact && cell.digits >= 9 && Holds::Phone.fit(cell) == Fit::Typical
        {
            counts.dialled += 1;
            propose(Detector::Phone);
        }
        counts.sentences += u64::from(cell.spaces >= 3);
        let form = NameForm::of(cell);
        counts.handles += u64::from(
            cell.spaces == 0
                && (cell.digits > 0 || matches!(form, NameForm::Login | NameForm::Unlisted)),
        );
        counts.name_forms[form as usize] += 1;
        if form.is_listed() {
            propose(Detector::Person);
        }
        if form == NameForm::Login || self.hints.may_be_a_login {
            propose(Detector::Username);
        }
        if let Some(holds) = self.meaning.holds() {
            let fit = holds.fit(cell);
            counts.possible += u64::from(fit >= Fit::Possible);
            counts.typical += u64::from(fit == Fit::Typical);
            if fit >= Fit::Possible {
                propose(holds.detector());
            }
        }
        let is_short = cell.letters > 0 && cell.text.len() <= 100;
        let (is_sex, is_group) = (
            is_short && cell.is("sex"),
            is_short && cell.spaces <= 4 && cell.has_word("group")
                || RACE_CODES.contains(&cell.text),
        );
        let is_illness =
            cell.letters > 0 && self.meaning.head != Sense::Id && names_an_illness(cell);
        let is_a_finding = self.hints.is_in_a_clinical_section
            && !(cell.is_date() || cell.is_boolean() || cell.is_url() || cell.is_random());
        counts.findings += u64::from(is_a_finding);
        counts.sexes += u64::from(is_sex);
        counts.groups += u64::from(is_group);
        counts.illnesses += u64::from(is_illness);
        counts.refers_to_a_patient |= cell.text.starts_with("Patient/")
            || self.hints.is_resource_type && cell.is("clinical-resource");
        counts.names_an_area |= self.meaning.head == Sense::About && cell.is("area");
        if is_sex
            || is_group
            || is_illness
            || is_a_finding
            || self.hints.is_finding
            || self.meaning.head == Sense::Prose
        {
            propose(Detector::Sensitive);
        }
        if self.hints.is_identifier_list && Holds::GovernmentId.fit(cell) >= Fit::Possible {
            propose(Detector::GovernmentId);
        }
    }
}

impl Counts {
    pub fn share(&self, count: u64) -> f64 {
        count as f64 / self.values.max(1) as f64
    }

    pub fn share_of(&self, forms: &[NameForm]) -> f64 {
        self.share(forms.iter().map(|&it| self.name_forms[it as usize]).sum())
    }
}
