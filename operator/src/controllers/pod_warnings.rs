//! Repeats the warnings about each connected pod as Events on it, where its tenant can read them.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Controllers, RETRY};
use crate::kubernetes::Kind;
use crate::replica_status::ReplicaStatus;
use crate::status::pod_events::{PodEvent, PodEvents, WARNINGS};
use crate::status::unread_warning;

/// In one pass. The rest wait for the next.
const MAX_WRITES: usize = 50;

impl Controllers {
    /// Never returns.
    pub(super) async fn publish_pod_warnings(self: Arc<Self>) {
        let mut events = PodEvents::new(&self.client, WARNINGS);
        loop {
            let current = self.pod_warnings();
            events.forget_old();
            events.withdraw_others(&current, MAX_WRITES).await;
            let mut due: Vec<_> = current.iter().filter(|it| events.is_due(it)).collect();
            // So that no namespace can keep another's waiting.
            fastrand::shuffle(&mut due);
            for event in due.into_iter().take(MAX_WRITES) {
                events.record(event).await;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    fn pod_warnings(&self) -> HashSet<PodEvent> {
        let config_maps = self.store.all(Kind::ConfigMap);
        let replicas = config_maps
            .iter()
            .filter_map(|it| ReplicaStatus::read(it, Timestamp::now()));
        let mut current = HashSet::new();
        for group in replicas.flat_map(|it| it.groups) {
            for pod in group.pods.iter().filter(|it| !it.is_empty()) {
                let unread = group.unread.contains_key(pod).then(unread_warning);
                let warnings = group.warnings.iter().cloned().chain(unread);
                current.extend(warnings.map(|warning| PodEvent {
                    namespace: group.namespace.clone(),
                    pod: pod.clone(),
                    warning,
                }));
            }
        }
        current
    }
}
