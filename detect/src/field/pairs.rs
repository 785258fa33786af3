//! Finds values by their names where there is no sample: one value of a rule, or `name=value` in a text.

use std::ops::Range;

use super::fit::Fit;
use super::label::specific_claim;
use super::value::{Cell, ValueType};
use super::vocabulary::{Claim, Holds};
use crate::text::{byte, run_end, run_start};
use crate::{Detectors, Span, lookalikes, merge_overlaps};

const LONGEST_LABEL: usize = 40;
/// Past this, a quote is taken to be unclosed.
const LONGEST_VALUE: usize = 4096;
const LONGEST_PLAIN_VALUE: usize = 120;

impl Claim {
    /// What of one value bears the claim out, with nothing known of its neighbours.
    pub(super) fn span_in(self, value: &[u8]) -> Option<Span> {
        use Holds::*;
        let Range { mut start, mut end } = trimmed(value);
        let mut needed = if self.is_plain {
            Fit::Possible
        } else {
            Fit::Typical
        };
        // A mask that keeps some characters may keep all that matters.
        if matches!(
            self.holds,
            BirthDate | Postcode | GovernmentId | Street | Address
        ) && (value[start..end].starts_with(b"**") || value[start..end].ends_with(b"**"))
        {
            start = run_end(value, start, |&b| b == b'*');
            (end, needed) = (run_start(value, end, |&b| b == b'*'), Fit::Typical);
        }
        let text = value.get(start..end)?;
        let respelled = lookalikes::respelled(text);
        let cell = Cell::new(respelled.as_deref().unwrap_or(text), ValueType::Text);
        let detector = self.holds.detector();
        (!cell.is_placeholder() && self.holds.fit(&cell) >= needed).then_some(Span {
            start,
            end,
            detector,
        })
    }
}

fn wanted_claim(wanted: Detectors, name: &str) -> Option<Claim> {
    specific_claim(name).filter(|claim| wanted.contains(claim.holds.detector()))
}

pub(super) fn trimmed(value: &[u8]) -> Range<usize> {
    let start = value.len() - value.trim_ascii_start().len();
    start..start + value.trim_ascii().len()
}

pub(crate) fn claim_whole_value(
    wanted: Detectors,
    value: &[u8],
    name: &str,
    spans: &mut Vec<Span>,
) {
    let Range { start, end } = trimmed(value);
    if let Some(claim) = wanted_claim(wanted, name)
        && !spans.iter().any(|it| it.start <= start && end <= it.end)
        && let Some(span) = claim.span_in(value)
    {
        spans.push(span);
        merge_overlaps(spans);
    }
}

/// Adds to `spans`, in any order.
pub(crate) fn find_pairs(wanted: Detectors, text: &[u8], spans: &mut Vec<Span>) {
    let (mut floor, mut wrapper) = (0, None);
    for at in memchr::memchr3_iter(b':', b'=', b'>', text) {
        if at < floor || matches!(byte(text, at + 1), b'/' | b':' | b'=') && text[at] != b'>' {
            continue;
        }
        let before = &text[std::mem::replace(&mut floor, at + 1)..at];
        let label = label_before(before)
            .filter(|it| text[at] != b'>' || before[..before.len() - it.len()].ends_with(b"<"));
        let outer = wrapper.take();
        let Some(label) = label else { continue };
        let claim = match outer {
            Some(outer) => wanted_claim(wanted, &format!("{outer}.{label}")),
            None => wanted_claim(wanted, label),
        };
        let Some(claim) = claim.filter(|it| it.is_plain) else {
            continue;
        };
        // `"password":{"string":"…"}`
        if byte(text, run_end(text, at + 1, |&b| b == b' ')) == b'{' {
            wrapper = Some(outer.unwrap_or(label));
        } else if let Some(value) = value_after(text, at, claim.holds)
            && let Some(span) = claim.span_in(&text[value.clone()])
        {
            let (start, end) = (value.start + span.start, value.start + span.end);
            spans.push(Span { start, end, ..span });
            floor = end;
        }
    }
}

fn label_before(text: &[u8]) -> Option<&str> {
    let end = run_start(text, text.len(), |b| b" \"'".contains(b));
    let text = &text[end.saturating_sub(LONGEST_LABEL)..end];
    let belongs = |b: &u8| b.is_ascii_alphanumeric() || !b.is_ascii() || b"_-. ".contains(b);
    let label = text[run_start(text, text.len(), belongs)..]
        .utf8_chunks()
        .last()?
        .valid();
    // `12:30` is a time.
    let last_word = label.rsplit(' ').next()?;
    (last_word.chars().filter(|c| c.is_alphabetic()).count() >= 2).then_some(label)
}

/// To the closing quote or tag, or else as far as such a value runs.
fn value_after(text: &[u8], separator: usize, holds: Holds) -> Option<Range<usize>> {
    let up_to = |length: usize| &text[..text.len().min(separator + length)];
    let start = run_end(text, separator + 1, |b| b" \t".contains(b));
    // `'password' => '…'`
    let start = if text[separator..].starts_with(b"=> ") {
        separator + 3
    } else {
        start
    };
    let text = up_to(LONGEST_VALUE);
    if text[separator] == b'>' {
        return Some(start..start + memchr::memchr(b'<', text.get(start..)?)?);
    }
    if let quote @ (b'"' | b'\'') = byte(text, start) {
        let mut quotes = memchr::memchr_iter(quote, &text[start + 1..]).map(|at| start + 1 + at);
        return Some(start + 1..quotes.find(|&at| text[at - 1] != b'\\')?);
    }
    let end = match holds {
        Holds::Password | Holds::Token => secret_end(text, start),
        _ => plain_end(up_to(LONGEST_PLAIN_VALUE), start, holds, text[separator]),
    };
    (start < end).then_some(start..end)
}

/// A password may hold any punctuation, so that ends it only before a space or the next pair.
fn secret_end(text: &[u8], start: usize) -> usize {
    let ends_at = |&at: &usize| match text[at] {
        b',' | b';' | b'&' | b'|' | b'.' | b')' | b'}' | b']' | b'\'' => {
            let name = &text[..text.len().min(at + LONGEST_LABEL)];
            let next = run_end(name, at + 1, |b| {
                b.is_ascii_alphanumeric() || b"_-".contains(b)
            });
            let opens_a_pair =
                b",;&|".contains(&text[at]) && next > at + 1 && b"=:".contains(&byte(text, next));
            opens_a_pair || matches!(byte(text, at + 1), 0..=b' ' | b'"' | b'}' | b']')
        }
        b'<' => byte(text, at + 1) == b'/',
        other => other <= b' ' || b"\"\\".contains(&other),
    };
    (start..text.len()).find(ends_at).unwrap_or(text.len())
}

fn plain_end(text: &[u8], start: usize, holds: Holds, separator: u8) -> usize {
    use Holds::*;
    let has_spaces =
        matches!(holds, Street | Address | BirthDate | Health | Sensitive) && separator == b':';
    let ends = |b: &u8| b"\r\n\t,;&\"{}[]<\\|".contains(b) || *b == b' ' && !has_spaces;
    let rest = text
        .get(start..run_end(text, start, |b| !ends(b)))
        .unwrap_or_default();
    let next_label =
        memchr::memchr2(b':', b'=', rest).and_then(|at| memchr::memrchr(b' ', &rest[..at]));
    let stops = [memchr::memmem::find(rest, b". "), next_label];
    let length = stops.into_iter().flatten().min().unwrap_or(rest.len());
    start + run_start(rest, length, |b| b" .)'".contains(b))
}
