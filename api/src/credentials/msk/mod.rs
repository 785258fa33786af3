//! Amazon MSK's IAM over OAUTHBEARER, where the token is a URL that is signed for a region.

mod keys;
mod sigv4;

use std::time::Duration;

use base64_simd::URL_SAFE_NO_PAD;
use jiff::Timestamp;

use super::{CredentialsError, OAuthToken, SecretData};
use crate::ControlError;
use keys::Keys;
use sigv4::Request;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MskIam {
    region: Option<String>,
    /// With none, the pod's role is used.
    keys: Option<Keys>,
    /// A role to assume with those.
    role: Option<String>,
}

impl MskIam {
    pub(super) fn parse(data: &SecretData) -> Result<Self, CredentialsError> {
        let word = |name| data.text(name).map(str::trim);
        let region = word("region").map(str::to_ascii_lowercase);
        if region.as_deref().is_some_and(|it| !is_region(it)) {
            return Err(CredentialsError("`region` must be like eu-west-1".into()));
        }
        let keys = match word("accessKeyId").or(word("secretAccessKey")) {
            Some(_) => Some(Keys {
                id: data.required("accessKeyId")?.trim().into(),
                secret: data.required("secretAccessKey")?.trim().into(),
                session_token: word("sessionToken").map(Into::into),
                expires_at: None,
            }),
            None => None,
        };
        let role = word("roleArn").map(String::from);
        Ok(Self { region, keys, role })
    }

    /// `host` is any broker's name, which usually tells the region.
    pub async fn token(&self, host: &str) -> Result<OAuthToken, ControlError> {
        let region = self.region.clone().or_else(|| region_of_broker(host));
        let region = region.or_else(region_of_environment).ok_or_else(|| {
            ControlError::Invalid(format!(
                "the name {host} tells no AWS region: add `region` to the credentials"
            ))
        })?;
        let mut keys = match &self.keys {
            Some(keys) => keys.clone(),
            None => Keys::from_environment(&region).await?,
        };
        if let Some(role) = &self.role {
            keys = keys.assume(role, &region).await?;
        }
        sign(&keys, &region, Timestamp::now())
    }
}

fn sign(keys: &Keys, region: &str, now: Timestamp) -> Result<OAuthToken, ControlError> {
    let left = keys
        .expires_at
        .map(|at| Duration::try_from(now.duration_until(at)));
    let left = left.transpose().map_err(|_| {
        ControlError::Unavailable("AWS gave keys that have expired: check the clock".into())
    })?;
    let host = format!("kafka.{region}.amazonaws.com");
    let request = Request {
        service: "kafka-cluster",
        region,
        host: &host,
        path: "/",
        parameters: &[("Action", "kafka-cluster:Connect")],
    };
    let (query, version) = (request.signed_query(keys, now), env!("CARGO_PKG_VERSION"));
    let url = format!("https://{host}/?{query}&User-Agent=topicveil%2F{version}");
    Ok(OAuthToken {
        value: URL_SAFE_NO_PAD.encode_to_string(url).as_str().into(),
        lifetime: left.map_or(sigv4::LIFETIME, |left| left.min(sigv4::LIFETIME)),
    })
}

fn region_of_broker(host: &str) -> Option<String> {
    let host = host.to_ascii_lowercase();
    let (name, _) = host.split_once(".amazonaws.com")?;
    let (_, region) = name.rsplit_once('.')?;
    is_region(region).then(|| region.into())
}

fn region_of_environment() -> Option<String> {
    let region = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    region.filter(|it| is_region(it))
}

/// It becomes part of a host's name, to which a token is sent.
fn is_region(text: &str) -> bool {
    let is_allowed = |it: u8| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-';
    text.len() < 64 && text.matches('-').count() >= 2 && text.bytes().all(is_allowed)
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brokers_name_tells_its_region() {
        for (host, region) in [
            (
                "b-1.a.b.c2.kafka.eu-west-1.amazonaws.com",
                Some("eu-west-1"),
            ),
            (
                "boot-a.c1.kafka-serverless.US-GOV-EAST-1.amazonaws.com.",
                Some("us-gov-east-1"),
            ),
            (
                "b-1.a.b.c2.kafka.cn-north-1.amazonaws.com.cn",
                Some("cn-north-1"),
            ),
            ("kafka.my-own-name.example.com", None),
        ] {
            assert_eq!(region_of_broker(host).as_deref(), region);
        }
    }

    #[test]
    fn a_token_lasts_no_longer_than_its_keys() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let lifetime = |second| {
            let keys = Keys {
                id: "id".into(),
                secret: "secret".into(),
                session_token: None,
                expires_at: Some(at(second)),
            };
            let token = sign(&keys, "eu-west-1", at(1000));
            token.ok().map(|it| it.lifetime.as_secs())
        };
        assert_eq!([999, 1060, 9000].map(lifetime), [None, Some(60), Some(900)]);
    }
}
