//! A policy, compiled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use topicveil_api::{Connection, HeldRuleSet, Policy, PolicyRuleSet, Warning};
use topicveil_engine::{Engine, RuleSet, TopicRules};
use topicveil_rules::{PiiRuleSpec, topics_match};

use crate::lock;

pub(super) struct CompiledPolicy {
    pub policy: Arc<Policy>,
    /// Also those that have left the policy: their traffic goes on, and must be read as before.
    pub connections: Vec<Connection>,
    pub engine: Arc<Engine>,
    pub unusable: Vec<Unusable>,
    /// The sets in force, with the rules that earlier engines saw.
    held: Vec<HeldRuleSet>,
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
            let (engine, unusable, held) = (
                earlier.engine.clone(),
                earlier.unusable.clone(),
                earlier.held.clone(),
            );
            return Self {
                policy,
                connections,
                engine,
                unusable,
                held,
                streams: Mutex::default(),
            };
        }
        let held_earlier = earlier.map(CompiledPolicy::held).unwrap_or_default();
        let (mut sets, mut unusable, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for source in &policy.rule_sets {
            let PolicyRuleSet {
                name,
                cluster,
                generation,
                ..
            } = source.clone();
            match read(source) {
                Ok(spec) => {
                    let same = |it: &&HeldRuleSet| {
                        (&it.name, it.cluster, it.generation) == (&name, cluster, generation)
                    };
                    let seen_rules = held_earlier
                        .iter()
                        .find(same)
                        .map(|it| it.seen_rules.clone())
                        .unwrap_or_default();
                    held.push(HeldRuleSet {
                        name: name.clone(),
                        cluster,
                        generation,
                        seen_rules,
                    });
                    sets.push(RuleSet {
                        name,
                        cluster,
                        spec,
                    });
                }
                Err(cause) => unusable.push(Unusable::new(source, &cause)),
            }
        }
        let engine = Engine::new(&sets).unwrap_or_else(|error| {
            // Valid apart and not together: none is in force, so each that enforces holds traffic.
            unusable = policy
                .rule_sets
                .iter()
                .map(|source| Unusable::new(source, &error.to_string()))
                .collect();
            held.clear();
            Engine::default()
        });
        unusable
            .iter()
            .for_each(|unusable| tracing::warn!("{}", unusable.reason));
        Self {
            engine: Arc::new(engine),
            policy,
            connections,
            unusable,
            held,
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
        let mut held = self.held.clone();
        for set in &mut held {
            set.seen_rules
                .extend(seen.get(&set.name).into_iter().flatten());
            set.seen_rules.sort_unstable();
            set.seen_rules.dedup();
        }
        held
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.unusable.iter().map(|unusable| Warning {
            reason: "RulesNotUnderstood".into(),
            message: unusable.reason.clone(),
        })
    }
}

fn read(source: &PolicyRuleSet) -> Result<PiiRuleSpec, String> {
    let spec = serde_json::from_str(source.spec.get()).map_err(|error| error.to_string())?;
    topicveil_engine::validate(&spec).map_err(|error| error.to_string())?;
    Ok(spec)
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
        Self {
            reason: format!(
                "topicveil {version} cannot apply the rules of {} ({cause}); restart the pod to get the operator's release",
                source.name
            ),
            topics: serde_json::from_value(spec["topics"].clone()).unwrap_or_default(),
            holds_produce: holds("fetch"),
            holds_fetch: holds("produce"),
        }
    }

    pub fn covers(&self, topic: Option<&str>) -> bool {
        topic.is_none_or(|topic| topics_match(&self.topics, topic))
    }
}
