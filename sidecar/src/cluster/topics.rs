use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use quick_cache::{sync, unsync};
use topicveil_engine::Need;

use crate::lock;
use crate::wire::lookups::Configs;
use crate::wire::{TopicId, TopicRef};

/// In each cache.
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

pub struct Topics {
    /// Never stale: a topic that is made again has a new ID.
    names: sync::Cache<TopicId, Arc<str>>,
    /// Each with the time of asking, unless it is known to be out of date.
    settings: Mutex<unsync::Cache<String, (TopicSettings, Option<Instant>)>>,
    /// What last kept a share group's records from being inspected.
    unmet_needs: Mutex<HashMap<String, Need>>,
    /// Those of which the rules have changed some produced record.
    protected: sync::Cache<String, ()>,
}

impl Default for Topics {
    fn default() -> Self {
        Self {
            names: sync::Cache::new(MAX_TOPICS),
            settings: Mutex::new(unsync::Cache::new(MAX_TOPICS)),
            unmet_needs: Mutex::default(),
            protected: sync::Cache::new(MAX_TOPICS),
        }
    }
}

impl Topics {
    pub fn name(&self, topic: TopicRef) -> Option<Arc<str>> {
        match topic {
            TopicRef::Name(name) => Some(name.into()),
            TopicRef::Id(id) => self.names.get(id),
        }
    }

    pub fn learn(&self, id: &TopicId, name: &str) {
        if name.len() <= MAX_NAME_LENGTH && !self.names.contains_key(id) {
            self.names.insert(*id, name.into());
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
        self.protected.get(topic).is_some()
    }

    pub fn mark_protected(&self, topic: &str) {
        if topic.len() <= MAX_NAME_LENGTH && !self.was_protected(topic) {
            self.protected.insert(topic.into(), ());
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
        if topic.len() <= MAX_NAME_LENGTH {
            all.insert(topic.into(), (settings, Some(Instant::now())));
        }
        settings
    }

    /// The broker found a batch of this size too large: ask again, or guess lower.
    pub fn lower_limit(&self, topic: &str, size: usize) {
        if let Some(mut entry) = lock(&self.settings).get_mut(topic) {
            let (TopicSettings { limit, .. }, asked) = &mut *entry;
            if limit.is_known {
                *asked = None;
            } else {
                limit.bytes = limit.bytes.min(size / 2);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_use_outlives_a_flood_of_others() {
        let (topics, used) = (Topics::default(), [0xff; 16]);
        topics.learn(&used, "orders");
        for other in 0..2 * MAX_TOPICS as u128 {
            topics.learn(&other.to_be_bytes(), "other");
            assert!(topics.name(TopicRef::Id(&used)).is_some());
        }
        assert!(topics.names.len() <= MAX_TOPICS + topics.names.num_shards());
    }

    #[test]
    fn a_refused_size_expires_a_known_limit_and_lowers_a_guess() {
        let topics = Topics::default();
        let known = Configs {
            max_message_bytes: Some(9000),
            is_compacted: None,
        };
        topics.set_settings("known", known);
        topics.set_settings("guessed", Configs::default());
        topics.lower_limit("known", 8000);
        topics.lower_limit("guessed", 8000);
        assert!(topics.settings("known", false).is_none());
        assert_eq!(topics.settings("guessed", false).unwrap().limit.bytes, 4000);
    }
}
