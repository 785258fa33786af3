//! One request to Vault: in its namespace, and after a standby's redirect.

use reqwest::header::{HeaderMap, LOCATION};
use reqwest::{StatusCode, Url};
use serde_json::Value;
use topicveil_api::{ControlError, Hidden, SecretData, http};
use topicveil_crds::Vault;
use topicveil_telemetry as telemetry;

const PEER: &str = "Vault";
/// More than one, since the active node may change meanwhile.
const MAX_REDIRECTS: usize = 3;

pub(super) struct Server {
    client: reqwest::Client,
    address: String,
    namespace: Option<String>,
}

pub(in crate::keys) struct Answer {
    path: String,
    pub status: StatusCode,
    pub body: Value,
}

impl Server {
    pub fn new(spec: &Vault, login: &SecretData) -> Result<Self, ControlError> {
        // reqwest would drop the token at another node, and send the plaintext anywhere.
        let client = http::builder(login.text("ca.crt"))?
            .redirect(reqwest::redirect::Policy::none())
            .build();
        let address = login.text("address").unwrap_or(&spec.address);
        let namespace = spec.namespace.as_deref().or(login.text("VAULT_NAMESPACE"));
        Ok(Self {
            client: client.map_err(|error| http::unreachable(PEER, error))?,
            address: address.trim_end_matches('/').into(),
            namespace: namespace.map(String::from),
        })
    }

    pub async fn post(
        &self,
        path: &str,
        token: Option<&Hidden>,
        body: &Value,
    ) -> Result<Answer, ControlError> {
        let mut url = format!("{}/v1/{path}", self.address);
        for _ in 0..=MAX_REDIRECTS {
            let mut headers = HeaderMap::new();
            telemetry::inject_context(&mut headers);
            let mut request = self.client.post(&url).headers(headers).json(body);
            if let Some(token) = token {
                request = request.bearer_auth(token.expose());
            }
            if let Some(namespace) = &self.namespace {
                request = request.header("X-Vault-Namespace", namespace);
            }
            let response = request.send().await;
            let response = response.map_err(|error| http::unreachable(PEER, error))?;
            let status = response.status();
            if !matches!(status.as_u16(), 301 | 302 | 307 | 308) {
                let body = http::json(PEER, &http::body(PEER, response, 1 << 20).await?)?;
                let path = path.into();
                return Ok(Answer { path, status, body });
            }
            let location = response.headers().get(LOCATION);
            let location = location.and_then(|it| it.to_str().ok());
            url = redirected(status, response.url(), location)?.into();
        }
        Err(ControlError::Unavailable(format!(
            "{PEER} redirected more than {MAX_REDIRECTS} times: check each node's `api_addr`"
        )))
    }
}

/// A standby answers 307 and keeps the path. Anything else, such as a proxy's login page, is not Vault.
fn redirected(status: StatusCode, from: &Url, location: Option<&str>) -> Result<Url, ControlError> {
    let problem = match location.and_then(|it| from.join(it).ok()) {
        Some(to) if !matches!(status.as_u16(), 307 | 308) || to.path() != from.path() => {
            return Err(ControlError::Unavailable(format!(
                "{PEER}'s address answered {status} to {}, and only a standby's 307 or 308 to the same path is followed: give the address of Vault itself",
                to.origin().ascii_serialization()
            )));
        }
        Some(to) if to.scheme() == "https" || to.scheme() == from.scheme() => return Ok(to),
        Some(to) => format!(
            "from {} to {}, where neither token nor key is sent",
            from.scheme(),
            to.origin().ascii_serialization()
        ),
        None => "to no address".into(),
    };
    Err(ControlError::Unavailable(format!(
        "{PEER} redirected {problem}: check the active node's `api_addr`"
    )))
}

impl Answer {
    /// The text at this JSON pointer, or else Vault's reason for giving none.
    pub fn text(&self, wanted: &str) -> Result<Hidden, ControlError> {
        let Self { path, status, body } = self;
        let found = body.pointer(wanted).and_then(Value::as_str);
        found.map(Hidden::from).ok_or_else(|| {
            let cause = body["errors"][0].as_str().unwrap_or("no reason");
            let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
            ControlError::Unavailable(format!("{PEER} answered {status} at {path}: {cause}"))
        })
    }
}
