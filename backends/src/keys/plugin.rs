//! Any KMS, through a plugin that speaks Kubernetes' KMS v2 protocol.
//!
//! The API server gives a plugin 32 bytes, and one for RSA or a TPM takes little more. So the
//! plugin wraps a random key, and that encrypts the generation.

use std::collections::BTreeMap;

use async_trait::async_trait;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use base64_simd::STANDARD;
use prost::Message;
use topicveil_api::{ControlError, SecretData};
use topicveil_engine::GenerationId;
use zeroize::Zeroizing;

use super::grpc::Channel;
use super::kms::{Kms, Unwrapped};

const SOCKET_VARIABLE: &str = "TOPICVEIL_KMS_SOCKET";
/// The protocol's own limits.
const MAX_FIELD_BYTES: usize = 1 << 10;
const MAX_ANNOTATION_BYTES: usize = 32 << 10;

#[derive(Message)]
struct StatusResponse {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(string, tag = "2")]
    healthz: String,
    #[prost(string, tag = "3")]
    key_id: String,
}

#[derive(Message)]
#[prost(skip_debug)]
struct EncryptRequest {
    #[prost(bytes = "vec", tag = "1")]
    plaintext: Vec<u8>,
    #[prost(string, tag = "2")]
    uid: String,
}

/// The plugin's answer to `Encrypt`, and what we add to it. This is a stored format.
#[derive(Message)]
struct Wrapped {
    #[prost(bytes = "vec", tag = "1")]
    ciphertext: Vec<u8>,
    #[prost(string, tag = "2")]
    key_id: String,
    #[prost(btree_map = "string, bytes", tag = "3")]
    annotations: BTreeMap<String, Vec<u8>>,
    /// The generation, under the key that `ciphertext` holds.
    #[prost(bytes = "vec", tag = "1000")]
    sealed: Vec<u8>,
}

#[derive(Message)]
struct DecryptRequest {
    #[prost(bytes = "vec", tag = "1")]
    ciphertext: Vec<u8>,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    key_id: String,
    #[prost(btree_map = "string, bytes", tag = "4")]
    annotations: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
#[prost(skip_debug)]
struct DecryptResponse {
    #[prost(bytes = "vec", tag = "1")]
    plaintext: Vec<u8>,
}

pub(super) struct Plugin(Channel);

/// A key file names the socket in the operator's pod, and the user's plugin may be elsewhere.
pub(super) fn login_from_env(spec: &topicveil_crds::Plugin) -> Result<SecretData, ControlError> {
    let socket = std::env::var(SOCKET_VARIABLE)
        .ok()
        .filter(|it| !it.is_empty());
    if socket.is_none() && !std::path::Path::new(path(&spec.socket)).exists() {
        return Err(ControlError::Unavailable(format!(
            "the key is wrapped by a KMS plugin, and none is at {}: run it, and set {SOCKET_VARIABLE} to its socket",
            spec.socket
        )));
    }
    let entry = socket.map(|it| ("socket".to_owned(), it.into_bytes()));
    Ok(entry.into_iter().collect())
}

/// Why this login cannot move a key between these plugins.
pub(super) fn misdirection(
    old: &topicveil_crds::Plugin,
    new: &topicveil_crds::Plugin,
    login: &SecretData,
) -> Option<String> {
    let [old, new, used] = [&*old.socket, &*new.socket, login.text("socket")?].map(path);
    (old != new && used != new).then(|| {
        format!(
            "the key would move to {new}, and {SOCKET_VARIABLE} sends every call to {used}: unset it, and run each plugin at its own socket"
        )
    })
}

fn path(socket: &str) -> &str {
    socket.strip_prefix("unix://").unwrap_or(socket)
}

impl Plugin {
    pub fn new(spec: &topicveil_crds::Plugin, login: &SecretData) -> Result<Self, ControlError> {
        let socket = path(login.text("socket").unwrap_or(&spec.socket));
        Channel::new(socket, format!("the KMS plugin at {socket}")).map(Self)
    }

    async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<A, ControlError> {
        let method = format!("v2.KeyManagementService/{method}");
        self.0.call(&method, request).await
    }

    fn failure(&self, problem: impl std::fmt::Display) -> ControlError {
        ControlError::Unavailable(format!("{} {problem}", self.0.peer))
    }

    fn check_field(&self, name: &str, bytes: usize) -> Result<(), ControlError> {
        match bytes {
            1..=MAX_FIELD_BYTES => Ok(()),
            _ => Err(self.failure(format!(
                "gave a {name} of {bytes} bytes, and KMS v2 allows 1 to {MAX_FIELD_BYTES}"
            ))),
        }
    }
}

/// Plugins log it, so it shows which generation a call was for.
fn uid(id: GenerationId) -> String {
    format!("topicveil-{id}-{}", jiff::Timestamp::now().as_nanosecond())
}

/// Each key encrypts once, so the nonce can be fixed.
fn cipher(key: &[u8]) -> Option<(LessSafeKey, Nonce)> {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?);
    Some((key, Nonce::assume_unique_for_key([0; 12])))
}

/// Gives the random key, and the text under it.
fn seal(id: GenerationId, plaintext: &[u8]) -> Option<(Zeroizing<[u8; 32]>, Vec<u8>)> {
    let mut key = Zeroizing::new([0; 32]);
    aws_lc_rs::rand::fill(&mut *key).ok()?;
    let ((cipher, nonce), mut text) = (cipher(&*key)?, plaintext.to_vec());
    (cipher.seal_in_place_append_tag(nonce, Aad::from(id.to_bytes()), &mut text)).ok()?;
    Some((key, text))
}

fn open(id: GenerationId, key: &[u8], sealed: Vec<u8>) -> Option<Zeroizing<Vec<u8>>> {
    let ((cipher, nonce), mut text) = (cipher(key)?, Zeroizing::new(sealed));
    let opened = cipher.open_in_place(nonce, Aad::from(id.to_bytes()), &mut text);
    let length = opened.ok()?.len();
    text.truncate(length);
    Some(text)
}

#[async_trait]
impl Kms for Plugin {
    async fn wrap(&self, id: GenerationId, plaintext: &[u8]) -> Result<String, ControlError> {
        // One that is unhealthy, or of another version, is trusted with nothing new.
        self.version(id).await?;
        let (key, sealed) = seal(id, plaintext)
            .ok_or_else(|| ControlError::Unavailable("the system gave no random key".into()))?;
        let request = EncryptRequest {
            plaintext: key.to_vec(),
            uid: uid(id),
        };
        let answer: Wrapped = self.call("Encrypt", &request).await?;
        self.check_field("ciphertext", answer.ciphertext.len())?;
        self.check_field("key_id", answer.key_id.len())?;
        let sizes = (answer.annotations.iter()).map(|(name, value)| name.len() + value.len());
        if sizes.sum::<usize>() > MAX_ANNOTATION_BYTES {
            return Err(self.failure("gave more than the 32 KiB of annotations that KMS v2 allows"));
        }
        Ok(STANDARD.encode_to_string(Wrapped { sealed, ..answer }.encode_to_vec()))
    }

    async fn unwrap(&self, id: GenerationId, ciphertext: &str) -> Result<Unwrapped, ControlError> {
        let damaged = || {
            ControlError::Unavailable(format!(
                "generation {id} is damaged: restore it from a backup"
            ))
        };
        let bytes = STANDARD.decode_to_vec(ciphertext).map_err(|_| damaged())?;
        let wrapped = Wrapped::decode(&*bytes).map_err(|_| damaged())?;
        let request = DecryptRequest {
            ciphertext: wrapped.ciphertext,
            uid: uid(id),
            key_id: wrapped.key_id,
            annotations: wrapped.annotations,
        };
        let answer: DecryptResponse = self.call("Decrypt", &request).await?;
        let plaintext = open(id, &Zeroizing::new(answer.plaintext), wrapped.sealed);
        Ok(Unwrapped {
            plaintext: plaintext.ok_or_else(damaged)?,
            version: request.key_id,
        })
    }

    async fn version(&self, _: GenerationId) -> Result<String, ControlError> {
        let status: StatusResponse = self.call("Status", &()).await?;
        if !matches!(&*status.version, "v2" | "v2beta1") {
            let version = &status.version;
            return Err(self.failure(format!("speaks KMS {version:.40}: run one for v2")));
        }
        if status.healthz != "ok" {
            return Err(self.failure(format!("is not healthy: {:.500}", status.healthz)));
        }
        self.check_field("key_id", status.key_id.len())?;
        Ok(status.key_id)
    }
}
