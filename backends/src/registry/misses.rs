//! Whether asking again is worth a wait.
//!
//! A replica may not have a schema yet, so a miss is asked for again. But plain numbers and other
//! binary values can start like an ID, in any quantity. A subject whose waits keep coming to
//! nothing is taken to hold such values, and only the IDs that could be new get a wait there.

use std::collections::BTreeSet;
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use quick_cache::unsync::Cache;
use tokio::time::Instant;
use topicveil_engine::SchemaId;

use super::SchemaLookup;

pub(super) const MAX_FRUITLESS_WAITS: u32 = 8;
const HISTORY_LIFETIME: Duration = Duration::from_secs(600);
/// Registries count upwards, so a new ID is close to one that exists.
const NEAR: u64 = 16;
/// How long an ID that could be new, and was not, gets no second wait.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(60);
const MAX_ENTRIES: usize = 65_536;
pub(super) const LOOK_ALIKES_PER_SECOND: u32 = 250;
/// The time's worth of look-alikes that may be asked for at once.
const BURST: Duration = Duration::from_secs(4);
const MAX_QUEUE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Approach {
    /// Ask, and ask again after a miss.
    Retry,
    /// Ask once, in turn.
    Once,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Miss {
    Unknown(Discriminant<SchemaId>),
    Fallback,
}

pub(super) struct MissHistory {
    /// By subject: how many waits changed nothing, and when it last had such a miss.
    history: Cache<(Option<String>, Miss), (u32, Instant)>,
    existing: BTreeSet<u64>,
    unknown: Cache<SchemaLookup, ()>,
    unknown_since: Instant,
    /// When the look-alikes so far would have been asked for at the steady rate.
    busy_until: Instant,
}

impl MissHistory {
    pub fn new(now: Instant) -> Self {
        Self {
            history: Cache::new(MAX_ENTRIES),
            existing: BTreeSet::new(),
            unknown: Cache::new(MAX_ENTRIES),
            unknown_since: now,
            busy_until: now,
        }
    }

    pub fn approach(&self, lookup: &SchemaLookup, now: Instant) -> Approach {
        if !self.is_usual(lookup, Miss::Unknown(discriminant(&lookup.id)), now) {
            return Approach::Retry;
        }
        let was_unknown =
            now < self.unknown_since + UNKNOWN_LIFETIME && self.unknown.get(lookup).is_some();
        if self.could_be_new(&lookup.id) && !was_unknown {
            Approach::Retry
        } else {
            Approach::Once
        }
    }

    /// Whether this subject's schemas are registered under other names, as a mirror's are.
    pub fn expects_fallback(&self, lookup: &SchemaLookup, now: Instant) -> bool {
        self.is_usual(lookup, Miss::Fallback, now)
    }

    /// How long a look-alike waits for its turn; `None` if too many are waiting.
    pub fn take_turn(&mut self, now: Instant) -> Option<Duration> {
        let start = self.busy_until.max(now);
        let wait = (start - now).saturating_sub(BURST);
        (wait <= MAX_QUEUE).then(|| {
            self.busy_until = start + Duration::from_secs(1) / LOOK_ALIKES_PER_SECOND;
            wait
        })
    }

    pub fn note_found(&mut self, lookup: &SchemaLookup, is_fallback: bool, now: Instant) {
        if self.existing.len() >= MAX_ENTRIES {
            self.existing.pop_first();
        }
        self.existing.extend(number(&lookup.id));
        self.unknown.remove(lookup);
        if is_fallback {
            self.count(lookup, Miss::Fallback, now);
        }
    }

    pub fn note_unknown(&mut self, lookup: &SchemaLookup, now: Instant) {
        if now >= self.unknown_since + UNKNOWN_LIFETIME {
            self.unknown.clear();
            self.unknown_since = now;
        }
        if self.could_be_new(&lookup.id) {
            self.unknown.insert(lookup.clone(), ());
        }
        self.count(lookup, Miss::Unknown(discriminant(&lookup.id)), now);
    }

    fn count(&mut self, lookup: &SchemaLookup, miss: Miss, now: Instant) {
        let key = (lookup.subject.clone(), miss);
        let history = self.history.get(&key);
        let recent = history.filter(|(_, last)| now < *last + HISTORY_LIFETIME);
        let count = recent.map_or(0, |&(count, _)| count).saturating_add(1);
        self.history.insert(key, (count, now));
    }

    fn is_usual(&self, lookup: &SchemaLookup, miss: Miss, now: Instant) -> bool {
        let history = self.history.get(&(lookup.subject.clone(), miss));
        history.is_some_and(|&(count, last)| {
            count >= MAX_FRUITLESS_WAITS && now < last + HISTORY_LIFETIME
        })
    }

    fn could_be_new(&self, id: &SchemaId) -> bool {
        number(id).is_some_and(|number| {
            let around = number.saturating_sub(NEAR)..=number.saturating_add(NEAR);
            number <= NEAR || self.existing.range(around).next().is_some()
        })
    }
}

fn number(id: &SchemaId) -> Option<u64> {
    match *id {
        SchemaId::Id(number) => Some(number.into()),
        SchemaId::ApicurioGlobal(number) | SchemaId::ApicurioContent(number) => Some(number),
        SchemaId::Guid(_) | SchemaId::Glue(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(subject: &str, id: u32) -> SchemaLookup {
        SchemaLookup {
            id: SchemaId::Id(id),
            subject: Some(subject.into()),
        }
    }

    #[test]
    fn a_subject_of_look_alikes_waits_only_for_ids_that_could_be_new() {
        let now = Instant::now();
        let mut misses = MissHistory::new(now);
        misses.note_found(&lookup("orders-value", 500), false, now);
        for id in 9000..9000 + MAX_FRUITLESS_WAITS {
            let longs = lookup("longs-value", id);
            assert_eq!(misses.approach(&longs, now), Approach::Retry);
            misses.note_unknown(&longs, now);
        }
        misses.note_unknown(&lookup("longs-value", 502), now);
        for (subject, id, after, approach) in [
            ("longs-value", 7777, Duration::ZERO, Approach::Once),
            ("longs-value", 502, Duration::ZERO, Approach::Once),
            ("longs-value", 502, UNKNOWN_LIFETIME, Approach::Retry),
            ("longs-value", 7777, HISTORY_LIFETIME, Approach::Retry),
            ("longs-value", 501, Duration::ZERO, Approach::Retry),
            ("longs-value", 1, Duration::ZERO, Approach::Retry),
            ("orders-value", 9000, Duration::ZERO, Approach::Retry),
        ] {
            let got = misses.approach(&lookup(subject, id), now + after);
            assert_eq!(got, approach, "{subject} {id} after {after:?}");
        }
    }

    #[test]
    fn a_subject_in_use_keeps_its_history_through_a_flood_of_others() {
        let now = Instant::now();
        let mut misses = MissHistory::new(now);
        let longs = lookup("longs-value", 9000);
        (0..MAX_FRUITLESS_WAITS).for_each(|_| misses.note_unknown(&longs, now));
        for other in 0..MAX_ENTRIES + 1000 {
            misses.note_unknown(&lookup(&other.to_string(), 9000), now);
            if other % 1000 == 0 {
                assert_eq!(misses.approach(&longs, now), Approach::Once, "{other}");
            }
        }
        assert!(misses.history.len() <= MAX_ENTRIES);
    }

    #[test]
    fn look_alikes_get_a_burst_then_a_queue_then_a_refusal() {
        let now = Instant::now();
        let mut misses = MissHistory::new(now);
        let waits: Vec<_> = std::iter::from_fn(|| misses.take_turn(now)).collect();
        assert_eq!(waits.iter().filter(|it| it.is_zero()).count(), 1001);
        assert_eq!((waits.len(), waits.last()), (1501, Some(&MAX_QUEUE)));
        let later = now + Duration::from_secs(1);
        assert_eq!(std::iter::from_fn(|| misses.take_turn(later)).count(), 250);
    }
}
