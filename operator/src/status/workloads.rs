use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use topicveil_api::Warning;
use topicveil_rules::pod::{
    CAPTURE_VARIABLE, CONNECTIONS_VARIABLE, MONITOR_LABEL, SIDECAR_CONTAINER,
};

use super::{MISSING_SIDECAR, NOT_CONNECTED, WorkloadOverview, unread_warning, warning};
use crate::admission;
use crate::kubernetes::{Fields, Kind, Object};
use crate::model::Labels;
use crate::replica_status::{PodGroup, ReplicaStatus, unread};

/// What is known of the running sidecars.
pub enum Sidecars<'a> {
    /// By namespace and pod.
    Connected(HashMap<(&'a str, &'a str), &'a PodGroup>),
    /// Only their warnings, by the pod's UID.
    Events(HashMap<String, Vec<Warning>>),
}

impl<'a> Sidecars<'a> {
    pub fn connected_to(replicas: &'a [ReplicaStatus]) -> Self {
        let groups = replicas.iter().flat_map(|replica| &replica.groups);
        let pods = groups.flat_map(|group| {
            let pods = group.pods.iter();
            pods.map(move |pod| ((group.namespace.as_str(), pod.as_str()), group))
        });
        Self::Connected(pods.collect())
    }
}

/// Sorts pods into workloads, one pod at a time.
pub struct WorkloadCollector<'a> {
    options: &'a admission::Options,
    operator_namespace: &'a str,
    namespaces: &'a BTreeMap<String, Labels>,
    connections: Vec<&'a str>,
    sidecars: Sidecars<'a>,
    /// Their next pods get a sidecar, but a rollout may be paused or stuck.
    injecting: BTreeSet<WorkloadId>,
    workloads: BTreeMap<WorkloadId, WorkloadOverview>,
}

/// Namespace, name and kind.
type WorkloadId = (String, String, String);

impl<'a> WorkloadCollector<'a> {
    pub fn new(
        options: &'a admission::Options,
        operator_namespace: &'a str,
        namespaces: &'a BTreeMap<String, Labels>,
        connections: Vec<&'a str>,
        sidecars: Sidecars<'a>,
    ) -> Self {
        Self {
            options,
            operator_namespace,
            namespaces,
            connections,
            sidecars,
            injecting: BTreeSet::new(),
            workloads: BTreeMap::new(),
        }
    }

    /// Call it before adding that workload's pods.
    pub fn add_template(&mut self, kind: Kind, object: &Object) {
        let namespace = object.namespace().unwrap_or_default();
        let template = object.data["spec"]["template"].clone();
        let mut pod: Pod = serde_json::from_value(template).unwrap_or_default();
        pod.metadata.namespace = Some(namespace.into());
        let labels = self.namespaces.get(namespace).cloned().unwrap_or_default();
        if pod
            .metadata
            .labels
            .as_ref()
            .is_none_or(|it| !it.contains_key(MONITOR_LABEL))
            && admission::wants_sidecar(self.options, self.operator_namespace, &pod, &labels)
        {
            self.injecting
                .insert((namespace.into(), object.name().into(), format!("{kind:?}")));
        }
    }

    pub fn add(&mut self, object: &Object) {
        let phase = object.data["status"]["phase"].as_str();
        if matches!(phase, Some("Succeeded" | "Failed")) {
            return;
        }
        let namespace = object.namespace().unwrap_or_default();
        let pod: Pod = serde_json::from_value(
            json!({"metadata": object.metadata, "spec": object.data["spec"]}),
        )
        .unwrap_or_else(|_| Pod {
            metadata: object.metadata.clone(),
            ..Default::default()
        });
        let labels = self.namespaces.get(namespace).cloned().unwrap_or_default();
        let capture = sidecar_variable(&pod, CAPTURE_VARIABLE);
        let (kind, name) = owner(object);
        let id = (namespace.into(), name.into(), kind.into());
        let is_missing = capture.is_none()
            && (self.injecting.contains(&id)
                || admission::wants_sidecar(self.options, self.operator_namespace, &pod, &labels));
        if capture.is_none() && !is_missing && object.label(MONITOR_LABEL).is_none() {
            return;
        }

        let workload = self
            .workloads
            .entry(id)
            .or_insert_with(|| WorkloadOverview {
                namespace: namespace.into(),
                kind: kind.into(),
                name: name.into(),
                ..Default::default()
            });
        workload.pods += 1;
        workload.captures.extend(capture.map(str::to_owned));
        workload
            .warnings
            .extend(admission::bypassable(&pod).map(|reason| warning("Bypassable", reason)));
        if let Some(covered) = sidecar_variable(&pod, CONNECTIONS_VARIABLE)
            && self
                .options
                .enforce
                .covers(self.operator_namespace, namespace, &labels)
        {
            let open = self
                .connections
                .iter()
                .filter(|&&name| covered.split(',').all(|it| it != name));
            workload.warnings.extend(open.map(|name| {
                let message = format!(
                    "its sidecar does not cover the KafkaConnection {name}: restart its pods"
                );
                warning("ConnectionNotCovered", message)
            }));
        }
        let connected = match &self.sidecars {
            Sidecars::Connected(pods) => pods.get(&(namespace, object.name())),
            Sidecars::Events(pods) => {
                let warnings = pods.get(object.uid()).into_iter().flatten();
                workload.warnings.extend(warnings.cloned());
                workload.reports_hidden |= !is_missing;
                None
            }
        };
        match connected {
            _ if is_missing => {
                let message = "its traffic is not inspected: restart its pods, which were made without a sidecar";
                workload.warnings.push(warning(MISSING_SIDECAR, message));
            }
            Some(group) => {
                workload.current += usize::from(group.current);
                workload.versions.extend(group.version.clone());
                workload.warnings.extend(group.warnings.iter().cloned());
                let counts = group.unread.get(object.name());
                workload
                    .unread
                    .extend(counts.into_iter().flatten().cloned());
            }
            None if object.metadata.deletion_timestamp.is_some() => {}
            None if phase == Some("Running") && workload.reports_hidden => {}
            None if phase == Some("Running") => {
                let message =
                    "it cannot reach the operator, and keeps the rules it has: see the pod's log";
                workload.warnings.push(warning(NOT_CONNECTED, message));
            }
            None => workload.warnings.push(warning(
                "NotStarted",
                "a pod has yet to start: see its events",
            )),
        }
    }

    pub fn workloads(self) -> Vec<WorkloadOverview> {
        let mut workloads: Vec<WorkloadOverview> = self.workloads.into_values().collect();
        for workload in &mut workloads {
            for list in [&mut workload.captures, &mut workload.versions] {
                list.sort();
                list.dedup();
            }
            workload.unread = unread::summed(std::mem::take(&mut workload.unread));
            if !workload.unread.is_empty() {
                workload.warnings.push(unread_warning());
            }
            workload.warnings.sort();
            workload.warnings.dedup();
        }
        workloads
    }
}

/// Read from the sidecar's container, since a pod's annotations can be edited after it starts.
fn sidecar_variable<'a>(pod: &'a Pod, name: &str) -> Option<&'a str> {
    let sidecar = pod
        .spec
        .as_ref()?
        .init_containers
        .as_ref()?
        .iter()
        .find(|it| it.name == SIDECAR_CONTAINER)?;
    sidecar
        .env
        .as_ref()?
        .iter()
        .find(|it| it.name == name)?
        .value
        .as_deref()
}

/// The kind and name of what a user would restart.
fn owner(pod: &Object) -> (&str, &str) {
    let mut owners = pod.metadata.owner_references.iter().flatten();
    let Some(owner) = owners.find(|owner| owner.controller == Some(true)) else {
        return ("Pod", pod.name());
    };
    let deployment = pod
        .label("pod-template-hash")
        .and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
    match (pod.label(MONITOR_LABEL), deployment) {
        (Some(monitor), Some(_)) => ("TopicMonitor", monitor),
        (None, Some(name)) => ("Deployment", name),
        (_, None) => (&owner.kind, &owner.name),
    }
}
