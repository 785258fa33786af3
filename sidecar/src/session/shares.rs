//! A broker counts each record that it hands to a share group, and gives up on it after a few
//! deliveries. So a member whose records the proxy would have to hold back must acquire none.

use std::collections::BTreeSet;

use crate::cluster::Cluster;
use crate::wire::fetch::{PartitionId, SessionChange};
use crate::wire::{MAX_ENTRIES, TopicRef, WireError};

/// The partitions that a connection has asked for. Later requests name only what has changed.
#[derive(Default)]
pub struct ShareSession(BTreeSet<PartitionId>);

/// What keeps a member from reading.
#[derive(Default)]
pub struct Obstacles {
    /// One partition of each topic that it is denied.
    pub denied: Vec<PartitionId>,
    lacks_schema_or_key: bool,
}

impl Obstacles {
    pub fn any(&self) -> bool {
        self.lacks_schema_or_key || !self.denied.is_empty()
    }
}

impl ShareSession {
    pub fn apply(&mut self, change: &SessionChange) -> Result<(), WireError> {
        if change.is_new {
            self.0.clear();
        }
        self.0.extend(&change.added);
        for partition in &change.forgotten {
            self.0.remove(partition);
        }
        if self.0.len() > MAX_ENTRIES {
            return Err(WireError::TooMany);
        }
        Ok(())
    }

    pub async fn obstacles(&self, cluster: &Cluster) -> Obstacles {
        let mut one_of_each_topic: Vec<_> = self.0.iter().copied().collect();
        one_of_each_topic.dedup_by_key(|(topic, _)| *topic);
        let mut obstacles = Obstacles::default();
        for partition in one_of_each_topic {
            let Some(name) = cluster.topics.name(TopicRef::Id(&partition.0)) else {
                continue;
            };
            let mut policy = cluster.policy(&name);
            if policy.is_denied() {
                policy.count(Default::default());
                obstacles.denied.push(partition);
            } else if let Some(need) = cluster.topics.unmet_need(&name) {
                if policy.enforces_fetch() && policy.is_out_of_reach(&need).await {
                    obstacles.lacks_schema_or_key = true;
                    break;
                }
                cluster.topics.set_unmet_need(&name, None);
            }
        }
        obstacles
    }
}
