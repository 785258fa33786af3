//! Whether a value can be what its field's name says.

use std::net::IpAddr;

use super::hints::has_word;
use super::person_name::NameForm;
use super::value::{Cell, ValueType, is_listed};
use super::vocabulary::Holds;
use crate::{Detector, Detectors};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// Enough under a name that means nothing else.
    Possible,
    /// Enough under a name that may mean something else.
    Typical,
}

fn fit(is_possible: bool, is_typical: impl FnOnce() -> bool) -> Fit {
    match is_possible {
        true if is_typical() => Fit::Typical,
        true => Fit::Possible,
        false => Fit::No,
    }
}

impl Holds {
    pub(super) fn fit(self, cell: &Cell) -> Fit {
        let &Cell {
            text,
            digits,
            letters,
            spaces,
            ..
        } = cell;
        // A password may have stars in it.
        if cell.is_binary() || cell.is_partly_masked() {
            return fit(
                self == Self::Password || self == Self::Token && cell.is_binary(),
                || false,
            );
        }
        if self == Self::Password
            && cell
                .words
                .iter()
                .next()
                .is_some_and(|it| is_listed("complaint", it))
            && digits == 0
        {
            return Fit::No;
        }
        // A password may start with a slash.
        if cell.is_boolean() || cell.is_url() && (self != Self::Password || text.contains("://")) {
            let is_answer =
                matches!(self, Self::Health | Self::Sensitive | Self::Sex) && cell.is_boolean();
            return fit(is_answer, || false);
        }
        if self == Self::Sex && cell.is("clothing") {
            return Fit::No;
        }
        let is_word = spaces == 0;
        let is_code = |lengths: std::ops::RangeInclusive<usize>| {
            lengths.contains(&(digits + letters))
                && !text.contains(['@', ':'])
                && (cell.value_type != ValueType::Date)
        };
        match self {
            Self::PersonName => fit(could_be_a_name(cell), || NameForm::of(cell).is_listed()),
            Self::Name => fit(could_be_a_name(cell), || {
                NameForm::of(cell) == NameForm::Full
            }),
            Self::Party => fit(could_be_a_name(cell) && !cell.is("machine"), || {
                NameForm::of(cell) == NameForm::Full
            }),
            Self::Email => fit(is_word && text.contains('@') && letters > 2, || false),
            Self::Phone => fit(
                (5..=20).contains(&digits) && letters <= 4 && !is_iso_date(cell),
                || (7..=15).contains(&digits) && !cell.is_date() && !is_fraction(cell),
            ),
            Self::IpAddress => fit(text.parse::<IpAddr>().is_ok(), || true),
            Self::Card => fit((12..=19).contains(&digits) && letters == 0, || {
                !is_fraction(cell) && !text.starts_with(['0', '1'])
            }),
            Self::Iban => fit(is_code(10..=34) && digits >= 8, || letters >= 2),
            Self::UsSsn => fit(is_code(4..=15) && digits >= 4, || digits == 9),
            // Its line may hold only the house's number.
            Self::Street if letters == 0 => fit(
                digits <= 5 && digits == text.trim_start_matches('#').len(),
                || false,
            ),
            Self::Street | Self::Address => self.fit_as_street(cell),
            Self::HouseNumber => fit(is_code(1..=16) && (1..=6).contains(&digits), || false),
            Self::Postcode => fit(
                (is_code(3..=10) && digits > 0
                    || spaces > 0 && (4..=5).contains(&digits) && text.len() < 40)
                    && !is_fraction(cell),
                || {
                    (4..=9).contains(&digits) && letters <= 2 && decimals(text) < 2
                        || (5..=7).contains(&(digits + letters)) && digits >= 2
                },
            ),
            Self::BirthDate => {
                let is_whole_number = letters == 0 && !is_fraction(cell) && cell.number().is_some();
                let is_a_month = digits + 1 == text.len()
                    && matches!(
                        text.as_bytes(),
                        [_, _, _, _, b'-', _, _] | [_, _, b'-' | b'/', _, _]
                    );
                // It may be only the day, the month or the year, or a count from 1970.
                fit(cell.is_date() || is_whole_number || is_a_month, || {
                    cell.is_date()
                })
            }
            Self::Coordinate => {
                let is_degrees = cell.number().is_some_and(|it| it.abs() <= 180.0);
                fit(is_degrees || digits >= 4 && letters <= 1, || {
                    is_degrees && decimals(text) >= 3
                })
            }
            Self::Position => {
                let mut parts = text.split([',', ' ', ';', '(', ')', '[', ']']);
                let has_degrees = parts.any(|it| {
                    decimals(it) >= 3 && it.parse().is_ok_and(|it: f64| it.abs() <= 180.0)
                });
                fit(has_degrees && letters <= 12, || true)
            }
            Self::Username => fit(
                letters > 0
                    && text.len() <= 80
                    && spaces <= 2
                    && !cell.is_uuid()
                    && !is_iso_date(cell),
                || {
                    let is_numbered_row = text.starts_with("user") && digits > 0;
                    is_word
                        && letters >= 3
                        && digits <= 4
                        && text.contains(char::is_lowercase)
                        && !cell.is_random()
                        && !is_numbered_row
                },
            ),
            Self::Password => fit(text.len() >= 3 && !is_iso_date(cell), || {
                is_word && text.len() >= 6 && digits > 0 && letters > 0 && !cell.is_uuid()
            }),
            Self::CardCode => fit(
                letters == 0 && (3..=8).contains(&digits) && digits == text.len(),
                || matches!(digits, 3 | 4 | 6),
            ),
            Self::Token => fit(text.len() >= 6 && !is_iso_date(cell), || {
                let token = text.rsplit(' ').next().unwrap_or(text);
                spaces <= 1
                    && token.len() >= 16
                    && Cell::new(token.as_bytes(), ValueType::Text).is_random()
            }),
            Self::GovernmentId => fit(is_code(5..=24) && digits >= 3 && !is_iso_date(cell), || {
                (7..=18).contains(&(digits + letters)) && digits >= 5 && !is_fraction(cell)
            }),
            Self::BankAccount => fit(
                is_code(4..=34) && digits >= 4 && !cell.is_uuid() && !cell.is_random(),
                || (6..=26).contains(&digits) && letters <= 2 && !is_fraction(cell),
            ),
            Self::DeviceId => fit(
                spaces <= 3 && digits > 0 && text.len() >= 8 && !is_iso_date(cell),
                || text.len() >= 14 && (cell.is_uuid() || cell.is_random() || letters == 0),
            ),
            Self::Sex => fit(
                text.len() <= 40 && (digits <= 1 || letters == 0 && digits <= 8) && spaces <= 4,
                || cell.is("sex") || matches!(text, "M" | "F" | "m" | "f" | "H" | "W" | "K" | "V"),
            ),
            Self::Sensitive => fit(
                text.len() <= 200 && !cell.is_uuid() && !is_iso_date(cell),
                || cell.has_word("group") || cell.is("group") || cell.has_word("group-or-colour"),
            ),
            Self::Health => fit(!cell.is_uuid() && !is_iso_date(cell), || {
                names_an_illness(cell)
            }),
        }
    }

    fn fit_as_street(self, cell: &Cell) -> Fit {
        let is_of_a_machine = cell.spaces == 0
            && cell.text.is_ascii()
            && (cell.digits > 3 || cell.text.contains(['.', ':', '_', '@', '-']));
        let is_possible = cell.letters >= 2
            && cell.text.len() <= 300
            && !is_of_a_machine
            && !cell.text.contains(['@', '{'])
            // A street's field may hold one word, or a flat's number. `address: home` is no address.
            && (self == Self::Street || cell.spaces > 0 || cell.digits > 0 || !cell.text.is_ascii());
        fit(is_possible, || {
            let is_short = (1..=12).contains(&cell.spaces) && cell.digits <= 16;
            is_short && cell.digits > 0 && cell.letters >= 3 && !cell.is_date()
        })
    }
}

fn could_be_a_name(cell: &Cell) -> bool {
    cell.letters > 0
        && cell.text.len() <= 100
        && cell.spaces <= 7
        && cell.digits <= cell.letters
        && !cell.text.contains(['@', ':', '=', '{'])
        && !cell.is_uuid()
        && !(cell.digits > 0 && cell.is_random())
}

pub(super) fn names_an_illness(cell: &Cell) -> bool {
    const ENDINGS: &str =
        "itis emia ectomy opathy oscopy algia cillin mycin statin sartan azole oxetine olol";
    let ends_as_one =
        |word: &[u8]| word.len() > 7 && ENDINGS.split(' ').any(|it| word.ends_with(it.as_bytes()));
    !cell.is_url() && (has_word("illness", &cell.words) || cell.words.iter().any(ends_as_one))
}

/// Digits alone that would be a phone number after a plus.
pub(super) fn is_international_number(cell: &Cell) -> bool {
    let mut spans = Vec::new();
    if cell.digits == cell.text.len() && cell.digits >= 11 {
        let dialled = format!("+{}", cell.text);
        Detectors::new(&[Detector::Phone]).find(dialled.as_bytes(), None, &mut spans);
    }
    !spans.is_empty()
}

fn is_iso_date(cell: &Cell) -> bool {
    cell.value_type == ValueType::Date
        || cell.is_date() && matches!(cell.text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', ..])
}

fn decimals(number: &str) -> usize {
    let fraction = number.split_once(['.', ',']).unwrap_or_default().1;
    fraction.bytes().take_while(u8::is_ascii_digit).count()
}

/// A spreadsheet's `12345.0` is not.
fn is_fraction(cell: &Cell) -> bool {
    cell.number().is_some_and(|it| it.fract() != 0.0)
}
