//! Requests to a registry, and what their statuses mean.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use topicveil_api::{ControlError, Hidden, SecretData, http};
use topicveil_rules::SchemaRegistry;
use topicveil_telemetry as telemetry;

use super::{MAX_SCHEMA_BYTES, PEER};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IN_FLIGHT: usize = 16;

pub(super) struct Api {
    pub client: Client,
    pub base: Url,
    pub login: Option<Login>,
    slots: Semaphore,
}

pub(super) enum Login {
    Password(String, Hidden),
    Token(Hidden),
}

pub(super) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Login {
    pub fn parse(credentials: &SecretData) -> Result<Option<Self>, ControlError> {
        let is_only_authority =
            credentials.text("ca.crt").is_some() && credentials.text("username").is_none();
        Ok(match credentials.text("token") {
            Some(token) => Some(Self::Token(token.into())),
            None if credentials.is_empty() || is_only_authority => None,
            None => Some(Self::Password(
                credentials.required("username")?.into(),
                credentials.required("password")?.into(),
            )),
        })
    }
}

impl Api {
    pub fn new(
        spec: &SchemaRegistry,
        ca: Option<&str>,
        login: Option<Login>,
    ) -> Result<Self, ControlError> {
        let is_plain =
            |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        let base = Url::parse(&spec.url).ok().filter(is_plain).ok_or_else(|| {
            ControlError::Invalid(format!(
                "{PEER}'s URL must start with http:// or https:// and hold no password"
            ))
        })?;
        let ca = ca.or_else(|| spec.tls.as_ref()?.ca.as_deref());
        let client = http::builder(ca)?.timeout(TIMEOUT).build();
        Ok(Self {
            client: client.map_err(|error| http::unreachable(PEER, error))?,
            base,
            login,
            slots: Semaphore::new(MAX_IN_FLIGHT),
        })
    }

    pub async fn get(
        &self,
        path: &[impl AsRef<str>],
        query: &[(&str, &str)],
    ) -> Result<Answer, ControlError> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = self.client.get(url).query(query);
        self.send(match &self.login {
            Some(Login::Password(username, password)) => {
                request.basic_auth(username, Some(password.expose()))
            }
            Some(Login::Token(token)) => request.bearer_auth(token.expose()),
            None => request,
        })
        .await
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Answer, ControlError> {
        let slot = tokio::time::timeout(TIMEOUT, self.slots.acquire()).await;
        let _slot = slot.map_err(|_| {
            ControlError::Unavailable(format!(
                "{PEER} is too slow for the look-ups that are waiting"
            ))
        })?;
        let mut headers = HeaderMap::new();
        telemetry::inject_context(&mut headers);
        let response = request.headers(headers).send().await;
        let response = response.map_err(|error| http::unreachable(PEER, error))?;
        Ok(Answer {
            status: response.status(),
            headers: response.headers().clone(),
            body: http::body(PEER, response, MAX_SCHEMA_BYTES).await?,
        })
    }
}

impl Answer {
    /// `None` only if the registry says that there is no such thing.
    pub fn found(&self) -> Result<Option<&Self>, ControlError> {
        let cure = match self.status {
            status if status.is_success() => return Ok(Some(self)),
            _ if self.says_no_such_thing() => return Ok(None),
            StatusCode::NOT_FOUND => ": check that its URL is the base of its API",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ": check its credentials",
            _ => "",
        };
        Err(ControlError::Unavailable(format!(
            "{PEER} answered {}{cure}",
            self.status
        )))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<Option<T>, ControlError> {
        let found = self.found()?;
        found.map(|it| http::json(PEER, &it.body)).transpose()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body of an error; null if it is not JSON.
    pub fn error(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The server has no such route: it is an older registry, or the URL is wrong.
    pub fn lacks_route(&self) -> bool {
        matches!(self.status.as_u16(), 404 | 405 | 501) && !self.says_no_such_thing()
    }

    /// A wrong URL gives 404 too. Taking that for "no such schema" would let records pass unread.
    fn says_no_such_thing(&self) -> bool {
        if self.status != StatusCode::NOT_FOUND {
            return false;
        }
        let error = self.error();
        let names_a_thing = |name: &str| {
            name.strip_suffix("NotFoundException")
                .is_some_and(|it| !it.is_empty())
        };
        let code = error["error_code"].as_u64();
        code.is_some_and(|code| code / 100 == 404)
            || error["name"].as_str().is_some_and(names_a_thing)
    }
}
