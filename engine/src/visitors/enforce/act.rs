//! Matches rules against a value and composes their actions: masks, then a pseudonym, then encryption.

use std::ptr;

use topicveil_rules::Action;

use super::protected::Protection;
use super::{Enforcer, Place, binary};
use crate::actions::{MaskedSpan, Masking, pseudonymize};
use crate::crypto::Content;
use crate::prefixes;
use crate::rules::CompiledRule;
use crate::unread::{UnreadCause, UnreadReason};
use crate::walk::{self, EditMark, Edits, Kind, Target, Value, Visitor, WalkResult};

/// How much one record may grow. Each replacement also counts for the memory that tracks it.
pub(super) const MAX_GROWTH: usize = 32 << 20;
const COST_OF_EDIT: usize = 32;
const TOO_LARGE: &str =
    "Protecting its values would add over 32 MiB to the record: use `in: payload`";
const INVALID_MASK: &str = "Its mask would not be valid under the field's schema: give `mask` a value that is, or use `encrypt`";

const ENCRYPTED: UnreadCause = UnreadReason::Encrypted
    .because("the value is encrypted, so it cannot be given a pseudonym: grant its writer the key");

/// What the matching rules want done.
#[derive(Default)]
struct Decision<'plan> {
    masking: Masking<'plan>,
    pseudonymize: Option<&'plan CompiledRule>,
    encrypt: Option<&'plan CompiledRule>,
    /// All that encrypt for a person, whether or not one is `encrypt`.
    personal: Vec<&'plan CompiledRule>,
    first: Option<&'plan CompiledRule>,
}

impl<'plan> Enforcer<'_, 'plan> {
    /// `rewritten` is the value as rules inside it have left it, if the caller has run those.
    pub(super) fn act(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
        rewritten: Option<&[u8]>,
        target: Target,
    ) -> WalkResult {
        let text = rewritten.unwrap_or(value.stored);
        let prior = match place.state.selected.is_empty() && place.state.pointing.is_empty() {
            true => Protection::Clear,
            false => match self.prior(place, value)? {
                Some(prior) => prior,
                None => return Ok(()),
            },
        };
        if prior != Protection::Clear || !value.kind.is_text() || !self.enters_text(place, text) {
            if place.state.selected.is_empty() {
                return Ok(());
            }
            let decision = self.decide(place, value, prior, rewritten, |_| false);
            if place.state.detects && prior == Protection::Clear && decision.encrypt.is_none() {
                self.count_binary(place, value);
            }
            if decision.first.is_none() && rewritten.is_none() {
                return Ok(());
            }
            return self.apply(place, value, &decision, rewritten, target);
        }
        let mut inner = self.scratch().take_buffer();
        let is_changed = self.walk_text(place, text, &mut inner)?;
        // Rules that mask spans have done so in the JSON, if that is what the value holds.
        let is_done = |rule: &CompiledRule| is_changed.is_some() && rule.masks_spans();
        let decision = self.decide(place, value, prior, rewritten, is_done);
        if is_changed.is_none() && place.state.detects && decision.encrypt.is_none() {
            self.count_binary(place, value);
        }
        let rewritten = (is_changed == Some(true)).then_some(&*inner).or(rewritten);
        self.apply(place, value, &decision, rewritten, target)?;
        self.scratch().keep_buffer(inner);
        Ok(())
    }

    /// For a payload that `detect` rules have been through. `encrypting` are those of them that
    /// want it encrypted, and those for which `is_done` holds need not see its bytes.
    pub(super) fn act_on_parsed(
        &mut self,
        place: &Place<'_, 'plan>,
        (value, rewritten): (&Value, Option<&[u8]>),
        encrypting: &[&'plan CompiledRule],
        is_done: fn(&CompiledRule) -> bool,
        target: Target,
    ) -> WalkResult {
        let mut decision = self.decide(place, value, Protection::Clear, rewritten, is_done);
        let encrypt = encrypting.first().copied();
        (decision.personal).extend(encrypting.iter().filter(|it| it.subject.is_some()));
        let asking = [encrypt, decision.encrypt];
        let asks = |rule: &&CompiledRule| asking.iter().flatten().any(|it| ptr::eq(*it, *rule));
        decision.encrypt = self.selector.selected(place.state).find(asks);
        decision.first = decision.first.or(encrypt);
        self.apply(place, value, &decision, rewritten, target)
    }

    fn decide(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
        prior: Protection,
        rewritten: Option<&[u8]>,
        is_done: impl Fn(&CompiledRule) -> bool,
    ) -> Decision<'plan> {
        let mut decision = Decision::default();
        self.context.work.matching.masked_spans.clear();
        for (rule, &index) in self
            .selector
            .selected(place.state)
            .zip(&place.state.selected)
        {
            if is_done(rule)
                || self.is_moot(rule, place, value, prior)
                || !self.matches(rule, place, value)
                || (rule.masks_spans() && self.refuses_spans(rule, place, value, rewritten))
            {
                continue;
            }
            let acts = self.mode.acts() && rule.enforces();
            let encrypts = rule.action == Action::Encrypt && decision.encrypt.is_none();
            if let Some(type_name) = value.too_narrow.filter(|_| encrypts && self.mode.acts())
                && !rule.in_header
                && value.typed.is_none()
            {
                self.refuse_narrow_type(rule, place, value, type_name);
                continue;
            }
            if self.lacks_subject(rule, place) {
                continue;
            }
            if rule.action == Action::Pseudonymize && prior == Protection::Encrypted {
                self.unreadable_field(rule, place, prefixes::UNREADABLE_BECAUSE, ENCRYPTED);
                continue;
            }
            self.report_match(rule, place, value.text);
            if acts && rule.subject.is_some() {
                decision.personal.push(rule);
            }
            if acts && rule.action == Action::Mask {
                decision.masking.add(&rule.mask, rule.masks_spans(), value);
                if rule.masks_spans() && value.kind.is_text() {
                    self.note_spans(index);
                }
            } else if acts && encrypts {
                decision.encrypt = Some(rule);
            } else if acts && rule.action == Action::Pseudonymize {
                decision.pseudonymize = decision.pseudonymize.or(Some(rule));
            } else {
                continue;
            }
            decision.first = decision.first.or(Some(rule));
        }
        self.add_satisfied_masks(place, value, &mut decision.masking);
        decision
    }

    #[inline(always)]
    pub(super) fn matches<S: Copy>(
        &mut self,
        rule: &CompiledRule,
        place: &walk::Place<S>,
        value: &Value,
    ) -> bool {
        let spans = &mut self.context.work.matching.spans;
        let is_respelled = value.content == Content::Json && value.stored != value.text;
        let is_match = rule.matcher.matches(value.text, place, spans)
            || (is_respelled && rule.matcher.matches(value.stored, place, spans));
        (rule.detects() && self.detects_between_lengths(rule, place, value)) || is_match
    }

    /// Adds the spans of the last match to those that will be masked.
    pub(super) fn note_spans(&mut self, rule: usize) {
        let matching = &mut self.context.work.matching;
        let spans = matching.spans.iter().map(|span| MaskedSpan {
            start: span.start,
            end: span.end,
            detector: span.detector,
            rule,
        });
        matching.masked_spans.extend(spans);
    }

    fn apply(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
        decision: &Decision<'plan>,
        rewritten: Option<&[u8]>,
        mut target: Target,
    ) -> WalkResult {
        let mut masked = Vec::new();
        let mut current = rewritten.unwrap_or(value.stored);
        if !decision.masking.is_empty() {
            masked = self.scratch().take_buffer();
            self.write_mask(place, value, &decision.masking, rewritten, &mut masked);
            current = &masked;
            // The mask may be the very stand-in that lets a reader have what a header carries.
            if let Some(header) = self.context.carrier_of(place) {
                self.context.work.headers.remove_carriers(header);
            }
        }
        let is_changed = !decision.masking.is_empty() || rewritten.is_some();
        if is_changed {
            match decision.masking.fit(value, current) {
                Some(valid) => current = valid,
                None => {
                    if let Some(rule) = decision.first.or_else(|| self.first_live_rule(place)) {
                        self.report(rule, place, value.text, Action::Block, [INVALID_MASK, ""]);
                    }
                }
            }
        }
        let (mut hashed, mut content) = (Vec::new(), value.content);
        // A constant shows even less than its pseudonym would.
        let is_constant = decision.masking.is_constant() || (is_changed && current.is_empty());
        let pseudonymize = decision.pseudonymize.filter(|_| !is_constant);
        if let Some((rule, pseudonym)) =
            pseudonymize.and_then(|it| Some((it, it.final_pseudonym()?)))
        {
            hashed = self.scratch().take_buffer();
            let text = if is_changed { current } else { value.text };
            let Some(written) =
                self.pseudonym((rule, pseudonym), place, (value, text), &mut hashed)?
            else {
                return Ok(());
            };
            (current, content) = (&hashed, written);
        }
        let before = target.edits.mark();
        if let Some(rule) = decision.encrypt {
            let rules = (rule, &decision.personal[..]);
            self.encrypt(rules, place, value, (current, content), &mut target)?;
        } else if let Some(rule) = pseudonymize {
            if !target.write(current, content) {
                let problem = [pseudonymize::INVALID, ""];
                self.report(rule, place, value.text, Action::Block, problem);
            }
        } else if is_changed && !target.write(current, value.content) {
            // The replacement does not fit the type: a negative number for an unsigned one.
            target.write(value.zero, value.content);
        }
        self.scratch().keep_buffer(masked);
        self.scratch().keep_buffer(hashed);
        if let Some(rule) = decision.first {
            self.limit_growth(rule, place, target.edits, before);
        }
        Ok(())
    }

    /// The rule that is answerable for a change inside a value.
    fn first_live_rule(&self, place: &Place<'_, 'plan>) -> Option<&'plan CompiledRule> {
        let (rules, mut live) = (
            self.selector.plan.rules(),
            self.selector.live_rules(place.state),
        );
        live.find(|&rule| rules[rule].enforces())
            .map(|rule| &*rules[rule])
    }

    pub(super) fn write_mask(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
        masking: &Masking<'plan>,
        rewritten: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) {
        let rules = self.selector.plan.rules();
        let text = rewritten.unwrap_or(value.text);
        let current = Value {
            text,
            stored: text,
            ..*value
        };
        if masking.has_spans && rewritten.is_some() {
            // Rules inside the value have moved its spans.
            self.context.work.matching.masked_spans.clear();
            for &index in &place.state.selected {
                let rule = &rules[index];
                if rule.masks_spans() && rule.enforces() {
                    self.matches(rule, place, &current);
                    self.note_spans(index);
                }
            }
        }
        let mut masking = *masking;
        masking.keeps_size = masking.has_spans
            && (self.keeps_sizes || value.kind == Kind::Bytes || binary::has_lengths(&current));
        let spans = &mut self.context.work.matching.masked_spans;
        masking.write(value, text, spans, |rule| &rules[rule].mask, out);
        spans.clear();
    }

    /// Follows each edit, to bound the memory that rewriting one record can take.
    #[inline(always)]
    pub(super) fn limit_growth(
        &mut self,
        rule: &'plan CompiledRule,
        place: &Place,
        edits: &mut Edits,
        before: EditMark,
    ) {
        self.last_editor = Some(rule);
        self.growth += COST_OF_EDIT + edits.growth_since(before).max(0).unsigned_abs();
        if self.growth > MAX_GROWTH {
            edits.rewind(before);
            self.report(rule, place, b"", Action::Block, [TOO_LARGE, ""]);
        }
    }
}
