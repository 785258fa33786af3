//! A broker counts each record that it hands to a share group, and gives up on it after a few
//! deliveries. So a member whose records the proxy would have to hold back must acquire none.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::Cluster;
use crate::wire::{TopicId, TopicRef};

/// The topics that a connection has asked for. Later requests name only what has changed.
#[derive(Default)]
pub struct SharedTopics(BTreeSet<Arc<str>>);

impl SharedTopics {
    pub fn add(&mut self, cluster: &Cluster, ids: &[&TopicId]) {
        let names = ids
            .iter()
            .filter_map(|id| cluster.topics.name(TopicRef::Id(id)));
        self.0.extend(names);
    }

    pub async fn can_be_read(&self, cluster: &Cluster) -> bool {
        for name in &self.0 {
            let mut rules = cluster.rules(name);
            if rules.is_denied() {
                return false;
            }
            if let Some(need) = cluster.topics.lack(name) {
                if rules.enforces_fetch() && rules.is_out_of_reach(&need).await {
                    return false;
                }
                cluster.topics.set_lack(name, None);
            }
        }
        true
    }
}
