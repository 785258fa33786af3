//! Finds values by their names where there is no sample: one value of a rule, or `name=value` in a text.

use std::ops::Range;

use super::fit::Fit;
use super::name::Meaning;
use super::value::{Cell, ValueType};
use super::vocabulary::Claim;
use crate::text::{byte, run_end, run_start};
use crate::{Detectors, Span, merge_overlaps};

const LONGEST_LABEL: usize = 40;
/// Past this, a quote is taken to be unclosed.
const LONGEST_VALUE: usize = 4096;

impl Claim {
    /// Whether one value is enough, with nothing known of its neighbours.
    pub(super) fn is_borne_out_by(self, cell: &Cell) -> bool {
        let needed = match self.is_plain {
            true => Fit::Possible,
            false => Fit::Typical,
        };
        !cell.is_placeholder() && self.holds.fit(cell) >= needed
    }
}

/// The other detectors read names for themselves.
fn wanted_claim(wanted: Detectors, name: &str) -> Option<Claim> {
    let is_wanted = |claim: &Claim| wanted.forms().contains(claim.holds.detector());
    Meaning::of(name).claim.filter(is_wanted)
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
        && claim.is_borne_out_by(&Cell::new(value, ValueType::Text))
    {
        let detector = claim.holds.detector();
        spans.push(Span {
            start,
            end,
            detector,
        });
        merge_overlaps(spans);
    }
}

/// Adds to `spans`, in any order.
pub(crate) fn find_pairs(wanted: Detectors, text: &[u8], spans: &mut Vec<Span>) {
    let mut floor = 0;
    for at in memchr::memchr2_iter(b':', b'=', text) {
        if at < floor || matches!(byte(text, at + 1), b'/' | b':' | b'=') {
            continue;
        }
        let found = label_before(&text[floor..at]).and_then(|label| {
            let claim = wanted_claim(wanted, label).filter(|it| it.is_plain)?;
            let value = value_after(text, at, claim)?;
            let cell = Cell::new(&text[value.clone()], ValueType::Text);
            claim.is_borne_out_by(&cell).then_some((claim, value))
        });
        floor = at + 1;
        if let Some((claim, Range { start, end })) = found {
            let detector = claim.holds.detector();
            spans.push(Span {
                start,
                end,
                detector,
            });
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

/// To the closing quote, or else as far as such a value runs.
fn value_after(text: &[u8], separator: usize, claim: Claim) -> Option<Range<usize>> {
    use super::vocabulary::Holds::*;
    let text = &text[..text.len().min(separator + LONGEST_VALUE)];
    let start = run_end(text, separator + 1, |b| b" \t>".contains(b));
    if let quote @ (b'"' | b'\'') = byte(text, start) {
        let mut quotes = memchr::memchr_iter(quote, &text[start + 1..]).map(|at| start + 1 + at);
        return Some(start + 1..quotes.find(|&at| text[at - 1] != b'\\')?);
    }
    let has_spaces = matches!(
        claim.holds,
        Street | Address | BirthDate | Health | Sensitive
    ) && text[separator] == b':';
    let ends = |b: &u8| b"\r\n\t,;&\"{}[]<\\|".contains(b) || *b == b' ' && !has_spaces;
    let mut end = run_end(text, start, |b| !ends(b));
    if has_spaces {
        let rest = &text[start..end];
        let next_label =
            memchr::memchr2(b':', b'=', rest).and_then(|at| memchr::memrchr(b' ', &rest[..at]));
        let stops = [memchr::memmem::find(rest, b". "), next_label];
        end = stops
            .into_iter()
            .flatten()
            .min()
            .map_or(end, |at| start + at);
    }
    let end = run_start(text, end, |b| b" .)'".contains(b));
    (start < end).then_some(start..end)
}
