//! What rules and grants would do, with no broker and no real key.
//!
//! An [`Explanation`] says which of them apply to a topic. A [`Simulation`] sends a [`Sample`]
//! through the data path that sidecars run, as a writer and then as a reader, and judges each field
//! by the bytes that come out. [`policy_test`] holds those outcomes against a file's expectations.

mod explanation;
mod fields;
mod input;
pub mod policy_test;
mod sample;
mod schema;
mod simulation;

pub use explanation::{
    Decrypter, Explanation, GrantEntry, KeyEntry, RuleEntry, RuleSetEntry, explain,
};
pub use fields::{Field, FieldOutcome};
pub use input::{InputError, read_record};
pub use sample::Sample;
pub use schema::RecordSchema;
pub use simulation::{Finding, Simulation, Stage, Verdict};
