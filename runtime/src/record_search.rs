//! Runs the detectors over one record, and judges its fields as discovery would a sample of one.

use std::collections::HashMap;
use std::sync::Arc;

use topicveil_detect::field::{self, Field, Label};
use topicveil_detect::{Detectors, Span};
use topicveil_engine::{Finding, Leaf, prefixes};
use topicveil_rules::{Action, Detector, Part};

use crate::plaintext::MAX_FINDINGS;

/// Paths are read once and kept, up to this many. Past it in one record, values are judged by their own names alone.
const MAX_KEPT_FIELDS: usize = 10_000;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Place {
    part: Part,
    record: String,
    field: String,
}

struct KnownField {
    place: Place,
    profile: Field,
    is_in_record: bool,
}

pub(crate) struct RecordSearch {
    detectors: Detectors,
    spans: Vec<Span>,
    label: Label,
    place: Place,
    positions: HashMap<Place, usize>,
    fields: Vec<KnownField>,
    in_record: Vec<usize>,
    pub found: Vec<Arc<Finding>>,
}

impl RecordSearch {
    pub fn new(detectors: &[Detector]) -> Self {
        Self {
            detectors: Detectors::new(detectors),
            spans: Vec::new(),
            label: Label::default(),
            place: Place::default(),
            positions: HashMap::new(),
            fields: Vec::new(),
            in_record: Vec::new(),
            found: Vec::new(),
        }
    }

    pub fn start(&mut self) {
        self.found.clear();
        self.label = Label::default();
        for position in self.in_record.drain(..) {
            self.fields[position].profile.clear();
            self.fields[position].is_in_record = false;
        }
        if self.fields.len() > MAX_KEPT_FIELDS {
            self.fields.clear();
            self.positions.clear();
        }
    }

    pub fn look_at(&mut self, leaf: &Leaf) {
        self.place.part = leaf.part;
        (leaf.record.unwrap_or_default()).clone_into(&mut self.place.record);
        leaf.field.clone_into(&mut self.place.field);
        if leaf.is_name || leaf.is_mask || self.in_record.len() >= MAX_KEPT_FIELDS {
            self.detectors.find(leaf.text, leaf.name, &mut self.spans);
        } else {
            self.add_to_its_field(leaf);
        }
        for span in self.spans.iter().filter(|span| leaf.is_in_clear(span)) {
            add_finding(&mut self.found, &self.place, span.detector);
        }
    }

    fn add_to_its_field(&mut self, leaf: &Leaf) {
        let position = self.positions.get(&self.place).copied().unwrap_or_else(|| {
            self.positions.insert(self.place.clone(), self.fields.len());
            self.fields.push(KnownField {
                place: self.place.clone(),
                profile: Field::new(&self.place.record, &self.place.field),
                is_in_record: false,
            });
            self.fields.len() - 1
        });
        let field = &mut self.fields[position];
        if !std::mem::replace(&mut field.is_in_record, true) {
            self.in_record.push(position);
        }
        (field.profile).add(
            self.detectors,
            &leaf.value(),
            &mut self.label,
            &mut self.spans,
        );
    }

    pub fn finish(&mut self) {
        let fields = || self.in_record.iter().map(|&it| &self.fields[it]);
        let profiles: Vec<_> = fields().map(|it| &it.profile).collect();
        for (field, verdicts) in fields().zip(field::judge(self.detectors, "", &profiles)) {
            for verdict in verdicts {
                add_finding(&mut self.found, &field.place, verdict.detector);
            }
        }
    }
}

fn add_finding(found: &mut Vec<Arc<Finding>>, place: &Place, detector: Detector) {
    let finding = Arc::new(Finding {
        rule: String::new(),
        part: place.part,
        record: Some(place.record.clone()).filter(|it| !it.is_empty()),
        field: place.field.clone(),
        message: [prefixes::DETECTED, detector.name()].concat(),
        action: Action::Report,
        dry_run: false,
    });
    if found.len() <= MAX_FINDINGS && !found.contains(&finding) {
        found.push(finding);
    }
}
