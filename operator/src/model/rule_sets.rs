use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};
use topicveil_api::PolicyRuleSet;
use topicveil_crds::{ClusterPiiRuleSpec, Reach, RuleStatus};
use topicveil_rules::PiiRuleSpec;

use super::Labels;
use crate::kubernetes::{Fields, Object};

/// A PiiRule or a ClusterPiiRule.
pub struct RuleSet {
    pub uid: String,
    pub name: String,
    /// The resource's latest generation, which is in force unless it has a `problem`.
    pub generation: i64,
    pub problem: Option<String>,
    pub in_force: Option<Arc<RuleSetVersion>>,
}

/// One valid version of a rule set.
pub struct RuleSetVersion {
    pub spec: PiiRuleSpec,
    /// The resource's whole spec, as the status keeps it.
    pub stored: String,
    pub served: PolicyRuleSet,
    /// `None` if this release cannot read its selector. It then covers every namespace.
    reach: Option<Reach>,
}

impl PartialEq for RuleSet {
    fn eq(&self, other: &Self) -> bool {
        (&self.uid, self.generation, self.generation_in_force())
            == (&other.uid, other.generation, other.generation_in_force())
    }
}

impl RuleSet {
    /// An invalid spec leaves in force the newer of the version that this replica remembers and
    /// the one in the status, which is all there is after a restart.
    pub(super) fn read(object: &Object, known: Option<&Arc<Self>>) -> Arc<Self> {
        let unchanged = known.filter(|known| known.generation == object.generation());
        let checked = match unchanged.map(|known| (known, &known.problem)) {
            Some((known, None)) => return known.clone(),
            Some((_, Some(problem))) => Err(problem.clone()),
            None => valid_spec(object),
        };
        let (problem, in_force) = match checked {
            Ok(spec) => (None, RuleSetVersion::new(object, object.generation(), spec)),
            Err(problem) => {
                let remembered = known.and_then(|known| known.in_force.clone());
                let versions = RuleSetVersion::from_status(object)
                    .into_iter()
                    .chain(remembered);
                (
                    Some(problem),
                    versions.max_by_key(|version| version.served.generation),
                )
            }
        };
        let (uid, name) = (object.uid().to_owned(), object.name().to_owned());
        Arc::new(Self {
            uid,
            name,
            generation: object.generation(),
            problem,
            in_force,
        })
    }

    pub fn generation_in_force(&self) -> Option<i64> {
        self.in_force
            .as_ref()
            .map(|version| version.served.generation)
    }
}

/// The spec without its defaults, which a sidecar that is older than some field can still read.
fn valid_spec(object: &Object) -> Result<Value, String> {
    let (rules, spec) = if object.namespace().is_some() {
        let spec: PiiRuleSpec = object.spec()?;
        (spec.clone(), json!(spec))
    } else {
        let spec: ClusterPiiRuleSpec = object.spec()?;
        Reach::of_selector(spec.namespace_selector.clone()).map_err(|error| error.to_string())?;
        (spec.rule_set(), json!(spec))
    };
    topicveil_engine::validate(&rules).map_err(|error| error.to_string())?;
    Ok(spec)
}

impl RuleSetVersion {
    fn from_status(object: &Object) -> Option<Arc<Self>> {
        let status: RuleStatus = object.status();
        let spec = serde_json::from_str(&status.last_valid_spec?).ok()?;
        Self::new(object, status.last_valid_generation?, spec)
    }

    /// `spec` may have been found valid by a later operator, and mean nothing to this one. It is
    /// served all the same: a sidecar either understands it or refuses the topics it covers.
    fn new(object: &Object, generation: i64, mut spec: Value) -> Option<Arc<Self>> {
        let stored = spec.to_string();
        let selector = spec.as_object_mut()?.shift_remove("namespaceSelector");
        let selector = selector.and_then(|it| LabelSelector::deserialize(it).ok());
        let served = PolicyRuleSet {
            name: match object.namespace() {
                Some(namespace) => format!("{namespace}/{}", object.name()),
                None => object.name().to_owned(),
            },
            cluster: object.namespace().is_none(),
            generation,
            spec: serde_json::value::to_raw_value(&spec).ok()?.into(),
        };
        Some(Arc::new(Self {
            spec: PiiRuleSpec::deserialize(&spec).unwrap_or_default(),
            stored,
            served,
            reach: Reach::of_selector(selector).ok(),
        }))
    }

    pub fn selects(&self, namespace_labels: &Labels) -> bool {
        let reach = self.reach.as_ref();
        reach.is_none_or(|it| it.covers("", namespace_labels))
    }

    /// Names of the keys with which it encrypts or quarantines, with repeats.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.spec.key_names()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::example;

    fn spec(regex: &str) -> Value {
        json!({"rules": [{"field": "ssn", "type": "pattern-match", "regex": regex}]})
    }

    fn served(set: &RuleSet) -> Value {
        serde_json::from_str(set.in_force.as_ref().unwrap().served.spec.get()).unwrap()
    }

    #[test]
    fn an_invalid_edit_leaves_the_last_valid_version_in_force() {
        let valid = RuleSet::read(&example("shop/a", 1, json!({"spec": spec("a+")})), None);
        let edited = RuleSet::read(
            &example("shop/a", 2, json!({"spec": spec("(")})),
            Some(&valid),
        );
        assert!(edited.problem.as_ref().unwrap().contains("rules[0].regex"));
        assert_eq!(
            (edited.generation_in_force(), served(&edited)),
            (Some(1), spec("a+"))
        );
    }

    #[test]
    fn a_replica_that_missed_a_valid_version_takes_it_from_the_status() {
        let first = RuleSet::read(&example("shop/a", 1, json!({"spec": spec("a+")})), None);
        let status = json!({"lastValidSpec": spec("b+").to_string(), "lastValidGeneration": 2});
        let object = example("shop/a", 3, json!({"spec": spec("("), "status": status}));
        for known in [None, Some(&first)] {
            assert_eq!(served(&RuleSet::read(&object, known)), spec("b+"));
        }
    }

    #[test]
    fn a_rule_from_a_later_release_is_still_served_after_a_downgrade() {
        let later = json!({"rules": [{"field": "ssn", "action": "tokenise"}]});
        let status = json!({"lastValidSpec": later.to_string(), "lastValidGeneration": 1});
        let set = RuleSet::read(
            &example("a", 1, json!({"spec": later, "status": status})),
            None,
        );
        assert!(set.problem.is_some());
        assert_eq!(served(&set), later);
    }
}
