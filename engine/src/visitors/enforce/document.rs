//! Which rules can read a key or a value of each kind, and which are told that they cannot.

use std::sync::Arc;

use topicveil_rules::{Action, Part};

use super::Enforcer;
use crate::formats::Types;
use crate::formats::connect::PAYLOAD;
use crate::formats::json::Opening;
use crate::need::Need;
use crate::plan::{Binding, Plan};
use crate::rules::CompiledRule;
use crate::unread::{UnreadCause, UnreadReason};
use crate::visitors::payload::{NO_FIELDS, Payload, UNKNOWN_SCHEMA};
use crate::walk::{Edits, Kind, Value, WalkResult};

const LONE_VALUE: UnreadCause = UnreadReason::UnknownFraming.because("its schema has no fields");

impl Enforcer<'_, '_> {
    /// A long or a binary UUID can start like a schema ID or like JSON. Rules that take every value
    /// whatever it is can then take the whole key instead.
    pub(super) fn record_key(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        let before = self.context.work.checkpoint();
        self.document(bytes, edits)?;
        let takes_any = |rule: &Arc<CompiledRule>| rule.is_always() && !rule.path.needs_fields();
        if self.was_unreadable && self.selector.plan.rules().iter().all(takes_any) {
            edits.clear();
            self.context.work.rewind(before);
            return self.one_value(bytes, edits);
        }
        Ok(())
    }

    pub(super) fn document(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        let (plan, rules) = (self.selector.plan, self.selector.plan.rules());
        if let Some(envelope) = self.context.as_envelope(bytes)
            && self.is_sealed(&envelope, plan.enforces)?
        {
            self.context.work.has_met_a_rule = true;
            return self.sealed_document(bytes, edits);
        }
        let (payload, bytes) = self.context.identify(bytes)?;
        if let Some(schema) = payload.schema() {
            match &schema.types {
                _ if schema.is_scalar() => {
                    self.without_fields(LONE_VALUE, |rule| rule.path.needs_schema());
                }
                Types::Connect(types) => {
                    self.count_if(UnreadReason::NoSchema, |rule| {
                        rule.path.has_tag() || (types.is_empty() && rule.path.needs_schema())
                    });
                }
                _ => {}
            }
            let binding = self.selector.bind(schema);
            if binding.rules.is_empty() {
                return Ok(());
            }
            let told = binding.rules.iter().copied();
            self.walk(&payload, &binding, told, bytes, edits)?;
            if self.is_lone_value && !matches!(schema.types, Types::Protobuf(_)) {
                let is_wrapped = matches!(payload, Payload::Connect(..));
                self.without_fields(LONE_VALUE, |rule| {
                    needs_members(rule) && !(is_wrapped && rule.path.may_end_at(PAYLOAD))
                });
            }
            return Ok(());
        }
        match payload {
            Payload::Json(opening) => {
                if opening == Opening::String {
                    self.without_fields(NO_FIELDS, |rule| rule.path.needs_schema());
                }
                self.count_if(UnreadReason::NoSchema, |rule| rule.path.needs_schema());
                let told = (0..rules.len())
                    .filter(|&at| rules[at].set.names_topics || !rules[at].path.needs_schema());
                self.walk(&payload, plan.schemaless(), told, bytes, edits)?;
                if self.is_lone_value {
                    self.without_fields(NO_FIELDS, needs_members);
                }
                Ok(())
            }
            Payload::Unavailable(id) if self.mode.waits(plan.enforces) => Err(Need::Schema(id)),
            Payload::Unavailable(_) => {
                let unread =
                    UnreadReason::Unavailable.because("the schema registry is unavailable");
                self.unreadable(0..rules.len(), unread);
                Ok(())
            }
            Payload::Unreadable(unread) => {
                self.unreadable(0..rules.len(), unread);
                Ok(())
            }
            Payload::UnknownSchema => {
                self.without_fields(UNKNOWN_SCHEMA, |rule| {
                    rule.set.names_topics || rule.path.needs_fields() || !rule.is_always()
                });
                self.one_value(bytes, edits)
            }
            _ => {
                let is_binary = Value::opaque(bytes).kind == Kind::Bytes;
                self.without_fields(NO_FIELDS, |rule| {
                    rule.path.needs_fields() || (is_binary && !rule.is_always())
                });
                self.one_value(bytes, edits)
            }
        }
    }

    /// Someone else has encrypted it whole. If our own rules would have, it is a second hop.
    fn sealed_document(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        let would_encrypt = |plan: &Plan| {
            let mut takers = plan.rules().iter().filter(|rule| !rule.path.needs_fields());
            takers.any(|rule| rule.action == Action::Encrypt && rule.enforces())
        };
        let is_value = self.context.part == Part::Value;
        if self.mode != super::Mode::Produce || (is_value && would_encrypt(self.payload_rules)) {
            return Ok(());
        }
        if would_encrypt(self.selector.plan) {
            // These rules encrypt whole only what has no fields.
            self.count_if(UnreadReason::Encrypted, |rule| {
                rule.removes() && rule.path.needs_fields()
            });
            return Ok(());
        }
        self.count_if(UnreadReason::Encrypted, |rule| {
            rule.removes() && (rule.path.needs_fields() || !rule.is_always())
        });
        self.one_value(bytes, edits)
    }

    /// A payload without fields is unreadable only to sets that name their topics. For the others
    /// it is only counted.
    fn without_fields(&mut self, unread: UnreadCause, is_affected: impl Fn(&CompiledRule) -> bool) {
        let rules = self.selector.plan.rules();
        self.count_if(unread.reason, &is_affected);
        let told =
            (0..rules.len()).filter(|&at| rules[at].set.names_topics && is_affected(&rules[at]));
        self.unreadable(told, unread);
    }

    fn count_if(&mut self, reason: UnreadReason, is_affected: impl Fn(&CompiledRule) -> bool) {
        if self
            .selector
            .plan
            .rules()
            .iter()
            .any(|rule| is_affected(rule))
        {
            self.count_unread(reason);
        }
    }

    fn one_value(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        let binding = self.selector.plan.fieldless();
        self.walk(
            &Payload::Opaque,
            binding,
            binding.rules.iter().copied(),
            bytes,
            edits,
        )
    }

    pub(super) fn walk(
        &mut self,
        payload: &Payload,
        binding: &Binding,
        told: impl IntoIterator<Item = usize>,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> Result<(), Need> {
        self.is_lone_value = true;
        self.guarded(told, edits, |enforcer, edits| {
            let start = enforcer.selector.start(binding)?;
            payload.walk(enforcer, start, bytes, edits)
        })
    }

    /// Runs a walk. If the input turns out to be malformed, undoes it and tells these rules' sets.
    pub(super) fn guarded(
        &mut self,
        rules: impl IntoIterator<Item = usize>,
        edits: &mut Edits,
        walk: impl FnOnce(&mut Self, &mut Edits) -> WalkResult,
    ) -> Result<(), Need> {
        let before = self.context.work.checkpoint();
        if let Err(stop) = walk(self, edits) {
            let unread = stop.cause()?;
            edits.clear();
            self.context.work.rewind(before);
            self.is_lone_value = false;
            self.unreadable(rules, unread);
        }
        Ok(())
    }
}

/// Whether a rule goes by names alone, which a lone string has only if it holds JSON.
fn needs_members(rule: &CompiledRule) -> bool {
    rule.path.needs_names() && !rule.path.needs_schema()
}
