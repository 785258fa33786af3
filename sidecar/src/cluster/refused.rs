use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::progress::Key;
use crate::lock;
use crate::wire::batch::{Sequence, distance};
use crate::wire::{TopicRef, code};

const MAX_REFUSED: usize = 20_000;
/// A client that has not sent a refused batch again for so long has given up on it.
const RETRY_TIME: Duration = Duration::from_secs(30);

struct Refused {
    batch: Sequence,
    /// What the batches behind it are told.
    error: i16,
    at: Instant,
}

/// Holds back the batches that an idempotent producer sent after one that the proxy refused.
///
/// A broker that has no state for the producer would accept them whatever their sequence, and the
/// client could then take the refused batch for delivered.
#[derive(Default)]
pub struct RefusedBatches {
    batches: Mutex<HashMap<Key, Refused>>,
}

fn key(topic: TopicRef, partition: i32, batch: Sequence) -> Key {
    (
        batch.producer,
        crc_fast::crc64_nvme(topic.as_bytes()),
        partition,
    )
}

impl RefusedBatches {
    /// For a batch that [`Self::hold`] let through. When full, the older half is forgotten.
    pub fn insert(
        &self,
        topic: TopicRef,
        partition: i32,
        batch: Sequence,
        error: i16,
        at: Instant,
    ) {
        // librdkafka answers "out of order" by renumbering all that is unanswered, and so would write
        // again whatever an earlier attempt has stored.
        let error = match code::is_retriable(error) {
            true => error,
            false => code::OUT_OF_ORDER_SEQUENCE_NUMBER,
        };
        let (mut batches, key) = (lock(&self.batches), key(topic, partition, batch));
        if batches.len() == MAX_REFUSED {
            let mut ages: Vec<Instant> = batches.values().map(|it| it.at).collect();
            let median = *ages.select_nth_unstable(MAX_REFUSED / 2).1;
            batches.retain(|_, it| it.at > median);
        }
        if batches
            .get(&key)
            .is_none_or(|it| it.batch.epoch <= batch.epoch)
        {
            batches.insert(key, Refused { batch, error, at });
        }
    }

    /// The error for a batch that must be held back. `is_stored_from` tells whether all is stored from a
    /// number up to this batch: a connection that its client has left may refuse what a retry has stored.
    pub fn hold(
        &self,
        topic: TopicRef,
        partition: i32,
        batch: Sequence,
        now: Instant,
        is_stored_from: impl FnOnce(i32) -> bool,
    ) -> Option<i16> {
        let mut batches = lock(&self.batches);
        if batches.is_empty() {
            return None;
        }
        let key = key(topic, partition, batch);
        let &Refused {
            batch: refused,
            mut error,
            at,
        } = batches.get(&key)?;
        if now > at + RETRY_TIME {
            error = code::OUT_OF_ORDER_SEQUENCE_NUMBER;
        }
        // After raising its epoch, Java may send a new batch ahead of those it has to send again.
        if batch.epoch > refused.epoch && batch.first != 0 {
            return Some(code::OUT_OF_ORDER_SEQUENCE_NUMBER);
        }
        // An earlier batch is a retry, and an older epoch is for the broker to refuse.
        let is_behind = batch.epoch == refused.epoch && distance(refused.first, batch.first) > 0;
        if batch.epoch > refused.epoch
            || batch == refused
            || (is_behind && is_stored_from(refused.first))
        {
            batches.remove(&key);
            return None;
        }
        is_behind.then_some(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: TopicRef = TopicRef::Name("orders");

    fn batch(epoch: i16, first: i32) -> Sequence {
        Sequence {
            producer: 7,
            epoch,
            first,
        }
    }

    impl RefusedBatches {
        fn admits(&self, topic: TopicRef, partition: i32, batch: Sequence) -> bool {
            self.hold(topic, partition, batch, Instant::now(), |_| false)
                .is_none()
        }
    }

    fn refused_at(first: i32) -> RefusedBatches {
        let refused = RefusedBatches::default();
        refused.insert(
            TOPIC,
            0,
            batch(0, first),
            code::INVALID_RECORD,
            Instant::now(),
        );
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
    fn a_batch_behind_one_that_is_never_sent_again_is_not_retried_for_ever() {
        let (refused, now) = (RefusedBatches::default(), Instant::now());
        refused.insert(TOPIC, 0, batch(0, 10), code::REQUEST_TIMED_OUT, now);
        let error = |now| refused.hold(TOPIC, 0, batch(0, 15), now, |_| false);
        assert_eq!(error(now), Some(code::REQUEST_TIMED_OUT));
        assert_eq!(
            error(now + 2 * RETRY_TIME),
            Some(code::OUT_OF_ORDER_SEQUENCE_NUMBER)
        );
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
            refused.insert(TOPIC, partition, batch(0, 0), code::INVALID_RECORD, now);
        }
        assert!(lock(&refused.batches).len() <= MAX_REFUSED);
        assert!(!refused.admits(TOPIC, 3 * MAX_REFUSED as i32 - 100, batch(0, 1)));
    }
}
