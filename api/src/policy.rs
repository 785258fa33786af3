//! What one workload must do and may do. The operator sends this as JSON to sidecars of any age.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use topicveil_engine::{Actor, GenerationId};
use topicveil_rules::{
    AccessPolicySpec, Framing, KafkaConnectionSpec, PiiRuleSpec, Ungranted, glob_matches,
    topics_match,
};

use crate::Workload;
use crate::streams::name_within;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub rule_sets: Vec<PolicyRuleSet>,
    /// Only this workload's.
    pub grants: Vec<PolicyGrant>,
    pub connections: Vec<Connection>,
    /// The current generation of each key that the rules or `streamsApplications` write with.
    pub keys: BTreeMap<String, GenerationId>,
    #[serde(default)]
    pub restrictions: Vec<Restriction>,
    /// Given only if some rule has a condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<Actor>,
    /// Changes when a generation is destroyed, declared lost or recovered. Held keys are then asked
    /// for again.
    #[serde(default)]
    pub destructions: usize,
    /// Globs of the topics on which some rule set, of any namespace, quarantines. Their readers
    /// must inspect what they fetch. Empty means none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quarantine_topics: Vec<String>,
}

impl Policy {
    /// Whether the workload may decrypt with this key on some topic.
    pub fn grants_key(&self, key: &str) -> bool {
        self.grants.iter().any(|grant| grant.names_key(key))
    }

    /// Whether the topic may hold quarantined records.
    pub fn may_hold_quarantined(&self, topic: &str) -> bool {
        self.quarantine_topics
            .iter()
            .any(|glob| glob_matches(glob, topic))
    }
}

/// A PiiRule or ClusterPiiRule. The spec stays text, so that one which the receiver is too old to
/// read does not cost it the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyRuleSet {
    pub name: String,
    pub cluster: bool,
    pub generation: i64,
    pub spec: Arc<RawValue>,
}

impl PolicyRuleSet {
    /// No release can read this action, so each holds the topics of a set that has it.
    pub const AWAITS_READERS: &str = "needs-newer-sidecars-for-its-readers";
}

impl PolicyRuleSet {
    pub fn new(
        name: impl Into<String>,
        cluster: bool,
        generation: i64,
        spec: &PiiRuleSpec,
    ) -> Self {
        // Were it ever to fail, `null` is a spec that receivers cannot read, and they fail closed.
        let spec = to_raw_value(spec).unwrap_or_else(|_| RawValue::NULL.to_owned());
        Self {
            name: name.into(),
            cluster,
            generation,
            spec: spec.into(),
        }
    }
}

impl PartialEq for PolicyRuleSet {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.cluster, self.generation)
            == (&other.name, other.cluster, other.generation)
            && (Arc::ptr_eq(&self.spec, &other.spec) || self.spec.get() == other.spec.get())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyGrant {
    /// Globs; empty means all.
    pub topics: Vec<String>,
    pub keys: Vec<String>,
    pub any_field: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    /// The workload's own, if this grant lists it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub streams_applications: Vec<String>,
    /// Applications of any grant whose ID extends one of this grant's, as `orders-eu` does `orders`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub longer_applications: Vec<String>,
}

/// What readers of some topics get when they have no grant, where that is not ciphertext.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restriction {
    pub topics: Vec<String>,
    pub ungranted: Ungranted,
}

/// The grants that hold for a workload which declares `purpose`.
pub fn grants_of(
    policies: &[AccessPolicySpec],
    workload: &Workload,
    purpose: Option<&str>,
) -> Vec<PolicyGrant> {
    let all = policies
        .iter()
        .flat_map(|policy| policy.grants.iter().map(move |it| (policy, it)));
    let held = all.filter_map(|(policy, grant)| {
        let listed = grant
            .purposes
            .iter()
            .find(|it| Some(it.as_str()) == purpose);
        let holds = workload.is_named_by(grant) && (grant.purposes.is_empty() || listed.is_some());
        holds.then(|| PolicyGrant {
            topics: policy.topics.clone(),
            keys: grant.keys.clone(),
            any_field: grant.any_field,
            roles: grant.roles.clone(),
            purpose: listed.cloned(),
            streams_applications: grant.streams_applications.clone(),
            longer_applications: longer_applications(policies, &grant.streams_applications),
        })
    });
    held.collect()
}

fn longer_applications(policies: &[AccessPolicySpec], own: &[String]) -> Vec<String> {
    let extending = |own| {
        let grants = policies.iter().flat_map(|it| &it.grants);
        let all = grants.flat_map(|it| &it.streams_applications);
        all.filter(move |it| name_within(it, own).is_some())
    };
    let longer: BTreeSet<_> = own.iter().map(String::as_str).flat_map(extending).collect();
    longer.into_iter().cloned().collect()
}

pub fn restrictions_of(policies: &[AccessPolicySpec]) -> Vec<Restriction> {
    let strict = policies
        .iter()
        .filter(|it| it.ungranted != Ungranted::Ciphertext);
    strict
        .map(|it| Restriction {
            topics: it.topics.clone(),
            ungranted: it.ungranted,
        })
        .collect()
}

impl PolicyGrant {
    pub fn names_key(&self, key: &str) -> bool {
        self.keys.iter().any(|granted| glob_matches(granted, key))
    }

    pub fn covers_topic(&self, topic: &str) -> bool {
        topics_match(&self.topics, topic)
    }

    /// The keys that this grant lets its workload write Kafka Streams state with.
    pub fn streams_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.outright_keys().map(String::as_str);
        keys.filter(|_| !self.streams_applications.is_empty())
    }

    /// The keys that are named and not matched by a glob.
    pub fn outright_keys(&self) -> impl Iterator<Item = &String> {
        self.keys.iter().filter(|key| !key.contains(['*', '?']))
    }
}

/// The part of a KafkaConnection that is no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    pub name: String,
    pub bootstrap: Vec<String>,
    /// Every port on which its brokers listen.
    pub ports: Vec<u16>,
    pub tls: Option<BrokerTls>,
    pub framing: Framing,
    /// The schema registry's URL. Schema IDs mean nothing outside their registry.
    pub registry: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerTls {
    /// Certificate authorities as PEM; `None` means the system's.
    pub ca: Option<String>,
}

impl Connection {
    /// `ca` is the content of `tls.caSecret`, if the spec names one.
    pub fn from_spec(name: &str, spec: &KafkaConnectionSpec, ca: Option<String>) -> Self {
        let registry = spec.schema_registry.as_ref();
        Self {
            name: name.into(),
            bootstrap: spec.bootstrap.clone(),
            ports: spec.all_ports(),
            tls: spec.tls.as_ref().map(|tls| BrokerTls {
                ca: ca.or_else(|| tls.ca.clone()),
            }),
            framing: registry
                .map(|registry| registry.framing)
                .unwrap_or_default(),
            registry: registry.map(|registry| registry.url.clone()),
        }
    }
}
