use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use tokio::sync::Notify;
use topicveil_api::{Feature, Features, Report, Unread, Workload};

use super::{PodGroup, ReplicaStatus, RuleSetHolders, unread};
use crate::metrics;
use crate::model::{Labels, Model, too_old};

/// Each pod may make this many requests at once, and `REQUESTS_PER_SECOND` from then on.
const REQUEST_BURST: f64 = 1000.0;
const REQUESTS_PER_SECOND: f64 = 100.0;
/// As many as a sidecar allows itself. They have an allowance apart, since records that name unknown
/// schemas use any amount, and must not keep their pod from its keys or from sending events.
const SCHEMAS_PER_SECOND: f64 = 200.0;
/// A pod needs one. The rest is room for streams that have died unnoticed.
const MAX_STREAMS: u32 = 16;
/// How long a pod with no stream is remembered: long enough to refill its allowance.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_WARNINGS: usize = 16;
const MAX_DISCOVERIES: usize = 500;
const MAX_TEXT: usize = 500;

/// The pods that talk to this replica.
#[derive(Default)]
pub struct ConnectedPods {
    state: Mutex<State>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct State {
    pods: HashMap<Workload, ConnectedPod>,
    /// By the digest of their text, so that a workload's pods share one copy.
    reports: HashMap<Vec<u8>, Weak<Report>>,
}

struct ConnectedPod {
    streams: u32,
    report: Option<Arc<Report>>,
    /// Apart from the report, which could not be shared with these in it.
    unread: Vec<Unread>,
    /// What its policy needs and it does not understand.
    lacks: Features,
    /// It has asked for a schema whose registry tags it would miss.
    met_registry_tags: bool,
    monitor: Option<String>,
    allowance: f64,
    schema_allowance: f64,
    active: Instant,
}

impl ConnectedPod {
    /// A `tag` rule is no trouble while the tags are in the schemas' own text.
    fn missed_features(&self) -> Features {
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
            .member(&self.workload, Instant::now())
            .streams -= 1;
        self.pods.changed.notify_one();
    }
}

impl State {
    fn member(&mut self, workload: &Workload, now: Instant) -> &mut ConnectedPod {
        let new = ConnectedPod {
            streams: 0,
            report: None,
            unread: Vec::new(),
            lacks: Features::default(),
            met_registry_tags: false,
            monitor: None,
            allowance: REQUEST_BURST,
            schema_allowance: REQUEST_BURST,
            active: now,
        };
        let member = self.pods.entry(workload.clone()).or_insert(new);
        let seconds = now.duration_since(member.active).as_secs_f64();
        let refilled = |left: f64, rate: f64| REQUEST_BURST.min(left + seconds * rate);
        member.allowance = refilled(member.allowance, REQUESTS_PER_SECOND);
        member.schema_allowance = refilled(member.schema_allowance, SCHEMAS_PER_SECOND);
        member.active = now;
        member
    }
}

fn spend(allowance: &mut f64, cost: u32) -> bool {
    let has_enough = *allowance >= f64::from(cost);
    if has_enough {
        *allowance -= f64::from(cost);
    }
    has_enough
}

impl ConnectedPods {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes `cost` requests from a pod's allowance, if it has that many.
    pub fn admit(&self, workload: &Workload, cost: u32, now: Instant) -> bool {
        spend(&mut self.state().member(workload, now).allowance, cost)
    }

    /// Likewise for one look-up of a schema.
    pub fn admit_schema(&self, workload: &Workload, now: Instant) -> bool {
        spend(&mut self.state().member(workload, now).schema_allowance, 1)
    }

    /// `None` if the pod has too many streams.
    pub fn join(self: &Arc<Self>, workload: &Workload) -> Option<StreamGuard> {
        let mut state = self.state();
        let member = state.member(workload, Instant::now());
        if member.streams >= MAX_STREAMS {
            return None;
        }
        member.streams += 1;
        metrics::STREAMS.inc();
        self.changed.notify_one();
        Some(StreamGuard {
            pods: self.clone(),
            workload: workload.clone(),
        })
    }

    /// Records a pod's report. Returns whether it has discoveries whose monitor is not known yet.
    pub fn report(&self, workload: &Workload, text: &[u8]) -> serde_json::Result<bool> {
        let (report, unread) = self.read(text)?;
        let mut state = self.state();
        let member = state.member(workload, Instant::now());
        // Counts that merely grow wait for the status's next turn.
        if member.unread.len() != unread.len() {
            self.changed.notify_one();
        }
        member.unread = unread;
        let needs_monitor = member.monitor.is_none() && !report.discoveries.is_empty();
        if !member
            .report
            .as_ref()
            .is_some_and(|last| Arc::ptr_eq(last, &report))
        {
            member.report = Some(report);
            self.changed.notify_one();
        }
        Ok(needs_monitor)
    }

    /// The shared copy of a report, and the counts that are its sender's alone.
    fn read(&self, text: &[u8]) -> serde_json::Result<(Arc<Report>, Vec<Unread>)> {
        let digest_of = |text: &[u8]| digest(&SHA256, text).as_ref().to_vec();
        let shared = |digest: &[u8]| self.state().reports.get(digest).and_then(Weak::upgrade);
        let mut digest = digest_of(text);
        if let Some(report) = shared(&digest) {
            return Ok((report, Vec::new()));
        }
        let mut report: Report = serde_json::from_slice(text)?;
        let counts = std::mem::take(&mut report.unread);
        if !counts.is_empty() {
            digest = digest_of(&serde_json::to_vec(&report)?);
        }
        let report = shared(&digest).unwrap_or_else(|| Arc::new(bounded(report)));
        self.state().reports.insert(digest, Arc::downgrade(&report));
        Ok((report, unread::bounded(counts)))
    }

    pub fn set_lacks(&self, workload: &Workload, lacks: Features) {
        let mut state = self.state();
        let member = state.member(workload, Instant::now());
        if std::mem::replace(&mut member.lacks, lacks) != lacks {
            self.changed.notify_one();
        }
    }

    pub fn note_registry_tags(&self, workload: &Workload) {
        let mut state = self.state();
        let member = state.member(workload, Instant::now());
        if !std::mem::replace(&mut member.met_registry_tags, true) {
            self.changed.notify_one();
        }
    }

    pub fn set_monitor(&self, workload: &Workload, monitor: &str) {
        self.state().member(workload, Instant::now()).monitor = Some(monitor.to_owned());
        self.changed.notify_one();
    }

    /// Sums up the pods, and forgets those that have left. A report counts only for rule sets
    /// that cover its sender, so no namespace can change the figures of another's.
    pub(super) fn summarise(
        &self,
        model: &Model,
        labels: &dyn Fn(&str) -> Labels,
    ) -> ReplicaStatus {
        let mut status = ReplicaStatus::default();
        for (mut group, report) in self.groups() {
            if let Some(report) = report {
                let held: HashMap<_, _> = report
                    .rule_sets
                    .iter()
                    .map(|it| ((it.name.as_str(), it.generation), it))
                    .collect();
                group.current = true;
                for (set, version) in model.covering(&group.namespace, &labels(&group.namespace)) {
                    let generation = version.served.generation;
                    let Some(held) = held.get(&(version.served.name.as_str(), generation)) else {
                        group.current = false;
                        continue;
                    };
                    let new = || RuleSetHolders {
                        generation,
                        ..Default::default()
                    };
                    let holding = status.rule_sets.entry(set.uid.clone()).or_insert_with(new);
                    holding.holders += group.pods.len();
                    let rules = version.spec.rules.len();
                    holding
                        .seen
                        .extend(held.seen_rules.iter().filter(|&&index| index < rules));
                }
                group.version = Some(report.version.clone());
                group.warnings.extend(report.warnings.iter().cloned());
                if group.monitor.is_some() {
                    group.discoveries = report.discoveries.clone();
                }
            }
            if !group.pods.is_empty() {
                status.groups.push(group);
            }
        }
        status
            .groups
            .sort_by(|a, b| (&a.namespace, &a.pods).cmp(&(&b.namespace, &b.pods)));
        status
    }

    /// A pod that has just left makes a group with no pods: a short Job's last report still says
    /// which rules it saw.
    fn groups(&self) -> Vec<(PodGroup, Option<Arc<Report>>)> {
        let mut state = self.state();
        state
            .pods
            .retain(|_, member| member.streams > 0 || member.active.elapsed() < IDLE_TIMEOUT);
        state.reports.retain(|_, report| report.strong_count() > 0);
        let mut groups = BTreeMap::new();
        for (workload, member) in &state.pods {
            let key = (
                &workload.namespace,
                &member.monitor,
                member.report.as_ref().map(Arc::as_ptr),
                member.missed_features(),
            );
            let (group, _) = groups.entry(key).or_insert_with(|| {
                let (namespace, monitor) = (workload.namespace.clone(), member.monitor.clone());
                (
                    PodGroup {
                        namespace,
                        monitor,
                        warnings: member.missed_features().iter().map(too_old).collect(),
                        ..Default::default()
                    },
                    member.report.clone(),
                )
            });
            if member.streams > 0 {
                let pod = workload.pod.clone().unwrap_or_default();
                if !member.unread.is_empty() {
                    group.unread.insert(pod.clone(), member.unread.clone());
                }
                group.pods.push(pod);
            }
        }
        groups.values_mut().for_each(|(group, _)| group.pods.sort());
        groups.into_values().collect()
    }
}

/// A report's text ends up in a ConfigMap and on an administrator's terminal.
fn bounded(mut report: Report) -> Report {
    report.warnings.truncate(MAX_WARNINGS);
    report.discoveries.truncate(MAX_DISCOVERIES);
    let warnings = report
        .warnings
        .iter_mut()
        .flat_map(|it| [&mut it.reason, &mut it.message]);
    let discoveries = report.discoveries.iter_mut().flat_map(|it| {
        [&mut it.topic, &mut it.field]
            .into_iter()
            .chain(&mut it.record)
    });
    for text in warnings.chain(discoveries).chain([&mut report.version]) {
        *text = text
            .chars()
            .take(MAX_TEXT)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
    }
    report
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use topicveil_api::{HeldRuleSet, Warning};

    use super::*;
    use crate::kubernetes::example;
    use crate::model::Sources;

    fn pod(namespace: &str, name: &str) -> Workload {
        Workload {
            namespace: namespace.into(),
            service_account: "app".into(),
            pod: Some(name.into()),
        }
    }

    fn holding(generation: i64, seen_rules: Vec<usize>) -> Vec<u8> {
        let held = HeldRuleSet {
            name: "shop/a".into(),
            cluster: false,
            generation,
            seen_rules,
        };
        serde_json::to_vec(&Report {
            rule_sets: vec![held],
            ..Default::default()
        })
        .unwrap()
    }

    #[test]
    fn only_connected_pods_that_a_rule_covers_count_as_holding_it() {
        let rule = example(
            "shop/a",
            2,
            json!({"spec": {"rules": [{"field": "a"}, {"field": "b"}]}}),
        );
        let sources = Sources {
            rules: vec![Arc::new(rule)],
            ..Default::default()
        };
        let model = Model::build(&sources, &Model::default());
        let pods = Arc::new(ConnectedPods::default());
        let mut connected = Vec::new();
        for (workload, report) in [
            (pod("shop", "behind"), holding(1, vec![1])),
            (pod("shop", "current"), holding(2, vec![])),
            (pod("other", "liar"), holding(2, vec![1])),
            (pod("shop", "gone"), holding(2, vec![0, 7])),
        ] {
            connected.push(pods.join(&workload).unwrap());
            pods.report(&workload, &report).unwrap();
        }
        connected.pop();

        let status = pods.summarise(&model, &|_| Labels::new());

        let holding = &status.rule_sets["uid-of-shop/a"];
        assert_eq!(
            (holding.generation, holding.holders, &holding.seen),
            (2, 1, &[0].into())
        );
        let groups: Vec<_> = status
            .groups
            .iter()
            .map(|it| (it.pods[0].as_str(), it.current))
            .collect();
        assert_eq!(
            groups,
            [("liar", true), ("behind", false), ("current", true)]
        );
    }

    #[test]
    fn pods_that_differ_only_in_their_unread_counts_stay_one_group() {
        let pods = Arc::new(ConnectedPods::default());
        let mut connected = Vec::new();
        for (name, records) in [("a", 1), ("b", 2), ("b", 5)] {
            let unread = json!([{"topic": "people", "reason": "no-schema", "records": records}]);
            let report = json!({"version": "1", "unread": unread}).to_string();
            connected.push(pods.join(&pod("shop", name)));
            pods.report(&pod("shop", name), report.as_bytes()).unwrap();
        }
        let status = pods.summarise(&Model::default(), &|_| Labels::new());
        let [group] = &status.groups[..] else {
            panic!("expected one group")
        };
        let records = |pod: &str| group.unread[pod][0].records;
        assert_eq!((records("a"), records("b")), (1, 5));
    }

    #[test]
    fn a_pod_that_spends_its_allowance_waits_and_others_do_not() {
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

    #[test]
    fn a_warning_cannot_drive_a_terminal() {
        let warning = Warning {
            reason: "A\x1b[2J".into(),
            message: "x".repeat(9999),
        };
        let report = bounded(Report {
            warnings: vec![warning; 99],
            ..Default::default()
        });
        let first = &report.warnings[0];
        assert_eq!(
            (report.warnings.len(), first.message.len()),
            (MAX_WARNINGS, MAX_TEXT)
        );
        assert_eq!(first.reason, "A [2J");
    }
}
