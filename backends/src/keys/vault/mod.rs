//! HashiCorp Vault's transit engine.

mod server;
mod session;

use std::sync::Arc;

use async_trait::async_trait;
use base64_simd::STANDARD;
use serde_json::{Value, json};
use topicveil_api::{ControlError, Hidden, SecretData};
use topicveil_crds::Vault;
use topicveil_engine::GenerationId;

pub(super) use self::session::{Session, login_from_env};
use super::kms::{Kms, PROBE, Unwrapped};

pub(super) struct Transit {
    session: Arc<Session>,
    mount: String,
    key: String,
}

impl Transit {
    pub fn new(session: Arc<Session>, spec: &Vault) -> Self {
        Self {
            session,
            mount: spec.mount.as_deref().unwrap_or("transit").into(),
            key: spec.transit_key.clone(),
        }
    }

    async fn call(&self, action: &str, body: Value, wanted: &str) -> Result<Hidden, ControlError> {
        let path = format!("{}/{action}/{}", self.mount, self.key);
        self.session.post(&path, &body).await?.text(wanted)
    }
}

/// A ciphertext is as `vault:v3:...`.
fn version_of(ciphertext: &str) -> String {
    ciphertext.split(':').nth(1).unwrap_or_default().into()
}

pub(super) fn is_later(version: &str, than: &str) -> bool {
    let number = |it: &str| it.strip_prefix('v')?.parse::<u64>().ok();
    (number(version).zip(number(than))).is_some_and(|(one, other)| one > other)
}

/// Why this login cannot move a key between these servers.
pub(super) fn misdirection(old: &Vault, new: &Vault, login: &SecretData) -> Option<String> {
    let [old, new, used] =
        [&*old.address, &*new.address, login.text("address")?].map(|it| it.trim_end_matches('/'));
    (old != new && used != new).then(|| {
        format!(
            "the key would move to {new}, and VAULT_ADDR sends every call elsewhere: set it to {new}. If that Vault cannot decrypt for the old one, move the keyring to a plugin or AWS KMS first"
        )
    })
}

#[async_trait]
impl Kms for Transit {
    async fn wrap(&self, _: GenerationId, plaintext: &[u8]) -> Result<String, ControlError> {
        let request = json!({"plaintext": STANDARD.encode_to_string(plaintext)});
        let ciphertext = self.call("encrypt", request, "/data/ciphertext").await?;
        Ok(ciphertext.expose().into())
    }

    async fn unwrap(&self, _: GenerationId, ciphertext: &str) -> Result<Unwrapped, ControlError> {
        let request = json!({"ciphertext": ciphertext});
        let plaintext = self.call("decrypt", request, "/data/plaintext").await?;
        let plaintext = STANDARD.decode_to_vec(plaintext.expose());
        Ok(Unwrapped {
            plaintext: plaintext.unwrap_or_default().into(),
            version: version_of(ciphertext),
        })
    }

    async fn version(&self, id: GenerationId) -> Result<String, ControlError> {
        Ok(version_of(&self.wrap(id, PROBE).await?))
    }
}
