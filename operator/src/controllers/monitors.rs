use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use topicveil_crds::{API_VERSION, MonitorStatus, TopicMonitorSpec};
use topicveil_rules::pod::MONITOR_LABEL;

use super::{Conditions, Controllers, RETRY, ReconcileContext, ReconcileError};
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::model::NotReady;
use crate::monitors::{Evidence, deployment, deployment_name, group_name, outdated};

/// The name becomes a label's value.
const MAX_NAME: usize = 63;
/// Set by `kubectl rollout restart`, and not drift.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// The last attempt to write a monitor's Deployment.
///
/// The API server fills in defaults, so a Deployment cannot be compared with the spec it came
/// from. But any edit raises its generation, and writing an unchanged spec changes nothing.
pub(super) struct Deployed {
    spec: Value,
    /// The Deployment's UID and generation.
    outcome: Result<(String, i64), NotReady>,
    at: Instant,
}

impl Controllers {
    pub(super) async fn reconcile_monitor(
        &self,
        monitor: &Object,
        context: &ReconcileContext,
    ) -> Result<MonitorStatus, ReconcileError> {
        let (namespace, name) = (monitor.namespace().unwrap_or_default(), monitor.name());
        let existing = self
            .store
            .get(Kind::Deployment, namespace, &deployment_name(name));
        let count = |field: &str| {
            let count = existing
                .as_ref()
                .and_then(|it| it.data["status"][field].as_i64());
            count.unwrap_or_default() as i32
        };
        let mut status = MonitorStatus {
            replicas: count("replicas"),
            ready_replicas: count("readyReplicas"),
            selector: format!("{MONITOR_LABEL}={name}"),
            group: group_name(namespace, name),
            ..Default::default()
        };
        let clean;
        let (mut reason, mut readiness) = ("Reading", Ok(()));
        match valid_spec(monitor) {
            Err(problem) => {
                // Its pods go on with the last valid spec, and what they found is still stored.
                let earlier: MonitorStatus = monitor.status();
                status.topics = outdated(earlier.topics);
                status.omitted_topics = earlier.omitted_topics;
                status.unprotected_fields = earlier.unprotected_fields;
                (readiness, clean) = (Err(problem.clone()), Err(problem));
            }
            Ok(spec) => {
                let generation = self.deploy(monitor, &spec, existing.as_ref()).await?;
                let is_rolled_out = (generation.as_ref()).is_ok_and(|&it| {
                    i64::from(count("observedGeneration")) >= it
                        && count("updatedReplicas") == count("replicas")
                });
                clean = self.add_findings(monitor, &spec, is_rolled_out, context, &mut status);
                readiness = readiness.and(connection_exists(&spec, context)).and(
                    generation.and_then(|it| rolled_out(existing.as_deref(), it, spec.replicas)),
                );
                if spec.replicas == 0 {
                    reason = "ScaledToZero";
                }
            }
        }
        let conditions = Conditions::of(monitor, context.now);
        status.conditions = vec![
            conditions.ready(reason, readiness),
            conditions.condition("Clean", "NothingFound", clean),
        ];
        Ok(status)
    }

    /// Makes the Deployment what it should be, and returns its generation.
    async fn deploy(
        &self,
        monitor: &Object,
        spec: &TopicMonitorSpec,
        existing: Option<&Arc<Object>>,
    ) -> Result<Result<i64, NotReady>, KubernetesError> {
        let namespace = monitor.namespace().unwrap_or_default();
        let spec = deployment(
            namespace,
            monitor.name(),
            spec,
            &self.settings,
            &self.authority.borrow(),
        );
        let deployed = || self.deployed.lock().unwrap_or_else(PoisonError::into_inner);
        let owned =
            existing.filter(|it| it.metadata.owner_references == Some(vec![owner(monitor)]));
        if let Some(last) = deployed()
            .get(monitor.uid())
            .filter(|last| last.spec == spec)
        {
            match (&last.outcome, owned) {
                (Ok((uid, generation)), Some(it))
                    if it.uid() == uid && it.generation() <= *generation =>
                {
                    return Ok(Ok(*generation));
                }
                (Err(problem), _) if last.at.elapsed() < RETRY => return Ok(Err(problem.clone())),
                _ => {}
            }
        }
        let outcome = match self.write_deployment(monitor, spec.clone()).await {
            Ok(Some(written)) => Ok((written.uid().to_owned(), written.generation())),
            Ok(None) => {
                let name = deployment_name(monitor.name());
                Err(NotReady::new(
                    "NameTaken",
                    format!("the Deployment {name} is someone else's: rename one of the two"),
                ))
            }
            Err(error) if error.is_conflict() => return Err(error),
            Err(error) => Err(NotReady::new("DeploymentRefused", error)),
        };
        let monitors = self.store.all(Kind::TopicMonitor);
        let live: BTreeSet<&str> = monitors.iter().map(|it| it.uid()).collect();
        let mut deployed = deployed();
        deployed.retain(|uid, _| live.contains(uid.as_str()));
        deployed.insert(
            monitor.uid().to_owned(),
            Deployed {
                spec,
                outcome: outcome.clone(),
                at: Instant::now(),
            },
        );
        Ok(outcome.map(|(_, generation)| generation))
    }

    /// `None` if the name belongs to a Deployment that is not ours.
    async fn write_deployment(
        &self,
        monitor: &Object,
        mut spec: Value,
    ) -> Result<Option<Object>, KubernetesError> {
        let deployments = Collection::new(&self.client, Kind::Deployment, monitor.namespace());
        let name = deployment_name(monitor.name());
        let live = deployments.get(&name).await?;
        let is_new = live.is_none();
        let mut object = live.unwrap_or_else(|| Kind::Deployment.object(&name, json!({})));
        // A selector cannot be edited, so it still tells after labels and owners have drifted.
        if !is_new && object.data["spec"]["selector"] != spec["selector"] {
            return Ok(None);
        }
        if let Some(time) =
            object.data["spec"]["template"]["metadata"]["annotations"].get(RESTARTED_AT)
        {
            spec["template"]["metadata"]["annotations"] = json!({RESTARTED_AT: time});
        }
        object.data["spec"] = spec;
        object.metadata.owner_references = Some(vec![owner(monitor)]);
        object
            .metadata
            .labels
            .get_or_insert_default()
            .insert(MONITOR_LABEL.into(), monitor.name().into());
        let written = if is_new {
            deployments.create(&object).await
        } else {
            deployments.replace(&object).await
        };
        written.map(Some)
    }

    /// Returns the `Clean` condition.
    fn add_findings(
        &self,
        monitor: &Object,
        spec: &TopicMonitorSpec,
        is_rolled_out: bool,
        context: &ReconcileContext,
        status: &mut MonitorStatus,
    ) -> Result<(), NotReady> {
        let namespace = monitor.namespace().unwrap_or_default();
        let labels = self.store.namespace_labels(namespace).unwrap_or_default();
        let rule_sets = context.served.model.covering(namespace, &labels);
        let rule_sets = rule_sets.iter().map(|(_, version)| {
            let served = &version.served;
            (served.name.as_str(), served.generation, &version.spec)
        });
        let groups = context.replicas.iter().flat_map(|replica| &replica.groups);
        let pods = groups.filter(|group| {
            group.namespace == namespace && group.monitor.as_deref() == Some(monitor.name())
        });
        let evidence = Evidence {
            spec,
            rule_sets: rule_sets.collect(),
            pods: pods.collect(),
            is_rolled_out,
        };
        evidence.update(monitor.status(), status)
    }
}

/// A CRD that lacks a kind refuses the whole status, and the last one, perhaps clean, would stay.
/// This is one that it takes. `None` if no kind can be the cause.
pub(super) fn for_older_definition(
    monitor: &Object,
    mut status: MonitorStatus,
    now: Timestamp,
) -> Option<MonitorStatus> {
    let fields = &mut status.unprotected_fields;
    let left_out: Vec<_> = fields.extract_if(.., |it| !it.kind.is_original()).collect();
    let (count, first) = (left_out.len(), left_out.first()?);
    let message = format!(
        "the TopicMonitor CRD is older than the operator, so `unprotectedFields` leaves out {count} found in clear, such as {} in the topic {}: upgrade the chart, or apply manifests/definitions.yaml",
        first.kind, first.topic
    );
    let problem = NotReady::new("DefinitionOutdated", message);
    let ready = Conditions::of(monitor, now).ready("", Err(problem));
    status.conditions.retain(|it| it.type_ != ready.type_);
    status.conditions.insert(0, ready);
    Some(status)
}

fn valid_spec(monitor: &Object) -> Result<TopicMonitorSpec, NotReady> {
    if monitor.name().len() > MAX_NAME {
        return Err(NotReady::invalid(format!(
            "give it a name of at most {MAX_NAME} characters"
        )));
    }
    let spec: TopicMonitorSpec = monitor.spec().map_err(NotReady::invalid)?;
    spec.check().map_err(NotReady::invalid)?;
    Ok(spec)
}

fn owner(monitor: &Object) -> OwnerReference {
    OwnerReference {
        api_version: API_VERSION.into(),
        kind: "TopicMonitor".into(),
        name: monitor.name().into(),
        uid: monitor.uid().into(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

fn connection_exists(spec: &TopicMonitorSpec, context: &ReconcileContext) -> Result<(), NotReady> {
    let name = spec.connection_name();
    if context.served.model.connections.contains_key(name) {
        return Ok(());
    }
    Err(NotReady::new(
        "ConnectionNotFound",
        format!("the KafkaConnection {name} does not exist or is not ready"),
    ))
}

fn rolled_out(deployment: Option<&Object>, generation: i64, wanted: i32) -> Result<(), NotReady> {
    let status = deployment.map_or(&Value::Null, |it| &it.data["status"]);
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    if let Some(failure) =
        conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")
    {
        return Err(NotReady::new(
            "PodsRefused",
            failure["message"].as_str().unwrap_or_default(),
        ));
    }
    // Pods of an older template are ready too, and do not count.
    let ready = match count("observedGeneration") >= generation {
        true => (count("readyReplicas") - (count("replicas") - count("updatedReplicas"))).max(0),
        false => 0,
    };
    if ready >= wanted.into() {
        return Ok(());
    }
    let message =
        format!("{ready} of {wanted} pods are reading: if this lasts, see their events and logs");
    Err(NotReady::new("PodsNotReady", message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::example;

    #[test]
    fn an_older_definition_is_given_the_kinds_that_it_knows_and_is_named() {
        let (monitor, now) = (example("shop/m", 1, json!({})), Timestamp::UNIX_EPOCH);
        let conditions = Conditions::of(&monitor, now);
        let in_clear = Err(NotReady::new("UnprotectedField", ""));
        let conditions = [
            conditions.ready("Reading", Ok(())),
            conditions.condition("Clean", "", in_clear),
        ];
        let fields = ["email", "secret"].map(|it| json!({"topic": "t", "field": "f", "kind": it}));
        let status = json!({"conditions": conditions, "unprotectedFields": fields});
        let status = serde_json::from_value(status).unwrap();
        let status = for_older_definition(&monitor, status, now).unwrap();
        assert_eq!(json!(status.unprotected_fields), json!([fields[0]]));
        let reasons = Vec::from_iter(status.conditions.iter().map(|it| it.reason.as_str()));
        assert_eq!(reasons, ["DefinitionOutdated", "UnprotectedField"]);
        assert!(
            status.conditions[0]
                .message
                .contains("secret in the topic t")
        );
        assert!(for_older_definition(&monitor, status, now).is_none());
    }

    #[test]
    fn a_monitor_is_ready_only_when_pods_of_its_latest_spec_are() {
        let ready = |observed: i64, replicas: i32, updated: i32, ready: i32| {
            let status = json!({
                "observedGeneration": observed, "replicas": replicas,
                "updatedReplicas": updated, "readyReplicas": ready,
            });
            rolled_out(Some(&example("shop/m", 2, json!({"status": status}))), 2, 1).is_ok()
        };
        assert!(ready(2, 1, 1, 1));
        assert!(!ready(1, 1, 1, 1));
        assert!(!ready(2, 2, 1, 1));
    }
}
