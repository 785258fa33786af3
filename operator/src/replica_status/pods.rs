//! The pods that talk to this replica, and what each has said.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use topicveil_api::{Feature, Features, Report, Unread, Workload};

use super::rate_limit::TokenBucket;
use super::reports::SharedReports;
use crate::metrics;
use crate::model::KeyTopics;

/// A pod needs one. The rest is room for streams that have died unnoticed.
const MAX_STREAMS: u32 = 16;
/// How long a pod with no stream is remembered: long enough for its token buckets to fill.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct ConnectedPods {
    state: Mutex<State>,
    reports: SharedReports,
    pub topic_use: super::topic_use::TopicUse,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct State {
    pods: HashMap<Workload, ConnectedPod>,
}

pub(super) struct ConnectedPod {
    pub streams: u32,
    pub report: Option<Arc<Report>>,
    /// Apart from the report, which could not be shared with these in it.
    pub unread: Vec<Unread>,
    pub monitor: Option<String>,
    /// What its policy needs and it does not understand.
    lacks: Features,
    /// Its grants, if it cannot open envelopes of version 2.
    pub old_grants: KeyTopics,
    /// It has asked for a schema whose registry tags it would miss.
    met_registry_tags: bool,
    requests: TokenBucket,
    schema_requests: TokenBucket,
    subject_requests: TokenBucket,
    active: Instant,
}

impl ConnectedPod {
    /// A `tag` rule is no trouble while the tags are in the schemas' own text.
    pub fn missed_features(&self) -> Features {
        let is_missed = |it: &Feature| *it != Feature::RegistryTags || self.met_registry_tags;
        self.lacks.iter().filter(is_missed).collect()
    }
}

/// Counts a pod as connected until it is dropped.
pub struct StreamGuard {
    pods: Arc<ConnectedPods>,
    workload: Workload,
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        metrics::STREAMS.dec();
        self.pods
            .state()
            .pod(&self.workload, Instant::now())
            .streams -= 1;
        self.pods.changed.notify_one();
    }
}

impl State {
    fn pod(&mut self, workload: &Workload, now: Instant) -> &mut ConnectedPod {
        let new = ConnectedPod {
            streams: 0,
            report: None,
            unread: Vec::new(),
            lacks: Features::default(),
            old_grants: KeyTopics::new(),
            met_registry_tags: false,
            monitor: None,
            requests: TokenBucket::for_requests(now),
            schema_requests: TokenBucket::for_schemas(now),
            subject_requests: TokenBucket::for_subjects(now),
            active: now,
        };
        let pod = self.pods.entry(workload.clone()).or_insert(new);
        pod.active = now;
        pod
    }
}

impl ConnectedPods {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes `cost` requests from a pod's rate limit, if it has that many left.
    pub fn admit(&self, workload: &Workload, cost: u32, now: Instant) -> bool {
        self.state().pod(workload, now).requests.take(cost, now)
    }

    /// Likewise for one look-up of a schema.
    pub fn admit_schema(&self, workload: &Workload, now: Instant) -> bool {
        self.state().pod(workload, now).schema_requests.take(1, now)
    }

    /// Likewise for one batch's people.
    pub fn admit_subjects(&self, workload: &Workload, now: Instant) -> bool {
        self.state()
            .pod(workload, now)
            .subject_requests
            .take(1, now)
    }

    /// `None` if the pod has too many streams.
    pub fn join(self: &Arc<Self>, workload: &Workload) -> Option<StreamGuard> {
        let mut state = self.state();
        let pod = state.pod(workload, Instant::now());
        if pod.streams >= MAX_STREAMS {
            return None;
        }
        pod.streams += 1;
        metrics::STREAMS.inc();
        self.changed.notify_one();
        Some(StreamGuard {
            pods: self.clone(),
            workload: workload.clone(),
        })
    }

    /// Records a pod's report. Returns whether it is of a monitor that is not known yet.
    pub fn report(&self, workload: &Workload, text: &[u8]) -> serde_json::Result<bool> {
        let (report, unread) = self.reports.parse(text)?;
        let mut state = self.state();
        let pod = state.pod(workload, Instant::now());
        // Counts that merely grow wait for the next periodic write.
        if pod.unread.len() != unread.len() {
            self.changed.notify_one();
        }
        pod.unread = unread;
        let is_of_monitor = report.findings.is_some() || !report.discoveries.is_empty();
        let needs_monitor = pod.monitor.is_none() && is_of_monitor;
        if !pod
            .report
            .as_ref()
            .is_some_and(|last| Arc::ptr_eq(last, &report))
        {
            pod.report = Some(report);
            self.changed.notify_one();
        }
        Ok(needs_monitor)
    }

    pub fn set_lacks(&self, workload: &Workload, lacks: Features) {
        let mut state = self.state();
        let pod = state.pod(workload, Instant::now());
        if std::mem::replace(&mut pod.lacks, lacks) != lacks {
            self.changed.notify_one();
        }
    }

    pub fn set_old_grants(&self, workload: &Workload, grants: KeyTopics) {
        let mut state = self.state();
        let pod = state.pod(workload, Instant::now());
        if pod.old_grants != grants {
            pod.old_grants = grants;
            self.changed.notify_one();
        }
    }

    pub fn note_registry_tags(&self, workload: &Workload) {
        let mut state = self.state();
        let pod = state.pod(workload, Instant::now());
        if !std::mem::replace(&mut pod.met_registry_tags, true) {
            self.changed.notify_one();
        }
    }

    pub fn set_monitor(&self, workload: &Workload, monitor: &str) {
        self.state().pod(workload, Instant::now()).monitor = Some(monitor.to_owned());
        self.changed.notify_one();
    }

    pub fn forget_idle(&self) {
        self.visit(|_| ());
    }

    /// Forgets the pods that have left, and shows the others to `visit`.
    pub(super) fn visit<T>(&self, visit: impl FnOnce(&HashMap<Workload, ConnectedPod>) -> T) -> T {
        let pods = &mut self.state().pods;
        pods.retain(|_, pod| pod.streams > 0 || pod.active.elapsed() < IDLE_TIMEOUT);
        self.reports.remove_unused();
        visit(pods)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn pod(namespace: &str, name: &str) -> Workload {
        Workload {
            pod: Some(name.into()),
            ..Workload::account(namespace, "app")
        }
    }

    #[test]
    fn a_pod_that_reaches_its_rate_limit_waits_and_others_do_not() {
        let (pods, start) = (ConnectedPods::default(), Instant::now());
        assert!(pods.admit(&pod("shop", "a"), 1000, start));
        assert!(!pods.admit(&pod("shop", "a"), 1, start));
        assert!(pods.admit(&pod("shop", "b"), 1, start));
        assert!(pods.admit(&pod("shop", "a"), 100, start + Duration::from_secs(1)));
    }

    #[test]
    fn a_flood_of_schema_look_ups_leaves_the_pod_its_other_requests() {
        let (pods, pod, start) = (ConnectedPods::default(), pod("shop", "a"), Instant::now());
        let admitted = |now| (0..5000).filter(|_| pods.admit_schema(&pod, now)).count();
        assert_eq!(admitted(start), 1000);
        assert!(pods.admit(&pod, 1000, start));
        assert_eq!(admitted(start + Duration::from_secs(1)), 200);
    }
}
