//! AWS KMS. The generation's ID is the encryption context, so CloudTrail shows which was opened.

use async_trait::async_trait;
use aws_sdk_kms::config::{Credentials, Region};
use aws_sdk_kms::error::ProvideErrorMetadata;
use aws_sdk_kms::primitives::Blob;
use base64_simd::STANDARD;
use topicveil_api::{ControlError, SecretData};
use topicveil_crds::AwsKms;
use topicveil_engine::GenerationId;

use super::kms::Kms;

const CONTEXT: &str = "topicveil.dev/generation";

pub(super) struct Aws {
    client: aws_sdk_kms::Client,
    key_id: String,
}

pub(super) async fn connect(spec: &AwsKms, login: &SecretData) -> Result<Aws, ControlError> {
    let mut loader = aws_config::from_env().region(Region::new(spec.region.clone()));
    if !login.is_empty() {
        let (id, secret) = (
            login.required("accessKeyId")?,
            login.required("secretAccessKey")?,
        );
        loader = loader.credentials_provider(Credentials::new(id, secret, None, None, "Secret"));
    }
    let mut config = aws_sdk_kms::config::Builder::from(&loader.load().await);
    if let Some(url) = &spec.endpoint {
        config = config.endpoint_url(url);
    }
    Ok(Aws {
        client: aws_sdk_kms::Client::from_conf(config.build()),
        key_id: spec.key_id.clone(),
    })
}

/// The SDK's fuller text would repeat the whole response.
fn failure(error: impl ProvideErrorMetadata + std::error::Error + 'static) -> ControlError {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&cause| {
        cause.source()
    });
    let cause = match error.code() {
        Some(code) => format!("{code} {}", error.message().unwrap_or_default()),
        None => causes.last().map(ToString::to_string).unwrap_or_default(),
    };
    ControlError::Unavailable(format!("AWS KMS: {}", cause.trim()))
}

#[async_trait]
impl Kms for Aws {
    async fn wrap(&self, id: GenerationId, plaintext: &[u8]) -> Result<String, ControlError> {
        let request = self
            .client
            .encrypt()
            .key_id(&self.key_id)
            .encryption_context(CONTEXT, id);
        let answer = request
            .plaintext(Blob::new(plaintext))
            .send()
            .await
            .map_err(failure)?;
        Ok(STANDARD.encode_to_string(
            answer
                .ciphertext_blob
                .map(Blob::into_inner)
                .unwrap_or_default(),
        ))
    }

    // No key ID: the ciphertext names its key, and an alias may since have moved to another.
    async fn unwrap(&self, id: GenerationId, ciphertext: &str) -> Result<Vec<u8>, ControlError> {
        let blob = Blob::new(STANDARD.decode_to_vec(ciphertext).unwrap_or_default());
        let request = self
            .client
            .decrypt()
            .encryption_context(CONTEXT, id)
            .ciphertext_blob(blob);
        Ok(request
            .send()
            .await
            .map_err(failure)?
            .plaintext
            .map(Blob::into_inner)
            .unwrap_or_default())
    }
}
