//! Matches rules against a value and composes their actions: masks first, then encryption.

use topicveil_crds::Action;

use super::{Mode, Pass, Place, Step, Stop, Target, Value, Walked, Whole};
use crate::crypto::{Content, Envelope, Form};
use crate::formats::Edits;
use crate::formats::json::{self, Opening};
use crate::rules::{CompiledRule, MaskedSpan, Masking, Segment};

/// How much one record may grow. Each replacement also counts for the memory that tracks it.
const MAX_GROWTH: usize = 32 << 20;
const COST_OF_EDIT: usize = 32;
const TOO_LARGE: &str =
    "Protecting its values would add over 32 MiB to the record: use `in: payload`";

/// How much of a value an earlier mask has already removed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Masked {
    No,
    Partly,
    Wholly,
}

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

    fn selected(&self, place: &Place<'_, 'a>) -> impl Iterator<Item = &'a CompiledRule> + use<'a> {
        let rules = self.plan.rules();
        place
            .state
            .selected
            .iter()
            .map(move |&rule| rules[rule].as_ref())
    }

    fn holds_ciphertext(&mut self, place: &Place<'_, 'a>, value: &Value) -> Walked<bool> {
        let Some(envelope) = Envelope::parse(value.stored).filter(|_| value.kind.is_text()) else {
            return Ok(value.too_narrow.is_some() && self.rides_in_header(place, value)?);
        };
        let rules = self.plan.rules();
        let mut interested = place.state.selected.iter().chain(&place.state.pointing);
        Ok(self.is_sealed(&envelope, interested.any(|&rule| rules[rule].must_read()))?)
    }

    fn masked(&self, place: &Place<'_, 'a>, value: &Value) -> Masked {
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
    fn is_moot(&self, rule: &CompiledRule, value: &Value, masked: Masked, sealed: bool) -> bool {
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

    fn decide(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
        masked: Masked,
        is_sealed: bool,
    ) -> Decision<'a> {
        let mut decision = Decision::default();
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

    fn limit_growth(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        edits: &mut Edits,
        before: crate::formats::EditMark,
    ) {
        self.work.growth += COST_OF_EDIT + edits.growth_since(before).max(0).unsigned_abs();
        if self.work.growth > MAX_GROWTH {
            edits.rewind(before);
            self.report(rule, place, b"", Action::Block, [TOO_LARGE, ""]);
        }
    }

    /// Whether the record is past saving, so that no more memory should be spent on it.
    pub(super) fn has_outgrown(&self) -> bool {
        self.work.growth > MAX_GROWTH
    }

    /// Walks the JSON that a string holds. If that changes it, writes the new text to `out`.
    pub(super) fn embedded(
        &mut self,
        holder: &Place<'_, 'a>,
        text: &[u8],
        out: &mut Vec<u8>,
    ) -> Walked<bool> {
        let place = holder.child(Step::Embedded, self.plan.automaton.embedded(holder.state)?);
        let (before, mut edits) = (self.checkpoint(), self.work.take_edits());
        self.work.masked_spans.clear();
        json::walk(self, None, &place, text, 0, &mut edits).inspect_err(|_| self.rewind(before))?;
        let changed = !edits.is_empty();
        if changed {
            edits.render(text, out);
        }
        self.work.keep_edits(edits);
        Ok(changed)
    }

    fn bad_json_under_pointer(&mut self, place: &Place<'_, 'a>, value: &Value, reason: &str) {
        let looks_like_json = json::opening(value.stored) == Opening::Object;
        for &rule in &place.state.pointing {
            let rule = &self.plan.rules()[rule];
            let names_field = rule.path.segments.contains(&Segment::FieldJson);
            if names_field || looks_like_json || rule.set.names_topics {
                self.unreadable_field(rule, place, reason);
            }
        }
    }

    /// Applies the rules that take a container as one value.
    pub fn whole(&mut self, place: &Place<'_, 'a>, whole: Whole, edits: &mut Edits) -> Walked {
        let Whole {
            container,
            input,
            span,
            empty,
            is_empty,
            before: (mark, checkpoint),
        } = whole;
        let takers = self
            .selected(place)
            .filter(|rule| rule.takes_whole(container));
        let masks = |rule: &CompiledRule| rule.action == Action::Mask && rule.enforces();
        let is_masked = is_empty && self.selected(place).any(masks);
        let mut encrypt = None;
        self.work.spans.clear();
        for rule in takers {
            let acts = self.mode.acts() && rule.enforces();
            if (is_empty && rule.action == Action::Mask) || (is_masked && !acts) {
                continue;
            }
            self.report_match(rule, place, b"");
            if acts && rule.action == Action::Mask {
                edits.rewind(mark);
                self.work.headers.truncate(checkpoint.header_edits);
                edits.replace_with(span.clone(), empty);
            } else if acts && rule.action == Action::Encrypt {
                encrypt = encrypt.or(Some(rule));
            }
        }
        let Some(rule) = encrypt else { return Ok(()) };
        let (mut plaintext, mut envelope) = (self.work.take_buffer(), self.work.take_buffer());
        edits.render_since(mark, input, span.clone(), &mut plaintext);
        edits.rewind(mark);
        if self.seal(
            rule,
            place,
            (&plaintext, Content::Json),
            Form::Text,
            &mut envelope,
        )? {
            edits.replace(span, |out| json::encode(&envelope, Content::Raw, out));
        }
        self.work.keep_buffer(plaintext);
        self.work.keep_buffer(envelope);
        self.limit_growth(rule, place, edits, mark);
        Ok(())
    }
}
