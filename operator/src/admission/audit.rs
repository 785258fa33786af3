//! Audits who changed a resource or a key.
//!
//! Only admission knows the author, but a request that is admitted may still fail. So each is
//! audited once the API server is seen to hold its result. The hook never refuses.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use quick_cache::unsync::Cache;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use topicveil_api::{AuditEvent, AuditKind};
use topicveil_backends::Material;
use topicveil_crds::GROUP;

use crate::key_secret;
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::lost::copy::{ResourceCopy, config_map_name, our_kind};
use crate::lost::{changes, resource_event};
use crate::model::{Models, ServedModel};
use crate::services::Services;
use crate::store::{Observed, Store};

/// The pauses between reads of an object whose change the watches have not shown: about 16 s.
const POLLS_MS: [u64; 6] = [250, 500, 1000, 2000, 4000, 8000];
/// Past this many bytes of requests that await their result, the leader audits further changes,
/// with no author. A request counts as at least `MIN_REQUEST_BYTES`.
const MAX_WAITING_BYTES: usize = 16 << 20;
const MIN_REQUEST_BYTES: usize = 16 << 10;
const REMEMBERED: usize = 1024;
const COPY_ATTEMPTS: usize = 3;

pub struct ChangeAudit {
    client: kube::Client,
    /// The operator's own.
    namespace: String,
    store: Store,
    models: Models,
    services: Arc<Services>,
    waiting: Arc<Semaphore>,
    /// The API server admits a patch again each time that it meets a conflict.
    audited: Mutex<Cache<String, ()>>,
}

/// One admitted request.
struct Change {
    kind: Kind,
    /// The new version, or the last if it is being deleted.
    object: Object,
    is_deletion: bool,
    events: Vec<AuditEvent>,
}

impl Change {
    /// `None` if there is nothing to audit. An object is null if it does not exist.
    fn read(old: &Value, new: &Value, user: &str) -> Option<Self> {
        let (old, new) = (Object::deserialize(old).ok(), Object::deserialize(new).ok());
        let (old, new) = (old.as_ref(), new.as_ref());
        let (object, is_deletion) = (new.or(old)?, new.is_none());
        if is_deletion && object.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let (kind, mut events) = match object.types.as_ref()?.kind.as_str() {
            "Secret" if old.and(new).is_none() => {
                (Kind::Secret, vec![key_event(object, is_deletion, user)?])
            }
            "ConfigMap" if is_deletion => {
                let copy = ResourceCopy::read(object).filter(|it| it.is_lost)?;
                let event = resource_event(AuditKind::ResourceDiscarded, copy.kind, &copy.resource);
                (Kind::CopyConfigMap, vec![event])
            }
            "CustomResourceDefinition" if is_deletion && object.data["spec"]["group"] == GROUP => {
                let kind = Kind::CustomResourceDefinition;
                (kind, changes(kind, old, None))
            }
            other => (our_kind(other)?, changes(our_kind(other)?, old, new)),
        };
        events.iter_mut().for_each(|it| it.by = Some(user.into()));
        (!events.is_empty()).then(|| Self {
            kind,
            object: object.clone(),
            is_deletion,
            events,
        })
    }

    /// `stored` is what the API server has under the object's name.
    fn has_happened(&self, stored: Option<&Object>) -> bool {
        let stored = stored.filter(|it| it.uid() == self.object.uid());
        if self.is_deletion {
            return stored.is_none_or(|it| it.metadata.deletion_timestamp.is_some());
        }
        stored.is_some_and(|it| {
            it.generation() == self.object.generation()
                && changes(self.kind, Some(it), Some(&self.object)).is_empty()
        })
    }

    fn identity(&self) -> String {
        let events = self.events.iter().map(|it| (it.audit, &it.by));
        let (uid, generation) = (self.object.uid(), self.object.generation());
        let annotations = [
            key_secret::EXPORTED_ANNOTATION,
            key_secret::ROTATE_ANNOTATION,
        ];
        let annotations = annotations.map(|it| self.object.annotation(it));
        serde_json::json!([uid, generation, annotations, events.collect::<Vec<_>>()]).to_string()
    }
}

fn key_event(secret: &Object, is_deletion: bool, user: &str) -> Option<AuditEvent> {
    let stored = key_secret::read(secret)?;
    let audit = match &stored.material {
        _ if is_deletion => AuditKind::KeySecretDeleted,
        // The leader audits a marker under the name that it holds.
        Material::Destroyed { by, .. } | Material::Lost { by, .. } if by == user => return None,
        Material::Destroyed { .. } => AuditKind::KeyDestroyed,
        Material::Lost { .. } => AuditKind::KeyDeclaredLost,
        _ => AuditKind::KeyImported,
    };
    Some(AuditEvent::of_key(audit, &stored.key, Some(stored.id)))
}

impl ChangeAudit {
    pub fn new(
        client: &kube::Client,
        namespace: &str,
        store: Store,
        models: Models,
        services: Arc<Services>,
    ) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            namespace: namespace.into(),
            store,
            models,
            services,
            waiting: Arc::new(Semaphore::new(MAX_WAITING_BYTES)),
            audited: Mutex::new(Cache::new(REMEMBERED)),
        })
    }

    /// Returns before the write, and goes on to watch for it.
    pub(super) async fn admit(
        self: &Arc<Self>,
        old: &Value,
        new: &Value,
        user: &str,
        bytes: usize,
    ) {
        let Some(change) = Change::read(old, new, user) else {
            return;
        };
        let bytes = bytes.max(MIN_REQUEST_BYTES).try_into().unwrap_or(u32::MAX);
        let Ok(permit) = self.waiting.clone().try_acquire_many_owned(bytes) else {
            return tracing::warn!(
                user,
                "too many changes at once: this one's author is not audited"
            );
        };
        let (observed, before) = (self.store.observe(), self.models.borrow().clone());
        // Anyone who reaches the port can send a review, and must not get to claim a past change.
        match self.read(&change).await {
            Ok(stored) if change.has_happened(stored.as_ref()) => {}
            Ok(_) => drop(tokio::spawn(
                self.clone().follow(change, observed, before, permit),
            )),
            Err(error) => tracing::warn!(user, %error, "this change's author is not audited"),
        }
    }

    async fn follow(
        self: Arc<Self>,
        change: Change,
        observed: Receiver<Observed>,
        before: Arc<ServedModel>,
        _permit: OwnedSemaphorePermit,
    ) {
        let stored = tokio::select! {
            stored = watch_for(&change, observed) => stored,
            polled = self.poll_for(&change) => match polled {
                Some(stored) => stored,
                None => return,
            },
        };
        {
            let mut audited = self.audited.lock().unwrap_or_else(PoisonError::into_inner);
            if audited.get(&change.identity()).is_some() {
                return;
            }
            audited.insert(change.identity(), ());
        }
        for event in &change.events {
            self.services.audit_change(event.clone());
        }
        if Kind::OURS.contains(&change.kind)
            && let Err(error) = self.update_copy(&change, stored.as_deref()).await
        {
            tracing::warn!(%error, "a change may be audited again, with no author");
        }
        if change.kind == Kind::KafkaConnection {
            self.tell_former_audit_topic(&change, &before).await;
        }
    }

    async fn read(&self, change: &Change) -> Result<Option<Object>, KubernetesError> {
        let collection = Collection::new(&self.client, change.kind, change.object.namespace());
        collection.get(change.object.name()).await
    }

    /// For a kind that is not watched, or a watch that is interrupted. `None` if it never happens.
    async fn poll_for(&self, change: &Change) -> Option<Option<Arc<Object>>> {
        for pause in POLLS_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if let Ok(stored) = self.read(change).await
                && change.has_happened(stored.as_ref())
            {
                return Some(stored.map(Arc::new));
            }
        }
        None
    }

    async fn update_copy(
        &self,
        change: &Change,
        stored: Option<&Object>,
    ) -> Result<(), KubernetesError> {
        let config_maps = Collection::new(&self.client, Kind::ConfigMap, Some(&self.namespace));
        let name = config_map_name(&change.object);
        let Some(stored) = stored.filter(|_| !change.is_deletion) else {
            return match config_maps.delete(&name).await {
                Err(error) if error.is_not_found() => Ok(()),
                deleted => deleted,
            };
        };
        let (copy, mut written) = (ResourceCopy::of(change.kind, stored, false), Ok(()));
        for _ in 0..COPY_ATTEMPTS {
            let existing = config_maps.get(&name).await?;
            let read = existing.as_ref().and_then(ResourceCopy::read);
            if read.is_some_and(|it| it.is_lost || it.is_newer_than(stored)) {
                return Ok(());
            }
            let version = existing.and_then(|it| it.metadata.resource_version);
            written = copy.store(&config_maps, version).await;
            if !written.as_ref().is_err_and(KubernetesError::is_conflict) {
                break;
            }
        }
        written
    }

    /// Whoever moves or ends the audit is the last entry in the topic that it leaves.
    async fn tell_former_audit_topic(&self, change: &Change, before: &ServedModel) {
        let (name, spec) = (change.object.name(), &change.object.data["spec"]);
        let Some(former) = before.model.connections.get(name) else {
            return;
        };
        let stays = !change.is_deletion
            && spec["auditTopic"].as_str() == former.audit_topic.as_deref()
            && spec["bootstrap"] == serde_json::json!(former.served.bootstrap);
        if stays || former.audit_topic.is_none() {
            return;
        }
        let backends = &self.services.backends;
        if let Err(error) = backends.audit(&before.model, name, &change.events).await {
            tracing::warn!(connection = name, %error, "cannot publish to the former audit topic");
        }
    }
}

/// The object as the change left it. Never returns if the watches do not show that.
async fn watch_for(change: &Change, mut observed: Receiver<Observed>) -> Option<Arc<Object>> {
    loop {
        match observed.recv().await {
            Ok(Observed { object, is_deleted }) if object.uid() == change.object.uid() => {
                let stored = (!is_deleted).then_some(object);
                if change.has_happened(stored.as_deref()) {
                    return stored;
                }
            }
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::example;

    fn rule(generation: i64, topic: &str) -> Object {
        example("shop/r", generation, json!({"spec": {"topics": [topic]}}))
    }

    #[test]
    fn an_edit_has_happened_only_if_its_own_spec_took_its_generation() {
        let change = Change::read(&json!(rule(1, "a")), &json!(rule(2, "b")), "ann").unwrap();
        assert!(change.has_happened(Some(&rule(2, "b"))));
        for other in [rule(1, "a"), rule(2, "c"), rule(3, "b")] {
            assert!(!change.has_happened(Some(&other)));
        }
        assert!(!change.has_happened(None));
    }

    #[test]
    fn a_deletion_has_happened_once_that_very_object_is_gone() {
        let change = Change::read(&json!(rule(1, "a")), &Value::Null, "ann").unwrap();
        assert_eq!(change.events[0].by.as_deref(), Some("ann"));
        assert!(!change.has_happened(Some(&rule(2, "b"))));
        assert!(change.has_happened(None));
        assert!(change.has_happened(Some(&example("shop/successor", 1, json!({})))));
    }
}
