use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use topicveil_rules::Direction;

use crate::lock;

/// At least so many of the latest batches are remembered.
const MAX_BATCHES: usize = 16_384;

/// The batches whose unread records have been counted. A producer that missed its answer sends a
/// batch again, and a consumer gets one again whenever it resumes in the middle of it.
#[derive(Default)]
pub struct CountedBatches {
    /// The newer half, and the older. A cache that favours entries in use would keep too few of
    /// the latest, since most batches are seen only once.
    batches: Mutex<[HashSet<u64>; 2]>,
}

/// A batch in a log. The fingerprint tells apart those of a topic that was made again.
#[derive(Debug, Hash, PartialEq, Eq)]
pub struct StoredBatch<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub base_offset: i64,
    pub fingerprint: u64,
}

impl CountedBatches {
    pub fn is_new(&self, direction: Direction, batch: &StoredBatch) -> bool {
        let mut hasher = DefaultHasher::new();
        (direction == Direction::Fetch, batch).hash(&mut hasher);
        let hash = hasher.finish();
        let [newer, older] = &mut *lock(&self.batches);
        if newer.len() == MAX_BATCHES {
            *older = std::mem::take(newer);
        }
        newer.insert(hash) && !older.contains(&hash)
    }
}
