use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use topicveil_api::{AuditEvent, AuditKind, ControlError};
use topicveil_backends::Material;
use topicveil_crds::{EncryptionKeySpec, KeyStatus};
use topicveil_engine::Generation;
use topicveil_rules::DEFAULT_KEY;

use super::key_state::{GenerationSecret, KeyState, Step};
use super::{Conditions, Controllers, ReconcileContext, ReconcileError};
use crate::key_secret::{self, EXPORTED_ANNOTATION, GENERATION_LABEL, ROTATE_ANNOTATION};
use crate::kubernetes::{Collection, Fields, Kind, Object};
use crate::model::NotReady;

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

    /// Takes at most one step. `None` if the key must be looked at again.
    pub(super) async fn reconcile_key(
        &self,
        key: &Object,
        context: &ReconcileContext,
    ) -> Result<Option<KeyStatus>, ReconcileError> {
        let conditions = Conditions::of(key, context.now);
        let spec = match key
            .spec::<EncryptionKeySpec>()
            .and_then(|spec| spec.check().map(|()| spec).map_err(|it| it.to_string()))
        {
            Ok(spec) => spec,
            Err(problem) => {
                let conditions = vec![conditions.ready("Stored", Err(NotReady::invalid(problem)))];
                return Ok(Some(KeyStatus {
                    conditions,
                    ..key.status()
                }));
            }
        };
        let replace = key.annotation(ROTATE_ANNOTATION);
        let cached = self.store.all(Kind::Secret);
        let cached = copies(key, cached.iter().map(|it| &**it));
        let mut state = KeyState::new(&spec, &cached, key.status(), context.now);
        if state.next_step(replace).is_none() {
            let status = self.describe(key, &spec, state, Ok(()), &conditions).await;
            if json!(status) == key.data["status"] {
                return Ok(Some(status));
            }
        }

        // Something is about to change. The cache may lag, so decide on what is really stored.
        let listed = self.secrets().list(Some(GENERATION_LABEL)).await?;
        let live = Collection::new(&self.client, Kind::EncryptionKey, None)
            .get(key.name())
            .await?;
        if live.is_none_or(|live| live.metadata.resource_version != key.metadata.resource_version) {
            return Ok(None);
        }
        let stored = copies(key, listed.iter());
        let mut state = KeyState::new(&spec, &stored, key.status(), context.now);
        let mut progress = Ok(());
        // The status comes first, so that a new generation is in use before the next step.
        let KeyStatus {
            generations,
            destroyed,
            ..
        } = key.status();
        let is_recorded =
            (&generations, &destroyed) == (&state.status.generations, &state.status.destroyed);
        if let Some(step) = state.next_step(replace).filter(|_| is_recorded) {
            match self
                .take(
                    step,
                    key,
                    &spec,
                    generations.len() + destroyed.len() + 1,
                    context,
                )
                .await
            {
                Ok(()) => return Ok(None),
                Err(ReconcileError::Kms(error)) => progress = Err(kms_unavailable(error)),
                Err(other) => return Err(other),
            }
        }
        Ok(Some(
            self.describe(key, &spec, state, progress, &conditions)
                .await,
        ))
    }

    fn secrets(&self) -> Collection {
        Collection::new(&self.client, Kind::Secret, Some(&self.settings.namespace))
    }

    async fn take(
        &self,
        step: Step<'_>,
        key: &Object,
        spec: &EncryptionKeySpec,
        number: usize,
        context: &ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let (key_wrapper, kms) = (&self.services.key_wrapper, spec.kms());
        match step {
            Step::Generate { created } => {
                let generation = Generation::random(spec.deterministic)?;
                let stored = key_wrapper
                    .seal(key.name(), &generation, created, kms.as_ref())
                    .await?;
                self.secrets()
                    .create(&key_secret::for_new(key, number, &stored))
                    .await?;
            }
            Step::Rewrap(old) => {
                let generation = key_wrapper.open(old, kms.as_ref()).await?;
                let stored = key_wrapper
                    .seal(key.name(), &generation, old.created, kms.as_ref())
                    .await?;
                self.secrets()
                    .create(&key_secret::for_copy(&stored))
                    .await?;
                self.services.audit_key(AuditEvent::of_key(
                    AuditKind::KeyRewrapped,
                    key.name(),
                    Some(old.id),
                ));
            }
            Step::Destroy(old) => {
                self.secrets()
                    .create(&key_secret::for_copy(
                        &old.tombstone("destroyAfter", context.now),
                    ))
                    .await?;
            }
            Step::Prune { secret, kept } => {
                if !kept.is_destroyed() {
                    key_wrapper.prove(kept).await?;
                }
                self.secrets().delete(secret).await?;
            }
        }
        Ok(())
    }

    async fn describe(
        &self,
        key: &Object,
        spec: &EncryptionKeySpec,
        state: KeyState<'_>,
        progress: Result<(), NotReady>,
        conditions: &Conditions,
    ) -> KeyStatus {
        let opens = match state.current() {
            Some(current) => self
                .services
                .key_wrapper
                .open(current, spec.kms().as_ref())
                .await
                .map(drop)
                .map_err(kms_unavailable),
            None => Err(NotReady::new(
                "Pending",
                "its first generation is being made",
            )),
        };
        let exported: Option<Timestamp> = key
            .annotation(EXPORTED_ANNOTATION)
            .and_then(|it| it.parse().ok());
        let backup = match state.is_in_export(exported) {
            true => Ok(()),
            false => Err(NotReady::new(
                "NotExported",
                "losing the cluster would lose what this key encrypted: run `topicveil keys export`",
            )),
        };
        let conditions = vec![
            conditions.ready("Stored", state.check_material().and(progress).and(opens)),
            conditions.condition("Exported", "Exported", backup),
        ];
        KeyStatus {
            conditions,
            last_export: exported.map(|it| it.to_string()),
            ..state.status
        }
    }

    /// Records what a status, now written, says for the first time.
    pub(super) fn audit_key_changes(&self, key: &Object, after: &KeyStatus) {
        let before: KeyStatus = key.status();
        let event = |kind, id: &String| AuditEvent::of_key(kind, key.name(), id.parse().ok());
        for id in after
            .generations
            .iter()
            .filter(|id| !before.generations.contains(id))
        {
            self.services.audit_key(event(AuditKind::KeyCreated, id));
        }
        let secrets = self.store.all(Kind::Secret);
        for id in after
            .destroyed
            .iter()
            .filter(|id| !before.destroyed.contains(id))
        {
            let by = copies(key, secrets.iter().map(|it| &**it))
                .into_iter()
                .find_map(|GenerationSecret { stored: it, .. }| match it.material {
                    Material::Destroyed { by, .. } if it.id.to_string() == *id => Some(by),
                    _ => None,
                });
            self.services.audit_key(AuditEvent {
                by,
                ..event(AuditKind::KeyDestroyed, id)
            });
        }
        if after.last_export != before.last_export {
            self.services
                .audit_key(AuditEvent::of_key(AuditKind::KeyExported, key.name(), None));
        }
    }
}

fn copies<'a>(key: &Object, secrets: impl Iterator<Item = &'a Object>) -> Vec<GenerationSecret> {
    let all = secrets.filter_map(|secret| {
        Some(GenerationSecret {
            secret: secret.name().to_owned(),
            stored: key_secret::read(secret)?,
            is_own: key_secret::is_own(key, secret),
            since: secret
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|it| it.0)
                .unwrap_or_default(),
        })
    });
    all.filter(|it| it.stored.key == key.name()).collect()
}

fn kms_unavailable(error: ControlError) -> NotReady {
    NotReady::new("KmsUnavailable", error)
}
