//! The data service's client of the operator. It shows its own token and its caller's, and is given
//! what that caller may have.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use topicveil_rules::pod;

use super::{Api, FIRST_RETRY, OperatorClient, REQUEST_TIMEOUT, connections_from_env, variable};
use crate::{ControlError, Hidden, Policy, Workload};

pub const CALLER_TOKEN_HEADER: &str = "topicveil-caller-token";
/// The caller as JSON, in URL-safe Base64. It serves only for events and counts, which may follow
/// the end of the caller's token.
pub const CALLER_HEADER: &str = "topicveil-caller";
/// The namespace whose rules hold for the source, besides the caller's own.
pub const SOURCE_NAMESPACE_HEADER: &str = "topicveil-source-namespace";

/// How long a caller's grants outlast the policy stream that would tell of their end.
const GRACE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(500);
/// The operator takes 16 KiB of headers.
const MAX_CALLER_BYTES: usize = 8 << 10;

/// The latest token that a caller has shown.
pub type CallerToken = watch::Receiver<Hidden>;

#[derive(Clone)]
pub(super) enum OnBehalf {
    Own,
    /// The request itself says whose.
    OfAnybody,
    Of(Arc<Caller>),
    ReportingOn(Arc<Caller>),
}

pub(super) struct Caller {
    token: CallerToken,
    name: String,
    source_namespace: String,
}

impl OnBehalf {
    /// An operator of an earlier release has no such routes. It would ignore headers, and answer
    /// with the rules of the service's own namespace.
    pub fn route_prefix(&self) -> Option<&'static str> {
        (!matches!(self, Self::Own)).then_some("callers")
    }

    pub fn for_reports(&self) -> Self {
        match self {
            Self::Of(caller) => Self::ReportingOn(caller.clone()),
            other => other.clone(),
        }
    }

    pub fn name_caller(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Own | Self::OfAnybody => request,
            Self::Of(caller) => request
                .header(CALLER_TOKEN_HEADER, caller.token.borrow().expose())
                .header(SOURCE_NAMESPACE_HEADER, &caller.source_namespace),
            Self::ReportingOn(caller) => request.header(CALLER_HEADER, &caller.name),
        }
    }
}

pub struct ServiceClient {
    api: Api,
    url: String,
    ca_pem: String,
    connections: Vec<String>,
}

impl ServiceClient {
    /// Takes its settings from the variables that the chart gives the service.
    pub fn from_env() -> Result<Self, ControlError> {
        Self::new(
            variable(pod::OPERATOR_URL_VARIABLE)?,
            variable(pod::OPERATOR_CA_VARIABLE)?,
            Path::new(pod::TOKEN_FOLDER).join(pod::TOKEN_FILE),
            connections_from_env(),
        )
    }

    pub fn new(
        url: String,
        ca_pem: String,
        token_file: PathBuf,
        connections: Vec<String>,
    ) -> Result<Self, ControlError> {
        let api = Api {
            on_behalf: OnBehalf::OfAnybody,
            ..Api::new(&url, &ca_pem, token_file, &connections, None)?
        };
        Ok(Self {
            api,
            url,
            ca_pem,
            connections,
        })
    }

    /// Whose token it is. It names no pod.
    pub async fn identify(&self, token: &str) -> Result<Workload, ControlError> {
        let request = self.api.request(Method::GET, &["identity"]);
        self.api
            .answer(request.header(CALLER_TOKEN_HEADER, token))
            .await
    }

    /// Returns once there is a policy. When that can no longer be followed, as when the token has run
    /// out, the client gives a last one with no grants, and closes the channel.
    pub async fn control(
        &self,
        caller: &Workload,
        token: CallerToken,
        purpose: Option<&str>,
        source_namespace: &str,
    ) -> Result<Arc<OperatorClient>, ControlError> {
        let caller = Caller {
            token,
            name: encode(caller),
            source_namespace: source_namespace.into(),
        };
        let token_file = self.api.token_file.clone();
        let api = Api {
            on_behalf: OnBehalf::Of(caller.into()),
            ..Api::new(
                &self.url,
                &self.ca_pem,
                token_file,
                &self.connections,
                purpose,
            )?
        };
        let (sender, mut policies) = watch::channel(None);
        let mut following = tokio::spawn(follow(api.clone(), self.connections.join(","), sender));
        let client = Arc::new(OperatorClient {
            api,
            policies: policies.clone(),
            follower: following.abort_handle(),
        });
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let silent = || ControlError::Unavailable("the operator sent no policy".into());
        match timeout_at(deadline, policies.changed()).await {
            Ok(Ok(())) => Ok(client),
            Ok(Err(_)) => Err((&mut following).await.ok().flatten().unwrap_or_else(silent)),
            Err(_) => Err(silent()),
        }
    }
}

fn encode(caller: &Workload) -> String {
    let mut json = serde_json::json!(caller);
    if json.to_string().len() > MAX_CALLER_BYTES {
        json["groups"] = serde_json::json!([]);
    }
    base64_simd::URL_SAFE_NO_PAD.encode_to_string(json.to_string())
}

/// Returns the error that ended it. The operator ends each stream within a minute, to review the token again.
async fn follow(
    api: Api,
    connections: String,
    policies: watch::Sender<Option<Arc<Policy>>>,
) -> Option<ControlError> {
    let mut heard = Instant::now();
    let error = loop {
        let mut received = policies.subscribe();
        let mut stream = std::pin::pin!(api.stream(&connections, &policies));
        let ended = tokio::select! {
            biased;
            _ = received.changed() => Ok(stream.await),
            ended = &mut stream => Err(ended.err()),
            () = tokio::time::sleep_until(heard + GRACE) => Err(None),
        };
        match ended {
            _ if ended.is_ok() || received.has_changed().unwrap_or(false) => {
                heard = Instant::now();
                sleep(FIRST_RETRY).await;
            }
            Err(error) if policies.borrow().is_none() || heard.elapsed() >= GRACE => break error,
            _ => sleep(RETRY).await,
        }
    };
    policies.send_if_modified(|policy| {
        policy
            .as_mut()
            .map(|it| Arc::make_mut(it).grants.clear())
            .is_some()
    });
    error
}
