//! What is done to one value: one in, one out.

mod encrypt;
mod mask;

pub(crate) use encrypt::{FieldHashes, seal};
pub(crate) use mask::{CompiledMask, MaskedSpan, Masking};
