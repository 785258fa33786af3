//! Aggregates what all replicas of a workload do, so that the audit grows with time and not traffic.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::transfer::bounded;
use super::{AuditEvent, AuditKind, Counts, Transfer, Usage, add_unread};
use crate::{ControlError, Workload, lock, log_events};

pub const AUDIT_INTERVAL: Duration = Duration::from_secs(60);
/// A grant or a refusal that goes on is recorded again this often.
const REPEAT: Duration = Duration::from_secs(3600);
/// Pods choose their purposes and topics. Past this many, a workload's others are counted as `*`.
const MAX_ENTRIES_PER_WORKLOAD: usize = 5000;
/// Events that wait for an unreachable topic. Past this they go to the log.
const MAX_WAITING: usize = 10_000;

/// Who is acting, and which connection's audit topic records it.
#[derive(Clone, Debug, Default)]
pub struct AuditContext {
    pub connection: String,
    pub workload: Option<Workload>,
    pub purpose: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Entry {
    kind: AuditKind,
    connection: String,
    purpose: Option<String>,
    /// A topic or a key.
    name: String,
    /// That of a read.
    id: Option<String>,
}

#[derive(Default)]
struct WorkloadAudit {
    recorded: HashMap<Entry, Instant>,
    usage: HashMap<Entry, Sums>,
}

#[derive(Default)]
struct Sums {
    counts: Counts,
    unread: BTreeMap<String, u64>,
    pods: HashSet<String>,
}

struct State {
    since: (Timestamp, Instant),
    workloads: HashMap<Option<Workload>, WorkloadAudit>,
    ready: BTreeMap<String, Vec<AuditEvent>>,
}

pub struct Auditor {
    interval: Duration,
    state: Mutex<State>,
    /// So that the last call before an exit waits for one that is under way.
    publishing: tokio::sync::Mutex<()>,
}

impl Entry {
    fn event(&self, workload: &Option<Workload>) -> AuditEvent {
        let is_key = matches!(self.kind, AuditKind::KeyGranted | AuditKind::KeyRefused);
        AuditEvent {
            workload: workload.clone(),
            purpose: self.purpose.clone(),
            topic: (!is_key).then(|| self.name.clone()),
            key: is_key.then(|| self.name.clone()),
            id: self.id.clone(),
            ..AuditEvent::new(self.kind)
        }
    }
}

impl AuditContext {
    fn without_pod(&self) -> Option<Workload> {
        self.workload.clone().map(|workload| Workload {
            pod: None,
            ..workload
        })
    }

    fn entry<T>(
        &self,
        kind: AuditKind,
        name: &str,
        id: Option<&str>,
        known: &HashMap<Entry, T>,
    ) -> Entry {
        let entry = Entry {
            kind,
            connection: self.connection.clone(),
            purpose: self.purpose.clone(),
            name: name.into(),
            id: id.map(bounded),
        };
        if known.len() < MAX_ENTRIES_PER_WORKLOAD || known.contains_key(&entry) {
            return entry;
        }
        Entry {
            purpose: None,
            name: "*".into(),
            id: None,
            ..entry
        }
    }
}

impl Auditor {
    pub fn new(interval: Duration) -> Self {
        let state = State {
            since: (Timestamp::now(), Instant::now()),
            workloads: HashMap::new(),
            ready: BTreeMap::new(),
        };
        Self {
            interval,
            state: Mutex::new(state),
            publishing: Default::default(),
        }
    }

    pub fn record(&self, connection: &str, event: AuditEvent) {
        lock(&self.state)
            .ready
            .entry(connection.into())
            .or_default()
            .push(event);
    }

    /// Notes that a key or topic was granted or refused.
    pub fn access(&self, context: &AuditContext, kind: AuditKind, name: &str) {
        let (workload, state) = (context.without_pod(), &mut *lock(&self.state));
        let recorded = &mut state
            .workloads
            .entry(workload.clone())
            .or_default()
            .recorded;
        let entry = context.entry(kind, name, None, recorded);
        if let std::collections::hash_map::Entry::Vacant(vacant) = recorded.entry(entry) {
            let entry = vacant.key();
            state
                .ready
                .entry(entry.connection.clone())
                .or_default()
                .push(entry.event(&workload));
            vacant.insert(Instant::now());
        }
    }

    pub fn usage(&self, context: &AuditContext, usage: &Usage) {
        if let Some(kind @ (AuditKind::TopicGranted | AuditKind::TopicRefused)) = usage.access {
            self.access(context, kind, &usage.topic);
        }
        if let Some(read) = &usage.read {
            self.transfer(context, AuditKind::ReadOpened, read, usage);
        } else if let Some(write) = &usage.write {
            self.transfer(context, AuditKind::FileWritten, write, usage);
        } else if usage.counts != Counts::default() || usage.unread.values().any(|&it| it > 0) {
            let mut state = lock(&self.state);
            let known = &mut state
                .workloads
                .entry(context.without_pod())
                .or_default()
                .usage;
            let sums = known
                .entry(context.entry(AuditKind::Usage, &usage.topic, usage.id.as_deref(), known))
                .or_default();
            sums.counts += usage.counts;
            add_unread(&mut sums.unread, &usage.unread);
            sums.pods
                .extend(context.workload.as_ref().and_then(|it| it.pod.clone()));
        }
    }

    fn transfer(&self, context: &AuditContext, kind: AuditKind, it: &Transfer, usage: &Usage) {
        let event = AuditEvent {
            workload: context.without_pod(),
            purpose: context.purpose.clone(),
            topic: Some(usage.topic.clone()),
            id: usage.id.as_deref().map(bounded),
            transfer: Some(it.bounded().into()),
            records: Some(usage.counts).filter(|_| kind == AuditKind::FileWritten),
            ..AuditEvent::new(kind)
        };
        self.record(&context.connection, event);
    }

    /// Sends what is due, for each connection. `is_last` makes everything due, and logs what fails.
    pub async fn publish<F>(&self, is_last: bool, send: impl Fn(String, Vec<AuditEvent>) -> F)
    where
        F: Future<Output = Result<(), ControlError>>,
    {
        let _turn = self.publishing.lock().await;
        let sends = self.take(is_last).into_iter().map(|(connection, events)| {
            let sending = send(connection.clone(), events.clone());
            async move {
                let Err(error) = sending.await else { return };
                tracing::warn!(connection, %error, "cannot publish audit events");
                if is_last || events.len() > MAX_WAITING {
                    return log_events(&events);
                }
                lock(&self.state)
                    .ready
                    .entry(connection)
                    .or_default()
                    .splice(0..0, events);
            }
        });
        futures::future::join_all(sends).await;
    }

    fn take(&self, is_last: bool) -> BTreeMap<String, Vec<AuditEvent>> {
        let State {
            since,
            workloads,
            ready,
        } = &mut *lock(&self.state);
        if is_last || since.1.elapsed() >= self.interval {
            workloads.retain(|workload, audit| {
                for (entry, sums) in audit.usage.drain() {
                    let pods = Some(sums.pods.len()).filter(|&count| count > 0);
                    let event = AuditEvent {
                        since: Some(since.0),
                        pods,
                        records: Some(sums.counts),
                        unread: sums.unread,
                        ..entry.event(workload)
                    };
                    ready.entry(entry.connection).or_default().push(event);
                }
                audit.recorded.retain(|_, at| at.elapsed() < REPEAT);
                !audit.recorded.is_empty()
            });
            *since = (Timestamp::now(), Instant::now());
        }
        std::mem::take(ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(auditor: &Auditor, pod: usize, topic: &str) {
        let workload = Workload {
            pod: Some(format!("pod-{pod}")),
            ..Workload::default()
        };
        let context = AuditContext {
            workload: Some(workload),
            ..AuditContext::default()
        };
        let counts = Counts {
            read: 2,
            ..Counts::default()
        };
        auditor.usage(
            &context,
            &Usage {
                topic: topic.into(),
                counts,
                access: Some(AuditKind::TopicGranted),
                ..Default::default()
            },
        );
    }

    #[test]
    fn many_replicas_and_reports_make_one_grant_and_one_count() {
        let auditor = Auditor::new(AUDIT_INTERVAL);
        (0..1000).for_each(|report| read(&auditor, report % 50, "people"));
        let kinds: Vec<_> = auditor.take(false)[""].iter().map(|it| it.audit).collect();
        assert_eq!(kinds, [AuditKind::TopicGranted]);
        let [usage] = &auditor.take(true)[""][..] else {
            panic!("expected one event")
        };
        assert_eq!((usage.pods, usage.records.unwrap().read), (Some(50), 2000));
    }

    #[test]
    fn unread_records_are_added_up_by_reason_even_with_no_other_count() {
        let auditor = Auditor::new(AUDIT_INTERVAL);
        for reason in ["no-schema", "trailing-bytes", "no-schema"] {
            let usage = Usage {
                topic: "people".into(),
                unread: [(reason.into(), 2)].into(),
                ..Default::default()
            };
            auditor.usage(&AuditContext::default(), &usage);
        }
        assert_eq!(
            serde_json::json!(auditor.take(true)[""][0])["unread"],
            serde_json::json!({"no-schema": 4, "trailing-bytes": 2})
        );
    }

    #[test]
    fn endless_topics_are_counted_in_bounded_space() {
        let auditor = Auditor::new(AUDIT_INTERVAL);
        (0..20_000).for_each(|topic| read(&auditor, 0, &topic.to_string()));
        let counts: Vec<_> = auditor.take(true)[""]
            .iter()
            .filter_map(|it| Some(it.records?.read))
            .collect();
        assert_eq!(
            (counts.len(), counts.iter().sum()),
            (MAX_ENTRIES_PER_WORKLOAD + 1, 40_000_u64)
        );
    }

    #[tokio::test]
    async fn what_could_not_be_sent_is_sent_later() {
        let auditor = Auditor::new(AUDIT_INTERVAL);
        read(&auditor, 0, "people");
        auditor
            .publish(false, async |_, _| {
                Err(ControlError::Unavailable("down".into()))
            })
            .await;
        assert_eq!(auditor.take(false)[""].len(), 1);
    }
}
