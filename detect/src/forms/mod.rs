//! Addresses, secrets and the other kinds that a value's form, or the words before it, can show.
//!
//! One pass reads the words. Only a word with a digit, a known phrase, or what could open a token
//! is looked at more closely, and never far, so that time is linear.

mod bank_account;
mod birth_date;
mod code;
mod coordinates;
mod cues;
mod device_id;
mod government_id;
mod lexicon;
mod locality;
mod passport_zone;
mod postcode;
mod precedence;
mod prose;
mod secret;
mod sensitive;
mod street_address;
mod street_words;
#[cfg(test)]
mod tests;
mod token;
mod username;
mod word;

pub use secret::is_placeholder;

use std::ops::Range;

use super::evidence::Value;
use super::text::byte_before;
use super::{Detector, Detectors, Span};
use cues::{CUES, Cue};
use prose::Statement;
use word::Word;

/// Whether `text` starts with a vendor's token, which may pass for an identifier.
pub fn is_known_token(text: &[u8]) -> bool {
    const SHORTEST_TOKEN: usize = 20;
    text.len() >= SHORTEST_TOKEN
        && Word::first(text, 0).is_some_and(|word| token::at(&word, &mut 0).is_some())
}

/// Adds to `spans`, in any order.
pub fn find(wanted: Detectors, value: &Value, spans: &mut Vec<Span>) {
    let older = spans.len();
    let mut search = Search {
        wanted,
        spans,
        resume: 0,
    };
    let mut jwt_floor = 0;
    while let Some(word) = Word::first(value.text, search.resume) {
        search.resume = word.end;
        if token::may_start(&word) {
            search.look(Detector::Secret, || token::at(&word, &mut jwt_floor));
        } else if word.byte_after() == b':' {
            search.look(Detector::Secret, || secret::in_url(&word));
        }
        if byte_before(value.text, word.start, 1) == b'@' {
            search.look(Detector::Secret, || secret::before_host(&word));
        }
        if word.has_digit {
            search.at_number(value, &word);
        }
        if matches!(word.byte_after(), b':' | b'-' | b'.') {
            search.look(Detector::DeviceId, || device_id::mac_address(&word));
        }
        if word.byte_after() == b'<' || word.len() >= 28 {
            search.look(Detector::GovernmentId, || passport_zone::at(&word));
        }
        if let Some((cue, last)) = CUES.phrase(&word) {
            search.at_cue(cue, &word, &last);
        }
    }
    let (older, forms) = spans.split_at_mut(older);
    precedence::settle(older, forms);
}

struct Search<'a> {
    wanted: Detectors,
    spans: &'a mut Vec<Span>,
    /// Past the last word and the last match.
    resume: usize,
}

impl Search<'_> {
    fn look(&mut self, detector: Detector, find: impl FnOnce() -> Option<Range<usize>>) {
        if self.wanted.contains(detector)
            && let Some(Range { start, end }) = find()
        {
            self.resume = self.resume.max(end);
            self.spans.push(Span {
                start,
                end,
                detector,
            });
        }
    }

    #[inline(never)]
    fn at_number(&mut self, value: &Value, word: &Word) {
        self.look(Detector::GovernmentId, || {
            government_id::by_form(value, word)
        });
        self.look(Detector::DeviceId, || device_id::by_form(word));
        self.look(Detector::Coordinates, || coordinates::by_form(word));
        if self.resume > word.end {
            return;
        }
        self.look(Detector::StreetAddress, || street_address::around(word));
        self.look(Detector::Postcode, || postcode::by_form(word));
    }

    #[inline(never)]
    fn at_cue(&mut self, cue: Cue, first: &Word, last: &Word) {
        use Detector::*;
        let statement = || Statement::after(first, last);
        match cue {
            Cue::PostBox => self.look(StreetAddress, || street_address::post_box(first, last)),
            Cue::RuralRoute => {
                self.look(StreetAddress, || street_address::rural_route(first, last))
            }
            Cue::Postcode => self.look(Postcode, || {
                let word = statement()?.word()?;
                Some(word.start..postcode::in_address(&word)?.end)
            }),
            Cue::Password => self.look(Secret, || {
                secret::in_connection_string(last).or_else(|| secret::stated(&statement()?))
            }),
            Cue::CardCode => self.look(Secret, || {
                secret::short_code(&statement()?, &["999", "9999"])
            }),
            Cue::Pin => self.look(Secret, || {
                let statement = statement().filter(|s| s.is_linked || first.bytes() == b"PIN")?;
                secret::short_code(&statement, &["999", "9999", "99999", "999999", "99999999"])
            }),
            Cue::Bearer => self.look(Secret, || secret::bearer(last)),
            Cue::Basic => self.look(Secret, || secret::basic(last)),
            Cue::Begin => self.look(Secret, || token::private_key(last)),
            Cue::OracleDriver => self.look(Secret, || secret::in_oracle_url(last)),
            Cue::Network => self.look(Secret, || secret::in_mysql_dsn(last)),
            Cue::PasswordFor => {
                self.look(Username, || username::in_log(first, last));
                self.look(Secret, || secret::stated_for(first, last));
            }
            Cue::Birth => self.look(BirthDate, || birth_date::stated(&statement()?)),
            Cue::GeoUri => self.look(Coordinates, || coordinates::geo_uri(last)),
            Cue::Point => self.look(Coordinates, || coordinates::wkt_point(last)),
            Cue::Latitude => self.look(Coordinates, || coordinates::stated(&statement()?)),
            Cue::Username => self.look(Username, || username::stated(&statement()?)),
            Cue::LoggedIn => self.look(Username, || username::logged_in(last)),
            Cue::LoggedUser => self.look(Username, || username::in_log(first, last)),
            Cue::Mention => self.look(Username, || username::handle(last)),
            Cue::Document => self.look(GovernmentId, || code::stated(&statement()?, 3)),
            Cue::Account => self.look(BankAccount, || bank_account::stated(first, &statement()?)),
            Cue::Imei => self.look(DeviceId, || device_id::stated_imei(&statement()?)),
            Cue::Diagnosis => self.look(Sensitive, || sensitive::condition(last)),
            Cue::HealthStatus => self.look(Sensitive, || sensitive::status(first, last)),
        }
    }
}
