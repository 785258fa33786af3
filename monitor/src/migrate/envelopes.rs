//! Finds envelopes in a record's bytes, whatever its encoding and whoever's key made them.

use std::collections::HashSet;

use memchr::memmem;
use topicveil_sidecar::client::StoredRecord;

/// Of an envelope's first bytes, enough to know it again. None is shorter.
const START_LENGTH: usize = 29;

/// The start of each.
pub fn envelopes(record: &StoredRecord) -> impl Iterator<Item = &[u8]> {
    let headers = record.headers.iter().map(|it| &it.value);
    let parts = [&record.value, &record.key].into_iter().chain(headers);
    parts.flatten().flat_map(|part| {
        let starts =
            memmem::find_iter(part, b"tv1").filter_map(|at| part.get(at..at + START_LENGTH));
        starts.filter(|it| is_start(it))
    })
}

/// The flags come first, and only their last two bits are used.
fn is_start(bytes: &[u8]) -> bool {
    let is_base64url = |it: &u8| it.is_ascii_alphanumeric() || b"-_".contains(it);
    match &bytes[3..] {
        [0, 0..=3, ..] => true,
        [b':', b'A', rest @ ..] => rest.iter().all(is_base64url),
        _ => false,
    }
}

/// Whether an envelope in the original was taken for plaintext, as one of an unknown key is.
pub fn replaces_envelope(original: &StoredRecord, copy: &StoredRecord) -> bool {
    let mut before = envelopes(original).peekable();
    before.peek().is_some() && {
        let after: HashSet<_> = envelopes(copy).collect();
        before.any(|it| !after.contains(it))
    }
}
