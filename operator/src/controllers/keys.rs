use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use topicveil_api::{AuditEvent, AuditKind, ControlError};
use topicveil_backends::{Material, StoredGeneration};
use topicveil_crds::{EncryptionKeySpec, KeyStatus, KmsSpec};
use topicveil_engine::Generation;
use topicveil_rules::DEFAULT_KEY;

use super::key_state::{GenerationSecret, KeyState, Prunable, Step};
use super::{CONCURRENT_WRITES, Conditions, Controllers, ReconcileContext, ReconcileError};
use crate::key_secret::{self, EXPORTED_ANNOTATION, GENERATION_LABEL, ROTATE_ANNOTATION};
use crate::kubernetes::{Collection, Fields, Kind, Object};
use crate::lost::Vanished;
use crate::model::{Keys, NotReady};

pub(super) const KMS_UNAVAILABLE: &str = "KmsUnavailable";
/// How long one pass goes on with a step of many writes. Every key's next step waits for it.
const BATCH_TIME: Duration = Duration::from_secs(3);

impl Controllers {
    /// One that was deleted comes back as it was, or new generations would be stored with no KMS.
    pub(super) async fn ensure_default_key(
        &self,
        keys: &[Arc<Object>],
        context: &ReconcileContext,
    ) {
        if keys.iter().any(|key| key.name() == DEFAULT_KEY) {
            return;
        }
        let model = &context.served.model;
        let last = model.vanished.default_key.clone();
        let spec = last.unwrap_or_else(|| json!(spec_of_material(&model.keys, DEFAULT_KEY)));
        let key = Kind::EncryptionKey.object(DEFAULT_KEY, json!({"spec": spec}));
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
        if let Some(status) = inherited_status(key, context) {
            return Ok(Some(status));
        }
        let vanished = &context.served.model.vanished;
        // The model lags, and may yet find a lost key whose status this one must take.
        if key.data["status"].is_null()
            && !vanished.first_keys.contains(key.uid())
            && predecessor(key, vanished).is_none()
        {
            return Ok(None);
        }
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
        let state = KeyState::new(&spec, &cached, key.status(), context.now);
        if state.steps(replace).is_empty() {
            let status = self
                .describe(key, &spec, state, Ok(true), &conditions)
                .await;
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
        let state = KeyState::new(&spec, &stored, key.status(), context.now);
        let steps = state.steps(replace);
        let mut progress = Ok(steps.is_empty());
        // The status comes first, so that a new generation is in use before the next step.
        let KeyStatus {
            generations,
            destroyed,
            lost,
            ..
        } = key.status();
        let is_recorded = generations == state.status.generations
            && destroyed == state.status.destroyed
            && lost == state.status.lost;
        let steps = if is_recorded { steps } else { Vec::new() };
        // One that the KMS or a quota refuses must not hold up the next, which may be the cure.
        let mut refusal = None;
        for step in steps {
            match self
                .take(
                    step,
                    key,
                    &spec,
                    generations.len() + destroyed.len() + lost.len() + 1,
                    context,
                )
                .await
            {
                Ok(()) => return Ok(None),
                Err(ReconcileError::Kms(error)) => {
                    progress = progress.and(Err(kms_unavailable(error)))
                }
                // What was listed is out of date.
                Err(ReconcileError::Kubernetes(error)) if error.is_conflict() => {
                    return Err(error.into());
                }
                Err(other) => refusal = refusal.or(Some(other)),
            }
        }
        if let Some(error) = refusal {
            return Err(error);
        }
        Ok(Some(
            self.describe(key, &spec, state, progress, &conditions)
                .await,
        ))
    }

    pub(super) fn secrets(&self) -> Collection {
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
            Step::Rewrap(all) => {
                let Some(kms) = &kms else { return Ok(()) };
                batch(all.len(), context.now, |index| self.rewrap(all[index], kms)).await?;
            }
            Step::Destroy(old) => {
                self.secrets()
                    .create(&key_secret::for_copy(
                        &old.tombstone("destroyAfter", context.now),
                    ))
                    .await?;
            }
            Step::Prune(all) => {
                batch(all.len(), context.now, |index| self.prune(all[index])).await?;
            }
        }
        Ok(())
    }

    async fn rewrap(&self, old: &StoredGeneration, kms: &KmsSpec) -> Result<(), ReconcileError> {
        let stored = self.services.key_wrapper.move_to(old, kms).await?;
        let secret = key_secret::for_copy(&stored);
        self.secrets().create(&secret).await?;
        let event = AuditEvent::of_key(AuditKind::KeyRewrapped, &old.key, Some(old.id));
        self.services.audit_change(event);
        Ok(())
    }

    async fn prune(&self, outdated: Prunable<'_>) -> Result<(), ReconcileError> {
        if !outdated.kept.is_destroyed() {
            self.services.key_wrapper.prove(outdated.kept).await?;
        }
        Ok(self.secrets().delete(outdated.secret).await?)
    }

    /// `progress` is true if no step is left.
    async fn describe(
        &self,
        key: &Object,
        spec: &EncryptionKeySpec,
        state: KeyState<'_>,
        progress: Result<bool, NotReady>,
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
                "a generation is being made for it",
            )),
        };
        let exported: Option<Timestamp> = key
            .annotation(EXPORTED_ANNOTATION)
            .and_then(|it| it.parse().ok());
        let backup = match state.is_in_export(exported) {
            true => Ok(()),
            false if exported.is_some() && state.is_rewrapped_since(exported) => {
                Err(NotReady::new(
                    "NotExported",
                    "it has been rewrapped, and earlier exports open only while the KMS has its earlier key: run `topicveil keys export`",
                ))
            }
            false => Err(NotReady::new(
                "NotExported",
                "losing the cluster would lose what this key encrypted: run `topicveil keys export`",
            )),
        };
        let is_exposed = spec.deterministic && state.current().is_some_and(|it| it.exposed);
        let (material, mut status) = (state.check_material(key.name()), state.status);
        let store = self.subject_checks.apply(key.name(), spec, &mut status);
        let checked = self.wrapping_checks.of(key.name());
        if progress == Ok(true) && checked.answered.is_some() {
            status.last_rewrap = checked.answered;
        }
        let wrapping = checked.problem.map_or(Ok(()), Err);
        let ready = material.and(progress).and(wrapping).and(opens).and(store);
        let mut all = vec![
            conditions.ready("Stored", ready),
            conditions.condition("Exported", "Exported", backup),
        ];
        if let Some(warning) = spec.rotation_warning(&status) {
            let reason = match spec.rotations_left(&status) {
                0 => "RotationStopped",
                _ => "RotatesTooOften",
            };
            let problem = NotReady::new(reason, format!("rotateEvery: {warning}"));
            all.push(conditions.condition("WithinLimits", "", Err(problem)));
        }
        if is_exposed {
            let problem = NotReady::new("WasInClear", EncryptionKeySpec::WAS_IN_CLEAR);
            all.push(conditions.condition("AlwaysWrapped", "", Err(problem)));
        }
        KeyStatus {
            conditions: all,
            last_export: exported.map(|it| it.to_string()),
            ..status
        }
    }

    /// Records what a status, now written, says for the first time.
    pub(super) fn audit_key_changes(
        &self,
        key: &Object,
        after: &KeyStatus,
        context: &ReconcileContext,
    ) {
        let before = inherited_status(key, context).unwrap_or_else(|| key.status());
        let event = |kind, id: &String| AuditEvent::of_key(kind, key.name(), id.parse().ok());
        for id in after
            .generations
            .iter()
            .filter(|id| !before.generations.contains(id))
        {
            let kind = match before.lost.contains(id) {
                true => AuditKind::KeyRecovered,
                false => AuditKind::KeyCreated,
            };
            self.services.audit_change(event(kind, id));
        }
        let secrets = self.store.all(Kind::Secret);
        let markers = || copies(key, secrets.iter().map(|it| &**it));
        for (kind, before, after) in [
            (AuditKind::KeyDestroyed, &before.destroyed, &after.destroyed),
            (AuditKind::KeyDeclaredLost, &before.lost, &after.lost),
        ] {
            for id in after.iter().filter(|id| !before.contains(id)) {
                let markers = markers().into_iter().map(|it| it.stored);
                let marker = markers
                    .filter(|it| it.id.to_string() == *id && it.is_gone())
                    .max_by_key(|it| it.is_destroyed());
                let by = marker.and_then(|it| match it.material {
                    Material::Destroyed { by, .. } | Material::Lost { by, .. } => Some(by),
                    _ => None,
                });
                self.services.audit_change(AuditEvent {
                    by,
                    ..event(kind, id)
                });
            }
        }
    }
}

/// The key of this name that was lost, or may have been.
fn predecessor<'a>(key: &Object, vanished: &'a Vanished) -> Option<&'a Object> {
    let mut gone = vanished.lost.iter().chain(&vanished.unconfirmed);
    gone.find(|it| it.kind == Kind::EncryptionKey && it.object.name() == key.name())
        .map(|it| &it.object)
}

/// The first status of a key that replaces a lost one. The Secrets alone do not say which
/// generation writers use, nor which are missing.
fn inherited_status(key: &Object, context: &ReconcileContext) -> Option<KeyStatus> {
    let lost = predecessor(key, &context.served.model.vanished)?;
    let is_deterministic = |it: &Object| it.data["spec"]["deterministic"] == true;
    let is_alike = is_deterministic(lost) == is_deterministic(key);
    (key.data["status"].is_null() && is_alike).then(|| lost.status())
}

/// For a key whose last spec nothing remembers: what its newest generation shows of it.
fn spec_of_material(keys: &Keys, name: &str) -> EncryptionKeySpec {
    let stored = keys.stored.values();
    let usable = stored.filter(|it| it.key == name && it.is_deterministic().is_some());
    let mut spec = EncryptionKeySpec::default();
    if let Some(newest) = usable.max_by_key(|it| (it.created, it.id)) {
        spec.deterministic = newest.is_deterministic() == Some(true);
        match newest.kms().cloned() {
            Some(KmsSpec::Vault(vault)) => spec.vault = Some(vault),
            Some(KmsSpec::AwsKms(aws)) => spec.aws_kms = Some(aws),
            Some(KmsSpec::Plugin(plugin)) => spec.plugin = Some(plugin),
            None => {}
        }
    }
    spec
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

/// Makes as many of the writes as `BATCH_TIME` allows, and fails only if none was made. Each pass
/// starts elsewhere, so that those which fail slowly do not keep the others waiting.
async fn batch<E, F: Future<Output = Result<(), E>>>(
    count: usize,
    now: Timestamp,
    write: impl Fn(usize) -> F,
) -> Result<(), E> {
    let (began, offset) = (
        Instant::now(),
        now.subsec_microsecond().unsigned_abs() as usize,
    );
    // The failure of the lowest index, so that the key's status stays the same.
    let (mut is_any_made, mut failures) = (false, BTreeMap::new());
    for start in (0..count).step_by(CONCURRENT_WRITES) {
        let chunk = start..count.min(start + CONCURRENT_WRITES);
        let chunk = Vec::from_iter(chunk.map(|it| (it + offset) % count));
        let outcomes = join_all(chunk.clone().into_iter().map(&write)).await;
        for (index, outcome) in chunk.into_iter().zip(outcomes) {
            is_any_made |= outcome.is_ok();
            failures.extend(outcome.err().map(|error| (index, error)));
        }
        if began.elapsed() > BATCH_TIME {
            break;
        }
    }
    let failure = failures.into_values().next().filter(|_| !is_any_made);
    failure.map_or(Ok(()), Err)
}

pub(super) fn kms_unavailable(error: ControlError) -> NotReady {
    let message = format!(
        "{error}. If the KMS's key is deleted or disabled, do not restart the operator, whose memory may hold the last copy: name another KMS key, and it rewraps from memory"
    );
    NotReady::new(KMS_UNAVAILABLE, message)
}

#[cfg(test)]
mod tests {
    use topicveil_crds::Vault;

    use super::*;

    #[tokio::test]
    async fn a_batch_goes_on_past_failures_and_fails_only_if_nothing_was_written() {
        let tried = std::cell::RefCell::new(Vec::new());
        for (good, outcome) in [(77, Ok(())), (100, Err(0))] {
            let write = |index| {
                tried.borrow_mut().push(index);
                std::future::ready(if index == good { Ok(()) } else { Err(index) })
            };
            assert_eq!(batch(100, Timestamp::now(), write).await, outcome);
            tried.borrow_mut().sort_unstable();
            assert_eq!(tried.take(), Vec::from_iter(0..100));
        }
    }

    #[test]
    fn a_kms_that_fails_invites_no_restart() {
        let problem = kms_unavailable(ControlError::Unavailable("no such key".into()));
        assert!(problem.message.contains("do not restart"));
    }

    #[test]
    fn a_copy_that_is_outranked_stays_within_reach() {
        let generation = Generation::random(false).unwrap();
        let (id, material) = (generation.id(), Material::Plain(generation));
        let earlier = StoredGeneration::new("key", id, Timestamp::now(), material.clone());
        let later = earlier.rewrapped_as(material);
        let secrets = [&later, &earlier].map(|it| Arc::new(key_secret::for_copy(it)));
        let keys = Keys::read(&[], &secrets);
        assert!(keys.stored[&id] == later && keys.outranked(&id) == [earlier]);
    }

    #[test]
    fn a_key_that_nothing_remembers_takes_the_kms_of_its_newest_generation() {
        let mut keys = Keys::default();
        assert_eq!(json!(spec_of_material(&keys, "default")), json!({}));
        let generation = || Generation::random(false).unwrap();
        let wrapped = Material::Wrapped {
            kms: KmsSpec::Vault(Vault::default()),
            ciphertext: String::new(),
            deterministic: false,
        };
        for (second, key, material) in [
            (1, "default", Material::Plain(generation())),
            (2, "default", wrapped),
            (3, "another", Material::Plain(generation())),
        ] {
            let (id, created) = (generation().id(), Timestamp::from_second(second).unwrap());
            let stored = StoredGeneration::new(key, id, created, material);
            keys.stored.insert(id, stored);
        }
        let spec = spec_of_material(&keys, "default");
        assert_eq!(spec.vault, Some(Vault::default()));
    }
}
