use topicveil_crds::RuleStatus;
use topicveil_rules::{Action, Direction, KeyUse, Part, PiiRuleSpec, Rule};

use super::{Conditions, Controllers, ReconcileContext};
use crate::kubernetes::{Fields, Object};
use crate::model::{Keys, Model, NotReady, RuleSet, RuleSetVersion};
use crate::replica_status::RuleSetHolders;

impl Controllers {
    pub(super) async fn module_readiness(
        &self,
        object: &Object,
        context: &ReconcileContext,
    ) -> Result<(), NotReady> {
        let set = context
            .served
            .model
            .rule_set(object.namespace(), object.name());
        let Some(version) = set.and_then(|set| set.in_force.as_ref()) else {
            return Ok(());
        };
        for processor in &version.spec.processors {
            if let Err(cause) = self
                .services
                .modules
                .get(object.namespace(), processor)
                .await
            {
                let message = format!("records wait for the processor {}: {cause}", processor.name);
                return Err(NotReady::new("ModuleUnavailable", message));
            }
        }
        Ok(())
    }
}

/// The status of a PiiRule or ClusterPiiRule, or `None` while the model has yet to catch up.
pub(super) fn status(
    object: &Object,
    context: &ReconcileContext,
    modules: Result<(), NotReady>,
) -> Option<RuleStatus> {
    let model = &context.served.model;
    let set = model.rule_set(object.namespace(), object.name())?;
    let previous: RuleStatus = object.status();
    // The model may lag the object, and must not overwrite a newer last valid version.
    let stale = set.problem.is_some() && previous.last_valid_generation > set.generation_in_force();
    if set.uid != object.uid() || set.generation != object.generation() || stale {
        return None;
    }
    let mut status = RuleStatus::default();
    let mut readiness = Ok(());
    if let Some(version) = &set.in_force {
        count(&mut status, object, set, version, context);
        status.unseen_rules = unseen_rules(set, version, &previous, context);
        let namespace = object.namespace();
        readiness = check_keys(&version.spec, namespace, &model.keys, &mut status.warnings)
            .and(check_readers(&version.spec, model))
            .and(modules);
        status.last_valid_spec = Some(version.stored.clone());
        status.last_valid_generation = set.generation_in_force();
    }
    let behind = status.sidecars - status.current_sidecars;
    let mut propagation = match behind {
        0 => Ok(()),
        _ => Err(NotReady::new(
            "Pending",
            format!("{behind} of {} do not hold it yet", status.sidecars),
        )),
    };
    if let Some(problem) = &set.problem {
        let in_force = match set.generation_in_force() {
            Some(generation) => {
                format!("generation {generation}, the last valid one, stays in force")
            }
            None => "none of its rules is in force".to_owned(),
        };
        readiness = Err(NotReady::invalid(format!("{problem}; {in_force}")));
        propagation = Err(NotReady::invalid(in_force));
    }
    let conditions = Conditions::of(object, context.now);
    status.conditions = vec![
        conditions.ready("InForce", readiness),
        conditions.condition("Propagated", "HeldByAll", propagation),
    ];
    Some(status)
}

/// Pods are counted by namespace, not by what their replica serves them, so those on a replica
/// that has not seen the rule yet count as behind.
fn count(
    status: &mut RuleStatus,
    object: &Object,
    set: &RuleSet,
    version: &RuleSetVersion,
    context: &ReconcileContext,
) {
    let covered: usize = match object.namespace() {
        Some(namespace) => context
            .connected
            .get(namespace)
            .map_or(0, |(pods, _)| *pods),
        None => context
            .connected
            .values()
            .filter(|(_, labels)| version.selects(labels))
            .map(|it| it.0)
            .sum(),
    };
    let holders: usize = holders_by_replica(set, context)
        .map(|held| held.holders)
        .sum();
    status.sidecars = covered.try_into().unwrap_or(i32::MAX);
    status.current_sidecars = holders.min(covered).try_into().unwrap_or(i32::MAX);
}

fn holders_by_replica<'a>(
    set: &'a RuleSet,
    context: &'a ReconcileContext,
) -> impl Iterator<Item = &'a RuleSetHolders> {
    let all = context
        .replicas
        .iter()
        .filter_map(|replica| replica.rule_sets.get(&set.uid));
    all.filter(|held| Some(held.generation) == set.generation_in_force())
}

/// A rule that has been seen stays so, after the pod that saw it has gone, until the next edit.
fn unseen_rules(
    set: &RuleSet,
    version: &RuleSetVersion,
    previous: &RuleStatus,
    context: &ReconcileContext,
) -> Vec<String> {
    let same_version = previous.last_valid_spec.as_ref() == Some(&version.stored);
    let rules = version.spec.rules.iter().enumerate();
    rules
        .filter(|(index, _)| {
            !holders_by_replica(set, context).any(|held| held.seen.contains(index))
        })
        .filter_map(|(index, rule)| Some(format!("rules[{index}]: {}", path(rule)?)))
        .filter(|entry| !same_version || previous.unseen_rules.contains(entry))
        .collect()
}

fn path(rule: &Rule) -> Option<String> {
    let parts = [&rule.record, &rule.field, &rule.pointer, &rule.tag];
    let parts: Vec<&str> = parts.into_iter().filter_map(Option::as_deref).collect();
    (!parts.is_empty()).then(|| parts.join(" "))
}

fn check_readers(spec: &PiiRuleSpec, model: &Model) -> Result<(), NotReady> {
    let topics = Vec::from_iter(model.topics_with_old_readers(spec).into_iter().take(5));
    if topics.is_empty() {
        return Ok(());
    }
    let message = format!(
        "writers of {} wait for a reader whose sidecar could not open what they write: restart the pods that `topicveil status` calls SidecarTooOld",
        topics.join(", ")
    );
    Err(NotReady::new("ReadersTooOld", message))
}

/// A condition's reason, and the end of its message.
fn key_problem(
    keys: &Keys,
    (key, usage): (&str, KeyUse),
    namespace: Option<&str>,
) -> Option<(&'static str, &'static str)> {
    if keys.current(key).is_none() {
        return Some(keys.why_not_current(key));
    }
    if let Some(problem) = keys.misuse(key, usage) {
        return Some(("KeyUnsuitable", problem));
    }
    if usage == KeyUse::Subjects && keys.subjects(key).is_none() {
        return Some(keys.why_not_current(key));
    }
    let (writers, namespace) = (keys.spec(key)?.writers.as_ref()?, namespace?);
    (!writers
        .iter()
        .any(|it| it.split('/').next() == Some(namespace)))
    .then_some((
        "KeyNotAllowed",
        "lists no service account of this namespace in its `writers`: add one",
    ))
}

/// Lists what is easy to miss. Fails if writers are being refused for want of a key.
fn check_keys(
    spec: &PiiRuleSpec,
    namespace: Option<&str>,
    keys: &Keys,
    warnings: &mut Vec<String>,
) -> Result<(), NotReady> {
    let mut readiness = Ok(());
    let mut refusals = Vec::new();
    for (index, rule) in spec.rules.iter().enumerate() {
        let rewrites = matches!(
            rule.action,
            Action::Mask | Action::Encrypt | Action::Pseudonymize
        );
        if rewrites && rule.part == Part::Key && rule.direction == Direction::Produce {
            warnings.push(format!(
                "rules[{index}] changes record keys: compaction will not match them with the keys of \
                 earlier records, so a tombstone no longer deletes a record with a plaintext key: \
                 rewrite those with `topicveil migrate`. Masks can also merge different keys into one"
            ));
        }
        let second_hop = rule.second_hop_warning();
        warnings.extend(second_hop.map(|it| format!("rules[{index}]: {it}")));
        for (key, usage) in rule.key_uses() {
            let is_randomized = keys
                .current(key)
                .is_some_and(|it| it.is_deterministic() != Some(true));
            let problem = key_problem(keys, (key, usage), namespace).or((rule.part == Part::Key
                && is_randomized)
                .then_some((
                    "KeyNotDeterministic",
                    "is not deterministic, as a record key needs: name one that is",
                )));
            refusals.extend(problem.map(|it| (format!("rules[{index}]"), key, it)));
        }
    }
    if let Some(key) = spec.quarantine_key.as_deref() {
        let problem = key_problem(keys, (key, KeyUse::Encryption), namespace);
        refusals.extend(problem.map(|it| ("quarantine".into(), key, it)));
    }
    for (what, key, (reason, message)) in refusals {
        let message = format!(
            "{what} is refusing the records it matches, since the EncryptionKey {key} {message}"
        );
        if spec.dry_run {
            warnings.push(message.replacen("is refusing", "would refuse", 1));
        } else {
            warnings.push(message.clone());
            readiness = readiness.and(Err(NotReady::new(reason, message)));
        }
    }
    readiness
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;
    use crate::kubernetes::example;
    use crate::model::{Labels, ServedModel, Sources};
    use crate::replica_status::ReplicaStatus;

    fn rule(rules: Value) -> Object {
        example("shop/a", 2, json!({"spec": {"rules": rules}}))
    }

    /// Three pods, on replicas that each report a generation, its holders and the rules seen.
    fn status_with(object: &Object, replicas: &[(i64, usize, &[usize])]) -> RuleStatus {
        let sources = Sources {
            rules: vec![Arc::new(object.clone())],
            ..Default::default()
        };
        let replica = |&(generation, holders, seen): &(i64, usize, &[usize])| {
            let held = RuleSetHolders {
                generation,
                holders,
                seen: seen.iter().copied().collect(),
            };
            ReplicaStatus {
                rule_sets: [(object.uid().to_owned(), held)].into(),
                ..Default::default()
            }
        };
        let context = ReconcileContext {
            served: Arc::new(ServedModel::new(Model::build(&sources, &Model::default()))),
            replicas: replicas.iter().map(replica).collect(),
            connected: [("shop".to_owned(), (3, Labels::new()))].into(),
            now: Timestamp::now(),
        };
        status(object, &context, Ok(())).unwrap()
    }

    #[test]
    fn a_rule_is_propagated_only_when_the_pods_of_every_replica_hold_it() {
        let object = rule(json!([{"field": "a"}]));
        let lagging = status_with(&object, &[(2, 2, &[]), (1, 1, &[])]);
        assert_eq!((lagging.current_sidecars, lagging.sidecars), (2, 3));
        assert_eq!(lagging.conditions[1].status, "False");
        assert_eq!(
            status_with(&object, &[(2, 2, &[]), (2, 1, &[])]).conditions[1].status,
            "True"
        );
    }

    #[test]
    fn a_rule_stays_seen_after_the_pod_that_saw_it_has_gone() {
        let mut object = rule(json!([{"field": "ssn"}, {"field": "snn"}]));
        object.data["status"] = json!(status_with(&object, &[(2, 3, &[0])]));
        let later = status_with(&object, &[(2, 3, &[])]);
        assert_eq!(later.unseen_rules, ["rules[1]: snn"]);
        assert_eq!(json!(later), object.data["status"]);
    }

    #[test]
    fn a_missing_quarantine_key_makes_the_rules_not_ready() {
        let spec =
            json!({"quarantineKey": "held", "rules": [{"field": "a", "action": "quarantine"}]});
        let status = status_with(&example("shop/a", 2, json!({"spec": spec})), &[]);
        assert_eq!(status.conditions[0].reason, "KeyNotFound");
        assert!(status.warnings[0].contains("EncryptionKey held does not exist"));
    }

    #[test]
    fn encrypting_record_keys_with_a_missing_key_gives_both_warnings() {
        let rules = json!([{"in": "key", "action": "encrypt", "encrypt": {"key": "ids"}}]);
        let status = status_with(&rule(rules), &[]);
        assert_eq!(status.conditions[0].reason, "KeyNotFound");
        assert!(status.warnings[0].contains("tombstone") && status.warnings[1].contains("ids"));
        assert!(status.warnings[0].contains("topicveil migrate"));
    }
}
