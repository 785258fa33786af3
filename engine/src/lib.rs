//! Rules and bytes in, protected bytes and findings out. No I/O, no async, no clock.
//!
//! An [`Engine`] holds compiled `rules`. For each topic they become a `plan`: one automaton over
//! field names that answers for all rules at once. A walker from `formats` steps through a record's
//! bytes and the automaton together and hands each selected value to a `pass`, which reports, masks,
//! encrypts or decrypts it. Replacements are spliced in; every other byte stays as it came.
//!
//! When the engine lacks a schema or a key it returns a [`Need`]. The caller fetches that and runs
//! the same record again.

mod candidates;
mod condition;
mod crypto;
pub mod detect;
mod engine;
mod findings;
mod formats;
mod outcome;
mod pass;
mod plan;
mod processor;
mod record;
mod resources;
mod rules;
mod schema;
mod topic;

pub use candidates::SchemaCandidate;
pub use condition::{Actor, Bound, Circumstances, Filter};
pub use crypto::{Generation, GenerationId, KeyError, ReaderKey, WriterKey, WriterMaterial};
pub use engine::{Engine, RuleSet};
pub use findings::Finding;
pub use formats::avro::Layout;
pub use outcome::{Outcome, Verdict};
pub use processor::Module;
pub use record::{Header, Leaf, OwnedHeader, Record};
pub use resources::{Access, Lookup, Need, Resources};
pub use rules::{RuleError, validate};
pub use schema::{Schema, SchemaFormat, SchemaId, SchemaReference, SchemaSource};
pub use topic::TopicRules;
