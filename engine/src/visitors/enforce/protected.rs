//! Recognises values that an earlier hop has already masked or encrypted.

use topicveil_rules::Action;

use super::{Enforcer, Mode, Place};
use crate::crypto::Envelope;
use crate::need::{Lookup, Need};
use crate::rules::CompiledRule;
use crate::unread::UnreadReason;
use crate::walk::{Value, WalkResult};

/// What has been done to a value before it came here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Protection {
    Clear,
    PartlyMasked,
    Masked,
    Pseudonymized,
    Encrypted,
}

impl<'plan> Enforcer<'_, 'plan> {
    /// None for ciphertext that no rule has a say about.
    pub(super) fn prior(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
    ) -> WalkResult<Option<Protection>> {
        if !self.holds_ciphertext(place, value)? {
            return Ok(Some(match self.holds_pseudonym(place, value)? {
                true => Protection::Pseudonymized,
                false => self.masked(place, value),
            }));
        }
        if self.mode == Mode::Produce && !self.is_encrypted_here(place) {
            let rules = self.selector.plan.rules();
            if place
                .state
                .pointing
                .iter()
                .any(|&rule| rules[rule].removes())
            {
                self.count_unread(UnreadReason::Encrypted);
            }
        }
        if matches!(self.mode, Mode::Produce | Mode::Observe) && self.outlives_erasure(place, value)
        {
            self.count_unread(UnreadReason::Encrypted);
        }
        Ok(self.mode.acts().then_some(Protection::Encrypted))
    }

    /// Whether only its person's key is wanted here, and an earlier hop has used an ordinary one.
    fn outlives_erasure(&mut self, place: &Place<'_, 'plan>, value: &Value) -> bool {
        let encrypts = |it: &&CompiledRule| it.action == Action::Encrypt && it.enforces();
        let mut rules = self
            .selector
            .selected(place.state)
            .filter(encrypts)
            .peekable();
        rules.peek().is_some()
            && rules.all(|it| it.subject.is_some())
            && Envelope::parse(value.stored)
                .or_else(|| Some(self.context.carried(place, value)?.1))
                .is_some_and(|it| it.secret.is_none())
    }

    /// Whether an envelope is ours. One of an unknown generation is plaintext like any other.
    pub(super) fn is_sealed(&self, envelope: &Envelope, enforces: bool) -> Result<bool, Need> {
        match self.context.resources.generation(&envelope.generation) {
            Lookup::Found(_) => Ok(true),
            Lookup::Unknown => Ok(false),
            Lookup::Unavailable if !self.mode.waits(enforces) => Ok(true),
            Lookup::Missing | Lookup::Unavailable => Err(Need::Generation(envelope.generation)),
        }
    }

    #[inline(always)]
    pub(super) fn holds_ciphertext(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
    ) -> WalkResult<bool> {
        let plan = self.selector.plan;
        let Some(envelope) = Envelope::parse(value.stored).filter(|_| value.kind.is_text()) else {
            return match self.context.carried(place, value) {
                Some((_, envelope)) => Ok(self.is_sealed(&envelope, plan.enforces)?),
                None => Ok(false),
            };
        };
        let mut interested = place.state.selected.iter().chain(&place.state.pointing);
        Ok(self.is_sealed(
            &envelope,
            interested.any(|&rule| plan.rules()[rule].must_read()),
        )?)
    }

    /// Counts it as unread if it hides what a rule would have removed.
    pub(super) fn holds_encrypted_message(
        &mut self,
        place: &Place<'_, 'plan>,
        bytes: &[u8],
    ) -> WalkResult<bool> {
        let plan = self.selector.plan;
        let Some(envelope) = Envelope::parse(bytes) else {
            return Ok(false);
        };
        if !self.is_sealed(&envelope, plan.enforces)? {
            return Ok(false);
        }
        let is_hidden = |index: usize| {
            let rule = &plan.rules()[index];
            rule.removes() && !(rule.is_always() && place.state.selected.contains(&index))
        };
        if self.mode == Mode::Produce
            && !self.is_encrypted_here(place)
            && self.selector.live_rules(place.state).any(is_hidden)
        {
            self.count_unread(UnreadReason::Encrypted);
        }
        Ok(true)
    }

    fn masked(&self, place: &Place<'_, 'plan>, value: &Value) -> Protection {
        let enforcing = self
            .selector
            .selected(place.state)
            .filter(|rule| rule.enforces());
        let by_rule = enforcing.map(|rule| match self.is_own_mask(rule, value) {
            true if rule.mask.keeps(value).is_some() => Protection::PartlyMasked,
            true => Protection::Masked,
            false if self.leaves_empty(rule, value) => Protection::Masked,
            false if rule.in_header && !self.mode.acts() && value.is_constant() => {
                Protection::Masked
            }
            false => Protection::Clear,
        });
        by_rule.max().unwrap_or(Protection::Clear)
    }

    /// A blank gets no pseudonym, which would join everyone who has none. An erased person's values
    /// are read, and migrated, as empty ones.
    fn leaves_empty(&self, rule: &CompiledRule, value: &Value) -> bool {
        match rule.action {
            Action::Pseudonymize => value.kind.is_text() && value.text.trim_ascii().is_empty(),
            _ => rule.subject.is_some() && !self.mode.acts() && value.equals(value.zero),
        }
    }

    fn is_own_mask(&self, rule: &CompiledRule, value: &Value) -> bool {
        rule.action == Action::Mask
            && match rule.masks_spans() && value.kind.is_text() {
                true => rule.mask.wrote_for_spans(value),
                false => {
                    rule.mask.wrote(value) || (!self.mode.acts() && rule.mask.wrote_as_long(value))
                }
            }
    }

    /// Whether these same rules could have made an envelope here, after masking its value.
    fn is_encrypted_here(&self, place: &Place<'_, 'plan>) -> bool {
        let mut selected = self.selector.selected(place.state);
        selected.any(|rule| rule.action == Action::Encrypt && rule.enforces())
    }

    /// Whether a rule has nothing to say about a value because it is protected already.
    pub(super) fn is_moot(
        &self,
        rule: &CompiledRule,
        place: &Place<'_, 'plan>,
        value: &Value,
        prior: Protection,
    ) -> bool {
        // One rule's mask never excuses a value from another's block or encryption.
        let only_reports = !self.mode.acts() || !rule.enforces();
        match prior {
            // Ciphertext would give a granted reader what a mask or a block is there to remove.
            Protection::Encrypted => {
                // Writing a constant again loses nothing, so an encryption that may not have happened
                // excuses only a mask that keeps some of the value.
                let is_partial = rule.mask.is_partial(value) || rule.pseudonym.is_some();
                let encrypts = |it: &CompiledRule| {
                    it.action == Action::Encrypt && it.enforces() && (it.is_always() || is_partial)
                };
                let is_second_hop = self.mode == Mode::Produce
                    && matches!(rule.action, Action::Mask | Action::Pseudonymize)
                    && self.selector.selected(place.state).any(encrypts);
                // A reader that cannot open it learns even less than from a pseudonym.
                let is_closed = self.mode == Mode::Fetch && rule.action == Action::Pseudonymize;
                !rule.is_always() || !rule.removes() || is_second_hop || is_closed
            }
            // A mask that keeps some of a value came before the pseudonym.
            Protection::Pseudonymized => {
                only_reports
                    || rule.action == Action::Pseudonymize
                    || (rule.action == Action::Mask
                        && (rule.masks_spans() || rule.mask.is_partial(value)))
            }
            // A date that needs no coarsening is no constant.
            Protection::Masked if rule.action == Action::Pseudonymize => {
                let mut selected = self.selector.selected(place.state);
                only_reports
                    || self.leaves_empty(rule, value)
                    || !selected.any(|it| it.mask.is_date())
            }
            _ if self.is_own_mask(rule, value) => true,
            Protection::Clear => false,
            Protection::PartlyMasked => only_reports && rule.is_always(),
            Protection::Masked => only_reports,
        }
    }
}
