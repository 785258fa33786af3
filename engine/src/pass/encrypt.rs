//! Writes envelopes, and recognises those that are there already.

use topicveil_crds::{Action, Part};

use super::{Pass, Place, Target, Value, Walked, carried};
use crate::crypto::{Content, Envelope, Form};
use crate::rules::CompiledRule;
use crate::{Lookup, Need};

const NEEDS_DETERMINISTIC: &str = "A record key can be encrypted only with a deterministic \
    EncryptionKey, or equal keys would stop being equal";
const PATH_TOO_LONG: &str = "The value's path is too long to name a header: use `mask`";

impl<'a> Pass<'a> {
    /// Whether an envelope is ours. One of an unknown generation is plaintext like any other.
    pub(super) fn is_sealed(&self, envelope: &Envelope, enforces: bool) -> Result<bool, Need> {
        match self.resources.generation(&envelope.generation) {
            Lookup::Found(_) => Ok(true),
            Lookup::Unknown => Ok(false),
            Lookup::Unavailable if !self.waits(enforces) => Ok(true),
            Lookup::Missing | Lookup::Unavailable => Err(Need::Generation(envelope.generation)),
        }
    }

    /// Whether this is the zero that stands in for a value in a header.
    pub(super) fn rides_in_header(&mut self, place: &Place, value: &Value) -> Walked<bool> {
        match self.carrier(place, value) {
            Some((_, envelope)) => Ok(self.is_sealed(&envelope, self.plan.enforces)?),
            None => Ok(false),
        }
    }

    /// The header that carries this place's value, as long as the place holds its zero.
    pub(super) fn carrier(
        &mut self,
        place: &Place,
        value: &Value,
    ) -> Option<(usize, Envelope<'a>)> {
        if !self.work.headers.carries_any() || self.part != Part::Value || !value.equals(value.zero)
        {
            return None;
        }
        let mut name = self.work.take_buffer();
        let index = carried::name(place, &mut name).and_then(|()| {
            self.work
                .headers
                .carriers(self.headers, &name)
                .last()
                .copied()
        });
        self.work.keep_buffer(name);
        Some((index?, Envelope::parse(self.headers.get(index?).value?)?))
    }

    pub(super) fn encrypt(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        value: &Value,
        plaintext: &[u8],
        target: &mut Target,
    ) -> Walked {
        let mut envelope = self.work.take_buffer();
        if self.seal(
            rule,
            place,
            (plaintext, value.content),
            value.form(),
            &mut envelope,
        )? {
            if value.too_narrow.is_none() {
                target.write(&envelope, Content::Raw);
            } else {
                self.carry(rule, place, &envelope);
                target.write(value.zero, value.content);
            }
        }
        self.work.keep_buffer(envelope);
        Ok(())
    }

    fn carry(&mut self, rule: &CompiledRule, place: &Place, envelope: &[u8]) {
        let mut name = self.work.take_buffer();
        if carried::name(place, &mut name).is_some() {
            self.work.growth += name.len() + envelope.len();
            self.work.headers.carry(self.headers, &name, envelope);
        } else {
            self.report(rule, place, b"", Action::Block, [PATH_TOO_LONG, ""]);
        }
        self.work.keep_buffer(name);
    }

    /// Writes an envelope to `out`. False means that the record is blocked instead.
    pub(super) fn seal(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        plaintext: (&[u8], Content),
        form: Form,
        out: &mut Vec<u8>,
    ) -> Walked<bool> {
        let outage = || Need::WriterKey(rule.key.clone());
        let Lookup::Found(key) = self.resources.writer_key(&rule.key) else {
            return Err(outage().into());
        };
        if self.part == Part::Key && !key.is_deterministic() {
            self.report(rule, place, b"", Action::Block, [NEEDS_DETERMINISTIC, ""]);
            return Ok(false);
        }
        if self.has_outgrown() {
            return Ok(false);
        }
        let (field, mut scratch) = (self.work.name_hash(place.name), self.work.take_buffer());
        key.seal(plaintext, field, form, &mut scratch, out)
            .map_err(|_| outage())?;
        self.work.keep_buffer(scratch);
        Ok(true)
    }

    pub(super) fn refuse_narrow_type(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        value: &Value,
        type_name: &str,
    ) {
        let problem = match self.part {
            Part::Value => "Use `encrypt.inHeader` or `mask`: ciphertext does not fit in ",
            _ => "Use `mask`: ciphertext does not fit in ",
        };
        self.report(rule, place, value.text, Action::Block, [problem, type_name]);
    }
}
