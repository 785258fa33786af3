use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use topicveil_engine::Need;

use crate::lock;
use crate::wire::lookups::Configs;
use crate::wire::{TopicId, TopicRef};

/// A full cache starts again, and lookups refill it with what is in use.
const MAX_TOPICS: usize = 100_000;
const MAX_NAME_LENGTH: usize = 249;
/// The default of a broker's `message.max.bytes`.
const DEFAULT_LIMIT: usize = 1_048_588;
const KNOWN_LIFETIME: Duration = Duration::from_secs(30);
/// Long, because a broker logs each request that it refuses.
const GUESSED_LIFETIME: Duration = Duration::from_secs(3600);
/// Short, because until the broker answers, records are blocked that could be quarantined.
const UNKNOWN_CLEANUP_LIFETIME: Duration = Duration::from_secs(10);

/// A topic's `max.message.bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeLimit {
    pub bytes: usize,
    /// False if the broker did not give it.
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

#[derive(Clone, Copy, Default)]
pub struct TopicSettings {
    pub limit: SizeLimit,
    /// By its `cleanup.policy`. `None` if the broker did not give it.
    pub is_compacted: Option<bool>,
}

#[derive(Default)]
pub struct Topics {
    /// Never stale: a topic that is made again has a new ID.
    names: Mutex<HashMap<TopicId, Arc<str>>>,
    /// Each with the time of asking, unless it is known to be out of date.
    settings: Mutex<HashMap<String, (TopicSettings, Option<Instant>)>>,
    /// What last kept a share group's records from being inspected.
    unmet_needs: Mutex<HashMap<String, Need>>,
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

    pub fn unmet_need(&self, topic: &str) -> Option<Need> {
        lock(&self.unmet_needs).get(topic).cloned()
    }

    pub fn set_unmet_need(&self, topic: &str, need: Option<Need>) {
        match need {
            Some(need) => lock(&self.unmet_needs).insert(topic.into(), need),
            None => lock(&self.unmet_needs).remove(topic),
        };
    }

    pub fn was_protected(&self, topic: &str) -> bool {
        lock(&self.protected).contains(topic)
    }

    pub fn mark_protected(&self, topic: &str) {
        let mut protected = lock(&self.protected);
        if topic.len() <= MAX_NAME_LENGTH && !protected.contains(topic) {
            if protected.len() == MAX_TOPICS {
                protected.clear();
            }
            protected.insert(topic.into());
        }
    }

    /// `None` when it is time to ask.
    pub fn settings(&self, topic: &str, needs_cleanup_policy: bool) -> Option<TopicSettings> {
        let (settings, asked) = *lock(&self.settings).get(topic)?;
        let lifetime = match settings.is_compacted {
            None if needs_cleanup_policy => UNKNOWN_CLEANUP_LIFETIME,
            _ if settings.limit.is_known => KNOWN_LIFETIME,
            _ => GUESSED_LIFETIME,
        };
        (asked?.elapsed() < lifetime).then_some(settings)
    }

    pub fn set_settings(&self, topic: &str, answer: Configs) -> TopicSettings {
        let mut all = lock(&self.settings);
        let earlier = all.get(topic).map(|(it, _)| it.limit).unwrap_or_default();
        let known = |bytes| SizeLimit {
            bytes,
            is_known: true,
        };
        let settings = TopicSettings {
            limit: answer.max_message_bytes.map_or(earlier, known),
            is_compacted: answer.is_compacted,
        };
        if all.len() == MAX_TOPICS {
            all.clear();
        }
        if topic.len() <= MAX_NAME_LENGTH {
            all.insert(topic.into(), (settings, Some(Instant::now())));
        }
        settings
    }

    /// The broker found a batch of this size too large: ask again, or guess lower.
    pub fn lower_limit(&self, topic: &str, size: usize) {
        if let Some((TopicSettings { limit, .. }, asked)) = lock(&self.settings).get_mut(topic) {
            if limit.is_known {
                *asked = None;
            } else {
                limit.bytes = limit.bytes.min(size / 2);
            }
        }
    }
}
