use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use topicveil_engine::Need;

use crate::lock;
use crate::wire::{TopicId, TopicRef};

/// A full cache starts again, and lookups refill it with what is in use.
const MAX_TOPICS: usize = 100_000;
const MAX_NAME_LENGTH: usize = 249;
/// The default of a broker's `message.max.bytes`.
const DEFAULT_LIMIT: usize = 1_048_588;
const KNOWN_LIMIT_LIFETIME: Duration = Duration::from_secs(30);
/// Long, because a broker logs each question that it refuses.
const GUESSED_LIMIT_LIFETIME: Duration = Duration::from_secs(3600);

/// A topic's `max.message.bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeLimit {
    pub bytes: usize,
    /// False if the broker would not say.
    pub is_known: bool,
}

impl Default for SizeLimit {
    fn default() -> Self {
        Self {
            bytes: DEFAULT_LIMIT,
            is_known: false,
        }
    }
}

#[derive(Default)]
pub struct Topics {
    /// Never stale: a topic that is made again has a new ID.
    names: Mutex<HashMap<TopicId, Arc<str>>>,
    limits: Mutex<HashMap<String, (SizeLimit, Instant)>>,
    /// What last kept a share group's records from being inspected.
    lacks: Mutex<HashMap<String, Need>>,
    /// Those of which the rules have changed some produced record.
    protected: Mutex<HashSet<String>>,
}

impl Topics {
    pub fn name(&self, topic: TopicRef) -> Option<Arc<str>> {
        match topic {
            TopicRef::Name(name) => Some(name.into()),
            TopicRef::Id(id) => lock(&self.names).get(id).cloned(),
        }
    }

    pub fn learn(&self, id: &TopicId, name: &str) {
        let mut names = lock(&self.names);
        if name.len() <= MAX_NAME_LENGTH && !names.contains_key(id) {
            if names.len() == MAX_TOPICS {
                names.clear();
            }
            names.insert(*id, name.into());
        }
    }

    pub fn lack(&self, topic: &str) -> Option<Need> {
        lock(&self.lacks).get(topic).cloned()
    }

    pub fn set_lack(&self, topic: &str, need: Option<Need>) {
        match need {
            Some(need) => lock(&self.lacks).insert(topic.into(), need),
            None => lock(&self.lacks).remove(topic),
        };
    }

    pub fn was_protected(&self, topic: &str) -> bool {
        lock(&self.protected).contains(topic)
    }

    pub fn note_protected(&self, topic: &str) {
        let mut protected = lock(&self.protected);
        if topic.len() <= MAX_NAME_LENGTH && !protected.contains(topic) {
            if protected.len() == MAX_TOPICS {
                protected.clear();
            }
            protected.insert(topic.into());
        }
    }

    /// `None` when it is time to ask.
    pub fn limit(&self, topic: &str) -> Option<SizeLimit> {
        let (limit, expiry) = *lock(&self.limits).get(topic)?;
        (Instant::now() < expiry).then_some(limit)
    }

    pub fn set_limit(&self, topic: &str, answer: Option<usize>) -> SizeLimit {
        let mut limits = lock(&self.limits);
        let earlier = limits
            .get(topic)
            .map_or(SizeLimit::default(), |(limit, _)| *limit);
        let (limit, lifetime) = match answer {
            Some(bytes) => (
                SizeLimit {
                    bytes,
                    is_known: true,
                },
                KNOWN_LIMIT_LIFETIME,
            ),
            None if earlier.is_known => (earlier, KNOWN_LIMIT_LIFETIME),
            None => (earlier, GUESSED_LIMIT_LIFETIME),
        };
        if limits.len() == MAX_TOPICS {
            limits.clear();
        }
        if topic.len() <= MAX_NAME_LENGTH {
            limits.insert(topic.into(), (limit, Instant::now() + lifetime));
        }
        limit
    }

    /// The broker found a batch of this size too large: ask again, or guess lower.
    pub fn was_exceeded(&self, topic: &str, size: usize) {
        if let Some((limit, expiry)) = lock(&self.limits).get_mut(topic) {
            if limit.is_known {
                *expiry = Instant::now();
            } else {
                limit.bytes = limit.bytes.min(size / 2);
            }
        }
    }
}
