//! Turns matches, and what could not be read, into findings and counts.

use topicveil_rules::{Action, Detector, OnUnreadable, Part};

use super::{Enforcer, Mode, Place};
use crate::prefixes;
use crate::rules::CompiledRule;
use crate::unread::{UnreadCause, UnreadReason};
use crate::visitors::{FindingRef, names};

const UNREADABLE: &str = prefixes::UNREADABLE_BECAUSE;
const OUTSIDE_VALUE: &str =
    "Quarantine encrypts only the value: add a rule that masks or encrypts this";

impl<'plan> Enforcer<'_, 'plan> {
    /// One finding, or for `detect` one for each kind of PII in the spans of the last match.
    pub(super) fn report_match(
        &mut self,
        rule: &CompiledRule,
        place: &Place<'_, 'plan>,
        value: &[u8],
    ) {
        if rule.action == Action::Quarantine && !self.is_in_value() {
            let mut selected = self.selector.selected(place.state);
            if !selected.any(|it| it.replaces() && it.enforces() && it.is_always())
                || place.name == value
            {
                return self.report(rule, place, value, Action::Block, [OUTSIDE_VALUE, ""]);
            }
        }
        let message = rule.matcher.message();
        if self.context.work.matching.spans.is_empty() {
            return self.report(rule, place, value, rule.action, [message, ""]);
        }
        for &detector in Detector::ALL {
            if self
                .context
                .work
                .matching
                .spans
                .iter()
                .any(|span| span.detector == detector)
            {
                self.report(rule, place, value, rule.action, [message, detector.name()]);
            }
        }
    }

    /// [`Self::report_match`] for a rule that encrypts whatever it selects.
    #[inline(always)]
    pub(super) fn report_usual(&mut self, rule: &CompiledRule, place: &Place, value: &[u8]) {
        let findings = &mut self.context.work.findings;
        let has_one_path = rule.path.literal.is_some() || rule.part == Part::Payload;
        if !findings.repeat(rule.serial, rule.path.record.as_deref().or(place.record)) {
            let next = findings.list().len();
            self.report(
                rule,
                place,
                value,
                rule.action,
                [rule.matcher.message(), ""],
            );
            if has_one_path {
                self.context.work.findings.set_usual(next, rule.serial);
            }
        }
    }

    pub(super) fn report(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        value: &[u8],
        action: Action,
        message: [&str; 2],
    ) {
        self.report_as(&rule.name, rule, place, value, (action, message));
    }

    /// Some rules cannot read what is at one place, and the rest of the record is read as ever.
    pub(super) fn unread_at(&mut self, place: &Place<'_, 'plan>, unread: UnreadCause) {
        let rules = self.selector.plan.rules();
        for index in self.selector.live_rules(place.state) {
            // Consumers of this schema skip such a field too, so it refuses nothing. Nor does a
            // rule on the payload, which needs no fields, or a key that is only left as it was.
            if matches!(
                unread.reason,
                UnreadReason::UnknownField | UnreadReason::MapKey
            ) || self.context.part == Part::Payload
            {
                return self.count_unread(unread.reason);
            }
            if !(rules[index].is_always() && place.state.selected.contains(&index)) {
                self.unreadable_field(&rules[index], place, UNREADABLE, unread);
            }
        }
    }

    pub(super) fn unreadable_field(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        prefix: &str,
        unread: UnreadCause,
    ) {
        self.count_unread(unread.reason);
        let action = self.unreadable_action(rule, unread.reason);
        self.report_as(
            &rule.set.name,
            rule,
            place,
            b"",
            (action, [prefix, unread.message]),
        );
    }

    /// One finding for each set that these rules belong to.
    pub(super) fn unreadable(
        &mut self,
        rules: impl IntoIterator<Item = usize>,
        unread: UnreadCause,
    ) {
        let acts = self.mode.acts();
        for rule in rules {
            let rule = &self.selector.plan.rules()[rule];
            self.was_unreadable = true;
            self.count_unread(unread.reason);
            let action = self.unreadable_action(rule, unread.reason);
            self.context.work.findings.add(&FindingRef {
                rule: &rule.set.name,
                part: self.context.part,
                record: None,
                field: "",
                message: [UNREADABLE, unread.message],
                action: if acts { action } else { Action::Report },
                dry_run: acts && rule.set.dry_run,
            });
        }
    }

    pub(super) fn count_unread(&mut self, reason: UnreadReason) {
        match self.is_in_value() {
            true => self.context.work.unread_in_value.add(reason),
            false => self.context.work.unread_elsewhere.add(reason),
        }
    }

    pub(super) fn has_unread(&self) -> bool {
        match self.is_in_value() {
            true => !self.context.work.unread_in_value.is_empty(),
            false => !self.context.work.unread_elsewhere.is_empty(),
        }
    }

    fn is_in_value(&self) -> bool {
        matches!(self.context.part, Part::Value | Part::Payload)
    }

    fn unreadable_action(&self, rule: &CompiledRule, reason: UnreadReason) -> Action {
        match rule.set.on_unreadable {
            // Otherwise one namespace's wildcards could switch off the cluster's rules.
            _ if reason == UnreadReason::TooComplex && rule.enforces() => Action::Block,
            OnUnreadable::Report => Action::Report,
            OnUnreadable::Quarantine if self.mode == Mode::Produce && self.is_in_value() => {
                Action::Quarantine
            }
            OnUnreadable::Block | OnUnreadable::Quarantine => Action::Block,
        }
    }

    fn report_as(
        &mut self,
        name: &str,
        rule: &CompiledRule,
        place: &Place,
        value: &[u8],
        (action, message): (Action, [&str; 2]),
    ) {
        let (acts, work) = (self.mode.acts(), &mut *self.context.work);
        if rule.path.literal.is_none() {
            names::print_path(place, Some(&rule.path), value, &mut work.path);
        }
        work.findings.add(&FindingRef {
            rule: name,
            part: self.context.part,
            record: rule.path.record.as_deref().or(place.record),
            field: rule.path.literal.as_deref().unwrap_or(&work.path),
            message,
            action: if acts { action } else { Action::Report },
            dry_run: acts && rule.set.dry_run,
        });
    }
}
