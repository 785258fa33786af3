//! Lists of attributes, in which one member names another: `{"name":"birthdate","value":"…"}`.

use super::name::{Meaning, parent};
use super::value::{Cell, is_listed};
use super::vocabulary::Claim;
use super::words::Words;

const LONGEST_LABEL: usize = 120;

/// Carries an attribute's name to the value after it. Keep one for each topic or file.
#[derive(Default)]
pub struct Label {
    claim: Option<Claim>,
    /// Of the member that gave the name.
    path: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AttributePart {
    Name,
    Value,
    Neither,
}

impl AttributePart {
    pub fn of(path: &str) -> Self {
        let mut segments = path.rsplit('.').map(Words::of);
        let (leaf, parent) = (segments.next(), segments.next());
        // FHIR's `valueString`, and `stringValue`.
        let is_value = |name: &[u8]| {
            let value_type = name.strip_prefix(b"value").or(name.strip_suffix(b"value"));
            value_type.is_some_and(|it| it.is_empty() || is_listed("value-type", it))
        };
        let is_in_value = parent.is_some_and(|it| is_value(it.letters()));
        match leaf.as_ref().map(Words::letters).unwrap_or_default() {
            b"code" | b"display" | b"text" if is_in_value => Self::Value,
            b"name" | b"key" | b"label" | b"field" | b"attribute" | b"type" | b"system"
            | b"url" => Self::Name,
            name if is_value(name) => Self::Value,
            _ => Self::Neither,
        }
    }
}

/// What a name that is data claims. `name` or `customer` says too little with no sample.
pub(super) fn specific_claim(name: &str) -> Option<Claim> {
    Meaning::of(name).specific_claim()
}

impl Label {
    /// Takes note of a name, or says what the last one claims of a value.
    pub(super) fn see(&mut self, part: AttributePart, path: &str, cell: &Cell) -> Option<Claim> {
        let is_inside = |label: &Self| path.starts_with(parent(&label.path));
        match part {
            AttributePart::Name => {
                let name = cell.text.rsplit(['/', ':']).next();
                let claim = name
                    .filter(|_| cell.text.len() <= LONGEST_LABEL)
                    .and_then(specific_claim);
                if claim.is_some() {
                    path.clone_into(&mut self.path);
                }
                if claim.is_some() || path == self.path || !is_inside(self) {
                    self.claim = claim;
                }
                None
            }
            AttributePart::Value if parent(path) == parent(&self.path) => self.claim.take(),
            AttributePart::Value if is_inside(self) && !parent(&self.path).is_empty() => self.claim,
            _ => None,
        }
    }
}
