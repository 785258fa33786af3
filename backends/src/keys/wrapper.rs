//! Wraps generations for storage, opens them again, and wraps them anew when the KMS has moved on.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::time::{Instant, timeout};
use topicveil_api::{ControlError, SecretData, http};
use topicveil_crds::KmsSpec;
use topicveil_engine::{Generation, GenerationId};
use topicveil_telemetry as telemetry;
use zeroize::Zeroizing;

use super::clients::Clients;
use super::kms::{Kms, TIMEOUT};
use super::{Material, StoredGeneration, kms, plugin, vault};
use crate::lock;

/// However many pods ask, a failing KMS is tried this often for each generation.
const RETRY: Duration = Duration::from_secs(2);

static CALLS: LazyLock<Family<[(&str, &str); 1], Counter>> = LazyLock::new(|| {
    telemetry::register(
        "kms_calls",
        "Calls to a KMS: to wrap, to unwrap, or for its key's version",
        Family::default(),
    )
});

type Logins = Box<dyn Fn(&KmsSpec) -> Result<SecretData, ControlError> + Send + Sync>;

/// What is remembered of one generation.
#[derive(Clone, Default)]
struct Memory {
    attempt: Option<(Result<Generation, ControlError>, Instant)>,
    /// The KMS, ciphertext and version of the copy that last opened.
    source: Option<(KmsSpec, String, String)>,
}

impl Memory {
    fn of(generation: &Generation, kms: &KmsSpec, ciphertext: &str, version: &str) -> Self {
        Self {
            attempt: Some((Ok(generation.clone()), Instant::now())),
            source: Some((kms.clone(), ciphertext.into(), version.into())),
        }
    }

    fn generation(&self) -> Option<&Generation> {
        self.attempt.as_ref()?.0.as_ref().ok()
    }
}

/// Remembers what it has opened, so that KMS calls follow generations and not pods or records.
pub struct KeyWrapper {
    logins: Logins,
    /// A person may have to take part in a login.
    is_attended: bool,
    clients: Clients,
    opened: Mutex<HashMap<GenerationId, Arc<tokio::sync::Mutex<Memory>>>>,
}

/// What the KMS has just said of a stored copy. A new copy has been opened, and is yet to be stored.
pub enum Wrapping {
    Current,
    /// It opens, with an earlier version of the KMS's key. Or else it is left to whoever follows.
    Outdated,
    /// As `Outdated`, with a copy under the present version.
    Followed(StoredGeneration),
    /// It opens no more. The copy is made from memory, or from another that opens.
    Rescued(StoredGeneration),
    /// It opens no more, and is not in memory.
    Unreadable(ControlError),
}

impl KeyWrapper {
    pub fn new(
        logins: impl Fn(&KmsSpec) -> Result<SecretData, ControlError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            logins: Box::new(logins),
            is_attended: false,
            clients: Clients::default(),
            opened: Mutex::default(),
        }
    }

    /// Logs in as each KMS's own command line would.
    pub fn from_env() -> Self {
        Self {
            is_attended: true,
            ..Self::new(|spec| match spec {
                KmsSpec::Vault(_) => vault::login_from_env(),
                KmsSpec::AwsKms(_) => Ok(SecretData::default()),
                KmsSpec::Plugin(spec) => plugin::login_from_env(spec),
            })
        }
    }

    fn connect(&self, spec: &KmsSpec) -> Result<Arc<dyn Kms>, ControlError> {
        self.clients.connect(spec, (self.logins)(spec)?)
    }

    /// Whatever is wrapped has been unwrapped again, so nothing is encrypted with a key that is lost.
    pub async fn seal(
        &self,
        key: &str,
        generation: &Generation,
        created: Timestamp,
        kms: Option<&KmsSpec>,
    ) -> Result<StoredGeneration, ControlError> {
        let material = match kms {
            Some(kms) => self.wrap(kms, key, generation).await?.0,
            None => Material::Plain(generation.clone()),
        };
        let id = generation.id();
        Ok(StoredGeneration::new(key, id, created, material))
    }

    /// A copy under another KMS, or under one for the first time.
    pub async fn move_to(
        &self,
        stored: &StoredGeneration,
        kms: &KmsSpec,
    ) -> Result<StoredGeneration, ControlError> {
        let generation = self.open(stored, Some(kms)).await?;
        let (material, _) = self.wrap(kms, &stored.key, &generation).await?;
        Ok(stored.rewrapped_as(material))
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
            _ => wrapped(stored)?,
        };
        let slot = self.slot(*id);
        let mut slot = slot.lock().await;
        if let Some((outcome, at)) = &slot.attempt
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
        match &outcome {
            Ok((generation, version)) => *slot = Memory::of(generation, kms, ciphertext, version),
            Err(error) => slot.attempt = Some((Err(error.clone()), Instant::now())),
        }
        outcome.map(|(generation, _)| generation)
    }

    /// The user's variable stands for both ends of a move. Unless it names the target, the old
    /// server would wrap and prove a copy that is labelled with the new one.
    pub(super) fn check_move(&self, from: &KmsSpec, to: &KmsSpec) -> Result<(), ControlError> {
        let problem = match (from, to) {
            (KmsSpec::Vault(old), KmsSpec::Vault(new)) => {
                vault::misdirection(old, new, &(self.logins)(to)?)
            }
            (KmsSpec::Plugin(old), KmsSpec::Plugin(new)) => {
                plugin::misdirection(old, new, &(self.logins)(to)?)
            }
            _ => None,
        };
        problem.map_or(Ok(()), |it| Err(ControlError::Invalid(it)))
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

    /// The version of its KMS's key that would wrap this generation now.
    pub async fn version(&self, stored: &StoredGeneration) -> Result<String, ControlError> {
        let (kms, _) = wrapped(stored)?;
        let request = async { self.connect(kms)?.version(stored.id).await };
        self.call(kms, "version", request).await
    }

    /// Asks the KMS afresh whether this very copy opens, and with that `version`. Unless it
    /// `follows`, it makes a new copy only to rescue one.
    /// If the copy is refused, one of the generation's `others` may save it.
    pub async fn check(
        &self,
        stored: &StoredGeneration,
        others: &[StoredGeneration],
        version: &str,
        follows: bool,
    ) -> Result<Wrapping, ControlError> {
        let (key, id, (kms, ciphertext)) = (&stored.key, stored.id, wrapped(stored)?);
        let opened = match self.unwrap(kms, key, id, ciphertext).await {
            Ok(opened) => opened,
            Err(error) => {
                let memory = self.recall(stored, others).await;
                let Some(generation) = memory.generation() else {
                    // Only a KMS that opens something else has refused it.
                    let probe = Generation::random(false)
                        .map_err(|error| ControlError::Unavailable(error.to_string()))?;
                    self.wrap(kms, key, &probe).await?;
                    return Ok(Wrapping::Unreadable(error));
                };
                let (material, new_version) = self.wrap(kms, key, generation).await?;
                // The leader may have followed a key that this replica's plugin has yet to get.
                let would_undo = (memory.source.as_ref())
                    .is_some_and(|it| it.0 == *kms && it.1 != ciphertext && it.2 == new_version);
                // The KMS works, so a second failure is no passing outage.
                match self.unwrap(kms, key, id, ciphertext).await {
                    Ok(opened) => opened,
                    Err(_) if would_undo && !follows => return Ok(Wrapping::Outdated),
                    Err(_) => return Ok(Wrapping::Rescued(stored.rewrapped_as(material))),
                }
            }
        };
        let (generation, its_version) = opened;
        *self.slot(id).lock().await = Memory::of(&generation, kms, ciphertext, &its_version);
        // Vault's versions only grow, so a node that names an earlier one lags.
        let is_ahead = matches!(kms, KmsSpec::Vault(_)) && vault::is_later(&its_version, version);
        if its_version == version || is_ahead {
            return Ok(Wrapping::Current);
        }
        if !follows {
            return Ok(Wrapping::Outdated);
        }
        // A KMS that names one version and wraps with another must not be followed in circles.
        match self.wrap(kms, key, &generation).await? {
            (material, used) if used == version => {
                Ok(Wrapping::Followed(stored.rewrapped_as(material)))
            }
            (_, used) => Err(ControlError::Unavailable(format!(
                "the KMS names {version:.200} as its key's version, and wraps with {used:.200}: keep its earlier key, and try again once the change has reached all of it"
            ))),
        }
    }

    /// Takes the generation from one of its other copies, unless it is in memory.
    async fn recall(&self, stored: &StoredGeneration, others: &[StoredGeneration]) -> Memory {
        let (key, id, slot) = (&stored.key, stored.id, self.slot(stored.id));
        let mut memory = slot.lock().await;
        for other in others.iter().filter(|it| (&it.key, it.id) == (key, id)) {
            if memory.generation().is_some() {
                break;
            }
            if let (Material::Plain(generation), Some(_)) =
                (&other.material, other.is_deterministic())
            {
                memory.attempt = Some((Ok(generation.clone()), Instant::now()));
            } else if let Ok((kms, ciphertext)) = wrapped(other)
                && let Ok((generation, version)) = self.unwrap(kms, key, id, ciphertext).await
            {
                *memory = Memory::of(&generation, kms, ciphertext, &version);
            }
        }
        memory.clone()
    }

    pub fn forget_unless(&self, is_wanted: impl Fn(&GenerationId) -> bool) {
        lock(&self.opened).retain(|id, _| is_wanted(id));
    }

    fn slot(&self, id: GenerationId) -> Arc<tokio::sync::Mutex<Memory>> {
        lock(&self.opened).entry(id).or_default().clone()
    }

    /// Also gives the version that has opened it again.
    async fn wrap(
        &self,
        kms: &KmsSpec,
        key: &str,
        generation: &Generation,
    ) -> Result<(Material, String), ControlError> {
        let plaintext = Zeroizing::new(
            serde_json::to_vec(&(key, generation))
                .map_err(|error| ControlError::Invalid(error.to_string()))?,
        );
        let request = async { self.connect(kms)?.wrap(generation.id(), &plaintext).await };
        let ciphertext = self.call(kms, "wrap", request).await?;
        let (_, version) = self.unwrap(kms, key, generation.id(), &ciphertext).await?;
        let material = Material::Wrapped {
            kms: kms.clone(),
            ciphertext,
            deterministic: generation.is_deterministic(),
        };
        Ok((material, version))
    }

    async fn unwrap(
        &self,
        kms: &KmsSpec,
        key: &str,
        id: GenerationId,
        ciphertext: &str,
    ) -> Result<(Generation, String), ControlError> {
        let request = async { self.connect(kms)?.unwrap(id, ciphertext).await };
        let unwrapped = self.call(kms, "unwrap", request).await?;
        let (name, generation): (String, Generation) = http::json("the KMS", &unwrapped.plaintext)?;
        // Otherwise a Secret that was renamed would hand one key's material to another's readers.
        if (name.as_str(), generation.id()) != (key, id) {
            return Err(ControlError::Unavailable(format!(
                "generation {id} of the key {key} holds another's material: restore it from a backup"
            )));
        }
        Ok((generation, unwrapped.version))
    }

    #[tracing::instrument(name = "kms", skip(self, kms, request), fields(otel.kind = "client"))]
    async fn call<T>(
        &self,
        kms: &KmsSpec,
        operation: &'static str,
        request: impl Future<Output = Result<T, ControlError>>,
    ) -> Result<T, ControlError> {
        CALLS.get_or_create(&[("operation", operation)]).inc();
        let limit = match kms {
            KmsSpec::AwsKms(_) if self.is_attended => kms::AWS_LOGIN_TIMEOUT + TIMEOUT,
            _ => TIMEOUT,
        };
        let answer = timeout(limit, Box::pin(request)).await;
        answer.unwrap_or_else(|_| {
            Err(ControlError::Unavailable(format!(
                "the KMS gave no answer in {limit:?}"
            )))
        })
    }
}

fn wrapped(stored: &StoredGeneration) -> Result<(&KmsSpec, &str), ControlError> {
    let StoredGeneration { key, id, .. } = stored;
    match &stored.material {
        Material::Wrapped {
            kms, ciphertext, ..
        } if stored.is_deterministic().is_some() => Ok((kms, ciphertext)),
        _ => Err(ControlError::Unavailable(format!(
            "generation {id} of the key {key} is destroyed, or was stored by a later release"
        ))),
    }
}

#[cfg(test)]
mod tests;
