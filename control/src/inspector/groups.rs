//! The consumer groups that this workload's clients have joined. A Streams application's is its ID.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use crate::lock;

/// For each connection. None is forgotten, since a topic must not change its owner back.
const MAX_GROUPS: usize = 16_384;
/// A longer one cannot begin a topic's name.
const MAX_ID_LENGTH: usize = 249;

#[derive(Default)]
pub(super) struct SeenGroups(Mutex<HashMap<String, HashSet<String>>>);

impl SeenGroups {
    pub fn add(&self, connection: &str, group: &str) {
        let mut all = lock(&self.0);
        let groups = all.entry(connection.into()).or_default();
        if group.len() <= MAX_ID_LENGTH && groups.len() < MAX_GROUPS && !groups.contains(group) {
            groups.insert(group.into());
        }
    }

    /// Those that `topic` begins with, before a hyphen.
    pub fn that_begin<'a>(&self, connection: &str, topic: &'a str) -> Vec<&'a str> {
        let all = lock(&self.0);
        let is_seen = |id: &&str| all.get(connection).is_some_and(|it| it.contains(*id));
        let beginnings = topic.match_indices('-').map(|(end, _)| &topic[..end]);
        beginnings.filter(is_seen).collect()
    }
}
