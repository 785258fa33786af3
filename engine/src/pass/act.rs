//! Matches rules against a value and composes their actions: masks first, then encryption.

use topicveil_crds::Action;

use super::protected::Masked;
use super::{Mode, Pass, Place, Stop, Target, Value, Walked};
use crate::crypto::Content;
use crate::rules::{CompiledRule, MaskedSpan, Masking};

/// What the matching rules want done.
#[derive(Default)]
struct Decision<'a> {
    masking: Masking<'a>,
    encrypt: Option<&'a CompiledRule>,
    first: Option<&'a CompiledRule>,
}

impl<'a> Pass<'a> {
    /// `rewritten` is the value as rules inside it have left it, if the caller has run those.
    pub(super) fn act(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
        rewritten: Option<&[u8]>,
        target: Target,
    ) -> Walked {
        let is_sealed = self.holds_ciphertext(place, value)?;
        if is_sealed && self.mode != Mode::Fetch {
            return Ok(());
        }
        let masked = self.masked(place, value);
        let decision = self.decide(place, value, masked, is_sealed);
        let is_opaque = is_sealed || masked != Masked::No || !value.kind.is_text();
        if place.state.pointing.is_empty() || is_opaque || value.text.is_empty() {
            return self.apply(place, value, &decision, rewritten, target);
        }
        let mut inner = self.work.take_buffer();
        let rewritten = match self.embedded(place, value.stored, &mut inner) {
            Ok(changed) => changed.then_some(inner.as_slice()),
            Err(Stop::Malformed(reason)) => {
                self.bad_json_under_pointer(place, value, reason);
                None
            }
            Err(need) => return Err(need),
        };
        self.apply(place, value, &decision, rewritten, target)?;
        self.work.keep_buffer(inner);
        Ok(())
    }

    pub(super) fn selected(
        &self,
        place: &Place<'_, 'a>,
    ) -> impl Iterator<Item = &'a CompiledRule> + use<'a> {
        let rules = self.plan.rules();
        place
            .state
            .selected
            .iter()
            .map(move |&rule| rules[rule].as_ref())
    }

    fn decide(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
        masked: Masked,
        is_sealed: bool,
    ) -> Decision<'a> {
        let mut decision = Decision::default();
        self.work.masked_spans.clear();
        for (rule, &index) in self.selected(place).zip(&place.state.selected) {
            if self.is_moot(rule, value, masked, is_sealed) || !self.matches(rule, place, value) {
                continue;
            }
            let acts = self.mode.acts() && rule.enforces();
            let encrypts = rule.action == Action::Encrypt && decision.encrypt.is_none();
            if let Some(type_name) = value.too_narrow.filter(|_| encrypts && self.mode.acts())
                && !rule.in_header
            {
                self.refuse_narrow_type(rule, place, value, type_name);
                continue;
            }
            self.report_match(rule, place, value.text);
            if acts && rule.action == Action::Mask {
                decision.masking.add(&rule.mask, rule.masks_spans(), value);
                if rule.masks_spans() && value.kind.is_text() {
                    self.note_spans(index);
                }
            } else if acts && encrypts {
                decision.encrypt = Some(rule);
            } else {
                continue;
            }
            decision.first = decision.first.or(Some(rule));
        }
        decision
    }

    fn matches(&mut self, rule: &CompiledRule, place: &Place, value: &Value) -> bool {
        let spans = &mut self.work.spans;
        let is_respelled = value.content == Content::Json && value.stored != value.text;
        rule.matcher.matches(value.text, place.name, spans)
            || (is_respelled && rule.matcher.matches(value.stored, place.name, spans))
    }

    /// Adds the spans of the last match to those that will be masked.
    fn note_spans(&mut self, rule: usize) {
        let spans = self.work.spans.iter().map(|span| MaskedSpan {
            start: span.start,
            end: span.end,
            detector: span.detector,
            rule,
        });
        self.work.masked_spans.extend(spans);
    }

    fn apply(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
        decision: &Decision<'a>,
        rewritten: Option<&[u8]>,
        mut target: Target,
    ) -> Walked {
        let mut masked = Vec::new();
        let mut current = rewritten.unwrap_or(value.stored);
        if !decision.masking.is_empty() {
            masked = self.work.take_buffer();
            self.write_mask(place, value, &decision.masking, rewritten, &mut masked);
            current = &masked;
        }
        let before = target.edits.mark();
        if let Some(rule) = decision.encrypt {
            self.encrypt(rule, place, value, current, &mut target)?;
        } else if (decision.first.is_some() || rewritten.is_some())
            && !target.write(current, value.content)
        {
            // The replacement does not fit the type: a negative number for an unsigned one.
            target.write(value.zero, value.content);
        }
        self.work.keep_buffer(masked);
        if let Some(rule) = decision.first {
            self.limit_growth(rule, place, target.edits, before);
        }
        Ok(())
    }

    fn write_mask(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
        masking: &Masking<'a>,
        rewritten: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) {
        let rules = self.plan.rules();
        let text = rewritten.unwrap_or(value.text);
        if masking.has_spans && (rewritten.is_some() || !place.state.pointing.is_empty()) {
            // Rules inside the value have moved its spans, or used the list for their own.
            self.work.masked_spans.clear();
            for &index in &place.state.selected {
                let rule = &rules[index];
                if rule.masks_spans() && rule.enforces() {
                    rule.matcher.matches(text, place.name, &mut self.work.spans);
                    self.note_spans(index);
                }
            }
        }
        masking.write(
            value,
            text,
            &mut self.work.masked_spans,
            |rule| &rules[rule].mask,
            out,
        );
        self.work.masked_spans.clear();
    }
}
