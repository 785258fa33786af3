//! How commands find a cluster, and Topicveil in it.

use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::kubernetes::{Collection, Kind, KubernetesError, Object};

const OPERATOR_LABELS: &str =
    "app.kubernetes.io/name=topicveil,app.kubernetes.io/component=operator";
const WEBHOOK_LABELS: &str = "app.kubernetes.io/name=topicveil";

#[derive(Default)]
pub struct Cluster {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("no cluster to ask: {0}; set KUBECONFIG or give --kubeconfig")]
    Config(String),
    #[error("{0}")]
    Kubernetes(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(
        "Topicveil is not installed in this cluster: no Deployment has the labels {OPERATOR_LABELS}"
    )]
    NotInstalled,
    #[error("there is no namespace {0}")]
    NoNamespace(String),
}

impl From<KubernetesError> for ClusterError {
    fn from(error: KubernetesError) -> Self {
        match error.is_forbidden() {
            true => Self::Forbidden(error.to_string()),
            false => Self::Kubernetes(error.to_string()),
        }
    }
}

impl Cluster {
    pub(crate) async fn connect(&self) -> Result<kube::Client, ClusterError> {
        self.connect_with(true).await
    }

    /// With `retries`, a 503 is asked again for some minutes before anybody is told.
    pub(crate) async fn connect_with(&self, retries: bool) -> Result<kube::Client, ClusterError> {
        self.client(retries)
            .await
            .map_err(|error| ClusterError::Config(error.to_string()))
    }

    async fn client(
        &self,
        retries: bool,
    ) -> Result<kube::Client, Box<dyn std::error::Error + Send + Sync>> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        let mut config = match &self.kubeconfig {
            Some(path) => {
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            None if self.context.is_some() => kube::Config::from_kubeconfig(&options).await?,
            None => kube::Config::infer().await?,
        };
        config.default_retry = retries;
        Ok(config.try_into()?)
    }
}

/// The operator's Deployment, and whether its webhook exists. Anyone can label a Deployment, so
/// the webhook says which is the operator's while it does.
pub(crate) async fn find_deployment(client: &kube::Client) -> Result<(Object, bool), ClusterError> {
    let webhooks = Collection::new(client, Kind::MutatingWebhookConfiguration, None);
    let webhooks = webhooks.list(Some(WEBHOOK_LABELS)).await?;
    let home = webhooks.iter().find_map(home_of);
    let deployments = Collection::new(client, Kind::Deployment, home)
        .list(Some(OPERATOR_LABELS))
        .await?;
    let oldest = deployments
        .into_iter()
        .min_by_key(|it| it.metadata.creation_timestamp.clone());
    Ok((oldest.ok_or(ClusterError::NotInstalled)?, home.is_some()))
}

/// Takes only the right to get one webhook configuration, which no tenant can forge.
pub(crate) async fn operator_namespace(client: &kube::Client) -> Result<String, ClusterError> {
    let webhooks = Collection::new(client, Kind::MutatingWebhookConfiguration, None);
    let webhook = webhooks.get("topicveil").await?;
    let home = webhook.as_ref().and_then(home_of).ok_or_else(|| {
        ClusterError::Kubernetes(
            "Topicveil is not installed, or its webhook is missing: `helm upgrade` restores it"
                .into(),
        )
    })?;
    Ok(home.into())
}

fn home_of(webhook: &Object) -> Option<&str> {
    webhook.data["webhooks"][0]["clientConfig"]["service"]["namespace"].as_str()
}
