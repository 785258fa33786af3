//! Finds envelopes in a record's bytes, whatever its encoding and whoever's key made them.

use std::collections::HashSet;

use topicveil_engine::envelope_starts;
use topicveil_sidecar::client::StoredRecord;

/// The start of each.
pub fn envelopes(record: &StoredRecord) -> impl Iterator<Item = &[u8]> {
    let headers = record.headers.iter().map(|it| &it.value);
    let parts = [&record.value, &record.key].into_iter().chain(headers);
    parts.flatten().flat_map(|part| envelope_starts(part))
}

/// Whether an envelope in the original was taken for plaintext, as one of an unknown key is.
pub fn replaces_envelope(original: &StoredRecord, copy: &StoredRecord) -> bool {
    let mut before = envelopes(original).peekable();
    before.peek().is_some() && {
        let after: HashSet<_> = envelopes(copy).collect();
        before.any(|it| !after.contains(it))
    }
}
