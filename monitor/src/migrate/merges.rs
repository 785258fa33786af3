//! Finds keys of one partition that the rules would make the same.
//!
//! A key that is encrypted and one that was so already become the same on purpose: that is what lets a
//! later tombstone delete an earlier record in clear. With a mask there is no telling, so that is a merge.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use topicveil_sidecar::client::StoredRecord;

use super::protect::Protected;

/// It keeps hashes, and only of the keys that change.
#[derive(Default)]
pub struct Merges {
    hashers: [RandomState; 2],
    changed: HashMap<[u64; 2], Origin>,
    has_masked: bool,
    has_unchanged: bool,
    /// The offsets of two records whose keys merge.
    pub first: Option<(i64, i64)>,
}

struct Origin {
    key: u64,
    offset: i64,
    is_masked: bool,
}

impl Merges {
    pub fn add(&mut self, original: &StoredRecord, copy: &Protected) {
        if original.key == copy.record.key {
            self.has_unchanged |= original.key.is_some();
            return;
        }
        self.has_masked |= copy.has_masked_key;
        let (hash, key) = (
            self.hash(&copy.record),
            self.hashers[0].hash_one(&original.key),
        );
        let earlier = self.changed.entry(hash).or_insert(Origin {
            key,
            offset: original.offset,
            is_masked: copy.has_masked_key,
        });
        if earlier.key != key {
            self.first.get_or_insert((earlier.offset, original.offset));
        }
    }

    /// Whether every record must also be shown to [`Self::add_again`].
    pub fn needs_second_pass(&self) -> bool {
        self.first.is_none() && self.has_masked && self.has_unchanged
    }

    pub fn add_again(&mut self, original: &StoredRecord) {
        if let Some(other) = self
            .changed
            .get(&self.hash(original))
            .filter(|it| it.is_masked)
        {
            self.first.get_or_insert((other.offset, original.offset));
        }
    }

    fn hash(&self, record: &StoredRecord) -> [u64; 2] {
        self.hashers.each_ref().map(|it| it.hash_one(&record.key))
    }
}
