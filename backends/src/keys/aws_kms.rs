//! AWS KMS. The generation's ID is the encryption context, so CloudTrail shows which was opened.
//!
//! A version is a key's ARN, which changes when an alias is moved. AWS's own rotation keeps the
//! earlier material for as long as the key exists, so it need not be followed.

use std::error::Error;

use async_trait::async_trait;
use aws_config::identity::IdentityCache;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_kms::Client;
use aws_sdk_kms::config::{Credentials, Region};
use aws_sdk_kms::error::ProvideErrorMetadata;
use aws_sdk_kms::operation::encrypt::EncryptOutput;
use aws_sdk_kms::primitives::Blob;
use base64_simd::STANDARD;
use tokio::sync::OnceCell;
use topicveil_api::{ControlError, SecretData};
use topicveil_crds::AwsKms;
use topicveil_engine::GenerationId;

use super::kms::{AWS_LOGIN_TIMEOUT, Kms, PROBE, TIMEOUT, Unwrapped};

const CONTEXT: &str = "topicveil.dev/generation";

pub(super) struct Aws {
    spec: AwsKms,
    credentials: Option<Credentials>,
    client: OnceCell<Client>,
}

impl Aws {
    pub fn new(spec: &AwsKms, login: &SecretData) -> Result<Self, ControlError> {
        let mut credentials = None;
        if !login.is_empty() {
            let (id, secret) = (
                login.required("accessKeyId")?,
                login.required("secretAccessKey")?,
            );
            credentials = Some(Credentials::new(id, secret, None, None, "Secret"));
        }
        Ok(Self {
            spec: spec.clone(),
            credentials,
            client: OnceCell::new(),
        })
    }

    async fn client(&self) -> &Client {
        let build = async || {
            let mut loader = aws_config::from_env()
                .region(Region::new(self.spec.region.clone()))
                .identity_cache(
                    IdentityCache::lazy()
                        .load_timeout(AWS_LOGIN_TIMEOUT)
                        .build(),
                )
                .timeout_config(TimeoutConfig::builder().read_timeout(TIMEOUT).build());
            if let Some(credentials) = &self.credentials {
                loader = loader.credentials_provider(credentials.clone());
            }
            let mut config = aws_sdk_kms::config::Builder::from(&loader.load().await);
            if let Some(url) = &self.spec.endpoint {
                config = config.endpoint_url(url);
            }
            Client::from_conf(config.build())
        };
        self.client.get_or_init(|| Box::pin(build())).await
    }

    async fn encrypt(&self, id: GenerationId, text: &[u8]) -> Result<EncryptOutput, ControlError> {
        let request = (self.client().await.encrypt())
            .key_id(&self.spec.key_id)
            .encryption_context(CONTEXT, id)
            .plaintext(Blob::new(text));
        request.send().await.map_err(failure)
    }
}

/// The SDK's fuller text would repeat the whole response.
fn failure(error: impl ProvideErrorMetadata + Error + 'static) -> ControlError {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    let causes = Vec::from_iter(causes.map(ToString::to_string));
    let cause = match error.code() {
        Some(code) => format!("{code} {}", error.message().unwrap_or_default()),
        None => causes.last().cloned().unwrap_or_default(),
    };
    // The SDK does not export its types for a login that is missing, expired or revoked.
    let signs = ["sso/cache", "SSO token", "UnauthorizedException"];
    let is_sso = |cause: &String| signs.iter().any(|it| cause.contains(it));
    let cure = match causes.iter().any(is_sso) {
        true => ": run `aws sso login`",
        false => "",
    };
    ControlError::Unavailable(format!("AWS KMS: {}{cure}", cause.trim()))
}

#[async_trait]
impl Kms for Aws {
    async fn wrap(&self, id: GenerationId, plaintext: &[u8]) -> Result<String, ControlError> {
        let blob = self.encrypt(id, plaintext).await?.ciphertext_blob;
        Ok(STANDARD.encode_to_string(blob.map(Blob::into_inner).unwrap_or_default()))
    }

    // No key ID: the ciphertext names its key, and an alias may since have moved to another.
    async fn unwrap(&self, id: GenerationId, ciphertext: &str) -> Result<Unwrapped, ControlError> {
        let blob = Blob::new(STANDARD.decode_to_vec(ciphertext).unwrap_or_default());
        let request = (self.client().await.decrypt())
            .encryption_context(CONTEXT, id)
            .ciphertext_blob(blob);
        let answer = request.send().await.map_err(failure)?;
        let plaintext = answer.plaintext.map(Blob::into_inner).unwrap_or_default();
        Ok(Unwrapped {
            plaintext: plaintext.into(),
            version: answer.key_id.unwrap_or_default(),
        })
    }

    async fn version(&self, id: GenerationId) -> Result<String, ControlError> {
        Ok(self.encrypt(id, PROBE).await?.key_id.unwrap_or_default())
    }
}
