//! Writes envelopes, in place or in a header.

use topicveil_rules::{Action, Part, Pseudonym};

use super::act::MAX_GROWTH;
use super::{Enforcer, Mode, Place};
use crate::actions::{pseudonymize, seal};
use crate::crypto::{Content, Envelope, Form, Plaintext, may_be_envelope};
use crate::formats::json::{self, Opening};
use crate::rules::CompiledRule;
use crate::unread::UnreadReason;
use crate::visitors::{headers, names, writer_key};
use crate::walk::{DECIMAL, Kind, Step, Target, Value, Visitor, WalkResult};

const NEEDS_DETERMINISTIC: &str = "A record key can be encrypted only with a deterministic \
    EncryptionKey, or equal keys would stop being equal";
const PATH_TOO_LONG: &str = "The value's path is too long to name a header: use `mask`";
const SENT_TWICE: &str = "The field was sent twice, or its array in parts, so two values would share one header: \
    have the writer serialize the record in one piece, or use `mask`";
const IN_STRING: &str = "`inHeader` cannot carry a decimal out of JSON in a string: use `mask`, or encrypt the whole string";
const STAND_IN_STRING: &str = "`standIn` cannot carry a value out of JSON in a string: use `pseudonymize`, or encrypt without it";
const TWO_KEYS: &str = "Another rule moves this value to a header under another key, where its person could not erase it: give both rules one `key` and `subject`";
const TWO_PEOPLE: &str = "Two rules encrypt this value with a `subject`, and differ in that or in the key: give both one `key` and `subject`";
const LOSES_EQUALITY: &str = "Another rule encrypts this value for its person, so a deterministic key could not keep equal values equal: use `pseudonymize`, or one of the rules";
const MISFIT: &str =
    "The mask that comes before its encryption does not fit the column's type: change that mask";
const INVALID_ENVELOPE: &str = "The field's schema accepts neither an envelope nor a stand-in for one: use `mask` with a value that it accepts";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sealed {
    Written,
    /// The value dates from before its person's erasure.
    ToBeEmptied,
    Blocked,
}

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
            && value.typed.is_none()
            && !value.is_json_text
            && !self.context.work.headers.has_stand_ins
            && !may_be_envelope(value.stored);
        if !is_plain {
            return Ok(false);
        }
        if self.lacks_subject(rule, place) {
            return Ok(true);
        }
        self.report_usual(rule, place, value.text);
        let before = target.edits.mark();
        self.encrypt(
            (rule, &[]),
            place,
            value,
            (value.stored, value.content),
            target,
        )?;
        self.limit_growth(rule, place, target.edits, before);
        Ok(true)
    }

    /// `personal` are the rules that want it encrypted for some person.
    #[inline(always)]
    pub(super) fn encrypt(
        &mut self,
        (rule, personal): (&'plan CompiledRule, &[&'plan CompiledRule]),
        place: &Place,
        value: &Value,
        (bytes, content): (&[u8], Content),
        target: &mut Target,
    ) -> WalkResult {
        let mut plaintext = Plaintext::new(bytes, content);
        let too_narrow = value.too_narrow.filter(|_| value.typed.is_none());
        let goes_in_header = rule.stand_in().is_some() || too_narrow.is_some();
        if let Some(other) = personal
            .iter()
            .find(|it| goes_in_header && !it.has_key_of(rule))
        {
            self.report(other, place, value.text, Action::Block, [TWO_KEYS, ""]);
            return Ok(());
        }
        if let Some(stand_in) = rule.stand_in() {
            return self.encrypt_behind((rule, stand_in), place, value, plaintext, target);
        }
        let typed = (value.typed).map(|it| Some((&it.value_type, it.plaintext(value, bytes)?)));
        match &typed {
            Some(Some((value_type, raw))) => {
                plaintext = Plaintext::new(raw, Content::Raw);
                plaintext.type_name = Some(value_type.name());
            }
            Some(None) => {
                self.report(rule, place, b"", Action::Block, [MISFIT, ""]);
                return Ok(());
            }
            // So it also opens as it was for a reader who takes the column for plain strings.
            None if value.is_json_text && json::is_valid(bytes) => {
                plaintext.content = Content::Json
            }
            None => {}
        }
        plaintext.has_fields = self.context.part == Part::Payload
            && (rule.subject.is_some() || !personal.is_empty())
            && (value.kind == Kind::Bytes || json::opening(bytes) != Opening::Other);
        let mut envelope = self.scratch().take_buffer();
        let inside = match self.context.part {
            Part::Payload => 0,
            _ => self.context.work.headers.len(),
        };
        let sealed = self.seal_layers(
            (rule, personal),
            (place, inside),
            &plaintext,
            value.form(),
            &mut envelope,
        )?;
        if sealed == Sealed::ToBeEmptied {
            self.empty(rule, place, value, target);
        } else if sealed == Sealed::Written {
            let (stored, content) = match too_narrow {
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

    /// Moves the value to a header, and leaves its pseudonym.
    fn encrypt_behind(
        &mut self,
        (rule, stand_in): (&'plan CompiledRule, &Pseudonym),
        place: &Place,
        value: &Value,
        plaintext: Plaintext,
        target: &mut Target,
    ) -> WalkResult {
        if place.embeddings() > 0 {
            self.report(rule, place, b"", Action::Block, [STAND_IN_STRING, ""]);
            return Ok(());
        }
        let (mut left, mut envelope) = (self.scratch().take_buffer(), self.scratch().take_buffer());
        let text = match plaintext.bytes == value.stored {
            true => value.text,
            false => plaintext.bytes,
        };
        if let Some(content) = self.pseudonym((rule, stand_in), place, (value, text), &mut left)? {
            let plaintext = Plaintext {
                stand_in: Some(&left),
                ..plaintext
            };
            match self.seal(rule, place, &plaintext, Form::Text, &mut envelope)? {
                Sealed::Written if target.write(&left, content) => {
                    self.carry(rule, place, &envelope)
                }
                Sealed::Written => {
                    let problem = [pseudonymize::INVALID, ""];
                    self.report(rule, place, value.text, Action::Block, problem);
                }
                Sealed::ToBeEmptied => self.empty(rule, place, value, target),
                Sealed::Blocked => {}
            }
        }
        self.scratch().keep_buffer(left);
        self.scratch().keep_buffer(envelope);
        Ok(())
    }

    fn empty(&mut self, rule: &CompiledRule, place: &Place, value: &Value, target: &mut Target) {
        if !target.write(value.zero, value.content) {
            self.report(rule, place, b"", Action::Block, [INVALID_ENVELOPE, ""]);
        }
    }

    fn carry(&mut self, rule: &CompiledRule, place: &Place, envelope: &[u8]) {
        let mut name = self.scratch().take_buffer();
        name.extend_from_slice(headers::PREFIX);
        // Two zeros can share a header, and two stand-ins cannot.
        let needs_own = rule.stand_in().is_some()
            || place.ancestry().any(|it| matches!(it.step, Step::Index(_)));
        if place.pointer(true, &mut name).is_none() {
            self.report(rule, place, b"", Action::Block, [PATH_TOO_LONG, ""]);
        } else if needs_own && !self.context.work.headers.claim_element(&name) {
            self.report(rule, place, b"", Action::Block, [SENT_TWICE, ""]);
        } else {
            self.growth += name.len() + envelope.len();
            let spells_data = names::pointer_spells_data(place, &rule.path);
            let edits = &mut self.context.work.headers;
            edits.carry(self.context.headers, &name, envelope, spells_data);
        }
        self.scratch().keep_buffer(name);
    }

    /// Another rule's key must not keep a value from being erased. So the person's key makes an
    /// envelope inside that of `rule`. Changes to headers from `inside` on were for parts of this value.
    #[inline(always)]
    pub(super) fn seal_layers(
        &mut self,
        (rule, personal): (&'plan CompiledRule, &[&'plan CompiledRule]),
        (place, inside): (&Place, usize),
        plaintext: &Plaintext,
        form: Form,
        out: &mut Vec<u8>,
    ) -> WalkResult<Sealed> {
        let own = rule.subject.is_some().then_some(rule);
        let Some(person) = own.or(personal.first().copied()) else {
            return self.seal(rule, place, plaintext, form, out);
        };
        if let Some(other) = personal.iter().find(|it| !it.has_key_of(person)) {
            return Ok(self.refuse(other, place, TWO_PEOPLE));
        }
        let sealed = self.seal(person, place, plaintext, form, out)?;
        if sealed != Sealed::Written {
            return Ok(sealed);
        }
        let secret = |envelope| Some(Envelope::parse(envelope)?.secret?.id);
        if (self.context.work.headers.carried_since(inside)).any(|it| secret(it) != secret(out)) {
            return Ok(self.refuse(person, place, TWO_KEYS));
        }
        if own.is_some() {
            return Ok(sealed);
        }
        if writer_key(self.context.resources, &rule.key)?
            .0
            .is_deterministic()
        {
            return Ok(self.refuse(rule, place, LOSES_EQUALITY));
        }
        let inner = std::mem::take(out);
        self.seal(rule, place, &plaintext.in_envelope(&inner), form, out)
    }

    fn refuse(&mut self, rule: &CompiledRule, place: &Place, problem: &str) -> Sealed {
        self.report(rule, place, b"", Action::Block, [problem, ""]);
        Sealed::Blocked
    }

    /// Writes an envelope to `out`.
    #[inline(always)]
    pub(super) fn seal(
        &mut self,
        rule: &'plan CompiledRule,
        place: &Place,
        plaintext: &Plaintext,
        form: Form,
        out: &mut Vec<u8>,
    ) -> WalkResult<Sealed> {
        // The record is past saving, so no more memory is spent on it.
        if self.growth > MAX_GROWTH {
            return Ok(Sealed::Blocked);
        }
        let hashes = &mut self.context.work.field_hashes;
        let field = (rule.hash_of(place.new_name.unwrap_or(place.name)))
            .unwrap_or_else(|| hashes.of(names::bound_name(place, &rule.path)));
        if rule.subject.is_some() {
            return Ok(
                match self.seal_for_subject(rule, plaintext, (field, form), out)? {
                    true => Sealed::Written,
                    false => Sealed::ToBeEmptied,
                },
            );
        }
        let key = match self.last_key {
            Some(key @ (_, name)) if name == rule.key => key,
            _ => *self
                .last_key
                .insert(writer_key(self.context.resources, &rule.key)?),
        };
        if self.context.part == Part::Key && !key.0.is_deterministic() {
            return Ok(self.refuse(rule, place, NEEDS_DETERMINISTIC));
        }
        let sealer = &mut self.context.work.sealer;
        seal(key, plaintext, (field, form), sealer, out)?;
        Ok(Sealed::Written)
    }

    pub(super) fn refuse_narrow_type(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        value: &Value,
        type_name: &str,
    ) {
        // As with keys that are text, a rule on a whole map is for its values.
        if value.is_map_key && rule.is_always() && !rule.path.spells(place.name) {
            return self.count_unread(UnreadReason::MapKey);
        }
        let problem = match self.context.part {
            Part::Value if self.context.is_retypable() => {
                "Name the column in the rule's `field`, unless it is a map's key, or use `mask`: ciphertext does not fit in "
            }
            Part::Value => "Use `encrypt.inHeader` or `mask`: ciphertext does not fit in ",
            _ => "Use `mask`: ciphertext does not fit in ",
        };
        self.report(rule, place, value.text, Action::Block, [problem, type_name]);
    }
}
