//! AWS Glue's one call that we need, GetSchemaVersion.

use std::time::{Duration, SystemTime};

use aws_sdk_kms::config::{Credentials, ProvideCredentials, Region};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use topicveil_api::{ControlError, SecretData, http};
use topicveil_rules::SchemaRegistry;

use super::PEER;
use super::api::Api;
use super::entry::{Entry, Tags, format_named};

const HEADERS: [(&str, &str); 2] = [
    ("content-type", "application/x-amz-json-1.1"),
    ("x-amz-target", "AWSGlue.GetSchemaVersion"),
];
const RENEW_BEFORE: Duration = Duration::from_secs(120);
/// Credentials from a file have no expiry, and the file may change.
const RELOAD_AFTER: Duration = Duration::from_secs(300);
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Glue {
    region: String,
    secret: Option<Credentials>,
    /// From the default chain, and when to ask it again.
    chained: Mutex<Option<(Credentials, SystemTime)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    schema_definition: String,
    data_format: String,
}

impl Glue {
    pub fn new(spec: &SchemaRegistry, login: &SecretData) -> Result<Self, ControlError> {
        let region = spec.glue_region().ok_or_else(|| {
            ControlError::Invalid(format!("{PEER}'s URL names no region: give `region`"))
        })?;
        let is_only_authority =
            login.text("ca.crt").is_some() && login.text("accessKeyId").is_none();
        let secret = if login.is_empty() || is_only_authority {
            None
        } else {
            Some(Credentials::new(
                login.required("accessKeyId")?,
                login.required("secretAccessKey")?,
                login.text("sessionToken").map(Into::into),
                None,
                "Secret",
            ))
        };
        Ok(Self {
            region: region.into(),
            secret,
            chained: Mutex::default(),
        })
    }

    pub async fn by_id(&self, api: &Api, id: &str) -> Result<Option<Entry>, ControlError> {
        let body = json!({"SchemaVersionId": id}).to_string();
        let credentials = self.credentials().await?;
        let signature = self.signature(credentials, api.base.as_str(), body.as_bytes());
        let signature = signature.map_err(|error| {
            ControlError::Invalid(format!("cannot sign a request to {PEER}: {error}"))
        })?;
        let mut request = api.client.post(api.base.clone()).body(body);
        for (name, value) in HEADERS {
            request = request.header(name, value);
        }
        for (name, value) in signature {
            request = request.header(name, value);
        }
        let answer = api.send(request).await?;
        if answer.status.is_success() {
            let version: Version = http::json(PEER, &answer.body)?;
            return Ok(Some(Entry {
                format: format_named(&version.data_format)?,
                text: version.schema_definition,
                references: Vec::new(),
                tags: Tags::new(),
                is_fallback: false,
            }));
        }
        // The name may come as `namespace#Name:address`. The message may quote our signature.
        let error = answer.error();
        let name = error["__type"].as_str();
        let name = name.or(answer.header("x-amzn-errortype")).unwrap_or("");
        let name = name.split(':').next().and_then(|it| it.rsplit('#').next());
        let cure = match name.unwrap_or("") {
            "EntityNotFoundException" => return Ok(None),
            "AccessDeniedException" => "allow glue:GetSchemaVersion",
            "ThrottlingException" => "it is over its rate limit",
            _ if answer.status.is_server_error() => "it may recover",
            _ => "check its URL, region and credentials",
        };
        let name: String = name.unwrap_or("").chars().take(80).collect();
        Err(ControlError::Unavailable(format!(
            "{PEER} answered {} {name:?}: {cure}",
            answer.status
        )))
    }

    fn signature(
        &self,
        credentials: Credentials,
        url: &str,
        body: &[u8],
    ) -> Result<Vec<(String, String)>, Box<dyn std::error::Error + Send + Sync>> {
        let identity = credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("glue")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let request =
            SignableRequest::new("POST", url, HEADERS.into_iter(), SignableBody::Bytes(body))?;
        let (instructions, _) = sign(request, &parameters.into())?.into_parts();
        let headers = instructions.headers();
        Ok(headers
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    async fn credentials(&self) -> Result<Credentials, ControlError> {
        if let Some(secret) = &self.secret {
            return Ok(secret.clone());
        }
        let credentials = tokio::time::timeout(CREDENTIALS_TIMEOUT, self.ask_chain()).await;
        credentials.ok().flatten().ok_or_else(|| {
            ControlError::Unavailable(format!(
                "no AWS credentials for {PEER}: give this process a role, or `accessKeyId` and `secretAccessKey` in its credentials"
            ))
        })
    }

    async fn ask_chain(&self) -> Option<Credentials> {
        let mut held = self.chained.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = held.as_ref().filter(|(_, until)| now < *until) {
            return Some(credentials.clone());
        }
        let loader = aws_config::from_env().region(Region::new(self.region.clone()));
        let provider = Box::pin(loader.load()).await.credentials_provider()?;
        let credentials = provider.provide_credentials().await.ok()?;
        let renewal = credentials
            .expiry()
            .and_then(|it| it.checked_sub(RENEW_BEFORE));
        *held = Some((credentials.clone(), renewal.unwrap_or(now + RELOAD_AFTER)));
        Some(credentials)
    }
}
