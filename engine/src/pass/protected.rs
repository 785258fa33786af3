//! Recognises values that an earlier hop has already masked or encrypted.

use topicveil_crds::Action;

use super::{Pass, Place, Value, Walked};
use crate::crypto::Envelope;
use crate::rules::CompiledRule;

/// How much of a value an earlier mask has already removed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Masked {
    No,
    Partly,
    Wholly,
}

impl<'a> Pass<'a> {
    pub(super) fn holds_ciphertext(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
    ) -> Walked<bool> {
        let Some(envelope) = Envelope::parse(value.stored).filter(|_| value.kind.is_text()) else {
            return Ok(value.too_narrow.is_some() && self.rides_in_header(place, value)?);
        };
        let rules = self.plan.rules();
        let mut interested = place.state.selected.iter().chain(&place.state.pointing);
        Ok(self.is_sealed(&envelope, interested.any(|&rule| rules[rule].must_read()))?)
    }

    pub(super) fn masked(&self, place: &Place<'_, 'a>, value: &Value) -> Masked {
        let by_rule = self
            .selected(place)
            .filter(|rule| rule.enforces())
            .map(|rule| {
                let left_zero = rule.in_header && value.too_narrow.is_some() && !self.mode.acts();
                match self.is_own_mask(rule, value) {
                    true if rule.mask.keeps(value).is_some() => Masked::Partly,
                    true => Masked::Wholly,
                    false if left_zero && value.equals(value.zero) => Masked::Wholly,
                    false => Masked::No,
                }
            });
        by_rule.max().unwrap_or(Masked::No)
    }

    fn is_own_mask(&self, rule: &CompiledRule, value: &Value) -> bool {
        rule.action == Action::Mask
            && !(rule.masks_spans() && value.kind.is_text())
            && (rule.mask.wrote(value) || (!self.mode.acts() && rule.mask.wrote_as_long(value)))
    }

    /// Whether a rule has nothing to say about a value because it is protected already.
    pub(super) fn is_moot(
        &self,
        rule: &CompiledRule,
        value: &Value,
        masked: Masked,
        sealed: bool,
    ) -> bool {
        if sealed {
            // A reader's own masks and blocks hold for ciphertext too, so its view is the same
            // with and without a grant.
            return !rule.is_always() || !matches!(rule.action, Action::Mask | Action::Block);
        }
        // One rule's mask never excuses a value from another's block or encryption.
        let only_reports = !self.mode.acts() || !rule.enforces();
        self.is_own_mask(rule, value)
            || match masked {
                Masked::No => false,
                Masked::Partly => only_reports && rule.is_always(),
                Masked::Wholly => only_reports,
            }
    }
}
