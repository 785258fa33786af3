//! Turns a value into a keyed hash of itself, in one of several formats. See docs/pseudonyms.md.
//!
//! Stored pseudonyms are joined with new ones, so what this writes must never change.

use std::borrow::Cow;
use std::ops::Range;

use topicveil_rules::PseudonymFormat as Format;

use crate::crypto::{Content, PseudonymKey, canonical_id};
use crate::walk::{DECIMAL, Kind, Value, parse, print};

const TOKEN_PREFIX: &str = "tvp_";
/// No mail can be delivered to it.
const EMAIL_SUFFIX: &str = "@pseudonym.invalid";
/// The hash and the marker, in hex.
const MARKED_DIGITS: usize = 40;
/// A 9 is followed by a country's code, and those from 900 up are given to none.
const CARD_PREFIX: &str = "99";
const CARD_DIGITS: usize = 16;
const MAX_DIGITS: u32 = 32;
/// Exact in a double, which is what many readers of JSON make of a number, and above ordinary IDs.
const INTEGERS: Range<u64> = 1 << 52..1 << 53;
const NIL_UUID: &[u8] = b"00000000-0000-0000-0000-000000000000";
const UUID_VERSION: u8 = 8;

pub(crate) enum Refusal {
    /// The key only recognises pseudonyms.
    NoHashKey,
    Invalid(&'static str),
}

pub(crate) const INVALID: &str = "Its pseudonym would not be valid under the field's schema: choose a `format` that is, or use `mask` or `encrypt`";
const WRONG_TYPE: Refusal = Refusal::Invalid(INVALID);
const TOO_LONG: Refusal = Refusal::Invalid(
    "`format: digits` takes at most 32 characters besides separators: use `token`",
);

/// Appends the pseudonym of `text`, in the form in which `value`'s type stores it.
pub(crate) fn write(
    (key, format): (&PseudonymKey, Format),
    value: &Value,
    text: &[u8],
    out: &mut Vec<u8>,
) -> Result<Content, Refusal> {
    let content = content_in(value, format).ok_or(WRONG_TYPE)?;
    let text = id_text(value.kind, text);
    let id = canonical_id(&text);
    let hashed = match format {
        Format::Card | Format::Digits => Cow::Owned(id.replace(is_separator, "")),
        _ => Cow::Borrowed(&*id),
    };
    let hash = key.hash(format.name(), &hashed).ok_or(Refusal::NoHashKey)?;
    let number = u128::from_be_bytes(hash);
    match format {
        Format::Token | Format::Email => {
            let marker = u32::from_be_bytes(key.marker(&hash).ok_or(Refusal::NoHashKey)?);
            let (prefix, suffix) = affixes(format);
            print(
                format_args!("{prefix}{number:032x}{marker:08x}{suffix}"),
                out,
            );
        }
        Format::Card => {
            let digits = format!("{CARD_PREFIX}{:013}", number % 10u128.pow(13));
            let check = (10 - luhn_sum(format!("{digits}0").as_bytes())) % 10;
            print(format_args!("{digits}{check}"), out);
        }
        Format::Digits => write_digits(&id, number, out)?,
        Format::Integer => {
            print(INTEGERS.start + number as u64 % INTEGERS.start, out);
        }
        Format::Uuid => write_uuid(hash, is_binary_uuid(value), out),
    }
    match value.admits(out, content) {
        true => Ok(content),
        false => Err(WRONG_TYPE),
    }
}

/// Bytes that are no text, such as a UUID's, count as their hex. Java writes 12345678 as `1.2345678E7`.
pub(crate) fn id_text(kind: Kind, bytes: &[u8]) -> Cow<'_, str> {
    if kind == Kind::Double
        && bytes.iter().any(|it| b"eE".contains(it))
        && let Some(number) = parse::<f64>(bytes).filter(|it| it.is_finite())
    {
        return number.to_string().into();
    }
    match str::from_utf8(bytes) {
        Ok(text) if !(bytes.len() == 16 && text.contains(char::is_control)) => text.into(),
        _ => Cow::Owned(bytes.iter().map(|byte| format!("{byte:02x}")).collect()),
    }
}

/// None if the type cannot hold the format.
fn content_in(value: &Value, format: Format) -> Option<Content> {
    let is_number = matches!(format, Format::Card | Format::Digits | Format::Integer);
    match value.kind {
        Kind::String | Kind::Bytes => Some(Content::Raw),
        _ if value.date_unit.is_some() => None,
        Kind::Int | Kind::Long if is_number => Some(Content::Json),
        Kind::Double if format == Format::Integer || (is_number && value.is_free) => {
            Some(Content::Json)
        }
        _ if value.too_narrow.is_none() => Some(Content::Raw),
        Kind::Other if format == Format::Uuid => {
            (value.zero == NIL_UUID || is_binary_uuid(value)).then_some(Content::Raw)
        }
        _ => None,
    }
}

fn is_binary_uuid(value: &Value) -> bool {
    value.kind == Kind::Other && value.zero == [0; 16] && value.too_narrow != Some(DECIMAL)
}

fn affixes(format: Format) -> (&'static str, &'static str) {
    match format {
        Format::Email => ("", EMAIL_SUFFIX),
        _ => (TOKEN_PREFIX, ""),
    }
}

fn is_separator(character: char) -> bool {
    " -+()./".contains(character)
}

/// Separators stay. The first digit is never zero, so that a number and its text agree.
fn write_digits(id: &str, number: u128, out: &mut Vec<u8>) -> Result<(), Refusal> {
    let count = id.chars().filter(|&it| !is_separator(it)).count();
    let count = u32::try_from(count).ok().filter(|&it| it <= MAX_DIGITS);
    let least = 10u128.pow(count.ok_or(TOO_LONG)?.saturating_sub(1));
    let digits = (least + number % (9 * least)).to_string();
    let mut digits = digits.bytes();
    out.extend(id.chars().filter_map(|it| match is_separator(it) {
        true => Some(it as u8),
        false => digits.next(),
    }));
    Ok(())
}

fn write_uuid(mut bytes: [u8; 16], is_binary: bool, out: &mut Vec<u8>) {
    bytes[6] = UUID_VERSION << 4 | bytes[6] & 0x0f;
    bytes[8] = 0x80 | bytes[8] & 0x3f;
    if is_binary {
        return out.extend_from_slice(&bytes);
    }
    for (at, byte) in bytes.iter().enumerate() {
        let dash = if [4, 6, 8, 10].contains(&at) { "-" } else { "" };
        print(format_args!("{dash}{byte:02x}"), out);
    }
}

fn luhn_sum(digits: &[u8]) -> u8 {
    let digits = digits.iter().rev().map(|it| it - b'0').enumerate();
    digits.fold(0, |sum, (at, digit)| {
        let weighted = digit * (1 + at as u8 % 2);
        (sum + weighted / 10 + weighted % 10) % 10
    })
}

/// The hash and the marker of what has the form of a marked pseudonym.
#[inline]
pub(crate) fn split_marked(text: &[u8]) -> Option<([u8; 16], [u8; 4])> {
    let digits = (text.strip_prefix(TOKEN_PREFIX.as_bytes()))
        .or_else(|| text.strip_suffix(EMAIL_SUFFIX.as_bytes()))?;
    let is_hex = |it: &u8| matches!(it, b'0'..=b'9' | b'a'..=b'f');
    if digits.len() != MARKED_DIGITS || !digits.iter().all(is_hex) {
        return None;
    }
    let (hash, marker) = str::from_utf8(digits).ok()?.split_at(32);
    Some((
        u128::from_str_radix(hash, 16).ok()?.to_be_bytes(),
        u32::from_str_radix(marker, 16).ok()?.to_be_bytes(),
    ))
}

/// Whether a pseudonym could look like this. For the formats with no marker, no more can be told.
pub(crate) fn has_form(format: Format, value: &Value) -> bool {
    let stored = value.stored;
    match format {
        Format::Token | Format::Email => split_marked(stored).is_some(),
        Format::Card => {
            stored.len() == CARD_DIGITS
                && stored.starts_with(CARD_PREFIX.as_bytes())
                && stored.iter().all(u8::is_ascii_digit)
                && luhn_sum(stored) == 0
        }
        Format::Digits => (stored.iter()).all(|&it| it.is_ascii_digit() || is_separator(it.into())),
        Format::Integer => parse::<f64>(stored).is_some_and(|it| INTEGERS.contains(&(it as u64))),
        Format::Uuid if is_binary_uuid(value) => {
            stored.get(6).is_some_and(|it| it >> 4 == UUID_VERSION)
        }
        Format::Uuid => stored.len() == NIL_UUID.len() && stored[13..15] == *b"-8",
    }
}
