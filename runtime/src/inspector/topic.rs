use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use topicveil_api::{AuditKind, Counts, Policy, PolicyGrant, Usage};
use topicveil_engine::{
    ConditionContext, Leaf, Need, Outcome, Record, Resources, Schema, SecretId, SubjectSecret,
    TopicRules, Unframed, mentions_secret, prefixes,
};
use topicveil_rules::{Direction, Framing, OnUnreadable, Ungranted, topics_match};

use super::Inspector;
use super::audit_scope::AuditScope;
use super::cache::Cache;
use super::groups::GroupKind;
use super::people::{PeopleMisses, PeoplePins};
use super::pins::Pins;
use super::resources::{LookupMode, Misses, TopicSchemas};
use super::rules::CompiledPolicy;
use super::unread::UnreadCounts;

/// One topic's rules and grants at one moment. Take one for each request or file.
///
/// Inspecting never waits: it returns a [`Need`] for a schema or key that is not at hand.
/// [`TopicPolicy::drive`] runs a batch until it has them all.
#[derive(Clone)]
pub struct TopicPolicy {
    pub(super) inspector: Arc<Inspector>,
    pub(super) rules: TopicRules,
    pub(super) connection: String,
    pub(super) name: Option<String>,
    pub(super) policy: Arc<Policy>,
    pub(super) grants: Vec<PolicyGrant>,
    is_denied: bool,
    pub(super) masks_ungranted: bool,
    may_hold_quarantined: bool,
    pub(super) is_compacted: bool,
    pub(super) context: OnceLock<ConditionContext>,
    /// Takes the place of every schema ID.
    pub(super) own_schema: Option<Arc<Schema>>,
    /// Why traffic must wait: rules that cover it could not be read.
    pub(super) produce_hold: Option<String>,
    pub(super) fetch_hold: Option<String>,
    pub(super) framing: Framing,
    pub(super) cache: Arc<Cache>,
    pub(super) subjects: TopicSchemas,
    pub(super) pins: Pins,
    pub(super) misses: Misses,
    /// The only person whose values it opens.
    pub(super) only_subject: Option<(SecretId, SubjectSecret)>,
    pub(super) people_pins: PeoplePins,
    pub(super) people_misses: PeopleMisses,
    pub(super) audit_scope: AuditScope,
}

impl TopicPolicy {
    pub(super) fn new(
        inspector: Arc<Inspector>,
        rules: &CompiledPolicy,
        connection: &str,
        topic: Option<&str>,
    ) -> Self {
        let policy = &rules.policy;
        let settings = rules.connections.iter().find(|it| it.name == connection);
        let registry = settings.and_then(|it| it.registry.as_deref());
        let framing = settings.map(|it| it.framing).unwrap_or_default();
        let unusable = || rules.unusable.iter().filter(|it| it.covers(topic));
        let covers = |grant: &&PolicyGrant| topic.is_none_or(|topic| grant.covers_topic(topic));
        let cache = inspector.cache();
        let grants: Vec<_> = policy.grants.iter().filter(covers).cloned().collect();
        let restricts = |how: Ungranted| {
            let mut restrictions = policy.restrictions.iter().filter(|it| it.ungranted == how);
            restrictions.any(|it| topic.is_none_or(|topic| topics_match(&it.topics, topic)))
        };
        let mut made = Self {
            rules: topic.map_or_else(
                || rules.engine.without_topic(),
                |topic| rules.engine.topic(topic),
            ),
            connection: connection.into(),
            name: topic.map(Into::into),
            policy: policy.clone(),
            is_denied: grants.is_empty() && restricts(Ungranted::Deny),
            masks_ungranted: restricts(Ungranted::Mask),
            may_hold_quarantined: topic.is_some_and(|it| policy.may_hold_quarantined(it)),
            is_compacted: true,
            grants,
            context: OnceLock::new(),
            own_schema: None,
            produce_hold: unusable()
                .find(|it| it.holds_produce)
                .map(|it| it.reason.clone()),
            fetch_hold: unusable()
                .find(|it| it.holds_fetch)
                .map(|it| it.reason.clone()),
            framing,
            subjects: TopicSchemas::new(connection, registry, framing, topic, &cache),
            cache,
            pins: Pins::default(),
            misses: Misses::default(),
            only_subject: None,
            people_pins: PeoplePins::default(),
            people_misses: PeopleMisses::default(),
            audit_scope: AuditScope::default(),
            inspector,
        };
        let mut grants = policy.grants.iter();
        if let Some(topic) = topic
            && grants.any(|it| !it.streams_applications.is_empty())
            && let Some((application, keys)) =
                policy.streams_state(topic, &made.groups(topic, GroupKind::Streams))
        {
            made.hold_streams_state(rules.of_streams_state(application, &keys), keys);
        }
        made
    }

    /// An application's state is its own: no other rule, and no restriction, applies to it.
    fn hold_streams_state(&mut self, rules: TopicRules, keys: Vec<String>) {
        self.rules = rules;
        (self.is_denied, self.masks_ungranted) = (false, false);
        (self.produce_hold, self.fetch_hold) = (None, None);
        self.grants.push(PolicyGrant {
            keys,
            ..PolicyGrant::default()
        });
    }

    fn groups<'a>(&self, topic: &'a str, at_least: GroupKind) -> Vec<&'a str> {
        self.inspector
            .groups
            .that_begin(&self.connection, topic, at_least)
    }

    /// Whether it is an internal topic of one of this workload's `streamsApplications`.
    pub fn is_streams_state(&self) -> bool {
        self.rules.is_streams_state()
    }

    /// If it looks like an internal topic of Kafka Streams, is not covered as one, and could get
    /// what this workload decrypts or what a rule names: a warning with the line to add.
    pub fn streams_advice(&self) -> Option<String> {
        let topic = self.name.as_deref()?;
        let holds_keys = self.policy.grants.iter().any(|it| !it.keys.is_empty());
        (holds_keys || self.inspects_produce()).then(|| {
            self.policy
                .streams_advice(topic, &self.groups(topic, GroupKind::Any))
        })?
    }

    /// Says what the topic's `cleanup.policy` is. Until then, nothing is quarantined in it.
    pub fn set_compacted(&mut self, is_compacted: bool) {
        self.is_compacted = is_compacted;
    }

    /// For records of a file that carries its schema. Frame them with any ID.
    #[deprecated(note = "give the schema with each value, as an `Unframed`")]
    pub fn with_schema(self, schema: Arc<Schema>) -> Self {
        Self {
            own_schema: Some(schema),
            framing: Framing::Confluent,
            ..self
        }
    }

    /// Opens this person's values with no grant, and nobody else's.
    pub fn for_subject(self, id: SecretId, secret: SubjectSecret) -> Self {
        Self {
            only_subject: Some((id, secret)),
            ..self
        }
    }

    /// After `fetch`: whether the record is that of the person of [`Self::for_subject`], or there is
    /// no such person. None if it may be, and could not be read.
    pub fn is_of_subject(&self, stored: &[u8], outcome: &Outcome) -> Option<bool> {
        let Some((id, _)) = self
            .only_subject
            .as_ref()
            .filter(|_| !outcome.has_used_secret())
        else {
            return Some(true);
        };
        let mut findings = outcome.findings().iter();
        let is_in_doubt = findings.any(|it| it.message.starts_with(prefixes::UNREADABLE))
            || mentions_secret(stored, *id);
        (!is_in_doubt).then_some(false)
    }

    /// Whether it is for one workload, which conditions can then read.
    pub fn has_workload(&self) -> bool {
        self.policy.actor.is_some()
    }

    /// Whether this workload may not read the topic at all.
    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    /// Adds to the audit. A denied reader's attempt is counted with nothing in it.
    pub fn count(&self, counts: Counts) {
        let access = match self.is_denied {
            _ if counts.written > 0 => None,
            true => Some(AuditKind::TopicRefused),
            false => (!self.grants.is_empty()).then_some(AuditKind::TopicGranted),
        };
        let name = self.name.as_deref().unwrap_or("*");
        let usage = Usage {
            counts,
            access,
            id: match &self.audit_scope {
                AuditScope::Topic => None,
                AuditScope::Read(id) => Some(id.clone()),
                AuditScope::Nowhere => return,
            },
            ..Usage::default()
        };
        self.inspector.usage.add(&self.connection, name, usage);
    }

    /// Adds to the metrics, the report and the audit. Call it once the records have passed.
    pub fn count_unread(&self, direction: Direction, unread: &UnreadCounts) {
        if let AuditScope::Nowhere = self.audit_scope {
            return;
        }
        let name = self.name.as_deref().unwrap_or("*");
        self.inspector
            .count_unread(&self.connection, name, direction, unread);
    }

    pub fn rules(&self) -> &TopicRules {
        &self.rules
    }

    /// If not, produced batches need not even be decompressed.
    pub fn inspects_produce(&self) -> bool {
        self.rules.inspects_produce() || self.enforces_produce()
    }

    pub fn inspects_fetch(&self) -> bool {
        !self.rules.is_empty() || self.enforces_fetch()
    }

    /// If not, produced records must be neither changed nor refused, whatever goes wrong.
    pub fn enforces_produce(&self) -> bool {
        self.rules.enforces_produce() || self.produce_hold.is_some() || self.is_streams_state()
    }

    /// Likewise for fetched records. Decrypting counts.
    pub fn enforces_fetch(&self) -> bool {
        self.filters_fetch()
            || self.decrypts()
            || self.masks_ungranted
            || self.rules.has_processors()
            || self.may_hold_quarantined
            || self.rules.quarantines()
            || self.is_streams_state()
    }

    /// Whether a record that cannot be inspected must be kept from the reader.
    pub fn filters_fetch(&self) -> bool {
        self.rules.enforces_fetch() || self.fetch_hold.is_some()
    }

    pub fn produce(&self, record: &Record, outcome: &mut Outcome) -> Result<(), Need> {
        match &self.produce_hold {
            Some(reason) => Err(Need::Rules(reason.clone())),
            None => self.run(
                LookupMode::Traffic,
                record,
                outcome,
                |resources, outcome| self.rules.produce(record, resources, outcome),
            ),
        }
    }

    /// [`Self::produce`] for a record that was stored at this time. If its person has been erased
    /// since, the values are emptied, as a new key would bring them back.
    pub fn produce_stored(
        &self,
        record: &Record,
        written: Timestamp,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        self.check_hold(Direction::Produce)?;
        self.run(
            LookupMode::Stored(written),
            record,
            outcome,
            |resources, outcome| self.rules.produce(record, resources, outcome),
        )
    }

    pub fn fetch(&self, record: &Record, outcome: &mut Outcome) -> Result<(), Need> {
        match &self.fetch_hold {
            Some(reason) => Err(Need::Rules(reason.clone())),
            None => self.run(
                LookupMode::Traffic,
                record,
                outcome,
                |resources, outcome| self.rules.fetch(record, resources, outcome),
            ),
        }
    }

    /// Unlike the traffic path, an observer can wait out an outage, so it is always told of one.
    pub fn observe(&self, record: &Record, outcome: &mut Outcome) -> Result<(), Need> {
        match &self.produce_hold {
            Some(reason) => Err(Need::Rules(reason.clone())),
            None => self.run(
                LookupMode::WaitsForOutages,
                record,
                outcome,
                |resources, outcome| self.rules.observe(record, resources, outcome),
            ),
        }
    }

    /// Also says why, if part of the record could not be read.
    pub fn survey(
        &self,
        record: &Record,
        visit: &mut dyn FnMut(&Leaf),
    ) -> Result<Option<String>, Need> {
        self.run_once(LookupMode::WaitsForOutages, record, |resources| {
            self.rules.survey(record, resources, visit)
        })
    }

    /// Produces or fetches a value of a known format, from a file or a table.
    pub fn apply_unframed(
        &self,
        direction: Direction,
        value: Unframed,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        self.check_hold(direction)?;
        let step = |resources: &dyn Resources, outcome: &mut Outcome| match direction {
            Direction::Produce => self.rules.produce_unframed(value, resources, outcome),
            Direction::Fetch => self.rules.fetch_unframed(value, resources, outcome),
        };
        self.run(LookupMode::Traffic, &Record::default(), outcome, step)
    }

    pub fn observe_unframed(&self, value: Unframed, outcome: &mut Outcome) -> Result<(), Need> {
        self.check_hold(Direction::Produce)?;
        self.run(
            LookupMode::WaitsForOutages,
            &Record::default(),
            outcome,
            |resources, outcome| self.rules.observe_unframed(value, resources, outcome),
        )
    }

    pub fn survey_unframed(
        &self,
        value: Unframed,
        visit: &mut dyn FnMut(&Leaf),
    ) -> Result<Option<String>, Need> {
        self.run_once(
            LookupMode::WaitsForOutages,
            &Record::default(),
            |resources| self.rules.survey_unframed(value, resources, visit),
        )
    }

    /// Whether this reader would get something else in the place of an envelope, in a field of that
    /// name if one is given. It opens nothing.
    pub fn would_replace(&self, envelope: &[u8], field: Option<&str>) -> Result<bool, Need> {
        let has_secret = self.only_subject.is_some();
        self.run_once(LookupMode::Traffic, &Record::default(), |resources| {
            self.rules
                .would_replace((envelope, field), has_secret, resources)
        })
    }

    /// See [`TopicRules::on_unreadable`].
    pub fn on_unreadable(&self, direction: Direction) -> Result<Option<OnUnreadable>, Need> {
        self.check_hold(direction)?;
        Ok(self.rules.on_unreadable(direction, self))
    }

    fn check_hold(&self, direction: Direction) -> Result<(), Need> {
        let hold = match direction {
            Direction::Produce => &self.produce_hold,
            Direction::Fetch => &self.fetch_hold,
        };
        hold.clone().map_or(Ok(()), |it| Err(Need::Rules(it)))
    }
}
