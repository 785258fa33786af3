//! What follows the street in an address: the unit, the town and the postcode.

use super::postcode;
use super::street_words::{Role, role};
use super::word::{Gap, Word};
use crate::text::{byte, ends_cleanly};

const MOST_UNITS: usize = 4;
const MOST_WORDS: usize = 8;
const LONGEST_TOWN: usize = 4;

pub struct Locality {
    pub end: usize,
    /// How much it adds to the belief that a street came before.
    pub support: i32,
}

impl Locality {
    pub fn after(text: &[u8], street_end: usize, in_lower_case: bool) -> Self {
        let (mut end, mut support) = (street_end, 0);
        if let Some(word) = Word::after(text, end).filter(is_direction) {
            end = word.end;
        }
        for _ in 0..MOST_UNITS {
            let Some((unit_end, is_named)) = Word::after(text, end).and_then(unit) else {
                break;
            };
            (end, support) = (unit_end, support.max(2 * i32::from(is_named)));
        }
        let first = Word::after(text, end);
        let place = first.and_then(|first| {
            through_postcode(first, in_lower_case).or_else(|| town_alone(first, in_lower_case))
        });
        let (end, more) = place.unwrap_or((end, 0));
        Self {
            end,
            support: support + more,
        }
    }
}

/// The `NW` of "Pennsylvania Avenue NW", but not the `North` of "North Haven".
fn is_direction(word: &Word) -> bool {
    let starts_a_town = |next: Word| next.gap == Gap::Space && role(&next).is_none();
    matches!(word.gap, Gap::Space | Gap::Dot)
        && role(word) == Some(Role::Direction)
        && (word.len() <= 2 && word.is_capitalised() || !word.next().is_some_and(starts_a_town))
}

pub fn is_unit_number(word: &Word) -> bool {
    word.len() == 1 || (word.has_digit && word.len() <= 5) || word.is_any(&["ii", "iii", "iv"])
}

/// Where "Apt 4B", "#12", "3rd floor" or "2º B" ends, and whether a word names it a unit.
fn unit(word: Word) -> Option<(usize, bool)> {
    if word.gap == Gap::Other {
        return None;
    }
    let text = word.text;
    let next = word.next().filter(|next| next.gap != Gap::Other);
    let with_part = |number: Word| {
        let part = number.next();
        let part = part.filter(|part| part.gap == Gap::Joint && is_unit_number(part));
        Some(part.unwrap_or(number).end).filter(|&end| ends_cleanly(text, end))
    };
    if word.gap == Gap::Hash && is_unit_number(&word) {
        return Some((with_part(word)?, false));
    }
    if role(&word) == Some(Role::Unit) {
        let number = next.filter(|next| next.gap != Gap::Comma && is_unit_number(next))?;
        // Florida, and its ZIP code.
        let is_state = word.is_any(&["fl"]) && number.len() == 5;
        return Some((with_part(number).filter(|_| !is_state)?, true));
    }
    if !word.has_digit || word.len() > 4 {
        return None;
    }
    let next = next.filter(|next| next.gap.is_narrow());
    if let [0xC2, 0xAA | 0xB0 | 0xBA, ..] = text[word.end..] {
        let is_door = |door: &Word| {
            door.len() == 1 || door.is_any(&["izq", "izda", "dcha", "esq", "dto", "andar"])
        };
        let door = next.filter(is_door);
        return Some((door.map_or(word.end + 2, |door| door.end), false));
    }
    let floor = next.filter(|next| {
        next.is_any(&[
            "floor", "fl", "flr", "étage", "og", "stock", "th", "tv", "mf",
        ])
    })?;
    Some((floor.end, true))
}

fn is_place_word(word: &Word, in_lower_case: bool) -> bool {
    !word.has_digit
        && match role(word) {
            Some(Role::Stop) => word.gap == Gap::Joint,
            Some(Role::Particle) => true,
            _ => in_lower_case || word.is_capitalised() || word.gap == Gap::Joint,
        }
}

/// "Springfield, IL 62704" or "10115 Berlin".
fn through_postcode(mut word: Word, in_lower_case: bool) -> Option<(usize, i32)> {
    let mut may_be_cut = true;
    for towns in 0..MOST_WORDS {
        if matches!(word.gap, Gap::Other | Gap::Hash) || (word.gap == Gap::Dot && !may_be_cut) {
            return None;
        }
        if let Some(code) = postcode::in_address(&word) {
            let follows = Word::after(word.text, code.end)
                .filter(|next| next.gap == Gap::Space || (towns == 0 && next.gap == Gap::Comma));
            let town = follows.filter(|_| towns == 0 || word.gap != Gap::Space);
            let town = town.and_then(|first| town_end(first, in_lower_case));
            return match (town, code.is_proven) {
                (_, true) => Some((code.end, 5)),
                (Some(end), _) if word.gap == Gap::Comma && !in_lower_case => {
                    // "May 3, 2019 New York".
                    Some((end, if word.is_year() { 2 } else { 4 }))
                }
                (Some(end), _) => Some((end, 1)),
                (None, _) if towns > 0 => Some((code.end, 2 - i32::from(in_lower_case))),
                (None, _) => (code.end - word.start >= 5).then_some((code.end, 0)),
            };
        }
        if !is_place_word(&word, in_lower_case) && !postcode::is_region(&word) {
            return None;
        }
        may_be_cut = word.len() <= 3;
        word = word.next()?;
    }
    None
}

fn town_end(mut word: Word, in_lower_case: bool) -> Option<usize> {
    let mut end = None;
    for _ in 0..LONGEST_TOWN {
        if !is_place_word(&word, in_lower_case) || matches!(word.byte_after(), b':' | b'=' | b'@') {
            break;
        }
        if role(&word) != Some(Role::Particle) {
            end = Some(word.end);
        }
        let is_cut = word.is_any(&["st", "ft", "mt"]);
        match word.next() {
            Some(next) if next.gap == Gap::Joint || (next.gap == Gap::Dot && is_cut) => word = next,
            // With no capitals, nothing shows where a town's name ends.
            Some(next) if next.gap == Gap::Space && !in_lower_case => word = next,
            _ => break,
        }
    }
    end
}

/// ", Springfield, IL" or " in Springfield", unless it is the start of another clause.
fn town_alone(mut first: Word, in_lower_case: bool) -> Option<(usize, i32)> {
    let (text, is_set_off) = (first.text, first.gap == Gap::Comma);
    let is_linked = first.gap == Gap::Space && first.bytes() == b"in";
    if is_linked {
        first = first.next().filter(Word::is_title)?;
    } else if !is_set_off && first.gap != Gap::Space {
        return None;
    }
    let end = town_end(first, in_lower_case && !is_linked)?;
    let next = Word::after(text, end);
    let is_state = |word: &Word| {
        matches!(word.gap, Gap::Comma | Gap::Space)
            && word.is_capitalised()
            && postcode::is_region(word)
            && (word.len() > 2 || !word.is_title())
    };
    if let Some(state) = next.filter(is_state) {
        return Some((state.end, 2));
    }
    let goes_on =
        next.is_some_and(|next| next.gap == Gap::Space && role(&next) != Some(Role::Stop));
    let is_last = matches!(byte(text, end), 0 | b'"' | b'\n');
    let fits = match in_lower_case {
        true => is_set_off && is_last,
        false => is_linked || (is_set_off && !goes_on) || is_last,
    };
    let supports = (is_set_off || is_linked) && !in_lower_case;
    fits.then_some((end, i32::from(supports)))
}
