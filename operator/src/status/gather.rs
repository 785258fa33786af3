use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use topicveil_crds::{MonitorStatus, RuleStatus, Status};

use super::workloads::Census;
use super::{Operator, Overview, Replica, Resource, Spread, warning};
use crate::admission;
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::roster::{ROSTER_LABEL, Roster};

const OPERATOR_LABELS: &str =
    "app.kubernetes.io/name=topicveil,app.kubernetes.io/component=operator";
const WEBHOOK_LABELS: &str = "app.kubernetes.io/name=topicveil";
const INJECTION_VARIABLE: &str = "TOPICVEIL_INJECTION";

#[derive(Default)]
pub struct Query {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// `None` means all.
    pub namespace: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StatusError {
    #[error("no cluster to ask: {0}; set KUBECONFIG or give --kubeconfig")]
    Config(String),
    #[error("{0}")]
    Kubernetes(String),
    #[error(
        "Topicveil is not installed in this cluster: no Deployment has the labels {OPERATOR_LABELS}"
    )]
    NotInstalled,
    #[error("there is no namespace {0}")]
    NoNamespace(String),
}

impl From<KubernetesError> for StatusError {
    fn from(error: KubernetesError) -> Self {
        Self::Kubernetes(error.to_string())
    }
}

pub async fn gather(query: &Query) -> Result<Overview, StatusError> {
    let client = &connect(query)
        .await
        .map_err(|error| StatusError::Config(error.to_string()))?;
    let only = query.namespace.as_deref();
    let (mut operator, options) = find_operator(client).await?;

    let config_maps = Collection::new(client, Kind::ConfigMap, Some(&operator.namespace));
    let config_maps = config_maps.list(Some(ROSTER_LABEL)).await?;
    let rosters: Vec<_> = config_maps
        .iter()
        .filter_map(|it| Roster::read(it, Timestamp::now()))
        .collect();
    operator
        .replicas
        .extend(rosters.iter().map(|roster| Replica {
            name: roster.replica.clone(),
            version: roster.version.clone(),
            sidecars: roster.groups.iter().map(|group| group.pods.len()).sum(),
        }));
    if rosters.is_empty() {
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
        return Err(StatusError::NoNamespace(name.to_owned()));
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
    let mut census = Census::new(
        &options,
        &operator.namespace,
        &labels,
        connections,
        &rosters,
    );
    Collection::new(client, Kind::Pod, only)
        .visit(None, &mut |pod| census.add(&pod))
        .await?;
    let workloads = census.workloads();
    Ok(Overview {
        operator,
        workloads,
        resources,
    })
}

async fn connect(query: &Query) -> Result<kube::Client, Box<dyn std::error::Error + Send + Sync>> {
    let options = KubeConfigOptions {
        context: query.context.clone(),
        ..Default::default()
    };
    let config = match &query.kubeconfig {
        Some(path) => {
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
        }
        None if query.context.is_some() => kube::Config::from_kubeconfig(&options).await?,
        None => kube::Config::infer().await?,
    };
    Ok(config.try_into()?)
}

/// Anyone can label a Deployment, so the webhooks say which is the operator's while they exist.
async fn find_operator(
    client: &kube::Client,
) -> Result<(Operator, admission::Options), StatusError> {
    let webhooks = Collection::new(client, Kind::MutatingWebhookConfiguration, None);
    let webhooks = webhooks.list(Some(WEBHOOK_LABELS)).await?;
    let home = webhooks
        .iter()
        .find_map(|it| it.data["webhooks"][0]["clientConfig"]["service"]["namespace"].as_str());
    let deployments = Collection::new(client, Kind::Deployment, home)
        .list(Some(OPERATOR_LABELS))
        .await?;
    let deployment = deployments
        .iter()
        .min_by_key(|it| &it.metadata.creation_timestamp);
    let deployment = deployment.ok_or(StatusError::NotInstalled)?;

    let mut operator = Operator {
        namespace: deployment.namespace().unwrap_or_default().into(),
        ..Default::default()
    };
    if home.is_none() {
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

fn resource(kind: Kind, object: &Object) -> Resource {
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
        Spread {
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
    Resource {
        kind: format!("{kind:?}"),
        namespace,
        name: object.name().into(),
        ready,
        spread,
        warnings,
    }
}
