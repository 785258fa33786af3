//! In a patient's record, what was found or done is health data whatever its words are.

use super::value::{Cell, is_listed};
use super::words::Words;

/// What HL7's FHIR, and the tables made after it, call the finding of a record.
const FINDINGS: [&[u8]; 12] = [
    b"code", b"reason", b"reasoncode", b"reasondescription", b"description", b"vaccinecode",
    b"medicationcodeableconcept", b"medicationreference", b"valuecodeableconcept", b"manifestation",
    b"substance", b"conclusion",
];
const PARTS_OF_A_CONCEPT: [&[u8]; 4] = [b"coding", b"text", b"display", b"concept"];

#[derive(Clone, Copy, Default)]
pub(super) struct Clinical {
    /// The field shows that its record is about a patient.
    pub shows_a_patient: bool,
    /// In such a record, it says what was found or done.
    pub is_finding: bool,
}

impl Clinical {
    pub fn of(path: &str) -> Self {
        let segments: Vec<_> = path.rsplit('.').take(6).map(Words::of).collect();
        let is_coded = segments.get(1).is_some_and(|it| it.letters() == b"coding");
        let mut names = segments.iter().map(Words::letters).skip(usize::from(is_coded));
        let concept = names.find(|name| !PARTS_OF_A_CONCEPT.contains(name));
        let leaf = segments.first().map(Words::letters).unwrap_or_default();
        let is_concept = is_coded || PARTS_OF_A_CONCEPT.contains(&leaf);
        // A bare `code` inside something else is a unit's or a status's.
        let is_outermost = segments.len() <= 1;
        Self {
            shows_a_patient: segments.iter().any(is_clinical),
            is_finding: concept.is_some_and(|name| FINDINGS.contains(&name))
                && (is_outermost || is_concept && matches!(leaf, b"text" | b"display" | b"code")),
        }
    }

    pub fn see(&mut self, cell: &Cell) {
        self.shows_a_patient |= cell.text.starts_with("Patient/");
    }
}

pub(super) fn is_clinical(name: &Words) -> bool {
    let singular = |word: &[u8]| is_listed("clinical", word.strip_suffix(b"s").unwrap_or(word));
    name.iter().any(|word| is_listed("clinical", word) || singular(word))
}
