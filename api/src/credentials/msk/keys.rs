//! AWS keys: from a Secret, the environment, IRSA or EKS Pod Identity. Never the node's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, RequestBuilder, Url};
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::sigv4::Request;
use super::variable;
use crate::{ControlError, Hidden, http};

const STS: &str = "AWS STS";
const STS_VERSION: (&str, &str) = ("Version", "2011-06-15");
const AGENT: &str = "the EKS Pod Identity agent";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 1 << 20;
/// ECS's agent and EKS's.
const AGENTS: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 2)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 23)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
];
/// Holds our token for the operator, and the brokers' credentials.
const OWN_FOLDER: &str = "/var/run/topicveil";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(super) struct Keys {
    #[serde(rename = "AccessKeyId")]
    pub id: String,
    #[serde(rename = "SecretAccessKey")]
    pub secret: Hidden,
    #[serde(rename = "Token")]
    pub session_token: Option<Hidden>,
    #[serde(rename = "Expiration")]
    pub expires_at: Option<Timestamp>,
}

impl Keys {
    /// In the order in which AWS's SDKs look.
    pub async fn from_environment(region: &str) -> Result<Self, ControlError> {
        let both = |first, second| variable(first).zip(variable(second));
        if let Some((id, secret)) = both("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") {
            return Ok(Self {
                id,
                secret: secret.as_str().into(),
                session_token: variable("AWS_SESSION_TOKEN").map(|it| it.as_str().into()),
                expires_at: None,
            });
        }
        if let Some((role, file)) = both("AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE") {
            return Self::from_web_identity(&role, &file, region).await;
        }
        if let Some(url) = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
            return Self::from_agent(&url).await;
        }
        Err(ControlError::Invalid(
            "MSK's IAM needs AWS keys: add `accessKeyId` and `secretAccessKey` to the credentials, \
             or give the pod a role with IRSA or EKS Pod Identity"
                .into(),
        ))
    }

    pub async fn assume(&self, role: &str, region: &str) -> Result<Self, ControlError> {
        let (mut url, region) = sts_endpoint(region)?;
        let (name, port) = (url.host_str().unwrap_or_default(), url.port());
        let request = Request {
            service: "sts",
            region: &region,
            host: &port.map_or_else(|| name.into(), |port| format!("{name}:{port}")),
            path: url.path(),
            parameters: &[
                ("Action", "AssumeRole"),
                ("RoleArn", role),
                ("RoleSessionName", &session_name()),
                STS_VERSION,
            ],
        };
        let query = request.signed_query(self, Timestamp::now());
        url.set_query(Some(&query));
        Self::from_sts(sts_client()?.get(url), role).await
    }

    async fn from_web_identity(role: &str, file: &str, region: &str) -> Result<Self, ControlError> {
        let token = read_token(file).await?;
        let request = sts_client()?.post(sts_endpoint(region)?.0).form(&[
            ("Action", "AssumeRoleWithWebIdentity"),
            ("RoleArn", role),
            ("RoleSessionName", &session_name()),
            ("WebIdentityToken", token.expose()),
            STS_VERSION,
        ]);
        Self::from_sts(request, role).await
    }

    async fn from_sts(request: RequestBuilder, role: &str) -> Result<Self, ControlError> {
        let (status, body) = send(STS, request).await?;
        let body = String::from_utf8_lossy(&body);
        let element = |name: &str| {
            let (_, rest) = body.split_once(&format!("<{name}>"))?;
            Some(rest.split_once('<')?.0.trim())
        };
        if !status.is_success() {
            // Its message can quote the request, and so a token.
            let code = element("Code").filter(|code| code.len() < 100);
            let answer = format!("{STS} answered {status} {}", code.unwrap_or_default());
            let cure = match code {
                _ if !status.is_client_error() => return Err(ControlError::Unavailable(answer)),
                Some("Throttling") => return Err(ControlError::Unavailable(answer)),
                Some("AccessDenied") => format!("check who {role} trusts"),
                _ => "check the keys or the pod's token, and the clock".into(),
            };
            return Err(ControlError::Refused(format!("{answer}: {cure}")));
        }
        let keys = || {
            Some(Self {
                id: element("AccessKeyId")?.into(),
                secret: element("SecretAccessKey")?.into(),
                session_token: Some(element("SessionToken")?.into()),
                expires_at: Some(element("Expiration")?.parse().ok()?),
            })
        };
        keys().ok_or_else(|| {
            ControlError::Unavailable(format!("{STS} answered with no keys: check its URL"))
        })
    }

    async fn from_agent(url: &str) -> Result<Self, ControlError> {
        let url = agent_url(url).ok_or_else(|| {
            ControlError::Invalid(
                "AWS_CONTAINER_CREDENTIALS_FULL_URI must be https, on loopback, or the address of \
                 ECS's or EKS's agent"
                    .into(),
            )
        })?;
        let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(file) => Some(read_token(&file).await?),
            None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(|it| it.as_str().into()),
        };
        // The agent is on the node, and its token must not go to an HTTP proxy.
        let client = builder()?.no_proxy().build();
        let mut request = client.map_err(|it| http::unreachable(AGENT, it))?.get(url);
        if let Some(token) = token {
            request = request.header("authorization", token.expose());
        }
        let (status, body) = send(AGENT, request).await?;
        if !status.is_success() {
            return Err(ControlError::Unavailable(format!(
                "{AGENT} answered {status}: check the service account's pod identity association"
            )));
        }
        http::json(AGENT, &body)
    }
}

/// MSK refuses to renew a connection's login under another session's name, so it never changes.
fn session_name() -> String {
    variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| "topicveil".into())
}

/// Its URL and region: the pod's own if it is known, since a private network may reach no other.
fn sts_endpoint(fallback: &str) -> Result<(Url, String), ControlError> {
    let region = super::region_of_environment().unwrap_or_else(|| fallback.into());
    let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
    let url = variable("AWS_ENDPOINT_URL_STS").or_else(|| variable("AWS_ENDPOINT_URL"));
    let url = url.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com{suffix}"));
    let invalid = |_| ControlError::Invalid("AWS_ENDPOINT_URL_STS must be a URL".into());
    Ok((url.parse().map_err(invalid)?, region))
}

/// AWS's SDKs send the pod's token to no other.
fn agent_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let host = url.host_str()?.trim_matches(['[', ']']);
    let is_near = |it: IpAddr| it.is_loopback() || AGENTS.contains(&it);
    let is_allowed =
        url.scheme() == "https" || host == "localhost" || host.parse().is_ok_and(is_near);
    is_allowed.then_some(url)
}

/// A redirect would take a token along.
fn builder() -> Result<ClientBuilder, ControlError> {
    Ok(http::builder(None)?
        .redirect(Policy::none())
        .timeout(TIMEOUT))
}

fn sts_client() -> Result<reqwest::Client, ControlError> {
    let client = builder()?.build();
    client.map_err(|error| http::unreachable(STS, error))
}

async fn send(
    peer: &str,
    request: RequestBuilder,
) -> Result<(reqwest::StatusCode, Vec<u8>), ControlError> {
    let response = request.send().await;
    let response = response.map_err(|error| http::unreachable(peer, error))?;
    Ok((
        response.status(),
        http::body(peer, response, MAX_BYTES).await?,
    ))
}

/// Read each time, since the kubelet replaces it.
async fn read_token(path: &str) -> Result<Hidden, ControlError> {
    let real = |path: &str| Path::new(path).canonicalize().ok();
    if real(path)
        .zip(real(OWN_FOLDER))
        .is_some_and(|(file, own)| file.starts_with(own))
    {
        return Err(ControlError::Invalid(format!(
            "{path} is Topicveil's own, and no token for AWS: name the one that EKS mounts"
        )));
    }
    let read = async {
        let (file, mut token) = (tokio::fs::File::open(path).await?, String::new());
        file.take(MAX_BYTES as u64)
            .read_to_string(&mut token)
            .await?;
        std::io::Result::Ok(token.trim().into())
    };
    read.await.map_err(|error| {
        ControlError::Invalid(format!(
            "cannot read the pod's token for AWS, {path}: {error}; mount it in this container"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pods_token_goes_in_clear_only_to_loopback_or_an_agent() {
        for (url, is_allowed) in [
            ("http://169.254.170.23/v1/credentials", true),
            ("http://[fd00:ec2::23]/v1/credentials", true),
            ("http://127.0.0.1:8000/", true),
            ("https://keys.example.com/", true),
            ("http://keys.example.com/", false),
            ("http://10.0.0.1/", false),
            ("keys", false),
        ] {
            assert_eq!(agent_url(url).is_some(), is_allowed, "{url}");
        }
    }
}
