//! What the first release's sidecar can parse of a policy, and which topics it then holds. Never
//! change it. It refuses the fields that the sidecar would ignore, since none should be sent.
#![allow(dead_code, reason = "fields are here to be parsed")]

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use topicveil_rules::topics_match;

use super::answers::GenerationId;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Policy {
    pub rule_sets: Vec<RuleSet>,
    grants: Vec<Grant>,
    pub connections: Vec<Connection>,
    keys: BTreeMap<String, GenerationId>,
    restrictions: Vec<Restriction>,
    actor: Option<Actor>,
    destructions: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSet {
    name: String,
    cluster: bool,
    generation: i64,
    pub spec: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Grant {
    topics: Vec<String>,
    keys: Vec<String>,
    any_field: bool,
    roles: Option<Vec<String>>,
    purpose: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    name: String,
    bootstrap: Vec<String>,
    ports: Vec<u16>,
    tls: Option<BrokerTls>,
    pub framing: Framing,
    pub registry: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Restriction {
    topics: Vec<String>,
    ungranted: Ungranted,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Ungranted {
    Ciphertext,
    Mask,
    Deny,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Actor {
    namespace: String,
    service_account: String,
    labels: BTreeMap<String, String>,
    namespace_labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BrokerTls {
    ca: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Framing {
    Confluent,
    Apicurio2,
    Apicurio3,
}

const FAMILIAR_FIELDS: &str = "topics dryRun onUnreadable rules";
const RULE_FIELDS: &str =
    "record in field pointer tag type regex detectors action mask encrypt direction when";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|it| it == word)
}

fn has_only(object: &Value, fields: &str) -> bool {
    let mut names = object.as_object().unwrap().keys();
    names.all(|name| is_among(name, fields))
}

impl RuleSet {
    fn rules(&self) -> impl Iterator<Item = &Value> {
        self.spec["rules"].as_array().into_iter().flatten()
    }

    pub fn is_readable(&self) -> bool {
        let is_unset_or =
            |value: &Value, words| value.as_str().is_none_or(|it| is_among(it, words));
        has_only(&self.spec, &format!("{FAMILIAR_FIELDS} processors"))
            && is_unset_or(&self.spec["onUnreadable"], "report block")
            && self.rules().all(|rule| {
                has_only(rule, RULE_FIELDS)
                    && is_unset_or(&rule["action"], "report mask encrypt block")
            })
    }

    pub fn covers(&self, topic: &str) -> bool {
        let topics = Vec::deserialize(&self.spec["topics"]).unwrap_or_default();
        topics_match(&topics, topic)
    }

    fn holds(&self, direction: &str) -> bool {
        let acts = |rule: &Value| {
            rule["direction"].as_str().unwrap_or("produce") == direction
                && (self.spec["onUnreadable"] == "block"
                    || rule["action"].as_str().unwrap_or("report") != "report")
        };
        !self.is_readable()
            && self.spec["dryRun"] != true
            && (!has_only(&self.spec, FAMILIAR_FIELDS) || self.rules().any(acts))
    }
}

impl Policy {
    /// The directions in which a topic's records wait.
    pub fn holds(&self, topic: &str) -> Vec<&'static str> {
        let is_held = |direction: &&str| {
            let mut sets = self.rule_sets.iter();
            sets.any(|set| set.covers(topic) && set.holds(direction))
        };
        ["produce", "fetch"].into_iter().filter(is_held).collect()
    }
}
