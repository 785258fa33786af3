//! What a masked value becomes, also when several masks meet.

use std::ops::Range;

use memchr::memmem;
use topicveil_rules::{DatePrecision, Detector, Mask};

use super::date;
use crate::walk::{Kind, Value};

pub(crate) struct CompiledMask {
    /// The rule gave some option.
    pub is_custom: bool,
    string: Option<String>,
    int: Option<String>,
    long: Option<String>,
    double: Option<String>,
    kept: Option<Kept>,
    date: Option<DatePrecision>,
}

/// How many characters stay at each end.
#[derive(Clone, Copy, Default)]
pub(crate) struct Kept {
    first: usize,
    last: usize,
}

impl Kept {
    fn and(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.min(other.last),
        }
    }

    /// The bytes between the ends, or all of them if that would hide nothing.
    fn hidden(self, text: &[u8]) -> Range<usize> {
        let (start, end) = match str::from_utf8(text) {
            Ok(text) => {
                let bounds = || text.char_indices().map(|(at, _)| at).chain([text.len()]);
                (bounds().nth(self.first), bounds().nth_back(self.last))
            }
            Err(_) => (Some(self.first), text.len().checked_sub(self.last)),
        };
        start
            .zip(end)
            .filter(|(start, end)| start < end)
            .map_or(0..text.len(), |(start, end)| start..end)
    }
}

impl CompiledMask {
    pub fn new(mask: Option<&Mask>) -> Self {
        let mask = mask.cloned().unwrap_or_default();
        Self {
            is_custom: mask != Mask::default(),
            int: mask.int.map(|it| it.to_string()),
            long: mask.long.map(|it| it.to_string()),
            double: mask.double.map(|it| format!("{it:?}")),
            kept: mask.keep_first.or(mask.keep_last).map(|_| Kept {
                first: mask.keep_first.unwrap_or(0) as usize,
                last: mask.keep_last.unwrap_or(0) as usize,
            }),
            string: mask.string,
            date: mask.date,
        }
    }

    /// How many characters of this value stay, if the mask is of that sort.
    pub fn keeps(&self, value: &Value) -> Option<Kept> {
        self.kept.filter(|_| value.kind.is_text())
    }

    pub fn is_date(&self) -> bool {
        self.date.is_some()
    }

    /// Whether what it writes may depend on the value.
    pub fn is_partial(&self, value: &Value) -> bool {
        self.is_date() || self.keeps(value).is_some()
    }

    /// What a date mask makes of `text`, or writes for no date. A constant that is itself a date is
    /// coarsened too: were it left alone, so would be a real date that equals it.
    fn coarsened(&self, value: &Value, text: Option<&[u8]>) -> Vec<u8> {
        let constant = self.constant(value);
        let coarsen = |text: &[u8]| {
            let coarse = date::coarsen(text, value, self.date?)?;
            value.admits(&coarse, value.content).then_some(coarse)
        };
        let coarse = text.and_then(coarsen).or_else(|| coarsen(constant));
        coarse.unwrap_or_else(|| constant.into())
    }

    /// The replacement that the rule gives for this kind of value.
    fn given(&self, kind: Kind) -> Option<&[u8]> {
        let given = match kind {
            Kind::String | Kind::Bytes => &self.string,
            Kind::Int => &self.int,
            Kind::Long => &self.long,
            Kind::Float | Kind::Double => &self.double,
            Kind::Other => &None,
        };
        given.as_deref().map(str::as_bytes)
    }

    fn constant<'a>(&'a self, value: &Value<'a>) -> &'a [u8] {
        self.given(value.kind)
            .unwrap_or_else(|| match value.constraint {
                Some(_) if value.zero != b"0" || value.kind.is_text() => value.zero,
                _ => empty(value),
            })
    }

    /// Whether the rule leaves open what a value of this kind becomes.
    fn is_default_for(&self, value: &Value) -> bool {
        self.given(value.kind).is_none() && !self.is_partial(value)
    }

    /// Whether masking the value again would change nothing.
    pub fn wrote(&self, value: &Value) -> bool {
        match self.keeps(value) {
            Some(kept) => value.stored[kept.hidden(value.stored)]
                .iter()
                .all(|&byte| byte == b'*'),
            None if self.is_date() => value.equals(&self.coarsened(value, Some(value.text))),
            None => {
                value.equals(self.constant(value))
                    || (self.is_default_for(value) && is_former_mask(value))
            }
        }
    }

    /// Whether it is the constant that is written when masked spans would be invalid.
    pub fn wrote_for_spans(&self, value: &Value) -> bool {
        value.constraint.is_some() && self.is_default_for(value) && self.wrote(value)
    }

    /// Whether masking this span again would hide nothing more.
    pub fn wrote_span(&self, span: &[u8]) -> bool {
        let hidden = &span[self.kept.unwrap_or_default().hidden(span)];
        hidden.iter().all(|&byte| byte == b'*')
            || self.given(Kind::String) == Some(span)
            || Detector::of_mask(span).is_some()
    }

    /// Whether some span of the text is as this mask leaves one. `[username]` is also a common
    /// placeholder, so a later kind counts only if the rule `looks_for` it.
    pub fn may_have_written_span(&self, text: &[u8], looks_for: impl Fn(Detector) -> bool) -> bool {
        let has = |part: &str| memmem::find(text, part.as_bytes()).is_some();
        has("*")
            || match &self.string {
                Some(string) => has(string),
                None => {
                    has("[")
                        && Detector::ALL
                            .iter()
                            .filter(|&&it| it.is_original() || looks_for(it))
                            .any(|it| has(&format!("[{}]", it.name())))
                }
            }
    }

    /// A small `long` replacement reads back from JSON as an int.
    pub fn wrote_as_long(&self, value: &Value) -> bool {
        value.kind == Kind::Int
            && value.is_free
            && value.stored == self.given(Kind::Long).unwrap_or(b"0")
    }
}

/// The default mask where no schema has a say.
fn empty<'a>(value: &Value<'a>) -> &'a [u8] {
    match value.kind {
        Kind::String | Kind::Bytes => b"",
        Kind::Int | Kind::Long => b"0",
        Kind::Float | Kind::Double => b"0.0",
        Kind::Other => value.zero,
    }
}

/// Stored records may hold a default mask that their schema refuses.
fn is_former_mask(value: &Value) -> bool {
    value.constraint.is_some()
        && (value.equals(value.stand_in())
            || (value.equals(empty(value)) && !value.admits(value.stored, value.content)))
}

/// A detected span, and the rule (an index into the plan) that masks it.
#[derive(Clone, Copy)]
pub(crate) struct MaskedSpan {
    pub start: usize,
    pub end: usize,
    pub detector: Detector,
    pub rule: usize,
}

/// The masks that matched one value. Together they show no more than any one of them would.
#[derive(Clone, Copy, Default)]
pub(crate) struct Masking<'a> {
    constant: Option<&'a CompiledMask>,
    /// The coarsest of the date masks.
    date: Option<&'a CompiledMask>,
    kept: Option<Kept>,
    pub has_spans: bool,
    /// Each span is starred out byte for byte, since a length may be stored before it.
    pub keeps_size: bool,
    is_custom: bool,
}

impl<'a> Masking<'a> {
    /// Call in order of precedence.
    pub fn add(&mut self, mask: &'a CompiledMask, masks_spans: bool, value: &Value) {
        self.is_custom |= !mask.is_default_for(value);
        match mask.keeps(value) {
            _ if masks_spans && value.kind.is_text() => self.has_spans = true,
            Some(kept) => self.kept = Some(self.kept.unwrap_or(kept).and(kept)),
            None if mask.is_date() => {
                self.date = self.date.filter(|it| it.date <= mask.date).or(Some(mask));
            }
            None => self.constant = self.constant.or(Some(mask)),
        }
    }

    /// What to write so that the schema holds: `changed`, or the zero if no rule has said what the
    /// value is to become. None if neither is valid.
    pub fn fit<'v>(&self, value: &Value<'v>, changed: &'v [u8]) -> Option<&'v [u8]> {
        let Some(constraint) = value.constraint else {
            return Some(changed);
        };
        let is_default = !self.is_empty() && !self.is_custom;
        if is_default && constraint.accepts_in_any_record(changed, value.content) {
            return Some(changed);
        }
        let stored = if is_default { value.zero } else { changed };
        constraint.accepts(stored, value.content).then_some(stored)
    }

    /// Whether it leaves the same whatever the value was.
    pub fn is_constant(&self) -> bool {
        self.constant.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.constant.is_none() && self.date.is_none() && self.kept.is_none() && !self.has_spans
    }

    /// Writes the masked form of `text`, which is the value after any edits inside it.
    pub fn write(
        &self,
        value: &Value,
        text: &[u8],
        spans: &mut [MaskedSpan],
        mask_of: impl Fn(usize) -> &'a CompiledMask,
        out: &mut Vec<u8>,
    ) {
        if let Some(mask) = self.constant {
            return out.extend_from_slice(mask.constant(value));
        }
        if let Some(mask) = self.date {
            // A date with stars in it is no date, so only a constant satisfies both sorts of mask.
            let is_alone = self.kept.is_none() && !self.has_spans;
            return out.extend(mask.coarsened(value, is_alone.then_some(text)));
        }
        if let Some(kept) = self.kept {
            let cover = |hidden: Range<usize>, span: &MaskedSpan| {
                hidden.start.min(span.start)..hidden.end.max(span.end)
            };
            return write_starred(text, spans.iter().fold(kept.hidden(text), cover), out);
        }
        spans.sort_unstable_by_key(|span| (span.start, span.rule));
        let (mut copied, mut spans) = (0, spans.iter().peekable());
        while let Some(span) = spans.next() {
            let mask = mask_of(span.rule);
            let (mut end, mut kept) = (span.end, mask.kept);
            while let Some(other) = spans.next_if(|other| other.start < end) {
                let is_same = (other.start, other.end) == (span.start, span.end);
                let both = kept.zip(mask_of(other.rule).kept).filter(|_| is_same);
                kept = both.map(|(one, other)| one.and(other));
                end = end.max(other.end);
            }
            out.extend_from_slice(&text[copied..span.start]);
            let found = &text[span.start..end];
            match (kept, &mask.string) {
                _ if self.keeps_size => {
                    let hidden = kept.unwrap_or_default().hidden(found);
                    out.extend_from_slice(&found[..hidden.start]);
                    out.resize(out.len() + hidden.len(), b'*');
                    out.extend_from_slice(&found[hidden.end..]);
                }
                (Some(kept), _) => write_starred(found, kept.hidden(found), out),
                (None, Some(string)) => out.extend_from_slice(string.as_bytes()),
                (None, None) => {
                    out.push(b'[');
                    out.extend_from_slice(span.detector.name().as_bytes());
                    out.push(b']');
                }
            }
            copied = end;
        }
        out.extend_from_slice(&text[copied..]);
    }
}

fn write_starred(text: &[u8], hidden: Range<usize>, out: &mut Vec<u8>) {
    let stars = str::from_utf8(&text[hidden.clone()]).map_or(hidden.len(), |it| it.chars().count());
    out.extend_from_slice(&text[..hidden.start]);
    out.resize(out.len() + stars, b'*');
    out.extend_from_slice(&text[hidden.end..]);
}
