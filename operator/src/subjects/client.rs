//! `topicveil subjects` on a cluster.

use topicveil_api::{SubjectCommand, SubjectOutcome};
use topicveil_engine::SecretId;
use warp::http::Request;

use super::{SignedCommand, proof};
use crate::installation::{Cluster, ClusterError, operator_namespace};

pub struct ClusterSubjects {
    client: kube::Client,
    /// Of the operator's route, through the API server.
    path: String,
}

impl ClusterSubjects {
    pub async fn connect(cluster: &Cluster) -> Result<Self, ClusterError> {
        // The operator's 503 says what is wrong with the key or its store, and the user must see it.
        let client = cluster.connect_with(false).await?;
        let namespace = operator_namespace(&client).await.map_err(name_roles)?;
        let path = format!(
            "/api/v1/namespaces/{namespace}/services/https:topicveil:443/proxy/v1/subjects"
        );
        Ok(Self { client, path })
    }

    pub async fn run(
        &self,
        key: &str,
        command: SubjectCommand,
    ) -> Result<SubjectOutcome, ClusterError> {
        let failed = |error: &dyn std::error::Error| ClusterError::Kubernetes(error.to_string());
        let random = || SecretId::random().map_err(|it| failed(&it));
        let command = SignedCommand {
            nonce: format!("{}{}", random()?, random()?),
            key: key.into(),
            command,
        };
        let body = serde_json::to_vec(&command).map_err(|it| failed(&it))?;
        proof::create(&self.client, &body)
            .await
            .map_err(name_roles)?;
        let request = Request::post(&self.path)
            .body(body)
            .map_err(|it| failed(&it))?;
        let answer = self
            .client
            .request_text(request)
            .await
            .map_err(|error| match error {
                kube::Error::Api(status) if status.code == 403 => {
                    ClusterError::Forbidden(status.message)
                }
                kube::Error::Api(status) => ClusterError::Kubernetes(status.message),
                other => failed(&other),
            })?;
        // The parser's own message might quote a secret.
        serde_json::from_str(&answer).map_err(|_| {
            ClusterError::Kubernetes(
                "this release cannot read the answer: use the operator's release of topicveil"
                    .into(),
            )
        })
    }
}

/// Kubernetes names only the first right that is lacking, which says little of the cure.
fn name_roles(error: ClusterError) -> ClusterError {
    match error {
        ClusterError::Forbidden(cause) => ClusterError::Forbidden(format!(
            "this takes a ClusterRoleBinding to topicveil-subjects-erase or, to export, topicveil-subjects-export: {cause}"
        )),
        other => other,
    }
}
