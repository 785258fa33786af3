//! Turns what a pass met into findings, or into a survey's leaves.

use topicveil_crds::{Action, Detector};

use super::{Mode, Pass, Place, Value};
use crate::Leaf;
use crate::crypto::{Envelope, hashed_part};
use crate::findings::Draft;
use crate::rules::CompiledRule;

const UNREADABLE: &str = "Record is unreadable: ";

impl Pass<'_> {
    /// One finding, or for `detect` one for each kind of PII in the spans of the last match.
    pub(super) fn report_match(&mut self, rule: &CompiledRule, place: &Place, value: &[u8]) {
        let message = rule.matcher.message();
        if self.work.spans.is_empty() {
            return self.report(rule, place, value, rule.action, [message, ""]);
        }
        for &detector in Detector::ALL {
            if self.work.spans.iter().any(|span| span.detector == detector) {
                self.report(rule, place, value, rule.action, [message, detector.name()]);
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

    /// The text under a rule's pointer is not JSON.
    pub(super) fn unreadable_field(&mut self, rule: &CompiledRule, place: &Place, reason: &str) {
        let message = ["Record is unreadable under a pointer: ", reason];
        self.report_as(
            &rule.set.name,
            rule,
            place,
            b"",
            (unreadable_action(rule, reason), message),
        );
    }

    fn report_as(
        &mut self,
        name: &str,
        rule: &CompiledRule,
        place: &Place,
        value: &[u8],
        (action, message): (Action, [&str; 2]),
    ) {
        if rule.path.literal.is_none() {
            place.print(Some(&rule.path), value, &mut self.work.path);
        }
        let acts = self.mode.acts();
        self.work.findings.add(&Draft {
            rule: name,
            part: self.part,
            record: rule.path.record.as_deref().or(place.record),
            field: rule.path.literal.as_deref().unwrap_or(&self.work.path),
            message,
            action: if acts { action } else { Action::Report },
            dry_run: acts && rule.set.dry_run,
        });
    }

    /// One finding for each set that these rules belong to.
    pub(super) fn unreadable(&mut self, rules: impl IntoIterator<Item = usize>, reason: &str) {
        match self.mode {
            Mode::Decrypt => return self.report_unopened(None, reason),
            Mode::Survey => return self.work.unsurveyed = Some(reason.into()),
            Mode::Collect => {
                return self.work.collected.is_doubtful |= rules.into_iter().next().is_some();
            }
            _ => {}
        }
        let acts = self.mode.acts();
        for rule in rules {
            let rule = &self.plan.rules()[rule];
            self.work.was_unreadable = true;
            self.work.findings.add(&Draft {
                rule: &rule.set.name,
                part: self.part,
                record: None,
                field: "",
                message: [UNREADABLE, reason],
                action: if acts {
                    unreadable_action(rule, reason)
                } else {
                    Action::Report
                },
                dry_run: acts && rule.set.dry_run,
            });
        }
    }

    pub(super) fn report_unopened(&mut self, place: Option<&Place>, reason: &str) {
        self.work.path.clear();
        let message = match place {
            Some(place) => {
                place.print(None, b"", &mut self.work.path);
                "Envelope will not open: "
            }
            None => "Record is unreadable, so nothing in it was decrypted: ",
        };
        self.work.findings.add(&Draft {
            rule: "",
            part: self.part,
            record: place.and_then(|place| place.record),
            field: &self.work.path,
            message: [message, reason],
            action: Action::Report,
            dry_run: false,
        });
    }

    pub(super) fn survey(&mut self, place: &Place, value: &Value) {
        if Envelope::parse(value.stored).is_some() {
            return;
        }
        let rules = self.plan.rules();
        let (mut protected, mut masked) = (self.is_covered, Vec::new());
        for rule in place.state.selected.iter().map(|&rule| &rules[rule]) {
            if rule.enforces()
                && rule
                    .matcher
                    .matches(value.text, place.name, &mut self.work.spans)
            {
                match rule.masks_spans() && value.kind.is_text() {
                    true => masked.append(&mut self.work.spans),
                    false => protected = true,
                }
            }
        }
        place.print(None, value.text, &mut self.work.path);
        (self.visit)(&Leaf {
            part: self.part,
            record: place.record,
            field: &self.work.path,
            name: str::from_utf8(hashed_part(place.name))
                .ok()
                .filter(|name| !name.is_empty()),
            text: value.text,
            holds_envelope: value.too_narrow.is_none(),
            protected,
            masked: &masked,
        });
    }
}

fn unreadable_action(rule: &CompiledRule, reason: &str) -> Action {
    // Otherwise one namespace's wildcards could switch off the cluster's rules.
    let is_rules_fault = reason == super::TOO_COMPLEX && rule.enforces();
    if rule.set.blocks_unreadable || is_rules_fault {
        Action::Block
    } else {
        Action::Report
    }
}
