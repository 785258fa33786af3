use std::sync::Arc;

use serde_json::json;
use topicveil_crds::{DEFAULT_KEY, EncryptionKeySpec, KeyStatus};
use topicveil_engine::Generation;

use super::{Conditions, Controllers, ReconcileError, Surroundings};
use crate::key_secret::{self, GENERATION_LABEL, StoredGeneration};
use crate::kubernetes::{Collection, Fields, Kind, Object};
use crate::model::Problem;

impl Controllers {
    pub(super) async fn ensure_default_key(&self, keys: &[Arc<Object>]) {
        if keys.iter().any(|key| key.name() == DEFAULT_KEY) {
            return;
        }
        let key = Kind::EncryptionKey.object(DEFAULT_KEY, json!({"spec": {}}));
        if let Err(error) = Collection::new(&self.client, Kind::EncryptionKey, None)
            .create(&key)
            .await
            && !error.is_conflict()
        {
            // On a first install this waits for our own webhook to be reachable.
            tracing::info!(%error, "the default key is not created yet");
        }
    }

    /// `None` if the object has changed, and must be looked at again.
    pub(super) async fn reconcile_key(
        &self,
        key: &Object,
        around: &Surroundings,
    ) -> Result<Option<KeyStatus>, ReconcileError> {
        let conditions = Conditions::of(key, around.now);
        let cached: Vec<_> = around.served.model.keys.stored.values().cloned().collect();
        let from_cache = status(key, cached, &conditions);
        if from_cache
            .as_ref()
            .is_some_and(|status| json!(status) == key.data["status"])
        {
            return Ok(from_cache);
        }

        // Something is about to change. The cache may lag, so decide on what is really stored.
        let secrets = Collection::new(&self.client, Kind::Secret, Some(&self.settings.namespace));
        let listed = secrets.list(Some(GENERATION_LABEL)).await?;
        let stored = listed.iter().filter_map(StoredGeneration::read).collect();
        if let Some(status) = status(key, stored, &conditions) {
            return Ok(Some(status));
        }
        let live = Collection::new(&self.client, Kind::EncryptionKey, None)
            .get(key.name())
            .await?;
        if live.is_none_or(|live| live.metadata.resource_version != key.metadata.resource_version) {
            return Ok(None);
        }
        let deterministic = key
            .spec()
            .is_ok_and(|spec: EncryptionKeySpec| spec.deterministic);
        let generation = Generation::random(deterministic)?;
        let created = secrets
            .create(&key_secret::secret(key, 1, &generation, around.now))
            .await?;
        tracing::info!(key = key.name(), id = %generation.id(), secret = created.name(), "generation stored");
        Ok(status(
            key,
            StoredGeneration::read(&created).into_iter().collect(),
            &conditions,
        ))
    }
}

/// The key's status, given every stored generation. `None` means that the key has never had a
/// generation, which is the only case in which one is made.
fn status(
    key: &Object,
    mut stored: Vec<StoredGeneration>,
    conditions: &Conditions,
) -> Option<KeyStatus> {
    stored.retain(|generation| generation.key == key.name());
    stored.sort_by_key(|generation| (generation.created, generation.id.to_string()));
    let mut status: KeyStatus = key.status();
    for id in stored.iter().map(|generation| generation.id.to_string()) {
        if !status.generations.contains(&id) {
            status.generations.push(id);
        }
    }
    let readiness = match key.spec::<EncryptionKeySpec>() {
        Ok(_) if status.generations.is_empty() => return None,
        Ok(spec) => {
            choose_current(&spec, &stored, &mut status).and(check_material(&stored, &status))
        }
        Err(problem) => Err(Problem::invalid(problem)),
    };
    status.conditions = vec![conditions.ready("Stored", readiness)];
    Some(status)
}

/// Keeps the current generation, or adopts one from Secrets that have outlived an earlier resource.
fn choose_current(
    spec: &EncryptionKeySpec,
    stored: &[StoredGeneration],
    status: &mut KeyStatus,
) -> Result<(), Problem> {
    let chosen = match &status.current_generation {
        Some(current) => stored
            .iter()
            .find(|generation| generation.id.to_string() == *current),
        // Equal values must go on giving the ciphertext that they first gave.
        None if spec.deterministic => stored.first(),
        None => stored.last(),
    };
    let Some(generation) = chosen.and_then(|chosen| chosen.material.as_ref()) else {
        return Ok(());
    };
    if generation.is_deterministic() != spec.deterministic {
        let stored = generation.is_deterministic();
        let message = format!(
            "its stored material has `deterministic: {stored}`: say the same, or use another name"
        );
        return Err(Problem::new("DeterministicChanged", message));
    }
    status.current_generation = Some(generation.id().to_string());
    Ok(())
}

fn check_material(stored: &[StoredGeneration], status: &KeyStatus) -> Result<(), Problem> {
    status.generations.iter().try_for_each(|id| {
        match stored.iter().find(|generation| generation.id.to_string() == *id) {
            Some(StoredGeneration { material: Some(_), .. }) => Ok(()),
            Some(_) => Err(Problem::new(
                "MaterialUnreadable",
                format!("generation {id} was stored by a later version of Topicveil: upgrade the operator"),
            )),
            None => Err(Problem::new(
                "MaterialMissing",
                format!("the Secret of generation {id} is gone, and is never made again: restore it from a backup"),
            )),
        }
    })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::kubernetes::example;

    fn stored(key: &str, deterministic: bool, second: i64) -> StoredGeneration {
        let generation = Generation::random(deterministic).unwrap();
        let created = Timestamp::from_second(second).unwrap();
        StoredGeneration {
            key: key.into(),
            id: generation.id(),
            created,
            material: Some(generation),
        }
    }

    fn next(
        deterministic: bool,
        previous: Option<&KeyStatus>,
        stored: &[StoredGeneration],
    ) -> Option<KeyStatus> {
        let key = example(
            "cards",
            1,
            json!({"spec": {"deterministic": deterministic}, "status": previous}),
        );
        status(
            &key,
            stored.to_vec(),
            &Conditions::of(&key, Timestamp::now()),
        )
    }

    #[test]
    fn a_generation_is_made_only_for_a_key_that_never_had_one() {
        assert_eq!(next(false, None, &[stored("other", false, 1)]), None);
        let healthy = next(false, None, &[stored("cards", false, 1)]).unwrap();
        let lost = next(false, Some(&healthy), &[]).unwrap();
        assert_eq!(lost.conditions[0].reason, "MaterialMissing");
        assert_eq!(lost.current_generation, healthy.current_generation);
    }

    #[test]
    fn a_new_resource_adopts_the_secrets_of_its_name() {
        for (deterministic, current) in [(false, 0), (true, 1)] {
            let both = [
                stored("cards", deterministic, 2),
                stored("cards", deterministic, 1),
            ];
            let status = next(deterministic, None, &both).unwrap();
            assert_eq!(
                status.generations,
                [both[1].id.to_string(), both[0].id.to_string()]
            );
            assert_eq!(
                status.current_generation,
                Some(both[current].id.to_string())
            );
        }
    }

    #[test]
    fn a_restored_backup_joins_the_key_without_displacing_its_generation() {
        let (own, restored) = (stored("cards", true, 2), stored("cards", true, 1));
        let before = next(true, None, std::slice::from_ref(&own)).unwrap();
        let after = next(true, Some(&before), &[own, restored]).unwrap();
        assert_eq!(
            (after.generations.len(), after.current_generation),
            (2, before.current_generation)
        );
    }

    #[test]
    fn material_of_the_other_kind_is_not_adopted() {
        let status = next(false, None, &[stored("cards", true, 1)]).unwrap();
        assert_eq!(status.conditions[0].reason, "DeterministicChanged");
        assert_eq!(status.current_generation, None);
    }
}
