//! A policy, compiled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use topicveil_api::{Connection, HeldRuleSet, Policy, PolicyRuleSet, Warning};
use topicveil_engine::{CompiledRuleSet, Engine, RuleSet, TopicRules};
use topicveil_rules::topics_match;

use crate::lock;

pub(super) struct CompiledPolicy {
    pub policy: Arc<Policy>,
    /// Also those that have left the policy: their traffic goes on, and must be read as before.
    pub connections: Vec<Connection>,
    pub engine: Arc<Engine>,
    pub unusable: Vec<Unusable>,
    /// The sets in force. One that does not change is kept, with the rules that it has seen.
    in_force: Arc<[(PolicyRuleSet, CompiledRuleSet)]>,
    /// By application.
    streams: Mutex<HashMap<String, TopicRules>>,
}

/// A rule set that this release cannot read. Where it might enforce, traffic waits for one that can.
#[derive(Clone)]
pub(super) struct Unusable {
    pub reason: String,
    topics: Vec<String>,
    pub holds_produce: bool,
    pub holds_fetch: bool,
}

impl CompiledPolicy {
    pub fn compile(policy: Arc<Policy>, earlier: Option<&CompiledPolicy>) -> Self {
        let is_gone = |old: &&Connection| policy.connections.iter().all(|it| it.name != old.name);
        let gone = earlier
            .iter()
            .flat_map(|it| &it.connections)
            .filter(is_gone);
        let connections = policy.connections.iter().chain(gone).cloned().collect();
        if let Some(earlier) =
            earlier.filter(|earlier| earlier.policy.rule_sets == policy.rule_sets)
        {
            let (engine, unusable, in_force) = (
                earlier.engine.clone(),
                earlier.unusable.clone(),
                earlier.in_force.clone(),
            );
            return Self {
                policy,
                connections,
                engine,
                unusable,
                in_force,
                streams: Mutex::default(),
            };
        }
        let known = earlier.iter().flat_map(|it| it.in_force.iter());
        let known: HashMap<_, _> = known.map(|it| (&it.0.name, it)).collect();
        let (mut in_force, mut unusable) = (Vec::new(), Vec::new());
        for source in &policy.rule_sets {
            let unchanged = known.get(&source.name).filter(|it| it.0 == *source);
            match unchanged.map_or_else(|| compile(source), |it| Ok(it.1.clone())) {
                Ok(compiled) => in_force.push((source.clone(), compiled)),
                Err(cause) => unusable.push(Unusable::new(source, &cause)),
            }
        }
        unusable
            .iter()
            .for_each(|unusable| tracing::warn!("{}", unusable.reason));
        Self {
            engine: Arc::new(in_force.iter().map(|it| it.1.clone()).collect()),
            policy,
            connections,
            unusable,
            in_force: in_force.into(),
            streams: Mutex::default(),
        }
    }

    pub fn of_streams_state(&self, application: &str, keys: &[String]) -> TopicRules {
        let mut made = lock(&self.streams);
        let entry = made.entry(application.into());
        entry
            .or_insert_with(|| TopicRules::of_streams_state(application, keys))
            .clone()
    }

    pub fn held(&self) -> Vec<HeldRuleSet> {
        let mut seen: HashMap<String, Vec<usize>> = HashMap::new();
        for (name, index) in self.engine.seen_rules() {
            seen.entry(name).or_default().push(index);
        }
        let held = self.in_force.iter().map(|(source, _)| HeldRuleSet {
            name: source.name.clone(),
            cluster: source.cluster,
            generation: source.generation,
            seen_rules: seen.get(&source.name).cloned().unwrap_or_default(),
        });
        held.collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.unusable.iter().map(|unusable| Warning {
            reason: "RulesNotUnderstood".into(),
            message: unusable.reason.clone(),
        })
    }
}

fn compile(source: &PolicyRuleSet) -> Result<CompiledRuleSet, String> {
    let set = RuleSet {
        name: source.name.clone(),
        cluster: source.cluster,
        spec: serde_json::from_str(source.spec.get()).map_err(|error| error.to_string())?,
    };
    set.compile().map_err(|error| error.to_string())
}

impl Unusable {
    /// Judges what the set might do from the few fields whose meaning cannot change.
    fn new(source: &PolicyRuleSet, cause: &str) -> Self {
        let spec: Value = serde_json::from_str(source.spec.get()).unwrap_or_default();
        let is_familiar =
            |name: &String| ["topics", "dryRun", "onUnreadable", "rules"].contains(&name.as_str());
        let is_strange = !spec
            .as_object()
            .is_some_and(|fields| fields.keys().all(is_familiar));
        let blocks_unreadable = spec["onUnreadable"] == "block";
        let holds = |other_direction: &str| {
            let acts = |rule: &Value| {
                let direction = rule["direction"].as_str().unwrap_or("produce");
                direction != other_direction
                    && (blocks_unreadable
                        || rule["action"].as_str().unwrap_or("report") != "report")
            };
            spec["dryRun"] != true
                && (is_strange
                    || spec["rules"]
                        .as_array()
                        .is_none_or(|rules| rules.iter().any(acts)))
        };
        let version = env!("CARGO_PKG_VERSION");
        let reason = match spec["rules"][0]["action"] == PolicyRuleSet::AWAITS_READERS {
            true => "writes wait, since a reader's sidecar could not open them: restart the pods that `topicveil status` calls SidecarTooOld".into(),
            false => format!(
                "topicveil {version} cannot apply the rules of {} ({cause}); restart the pod to get the operator's release",
                source.name
            ),
        };
        Self {
            reason,
            topics: serde_json::from_value(spec["topics"].clone()).unwrap_or_default(),
            holds_produce: holds("fetch"),
            holds_fetch: holds("produce"),
        }
    }

    pub fn covers(&self, topic: Option<&str>) -> bool {
        topic.is_none_or(|topic| topics_match(&self.topics, topic))
    }
}
