use topicveil_control::{GenerationAnswer, Workload};
use topicveil_engine::{GenerationId, WriterMaterial};

use super::ControlApi;
use crate::key_secret::{GENERATION_LABEL, StoredGeneration};
use crate::kubernetes::{Collection, Kind};
use crate::server::Failure;

/// How long a reader may use a generation before it asks again.
const LEASE_SECONDS: u64 = 3600;

impl ControlApi {
    /// A key derived for this caller alone, which opens nothing that others wrote.
    pub(super) async fn writer_key(
        &self,
        workload: &Workload,
        key: &str,
    ) -> Result<WriterMaterial, Failure> {
        let Workload {
            namespace,
            service_account,
            ..
        } = workload;
        let labels = self.namespace_labels(namespace).await?;
        let model = &self.served().model;
        let rule_sets = model.covering(namespace, &labels);
        if !rule_sets
            .iter()
            .flat_map(|(_, version)| version.keys())
            .any(|named| named == key)
        {
            return Err(Failure::forbidden(format!(
                "no rule for {namespace} encrypts with the key {key}"
            )));
        }
        let generation = model.keys.current(key).ok_or_else(|| {
            Failure::unavailable(format!(
                "the EncryptionKey {key} does not exist or is not ready"
            ))
        })?;
        if generation.is_deterministic() && !model.is_granted(namespace, service_account, key) {
            return Err(Failure::forbidden(format!(
                "writers of the deterministic key {key} can decrypt: \
                 grant it to {namespace}/{service_account} in an AccessPolicy"
            )));
        }
        generation.derive_writer().map_err(Failure::unavailable)
    }

    pub(super) async fn generation(
        &self,
        workload: &Workload,
        id: &str,
    ) -> Result<GenerationAnswer, Failure> {
        let id: GenerationId = id
            .parse()
            .map_err(|_| Failure::invalid("that is not a generation ID"))?;
        let model = &self.served().model;
        let stored = match model.keys.stored.get(&id) {
            Some(stored) => Some(stored.clone()),
            None => self.stored_just_now(id).await?,
        };
        let (key, material) = match (stored, model.keys.recorded.get(&id)) {
            (Some(stored), _) => (stored.key, stored.material),
            (None, Some(key)) => (key.clone(), None),
            (None, None) => return Ok(GenerationAnswer::Unknown),
        };
        if !model.is_granted(&workload.namespace, &workload.service_account, &key) {
            return Ok(GenerationAnswer::Known { key });
        }
        // The reader waits, since handing it ciphertext would let it commit past the record.
        let generation = material.ok_or_else(|| {
            Failure::unavailable(format!(
                "generation {id} of the key {key} is missing: restore its Secret"
            ))
        })?;
        tracing::debug!(%id, key, workload.namespace, workload.service_account, "key given to a reader");
        Ok(GenerationAnswer::Granted {
            key,
            generation,
            lease_seconds: LEASE_SECONDS,
        })
    }

    /// Another replica may have made the generation a moment ago. To call it unknown would have
    /// its envelopes encrypted twice, or delivered unopened.
    async fn stored_just_now(&self, id: GenerationId) -> Result<Option<StoredGeneration>, Failure> {
        let secrets = Collection::new(&self.client, Kind::Secret, Some(&self.namespace));
        let selector = format!("{GENERATION_LABEL}={id}");
        let found = secrets
            .list(Some(&selector))
            .await
            .map_err(Failure::unavailable)?;
        Ok(found
            .iter()
            .filter_map(StoredGeneration::read)
            .find(|stored| stored.id == id))
    }
}
