//! What a masked value becomes, also when several masks meet.

use topicveil_crds::{Detector, Mask};

use crate::pass::{Kind, Value};

pub(crate) struct CompiledMask {
    /// The rule gave some option.
    pub is_custom: bool,
    string: Option<String>,
    int: String,
    long: String,
    double: String,
    keep_last: Option<usize>,
}

impl CompiledMask {
    pub fn new(mask: Option<&Mask>) -> Self {
        let mask = mask.cloned().unwrap_or_default();
        Self {
            is_custom: mask != Mask::default(),
            int: mask.int.unwrap_or(0).to_string(),
            long: mask.long.unwrap_or(0).to_string(),
            double: format!("{:?}", mask.double.unwrap_or(0.0)),
            keep_last: mask.keep_last.map(|count| count as usize),
            string: mask.string,
        }
    }

    /// How many characters of this value stay, if the mask is of that sort.
    pub fn keeps(&self, value: &Value) -> Option<usize> {
        self.keep_last.filter(|_| value.kind.is_text())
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
            Some(count) => value.stored[..tail(value.stored, count)]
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
    keep_last: Option<usize>,
    pub has_spans: bool,
}

impl<'a> Masking<'a> {
    /// Call in order of precedence.
    pub fn add(&mut self, mask: &'a CompiledMask, masks_spans: bool, value: &Value) {
        match mask.keeps(value) {
            _ if masks_spans && value.kind.is_text() => self.has_spans = true,
            Some(count) => self.keep_last = Some(self.keep_last.map_or(count, |n| n.min(count))),
            None => self.constant = self.constant.or(Some(mask)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.constant.is_none() && self.keep_last.is_none() && !self.has_spans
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
        if let Some(count) = self.keep_last {
            let after_spans = spans.iter().map(|span| span.end).max().unwrap_or(0);
            return write_starred(text, tail(text, count).max(after_spans), out);
        }
        spans.sort_unstable_by_key(|span| (span.start, span.rule));
        // Binary data may hold lengths and offsets, so there a span keeps its size.
        let is_binary = value.kind == Kind::Bytes && Value::opaque(text).kind == Kind::Bytes;
        let (mut copied, mut spans) = (0, spans.iter().peekable());
        while let Some(span) = spans.next() {
            let mask = mask_of(span.rule);
            let (mut end, mut keep_last) = (span.end, mask.keep_last);
            while let Some(other) = spans.next_if(|other| other.start < end) {
                let is_same = (other.start, other.end) == (span.start, span.end);
                // None sorts first, so any mask that keeps nothing wins.
                keep_last = keep_last
                    .min(mask_of(other.rule).keep_last)
                    .filter(|_| is_same);
                end = end.max(other.end);
            }
            out.extend_from_slice(&text[copied..span.start]);
            let found = &text[span.start..end];
            match (keep_last, &mask.string) {
                _ if is_binary => out.resize(out.len() + found.len(), b'*'),
                (Some(count), _) => write_starred(found, tail(found, count), out),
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

/// Where the last `count` characters start, or the end if that would keep them all.
fn tail(text: &[u8], count: usize) -> usize {
    let start = match (str::from_utf8(text), count.checked_sub(1)) {
        (_, None) => None,
        (Ok(text), Some(skip)) => text.char_indices().nth_back(skip).map(|(at, _)| at),
        (Err(_), Some(_)) => text.len().checked_sub(count),
    };
    start.filter(|&start| start > 0).unwrap_or(text.len())
}

fn write_starred(text: &[u8], tail: usize, out: &mut Vec<u8>) {
    let hidden = str::from_utf8(&text[..tail]).map_or(tail, |hidden| hidden.chars().count());
    out.resize(out.len() + hidden, b'*');
    out.extend_from_slice(&text[tail..]);
}
