//! The topics that each pod writes and reads, and the warnings that follow from them. Only the
//! operator can give these, since a sidecar knows no rule or grant but its own.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use topicveil_api::{AuditKind, Usage, Warning, Workload};
use topicveil_rules::check_topic_name;

use super::topic_warnings::{Coverage, Writers, missing_purpose};
use super::{PodGroup, ReplicaStatus};
use crate::kubernetes::Kind;
use crate::model::Model;
use crate::store::Store;

/// Of one pod, in each direction.
const MAX_TOPICS: usize = 500;
/// Of the names in [`ReplicaStatus::writers`].
const MAX_WRITERS_BYTES: usize = 64 << 10;
/// How long a pod that is not connected is remembered.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct TopicUse(Mutex<HashMap<Workload, PodUse>>);

#[derive(Clone)]
struct PodUse {
    purpose: Option<String>,
    written: BTreeSet<String>,
    read: BTreeSet<String>,
    /// It may not read these at all.
    refused: BTreeSet<String>,
    seen: Instant,
}

impl TopicUse {
    fn pods(&self) -> MutexGuard<'_, HashMap<Workload, PodUse>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, workload: &Workload, purpose: Option<&str>, usage: &[Usage]) {
        if usage.is_empty() {
            return;
        }
        let mut pods = self.pods();
        let pod = pods.entry(workload.clone()).or_insert_with(|| PodUse {
            purpose: None,
            written: BTreeSet::new(),
            read: BTreeSet::new(),
            refused: BTreeSet::new(),
            seen: Instant::now(),
        });
        (pod.purpose, pod.seen) = (purpose.map(str::to_owned), Instant::now());
        for usage in usage {
            let is_refused = usage.access == Some(AuditKind::TopicRefused);
            if usage.counts.read > 0 && !is_refused {
                pod.refused.remove(&usage.topic);
            }
            for (topics, is_used) in [
                (&mut pod.written, usage.counts.written > 0),
                (&mut pod.read, usage.counts.read > 0),
                (&mut pod.refused, is_refused),
            ] {
                if is_used
                    && topics.len() < MAX_TOPICS
                    && check_topic_name("", &usage.topic).is_ok()
                {
                    topics.insert(usage.topic.clone());
                }
            }
        }
    }

    /// Pods with such warnings leave their group for one of their own.
    pub(super) fn add_warnings(&self, status: &mut ReplicaStatus, model: &Model, store: &Store) {
        let labels = &|namespace: &str| store.namespace_labels(namespace).unwrap_or_default();
        let config_maps = store.all(Kind::ConfigMap);
        let replicas = config_maps
            .iter()
            .filter_map(|it| ReplicaStatus::read(it, Timestamp::now()));
        let pods = self.current(status);
        let mut writers = Writers::new();
        for (topic, namespaces) in replicas.flat_map(|it| it.writers) {
            writers.entry(topic).or_default().extend(namespaces);
        }
        let mut coverage = Coverage::new(model, labels, &writers);
        let (mut warnings, mut room) = (HashMap::new(), MAX_WRITERS_BYTES);
        for (workload, pod) in &pods {
            let namespace = &workload.namespace;
            if coverage.has_rules_for_all_topics(namespace) {
                for topic in &pod.written {
                    let known = status.writers.get(topic);
                    if known.is_none_or(|it| !it.contains(namespace))
                        && let Some(left) = room.checked_sub(topic.len() + namespace.len())
                    {
                        room = left;
                        let writers = status.writers.entry(topic.clone()).or_default();
                        writers.insert(namespace.clone());
                    }
                }
            }
            let purpose = pod.purpose.as_deref();
            let found: Vec<_> = [
                coverage.protected_elsewhere(namespace, &pod.written),
                missing_purpose(model, workload, purpose, &pod.read, &pod.refused),
            ]
            .into_iter()
            .flatten()
            .collect();
            if let Some(name) = workload.pod.as_deref().filter(|_| !found.is_empty()) {
                warnings.insert((namespace.as_str(), name), found);
            }
        }
        let groups = std::mem::take(&mut status.groups).into_iter();
        status.groups = groups.flat_map(|it| split(it, &warnings)).collect();
    }

    /// Forgets the pods that have left. The rest are in order, so that the status is stable.
    fn current(&self, status: &ReplicaStatus) -> BTreeMap<Workload, PodUse> {
        let groups = status.groups.iter();
        let connected: HashSet<(&str, &str)> = groups
            .flat_map(|group| group.pods.iter().map(|pod| (&*group.namespace, &**pod)))
            .collect();
        let mut pods = self.pods();
        pods.retain(|workload, pod| {
            let name = workload.pod.as_deref().unwrap_or_default();
            if connected.contains(&(&workload.namespace, name)) {
                pod.seen = Instant::now();
            }
            pod.seen.elapsed() < IDLE_TIMEOUT
        });
        pods.iter().map(|(a, b)| (a.clone(), b.clone())).collect()
    }
}

fn split(mut group: PodGroup, warnings: &HashMap<(&str, &str), Vec<Warning>>) -> Vec<PodGroup> {
    let namespace = group.namespace.clone();
    let of_pod = |pod: &str| warnings.get(&(&*namespace, pod)).cloned();
    if group.pods.iter().all(|pod| of_pod(pod).is_none()) {
        return vec![group];
    }
    let (pods, mut unread) = (
        std::mem::take(&mut group.pods),
        std::mem::take(&mut group.unread),
    );
    let mut parts = BTreeMap::new();
    for pod in pods {
        let part = parts.entry(of_pod(&pod)).or_insert_with_key(|more| {
            let mut part = group.clone();
            part.warnings.extend(more.iter().flatten().cloned());
            part
        });
        part.unread.extend(unread.remove_entry(&pod));
        part.pods.push(pod);
    }
    parts.into_values().collect()
}
