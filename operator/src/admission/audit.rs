//! Audits who changed a resource or a key.
//!
//! Only admission knows the author, but a request that is admitted may still fail. So each is
//! audited once the API server is seen to hold its result. The hook never refuses.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use quick_cache::unsync::Cache;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::claim::{Change, Claim};
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::lost::Definition;
use crate::lost::copy::{ResourceCopy, config_map_name};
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
        let Some(claim) = Claim::read(old, new, user, &self.namespace) else {
            return;
        };
        let bytes = bytes.max(MIN_REQUEST_BYTES).try_into().unwrap_or(u32::MAX);
        let Ok(permit) = self.waiting.clone().try_acquire_many_owned(bytes) else {
            return tracing::warn!(
                user,
                "too many changes at once: this one's author is not audited"
            );
        };
        let (observed, served) = (self.store.observe(), self.models.borrow().clone());
        // Anyone who reaches the port can send a review, and must not get to claim a past change.
        match self.read(&claim).await {
            Ok(before) if claim.has_happened(before.as_deref()) => {}
            Ok(before) => drop(tokio::spawn(
                self.clone().follow(claim, before, observed, served, permit),
            )),
            Err(error) => tracing::warn!(user, %error, "this change's author is not audited"),
        }
    }

    async fn follow(
        self: Arc<Self>,
        claim: Claim,
        before: Option<Arc<Object>>,
        observed: Receiver<Observed>,
        served: Arc<ServedModel>,
        _permit: OwnedSemaphorePermit,
    ) {
        let after = tokio::select! {
            stored = watch_for(&claim, observed) => stored,
            polled = self.poll_for(&claim) => match polled {
                Some(stored) => stored,
                None => return,
            },
        };
        let Some(change) = claim.change(before, after) else {
            return;
        };
        // A resource that may have gone with its definition needs its copy, so the leader sees to it.
        let mut is_copied = Kind::OURS.contains(&change.kind);
        if is_copied && change.is_deletion {
            match Definition::read(&self.client, change.kind).await {
                Ok(definition) if definition.has_lost(&change.object) => return,
                Ok(_) => {}
                Err(_) => is_copied = false,
            }
        }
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
        if is_copied && let Err(error) = self.update_copy(&change).await {
            tracing::warn!(%error, "a change may be audited again, with no author");
        }
        if change.kind == Kind::KafkaConnection {
            self.tell_former_audit_topic(&change, &served).await;
        }
    }

    async fn read(&self, claim: &Claim) -> Result<Option<Arc<Object>>, KubernetesError> {
        let collection = Collection::new(&self.client, claim.kind, claim.namespace());
        let stored = collection.get(claim.name()).await?;
        let stored = stored.filter(|it| claim.is_about(claim.kind, it));
        Ok(stored.map(Arc::new))
    }

    /// For a kind that is not watched, or a watch that is interrupted. `None` if it never happens.
    async fn poll_for(&self, claim: &Claim) -> Option<Option<Arc<Object>>> {
        for pause in POLLS_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if let Ok(stored) = self.read(claim).await
                && claim.has_happened(stored.as_deref())
            {
                return Some(stored);
            }
        }
        None
    }

    async fn update_copy(&self, change: &Change) -> Result<(), KubernetesError> {
        let config_maps = Collection::new(&self.client, Kind::ConfigMap, Some(&self.namespace));
        let (stored, name) = (&change.object, config_map_name(&change.object));
        if change.is_deletion {
            return match config_maps.delete(&name).await {
                Err(error) if error.is_not_found() => Ok(()),
                deleted => deleted,
            };
        }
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
async fn watch_for(claim: &Claim, mut observed: Receiver<Observed>) -> Option<Arc<Object>> {
    loop {
        match observed.recv().await {
            Ok(seen) if claim.is_about(seen.kind, &seen.object) => {
                let stored = (!seen.is_deleted).then_some(seen.object);
                if claim.has_happened(stored.as_deref()) {
                    return stored;
                }
            }
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}
