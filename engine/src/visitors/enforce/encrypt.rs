//! Writes envelopes, in place or in a header.

use topicveil_rules::{Action, Part};

use super::act::MAX_GROWTH;
use super::{Enforcer, Mode, Place};
use crate::actions::seal;
use crate::crypto::{Content, Form, may_be_envelope};
use crate::rules::CompiledRule;
use crate::visitors::{headers, names, writer_key};
use crate::walk::{DECIMAL, Step, Target, Value, Visitor, WalkResult};

const NEEDS_DETERMINISTIC: &str = "A record key can be encrypted only with a deterministic \
    EncryptionKey, or equal keys would stop being equal";
const PATH_TOO_LONG: &str = "The value's path is too long to name a header: use `mask`";
const SENT_TWICE: &str = "The value's array was sent in parts, so two values would share one header: \
    have the writer serialize the record in one piece, or use `mask`";
const IN_STRING: &str = "`inHeader` cannot carry a decimal out of JSON in a string: use `mask`, or encrypt the whole string";
const INVALID_ENVELOPE: &str = "The field's schema accepts neither an envelope nor a stand-in for one: use `mask` with a value that it accepts";

impl<'plan> Enforcer<'_, 'plan> {
    /// The commonest case, with none of the questions that [`Self::act`] asks: text in clear that can hold
    /// any envelope, under one rule that encrypts it. False if that is not the case.
    #[inline(always)]
    pub(super) fn encrypt_plainly(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
        target: &mut Target,
    ) -> WalkResult<bool> {
        let Some(rule) = place.state.sole_encryption.as_deref() else {
            return Ok(false);
        };
        let is_plain = self.mode == Mode::Produce
            && self.context.part != Part::Key
            && value.kind.is_text()
            && value.too_narrow.is_none()
            && value.constraint.is_none()
            && !may_be_envelope(value.stored);
        if !is_plain {
            return Ok(false);
        }
        self.report_usual(rule, place, value.text);
        let before = target.edits.mark();
        self.encrypt(rule, place, value, value.stored, target)?;
        self.limit_growth(rule, place, target.edits, before);
        Ok(true)
    }

    #[inline(always)]
    pub(super) fn encrypt(
        &mut self,
        rule: &'plan CompiledRule,
        place: &Place,
        value: &Value,
        plaintext: &[u8],
        target: &mut Target,
    ) -> WalkResult {
        let mut envelope = self.scratch().take_buffer();
        if self.seal(
            rule,
            place,
            (plaintext, value.content),
            value.form(),
            &mut envelope,
        )? {
            let (stored, content) = match value.too_narrow {
                None => (envelope.as_slice(), Content::Raw),
                // Readers put no header's value back into a string. Connect reads an envelope as
                // zero too, unless it expects a decimal.
                Some(DECIMAL) if place.embeddings() > 0 => {
                    self.report(rule, place, b"", Action::Block, [IN_STRING, ""]);
                    return Ok(());
                }
                Some(_) if place.embeddings() > 0 => (envelope.as_slice(), Content::Raw),
                Some(_) => {
                    self.carry(rule, place, &envelope);
                    (value.stand_in(), value.content)
                }
            };
            if !value.admits(stored, content) || !target.write(stored, content) {
                self.report(
                    rule,
                    place,
                    value.text,
                    Action::Block,
                    [INVALID_ENVELOPE, ""],
                );
            }
        }
        self.scratch().keep_buffer(envelope);
        Ok(())
    }

    fn carry(&mut self, rule: &CompiledRule, place: &Place, envelope: &[u8]) {
        let mut name = self.scratch().take_buffer();
        name.extend_from_slice(headers::PREFIX);
        let is_in_array = place.ancestry().any(|it| matches!(it.step, Step::Index(_)));
        if place.pointer(true, &mut name).is_none() {
            self.report(rule, place, b"", Action::Block, [PATH_TOO_LONG, ""]);
        } else if is_in_array && !self.context.work.headers.claim_element(&name) {
            self.report(rule, place, b"", Action::Block, [SENT_TWICE, ""]);
        } else {
            self.growth += name.len() + envelope.len();
            let spells_data = names::pointer_spells_data(place, &rule.path);
            let edits = &mut self.context.work.headers;
            edits.carry(self.context.headers, &name, envelope, spells_data);
        }
        self.scratch().keep_buffer(name);
    }

    /// Writes an envelope to `out`. False means that the record is blocked instead.
    #[inline(always)]
    pub(super) fn seal(
        &mut self,
        rule: &'plan CompiledRule,
        place: &Place,
        plaintext: (&[u8], Content),
        form: Form,
        out: &mut Vec<u8>,
    ) -> WalkResult<bool> {
        let key = match self.last_key {
            Some(key @ (_, name)) if name == rule.key => key,
            _ => *self
                .last_key
                .insert(writer_key(self.context.resources, &rule.key)?),
        };
        if self.context.part == Part::Key && !key.0.is_deterministic() {
            self.report(rule, place, b"", Action::Block, [NEEDS_DETERMINISTIC, ""]);
            return Ok(false);
        }
        // The record is past saving, so no more memory is spent on it.
        if self.growth > MAX_GROWTH {
            return Ok(false);
        }
        let work = &mut *self.context.work;
        let field = (rule.hash_of(place.new_name.unwrap_or(place.name)))
            .unwrap_or_else(|| work.field_hashes.of(names::bound_name(place, &rule.path)));
        seal(key, plaintext, (field, form), &mut work.sealer, out)?;
        Ok(true)
    }

    pub(super) fn refuse_narrow_type(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        value: &Value,
        type_name: &str,
    ) {
        let problem = match self.context.part {
            Part::Value => "Use `encrypt.inHeader` or `mask`: ciphertext does not fit in ",
            _ => "Use `mask`: ciphertext does not fit in ",
        };
        self.report(rule, place, value.text, Action::Block, [problem, type_name]);
    }
}
