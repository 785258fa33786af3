use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use crate::lock;
use crate::wire::TopicRef;
use crate::wire::batch::Sequence;

const MAX_REFUSED: usize = 20_000;

/// A producer's ID, a hash of the topic, and the partition.
type Key = (i64, u64, i32);

/// Holds back the batches that an idempotent producer sent after one that the proxy refused.
///
/// A broker that has no state for the producer would accept them whatever their sequence, and the
/// client could then take the refused batch for delivered.
#[derive(Default)]
pub struct RefusedBatches {
    batches: Mutex<HashMap<Key, (Sequence, Instant)>>,
}

fn key(topic: TopicRef, partition: i32, batch: Sequence) -> Key {
    (
        batch.producer,
        crc_fast::crc64_nvme(topic.as_bytes()),
        partition,
    )
}

/// Sequence numbers wrap at 2^31.
fn follows(later: i32, earlier: i32) -> bool {
    (1..1 << 30).contains(&(later.wrapping_sub(earlier) & i32::MAX))
}

impl RefusedBatches {
    /// For a batch that [`Self::admits`] let through. When full, the older half is forgotten.
    pub fn insert(&self, topic: TopicRef, partition: i32, batch: Sequence, now: Instant) {
        let mut batches = lock(&self.batches);
        if batches.len() == MAX_REFUSED {
            let mut ages: Vec<Instant> = batches.values().map(|(_, inserted)| *inserted).collect();
            let median = *ages.select_nth_unstable(MAX_REFUSED / 2).1;
            batches.retain(|_, (_, inserted)| *inserted > median);
        }
        let refused = batches
            .entry(key(topic, partition, batch))
            .or_insert((batch, now));
        if refused.0.epoch <= batch.epoch {
            *refused = (batch, now);
        }
    }

    pub fn admits(&self, topic: TopicRef, partition: i32, batch: Sequence) -> bool {
        let mut batches = lock(&self.batches);
        if batches.is_empty() {
            return true;
        }
        let key = key(topic, partition, batch);
        let Some((refused, _)) = batches.get(&key) else {
            return true;
        };
        // After raising its epoch, Java may send a new batch ahead of those it has to send again.
        if batch.epoch > refused.epoch && batch.first != 0 {
            return false;
        }
        if batch.epoch > refused.epoch || batch == *refused {
            batches.remove(&key);
            return true;
        }
        // An earlier batch is a retry, and an older epoch is for the broker to refuse.
        batch.epoch < refused.epoch || !follows(batch.first, refused.first)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TOPIC: TopicRef = TopicRef::Name("orders");

    fn batch(epoch: i16, first: i32) -> Sequence {
        Sequence {
            producer: 7,
            epoch,
            first,
        }
    }

    fn refused_at(first: i32) -> RefusedBatches {
        let refused = RefusedBatches::default();
        refused.insert(TOPIC, 0, batch(0, first), Instant::now());
        refused
    }

    #[test]
    fn only_later_batches_of_the_same_producer_and_partition_are_held_back() {
        let refused = refused_at(10);
        assert!(refused.admits(TOPIC, 0, batch(0, 5)));
        assert!(refused.admits(TOPIC, 1, batch(0, 15)));
        assert!(refused.admits(TopicRef::Name("other"), 0, batch(0, 15)));
        assert!(refused.admits(
            TOPIC,
            0,
            Sequence {
                producer: 8,
                ..batch(0, 15)
            }
        ));
        assert!(!refused.admits(TOPIC, 0, batch(0, 15)));
    }

    #[test]
    fn a_resent_sequence_or_a_new_epoch_lets_later_batches_through() {
        for resent in [batch(0, 10), batch(1, 0)] {
            let refused = refused_at(10);
            assert!(refused.admits(TOPIC, 0, resent));
            assert!(refused.admits(
                TOPIC,
                0,
                Sequence {
                    first: 15,
                    ..resent
                }
            ));
        }
    }

    #[test]
    fn a_new_epoch_must_begin_with_its_first_sequence() {
        assert!(!refused_at(0).admits(TOPIC, 0, batch(1, 2)));
    }

    #[test]
    fn a_sequence_that_has_wrapped_is_still_later() {
        assert!(!refused_at(i32::MAX - 1).admits(TOPIC, 0, batch(0, 3)));
    }

    #[test]
    fn the_newest_refusals_outlive_a_flood_of_others() {
        let refused = RefusedBatches::default();
        let start = Instant::now();
        for partition in 0..3 * MAX_REFUSED as i32 {
            let now = start + Duration::from_micros(partition as u64);
            refused.insert(TOPIC, partition, batch(0, 0), now);
        }
        assert!(lock(&refused.batches).len() <= MAX_REFUSED);
        assert!(!refused.admits(TOPIC, 3 * MAX_REFUSED as i32 - 100, batch(0, 1)));
    }
}
