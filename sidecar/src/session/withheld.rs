//! Moves a consumer past withheld records.
//!
//! Most clients go on from the end of a batch, even an empty one. KafkaJS goes on from the last
//! record that it was given, so it asks for a withheld stretch for ever. It does step over control
//! records, so one is put at the end of the stretch. Some other clients hand control records to the
//! application, so only a client that asks for the same stretch twice gets it.

use std::sync::Mutex;

use quick_cache::unsync::Cache;

use crate::lock;
use crate::wire::MAX_ENTRIES;

/// By topic and partition: the first offset of the last response that ended in withheld records.
pub struct WithheldEnds(Mutex<Cache<(String, i32), i64>>);

impl Default for WithheldEnds {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(MAX_ENTRIES)))
    }
}

impl WithheldEnds {
    /// Notes such a response, and tells whether the one before began at the same offset.
    pub fn is_repeated(&self, topic: &str, partition: i32, first_offset: i64) -> bool {
        let (mut ends, key) = (lock(&self.0), (topic.to_owned(), partition));
        let is_repeated = ends.get(&key) == Some(&first_offset);
        ends.insert(key, first_offset);
        is_repeated
    }
}
