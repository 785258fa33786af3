//! Names in a record: which may be data, how a path is shown, and what an envelope is bound to.

use topicveil_detect::field::{is_usual_heading, names_personal_data};
use topicveil_detect::{is_known_token, is_proper_name};

use crate::plan::array_position;
use crate::rules::{Path, Segment, push_escaped};
use crate::walk::{Place, Step};

const MAX_PRINTED_NAMES: usize = 32;
const MAX_PRINTED_NAME: usize = 64;
/// A key is split for each envelope under it, so a longer one binds them as a whole.
const MAX_SPLIT_NAME: usize = 1024;

/// Writes a dotted path that shows no data, relative to the rule's record if it names one.
pub(super) fn print_path<S: Copy>(
    place: &Place<S>,
    rule: Option<&Path>,
    value: &[u8],
    out: &mut String,
) {
    out.clear();
    if place.parent.is_none() {
        return;
    }
    let anchor = rule.and_then(|path| path.record.as_deref());
    let inside = |step: &&Step| !matches!(step, Step::Record(name) if Some(*name) == anchor);
    let steps = place.ancestry().map(|place| &place.step).take_while(inside);
    // A CSV heading that ends in a dot has an empty name inside its own.
    let is_nested = place.depth > 1;
    let steps = steps.skip_while(|step| is_nested && matches!(step, Step::Field(b"")));
    let mut named = steps.filter(|step| {
        matches!(
            step,
            Step::Field(_) | Step::MapKey(_) | Step::FreeKey(_) | Step::HeaderName(_)
        )
    });
    let names: [_; MAX_PRINTED_NAMES] = std::array::from_fn(|_| named.next());
    if named.next().is_some() {
        out.push_str("**");
    }
    // A rule that says `*` tells us that names vary there, and so are data.
    let guesses = !rule.is_some_and(|path| path.segments.contains(&Segment::AnyName));
    for step in names.into_iter().rev().flatten() {
        let shown = match *step {
            Step::Field(name) => Some(name),
            Step::MapKey(name) | Step::FreeKey(name) if rule.is_some_and(|r| r.spells(name)) => {
                Some(name)
            }
            Step::FreeKey(name) if guesses && name != value => {
                Some(name).filter(|it| is_identifier(it) || names_personal_data(it))
            }
            Step::HeaderName(name) => Some(name)
                .filter(|name| name.len() <= MAX_PRINTED_NAME && is_dotted_identifier(name)),
            _ => None,
        };
        if !out.is_empty() {
            out.push('.');
        }
        match shown.and_then(|name| str::from_utf8(name).ok()) {
            Some(name) if matches!(step, Step::HeaderName(_)) => out.push_str(name),
            Some(name) if !name.is_empty() => push_escaped(name, out),
            _ => out.push('*'),
        }
    }
}

/// Whether a key looks like a programmer's word rather than an address, a number, an ID or a name.
fn is_identifier(name: &[u8]) -> bool {
    let word = name
        .strip_prefix(b"@")
        .or(name.strip_prefix(b"$"))
        .unwrap_or(name);
    name.len() <= MAX_PRINTED_NAME
        && word
            .first()
            .is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')
        && word
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
        && word.iter().filter(|byte| byte.is_ascii_digit()).count() <= 3
        && !(word[0].is_ascii_uppercase() && is_proper_name(word) && !is_usual_heading(word))
        && !is_known_token(word)
}

/// Whether a detector could find anything in a key.
#[inline]
pub(super) fn may_be_data(key: &[u8]) -> bool {
    // Most are plain words, which one pass settles.
    let is_word =
        (1..=MAX_PRINTED_NAME).contains(&key.len()) && key.iter().all(u8::is_ascii_lowercase);
    !is_word && !is_identifier(key) && !names_personal_data(key)
}

/// Whether a place's pointer would show such a key as it came, and not because the rule says it.
pub(super) fn pointer_spells_data<S: Copy>(place: &Place<S>, rule: &Path) -> bool {
    place.ancestry().any(|place| match place.step {
        Step::MapKey(key) | Step::FreeKey(key) => {
            place.new_name.is_none() && may_be_data(key) && !rule.spells(key)
        }
        _ => false,
    })
}

fn is_dotted_identifier(name: &[u8]) -> bool {
    name.split(|&byte| byte == b'.').all(is_identifier)
}

/// The name at the end of the path that a key with dots spells.
pub(super) fn last_segment(name: &[u8]) -> &[u8] {
    if name.len() > MAX_SPLIT_NAME {
        return name;
    }
    let mut segments = name.rsplit(|&byte| byte == b'.');
    segments
        .find(|it| array_position(it).is_none())
        .unwrap_or(name)
}

/// What a rule binds its envelope to. If it took a key with dots for a path, that is the path's last
/// name, under which the value ends up once the update is applied.
pub(super) fn bound_name<'a, S>(place: &Place<'a, S>, rule: &Path) -> &'a [u8] {
    let name = place.new_name.unwrap_or(place.name);
    let is_path = name.len() <= MAX_SPLIT_NAME
        && name.contains(&b'.')
        && !rule.spells(name)
        && name
            .split(|&byte| byte == b'.')
            .any(|segment| rule.spells(segment));
    if is_path { last_segment(name) } else { name }
}
