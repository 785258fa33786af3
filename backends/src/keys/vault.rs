//! HashiCorp Vault's transit engine, with a token or Kubernetes auth.

use async_trait::async_trait;
use base64_simd::STANDARD;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use topicveil_api::{ControlError, Hidden, SecretData, http};
use topicveil_crds::Vault;
use topicveil_engine::GenerationId;
use topicveil_telemetry as telemetry;

use super::kms::Kms;

const PEER: &str = "Vault";
/// Projected for the audience `vault`, so that it is no use against the API server.
const IDENTITY_FILE: &str = "/var/run/topicveil/vault/token";

pub(super) struct Transit {
    client: reqwest::Client,
    address: String,
    token: Option<Hidden>,
    spec: Vault,
}

/// The token goes to the user's own Vault, whatever address a key file names.
pub(super) fn login_from_env() -> Result<SecretData, ControlError> {
    let (Ok(address), Ok(token)) = (std::env::var("VAULT_ADDR"), std::env::var("VAULT_TOKEN"))
    else {
        return Err(ControlError::Invalid(
            "the key is wrapped by Vault: set VAULT_ADDR and VAULT_TOKEN".into(),
        ));
    };
    let ca = std::env::var_os("VAULT_CACERT")
        .map(std::fs::read)
        .transpose();
    let ca = ca.map_err(|error| ControlError::Invalid(format!("VAULT_CACERT: {error}")))?;
    let entries = [
        ("address", Some(address.into_bytes())),
        ("token", Some(token.into_bytes())),
        ("ca.crt", ca),
    ];
    Ok(entries
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect())
}

pub(super) async fn connect(spec: &Vault, login: &SecretData) -> Result<Transit, ControlError> {
    let client = http::builder(login.text("ca.crt"))?.build();
    let mut transit = Transit {
        client: client.map_err(|error| http::unreachable(PEER, error))?,
        address: login
            .text("address")
            .unwrap_or(&spec.address)
            .trim_end_matches('/')
            .into(),
        token: login.text("token").map(Hidden::from),
        spec: spec.clone(),
    };
    if transit.token.is_none() {
        let jwt = std::fs::read_to_string(IDENTITY_FILE).map_err(|error| {
            ControlError::Unavailable(format!(
                "cannot log in to Vault with {IDENTITY_FILE}: {error}"
            ))
        })?;
        let path = format!(
            "auth/{}/login",
            spec.auth_mount.as_deref().unwrap_or("kubernetes")
        );
        let request =
            json!({"role": spec.role.as_deref().unwrap_or("topicveil"), "jwt": jwt.trim()});
        transit.token = Some(transit.post(&path, request, "/auth/client_token").await?);
    }
    Ok(transit)
}

impl Transit {
    async fn post(&self, path: &str, body: Value, wanted: &str) -> Result<Hidden, ControlError> {
        let mut headers = HeaderMap::new();
        telemetry::inject_context(&mut headers);
        let mut request = self
            .client
            .post(format!("{}/v1/{path}", self.address))
            .headers(headers);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose());
        }
        let response = request
            .json(&body)
            .send()
            .await
            .map_err(|error| http::unreachable(PEER, error))?;
        let status = response.status();
        let answer: Value = http::json(PEER, &http::body(PEER, response, 1 << 20).await?)?;
        answer
            .pointer(wanted)
            .and_then(Value::as_str)
            .map(Hidden::from)
            .ok_or_else(|| {
                let cause = answer["errors"][0]
                    .as_str()
                    .unwrap_or("no reason")
                    .split_whitespace()
                    .collect::<Vec<_>>();
                ControlError::Unavailable(format!(
                    "{PEER} answered {status} at {path}: {}",
                    cause.join(" ")
                ))
            })
    }

    fn path(&self, operation: &str) -> String {
        let mount = self.spec.mount.as_deref().unwrap_or("transit");
        format!("{mount}/{operation}/{}", self.spec.transit_key)
    }
}

#[async_trait]
impl Kms for Transit {
    async fn wrap(&self, _: GenerationId, plaintext: &[u8]) -> Result<String, ControlError> {
        let request = json!({"plaintext": STANDARD.encode_to_string(plaintext)});
        Ok(self
            .post(&self.path("encrypt"), request, "/data/ciphertext")
            .await?
            .expose()
            .into())
    }

    async fn unwrap(&self, _: GenerationId, ciphertext: &str) -> Result<Vec<u8>, ControlError> {
        let plaintext = self
            .post(
                &self.path("decrypt"),
                json!({"ciphertext": ciphertext}),
                "/data/plaintext",
            )
            .await?;
        Ok(STANDARD
            .decode_to_vec(plaintext.expose())
            .unwrap_or_default())
    }
}
