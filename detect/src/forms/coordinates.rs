//! Points on the Earth: decimal pairs, degrees with their hemispheres, geo URIs and WKT.

use std::ops::Range;

use super::prose::Statement;
use super::word::{Word, short_run_end, value_of};
use crate::text::{byte, byte_before, ends_cleanly};

const DEGREES: &[&str] = &["°", "º"];
const MINUTES: &[&str] = &["'", "′", "’"];
const SECONDS: &[&str] = &["\"", "\\\"", "″", "”", "''"];
const PLACE_WORDS: &[&str] = &[
    "coordinates",
    "coords",
    "gps",
    "location",
    "located",
    "latlng",
    "latlon",
    "ll",
    "geo",
    "koordinaten",
    "coordonnées",
    "coordenadas",
    "maps",
];

struct Decimal {
    start: usize,
    end: usize,
    /// Without sign or fraction.
    whole: u32,
    places: usize,
}

impl Decimal {
    fn at(text: &[u8], start: usize) -> Option<Self> {
        let digits = start + usize::from(matches!(byte(text, start), b'-' | b'+'));
        let point = short_run_end(text, digits, 3, u8::is_ascii_digit);
        let places = match byte(text, point) {
            b'.' => short_run_end(text, point + 1, 20, u8::is_ascii_digit) - point - 1,
            _ => 0,
        };
        let end = point + places + usize::from(places > 0);
        (point > digits && !byte(text, end).is_ascii_digit()).then(|| Self {
            start,
            end,
            whole: value_of(&text[digits..point]),
            places,
        })
    }

    /// The number after this one and `separator`.
    fn then(&self, text: &[u8], separator: u8) -> Option<Self> {
        (byte(text, self.end) == separator).then_some(())?;
        Self::at(text, past_space(text, self.end + 1))
    }
}

fn past_space(text: &[u8], at: usize) -> usize {
    at + usize::from(byte(text, at) == b' ')
}

fn past_any(text: &[u8], at: usize, marks: &[&str]) -> Option<usize> {
    let rest = text.get(at..)?;
    let mark = marks
        .iter()
        .find(|mark| rest.starts_with(mark.as_bytes()))?;
    Some(at + mark.len())
}

fn is_on_earth(latitude: &Decimal, longitude: &Decimal) -> bool {
    latitude.whole < 90 && longitude.whole < 180
}

/// The point whose first number starts with `word`.
pub fn by_form(word: &Word) -> Option<Range<usize>> {
    let (text, before) = (word.text, byte_before(word.text, word.start, 1));
    if word.len() > 3 || !matches!(word.byte_after(), b'.' | 0xC2) || matches!(before, b'.' | b'$')
    {
        return None;
    }
    with_hemispheres(word).or_else(|| {
        let start = word.start - usize::from(matches!(before, b'-' | b'+'));
        decimal_pair(word, &Decimal::at(text, start)?)
    })
}

fn decimal_pair(word: &Word, first: &Decimal) -> Option<Range<usize>> {
    let text = word.text;
    let second = first
        .then(text, b',')
        .filter(|second| ends_cleanly(text, second.end))?;
    let (fewest, most) = (
        first.places.min(second.places),
        first.places.max(second.places),
    );
    let follows_a_number = match text[..first.start] {
        [.., last, b','] | [.., last, b',', b' '] => last.is_ascii_digit(),
        _ => false,
    };
    if fewest < 2 || follows_a_number {
        return None;
    }
    let mut words_before = std::iter::successors(word.previous(), Word::previous).take(3);
    let fits = if words_before.any(|word| word.is_any(PLACE_WORDS)) {
        // GeoJSON puts the longitude first.
        is_on_earth(first, &second) || is_on_earth(&second, first)
    } else {
        let is_whole = first.start == 0 && second.end == text.len();
        let opens_a_vector =
            byte_before(text, first.start, 1) == b'[' || second.then(text, b',').is_some();
        // Near 0, 0 there is only sea, and small floats are common.
        is_on_earth(first, &second)
            && first.whole.max(second.whole) >= 4
            && first.whole < 72
            && fewest >= 4
            && (is_whole || most <= 8)
            && !opens_a_vector
    };
    fits.then_some(first.start..second.end)
}

/// `48°51'24"N 2°21'08"E`, `48.8566° N, 2.3522° E`, `N 48° 51.4' E 2° 21.1'`.
fn with_hemispheres(word: &Word) -> Option<Range<usize>> {
    let text = word.text;
    let (latitude, end) = angle(text, word.start)?;
    let letter_end = |at: usize, letters: &[u8]| {
        let at = past_space(text, at);
        let stands_alone = !byte(text, at + 1).is_ascii_alphabetic();
        (letters.contains(&byte(text, at)) && stands_alone).then_some(at + 1)
    };
    let past_comma = |at| {
        past_space(
            text,
            at + usize::from(matches!(byte(text, at), b',' | b';')),
        )
    };
    let (start, longitude, end) = if let Some(end) = letter_end(end, b"NS") {
        let (longitude, end) = angle(text, past_comma(end))?;
        (word.start, longitude, letter_end(end, b"EWO")?)
    } else {
        let second = past_space(text, letter_end(past_comma(end), b"EWO")?);
        let letter = word
            .previous()
            .filter(|letter| matches!(letter.bytes(), b"N" | b"S"))?;
        let (longitude, end) = angle(text, second)?;
        (letter.start, longitude, end)
    };
    is_on_earth(&latitude, &longitude).then_some(start..end)
}

/// The degrees, and the end of any minutes and seconds.
fn angle(text: &[u8], start: usize) -> Option<(Decimal, usize)> {
    let degrees = Decimal::at(text, start)?;
    let Some(mut end) = past_any(text, degrees.end, DEGREES) else {
        let end = degrees.end;
        return (degrees.places >= 2).then_some((degrees, end));
    };
    for marks in [MINUTES, SECONDS] {
        let part = Decimal::at(text, past_space(text, end)).filter(|part| part.whole < 60);
        end = part
            .and_then(|part| past_any(text, part.end, marks))
            .unwrap_or(end);
    }
    Some((degrees, end))
}

/// `geo:48.2,16.4`.
pub fn geo_uri(scheme: &Word) -> Option<Range<usize>> {
    let text = scheme.text;
    let latitude = Decimal::at(text, past_any(text, scheme.end, &[":"])?)?;
    let longitude = latitude.then(text, b',')?;
    let end = longitude
        .then(text, b',')
        .map_or(longitude.end, |altitude| altitude.end);
    (is_on_earth(&latitude, &longitude) && latitude.places > 0).then_some(scheme.start..end)
}

/// `POINT(16.37 48.21)`.
pub fn wkt_point(keyword: &Word) -> Option<Range<usize>> {
    let text = keyword.text;
    let first = Decimal::at(
        text,
        past_any(text, keyword.end, &["(", " (", " Z (", " Z("])?,
    )?;
    let second = first.then(text, b' ')?;
    let end = second
        .then(text, b' ')
        .map_or(second.end, |altitude| altitude.end);
    let fits = (is_on_earth(&second, &first) || is_on_earth(&first, &second))
        && first.places.max(second.places) >= 2;
    Some(keyword.start..past_any(text, end, &[")"]).filter(|_| fits)?)
}

/// "latitude 48.2082".
pub fn stated(statement: &Statement) -> Option<Range<usize>> {
    let number = Decimal::at(statement.text, statement.start)?;
    let fits = number.places >= 3 && number.whole < 180 && ends_cleanly(statement.text, number.end);
    fits.then_some(number.start..number.end)
}
