//! Street addresses, read outward from the house number. The less a street word proves, the more
//! support it needs: capitals, a unit, a town, a postcode, or the words before.

use std::ops::Range;

use super::birth_date::is_month;
use super::locality::{Locality, is_unit_number};
use super::street_words::{Doubt, Role, compound, role};
use super::word::{Gap, Word, shape_end};
use crate::text::{byte, byte_before, ends_cleanly};

const LONGEST_NAME: usize = 6;
/// The support needed where there is no street word at all.
const WITHOUT_STREET_WORD: i32 = 5;

/// A street and house number, not yet believed.
struct Street<'a> {
    first: Word<'a>,
    end: usize,
    /// The support still needed.
    needs: i32,
    in_lower_case: bool,
}

/// The address whose house number is `number`.
pub fn around(number: &Word) -> Option<Range<usize>> {
    let end = house_number_end(number)?;
    let number_first = number_first(number, end).and_then(Street::believed);
    number_first.or_else(|| number_last(number, end)?.believed())
}

/// "PO Box 12", where `first` to `last` is the phrase.
pub fn post_box(first: &Word, last: &Word) -> Option<Range<usize>> {
    let mut number = last.next()?;
    if role(&number) == Some(Role::NumberSign) {
        number = number.next()?;
    }
    let fits = number.has_digit && number.len() <= 8 && number.gap != Gap::Other;
    let groups = [" 99 99", " 99"].iter().filter(|_| number.len() == 2);
    let end = (groups.filter_map(|groups| shape_end(number.text, number.end, groups))).next();
    let end = end.unwrap_or(number.end);
    fits.then(|| first.start..Locality::after(first.text, end, !first.is_capitalised()).end)
}

/// "RR 2 Box 14".
pub fn rural_route(first: &Word, last: &Word) -> Option<Range<usize>> {
    let route = last
        .next()
        .filter(|route| route.has_digit && route.gap != Gap::Other)?;
    post_box(first, &route.next().filter(|word| word.is_any(&["box"]))?)
}

/// `12`, `12a`, `8-9`, `12/3`; not a part of a time, a price or a code.
fn house_number_end(number: &Word) -> Option<usize> {
    let (text, digits) = (number.text, number.leading_digits());
    let has_tail = number.len() > digits + 1
        && !matches!(&number.bytes()[digits..], b"bis" | b"ter" | b"hs" | b"bg");
    if !(1..=5).contains(&digits) || has_tail || number.bytes()[0] == b'0' {
        return None;
    }
    let two_before = byte_before(text, number.start, 2);
    match byte_before(text, number.start, 1) {
        b'.' | b',' | b':' if two_before.is_ascii_digit() => return None,
        b'-' | b'/' | b'_' | b'$' | b'+' | b'%' => return None,
        _ => {}
    }
    let mut end = number.end;
    for _ in 0..2 {
        if matches!(byte(text, end), b'-' | b'/') {
            end = Word::after(text, end)
                .filter(|part| part.gap == Gap::Joint && is_unit_number(part))?
                .end;
        }
    }
    let runs_on = matches!(byte(text, end), b':' | b',') && byte(text, end + 1).is_ascii_digit();
    let has_postcode = shape_end(text, end, ",99999").is_some();
    (ends_cleanly(text, end) && (!runs_on || has_postcode) && byte(text, end) != b'%')
        .then(|| shape_end(text, end, " 1/2").unwrap_or(end))
}

/// "12 High Street", "12 rue de la Paix".
fn number_first<'a>(number: &Word<'a>, end: usize) -> Option<Street<'a>> {
    let mut word = Word::after(number.text, end)?;
    if word.is_any(&["bis", "ter"]) {
        word = word.next()?;
    }
    if !matches!(word.gap, Gap::Space | Gap::Comma) {
        return None;
    }
    let led = match role(&word) {
        Some(Role::Leads(doubt) | Role::Either(doubt)) => name_after(number, &word, doubt),
        _ => None,
    };
    let mut street = led.or_else(|| english_name(number, word))?;
    // In "6138, Via Roma 131", the house number is the second.
    if let Some(second) = Word::after(number.text, street.end)
        && second.gap == Gap::Space
        && second.len() <= 3
        && let Some(end) = house_number_end(&second)
        && number_last(&second, end).is_some_and(|street| street.needs <= Doubt::Little as i32)
    {
        street.end = end;
    }
    let is_year = number.is_year();
    let is_dated = |before: Word| before.is_any(&["in", "since", "the", "of", "by", "a"]);
    if is_year && number.previous().is_some_and(is_dated) {
        street.needs += 1;
    } else if !is_year
        && number.leading_digits() >= 3
        && !street.in_lower_case
        && street.needs <= Doubt::Much as i32
    {
        street.needs -= 1;
    }
    Some(street)
}

fn english_name<'a>(number: &Word<'a>, first: Word<'a>) -> Option<Street<'a>> {
    let (mut word, mut last, mut best) = (first, None::<Word>, None::<(Doubt, Word)>);
    let in_lower_case = !first.is_capitalised() && !first.has_digit;
    let mut is_named = false;
    for index in 0..LONGEST_NAME {
        let role = role(&word);
        let is_a_word =
            !word.has_digit || word.is_ordinal() || (!is_named && numbers_a_street(&word));
        let is_small = !word.is_capitalised() && !word.has_digit && word.gap != Gap::Joint;
        let doubt = match role {
            // "12 Monkeys St. Louis", "3 May Dr Smith".
            _ if word.is_any(&["st", "dr"]) && starts_a_name(&word) => Some(Doubt::Some),
            Some(Role::English(doubt) | Role::Either(doubt)) => Some(doubt),
            Some(Role::Trails(_)) if word.is_any(&["str", "gate"]) => Some(Doubt::Much),
            Some(Role::Unit) if word.is_any(&["flat"]) && best.is_none() => Some(Doubt::Much),
            Some(Role::Stop | Role::Unit) => break,
            Some(Role::Particle) => None,
            _ if !is_a_word || (is_small && !in_lower_case) => break,
            _ => None,
        };
        if let Some(doubt) = doubt.filter(|_| index > 0 || word.is_any(&["broadway"])) {
            if best.is_none_or(|(least, _)| doubt <= least) {
                best = Some((doubt, word));
            }
            if doubt == Doubt::Little && is_named {
                break;
            }
        }
        is_named |= role != Some(Role::Direction);
        last = Some(word);
        let is_short = word.len() <= 3;
        let joins = |next: &Word| next.gap.is_narrow() && (next.gap != Gap::Dot || is_short);
        let Some(next) = word.next().filter(joins) else {
            break;
        };
        word = next;
    }
    let has_direction = role(&first) == Some(Role::Direction)
        && is_named
        && (first.byte_after() == b'.' || first.len() > 2 || first.is_any(&["n", "e"]));
    let (needs, last) = match best {
        Some((doubt, last)) => (doubt as i32, last),
        None if has_direction => (Doubt::Much as i32, last?),
        None => (WITHOUT_STREET_WORD, last?),
    };
    let is_set_apart = match in_lower_case {
        true => last.is_any(&["ave", "avenue", "blvd", "boulevard", "rd", "pkwy"]),
        false => needs < Doubt::Much as i32 || last.is_title() || has_direction,
    };
    Some(Street {
        first: *number,
        end: numbered_road_end(&last).unwrap_or(last.end),
        needs: needs - i32::from(is_set_apart) - i32::from(has_direction && best.is_some())
            + i32::from(first.gap == Gap::Comma),
        in_lower_case,
    })
}

/// The 111 of "8210 111 Street".
fn numbers_a_street(word: &Word) -> bool {
    let is_street =
        |next: Word| next.gap == Gap::Space && next.is_any(&["street", "st", "avenue", "ave"]);
    word.len() <= 3 && word.number().is_some() && word.next().is_some_and(is_street)
}

fn starts_a_name(word: &Word) -> bool {
    word.next()
        .is_some_and(|next| next.gap.is_narrow() && next.is_title() && role(&next).is_none())
}

/// "Highway 50", "County Road 12".
fn numbered_road_end(last: &Word) -> Option<usize> {
    let mut number = last.next().filter(|next| next.gap == Gap::Space)?;
    if role(&number) == Some(Role::NumberSign) {
        number = number.next().filter(|next| next.gap.is_narrow())?;
    }
    let is_road = last.is_any(&[
        "highway",
        "hwy",
        "route",
        "rte",
        "interstate",
        "road",
        "rd",
        "loop",
    ]);
    let stands_alone = number.next().is_none_or(|next| !next.has_digit);
    (is_road && number.number()? < 1000 && stands_alone).then_some(number.end)
}

/// The name after a street word that leads it: "12 rue de la Paix".
fn name_after<'a>(number: &Word<'a>, lead: &Word<'a>, doubt: Doubt) -> Option<Street<'a>> {
    let (mut word, mut last, mut names) = (*lead, None::<Word>, 0);
    for _ in 0..LONGEST_NAME {
        let may_be_cut = word.len() <= 4 && (last.is_none() || word.len() <= 2);
        let joins = |next: &Word| next.gap.is_narrow() && (next.gap != Gap::Dot || may_be_cut);
        let Some(next) = word.next().filter(joins) else {
            break;
        };
        let is_day = next.len() <= 2 && role(&word) == Some(Role::Particle);
        word = next;
        match role(&word) {
            Some(Role::Particle) => continue,
            Some(Role::Stop | Role::Unit) => break,
            _ if word.has_digit && is_day => continue,
            _ if word.has_digit && (names > 0 || word.len() > 3) => break,
            _ if last.is_some_and(|last| last.is_capitalised()) && !word.is_capitalised() => break,
            _ if names == 3 && !word.is_capitalised() => break,
            _ => (last, names) = (Some(word), names + 1),
        }
    }
    let last = last?;
    let has_capitals = last.is_capitalised() || (last.has_digit && lead.is_capitalised());
    // In English, "via" and "route" follow numbers all the time.
    let is_english = lead.is_any(&["via", "route"]) && !lead.is_title();
    let is_french = lead.is_any(&["rue"])
        || (lead.next()).is_some_and(|next| next.is_any(&["de", "du", "des"]));
    Some(Street {
        first: *number,
        end: last.end,
        needs: match is_english && !is_french {
            true => WITHOUT_STREET_WORD + 1,
            false => doubt as i32 - i32::from(has_capitals) - i32::from(is_french),
        },
        in_lower_case: !last.is_capitalised() && !last.has_digit,
    })
}

/// "Hauptstraße 12", "Berliner Straße 12", "Calle Mayor, 12", "Obala 33, 6320 Piran".
fn number_last<'a>(number: &Word<'a>, end: usize) -> Option<Street<'a>> {
    let mut last = number.previous()?;
    let is_sign = role(&last) == Some(Role::NumberSign) || last.is_any(&["n"]);
    if is_sign {
        last = last.previous()?;
    }
    let is_near = matches!(last.gap, Gap::Space | Gap::Dot | Gap::Comma | Gap::Hash);
    if !is_near || last.has_digit || role(&last) == Some(Role::Stop) || number.leading_digits() > 4
    {
        return None;
    }
    let own = match role(&last) {
        Some(Role::Trails(doubt) | Role::Leads(doubt @ Doubt::Little)) => {
            name_before(&last).map(|first| (doubt as i32, first))
        }
        Some(Role::Either(Doubt::Little)) => {
            name_before(&last).map(|first| (Doubt::Some as i32, first))
        }
        Some(Role::English(Doubt::Little)) => {
            name_before(&last).map(|first| (Doubt::Much as i32 + 1, first))
        }
        _ => compound(&last).map(|doubt| (doubt as i32, hyphenated_start(last))),
    };
    let unmarked = || {
        let first = name_before(&last).filter(Word::is_title).unwrap_or(last);
        let may_be_a_name = last.is_title() && last.gap == Gap::Space && !is_month(&last);
        may_be_a_name.then_some((WITHOUT_STREET_WORD, first))
    };
    let (needs, first) = lead_before(&last).or(own).or_else(unmarked)?;
    let first = german_start(&first).unwrap_or(first);
    let has_capitals = match needs == Doubt::Little as i32 {
        true => first.is_capitalised() || last.is_capitalised(),
        false => first.is_title() && last.is_title(),
    };
    let is_year = number.is_year();
    let ends_a_sentence = last.gap == Gap::Dot && last.len() > 4 && compound(&last).is_none();
    // "Hauptstraße 12 b".
    let is_a_suffix = |letter: &Word| {
        let ends = matches!(letter.byte_after(), 0 | b',' | b'\n');
        letter.len() == 1 && !letter.has_digit && letter.gap == Gap::Space && ends
    };
    let suffix = Word::after(number.text, end).filter(is_a_suffix);
    Some(Street {
        first,
        end: suffix.map_or(end, |letter| letter.end),
        needs: needs - i32::from(has_capitals) + i32::from(is_year) + i32::from(ends_a_sentence),
        in_lower_case: !last.is_capitalised() && !first.is_capitalised(),
    })
}

/// The first word of "Am Markt" or "Unter den Linden".
fn german_start<'a>(name: &Word<'a>) -> Option<Word<'a>> {
    let before = |word: &Word<'a>| word.previous().filter(|word| word.gap == Gap::Space);
    let mut word = before(name)?;
    if matches!(word.bytes(), b"der" | b"den" | b"dem") {
        word = before(&word)?;
    }
    matches!(
        word.bytes(),
        b"Am" | b"An" | b"Auf" | b"Im" | b"Unter" | b"Zum" | b"Zur"
    )
    .then_some(word)
}

/// The first word of "Karl-Marx-Allee".
fn hyphenated_start(mut first: Word) -> Word {
    for _ in 0..LONGEST_NAME {
        match first.previous() {
            Some(word) if word.byte_after() == b'-' && word.gap == Gap::Joint => first = word,
            _ => break,
        }
    }
    first
}

fn name_before<'a>(street_word: &Word<'a>) -> Option<Word<'a>> {
    let name = street_word.previous()?;
    let fits = matches!(name.gap, Gap::Space | Gap::Joint)
        && !name.has_digit
        && !matches!(role(&name), Some(Role::Stop | Role::Particle));
    fits.then(|| hyphenated_start(name))
}

/// The street word that leads the name which ends in `last`, and the support that it needs.
fn lead_before<'a>(last: &Word<'a>) -> Option<(i32, Word<'a>)> {
    let mut word = *last;
    for _ in 0..LONGEST_NAME {
        word = word.previous().filter(|word| word.gap.is_narrow())?;
        if word.gap == Gap::Dot && word.len() > 4 {
            return None;
        }
        match role(&word) {
            Some(Role::Leads(_)) if word.bytes() == b"via" => return Some((3, word)),
            Some(Role::Leads(doubt)) => return Some((doubt as i32, word)),
            Some(Role::Either(doubt)) => {
                return Some((doubt as i32 + i32::from(word.gap != Gap::Dot), word));
            }
            // "C/ Mayor", "al. Jana Pawła".
            _ if word.is_any(&["al", "os", "r"]) && word.gap == Gap::Dot => {
                return Some((Doubt::Much as i32, word));
            }
            _ if word.is_any(&["c"]) && word.byte_after() == b'/' => return Some((1, word)),
            Some(Role::Stop | Role::Unit) => return None,
            _ if word.has_digit && word.len() > 2 => return None,
            _ => {}
        }
    }
    None
}

impl Street<'_> {
    fn believed(self) -> Option<Range<usize>> {
        let text = self.first.text;
        let locality = Locality::after(text, self.end, self.in_lower_case);
        let unit = unit_before(&self.first);
        let first = unit.unwrap_or(self.first);
        let is_whole = first.start == 0 && locality.end + 1 >= text.len();
        let support = locality.support
            + i32::from(is_whole)
            + 2 * i32::from(unit.is_some())
            + introduction(&first);
        (support >= self.needs).then_some(first.start..locality.end)
    }
}

/// "Flat 3, 12 High Street".
fn unit_before<'a>(first: &Word<'a>) -> Option<Word<'a>> {
    let number = first.previous().filter(is_unit_number)?;
    let unit = number.previous().filter(|unit| unit.gap != Gap::Other)?;
    let is_unit = unit.is_any(&["flat", "apt", "apartment", "suite", "unit"]);
    (is_unit && matches!(number.gap, Gap::Comma | Gap::Space)).then_some(unit)
}

/// The support that the words before an address give it.
fn introduction(first: &Word) -> i32 {
    const LINKS: &[&str] = &["at", "to", "from", "on", "is", "in", "en", "au", "na", "op"];
    const HOMES: &[&str] = &[
        "live", "lives", "lived", "living", "reside", "resides", "residing", "address", "wohne",
        "wohnt", "habite", "vivo", "vive", "abito", "abita", "woon", "woont",
    ];
    let link = first.previous();
    let Some(link) = link.filter(|link| link.gap == Gap::Space && link.is_any(LINKS)) else {
        return 0;
    };
    match link.previous() {
        Some(word) if word.is_any(HOMES) && first.has_digit && link.is_any(&["at", "is"]) => 4,
        Some(word) if word.is_any(HOMES) && !first.has_digit => 3,
        _ => i32::from(first.has_digit && !link.is_any(&["in", "is"])),
    }
}
