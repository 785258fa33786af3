//! The key of the person whose record it is.

use super::{Enforcer, Place};
use crate::crypto::{
    Content, FieldHash, Form, Plaintext, SubjectSealer, SubjectSecret, SubjectWriter,
};
use crate::need::{Lookup, Need};
use crate::prefixes;
use crate::rules::CompiledRule;
use crate::visitors::subject::Subject;

pub(super) struct SubjectKey<'plan> {
    rule: &'plan CompiledRule,
    /// None if the person's values are to be emptied.
    sealer: Option<SubjectSealer>,
}

impl<'plan> Enforcer<'_, 'plan> {
    /// None if the rule has no `subject`, or only reports.
    fn subject_of(&self, rule: &CompiledRule) -> Option<Subject> {
        let subject = rule.subject.as_ref()?;
        let mut plans = self.subject_plans.iter();
        let at = plans.position(|it| it.subject == *subject)?;
        self.context.work.matching.subjects.get(at).copied()
    }

    /// Whether the rule cannot encrypt what it has matched. The record is then unreadable to it.
    #[inline]
    pub(super) fn lacks_subject(&mut self, rule: &CompiledRule, place: &Place) -> bool {
        let Some(Err(cause)) = self.subject_of(rule) else {
            return false;
        };
        self.unreadable_field(rule, place, prefixes::UNREADABLE_BECAUSE, cause);
        true
    }

    /// Writes an envelope to `out`. False if the value is to be emptied instead.
    pub(super) fn seal_for_subject(
        &mut self,
        rule: &'plan CompiledRule,
        plaintext: &Plaintext,
        binding: (FieldHash, Form),
        out: &mut Vec<u8>,
    ) -> Result<bool, Need> {
        let need = || Need::SubjectWriter(rule.key.clone());
        let key = match self
            .subject_key
            .take()
            .filter(|it| it.rule.has_key_of(rule))
        {
            Some(key) => key,
            None => {
                let subject = self
                    .subject_of(rule)
                    .and_then(Result::ok)
                    .ok_or_else(need)?;
                let resources = self.context.resources;
                let Lookup::Found(writer) = resources.subject_writer(&rule.key, &subject) else {
                    return Err(need());
                };
                let sealer = writer.as_ref().map(SubjectSealer::new).transpose();
                let sealer = sealer.map_err(|_| need())?;
                Box::new(SubjectKey { rule, sealer })
            }
        };
        let Some(key) = &self.subject_key.insert(key).sealer else {
            self.context.work.has_emptied = true;
            return match plaintext.has_fields {
                true => self.seal_as_erased(rule, binding, out).ok_or_else(need),
                false => Ok(false),
            };
        };
        let sealed = key.seal(plaintext, binding, &mut self.context.work.sealer, out);
        sealed.map(|()| true).map_err(|_| need())
    }

    /// No reader could parse an empty record. This envelope holds nothing, and they withhold it.
    fn seal_as_erased(
        &mut self,
        rule: &CompiledRule,
        binding: (FieldHash, Form),
        out: &mut Vec<u8>,
    ) -> Option<bool> {
        let subject = self.subject_of(rule)?.ok()?;
        let Some(secret) = self.context.resources.erasure_marker(&rule.key, &subject) else {
            return Some(false);
        };
        let salt = Default::default();
        let key = SubjectSecret::random().ok()?.derive(&salt).ok()?;
        let nothing = Plaintext {
            has_fields: true,
            ..Plaintext::new(b"", Content::Raw)
        };
        let sealer = SubjectSealer::new(&SubjectWriter { secret, salt, key }).ok()?;
        let sealed = sealer.seal(&nothing, binding, &mut self.context.work.sealer, out);
        sealed.ok().map(|()| true)
    }
}
