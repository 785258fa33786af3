//! What is done to one value: one in, one out.

mod date;
mod encrypt;
mod mask;
pub(crate) mod pseudonymize;

pub(crate) use encrypt::{FieldHashes, seal};
pub(crate) use mask::{CompiledMask, MaskedSpan, Masking};
