use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;
use topicveil_crds::{MonitorStatus, RuleStatus, Status};

use super::workloads::WorkloadCollector;
use super::{Operator, Overview, Propagation, Replica, ResourceOverview, warning};
use crate::admission;
use crate::installation::{Cluster, ClusterError, find_deployment};
use crate::kubernetes::{Collection, Fields, Kind, Object};
use crate::replica_status::{REPLICA_STATUS_LABEL, ReplicaStatus};

const INJECTION_VARIABLE: &str = "TOPICVEIL_INJECTION";

/// `only` is a namespace.
pub async fn gather(cluster: &Cluster, only: Option<&str>) -> Result<Overview, ClusterError> {
    gather_with(&cluster.connect().await?, only).await
}

pub(crate) async fn gather_with(
    client: &kube::Client,
    only: Option<&str>,
) -> Result<Overview, ClusterError> {
    let (mut operator, options) = find_operator(client).await?;

    let config_maps = Collection::new(client, Kind::ConfigMap, Some(&operator.namespace));
    let config_maps = config_maps.list(Some(REPLICA_STATUS_LABEL)).await?;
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
    if replicas.is_empty() {
        let message = "no replica is running: sidecars keep their last rules, and new pods that need one are refused";
        operator.warnings.push(warning("OperatorDown", message));
    }

    let namespaces = Collection::new(client, Kind::Namespace, None)
        .list(None)
        .await?;
    let labels: BTreeMap<_, _> = namespaces
        .into_iter()
        .map(|it| (it.name().to_owned(), it.metadata.labels.unwrap_or_default()))
        .collect();
    if let Some(name) = only.filter(|name| !labels.contains_key(*name)) {
        return Err(ClusterError::NoNamespace(name.to_owned()));
    }
    let mut resources = Vec::new();
    for kind in Kind::OURS {
        let scope = only.filter(|_| matches!(kind, Kind::PiiRule | Kind::TopicMonitor));
        resources.extend(
            Collection::new(client, kind, scope)
                .list(None)
                .await?
                .iter()
                .map(|it| resource(kind, it)),
        );
    }

    let connections = resources.iter().filter(|it| it.kind == "KafkaConnection");
    let connections = connections.map(|it| it.name.as_str()).collect();
    let mut collector = WorkloadCollector::new(
        &options,
        &operator.namespace,
        &labels,
        connections,
        &replicas,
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
    })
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

fn resource(kind: Kind, object: &Object) -> ResourceOverview {
    let conditions = object.status::<Status>().conditions;
    let ready = conditions
        .iter()
        .find(|it| it.type_ == "Ready" && it.observed_generation == object.metadata.generation);
    let mut warnings = match ready {
        None => vec![warning(
            "NotObserved",
            "the operator has not looked at this version yet",
        )],
        Some(ready) if ready.status != "True" => vec![warning(&ready.reason, &ready.message)],
        Some(_) => Vec::new(),
    };
    let ready = warnings.is_empty();
    let unexported = conditions
        .iter()
        .filter(|it| it.type_ == "Exported" && it.status == "False");
    warnings.extend(unexported.map(|it| warning(&it.reason, &it.message)));
    let spread = matches!(kind, Kind::PiiRule | Kind::ClusterPiiRule).then(|| {
        let status: RuleStatus = object.status();
        for message in status.warnings {
            if warnings.iter().all(|it| it.message != message) {
                warnings.push(warning("Caution", message));
            }
        }
        let unseen = status.unseen_rules.iter().filter(|_| status.sidecars > 0);
        warnings.extend(unseen.map(|rule| {
            warning(
                "UnseenRule",
                format!("{rule} has not been met in any record"),
            )
        }));
        let dry_run = object.data["spec"]["dryRun"] == json!(true);
        Propagation {
            dry_run,
            sidecars: status.sidecars,
            current_sidecars: status.current_sidecars,
        }
    });
    if kind == Kind::TopicMonitor {
        warnings.extend(
            object
                .status::<MonitorStatus>()
                .unprotected_fields
                .iter()
                .map(|found| {
                    let field = if found.field.is_empty() {
                        found.part.name()
                    } else {
                        &found.field
                    };
                    warning(
                        "UnprotectedField",
                        format!("{} in {field} of the topic {}", found.kind, found.topic),
                    )
                }),
        );
    }
    let namespace = object.namespace().map(str::to_owned);
    ResourceOverview {
        kind: format!("{kind:?}"),
        namespace,
        name: object.name().into(),
        ready,
        spread,
        warnings,
    }
}
