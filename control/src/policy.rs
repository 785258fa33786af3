//! What one workload must do and may do. The operator sends this as JSON to sidecars of any age.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use topicveil_crds::{Framing, KafkaConnectionSpec, PiiRuleSpec, glob_matches, topics_match};
use topicveil_engine::GenerationId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub rule_sets: Vec<PolicyRuleSet>,
    /// Only this workload's.
    pub grants: Vec<PolicyGrant>,
    pub connections: Vec<Connection>,
    /// The current generation of each key that the rules name.
    pub keys: BTreeMap<String, GenerationId>,
}

impl Policy {
    /// Whether the workload may decrypt with this key on some topic.
    pub fn grants_key(&self, key: &str) -> bool {
        self.grants.iter().any(|grant| grant.names_key(key))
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
        (&self.name, self.cluster, self.generation, self.spec.get())
            == (
                &other.name,
                other.cluster,
                other.generation,
                other.spec.get(),
            )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyGrant {
    /// Globs; empty means all.
    pub topics: Vec<String>,
    pub keys: Vec<String>,
    pub any_field: bool,
}

impl PolicyGrant {
    pub fn names_key(&self, key: &str) -> bool {
        self.keys.iter().any(|granted| glob_matches(granted, key))
    }

    pub fn covers_topic(&self, topic: &str) -> bool {
        topics_match(&self.topics, topic)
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
