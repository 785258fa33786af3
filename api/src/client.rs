//! [`Control`] as a client of the operator.

mod callers;
mod resolver;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use topicveil_engine::{GenerationId, PseudonymMaterial, SchemaId, SchemaSource, WriterMaterial};
use topicveil_rules::{DEFAULT_CONNECTION, pod};
use topicveil_telemetry as telemetry;

use crate::subjects::{Erasures, Holder, SubjectControl};
use crate::subjects::{SecretsAnswer, SecretsRequest, WritersAnswer, WritersRequest};
use crate::{
    Control, ControlError, GenerationAnswer, POLICY_CHANGES_HEADER, Policy, PolicyChange, Report,
    Usage, Violation, http,
};
use callers::OnBehalf;
pub use callers::{
    CALLER_HEADER, CALLER_TOKEN_HEADER, CallerToken, SOURCE_NAMESPACE_HEADER, ServiceClient,
};
use resolver::OperatorResolver;

/// The purpose that the pod declares.
pub const PURPOSE_HEADER: &str = "topicveil-purpose";
/// The connection whose audit topic records the keys that the pod is given.
pub const CONNECTION_HEADER: &str = "topicveil-connection";

const PEER: &str = "the operator";
const MAX_ANSWER_BYTES: usize = 32 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The operator writes to an idle stream every ten seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(3);

pub struct OperatorClient {
    api: Api,
    policies: watch::Receiver<Option<Arc<Policy>>>,
    follower: tokio::task::AbortHandle,
}

#[derive(Clone)]
struct Api {
    client: Client,
    base: Url,
    token_file: PathBuf,
    on_behalf: OnBehalf,
}

fn variable(name: &str) -> Result<String, ControlError> {
    std::env::var(name).map_err(|_| {
        ControlError::Invalid(format!(
            "{name} is not set: this command runs in pods that the operator made or injected"
        ))
    })
}

fn connections_from_env() -> Vec<String> {
    let names = variable(pod::CONNECTIONS_VARIABLE).unwrap_or_else(|_| DEFAULT_CONNECTION.into());
    names.split(',').map(|it| it.trim().to_owned()).collect()
}

impl OperatorClient {
    /// Takes its settings from the variables that the operator gives a pod.
    pub fn from_env() -> Result<Arc<Self>, ControlError> {
        Self::for_purpose(std::env::var(pod::PURPOSE_VARIABLE).ok().as_deref())
    }

    pub fn for_purpose(purpose: Option<&str>) -> Result<Arc<Self>, ControlError> {
        Self::new(
            &variable(pod::OPERATOR_URL_VARIABLE)?,
            &variable(pod::OPERATOR_CA_VARIABLE)?,
            Path::new(pod::TOKEN_FOLDER).join(pod::TOKEN_FILE),
            connections_from_env(),
            purpose,
        )
    }

    /// Starts following the policy, and keeps trying for as long as the client lives.
    pub fn new(
        url: &str,
        ca_pem: &str,
        token_file: PathBuf,
        connections: Vec<String>,
        purpose: Option<&str>,
    ) -> Result<Arc<Self>, ControlError> {
        let api = Api::new(url, ca_pem, token_file, &connections, purpose)?;
        let (sender, policies) = watch::channel(None);
        let follower =
            tokio::spawn(api.clone().follow(connections.join(","), sender)).abort_handle();
        Ok(Arc::new(Self {
            api,
            policies,
            follower,
        }))
    }
}

impl Drop for OperatorClient {
    fn drop(&mut self) {
        self.follower.abort();
    }
}

impl Api {
    fn new(
        url: &str,
        ca_pem: &str,
        token_file: PathBuf,
        connections: &[String],
        purpose: Option<&str>,
    ) -> Result<Self, ControlError> {
        let base = Url::parse(url).map_err(|error| {
            ControlError::Invalid(format!("the operator's URL is not valid: {error}"))
        })?;
        let features = crate::Features::all().to_header();
        let about = [
            (crate::FEATURES_HEADER, Some(features.as_str())),
            (PURPOSE_HEADER, purpose),
            (CONNECTION_HEADER, connections.first().map(String::as_str)),
        ];
        let about = about.into_iter().filter_map(|(name, value)| {
            Some((HeaderName::from_static(name), value?.parse().ok()?))
        });
        let addresses = std::env::var(pod::OPERATOR_ADDRESSES_VARIABLE).unwrap_or_default();
        let addresses = addresses.split(',').flat_map(str::parse).collect();
        // One HTTP/2 connection, so that reports reach the replica that holds our stream.
        let client = http::builder(Some(ca_pem))?
            .default_headers(about.collect())
            .dns_resolver(Arc::new(OperatorResolver { addresses }))
            .no_proxy()
            .https_only(true)
            .http2_prior_knowledge()
            .http2_keep_alive_interval(Duration::from_secs(5))
            .http2_keep_alive_timeout(Duration::from_secs(5))
            .read_timeout(SILENCE_TIMEOUT)
            .build()
            .map_err(|error| http::unreachable(PEER, error))?;
        Ok(Self {
            client,
            base,
            token_file,
            on_behalf: OnBehalf::Own,
        })
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1");
            segments.extend(self.on_behalf.route_prefix()).extend(path);
        }
        let mut headers = HeaderMap::new();
        telemetry::inject_context(&mut headers);
        let request = self.client.request(method, url).headers(headers);
        self.on_behalf.name_caller(request)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ControlError> {
        // The kubelet replaces the token long before it expires, so it is read each time.
        let token = std::fs::read_to_string(&self.token_file).map_err(|error| {
            ControlError::Unavailable(format!(
                "cannot read {}: {error}",
                self.token_file.display()
            ))
        })?;
        let response = request.bearer_auth(token.trim()).send().await;
        let response = response.map_err(|error| http::unreachable(PEER, error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let reason = http::body(PEER, response, 1 << 20).await?;
        let reason = format!(
            "{PEER} answered {status}: {}",
            String::from_utf8_lossy(&reason).trim()
        );
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ControlError::Refused(reason),
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
                ControlError::Invalid(reason)
            }
            _ => ControlError::Unavailable(reason),
        })
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
    ) -> Result<T, ControlError> {
        self.answer(self.request(method, path)).await
    }

    async fn answer<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> Result<T, ControlError> {
        let response = self.send(request.timeout(REQUEST_TIMEOUT)).await?;
        http::json(PEER, &http::body(PEER, response, MAX_ANSWER_BYTES).await?)
    }

    async fn ask_of_subjects<T: DeserializeOwned>(
        &self,
        key: &str,
        question: &str,
        body: &impl serde::Serialize,
    ) -> Result<T, ControlError> {
        let request = self.request(Method::POST, &["keys", key, "subjects", question]);
        self.answer(request.json(body)).await
    }

    async fn tell(
        &self,
        path: &[&str],
        body: &(impl serde::Serialize + ?Sized),
    ) -> Result<(), ControlError> {
        let teller = Self {
            on_behalf: self.on_behalf.for_reports(),
            ..self.clone()
        };
        let request = teller
            .request(Method::POST, path)
            .json(body)
            .timeout(REQUEST_TIMEOUT);
        self.send(request).await.map(drop)
    }

    async fn follow(self, connections: String, policies: watch::Sender<Option<Arc<Policy>>>) {
        let mut pause = FIRST_RETRY;
        let mut last_error = None;
        loop {
            let mut received = policies.subscribe();
            let ended = self.stream(&connections, &policies).await;
            if received.borrow_and_update().has_changed() {
                (pause, last_error) = (FIRST_RETRY, None);
            }
            if let Err(error) = ended
                && last_error.as_ref() != Some(&error)
            {
                tracing::warn!(%error, "no policy stream; the last policy, if any, stays in force");
                last_error = Some(error);
            }
            // Jitter spreads the sidecars of a replica that has just gone.
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }

    async fn stream(
        &self,
        connections: &str,
        policies: &watch::Sender<Option<Arc<Policy>>>,
    ) -> Result<(), ControlError> {
        let request = self
            .request(Method::GET, &["policy"])
            .header(POLICY_CHANGES_HEADER, "1")
            .query(&[("connections", connections)]);
        let mut response = self.send(request).await?;
        // An operator of an earlier release sends each policy whole.
        let sends_changes = response.headers().contains_key(POLICY_CHANGES_HEADER);
        let (mut line, mut latest) = (Vec::new(), None::<Arc<Policy>>);
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| http::unreachable(PEER, error))?
        {
            for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.len() > MAX_ANSWER_BYTES {
                    let limit = MAX_ANSWER_BYTES >> 20;
                    return Err(ControlError::Invalid(format!(
                        "the policy is larger than {limit} MiB"
                    )));
                }
                if piece.ends_with(b"\n") {
                    let line = std::mem::take(&mut line);
                    if !line.trim_ascii().is_empty() {
                        latest = Some(Arc::new(match latest.filter(|_| sends_changes) {
                            Some(earlier) => apply_change(&line, &earlier)?,
                            None => http::json(PEER, &line)?,
                        }));
                        policies.send_replace(latest.clone());
                    }
                }
            }
        }
        Ok(())
    }
}

fn apply_change(line: &[u8], earlier: &Policy) -> Result<Policy, ControlError> {
    let change: PolicyChange = http::json(PEER, line)?;
    change.apply(earlier).ok_or_else(|| {
        ControlError::Unavailable(format!(
            "{PEER} sent a change to a policy that it had not sent"
        ))
    })
}

#[async_trait]
impl Control for OperatorClient {
    fn policies(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policies.clone()
    }

    async fn schema(
        &self,
        connection: &str,
        id: &SchemaId,
    ) -> Result<Option<SchemaSource>, ControlError> {
        self.schema_of_subject(connection, id, None).await
    }

    async fn schema_of_subject(
        &self,
        connection: &str,
        id: &SchemaId,
        subject: Option<&str>,
    ) -> Result<Option<SchemaSource>, ControlError> {
        // Every batch with an unknown ID asks again, and for this connection all are unknown.
        let lacks_registry = |policy: &Arc<Policy>| {
            let mut connections = policy.connections.iter();
            connections.any(|it| it.name == connection && it.registry.is_none())
        };
        if self.policies.borrow().as_ref().is_some_and(lacks_registry) {
            return Ok(None);
        }
        let path = ["connections", connection, "schemas", &id.to_string()];
        let query = subject.map(|subject| ("subject", subject));
        let request = self.api.request(Method::GET, &path);
        self.api.answer(request.query(query.as_slice())).await
    }

    async fn writer_key(&self, name: &str) -> Result<WriterMaterial, ControlError> {
        self.api.ask(Method::POST, &["keys", name, "writer"]).await
    }

    async fn generation(&self, id: &GenerationId) -> Result<GenerationAnswer, ControlError> {
        self.api
            .ask(Method::GET, &["generations", &id.to_string()])
            .await
    }

    async fn pseudonym_key(
        &self,
        name: &str,
        writes: bool,
    ) -> Result<PseudonymMaterial, ControlError> {
        let part = if writes { "pseudonyms" } else { "markers" };
        self.api.ask(Method::POST, &["keys", name, part]).await
    }

    fn subjects(&self) -> Option<&dyn SubjectControl> {
        Some(self)
    }

    async fn publish(&self, connection: &str, events: &[Violation]) -> Result<(), ControlError> {
        self.api
            .tell(&["connections", connection, "events"], events)
            .await
    }

    async fn module(&self, sha256: &str) -> Result<Vec<u8>, ControlError> {
        let request = self
            .api
            .request(Method::GET, &["modules", sha256])
            .timeout(REQUEST_TIMEOUT);
        http::body(PEER, self.api.send(request).await?, MAX_ANSWER_BYTES).await
    }

    async fn audit(&self, connection: &str, usage: &[Usage], _: bool) -> Result<(), ControlError> {
        if usage.is_empty() {
            return Ok(());
        }
        self.api
            .tell(&["connections", connection, "usage"], usage)
            .await
    }

    async fn report(&self, report: &Report) -> Result<(), ControlError> {
        match self.api.on_behalf {
            OnBehalf::Own => self.api.tell(&["report"], &report.for_wire()).await,
            // The status is of pods, and a caller is none.
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl SubjectControl for OperatorClient {
    async fn writers(
        &self,
        key: &str,
        request: &WritersRequest,
    ) -> Result<WritersAnswer, ControlError> {
        self.api.ask_of_subjects(key, "writers", request).await
    }

    async fn secrets(
        &self,
        key: &str,
        request: &SecretsRequest,
    ) -> Result<SecretsAnswer, ControlError> {
        self.api.ask_of_subjects(key, "secrets", request).await
    }

    async fn follow(&self, key: &str, holder: &Holder) -> Result<Erasures, ControlError> {
        self.api.ask_of_subjects(key, "erasures", holder).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Connection;

    #[tokio::test]
    async fn the_operator_is_not_asked_for_a_schema_of_a_connection_with_no_registry() {
        let connection = |name: &str, registry: Option<&str>| Connection {
            name: name.into(),
            registry: registry.map(Into::into),
            ..Default::default()
        };
        let policy = Policy {
            connections: vec![connection("bare", None), connection("full", Some("url"))],
            ..Default::default()
        };
        // With no token, every request fails before it is sent.
        let client = OperatorClient {
            api: Api {
                client: http::builder(None).unwrap().build().unwrap(),
                base: Url::parse("https://127.0.0.1").unwrap(),
                token_file: PathBuf::new(),
                on_behalf: OnBehalf::Own,
            },
            policies: watch::channel(Some(Arc::new(policy))).1,
            follower: tokio::spawn(async {}).abort_handle(),
        };
        let id = SchemaId::Id(1);
        assert!(matches!(client.schema("bare", &id).await, Ok(None)));
        assert!(client.schema("full", &id).await.is_err());
        assert!(client.schema("deleted", &id).await.is_err());
    }
}
