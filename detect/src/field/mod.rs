//! Judges a field by its name, its parents and siblings, its type and all its values.
//!
//! A [`Field`] reads its path once, then counts what each value looks like. It keeps no value.
//! [`judge`] weighs the fields of one topic or file together, and gives each its [`Verdict`]s.

mod by_name;
mod by_values;
mod codes;
mod fit;
mod hints;
mod label;
mod name;
mod neighbours;
mod pairs;
mod person_name;
mod profile;
#[cfg(test)]
mod tests;
mod value;
mod verdict;
mod vocabulary;
mod words;

pub use label::Label;
pub use name::{is_usual_heading, names_personal_data};
pub(crate) use pairs::{claim_whole_value, find_pairs};
pub use profile::{Field, FieldValue};
pub use value::ValueType;
pub use verdict::{Confidence, Verdict, judge};
