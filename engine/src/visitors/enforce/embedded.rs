//! When rules go on into the JSON that a string holds, and what it means if it holds none.

use super::{Enforcer, Mode, Place};
use crate::crypto::{Content, Envelope};
use crate::formats::json::{self, Opening};
use crate::prefixes;
use crate::rules::{CompiledRule, Segment};
use crate::unread::UnreadReason;
use crate::visitors::embedded;
use crate::walk::WalkResult;

impl<'plan> Enforcer<'_, 'plan> {
    #[inline]
    pub(super) fn enters_text(&mut self, place: &Place<'_, 'plan>, text: &[u8]) -> bool {
        let state = place.state;
        if !state.pointing.is_empty() {
            return !text.is_empty();
        }
        if state.naming.is_empty() && !state.detects {
            return false;
        }
        if json::opening(text) == Opening::Other {
            self.count_encrypted_object(place, text);
            return false;
        }
        let rules = self.selector.plan.rules();
        let takes_whole_text = |index: &usize| {
            let (rule, spans) = (&rules[*index], &mut self.context.work.matching.spans);
            rule.tests_whole_values()
                && state.selected.contains(index)
                && rule.matcher.matches(text, place, spans)
        };
        // Masking spans of the text itself would break the JSON.
        !state.naming.iter().all(takes_whole_text)
            || self.selector.selected(state).any(CompiledRule::masks_spans)
    }

    /// Says whether the text has changed, which `out` then holds. None if it is not JSON.
    pub(super) fn walk_text(
        &mut self,
        place: &Place<'_, 'plan>,
        text: &[u8],
        out: &mut Vec<u8>,
    ) -> WalkResult<Option<bool>> {
        let (before, inside) = (
            self.context.work.checkpoint(),
            self.selector.embedded(place.state)?,
        );
        let was_lone_value = self.is_lone_value;
        // A change inside a text would be taken for a mask.
        let opens_envelopes = std::mem::take(&mut self.opens_envelopes);
        let walked = embedded::walk(self, place, inside, text, out);
        self.opens_envelopes = opens_envelopes;
        let unread = match walked {
            Ok(is_changed) => return Ok(Some(is_changed)),
            Err(stop) => stop.cause()?,
        };
        self.context.work.rewind(before);
        self.is_lone_value = was_lone_value;
        let (rules, looks_like_json) = (
            self.selector.plan.rules(),
            json::opening(text) == Opening::Object,
        );
        for rule in place.state.pointing.iter().map(|&rule| &rules[rule]) {
            let names_field = rule.path.segments.contains(&Segment::FieldJson);
            if names_field || looks_like_json || rule.set.names_topics {
                self.unreadable_field(rule, place, prefixes::UNREADABLE_UNDER_POINTER, unread);
            }
        }
        // No rule has said that this is JSON, so a text that only starts like it refuses nothing.
        for rule in place.state.naming.iter().map(|&rule| &rules[rule]) {
            if unread.reason != UnreadReason::Malformed {
                self.unreadable_field(rule, place, prefixes::UNREADABLE_IN_STRING, unread);
            } else if looks_like_json && (rule.path.spells(place.name) || has_member(text)) {
                self.count_unread(unread.reason);
            }
        }
        Ok(None)
    }

    /// An object that others have encrypted whole may hold what a path leads to, and so may a text
    /// that the path goes through by name.
    fn count_encrypted_object(&mut self, place: &Place<'_, 'plan>, text: &[u8]) {
        let (rules, state) = (self.selector.plan.rules(), place.state);
        if self.mode == Mode::Produce
            && state.selected.is_empty()
            && let Some(Envelope { content, .. }) = Envelope::parse(text)
            && state.naming.iter().map(|&rule| &rules[rule]).any(|rule| {
                rule.removes() && (content == Content::Json || rule.path.spells(place.name))
            })
        {
            self.count_unread(UnreadReason::Encrypted);
        }
    }
}

/// Whether a quote comes before a colon, as in cut JSON, Debezium's MongoDB documents or a Python dict.
fn has_member(text: &[u8]) -> bool {
    let mut before_colons = text.split(|&byte| byte == b':').rev().skip(1);
    before_colons.any(|it| matches!(it.trim_ascii_end().last(), Some(b'"' | b'\'')))
}
