use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use quick_cache::sync;
use topicveil_engine::Need;

use super::{MAX_NAME_LENGTH, MAX_TOPICS};
use crate::lock;
use crate::wire::{TopicId, TopicRef};

pub struct Topics {
    /// Never stale: a topic that is made again has a new ID.
    names: sync::Cache<TopicId, Arc<str>>,
    /// The newest that has been seen for each name.
    ids: sync::Cache<String, TopicId>,
    /// What last kept a share group's records from being inspected.
    unmet_needs: Mutex<HashMap<String, Need>>,
    /// Those of which the rules have changed some produced record.
    protected: sync::Cache<String, ()>,
}

impl Default for Topics {
    fn default() -> Self {
        Self {
            names: sync::Cache::new(MAX_TOPICS),
            ids: sync::Cache::new(MAX_TOPICS),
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

    pub fn id(&self, topic: TopicRef) -> Option<TopicId> {
        match topic {
            TopicRef::Name(name) => self.ids.get(name),
            TopicRef::Id(id) => Some(*id),
        }
    }

    pub fn learn(&self, id: Option<&TopicId>, name: &str) {
        if let Some(id) = id
            && name.len() <= MAX_NAME_LENGTH
            && !self.names.contains_key(id)
        {
            self.names.insert(*id, name.into());
            self.ids.insert(name.into(), *id);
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_use_outlives_a_flood_of_others() {
        let (topics, used) = (Topics::default(), [0xff; 16]);
        topics.learn(Some(&used), "orders");
        for other in 0..2 * MAX_TOPICS as u128 {
            topics.learn(Some(&other.to_be_bytes()), "other");
            assert!(topics.name(TopicRef::Id(&used)).is_some());
        }
        assert!(topics.names.len() <= MAX_TOPICS + topics.names.num_shards());
    }
}
