//! The stages that a record goes through, and what callers hold.

mod decoder;
mod effects;
mod engine;
mod filter;
mod outcome;
mod processors;
mod quarantine;
mod streams;
mod topic;
mod unframed;

pub use decoder::Decoder;
pub use effects::Effect;
pub use engine::{CompiledRuleSet, Engine, RuleSet};
pub use filter::Filter;
pub use outcome::{Outcome, Verdict};
pub use topic::TopicRules;
