//! What a data path holds: the compiled policy, what has been looked up for it, and its events.

mod ask;
mod audit_scope;
mod background;
mod cache;
mod driver;
mod groups;
mod lookups;
mod numbers;
mod outbox;
mod people;
mod pins;
mod request;
mod resources;
mod rules;
mod topic;
mod unread;
mod usage;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use cache::Cache;
pub use driver::{Batch, BatchOptions, Fallback, Lack, Needs};
use outbox::Outbox;
use request::{Answer, Request, SchemaScope};
use rules::CompiledPolicy;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
pub use topic::TopicPolicy;
use topicveil_api::{Connection, Control, MonitorReport, Origin, Policy, Report, Usage, Warning};
use topicveil_rules::{DEFAULT_CONNECTION, Direction, Discovery};
pub use unread::{Uninspected, UnreadCounts};

use crate::{Tally, lock};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const UNKNOWN_SCHEMA: &str = "UnknownSchema";
const WRITER_KEY_UNAVAILABLE: &str = "WriterKeyUnavailable";
const WARNING_LIFETIME: Duration = Duration::from_secs(300);

pub struct Inspector {
    control: Arc<dyn Control>,
    rules: ArcSwap<CompiledPolicy>,
    policies: watch::Sender<Arc<Policy>>,
    /// Copied on a change only while some batch holds the snapshot.
    cache: Mutex<Arc<Cache>>,
    compiled: Arc<ask::CompiledSchemas>,
    lookups: lookups::Lookups,
    unfinished: pins::Unfinished,
    identity: Option<people::Identity>,
    is_leaving: watch::Sender<bool>,
    groups: groups::SeenGroups,
    unread: unread::UnreadTotals,
    outbox: Outbox,
    usage: usage::UsageCounter,
    warnings: Mutex<BTreeMap<String, String>>,
    unknown_schema_met: Mutex<Option<Instant>>,
    /// With the topics that were sampled only in part.
    discoveries: Mutex<(Vec<Discovery>, Option<Vec<String>>)>,
    findings: Mutex<Option<MonitorReport>>,
    /// Told of each policy received, even an unchanged one: it may come from another replica.
    policy_received: Arc<Notify>,
}

impl Inspector {
    /// Returns once there is a policy, however long that takes, and then follows its changes.
    pub async fn start(control: Arc<dyn Control>) -> Arc<Self> {
        let mut received = control.policies();
        let policy = loop {
            if let Some(policy) = received.borrow_and_update().clone() {
                break policy;
            }
            if received.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let inspector = Arc::new(Self {
            control,
            rules: ArcSwap::from_pointee(CompiledPolicy::compile(policy.clone(), None)),
            policies: watch::Sender::new(policy),
            cache: Mutex::default(),
            compiled: Default::default(),
            lookups: Default::default(),
            unfinished: Default::default(),
            identity: people::Identity::new(),
            is_leaving: watch::Sender::new(false),
            groups: Default::default(),
            unread: unread::UnreadTotals::new(),
            outbox: Outbox::new(),
            usage: Default::default(),
            warnings: Mutex::default(),
            unknown_schema_met: Mutex::default(),
            discoveries: Mutex::default(),
            findings: Mutex::default(),
            policy_received: Arc::default(),
        });
        ask::initialise_metrics();
        background::spawn(&inspector, received);
        inspector
    }

    pub fn connection(&self, name: &str) -> Option<Arc<Connection>> {
        self.policies
            .borrow()
            .connections
            .iter()
            .find(|it| it.name == name)
            .cloned()
            .map(Arc::new)
    }

    /// Each policy, once it is in force.
    pub fn policies(&self) -> watch::Receiver<Arc<Policy>> {
        self.policies.subscribe()
    }

    pub fn topic(self: &Arc<Self>, connection: &str, topic: &str) -> TopicPolicy {
        TopicPolicy::new(self.clone(), &self.rules.load(), connection, Some(topic))
    }

    /// [`Self::topic`], with the rules of `other` as well, for records that are copied between the two.
    pub fn topic_with_rules_of(
        self: &Arc<Self>,
        connection: &str,
        topic: &str,
        other: &str,
    ) -> TopicPolicy {
        let rules = self.rules.load();
        let mut policy = TopicPolicy::new(self.clone(), &rules, connection, Some(topic));
        if !policy.is_streams_state() {
            policy.rules = rules.engine.either_topic(topic, other);
        }
        policy
    }

    /// For records that belong to no topic: every rule and grant applies.
    pub fn without_topic(self: &Arc<Self>) -> TopicPolicy {
        TopicPolicy::new(self.clone(), &self.rules.load(), DEFAULT_CONNECTION, None)
    }

    /// Queues a batch's events, and never waits.
    pub fn report(&self, origin: &Origin, base_offset: Option<i64>, tally: &Tally) {
        if !tally.is_empty() {
            self.outbox.add(origin, base_offset, tally);
        }
    }

    /// Adds to the metrics, the report and the audit. Call it once the records have passed.
    pub fn count_unread(
        &self,
        connection: &str,
        topic: &str,
        direction: Direction,
        unread: &UnreadCounts,
    ) {
        if !unread.is_empty() {
            self.unread.add(topic, direction, unread);
            let usage = Usage {
                unread: unread.iter().map(|(why, n)| (why.into(), n)).collect(),
                ..Usage::default()
            };
            self.usage.add(connection, topic, usage);
        }
    }

    /// Notes that a client is in a group, which tells whose internal topic of Streams is whose.
    pub fn note_group(&self, connection: &str, group: &str, client_id: &[u8]) {
        self.groups.add(connection, group, client_id);
    }

    /// Logs a warning once, and shows it in `topicveil status` until it is cleared.
    pub fn set_warning(&self, Warning { reason, message }: Warning) {
        if lock(&self.warnings)
            .insert(reason.clone(), message.clone())
            .as_ref()
            != Some(&message)
        {
            tracing::warn!(reason, "{message}");
        }
    }

    pub fn clear_warning(&self, reason: &str) {
        lock(&self.warnings).remove(reason);
    }

    /// Replaces the list of fields that hold PII in clear.
    pub fn report_discoveries(&self, found: Vec<Discovery>) {
        self.report_samples(found, None);
    }

    /// Likewise, with [`Report::partly_sampled`].
    pub fn report_samples(&self, found: Vec<Discovery>, partly_sampled: Option<Vec<String>>) {
        let bounded = |topics: Vec<String>| match topics.len() <= Report::MAX_PARTLY_SAMPLED {
            true => topics,
            false => vec!["*".into()],
        };
        *lock(&self.discoveries) = (found, partly_sampled.map(bounded));
    }

    /// Replaces what a monitor's group has found. `None` while that is not known.
    pub fn report_findings(&self, findings: Option<MonitorReport>) {
        *lock(&self.findings) = findings;
    }

    /// Publishes the events that are still waiting, and gives up people's keys. Call it before exit.
    pub async fn flush(&self) {
        let sending = async {
            let (events, usage, ()) = tokio::join!(
                self.outbox.send(&*self.control, true),
                self.usage.send(&*self.control, true),
                self.release_people()
            );
            events.and(usage)
        };
        match tokio::time::timeout(FLUSH_TIMEOUT, sending).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "the last events were not published"),
            Err(_) => tracing::warn!("the last events were not published in time"),
        }
    }

    fn apply(&self, policy: Arc<Policy>) {
        let earlier = self.rules.load_full();
        if earlier.policy != policy {
            let rules = Arc::new(CompiledPolicy::compile(policy.clone(), Some(&earlier)));
            self.rules.store(rules.clone());
            self.change_cache(|cache| {
                cache.drop_withdrawn_keys(&earlier.policy, &policy);
                cache
                    .modules
                    .keep(|sha256, _| rules.engine.modules().any(|it| it == sha256));
                cache.expire(&policy, Instant::now());
            });
            self.clear_warning(WRITER_KEY_UNAVAILABLE);
            tracing::info!(
                rule_sets = policy.rule_sets.len(),
                "a new policy is in force"
            );
            self.policies.send_replace(policy);
        }
        self.policy_received.notify_one();
    }

    fn warn_about(&self, request: &Request, answer: &Answer) {
        let reason = match (request, answer) {
            (Request::Schema(scope, _), Ok(None)) if scope.registry.is_none() => {
                let message = format!(
                    "records on connection {} name a schema, and it has no schema registry: set one (--registry on the command line), or their fields are not read",
                    scope.connection
                );
                return self.set_warning(Warning {
                    reason: "NoSchemaRegistry".into(),
                    message,
                });
            }
            (Request::Schema(scope, _), _) => {
                if let Ok(None) = answer {
                    self.warn_of_unknown_schema(scope);
                }
                self.clear_warning("NoSchemaRegistry");
                "SchemaUnavailable"
            }
            (Request::Module(_), _) => "ProcessorUnavailable",
            // It is asked for in advance, by readers too. The driver warns if a record needs it.
            (Request::WriterKey(_) | Request::PseudonymKey(_), Err(_)) => return,
            (Request::PseudonymMarker(_), _) => return,
            (Request::WriterKey(_) | Request::PseudonymKey(_), _) => WRITER_KEY_UNAVAILABLE,
            (Request::Generation(_), _) => "ReaderKeyUnavailable",
        };
        let is_new = !lock(&self.warnings).contains_key(reason);
        match answer.as_ref().err() {
            Some(error) if is_new => self.set_warning(Warning {
                reason: reason.into(),
                message: format!("{request}: {error}"),
            }),
            Some(_) => {}
            None => self.clear_warning(reason),
        }
    }

    /// The ID is left out: it may be the start of some other binary value.
    fn warn_of_unknown_schema(&self, scope: &SchemaScope) {
        *lock(&self.unknown_schema_met) = Some(Instant::now());
        self.set_warning(Warning {
            reason: UNKNOWN_SCHEMA.into(),
            message: format!(
                "records on connection {} name a schema that its registry does not know, so their fields are not read: check the registry's URL, and give the rules `topics` to have such records blocked",
                scope.connection
            ),
        });
    }

    fn withdraw_old_warnings(&self) {
        let mut met = lock(&self.unknown_schema_met);
        if met.take_if(|at| at.elapsed() > WARNING_LIFETIME).is_some() {
            self.clear_warning(UNKNOWN_SCHEMA);
        }
    }

    fn cache(&self) -> Arc<Cache> {
        lock(&self.cache).clone()
    }

    fn change_cache<T>(&self, change: impl FnOnce(&mut Cache) -> T) -> T {
        change(Arc::make_mut(&mut lock(&self.cache)))
    }

    fn current_report(&self) -> Report {
        let rules = self.rules.load();
        let warning = |(reason, message)| Warning { reason, message };
        let (discoveries, partly_sampled) = lock(&self.discoveries).clone();
        Report {
            version: env!("CARGO_PKG_VERSION").into(),
            rule_sets: rules.held(),
            warnings: lock(&self.warnings)
                .clone()
                .into_iter()
                .map(warning)
                .chain(rules.warnings())
                .collect(),
            discoveries,
            partly_sampled,
            findings: lock(&self.findings).clone(),
            unread: self.unread.list(),
            ..Report::default()
        }
    }
}

impl TopicPolicy {
    /// The policy that it was made of.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }
}

#[cfg(test)]
mod driver_tests;
#[cfg(test)]
mod tests;
