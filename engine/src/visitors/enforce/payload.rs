//! Rules with `in: payload`. They take the value whole, but `detect` looks at what its schema shows.

use topicveil_rules::Action;

use super::{Enforcer, Place};
use crate::crypto::Envelope;
use crate::need::Need;
use crate::plan::{Plans, Selector};
use crate::record::Slot;
use crate::rules::CompiledRule;
use crate::unread::UnreadReason;
use crate::visitors::payload::Payload;
use crate::visitors::{View, texts};
use crate::walk::{self, Edits, Target, Value, WalkResult};

/// What `detect` rules have made of the values in a payload.
struct Parsed<'plan> {
    /// The rules that have found something and encrypt.
    encrypting: Vec<&'plan CompiledRule>,
    /// Whether a rule has nothing more to find in the payload's bytes.
    is_done: fn(&CompiledRule) -> bool,
}

impl<'a, 'plan> Enforcer<'a, 'plan> {
    /// `rewritten` is the value as the rules on its fields have left it.
    pub(super) fn payload(
        &mut self,
        plans: &'plan Plans,
        record: View,
        rewritten: &mut Slot,
        edits: &mut Edits,
    ) -> Result<(), Need> {
        let (plan, stored) = (&plans.payload, record.value.unwrap_or_default());
        let mut buffers = [Vec::new(), Vec::new()];
        let [before, after] = &mut buffers;
        let value = Value::opaque(record.whole_value(before));
        self.last_editor = None;
        let mut parsed = None;
        if plan.rules().iter().any(|it| it.detects()) && self.context.as_envelope(stored).is_none()
        {
            self.guarded(0..plan.rules().len(), edits, |enforcer, _| {
                let root = Place::root(enforcer.selector.start(plan.fieldless())?);
                parsed = enforcer.detect_in_values(&root, stored, rewritten.get())?;
                Ok(())
            })?;
        }
        if parsed.is_some() && !plans.payload_spans.rules().is_empty() {
            (self.selector, self.keeps_sizes) =
                (Selector::new(&plans.payload_spans), value.is_binary());
            self.mask_values(stored, rewritten, edits)?;
            (self.selector, self.keeps_sizes) = (Selector::new(plan), false);
        }
        let current = View {
            value: rewritten.get().or(record.value),
            ..record
        };
        let rewritten = rewritten.get().map(|_| current.whole_value(after));
        self.guarded(0..plan.rules().len(), edits, |enforcer, edits| {
            let root = Place::root(enforcer.selector.start(plan.fieldless())?);
            let mut target = Target::verbatim(edits, 0..value.stored.len());
            match parsed {
                None if rewritten.is_none()
                    && enforcer.encrypt_plainly(&root, &value, &mut target)? =>
                {
                    Ok(())
                }
                Some(Parsed {
                    encrypting,
                    is_done,
                }) => {
                    enforcer.act_on_parsed(&root, (&value, rewritten), &encrypting, is_done, target)
                }
                None => enforcer.act(&root, &value, rewritten, target),
            }
        })?;
        if let Some(rule) = self.last_editor {
            self.context.work.refuse_keys_in_headers(&rule.name);
        }
        if !record.has_schema() || edits.is_empty() {
            return Ok(());
        }
        let mut changed = Vec::new();
        edits.render(value.stored, &mut changed);
        edits.clear();
        if rewritten == Some(&changed) {
            return Ok(());
        }
        // An envelope would pass for a line of text, which no reader would then open.
        let written = current.with_whole_value(&changed);
        match written.filter(|_| Envelope::parse(&changed).is_none()) {
            Some(written) => edits.replace_with(0..stored.len(), &written),
            None => {
                let rule = self.last_editor.map_or("", |it| &it.name);
                self.context.work.refuse_replacement(rule);
            }
        }
        Ok(())
    }

    /// Shows each value to the `detect` rules that do not mask. None if no schema gives the values.
    fn detect_in_values(
        &mut self,
        root: &Place<'_, 'plan>,
        stored: &[u8],
        rewritten: Option<&[u8]>,
    ) -> WalkResult<Option<Parsed<'plan>>> {
        let Some(payload) = self.with_schema(root, stored)? else {
            return Ok(None);
        };
        let (mut encrypts, mut has_binary) = (vec![false; root.state.selected.len()], false);
        let show = |place: &walk::Place<()>, value: &Value, _: Target| {
            // The constant that a schema demands of a mask can look like PII.
            let is_mask = value.constraint.is_some() && value.equals(value.zero);
            if (is_mask && !self.mode.acts()) || self.holds_ciphertext(root, value)? {
                return Ok(());
            }
            has_binary |= value.is_binary();
            for (rule, encrypts) in self.selector.selected(root.state).zip(&mut encrypts) {
                if rule.detects()
                    && !rule.masks_spans()
                    && self.matches(rule, place, value)
                    && !self.lacks_subject(rule, root)
                {
                    self.report_match(rule, root, b"");
                    *encrypts = rule.action == Action::Encrypt && rule.enforces();
                }
            }
            Ok(())
        };
        let walked = texts::each_value(&payload, stored, &mut Edits::default(), show);
        let (is_valid, skipped) = match walked {
            Ok(skipped) => (true, skipped),
            Err(stop) => (false, Some(stop.cause()?.reason)),
        };
        let rules = self.selector.selected(root.state).zip(encrypts);
        let encrypting = rules.filter_map(|(rule, it)| (it && self.mode.acts()).then_some(rule));
        let encrypting = Vec::from_iter(encrypting);
        if let Some(rewritten) = rewritten.filter(|_| has_binary) {
            has_binary = self.holds_binary(root, rewritten)?;
        }
        let unread = skipped.or(has_binary.then_some(UnreadReason::UnknownFraming));
        if let Some(reason) = unread.filter(|_| encrypting.is_empty()) {
            self.count_unless_hidden(root, reason);
        }
        let is_done = match (skipped, payload) {
            (Some(_), _) => |_: &_| false,
            // Its schema is part of its bytes.
            (None, Payload::Connect(..)) => CompiledRule::masks_spans,
            (None, _) => CompiledRule::detects,
        };
        Ok((is_valid || !encrypting.is_empty()).then_some(Parsed {
            encrypting,
            is_done,
        }))
    }

    /// These rules can do without a schema, so the lack of one refuses nothing.
    fn with_schema(
        &mut self,
        root: &Place<'_, 'plan>,
        bytes: &[u8],
    ) -> Result<Option<Payload<'a>>, Need> {
        let mut rules = self.selector.selected(root.state);
        let enforces = rules.any(|rule| rule.detects() && rule.enforces());
        let reason = match self.context.identify(bytes)?.0 {
            Payload::Unavailable(id) if self.mode.waits(enforces) => return Err(Need::Schema(id)),
            Payload::Unavailable(_) => UnreadReason::Unavailable,
            Payload::UnknownSchema => UnreadReason::NoSchema,
            Payload::Unreadable(unread) => unread.reason,
            payload => return Ok(payload.schema().is_some().then_some(payload)),
        };
        self.count_unless_hidden(root, reason);
        Ok(None)
    }

    /// Whether the rules on fields have left some binary value in clear.
    fn holds_binary(&mut self, root: &Place<'_, 'plan>, bytes: &[u8]) -> WalkResult<bool> {
        let (payload, mut has_binary) = (self.context.identify(bytes)?.0, false);
        let show = |_: &walk::Place<()>, value: &Value, _: Target| {
            has_binary |= value.is_binary() && !self.holds_ciphertext(root, value)?;
            Ok(())
        };
        let walked = texts::each_value(&payload, bytes, &mut Edits::default(), show);
        Ok(walked.is_err() || has_binary)
    }

    /// Runs the rules that mask spans as rules on every value, so that the walker writes the masks.
    fn mask_values(
        &mut self,
        stored: &[u8],
        rewritten: &mut Slot,
        edits: &mut Edits,
    ) -> Result<(), Need> {
        let (payload, bytes) = self.context.identify(rewritten.get().unwrap_or(stored))?;
        let Some(schema) = payload.schema() else {
            return Ok(());
        };
        let (binding, mut masked) = (self.selector.bind(schema), Slot::default());
        self.walk(
            &payload,
            &binding,
            binding.rules.iter().copied(),
            bytes,
            edits,
        )?;
        edits.finish(bytes, &mut masked);
        if masked.get().is_some() {
            *rewritten = masked;
        }
        Ok(())
    }
}
