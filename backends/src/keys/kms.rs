//! Wraps generations for storage and opens them again. A provider is one file and a line of `connect`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::time::{Instant, timeout};
use topicveil_api::{ControlError, SecretData, http};
use topicveil_crds::KmsSpec;
use topicveil_engine::{Generation, GenerationId};
use topicveil_telemetry as telemetry;
use zeroize::Zeroizing;

use super::{Material, StoredGeneration, aws_kms, vault};
use crate::lock;

/// Shorter than a sidecar's own timeout, so that it is told the cause.
const TIMEOUT: Duration = Duration::from_secs(6);
/// However many pods ask, a failing KMS is tried this often for each generation.
const RETRY: Duration = Duration::from_secs(2);

static CALLS: LazyLock<Family<[(&str, &str); 1], Counter>> = LazyLock::new(|| {
    telemetry::register(
        "kms_calls",
        "Generations wrapped or unwrapped",
        Family::default(),
    )
});

#[async_trait]
pub(super) trait Kms: Send + Sync {
    async fn wrap(&self, id: GenerationId, plaintext: &[u8]) -> Result<String, ControlError>;
    async fn unwrap(&self, id: GenerationId, ciphertext: &str) -> Result<Vec<u8>, ControlError>;
}

type Logins = Box<dyn Fn(&KmsSpec) -> Result<SecretData, ControlError> + Send + Sync>;
type Attempt = Option<(Result<Generation, ControlError>, Instant)>;

/// Remembers what it has opened, so that KMS calls follow generations and not pods or records.
pub struct KeyWrapper {
    logins: Logins,
    opened: Mutex<HashMap<GenerationId, Arc<tokio::sync::Mutex<Attempt>>>>,
}

impl KeyWrapper {
    pub fn new(
        logins: impl Fn(&KmsSpec) -> Result<SecretData, ControlError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            logins: Box::new(logins),
            opened: Mutex::default(),
        }
    }

    /// Logs in as each KMS's own command line would.
    pub fn from_env() -> Self {
        Self::new(|spec| match spec {
            KmsSpec::Vault(_) => vault::login_from_env(),
            KmsSpec::AwsKms(_) => Ok(SecretData::default()),
        })
    }

    async fn connect(&self, spec: &KmsSpec) -> Result<Box<dyn Kms>, ControlError> {
        let login = (self.logins)(spec)?;
        Ok(match spec {
            KmsSpec::Vault(spec) => Box::new(vault::connect(spec, &login).await?),
            KmsSpec::AwsKms(spec) => Box::new(aws_kms::connect(spec, &login).await?),
        })
    }

    /// Whatever is wrapped has been unwrapped again, so nothing is encrypted with a key that is lost.
    pub async fn seal(
        &self,
        key: &str,
        generation: &Generation,
        created: Timestamp,
        kms: Option<&KmsSpec>,
    ) -> Result<StoredGeneration, ControlError> {
        let stored = |material| StoredGeneration::new(key, generation.id(), created, material);
        let Some(kms) = kms else {
            return Ok(stored(Material::Plain(generation.clone())));
        };
        let plaintext = Zeroizing::new(
            serde_json::to_vec(&(key, generation))
                .map_err(|error| ControlError::Invalid(error.to_string()))?,
        );
        let ciphertext = call("wrap", async {
            self.connect(kms)
                .await?
                .wrap(generation.id(), &plaintext)
                .await
        })
        .await?;
        self.unwrap(kms, key, generation.id(), &ciphertext).await?;
        let deterministic = generation.is_deterministic();
        Ok(stored(Material::Wrapped {
            kms: kms.clone(),
            ciphertext,
            deterministic,
        }))
    }

    /// `current` is what the key names now. It is tried first, since the KMS may have moved.
    pub async fn open(
        &self,
        stored: &StoredGeneration,
        current: Option<&KmsSpec>,
    ) -> Result<Generation, ControlError> {
        let StoredGeneration { key, id, .. } = stored;
        let (kms, ciphertext) = match (&stored.material, stored.is_deterministic()) {
            (Material::Plain(generation), Some(_)) => return Ok(generation.clone()),
            (
                Material::Wrapped {
                    kms, ciphertext, ..
                },
                Some(_),
            ) => (kms, ciphertext),
            _ => {
                return Err(ControlError::Unavailable(format!(
                    "generation {id} of the key {key} is destroyed, or was stored by a later release"
                )));
            }
        };
        let slot = lock(&self.opened).entry(*id).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((outcome, at)) = &*slot
            && (outcome.is_ok() || at.elapsed() < RETRY)
        {
            return outcome.clone();
        }
        let moved = current
            .filter(|it| *it != kms && std::mem::discriminant(*it) == std::mem::discriminant(kms));
        let mut outcome = self
            .unwrap(moved.unwrap_or(kms), key, *id, ciphertext)
            .await;
        if outcome.is_err() && moved.is_some() {
            outcome = self.unwrap(kms, key, *id, ciphertext).await;
        }
        *slot = Some((outcome.clone(), Instant::now()));
        outcome
    }

    /// Asks the KMS afresh whether this very copy opens.
    pub async fn prove(&self, stored: &StoredGeneration) -> Result<(), ControlError> {
        match &stored.material {
            Material::Wrapped {
                kms, ciphertext, ..
            } => self
                .unwrap(kms, &stored.key, stored.id, ciphertext)
                .await
                .map(drop),
            _ => self.open(stored, None).await.map(drop),
        }
    }

    pub fn forget_unless(&self, is_wanted: impl Fn(&GenerationId) -> bool) {
        lock(&self.opened).retain(|id, _| is_wanted(id));
    }

    async fn unwrap(
        &self,
        kms: &KmsSpec,
        key: &str,
        id: GenerationId,
        ciphertext: &str,
    ) -> Result<Generation, ControlError> {
        let plaintext = call("unwrap", async {
            self.connect(kms).await?.unwrap(id, ciphertext).await
        })
        .await?;
        let (name, generation): (String, Generation) =
            http::json("the KMS", &Zeroizing::new(plaintext))?;
        // Otherwise a Secret that was renamed would hand one key's material to another's readers.
        if (name.as_str(), generation.id()) != (key, id) {
            return Err(ControlError::Unavailable(format!(
                "generation {id} of the key {key} holds another's material: restore it from a backup"
            )));
        }
        Ok(generation)
    }
}

#[tracing::instrument(name = "kms", skip(request), fields(otel.kind = "client"))]
async fn call<T>(
    operation: &'static str,
    request: impl Future<Output = Result<T, ControlError>>,
) -> Result<T, ControlError> {
    CALLS.get_or_create(&[("operation", operation)]).inc();
    let answer = timeout(TIMEOUT, Box::pin(request)).await;
    answer.unwrap_or_else(|_| {
        Err(ControlError::Unavailable(format!(
            "the KMS gave no answer in {TIMEOUT:?}"
        )))
    })
}
