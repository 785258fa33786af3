use std::time::Duration;

use serde::Deserialize;

use super::{CredentialsError, Hidden, SecretData};
use crate::{ControlError, http};

const PEER: &str = "the OAuth token endpoint";
const TIMEOUT: Duration = Duration::from_secs(10);
/// For a token whose issuer names no lifetime. The broker decides when a session really ends.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

/// Where OAUTHBEARER tokens come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OAuth {
    /// Something else keeps it fresh in the Secret.
    Token(Hidden),
    /// The client-credentials grant.
    Endpoint {
        url: String,
        ca: Option<String>,
        client_id: String,
        client_secret: Hidden,
        scope: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub struct OAuthToken {
    pub value: Hidden,
    pub lifetime: Duration,
}

#[derive(Deserialize)]
struct Issued {
    access_token: Hidden,
    expires_in: Option<serde_json::Value>,
}

impl OAuth {
    pub(super) fn parse(data: &SecretData) -> Result<Self, CredentialsError> {
        if let Some(token) = data.text("token") {
            return Ok(Self::Token(token.trim().into()));
        }
        Ok(Self::Endpoint {
            url: data.required("tokenEndpoint")?.trim().into(),
            ca: data.text("tokenEndpointCa").map(String::from),
            client_id: data.required("clientId")?.into(),
            client_secret: data.required("clientSecret")?.into(),
            scope: data.text("scope").map(String::from),
        })
    }

    pub async fn token(&self) -> Result<OAuthToken, ControlError> {
        let (url, ca, client_id, client_secret, scope) = match self {
            Self::Token(value) => {
                return Ok(OAuthToken {
                    value: value.clone(),
                    lifetime: ASSUMED_LIFETIME,
                });
            }
            Self::Endpoint {
                url,
                ca,
                client_id,
                client_secret,
                scope,
            } => (url, ca, client_id, client_secret, scope),
        };
        let unreachable = |error| http::unreachable(PEER, error);
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(scope.as_deref().map(|scope| ("scope", scope)));
        let client = http::builder(ca.as_deref())?
            .timeout(TIMEOUT)
            .build()
            .map_err(unreachable)?;
        let request = client
            .post(url)
            .basic_auth(client_id, Some(client_secret.expose()))
            .form(&form);
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if status.is_client_error() {
            return Err(ControlError::Refused(format!(
                "{PEER} answered {status}: check `clientId`, `clientSecret` and `scope`"
            )));
        } else if !status.is_success() {
            return Err(ControlError::Unavailable(format!(
                "{PEER} answered {status}"
            )));
        }
        let issued: Issued = http::json(PEER, &http::body(PEER, response, 1 << 20).await?)?;
        // Microsoft Entra's first version sends the number as a string.
        let seconds = issued
            .expires_in
            .and_then(|it| it.as_u64().or_else(|| it.as_str()?.parse().ok()));
        let lifetime = seconds.map_or(ASSUMED_LIFETIME, |seconds| {
            Duration::from_secs(seconds.min(86_400))
        });
        Ok(OAuthToken {
            value: issued.access_token,
            lifetime,
        })
    }
}
