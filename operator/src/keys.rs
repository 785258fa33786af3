//! `topicveil keys` on a cluster. It acts with the user's own rights, and the operator does the rest.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde_json::json;
use topicveil_api::SecretData;
use topicveil_backends::{KeyFile, StoredGeneration, later_than};
use topicveil_crds::KeyStatus;
use topicveil_engine::GenerationId;

use crate::installation::{Cluster, ClusterError, find_deployment};
use crate::key_secret::{
    self, EXPORTED_ANNOTATION, GENERATION_LABEL, REWRAP_ANNOTATION, ROTATE_ANNOTATION,
    STORE_ANNOTATION,
};
use crate::kubernetes::{Collection, Fields, Kind, Object};
use crate::lost;
use crate::status::{NOT_CONNECTED, gather_with};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct ClusterKeys {
    client: kube::Client,
    /// The operator's.
    namespace: String,
    secrets: Collection,
    keys: Collection,
}

impl ClusterKeys {
    pub async fn connect(cluster: &Cluster) -> Result<Self, ClusterError> {
        let client = cluster.connect().await?;
        // Keys must not be imported into the namespace of a Deployment that only looks like ours.
        let (deployment, true) = find_deployment(&client).await? else {
            return Err(ClusterError::Kubernetes(
                "the webhook is missing: `helm upgrade` restores it".into(),
            ));
        };
        Ok(Self {
            secrets: Collection::new(&client, Kind::Secret, deployment.namespace()),
            keys: Collection::new(&client, Kind::EncryptionKey, None),
            namespace: deployment.namespace().unwrap_or_default().into(),
            client,
        })
    }

    /// Everything, with each deterministic key's current generation first.
    pub async fn read(&self) -> Result<KeyFile, ClusterError> {
        let keys = self.keys_in_force().await?;
        let secrets = self.secrets.list(Some(GENERATION_LABEL)).await?;
        let current: Vec<_> = keys
            .iter()
            .filter_map(|it| it.status::<KeyStatus>().current_generation)
            .collect();
        let mut copies: Vec<_> = secrets.iter().filter_map(key_secret::read).collect();
        copies.sort_by_key(|it| {
            (
                it.is_deterministic() != Some(true) || !current.contains(&it.id.to_string()),
                it.created,
            )
        });
        let mut file = KeyFile::default();
        for copy in copies {
            file.merge(copy);
        }
        file.keys = keys
            .iter()
            .map(|it| (it.name().to_owned(), it.data["spec"].clone()))
            .collect();
        let store = |key: &Object| {
            let in_use = key.status::<KeyStatus>().subjects.map(|it| it.store);
            let imported = key.annotation(STORE_ANNOTATION).map(String::from);
            Some((key.name().to_owned(), in_use.or(imported)?))
        };
        file.stores = keys.iter().filter_map(store).collect();
        Ok(file)
    }

    /// With those that went away with their definition, if the user may read their copies.
    async fn keys_in_force(&self) -> Result<Vec<Object>, ClusterError> {
        let mut keys = self
            .keys
            .list(None)
            .await
            .map_err(|error| match error.is_not_found() {
                true => ClusterError::Kubernetes(
                    "the EncryptionKey definition is missing: `helm upgrade` restores it".into(),
                ),
                false => error.into(),
            })?;
        let lost = lost::find_of(&self.client, &self.namespace, &[Kind::EncryptionKey]).await;
        keys.extend(lost.into_iter().flatten().map(|it| it.object));
        Ok(keys)
    }

    /// Generations that a key's status lists and that no Secret holds. Their readers wait.
    pub async fn missing(&self) -> Result<Vec<(String, GenerationId)>, ClusterError> {
        let keys = self.keys_in_force().await?;
        let secrets = self.secrets.list(Some(GENERATION_LABEL)).await?;
        let stored: HashSet<_> = secrets
            .iter()
            .filter_map(key_secret::read)
            .map(|it| it.id)
            .collect();
        let mut missing = Vec::new();
        for key in keys {
            let listed = key.status::<KeyStatus>().generations;
            let ids = listed.iter().filter_map(|id| id.parse().ok());
            let absent = ids.filter(|id| !stored.contains(id));
            missing.extend(absent.map(|id| (key.name().to_owned(), id)));
        }
        Ok(missing)
    }

    /// Returns once the operator has recorded it, and writers have another generation.
    pub async fn declare_lost(&self, key: &str, id: GenerationId) -> Result<(), ClusterError> {
        self.wait(key, |_| Some(())).await?;
        let marker = StoredGeneration::lost(key, id, &self.user().await, Timestamp::now());
        self.store(&marker).await?;
        let id = id.to_string();
        self.wait(key, |status| {
            let is_replaced = status
                .current_generation
                .as_ref()
                .is_some_and(|it| *it != id);
            (status.lost.contains(&id) && is_replaced).then_some(())
        })
        .await
    }

    async fn user(&self) -> String {
        let review = kube::Api::all(self.client.clone())
            .create(&Default::default(), &SelfSubjectReview::default())
            .await;
        let user = review.ok().and_then(|it| it.status?.user_info?.username);
        user.unwrap_or_else(|| "unknown".into())
    }

    pub async fn store(&self, stored: &StoredGeneration) -> Result<(), ClusterError> {
        self.secrets.create(&key_secret::for_copy(stored)).await?;
        Ok(())
    }

    /// Creates the EncryptionKey unless it exists.
    pub async fn declare(&self, name: &str, spec: &serde_json::Value) -> Result<(), ClusterError> {
        self.declare_with_store(name, spec, None).await
    }

    /// The store is named from the start, or the operator would set up whichever database it finds.
    pub(crate) async fn declare_with_store(
        &self,
        name: &str,
        spec: &serde_json::Value,
        store: Option<&str>,
    ) -> Result<(), ClusterError> {
        let mut key = Kind::EncryptionKey.object(name, json!({"spec": spec}));
        key.metadata.annotations = store.map(|it| [(STORE_ANNOTATION.into(), it.into())].into());
        match self.keys.create(&key).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// For a key that was declared before its export was imported.
    pub(crate) async fn note_store(&self, name: &str, store: &str) -> Result<(), ClusterError> {
        match self.keys.annotate(name, STORE_ANNOTATION, store).await {
            Err(error) if error.is_not_found() => Err(ClusterError::Kubernetes(format!(
                "there is no EncryptionKey {name} to record its store of people's secrets: create it with the annotation `{STORE_ANNOTATION}: \"{store}\"`, or the operator will accept any database"
            ))),
            noted => Ok(noted.map(drop)?),
        }
    }

    pub async fn note_export(&self, name: &str, at: Timestamp) -> Result<(), ClusterError> {
        let at = at.to_string();
        match self.keys.annotate(name, EXPORTED_ANNOTATION, &at).await {
            // A lost key has no resource. An export is still audited under `default`.
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Returns the new generation's ID once writers are being told of it.
    pub async fn rotate(&self, name: &str) -> Result<String, ClusterError> {
        let old = self
            .wait(name, |status| status.current_generation.clone())
            .await?;
        self.keys.annotate(name, ROTATE_ANNOTATION, &old).await?;
        self.wait(name, |status| {
            status.current_generation.clone().filter(|it| *it != old)
        })
        .await
    }

    /// Returns once the operator has found every generation current, and deleted the earlier copies.
    pub async fn rewrap(&self, name: &str) -> Result<(), ClusterError> {
        let answered = |status: &KeyStatus| status.last_rewrap.as_ref()?.parse::<Timestamp>().ok();
        // The last to ask may have had a clock that is ahead.
        let last = self.wait(name, |status| Some(answered(status))).await?;
        let at = later_than(last, Timestamp::now());
        (self.keys.annotate(name, REWRAP_ANNOTATION, &at.to_string())).await?;
        // Someone else may have asked since.
        let is_done = |status: &KeyStatus| (answered(status)? >= at).then_some(());
        while_progressing(|| self.wait(name, is_done), || self.rewrapping(name)).await
    }

    /// Changes whenever a copy is made or pruned, and not when the key rotates.
    async fn rewrapping(&self, name: &str) -> Result<(Option<Timestamp>, usize), ClusterError> {
        let secrets = self.secrets.list(Some(GENERATION_LABEL)).await?;
        let copies = secrets.iter().filter_map(key_secret::read);
        let copies = Vec::from_iter(copies.filter(|it| it.key == name));
        let ids: HashSet<_> = copies.iter().map(|it| it.id).collect();
        let latest = copies.iter().filter_map(|it| it.rewrapped).max();
        Ok((latest, copies.len() - ids.len()))
    }

    /// Their sidecars keep the keys that they have, and are told of no rotation.
    pub async fn disconnected_workloads(&self) -> Result<Vec<String>, ClusterError> {
        let workloads = gather_with(&self.client, None).await?.workloads;
        let cut_off = workloads.iter().filter(|it| it.has_warning(NOT_CONNECTED));
        Ok(cut_off
            .map(|it| format!("{} {}/{}", it.kind, it.namespace, it.name))
            .collect())
    }

    /// Why the generation may still wrap people's secrets.
    pub async fn wraps_secrets(
        &self,
        stored: &StoredGeneration,
    ) -> Result<Option<String>, ClusterError> {
        let keys = self.keys_in_force().await?;
        let Some(key) = keys.iter().find(|it| it.name() == stored.key) else {
            return Ok(None);
        };
        let subjects = key.status::<KeyStatus>().subjects;
        let is_free = subjects.map_or(key.data["spec"]["subjects"].is_null(), |it| {
            it.released.contains(&stored.id.to_string())
        });
        Ok((!is_free).then(|| {
            format!("the operator rewraps them after a rotation, so wait until `status.subjects.released` of the EncryptionKey {} lists it", stored.key)
        }))
    }

    /// The entries of a Secret in the operator's namespace.
    pub async fn credentials(&self, name: &str) -> Result<Option<SecretData>, ClusterError> {
        Ok(self.secrets.get(name).await?.map(|it| it.secret_data()))
    }

    /// Returns once the operator has recorded it, and the material is deleted.
    pub async fn destroy(&self, stored: &StoredGeneration) -> Result<(), ClusterError> {
        self.wait(&stored.key, |_| Some(())).await?;
        self.store(&stored.tombstone(&self.user().await, Timestamp::now()))
            .await?;
        let id = stored.id.to_string();
        self.wait(&stored.key, |status| {
            status.destroyed.contains(&id).then_some(())
        })
        .await?;
        self.delete_material(stored.id).await
    }

    async fn delete_material(&self, id: GenerationId) -> Result<(), ClusterError> {
        for secret in self
            .secrets
            .list(Some(&format!("{GENERATION_LABEL}={id}")))
            .await?
        {
            if key_secret::read(&secret).is_some_and(|it| !it.is_destroyed())
                && let Err(error) = self.secrets.delete(secret.name()).await
                && !error.is_not_found()
            {
                return Err(error.into());
            }
        }
        Ok(())
    }

    async fn wait<T>(
        &self,
        name: &str,
        done: impl Fn(&KeyStatus) -> Option<T>,
    ) -> Result<T, ClusterError> {
        let started = tokio::time::Instant::now();
        loop {
            let key = self.keys.get(name).await?;
            let status: KeyStatus = key
                .ok_or_else(|| {
                    ClusterError::Kubernetes(format!("there is no EncryptionKey {name}: create it"))
                })?
                .status();
            if let Some(result) = done(&status) {
                return Ok(result);
            }
            if started.elapsed() > TIMEOUT {
                let state = status.conditions.first().map_or("", |it| &it.message);
                return Err(ClusterError::Kubernetes(format!(
                    "the operator has not acted on {name} yet, and will when it can. {state}"
                )));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

/// Waits again for as long as `progress` has changed meanwhile.
async fn while_progressing<P: PartialEq, E, W, F>(
    wait: impl Fn() -> W,
    progress: impl Fn() -> F,
) -> Result<(), E>
where
    W: Future<Output = Result<(), E>>,
    F: Future<Output = Result<P, E>>,
{
    let mut before = progress().await?;
    while let Err(error) = wait().await {
        let after = progress().await?;
        if after == before {
            return Err(error);
        }
        before = after;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;

    use super::*;

    #[tokio::test]
    async fn rewrapping_is_awaited_until_it_makes_no_progress() {
        for (stalls_at, outcome) in [(9, Ok(())), (2, Err(3))] {
            let waits = Cell::new(0);
            let wait = || {
                waits.set(waits.get() + 1);
                ready(if waits.get() < 5 {
                    Err(waits.get())
                } else {
                    Ok(())
                })
            };
            let progress = || ready(Ok(waits.get().min(stalls_at)));
            assert_eq!(while_progressing(wait, progress).await, outcome);
        }
    }
}
