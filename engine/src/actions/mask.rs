//! What a masked value becomes, also when several masks meet.

use std::ops::Range;

use topicveil_crds::{Detector, Mask};

use crate::walk::{Kind, Value};

pub(crate) struct CompiledMask {
    /// The rule gave some option.
    pub is_custom: bool,
    string: Option<String>,
    int: String,
    long: String,
    double: String,
    kept: Option<Kept>,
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
            int: mask.int.unwrap_or(0).to_string(),
            long: mask.long.unwrap_or(0).to_string(),
            double: format!("{:?}", mask.double.unwrap_or(0.0)),
            kept: mask.keep_first.or(mask.keep_last).map(|_| Kept {
                first: mask.keep_first.unwrap_or(0) as usize,
                last: mask.keep_last.unwrap_or(0) as usize,
            }),
            string: mask.string,
        }
    }

    /// How many characters of this value stay, if the mask is of that sort.
    pub fn keeps(&self, value: &Value) -> Option<Kept> {
        self.kept.filter(|_| value.kind.is_text())
    }

    fn constant<'a>(&'a self, value: &Value<'a>) -> &'a [u8] {
        match value.kind {
            Kind::String | Kind::Bytes => self.string.as_deref().unwrap_or("").as_bytes(),
            Kind::Int => self.int.as_bytes(),
            Kind::Long => self.long.as_bytes(),
            Kind::Float | Kind::Double => self.double.as_bytes(),
            Kind::Other => value.zero,
        }
    }

    /// Whether masking the value again would change nothing.
    pub fn wrote(&self, value: &Value) -> bool {
        match self.keeps(value) {
            Some(kept) => value.stored[kept.hidden(value.stored)]
                .iter()
                .all(|&byte| byte == b'*'),
            None => value.equals(self.constant(value)),
        }
    }

    /// A small `long` replacement reads back from JSON as an int.
    pub fn wrote_as_long(&self, value: &Value) -> bool {
        value.kind == Kind::Int && value.is_free && value.stored == self.long.as_bytes()
    }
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
#[derive(Default)]
pub(crate) struct Masking<'a> {
    constant: Option<&'a CompiledMask>,
    kept: Option<Kept>,
    pub has_spans: bool,
    is_custom: bool,
}

impl<'a> Masking<'a> {
    /// Call in order of precedence.
    pub fn add(&mut self, mask: &'a CompiledMask, masks_spans: bool, value: &Value) {
        self.is_custom |= mask.is_custom;
        match mask.keeps(value) {
            _ if masks_spans && value.kind.is_text() => self.has_spans = true,
            Some(kept) => self.kept = Some(self.kept.unwrap_or(kept).and(kept)),
            None => self.constant = self.constant.or(Some(mask)),
        }
    }

    /// Whether no rule has said what the value is to become, so that any valid constant will do.
    pub fn is_default(&self) -> bool {
        !self.is_empty() && !self.is_custom
    }

    pub fn is_empty(&self) -> bool {
        self.constant.is_none() && self.kept.is_none() && !self.has_spans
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
        if let Some(kept) = self.kept {
            let cover = |hidden: Range<usize>, span: &MaskedSpan| {
                hidden.start.min(span.start)..hidden.end.max(span.end)
            };
            return write_starred(text, spans.iter().fold(kept.hidden(text), cover), out);
        }
        spans.sort_unstable_by_key(|span| (span.start, span.rule));
        // Binary data may hold lengths and offsets, so there a span keeps its size.
        let is_binary = value.kind == Kind::Bytes && Value::opaque(text).kind == Kind::Bytes;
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
                _ if is_binary => out.resize(out.len() + found.len(), b'*'),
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
