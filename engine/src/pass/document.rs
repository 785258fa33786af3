//! Works out what a key or a value is, and sends it to the walker for that format.

use std::sync::Arc;

use topicveil_crds::Part;

use super::{Kind, Mode, Pass, Place, Target, Value, Walked};
use crate::crypto::Envelope;
use crate::formats::framing::{self, Frame};
use crate::formats::json::Opening;
use crate::formats::{Edits, avro, json, protobuf};
use crate::plan::{Binding, State};
use crate::rules::CompiledRule;
use crate::schema::Types;
use crate::{Lookup, Need, Schema};

const NO_FIELDS: &str = "it has no fields: it is neither JSON nor framed with a schema ID";

impl<'a> Pass<'a> {
    pub(super) fn start(&self, binding: &Binding) -> Walked<&'a State> {
        Ok(self.plan.automaton.state(binding.start?)?)
    }

    /// A long or a binary UUID can start like a schema ID or like JSON. Rules that take every value
    /// whatever it is can then take the whole key instead.
    pub(super) fn record_key(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        let before = self.checkpoint();
        self.work.was_unreadable = false;
        self.document(bytes, edits)?;
        let takes_any = |rule: &Arc<CompiledRule>| rule.is_always() && !rule.path.needs_fields();
        if self.work.was_unreadable && self.plan.rules().iter().all(takes_any) {
            edits.clear();
            self.rewind(before);
            return self.one_value(bytes, edits);
        }
        Ok(())
    }

    pub(super) fn document(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        if let Some(envelope) = Envelope::parse(bytes) {
            if self.visits_all() {
                return self.one_value(bytes, edits);
            }
            if self.is_sealed(&envelope, self.plan.enforces)? {
                return Ok(());
            }
        }
        let all_rules = 0..self.plan.rules().len();
        let frame = match framing::read(self.resources.framing(), self.part, bytes, self.headers) {
            Ok(Some(frame)) => frame,
            Ok(None) => return self.unframed(bytes, edits),
            Err(reason) => {
                self.unreadable(all_rules, reason);
                return Ok(());
            }
        };
        match self.resources.schema(&frame.id) {
            Lookup::Found(schema) => return self.framed(schema, &frame, bytes, edits),
            Lookup::Unknown => {
                // The ID is left out: it may be the start of some other binary value.
                let reason = "the registry does not know its schema ID";
                if self.mode == Mode::Survey && self.part == Part::Value {
                    self.unreadable([], reason);
                }
                self.without_fields(reason, |_| true);
                return self.one_value(bytes, edits);
            }
            Lookup::Unavailable if !self.waits(self.plan.enforces) => {
                self.unreadable(all_rules, "the schema registry is unavailable");
            }
            Lookup::Missing | Lookup::Unavailable => return Err(Need::Schema(frame.id)),
        }
        Ok(())
    }

    fn framed(
        &mut self,
        schema: &Schema,
        frame: &Frame,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> Result<(), Need> {
        let binding = self.plan.for_schema(schema);
        match &schema.types {
            Types::Invalid(reason) => {
                self.unreadable(0..self.plan.rules().len(), reason);
                return Ok(());
            }
            Types::Avro(types) if types.is_scalar() => {
                let needs_names = |rule: &CompiledRule| rule.path.needs_names();
                self.without_fields("its schema has no fields", needs_names);
            }
            _ => {}
        }
        if binding.rules.is_empty() && !self.visits_all() {
            return Ok(());
        }
        self.guarded(binding.rules.iter().copied(), edits, |pass, edits| {
            let (root, symbols) = (
                &Place::root(pass.start(&binding)?),
                binding.symbols.as_slice(),
            );
            match &schema.types {
                Types::Avro(types) => avro::walk(pass, types, symbols, frame, root, bytes, edits),
                Types::Protobuf(types) => {
                    protobuf::walk(pass, types, symbols, frame, root, bytes, edits)
                }
                Types::Json(types) => {
                    json::walk(pass, Some((types, symbols)), root, bytes, frame.body, edits)
                }
                Types::Invalid(_) => Ok(()),
            }
        })
    }

    fn unframed(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        let binding = match json::opening(bytes) {
            Opening::Object => self.plan.schemaless(),
            Opening::Array if json::is_valid(bytes) => self.plan.schemaless(),
            Opening::String if json::is_valid(bytes) => {
                self.without_fields(NO_FIELDS, |rule| rule.path.needs_names());
                self.plan.schemaless()
            }
            _ => {
                let is_binary = Value::opaque(bytes).kind == Kind::Bytes;
                if is_binary && self.mode == Mode::Survey && self.part == Part::Value {
                    self.unreadable([], NO_FIELDS);
                }
                let is_blind = |rule: &CompiledRule| is_binary && !rule.is_always();
                self.without_fields(NO_FIELDS, |rule| rule.path.needs_fields() || is_blind(rule));
                return self.one_value(bytes, edits);
            }
        };
        let rules = self.plan.rules();
        let told = (0..rules.len()).filter(|&rule| {
            rules[rule].set.names_topics || rules[rule].path.marks().next().is_none()
        });
        self.guarded(told, edits, |pass, edits| {
            if pass.mode == Mode::Survey && !json::is_valid(bytes) {
                pass.unreadable([], "it is not valid JSON");
                return pass.walk_one_value(bytes, edits);
            }
            json::walk(
                pass,
                None,
                &Place::root(pass.start(binding)?),
                bytes,
                0,
                edits,
            )
        })
    }

    /// A payload without fields is unreadable only to sets that name their topics.
    fn without_fields(&mut self, reason: &str, is_affected: impl Fn(&CompiledRule) -> bool) {
        let rules = self.plan.rules();
        let told =
            (0..rules.len()).filter(|&at| rules[at].set.names_topics && is_affected(&rules[at]));
        if !self.visits_all() {
            self.unreadable(told, reason);
        }
    }

    fn one_value(&mut self, bytes: &[u8], edits: &mut Edits) -> Result<(), Need> {
        let rules = self.plan.fieldless().rules.iter().copied();
        self.guarded(rules, edits, |pass, edits| {
            pass.walk_one_value(bytes, edits)
        })
    }

    fn walk_one_value(&mut self, bytes: &[u8], edits: &mut Edits) -> Walked {
        let place = Place::root(self.start(self.plan.fieldless())?);
        if !self.wants_text(place.state) {
            return Ok(());
        }
        let value = Value::opaque(bytes);
        if self.mode == Mode::Survey && value.kind == Kind::Bytes {
            return Ok(());
        }
        self.leaf(&place, &value, Target::verbatim(edits, 0..bytes.len()))
    }
}
