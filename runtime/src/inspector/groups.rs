//! The consumer groups that this workload's clients have joined. A Streams application's is its ID.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::lock;

/// For each connection. None is forgotten, since a topic must not change its owner back.
const MAX_GROUPS: usize = 16_384;
/// A longer one cannot begin a topic's name.
const MAX_ID_LENGTH: usize = 249;

/// Streams names its consumers `<client.id>-StreamThread-<n>-consumer`, whatever its settings say.
const STREAMS_CLIENT: &[u8] = b"-StreamThread-";

/// Any group may be named in advice. Only one of Streams can own a topic: if a plain consumer's
/// group `orders-eu` could, it would leave the store `eu-totals` of `orders` in clear.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GroupKind {
    Any,
    Streams,
}

#[derive(Default)]
pub(super) struct SeenGroups(Mutex<HashMap<String, HashMap<String, GroupKind>>>);

impl SeenGroups {
    pub fn add(&self, connection: &str, group: &str, client_id: &[u8]) {
        let mut pieces = client_id.windows(STREAMS_CLIENT.len());
        let kind = match pieces.any(|it| it == STREAMS_CLIENT) {
            true => GroupKind::Streams,
            false => GroupKind::Any,
        };
        let mut all = lock(&self.0);
        let groups = all.entry(connection.into()).or_default();
        if let Some(known) = groups.get_mut(group) {
            *known = kind.max(*known);
        } else if group.len() <= MAX_ID_LENGTH && groups.len() < MAX_GROUPS {
            groups.insert(group.into(), kind);
        }
    }

    /// Those that `topic` begins with, before a hyphen.
    pub fn that_begin<'a>(
        &self,
        connection: &str,
        topic: &'a str,
        at_least: GroupKind,
    ) -> Vec<&'a str> {
        let all = lock(&self.0);
        let is_seen = |id: &&str| all.get(connection).and_then(|it| it.get(*id)) >= Some(&at_least);
        let beginnings = topic.match_indices('-').map(|(end, _)| &topic[..end]);
        beginnings.filter(is_seen).collect()
    }
}
