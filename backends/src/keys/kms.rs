//! What is asked of a KMS. A provider is one file, and a line of `Clients::connect`.

use std::time::Duration;

use async_trait::async_trait;
use topicveil_api::ControlError;
use topicveil_engine::GenerationId;
use zeroize::Zeroizing;

/// Shorter than a sidecar's own timeout, so that it is told the cause.
pub(super) const TIMEOUT: Duration = Duration::from_secs(6);
/// A profile's `credential_process` may wait for a person to enter a code.
pub(super) const AWS_LOGIN_TIMEOUT: Duration = Duration::from_secs(120);
/// Encrypted to learn which version does it, since that needs no further permission.
pub(super) const PROBE: &[u8] = b"topicveil";

pub(super) struct Unwrapped {
    pub plaintext: Zeroizing<Vec<u8>>,
    /// That of the KMS's key which had wrapped it.
    pub version: String,
}

#[async_trait]
pub(super) trait Kms: Send + Sync {
    async fn wrap(&self, id: GenerationId, plaintext: &[u8]) -> Result<String, ControlError>;

    async fn unwrap(&self, id: GenerationId, ciphertext: &str) -> Result<Unwrapped, ControlError>;

    /// The version of the KMS's key that would wrap this generation now.
    async fn version(&self, id: GenerationId) -> Result<String, ControlError>;
}
