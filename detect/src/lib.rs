//! Finds PII in a value, with no I/O and nothing to load: the word lists and the model are read in
//! place from the binary.
//!
//! Each detector is one file and one line of `finder`. It judges by form (checksum, issued ranges,
//! the grouping people type) and by `Evidence`: what the field's name, or the label just before
//! the match, says the value is.

mod br_cpf;
mod ca_sin;
mod credit_card;
mod email;
mod es_dni;
mod escapes;
mod evidence;
mod exponents;
pub mod field;
mod forms;
mod iban;
mod in_aadhaar;
mod ip_address;
mod keys;
mod login;
mod lookalikes;
mod number;
mod payment;
mod person;
mod phone;
mod spelling;
#[cfg(test)]
mod tests;
mod text;
#[doc(hidden)]
pub mod training;
mod uk_nhs;
mod uk_nino;
mod us_ssn;
mod vocabulary;
mod wrappers;

pub use forms::is_known_token;
pub use person::is_proper_name;
pub use topicveil_rules::Detector;
pub use wrappers::telling_name;

use evidence::Value;
use number::Number;
use person::Model;

/// Credits and licences for the data in the binary.
pub const NOTICE: &str = include_str!("data/NOTICE");

/// Where a detector found something, as half-open byte offsets into the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
    pub detector: Detector,
}

/// Receives the start and end of each match.
type Found<'a> = &'a mut dyn FnMut(usize, usize);

enum Finder {
    /// Is shown each run of digit groups, and says where its match ends.
    Number(fn(&Number) -> Option<usize>),
    /// Searches the whole value.
    Text(fn(&Value, Found)),
    Person,
    /// Is searched for together with the others of `forms`, and named by fields and labels.
    Form,
}

fn finder(detector: Detector) -> Finder {
    match detector {
        Detector::CreditCard => Finder::Number(credit_card::end),
        Detector::Iban => Finder::Text(iban::find),
        Detector::UsSsn => Finder::Number(us_ssn::end),
        Detector::Email => Finder::Text(email::find),
        Detector::Phone => Finder::Number(phone::end),
        Detector::IpAddress => Finder::Text(ip_address::find),
        Detector::Person => Finder::Person,
        Detector::UkNino => Finder::Text(uk_nino::find),
        Detector::UkNhs => Finder::Number(uk_nhs::end),
        Detector::CaSin => Finder::Number(ca_sin::end),
        Detector::BrCpf => Finder::Number(br_cpf::end),
        Detector::InAadhaar => Finder::Number(in_aadhaar::end),
        Detector::EsDni => Finder::Text(es_dni::find),
        Detector::StreetAddress
        | Detector::Postcode
        | Detector::BirthDate
        | Detector::Coordinates
        | Detector::Username
        | Detector::Secret
        | Detector::GovernmentId
        | Detector::BankAccount
        | Detector::DeviceId
        | Detector::Sensitive => Finder::Form,
    }
}

/// A set of detectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detectors {
    bits: u64,
}

impl Detectors {
    /// An empty list means `Detector::DEFAULT`.
    pub fn new(detectors: &[Detector]) -> Self {
        let chosen = if detectors.is_empty() {
            Detector::DEFAULT
        } else {
            detectors
        };
        let bits = chosen.iter().fold(0, |bits, &d| bits | 1 << d as u32);
        Self { bits }
    }

    /// Replaces `spans` with what is found in `value`, sorted and not overlapping. `value` need not
    /// be UTF-8. `field_name` is in snake, camel or kebab case, and may be a dotted path: see
    /// [`telling_name`].
    pub fn find(&self, value: &[u8], field_name: Option<&str>, spans: &mut Vec<Span>) {
        let field_name = field_name.map(bounded);
        self.find_in_text(value, field_name, spans);
        if let Some(name) = field_name
            .filter(|_| self.has_forms())
            .map(wrappers::unwrapped)
        {
            let claim = |text: &[u8], found: &mut Vec<Span>| {
                field::claim_whole_value(self.forms(), text, name, found)
            };
            claim(value, spans);
            if spans.is_empty() && !value.is_ascii() {
                escapes::add_hidden(value, claim, spans);
            }
        }
    }

    pub const NONE: Self = Self { bits: 0 };

    fn insert(&mut self, detector: Detector) {
        self.bits |= 1 << detector as u32;
    }

    pub fn contains(&self, detector: Detector) -> bool {
        self.bits & 1 << detector as u32 != 0
    }

    /// Those of them that are a `Finder::Form`. The others read names and labels for themselves.
    fn forms(&self) -> Self {
        let bits = self.bits & u64::MAX << Detector::StreetAddress as u32;
        Self { bits }
    }

    fn has_forms(&self) -> bool {
        self.forms().bits != 0
    }

    /// [`Self::find`], except for the kinds that only the field's name shows.
    fn find_in_text(&self, value: &[u8], field_name: Option<&str>, spans: &mut Vec<Span>) {
        let field_name = field_name.map(bounded);
        self.find_with(Model::SHIPPED, &Value::new(value, field_name), spans);
        if escapes::may_hide(value) {
            let find = |text: &[u8], found: &mut _| {
                self.find_with(Model::SHIPPED, &Value::new(text, field_name), found)
            };
            escapes::add_hidden(value, find, spans);
            merge_overlaps(spans);
        }
    }

    fn find_with(&self, model: Model, value: &Value, spans: &mut Vec<Span>) {
        spans.clear();
        for detector in self.iter() {
            let found = &mut |start, end| {
                spans.push(Span {
                    start,
                    end,
                    detector,
                })
            };
            match finder(detector) {
                Finder::Text(find) => find(value, found),
                Finder::Person => person::find(model, value, found),
                Finder::Number(_) if detector == Detector::CreditCard => {
                    exponents::each_number(value.text, |place, digits| {
                        if credit_card::is_widely_issued(digits) {
                            found(place.start, place.end);
                        }
                    });
                }
                Finder::Number(_) | Finder::Form => {}
            }
        }
        number::scan(value, |number| {
            let span = self.read_number(number)?;
            spans.push(span);
            Some(span.end)
        });
        if self.has_forms() {
            forms::find(*self, value, spans);
            field::find_pairs(self.forms(), value.text, spans);
        }
        merge_overlaps(spans);
    }

    pub fn iter(&self) -> impl Iterator<Item = Detector> + use<> {
        let mut bits = self.bits;
        std::iter::from_fn(move || {
            let detector = Detector::ALL.get(bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(*detector)
        })
    }

    /// The best reading of a number: the one its label names, else any with more proof than a phone's shape.
    fn read_number(&self, number: &Number) -> Option<Span> {
        self.iter()
            .filter(|&detector| number.may_be(detector))
            .filter_map(|detector| match finder(detector) {
                Finder::Number(end) => Some(Span {
                    start: number.start,
                    end: end(number)?,
                    detector,
                }),
                _ => None,
            })
            .filter(|span| {
                span.detector == Detector::CreditCard
                    || !self.contains(Detector::CreditCard)
                    || !credit_card::is_cut_at(number, span.end)
            })
            .min_by_key(|span| {
                (
                    !number.is_labelled(span.detector),
                    span.detector == Detector::Phone,
                )
            })
    }
}

/// A name is read again for each value under it, so of a long one only the end is, which says most.
fn bounded(name: &str) -> &str {
    const LONGEST_NAME: usize = 256;
    let mut starts = name.len().saturating_sub(LONGEST_NAME)..;
    starts
        .find_map(|start| name.get(start..))
        .unwrap_or_default()
}

/// Overlapping spans become one, so that masking it leaves no piece of either. The longer names it.
fn merge_overlaps(spans: &mut Vec<Span>) {
    spans.sort_unstable_by_key(|span| (span.start, span.detector as u32));
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            if next.end - next.start > kept.end - kept.start {
                kept.detector = next.detector;
            }
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
}
