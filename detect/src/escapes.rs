//! Finds what JSON's escapes hide in a text, as when Gson writes `\u003d` before a card number.
//! A character that stands for an ASCII one, such as `４`, is treated as one more escape.

use std::ops::Range;

use super::{Span, lookalikes};

/// JSON in a string in JSON in a string...
const MAX_LAYERS: usize = 4;

pub(super) fn may_hide(text: &[u8]) -> bool {
    memchr::memchr(b'\\', text).is_some() || !text.is_ascii()
}

/// Runs `find` on the text without its escapes, and adds what it finds by its place in `text`.
/// No span is left with half of an escape, as `u003cbob@example.com` has of `\u003c`.
pub(super) fn add_hidden(text: &[u8], find: impl Fn(&[u8], &mut Vec<Span>), spans: &mut Vec<Span>) {
    let Some((plain, layers)) = reveal(text) else {
        return;
    };
    let mut found = Vec::new();
    find(&plain, &mut found);
    let in_text = |at: usize, edge: Edge| {
        let step = |at, shifts| escaped_offset(shifts, at, edge);
        layers.iter().rev().fold(at, step)
    };
    for span in &mut found {
        span.start = in_text(span.start, Edge::Start);
        span.end = in_text(span.end, Edge::End);
    }
    // The bounds of the escape that an offset is inside, or else twice the offset.
    let around = |at: usize, edge: Edge| {
        let in_plain = |round: fn(Range<usize>) -> usize| {
            let step = |at, shifts| round(plain_offsets(shifts, at));
            layers.iter().fold(at, step)
        };
        [in_plain(|it| it.start), in_plain(|it| it.end)].map(|at| in_text(at, edge))
    };
    spans.retain_mut(|span| {
        let next = found.get(found.partition_point(|it| it.end <= span.start));
        let (start, end) = (around(span.start, Edge::Start), around(span.end, Edge::End));
        (span.start, span.end) = match next.is_some_and(|it| it.start < span.end) {
            true => (start[1], end[0]),
            false => (start[0], end[1]),
        };
        span.start < span.end
    });
    spans.append(&mut found);
}

/// The text without escapes, and each layer of them. None if it has none.
fn reveal(text: &[u8]) -> Option<(Vec<u8>, Vec<Shifts>)> {
    let (mut plain, mut layers) = (None::<Vec<u8>>, Vec::new());
    let mut peel = |replace: fn(&mut Rewrite)| {
        let mut rewrite = Rewrite {
            text: plain.as_deref().unwrap_or(text),
            ..Rewrite::default()
        };
        replace(&mut rewrite);
        let (revealed, shifts) = rewrite.finish()?;
        plain = Some(revealed);
        layers.push(shifts);
        Some(())
    };
    (0..MAX_LAYERS).try_for_each(|_| peel(unescape));
    peel(replace_lookalikes);
    Some((plain?, layers))
}

/// Which end of a span an offset is. An invisible character beside either stays outside.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Start,
    End,
}

/// Where an escape's character is without escapes, and where the escape is.
struct Shift {
    plain: Range<u32>,
    escaped: Range<u32>,
}

type Shifts = Vec<Shift>;

fn escaped_offset(shifts: &Shifts, at: usize, edge: Edge) -> usize {
    let before = shifts.partition_point(|it| {
        it.plain.end as usize <= at && (edge == Edge::Start || (it.plain.start as usize) < at)
    });
    shifts[..before].last().map_or(at, |last| {
        at - last.plain.end as usize + last.escaped.end as usize
    })
}

/// An offset without escapes. Inside an escape, it is anywhere from before its character to after.
fn plain_offsets(shifts: &Shifts, at: usize) -> Range<usize> {
    let before = shifts.partition_point(|it| (it.escaped.start as usize) < at);
    let Some(Shift { plain, escaped }) = shifts[..before].last() else {
        return at..at;
    };
    match at.checked_sub(escaped.end as usize) {
        Some(past) => plain.end as usize + past..plain.end as usize + past,
        None => plain.start as usize..plain.end as usize,
    }
}

/// A text as one layer of escapes is taken out of it, from left to right.
#[derive(Default)]
struct Rewrite<'a> {
    text: &'a [u8],
    copied: usize,
    plain: Vec<u8>,
    shifts: Shifts,
}

impl Rewrite<'_> {
    fn replace(&mut self, at: usize, length: usize, character: Option<char>) {
        self.plain.extend_from_slice(&self.text[self.copied..at]);
        let start = self.plain.len() as u32;
        if let Some(character) = character {
            self.plain
                .extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
        self.copied = at + length;
        self.shifts.push(Shift {
            plain: start..self.plain.len() as u32,
            escaped: at as u32..self.copied as u32,
        });
    }

    fn finish(mut self) -> Option<(Vec<u8>, Shifts)> {
        self.shifts.first()?;
        self.plain.extend_from_slice(&self.text[self.copied..]);
        Some((self.plain, self.shifts))
    }
}

fn unescape(rewrite: &mut Rewrite) {
    let text = rewrite.text;
    for at in memchr::memchr_iter(b'\\', text) {
        if let Some((character, length)) = escape(&text[at..]).filter(|_| at >= rewrite.copied) {
            rewrite.replace(at, length, Some(character));
        }
    }
}

fn replace_lookalikes(rewrite: &mut Rewrite) {
    let text = rewrite.text;
    if !text.is_ascii() {
        lookalikes::each(text, |at, width, plain| rewrite.replace(at, width, plain));
    }
}

/// The character that a text starts with, and the length of its escape.
fn escape(text: &[u8]) -> Option<(char, usize)> {
    Some(match *text.get(1)? {
        b'u' => {
            let digits = text
                .get(2..6)
                .filter(|it| it.iter().all(u8::is_ascii_hexdigit))?;
            let unit = u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
            (
                char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER),
                6,
            )
        }
        b'n' | b'r' => ('\n', 2),
        b't' | b'b' | b'f' => (' ', 2),
        itself @ (b'"' | b'\\' | b'/') => (itself.into(), 2),
        _ => return None,
    })
}
