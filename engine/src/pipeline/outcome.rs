//! What became of one record, in buffers that serve the next one too.

use std::sync::Arc;

use topicveil_rules::Part;

use crate::need::Need;
use crate::record::{OwnedHeader, Rewritten};
use crate::resources::Resources;
use crate::rules::CompiledRule;
use crate::unread::UnreadReason;
use crate::visitors::{Finding, RecordState, View, decrypt};

/// Envelopes grow by a third with each layer, so no record that we wrote has this many.
const MAX_ENVELOPE_LAYERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Unchanged,
    Changed,
    /// Refused on produce, withheld on fetch.
    Blocked,
}

/// Keep one for each thread or connection: every call resets it and reuses its memory.
#[derive(Default)]
pub struct Outcome {
    pub(super) work: RecordState,
    /// The result of the stages so far.
    pub(super) done: Rewritten,
    /// Where the running stage writes.
    pub(super) next: Rewritten,
    pub(super) is_quarantined: bool,
}

impl Outcome {
    #[inline]
    pub fn verdict(&self) -> Verdict {
        if self.work.is_erased || self.work.findings.blocking().is_some() {
            Verdict::Blocked
        } else if self.done.is_changed() {
            Verdict::Changed
        } else {
            Verdict::Unchanged
        }
    }

    /// The new key, if it was rewritten.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.done.key.get()
    }

    /// The new value, if it was rewritten.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.done.value.get()
    }

    /// The whole new list of headers, if any was changed, added or removed.
    #[inline]
    pub fn headers(&self) -> Option<&[OwnedHeader]> {
        self.done.headers.get()
    }

    #[inline]
    pub fn findings(&self) -> &[Arc<Finding>] {
        self.work.findings.list()
    }

    /// Names the rule and the field that blocked the record.
    pub fn block_reason(&self) -> Option<String> {
        let Finding {
            rule,
            part,
            record,
            field,
            message,
            ..
        } = self.work.findings.blocking()?;
        let place = match (part, field.as_str()) {
            (Part::Headers, "") => "the headers".into(),
            (Part::Headers, _) => format!("header {field}"),
            (_, "") => format!("the {part}"),
            (Part::Key, _) => format!("key field {field}"),
            _ => format!("field {field}"),
        };
        let owner = record
            .as_ref()
            .map(|record| format!(" of {record}"))
            .unwrap_or_default();
        Some(format!("rule {rule} blocks {place}{owner}: {message}"))
    }

    /// Whether the record is withheld only because its whole value was an erased person's.
    pub fn is_erased(&self) -> bool {
        self.work.is_erased
    }

    /// Whether `produce` has emptied values that dated from before their person's erasure.
    pub fn has_emptied(&self) -> bool {
        self.work.has_emptied
    }

    /// Whether `fetch` met an envelope of a person whose secret the reader has.
    pub fn has_used_secret(&self) -> bool {
        self.work.has_used_secret
    }

    /// After `fetch`: false if every envelope that the reader met was opened or emptied.
    pub fn may_keep_envelope(&self) -> bool {
        !self.work.has_opened_all
    }

    /// How many envelopes were opened.
    #[inline]
    pub fn decrypted(&self) -> usize {
        self.work.decrypted
    }

    /// Why some part of the record has passed without being inspected. Empty if it was blocked.
    #[inline]
    pub fn unread(&self) -> impl Iterator<Item = UnreadReason> + use<> {
        let reasons = self.work.unread_in_value.and(self.work.unread_elsewhere);
        let is_blocked = self.work.findings.blocking().is_some();
        reasons.iter().filter(move |_| !is_blocked)
    }

    /// Whether `produce` has encrypted the value whole and marked the record.
    pub fn is_quarantined(&self) -> bool {
        self.is_quarantined && self.work.findings.blocking().is_none()
    }

    /// Whether an unframed value is blocked only because a processor, or a rule on the whole
    /// payload, would have replaced it by something that its format cannot hold.
    pub fn is_unwritable(&self) -> bool {
        self.work.is_unwritable
    }

    /// Whether the record has a field that some rule selects, or is an envelope that may hold one.
    pub fn has_met_a_rule(&self) -> bool {
        self.work.has_met_a_rule
    }

    /// After `observe`: whether the rule's condition was taken to hold, as what it reads is masked or encrypted.
    pub fn is_assumed(&self, rule: &str) -> bool {
        let causes = |name: &str| {
            let of_rule = self
                .work
                .assumed_rules
                .iter()
                .filter(|it| it.0.name == name);
            of_rule.map(|(_, mask)| mask.as_deref()).collect::<Vec<_>>()
        };
        // A mask that still has something to hide has never been applied to this record.
        let is_due = |mask: &CompiledRule| {
            self.findings().iter().any(|it| it.rule == mask.name) && causes(&mask.name).is_empty()
        };
        causes(rule).into_iter().any(|it| !it.is_some_and(is_due))
    }

    pub(super) fn reset(&mut self) {
        let work = &mut self.work;
        work.findings.clear();
        work.assumed_rules.clear();
        (work.decrypted, work.unread_in_value, work.unread_elsewhere) = Default::default();
        (self.is_quarantined, work.is_unwritable, work.has_met_a_rule) = (false, false, false);
        (work.is_erased, work.has_emptied, work.has_used_secret) = (false, false, false);
        work.has_opened_all = false;
        self.done.unset();
    }

    /// Opens envelopes, and those inside them. With `masks`, empties those that are not granted.
    pub(super) fn decrypt(
        &mut self,
        record: View,
        resources: &dyn Resources,
        masks: bool,
    ) -> Result<(), Need> {
        for _ in 0..MAX_ENVELOPE_LAYERS {
            let view = self.done.over(record);
            let has_more = decrypt::run(view, resources, masks, &mut self.work, &mut self.next)?;
            self.advance();
            if !has_more {
                break;
            }
        }
        Ok(())
    }

    /// Makes the running stage's output the next stage's input.
    pub(super) fn advance(&mut self) {
        match self.work.findings.blocking() {
            Some(_) => self.done.unset(),
            None => self.done.absorb(&mut self.next),
        }
    }
}
