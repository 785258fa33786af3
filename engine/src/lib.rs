//! Rules and bytes in, protected bytes and findings out. No I/O, no async, no clock.
//!
//! An [`Engine`] holds compiled `rules`. For each topic they become a `plan`: one automaton over
//! field names that answers for all rules at once. `framing` finds a record's schema, a walker from
//! `formats` steps through its bytes, and one of the `visitors` decides about each value that it
//! wants. Replacements are spliced in; every other byte stays as it came. A value from a file or a
//! table has no framing: its caller gives the format outright, as an [`Unframed`].
//!
//! When the engine lacks a schema or a key it returns a [`Need`]. The caller looks that up and
//! runs the same record again.

// Each group imports only from the groups above it. `tests/engine/layers.rs` holds them to that.
mod cache;
pub mod prefixes;
mod record;
mod schema;
mod unread;

mod candidates;
mod crypto;
mod regexp;
mod wasm;

mod condition;
mod need;

mod walk;

mod actions;
mod framing;

mod formats;
mod rules;

mod plan;
mod resources;

mod visitors;

mod pipeline;

pub use candidates::SchemaCandidate;
pub use condition::{Actor, Bound, ConditionContext};
pub use crypto::{DerivedKey, SecretId, SecretRef, SecretWrapper, SubjectDigest, SubjectIndex};
pub use crypto::{Generation, GenerationId, KeyError, ReaderKey, WriterKey, WriterMaterial};
pub use crypto::{PseudonymKey, PseudonymMaterial, SubjectSecret, SubjectWriter, canonical_id};
pub use crypto::{envelope_as_text, envelope_generation, envelope_starts, mentions_secret};
#[cfg(feature = "arrow")]
pub use formats::arrow::columns;
#[cfg(feature = "arrow")]
pub use formats::arrow::{Table, TableError, compact};
pub use formats::avro::{AvroField, Layout, restore_avro, widen_avro, widened_avro_fields};
pub use formats::cells::{push_cell, split_cells};
pub use formats::{Schema, Unframed};
pub use need::{Lookup, Need};
pub use pipeline::{
    CompiledRuleSet, Decoder, Effect, Engine, Filter, Outcome, RuleSet, TopicRules, Verdict,
};
pub use record::{Header, OwnedHeader, Record};
pub use resources::{Access, Resources, SubjectAccess};
pub use rules::{RuleError, validate};
pub use schema::{SchemaFormat, SchemaId, SchemaReference, SchemaSource};
pub use topicveil_detect as detect;
pub use unread::UnreadReason;
pub use visitors::survey::Leaf;
pub use visitors::{Finding, connect_payload};
pub use walk::STACK_SIZE;
pub use walk::typed::carried_type;
pub use wasm::Module;

#[deprecated(note = "use `ConditionContext`")]
pub type Circumstances = ConditionContext;
