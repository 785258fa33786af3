//! The HTTP client that the registry, the token endpoint and the operator are called with.

use std::error::Error;
use std::time::Duration;

use reqwest::{Certificate, ClientBuilder, Response};

use crate::ControlError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Trusts `ca` alone or, without one, the system's authorities.
pub fn builder(ca: Option<&str>) -> Result<ClientBuilder, ControlError> {
    let builder = ClientBuilder::new().connect_timeout(CONNECT_TIMEOUT);
    let Some(pem) = ca else { return Ok(builder) };
    match Certificate::from_pem_bundle(pem.as_bytes()) {
        Ok(authorities) if !authorities.is_empty() => Ok(builder.tls_certs_only(authorities)),
        _ => Err(ControlError::Invalid(
            "the certificate authority is not PEM certificates".into(),
        )),
    }
}

/// Names the peer and the root cause, which reqwest's own text leaves out.
pub fn unreachable(peer: &str, error: reqwest::Error) -> ControlError {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    ControlError::Unavailable(format!("cannot reach {peer}: {cause}"))
}

pub async fn body(
    peer: &str,
    mut response: Response,
    limit: usize,
) -> Result<Vec<u8>, ControlError> {
    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| unreachable(peer, error))?
    {
        if body.len() + chunk.len() > limit {
            let limit = limit >> 20;
            return Err(ControlError::Invalid(format!(
                "{peer} sent more than the limit of {limit} MiB"
            )));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// serde's own text may quote the input, which can be a key or a token.
pub fn json<T: serde::de::DeserializeOwned>(peer: &str, body: &[u8]) -> Result<T, ControlError> {
    serde_json::from_slice(body).map_err(|_| {
        ControlError::Unavailable(format!(
            "{peer} did not answer with the expected JSON: check its URL and version"
        ))
    })
}
