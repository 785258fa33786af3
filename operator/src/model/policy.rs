use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::json;
use serde_json::value::to_raw_value;
use topicveil_api::{
    Features, Policy, PolicyGrant, PolicyRuleSet, Workload, grants_of, internal_topic_globs,
    restrictions_of,
};
use topicveil_engine::Actor;

use super::{Model, RuleSet, RuleSetVersion, ServedPolicy, compatibility};

pub type Labels = BTreeMap<String, String>;

/// What decides which rules hold for a caller.
pub struct Scope {
    /// Whom a key's `writers` must list: the workload or, for a person, the data service.
    pub writer: Workload,
    /// Its namespace and that namespace's labels. A person has none.
    pub own: Option<(String, Labels)>,
    /// Likewise the namespace of the data service's source.
    pub source: Option<(String, Labels)>,
}

impl Scope {
    /// The one that a message names.
    pub fn namespace(&self) -> &str {
        (self.source.as_ref().or(self.own.as_ref())).map_or("", |it| &it.0)
    }
}

/// Past this many distinct policies, further ones are built for each stream.
const MAX_SHARED_POLICIES: usize = 10_000;

impl Model {
    /// The rule sets in force for a namespace: the cluster's first.
    pub fn covering<'a>(
        &'a self,
        namespace: &str,
        labels: &Labels,
    ) -> Vec<(&'a RuleSet, &'a RuleSetVersion)> {
        let sets = ["", namespace]
            .into_iter()
            .filter_map(|scope| self.rule_sets.get(scope));
        let in_force = sets
            .flatten()
            .filter_map(|set| Some((&**set, set.in_force.as_deref()?)));
        in_force
            .filter(|(_, version)| version.selects(labels))
            .collect()
    }

    /// Those of the source's namespace, if there is one, and then those that the caller's own adds.
    pub fn covering_caller(&self, caller: &Scope) -> Vec<(&RuleSet, &RuleSetVersion)> {
        let namespaces = caller.source.iter().chain(&caller.own);
        let mut sets = Vec::from_iter(namespaces.flat_map(|it| self.covering(&it.0, &it.1)));
        if caller.source.is_some() {
            let mut seen = BTreeSet::new();
            sets.retain(|it| seen.insert(&it.1.served.name));
            // As for a pod, the cluster's come first, by name.
            sets.sort_by_key(|(set, it)| {
                (!it.served.cluster, it.served.cluster.then_some(&set.name))
            });
        }
        sets
    }

    /// Whether the key's `writers` let the caller use it in a rule.
    pub fn admits(&self, key: &str, caller: &Scope) -> bool {
        self.keys.admits(key, &caller.writer)
    }

    pub fn grants(&self, workload: &Workload, purpose: Option<&str>) -> Vec<PolicyGrant> {
        grants_of(&self.access, workload, purpose)
    }

    /// Globs of the internal topics of the workload's applications that an invalid AccessPolicy names.
    fn held_topics(&self, workload: &Workload) -> BTreeSet<String> {
        let grants = self.suspended_streams.iter();
        let own = grants.filter(|it| workload.is_named_by(it));
        let applications = own.flat_map(|it| &it.streams_applications);
        applications
            .flat_map(|it| internal_topic_globs(it))
            .collect()
    }
}

/// Every release holds the topics of a rule set that it cannot read, and quotes the word in its log.
fn holding(topics: &BTreeSet<String>) -> serde_json::Result<PolicyRuleSet> {
    let rule = |direction| json!({"direction": direction, "action": "needs-valid-access-policy"});
    let spec = json!({"topics": topics, "rules": [rule("produce"), rule("fetch")]});
    Ok(PolicyRuleSet {
        name: "topicveil:invalid-access-policy".into(),
        cluster: false,
        generation: 1,
        spec: to_raw_value(&spec)?.into(),
    })
}

/// A model, and the policies that have been built from it.
#[derive(Default)]
pub struct ServedModel {
    pub model: Model,
    policies: Mutex<HashMap<PolicyInputs, Arc<ServedPolicy>>>,
}

/// All that makes one policy differ from another of the same model.
#[derive(PartialEq, Eq, Hash)]
struct PolicyInputs {
    /// Addresses, which identify versions for as long as the model lives.
    versions: Vec<usize>,
    grants: Vec<PolicyGrant>,
    held_topics: BTreeSet<String>,
    /// Keys whose `writers` leave the workload out.
    forbidden_keys: Vec<String>,
    actor: Option<Actor>,
    connections: Vec<String>,
    features: Features,
}

impl ServedModel {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            policies: Mutex::default(),
        }
    }

    /// A workload's policy, adapted to its sidecar's features. Workloads with equal policies share one.
    pub fn policy(
        &self,
        workload: &Workload,
        purpose: Option<&str>,
        scope: &Scope,
        account_labels: Option<Labels>,
        connections: &[String],
        features: Features,
    ) -> serde_json::Result<Arc<ServedPolicy>> {
        let model = &self.model;
        let versions: Vec<&RuleSetVersion> =
            model.covering_caller(scope).iter().map(|it| it.1).collect();
        let grants = model.grants(workload, purpose);
        let has_conditions = versions
            .iter()
            .flat_map(|it| &it.spec.rules)
            .any(|rule| rule.when.is_some());
        let actor = account_labels.filter(|_| has_conditions).map(|own| Actor {
            labels: own,
            namespace_labels: scope.own.clone().unwrap_or_default().1,
            ..workload.actor()
        });
        let connections = connections
            .iter()
            .filter_map(|name| model.connections.get(name));
        let forbidden = (model.keys.names()).filter(|key| !model.admits(key, scope));
        let inputs = PolicyInputs {
            forbidden_keys: forbidden.map(Into::into).collect(),
            versions: versions
                .iter()
                .map(|&version| std::ptr::from_ref(version).addr())
                .collect(),
            grants: grants.clone(),
            held_topics: model.held_topics(workload),
            actor: actor.clone(),
            connections: connections
                .clone()
                .map(|state| state.served.name.clone())
                .collect(),
            features,
        };
        let mut policies = self.policies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(served) = policies.get(&inputs) {
            return Ok(served.clone());
        }
        let keys = versions.iter().flat_map(|version| version.keys());
        let keys = keys
            .filter(|key| model.admits(key, scope))
            .chain(grants.iter().flat_map(PolicyGrant::streams_keys))
            .filter_map(|key| Some((key.to_owned(), model.keys.current(key)?.id)))
            .collect();
        let mut policy = Policy {
            rule_sets: versions
                .iter()
                .map(|version| version.served.clone())
                .collect(),
            grants,
            connections: connections.map(|state| state.served.clone()).collect(),
            keys,
            restrictions: restrictions_of(&model.access),
            actor,
            destructions: model.keys.destructions,
            quarantine_topics: model.quarantines.topics(),
        };
        let specs: Vec<_> = versions.iter().map(|version| &version.spec).collect();
        let lacks = compatibility::adapt(&mut policy, &specs, model, features)?;
        if !inputs.held_topics.is_empty() {
            policy.rule_sets.push(holding(&inputs.held_topics)?);
        }
        let served = Arc::new(ServedPolicy::new(policy, lacks));
        if policies.len() < MAX_SHARED_POLICIES {
            policies.insert(inputs, served.clone());
        }
        Ok(served)
    }
}

#[cfg(test)]
impl Scope {
    pub fn of_pod(workload: &Workload, labels: Labels) -> Self {
        Self {
            writer: workload.clone(),
            own: Some((workload.namespace.clone(), labels)),
            source: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::example;
    use crate::model::Sources;

    fn served() -> ServedModel {
        let rules = json!([{"field": "ssn", "action": "mask"}]);
        let selector = json!({"matchLabels": {"tier": "pci"}});
        let grants = json!([{"serviceAccounts": ["shop/billing"], "keys": ["default"]}]);
        let keyless =
            json!([{"serviceAccounts": ["web/joiner"], "streamsApplications": ["joins"]}]);
        let object = |name, spec| Arc::new(example(name, 1, json!({"spec": spec})));
        let sources = Sources {
            rules: vec![
                object("everywhere", json!({"rules": rules})),
                object(
                    "pci",
                    json!({"rules": rules, "namespaceSelector": selector}),
                ),
                object("shop/own", json!({"rules": rules})),
            ],
            access: vec![
                object("billing", json!({"grants": grants})),
                object("invalid", json!({"grants": keyless})),
            ],
            ..Default::default()
        };
        ServedModel::new(Model::build(&sources, &Model::default()))
    }

    fn workload(namespace: &str, account: &str) -> Workload {
        Workload::account(namespace, account)
    }

    fn policy(namespace: &str, tier: &str, account: &str) -> (Vec<String>, usize) {
        let labels = [("tier".to_owned(), tier.to_owned())].into();
        let policy = served()
            .policy(
                &workload(namespace, account),
                None,
                &Scope::of_pod(&workload(namespace, account), labels),
                None,
                &[],
                Features::all(),
            )
            .unwrap()
            .policy
            .clone();
        (
            policy
                .rule_sets
                .iter()
                .map(|set| set.name.clone())
                .collect(),
            policy.grants.len(),
        )
    }

    #[test]
    fn a_workload_gets_only_the_rules_and_grants_that_cover_it() {
        assert_eq!(
            policy("shop", "web", "billing"),
            (vec!["everywhere".into(), "shop/own".into()], 1)
        );
        assert_eq!(
            policy("bank", "pci", "billing"),
            (vec!["everywhere".into(), "pci".into()], 0)
        );
    }

    #[test]
    fn a_caller_of_the_data_service_is_under_the_sources_rules_and_its_own() {
        let served = served();
        let namespace =
            |name: &str, tier: &str| Some((name.into(), [("tier".into(), tier.into())].into()));
        let names = |own, source| {
            let writer = Workload::default();
            let sets = served.model.covering_caller(&Scope {
                writer,
                own,
                source,
            });
            Vec::from_iter(sets.iter().map(|it| it.1.served.name.clone()))
        };
        assert_eq!(
            names(None, namespace("shop", "web")),
            ["everywhere", "shop/own"]
        );
        assert_eq!(names(None, namespace("bank", "web")), ["everywhere"]);
        let all = ["everywhere", "pci", "shop/own"];
        assert_eq!(
            names(namespace("bank", "pci"), namespace("shop", "web")),
            all
        );
        assert_eq!(
            names(namespace("shop", "web"), namespace("bank", "pci")),
            all
        );
        assert_eq!(
            names(namespace("shop", "pci"), namespace("shop", "pci")),
            all
        );
    }

    #[test]
    fn an_invalid_grant_holds_the_streams_state_of_its_own_workloads_only() {
        let (sets, grants) = policy("web", "web", "joiner");
        assert_eq!((&*sets[1], grants), ("topicveil:invalid-access-policy", 0));
        assert_eq!(policy("web", "web", "other").0, ["everywhere"]);
    }

    #[test]
    fn equal_policies_are_shared_and_unequal_ones_are_not() {
        let served = served();
        let policy = |namespace, account| {
            served
                .policy(
                    &workload(namespace, account),
                    None,
                    &Scope::of_pod(&workload(namespace, account), Labels::new()),
                    None,
                    &[],
                    Features::all(),
                )
                .unwrap()
        };
        assert!(Arc::ptr_eq(&policy("a", "x"), &policy("b", "y")));
        assert_ne!(policy("shop", "x").policy, policy("a", "x").policy);
        assert_ne!(policy("shop", "x").policy, policy("shop", "billing").policy);
    }
}
