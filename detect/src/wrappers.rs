//! Names that say little alone, and the parent that speaks for them: `tax_id.value`, `card.number`.

use std::borrow::Cow;

use super::Detector;
use super::evidence::Evidence;
use super::vocabulary::Word;

/// How many parents are looked at. Firestore puts four between a card and its digits.
const MAX_PARENTS: usize = 8;
/// A longer key is data.
const LONGEST_PARENT: usize = 128;
/// Ends what parents gave to a name, since they may add a finding but excuse none. It is doubled
/// past a [`Role::Variant`].
const INHERITED: u8 = b'^';

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A format's tag for a type, which changes nothing: `string`, `S`, `$numberLong`.
    Tag,
    /// `value`: the parent's value, unless the parent is a list of pairs.
    Value,
    /// `raw`, `home`, `fields`: one of several things that the parent may hold.
    Variant,
    /// A position in a list.
    Element,
    /// `number`, `first`, `name`: ends a phrase that the parent begins.
    Part,
    Telling,
}

/// What to call a value for [`Detectors::find`](crate::Detectors::find): its own name, or if that
/// says too little, its parents' up to a `^`, as in `ssn^` and `card^.number`. `parents` go
/// outwards, and a position in a list is an empty name.
#[inline]
pub fn telling_name<'a>(name: &'a [u8], parents: impl Iterator<Item = &'a [u8]>) -> Cow<'a, [u8]> {
    match role(name) {
        Role::Telling => Cow::Borrowed(name),
        _ => climb(name, &mut parents.take(MAX_PARENTS)),
    }
}

/// What a name says, be it a field's own, a dotted path or from [`telling_name`].
pub(crate) fn evidence_of(name: &str) -> Evidence {
    let Some((parents, own)) = name
        .rsplit_once(char::from(INHERITED))
        .filter(|(_, own)| own.is_empty() || own.starts_with('.'))
    else {
        let (said, path) = (Evidence::of_name(name.as_bytes()), unwrapped(name));
        return match said == Evidence::None && path.len() < name.len() {
            true => Evidence::of_parent(path.as_bytes(), false),
            false => said,
        };
    };
    let last = name
        .trim_end_matches(char::from(INHERITED))
        .rsplit_once('.');
    let is_distant = parents.as_bytes().ends_with(&[INHERITED]);
    match Evidence::of_parent(name.as_bytes(), is_distant) {
        Evidence::None => Evidence::of_name(own.as_bytes()),
        // A `driver` or an `owner` with a `name` is as often a program or a firm.
        Evidence::Names(Detector::Person)
            if last.is_some_and(|(_, it)| Word::of(it.as_bytes()) == Word::Name) =>
        {
            Evidence::Party
        }
        said => said,
    }
}

/// A dotted name without the wrappers at its end.
pub(crate) fn unwrapped(name: &str) -> &str {
    let Some(dot) = name.bytes().rposition(|byte| byte == b'.') else {
        return name;
    };
    let (mut path, mut is_sure) = (name, true);
    let mut next = Some((&name[..dot], &name[dot + 1..]));
    while let Some((parent, last)) = next {
        match role(last.as_bytes()) {
            Role::Tag | Role::Value | Role::Element => {}
            Role::Variant => is_sure = false,
            Role::Part | Role::Telling => break,
        }
        (path, next) = (parent, parent.rsplit_once('.'));
    }
    let is_heard = is_sure || !Evidence::of_name(path.as_bytes()).excuses();
    if is_heard { path } else { name }
}

fn climb<'a>(name: &'a [u8], parents: &mut dyn Iterator<Item = &'a [u8]>) -> Cow<'a, [u8]> {
    // The parts met so far, and the count of steps that may have led to another value.
    let (mut path, mut steps) = (Cow::Borrowed(&b""[..]), 0);
    let mut is_distant = false;
    for next in std::iter::once(name).chain(parents) {
        let role = role(next);
        match role {
            Role::Tag => continue,
            Role::Value => steps += 1,
            Role::Element => steps += usize::from(steps > 0 || !path.is_empty()),
            Role::Variant => (steps, is_distant) = (steps + 2, is_distant || path.is_empty()),
            Role::Part | Role::Telling => {
                if next.len() > LONGEST_PARENT || str::from_utf8(next).is_err() {
                    break;
                }
                let longer = match path.is_empty() {
                    true => Cow::Borrowed(next),
                    false => Cow::Owned([next, &path].join(&b'.')),
                };
                let is_first_part = role == Role::Part && path.is_empty();
                if !is_first_part && !speaks_for(&longer, &path, steps <= 1) {
                    break;
                }
                path = longer;
                if role == Role::Telling {
                    break;
                }
            }
        }
    }
    let is_a_part = role(name) == Role::Part;
    if path.is_empty() || is_a_part && path == name {
        return name.into();
    }
    let (inherited, own) = path.split_at(path.len() - if is_a_part { name.len() + 1 } else { 0 });
    let mark = &[INHERITED; 2][..=usize::from(is_distant)];
    [inherited, mark, own].concat().into()
}

/// Whether `longer` is a better name than `own`, the parts at its end. A parent such as `zip` names only
/// what is surely its own value, for `items[].value` and `destination.name` may be anyone's.
fn speaks_for(longer: &[u8], own: &[u8], is_direct: bool) -> bool {
    let said = Evidence::of_name(longer);
    // These are a table's, not telephones.
    if longer.starts_with(b"cells") {
        return false;
    }
    if own.is_empty() {
        return is_direct || !said.excuses();
    }
    match Evidence::of_name(own) {
        Evidence::Party => said == Evidence::Names(Detector::Person),
        Evidence::Names(_) => false,
        own => said == own || !said.excuses() || (is_direct && said == Evidence::Serial),
    }
}

#[rustfmt::skip]
fn role(name: &[u8]) -> Role {
    let name = match name {
        // DynamoDB's types, and an element's text in the conventions for XML as JSON.
        b"S" | b"N" | b"B" | b"M" | b"L" | b"SS" | b"NS" | b"$" | b"$t" | b"_" | b"#text" | b"_text"
        | b"__text" => return Role::Tag,
        [] | [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9'] => return Role::Element,
        [b'$' | b'@' | b'_', rest @ ..] => rest,
        _ => name,
    };
    let mut buffer = [0; 16];
    let Some(lower) = buffer.get_mut(..name.len()) else {
        return Role::Telling;
    };
    lower.copy_from_slice(name);
    buffer.make_ascii_lowercase();
    match &buffer[..name.len()] {
        b"value" | b"values" | b"val" => Role::Value,
        b"number" | b"numbers" | b"no" | b"num" | b"nr" | b"numero" | b"nummer" | b"name" | b"first"
        | b"last" | b"middle" | b"given" | b"family" | b"maiden" | b"address" | b"date" => Role::Part,
        b"raw" | b"plain" | b"formatted" | b"normalized" | b"normalised" | b"display" | b"digits"
        | b"full" | b"legal" | b"e164" | b"international" | b"national" | b"home" | b"work"
        | b"office" | b"personal" | b"primary" | b"secondary" | b"main" | b"other" | b"old" | b"new"
        | b"current" | b"previous" | b"original" | b"fields" | b"list" | b"element" | b"eq"
        | b"in" => Role::Variant,
        b"numberlong" | b"numberint" | b"numberdouble" | b"numberdecimal" => Role::Tag,
        b"string" | b"int" | b"long" | b"double" | b"bytes" | b"array" | b"map" | b"some" => Role::Tag,
        // `stringValue`, `int64_value`, and FHIR's `valueString`.
        [of @ .., b'v', b'a', b'l', b'u', b'e'] | [b'v', b'a', b'l', b'u', b'e', of @ ..] => {
            match of.strip_suffix(b"_").unwrap_or(of) {
                b"string" | b"str" | b"text" | b"bytes" | b"int" | b"int64" | b"integer" | b"long"
                | b"double" | b"number" | b"array" | b"list" | b"map" | b"struct" => Role::Tag,
                _ => Role::Telling,
            }
        }
        _ => Role::Telling,
    }
}
