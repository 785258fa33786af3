//! Turns a value into an envelope that is bound to its field's name.

use foldhash::HashMap;

use crate::crypto::{FieldHash, Form, Plaintext, Sealer, WriterKey, field_hash, hashed_part};
use crate::need::Need;

const MAX_CACHED_NAMES: usize = 512;

/// Spares a SHA-256 for each envelope. A plain map, as a cache that evicts costs half as much again.
#[derive(Default)]
pub(crate) struct FieldHashes(HashMap<Box<[u8]>, FieldHash>);

impl FieldHashes {
    pub fn of(&mut self, name: &[u8]) -> FieldHash {
        let name = hashed_part(name);
        if let Some(&hash) = self.0.get(name) {
            return hash;
        }
        if self.0.len() >= MAX_CACHED_NAMES {
            self.0.clear();
        }
        *self.0.entry(name.into()).or_insert(field_hash(name))
    }
}

/// Appends an envelope to `out`. A key that fails counts as unavailable, so nothing is written.
#[inline]
pub(crate) fn seal(
    (key, key_name): (&WriterKey, &str),
    plaintext: &Plaintext,
    binding: (FieldHash, Form),
    sealer: &mut Sealer,
    out: &mut Vec<u8>,
) -> Result<(), Need> {
    let sealed = key.seal(plaintext, binding, sealer, out);
    sealed.map_err(|_| Need::WriterKey(key_name.into()))
}
