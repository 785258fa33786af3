use std::sync::Mutex;
use std::time::{Duration, Instant};

use quick_cache::unsync::Cache;

use crate::lock;

const MAX_CLIENTS: usize = 4096;
const MAX_ID_LENGTH: usize = 512;
/// Longer than the time between two heartbeats.
const AMBIGUOUS_FOR: Duration = Duration::from_secs(60);

/// Which group each client ID belongs to. Group requests and fetches travel on different
/// connections, and the client's ID is all that they have in common.
pub struct Groups {
    members: Mutex<Cache<Vec<u8>, Member>>,
}

impl Default for Groups {
    fn default() -> Self {
        Self {
            members: Mutex::new(Cache::new(MAX_CLIENTS)),
        }
    }
}

struct Member {
    group: String,
    seen: Instant,
    /// Consumers of two groups share this client ID, as those left at the default do.
    ambiguous_until: Option<Instant>,
}

impl Groups {
    pub fn learn(&self, client_id: &[u8], group: &str, now: Instant) {
        if client_id.len().max(group.len()) > MAX_ID_LENGTH {
            return;
        }
        let mut members = lock(&self.members);
        if let Some(mut member) = members.get_mut(client_id) {
            if member.group != group {
                member.group = group.into();
                member.ambiguous_until = Some(member.seen + AMBIGUOUS_FOR);
            }
            member.seen = now;
            return;
        }
        let member = Member {
            group: group.into(),
            seen: now,
            ambiguous_until: None,
        };
        members.insert(client_id.into(), member);
    }

    pub fn of(&self, client_id: &[u8], now: Instant) -> Option<String> {
        let members = lock(&self.members);
        let member = members.get(client_id)?;
        member
            .ambiguous_until
            .is_none_or(|until| until < now)
            .then(|| member.group.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_id_that_two_groups_use_names_neither_until_one_is_gone() {
        let (groups, now) = (Groups::default(), Instant::now());
        groups.learn(b"rdkafka", "billing", now);
        assert_eq!(groups.of(b"rdkafka", now).as_deref(), Some("billing"));
        groups.learn(b"rdkafka", "audit", now);
        assert_eq!(groups.of(b"rdkafka", now), None);
        assert_eq!(
            groups.of(b"rdkafka", now + 2 * AMBIGUOUS_FOR).as_deref(),
            Some("audit")
        );
    }
}
