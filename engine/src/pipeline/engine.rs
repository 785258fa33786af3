//! A policy's rule sets, and which of them cover a topic.

use std::collections::BTreeSet;
use std::sync::Arc;

use topicveil_rules::{Action, PiiRuleSpec, topics_match};

use super::TopicRules;
use crate::cache::Cache;
use crate::rules::{CompiledSet, RuleError};

const MAX_CACHED_TOPICS: usize = 8192;
const MAX_CACHED_COMBINATIONS: usize = 256;

#[derive(Clone, Debug)]
pub struct RuleSet {
    /// `shop/customer` for a PiiRule, `customer` for a ClusterPiiRule.
    pub name: String,
    pub cluster: bool,
    pub spec: PiiRuleSpec,
}

/// Engines can share one, so a change to a policy compiles only the sets that it changes.
#[derive(Clone)]
pub struct CompiledRuleSet(Arc<CompiledSet>);

impl RuleSet {
    pub fn compile(&self) -> Result<CompiledRuleSet, RuleError> {
        let compiled = CompiledSet::new(&self.name, self.cluster, &self.spec)?;
        Ok(CompiledRuleSet(Arc::new(compiled)))
    }
}

pub struct Engine {
    /// In order of precedence: the cluster's first, then by name.
    sets: Vec<Arc<CompiledSet>>,
    by_topic: Cache<String, TopicRules>,
    /// Topics that the same sets cover share one plan.
    by_sets: Cache<Vec<usize>, TopicRules>,
}

impl Default for Engine {
    fn default() -> Self {
        Self {
            sets: Vec::new(),
            by_topic: Cache::new(MAX_CACHED_TOPICS),
            by_sets: Cache::new(MAX_CACHED_COMBINATIONS),
        }
    }
}

impl FromIterator<CompiledRuleSet> for Engine {
    fn from_iter<I: IntoIterator<Item = CompiledRuleSet>>(sets: I) -> Self {
        let mut sets: Vec<_> = sets.into_iter().map(|it| it.0).collect();
        sets.sort_by_cached_key(|set| (!set.cluster, set.options.name.clone()));
        Self {
            sets,
            ..Self::default()
        }
    }
}

impl Engine {
    pub fn new(sets: &[RuleSet]) -> Result<Engine, RuleError> {
        sets.iter().map(RuleSet::compile).collect()
    }

    pub fn topic(&self, topic: &str) -> TopicRules {
        self.by_topic.get_or_make(topic, || {
            self.combine(|set| topics_match(&set.topics, topic))
        })
    }

    /// The rules that cover either topic, each once.
    pub fn either_topic(&self, one: &str, other: &str) -> TopicRules {
        self.combine(|set| topics_match(&set.topics, one) || topics_match(&set.topics, other))
    }

    /// For records that come from no topic: every rule set applies.
    pub fn without_topic(&self) -> TopicRules {
        self.combine(|_| true)
    }

    /// The set's name and the index of each rule whose path has been met.
    pub fn seen_rules(&self) -> Vec<(String, usize)> {
        let seen = self
            .sets
            .iter()
            .flat_map(|set| &set.rules)
            .filter(|rule| rule.was_seen());
        seen.map(|rule| (rule.set.name.clone(), rule.index))
            .collect()
    }

    /// The keys that enforcing rules encrypt with, other than by person.
    pub fn encryption_keys(&self) -> Vec<String> {
        let rules = self.sets.iter().flat_map(|set| &set.rules);
        let encrypting = rules.filter(|rule| {
            rule.action == Action::Encrypt && rule.enforces() && rule.subject.is_none()
        });
        encrypting
            .map(|rule| rule.key.clone())
            .chain(
                self.sets
                    .iter()
                    .filter_map(|set| set.options.quarantine_key.clone()),
            )
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// The keys of enforcing rules' pseudonyms.
    pub fn pseudonym_keys(&self) -> BTreeSet<&str> {
        let rules = self.sets.iter().flat_map(|set| &set.rules);
        let pseudonyms = rules.filter(|rule| rule.enforces());
        let pseudonyms = pseudonyms.filter_map(|rule| rule.pseudonym.as_ref());
        pseudonyms.map(|it| it.key.as_str()).collect()
    }

    /// The SHA-256 of each processor's module.
    pub fn modules(&self) -> impl Iterator<Item = &str> {
        self.sets
            .iter()
            .flat_map(|set| &set.processors)
            .map(|it| it.sha256.as_str())
    }

    fn combine(&self, covers: impl Fn(&CompiledSet) -> bool) -> TopicRules {
        let chosen: Vec<usize> = (0..self.sets.len())
            .filter(|&at| covers(&self.sets[at]))
            .collect();
        self.by_sets.get_or_make(&chosen, || {
            TopicRules::new(&chosen.iter().map(|&at| &*self.sets[at]).collect::<Vec<_>>())
        })
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Engine")
            .field("sets", &self.sets.len())
            .finish_non_exhaustive()
    }
}
