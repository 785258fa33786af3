//! `detect` on bytes that may be a serialized record, whose tags and lengths touch its texts.

use topicveil_rules::Action;

use super::{Enforcer, Place};
use crate::crypto::Envelope;
use crate::rules::CompiledRule;
use crate::unread::UnreadReason;
use crate::walk::{self, Kind, Value, has_control_bytes};

const WOULD_CORRUPT: &str = "PII is in binary data, which a mask on part of it could corrupt: \
    use `encrypt`, or mask the whole value with `type: always`";

impl<'plan> Enforcer<'_, 'plan> {
    /// Adds to the spans of the last match those that a tag or a length has hidden.
    pub(super) fn detects_between_lengths<S: Copy>(
        &mut self,
        rule: &CompiledRule,
        place: &walk::Place<S>,
        value: &Value,
    ) -> bool {
        let matching = &mut self.context.work.matching;
        matching.covers_length = false;
        if !has_lengths(value) {
            return false;
        }
        let (mut texts, mut found) = (value.text.to_vec(), Vec::new());
        find_lengths(value.text, &mut |at| texts[at] = 0);
        // If the texts hold nothing, the lengths were only the letters of what has been found.
        if !rule.matcher.matches(&texts, place, &mut found) {
            return false;
        }
        let mut spans = matching.spans.iter();
        matching.covers_length = spans.any(|it| texts[it.start..it.end].contains(&0));
        matching.spans.append(&mut found);
        true
    }

    /// Whether the spans of the last match cannot be masked. If they are still in the value as it
    /// is `rewritten`, the record is blocked: any mask would lose more than the rule asks for.
    pub(super) fn refuses_spans(
        &mut self,
        rule: &CompiledRule,
        place: &Place<'_, 'plan>,
        value: &Value,
        rewritten: Option<&[u8]>,
    ) -> bool {
        // Text in a legacy encoding is not UTF-8 either, but it has no control characters.
        let is_unsafe = self.context.work.matching.covers_length
            || (value.is_binary() && has_control_bytes(value.stored));
        if !is_unsafe || !self.mode.acts() || self.always(place, Action::Mask) {
            return false;
        }
        let still_holds = |text| {
            Envelope::parse(text).is_none() && self.matches(rule, place, &Value::opaque(text))
        };
        if rewritten.is_none_or(still_holds) {
            self.report(rule, place, value.text, Action::Block, [WOULD_CORRUPT, ""]);
        }
        true
    }

    /// Images and binary IDs are ordinary, so this refuses nothing.
    pub(super) fn count_binary(&mut self, place: &Place<'_, 'plan>, value: &Value) {
        if value.is_binary() && !self.has_unread() {
            self.count_unless_hidden(place, UnreadReason::UnknownFraming);
        }
    }

    pub(super) fn count_unless_hidden(&mut self, place: &Place<'_, 'plan>, reason: UnreadReason) {
        let hiding = [Action::Mask, Action::Encrypt, Action::Pseudonymize];
        if !hiding.into_iter().any(|it| self.always(place, it)) {
            self.count_unread(reason);
        }
    }

    /// Whether this is done to any value here.
    fn always(&self, place: &Place<'_, 'plan>, action: Action) -> bool {
        let mut selected = self.selector.selected(place.state);
        selected.any(|rule| rule.action == action && rule.is_always() && rule.enforces())
    }
}

/// Whether printable bytes also read, to their very end, as an Avro or Protobuf record of strings.
/// Some lines of text do by chance, so outside `bytes` one that opens as lines do is text.
pub(super) fn has_lengths(value: &Value) -> bool {
    let opens_line = |it: &u8| it.is_ascii_alphanumeric() || b"\"(<".contains(it);
    let may_have = match value.is_guessed_text {
        true => !value.text.first().is_some_and(opens_line),
        false => value.kind == Kind::Bytes,
    };
    may_have
        && (avro_strings(value.text, &mut |_| {}) || protobuf_fields(value.text, &mut |_| {}))
        && !value.is_binary()
}

/// Shows the offset of each tag and length.
fn find_lengths(bytes: &[u8], show: &mut dyn FnMut(usize)) {
    match protobuf_fields(bytes, &mut |_| {}) {
        true => protobuf_fields(bytes, show),
        false => avro_strings(bytes, show),
    };
}

/// A length of two bytes is not printable, here and in Protobuf.
fn avro_strings(bytes: &[u8], show: &mut dyn FnMut(usize)) -> bool {
    let mut at = 0;
    while let Some(&length) = bytes.get(at).filter(|&&it| it < 0x80 && it % 2 == 0) {
        show(at);
        at += 1 + usize::from(length / 2);
    }
    at == bytes.len()
}

/// A string or a message, and then more of them or small numbers.
fn protobuf_fields(bytes: &[u8], show: &mut dyn FnMut(usize)) -> bool {
    let mut at = 0;
    while let Some(&[tag @ ..0x80, next @ ..0x80]) = bytes.get(at..at + 2) {
        let length = match tag % 8 {
            0 if at > 0 => 0,
            2 => usize::from(next),
            _ => return false,
        };
        let Some(inner) = bytes.get(at + 2..at + 2 + length) else {
            return false;
        };
        show(at);
        show(at + 1);
        at += 2;
        // Other tags than the first field's are too common at the start of a text.
        if inner.starts_with(b"\n") {
            protobuf_fields(inner, &mut |offset| show(at + offset));
        }
        at += length;
    }
    at == bytes.len()
}
