use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use topicveil_api::Warning;

use super::resources::{lost_resource, resource};
use super::workloads::{Sidecars, WorkloadCollector};
use super::{Operator, Overview, Replica, ResourceOverview, pod_events, warning};
use crate::installation::{Cluster, ClusterError, find_deployment};
use crate::kubernetes::{Collection, Fields, Kind};
use crate::model::Labels;
use crate::replica_status::{REPLICA_STATUS_LABEL, ReplicaStatus};
use crate::{admission, lost};

const INJECTION_VARIABLE: &str = "TOPICVEIL_INJECTION";

/// `only` is a namespace. With it, what the user may not read is listed as not checked.
pub async fn gather(cluster: &Cluster, only: Option<&str>) -> Result<Overview, ClusterError> {
    match gather_with(&cluster.connect().await?, only).await {
        Err(ClusterError::Forbidden(cause)) if only.is_none() => Err(ClusterError::Forbidden(
            format!("{cause}; with the rights of one namespace, name it with -n"),
        )),
        outcome => outcome,
    }
}

pub(crate) async fn gather_with(
    client: &kube::Client,
    only: Option<&str>,
) -> Result<Overview, ClusterError> {
    let mut gatherer = Gatherer {
        client,
        only,
        not_checked: Vec::new(),
    };
    let (mut operator, options) = gatherer.operator().await?;
    let replicas = gatherer.replicas(&mut operator).await?;
    let labels = gatherer.namespace_labels().await?;
    let mut resources = gatherer.resources(&mut operator).await?;
    resources.extend(gatherer.lost_resources(&operator, &resources).await?);
    let sidecars = match &replicas {
        Some(replicas) => Sidecars::connected_to(replicas),
        None => Sidecars::Events(gatherer.warnings_in_events().await?),
    };

    let connections = resources.iter().filter(|it| it.kind == "KafkaConnection");
    let connections = connections.map(|it| it.name.as_str()).collect();
    let mut collector = WorkloadCollector::new(
        &options,
        &operator.namespace,
        &labels,
        connections,
        sidecars,
    );
    for kind in [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet] {
        Collection::new(client, kind, only)
            .visit(None, &mut |it| collector.add_template(kind, &it))
            .await?;
    }
    Collection::new(client, Kind::Pod, only)
        .visit(None, &mut |pod| collector.add(&pod))
        .await?;
    let workloads = collector.workloads();
    Ok(Overview {
        operator,
        workloads,
        resources,
        not_checked: gatherer.not_checked,
    })
}

struct Gatherer<'a> {
    client: &'a kube::Client,
    only: Option<&'a str>,
    not_checked: Vec<Warning>,
}

impl Gatherer<'_> {
    /// `None` for what a tenant may not read.
    fn if_allowed<T>(
        &self,
        answer: Result<T, impl Into<ClusterError>>,
    ) -> Result<Option<T>, ClusterError> {
        match answer.map_err(Into::into) {
            Err(ClusterError::Forbidden(_)) if self.only.is_some() => Ok(None),
            answer => answer.map(Some),
        }
    }

    fn cannot_read(&mut self, what: &str) {
        let message = format!("you may not read {what}");
        self.not_checked.push(warning("Forbidden", message));
    }

    /// Its namespace is empty if it may not be seen.
    async fn operator(&mut self) -> Result<(Operator, admission::Options), ClusterError> {
        let found = self.if_allowed(find_operator(self.client).await)?;
        if found.is_none() {
            self.cannot_read(
                "the operator's webhook and settings: Enforce is judged by the namespace's label \
                 alone, without `enforce.allNamespaces` or exempt service accounts",
            );
        }
        Ok(found.unwrap_or_default())
    }

    async fn replicas(
        &mut self,
        operator: &mut Operator,
    ) -> Result<Option<Vec<ReplicaStatus>>, ClusterError> {
        let config_maps = Collection::new(self.client, Kind::ConfigMap, Some(&operator.namespace));
        let config_maps = match operator.namespace.as_str() {
            "" => None,
            _ => self.if_allowed(config_maps.list(Some(REPLICA_STATUS_LABEL)).await)?,
        };
        let Some(config_maps) = config_maps else {
            self.cannot_read(
                "whether the operator runs, or which sidecars are connected and current: \
                 their warnings come from the pods' Events, and may lag",
            );
            return Ok(None);
        };
        let replicas: Vec<_> = config_maps
            .iter()
            .filter_map(|it| ReplicaStatus::read(it, Timestamp::now()))
            .collect();
        operator
            .replicas
            .extend(replicas.iter().map(|replica| Replica {
                name: replica.replica.clone(),
                version: replica.version.clone(),
                sidecars: replica.groups.iter().map(|group| group.pods.len()).sum(),
            }));
        for warning in replicas.iter().flat_map(|it| &it.warnings) {
            if !operator.warnings.contains(warning) {
                operator.warnings.push(warning.clone());
            }
        }
        if replicas.is_empty() {
            let message = "no replica is running: sidecars keep their last rules, and new pods that need one are refused";
            operator.warnings.push(warning("OperatorDown", message));
        }
        Ok(Some(replicas))
    }

    async fn namespace_labels(&mut self) -> Result<BTreeMap<String, Labels>, ClusterError> {
        let all = Collection::new(self.client, Kind::Namespace, None);
        let namespaces = match self.only {
            None => all.list(None).await?,
            Some(name) => match self.if_allowed(all.get(name).await)? {
                Some(found) => vec![found.ok_or_else(|| ClusterError::NoNamespace(name.into()))?],
                None => {
                    self.cannot_read("the namespace's labels, which say whether it enforces");
                    Vec::new()
                }
            },
        };
        Ok(namespaces
            .into_iter()
            .map(|it| (it.name().to_owned(), it.metadata.labels.unwrap_or_default()))
            .collect())
    }

    async fn resources(
        &mut self,
        operator: &mut Operator,
    ) -> Result<Vec<ResourceOverview>, ClusterError> {
        let (mut resources, mut forbidden) = (Vec::new(), Vec::new());
        for kind in Kind::OURS {
            let is_namespaced = matches!(kind, Kind::PiiRule | Kind::TopicMonitor);
            let scope = self.only.filter(|_| is_namespaced);
            match Collection::new(self.client, kind, scope).list(None).await {
                Err(error) if error.is_not_found() => {
                    let message =
                        format!("the CRD of {kind:?} is missing: `helm upgrade` restores it");
                    operator.warnings.push(warning("KindMissing", message));
                }
                listed => match self.if_allowed(listed)? {
                    Some(objects) => resources.extend(objects.iter().map(|it| resource(kind, it))),
                    None => forbidden.push(format!("{kind:?}")),
                },
            }
        }
        if !forbidden.is_empty() {
            self.cannot_read(&format!("resources of the kinds {}", forbidden.join(", ")));
        }
        Ok(resources)
    }

    async fn lost_resources(
        &mut self,
        operator: &Operator,
        live: &[ResourceOverview],
    ) -> Result<Vec<ResourceOverview>, ClusterError> {
        let found = match operator.namespace.as_str() {
            "" => None,
            home => self.if_allowed(lost::find(self.client, home).await)?,
        };
        let Some(found) = found else {
            self.cannot_read(
                "which resources went away with their CRD: those of this namespace come from \
                 its Events, and may lag",
            );
            return self.lost_in_events(live).await;
        };
        let is_shown = |it: &lost::LostResource| {
            let namespaces = self.only.zip(it.object.namespace());
            namespaces.is_none_or(|(only, own)| only == own)
        };
        let shown = found.into_iter().filter(is_shown);
        Ok(shown.map(|it| lost_resource(&it, it.warning())).collect())
    }

    async fn lost_in_events(
        &self,
        live: &[ResourceOverview],
    ) -> Result<Vec<ResourceOverview>, ClusterError> {
        let events = Collection::new(self.client, Kind::CoreEvent, self.only);
        let events = self.if_allowed(events.list(None).await)?;
        let is_back = |lost: &ResourceOverview| {
            let name = (&lost.kind, &lost.namespace, &lost.name);
            (live.iter()).any(|it| (&it.kind, &it.namespace, &it.name) == name)
        };
        let kept = lost::kept_in_events(events.unwrap_or_default()).into_iter();
        let kept = kept.map(|(resource, warning)| lost_resource(&resource, warning));
        Ok(kept.filter(|it| !is_back(it)).collect())
    }

    /// By the pod's UID.
    async fn warnings_in_events(&mut self) -> Result<HashMap<String, Vec<Warning>>, ClusterError> {
        let selector = format!(
            "{}={}",
            pod_events::ACTION_LABEL,
            pod_events::WARNINGS.action
        );
        let events = Collection::new(self.client, Kind::CoreEvent, self.only);
        let events = self.if_allowed(events.list(Some(&selector)).await)?;
        if events.is_none() {
            self.cannot_read("Events, so no sidecar's warning is shown");
        }
        let (mut warnings, now) = (HashMap::<_, Vec<_>>::new(), Timestamp::now());
        let events = events.iter().flatten();
        for (pod, warning) in events.filter_map(|it| pod_events::read(it, now)) {
            warnings.entry(pod).or_default().push(warning);
        }
        Ok(warnings)
    }
}

async fn find_operator(
    client: &kube::Client,
) -> Result<(Operator, admission::Options), ClusterError> {
    let (deployment, has_webhook) = find_deployment(client).await?;
    let mut operator = Operator {
        namespace: deployment.namespace().unwrap_or_default().into(),
        ..Default::default()
    };
    if !has_webhook {
        let message = "new pods start with no sidecar: `helm upgrade` restores the webhook";
        operator.warnings.push(warning("WebhookMissing", message));
    }
    let variables = deployment.data["spec"]["template"]["spec"]["containers"][0]["env"].as_array();
    let variable = variables
        .into_iter()
        .flatten()
        .find(|it| it["name"] == INJECTION_VARIABLE);
    let options =
        serde_json::from_str(variable.and_then(|it| it["value"].as_str()).unwrap_or("{}"));
    let options = options.unwrap_or_else(|_| {
        let message = "this command cannot read the operator's settings, and may miss pods: use the operator's version";
        operator.warnings.push(warning("VersionSkew", message));
        admission::Options::default()
    });
    Ok((operator, options))
}
