//! What the leader does: give each resource a status, each key a generation, and each monitor a
//! Deployment.
//!
//! A rule's status depends on every sidecar and a monitor's on its connection, so there is no
//! queue of single objects. After any change, each kind's loop works out the status of all its
//! objects from memory, and writes those that differ. An idle cluster sees no writes.

mod access_policies;
mod conditions;
mod connections;
mod copies;
mod key_state;
mod key_wrappings;
mod keys;
mod monitors;
mod pod_warnings;
mod references;
mod rules;
mod subjects;
mod topic_checks;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use topicveil_crds::{KeyStatus, MonitorStatus, Status};

use self::conditions::Conditions;
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::model::{Labels, Models, NotReady, ServedModel};
use crate::replica_status::ReplicaStatus;
use crate::services::Services;
use crate::store::Store;
use crate::{Settings, metrics};

/// The least time between two passes over a kind.
const DEBOUNCE: Duration = Duration::from_millis(200);
/// The most, after which failures are retried and expired replica statuses noticed.
const RETRY: Duration = Duration::from_secs(5);
const CONCURRENT_WRITES: usize = 8;

pub struct Controllers {
    client: kube::Client,
    settings: Arc<Settings>,
    store: Store,
    models: Models,
    authority: watch::Receiver<String>,
    services: Arc<Services>,
    deployed: Mutex<HashMap<String, monitors::Deployed>>,
    topic_checks: topic_checks::TopicChecks,
    subject_checks: subjects::SubjectChecks,
    wrapping_checks: key_wrappings::WrappingChecks,
    /// Told when a check of topics, a store or a KMS has news.
    checked: Notify,
}

/// What one pass knows beyond the object in hand.
#[derive(Default)]
struct ReconcileContext {
    served: Arc<ServedModel>,
    replicas: Vec<ReplicaStatus>,
    /// Namespaces with connected pods: how many, and the namespace's labels.
    connected: BTreeMap<String, (usize, Labels)>,
    now: Timestamp,
}

#[derive(Debug, thiserror::Error)]
enum ReconcileError {
    #[error(transparent)]
    Kubernetes(#[from] KubernetesError),
    #[error(transparent)]
    Key(#[from] topicveil_engine::KeyError),
    #[error(transparent)]
    Kms(#[from] topicveil_api::ControlError),
}

impl Controllers {
    pub fn new(
        client: kube::Client,
        settings: Arc<Settings>,
        store: Store,
        models: Models,
        authority: watch::Receiver<String>,
        services: Arc<Services>,
    ) -> Arc<Self> {
        Arc::new(Self {
            client,
            settings,
            store,
            models,
            authority,
            services,
            deployed: Mutex::default(),
            topic_checks: Default::default(),
            subject_checks: Default::default(),
            wrapping_checks: Default::default(),
            checked: Notify::new(),
        })
    }

    /// Runs the controllers whenever this replica leads, until `leading` is dropped.
    pub async fn run(self: Arc<Self>, mut leading: watch::Receiver<bool>) {
        while leading.wait_for(|&leads| leads).await.is_ok() {
            let mut loops = JoinSet::new();
            loops.spawn(self.clone().keep_copies());
            for kind in Kind::OURS {
                loops.spawn(self.clone().control(kind));
            }
            loops.spawn(self.clone().check_topics());
            loops.spawn(self.clone().tend_subjects());
            loops.spawn(self.clone().publish_pod_warnings());
            let _ = leading.wait_for(|&leads| !leads).await;
            loops.shutdown().await;
            metrics::NOT_READY.clear();
        }
    }

    async fn control(self: Arc<Self>, kind: Kind) {
        let (mut store, mut models) = (self.store.clone(), self.models.clone());
        let labels = vec![("kind", format!("{kind:?}"))];
        // Objects just written to, or just failed on: the version tried, and when.
        let mut tried = HashMap::<String, (Option<String>, Instant)>::new();
        loop {
            store.mark_seen();
            let checked = self.checked.notified();
            let mut objects = store.all(kind);
            let context = self.context(models.borrow_and_update().clone());
            let not_ready = objects
                .iter()
                .filter(|object| conditions::not_ready(object).is_some());
            metrics::NOT_READY
                .get_or_create(&labels)
                .set(not_ready.count() as i64);
            if kind == Kind::EncryptionKey {
                self.ensure_default_key(&objects, &context).await;
            }

            tried.retain(|_, (_, at)| at.elapsed() < RETRY);
            objects.retain(|object| {
                let version = tried.get(object.uid()).map(|(version, _)| version);
                object.metadata.deletion_timestamp.is_none()
                    && version != Some(&object.metadata.resource_version)
            });
            let mut work = Vec::new();
            for object in &objects {
                work.push(self.reconcile(kind, object, &context));
            }
            let outcomes: Vec<_> = futures::stream::iter(work)
                .buffered(CONCURRENT_WRITES)
                .collect()
                .await;
            for (object, outcome) in objects.iter().zip(outcomes) {
                match outcome {
                    Ok(false) => continue,
                    Ok(true) => drop(metrics::STATUS_WRITES.get_or_create(&labels).inc()),
                    // The watch will bring the newer version, or the deletion.
                    Err(ReconcileError::Kubernetes(error))
                        if error.is_conflict() || error.is_not_found() => {}
                    Err(error) => {
                        metrics::RECONCILE_ERRORS.get_or_create(&labels).inc();
                        let (namespace, name) = (object.namespace(), object.name());
                        tracing::warn!(?kind, namespace, name, %error, "cannot reconcile");
                    }
                }
                tried.insert(
                    object.uid().to_owned(),
                    (object.metadata.resource_version.clone(), Instant::now()),
                );
            }
            drop((objects, context));

            tokio::time::sleep(DEBOUNCE).await;
            tokio::select! {
                Ok(()) = store.changed() => {}
                Ok(()) = models.changed() => {}
                () = checked => {}
                () = tokio::time::sleep(RETRY) => {}
            }
        }
    }

    fn context(&self, served: Arc<ServedModel>) -> ReconcileContext {
        let now = Timestamp::now();
        let config_maps = self.store.all(Kind::ConfigMap);
        let replicas: Vec<ReplicaStatus> = config_maps
            .iter()
            .filter_map(|it| ReplicaStatus::read(it, now))
            .collect();
        let mut connected = BTreeMap::new();
        for group in replicas.iter().flat_map(|replica| &replica.groups) {
            let new = || {
                (
                    0,
                    self.store
                        .namespace_labels(&group.namespace)
                        .unwrap_or_default(),
                )
            };
            connected
                .entry(group.namespace.clone())
                .or_insert_with(new)
                .0 += group.pods.len();
        }
        ReconcileContext {
            served,
            replicas,
            connected,
            now,
        }
    }

    /// Returns whether it wrote the status.
    async fn reconcile(
        &self,
        kind: Kind,
        object: &Object,
        context: &ReconcileContext,
    ) -> Result<bool, ReconcileError> {
        let status = match kind {
            Kind::EncryptionKey => Box::pin(self.reconcile_key(object, context))
                .await?
                .map(|it| json!(it)),
            Kind::TopicMonitor => Some(json!(
                Box::pin(self.reconcile_monitor(object, context)).await?
            )),
            Kind::KafkaConnection => Some(only_ready(
                object,
                self.connection_readiness(object, context),
                context,
            )),
            Kind::AccessPolicy => Some(json!(access_policies::status(object, context))),
            _ => rules::status(
                object,
                context,
                Box::pin(self.module_readiness(object, context)).await,
            )
            .map(|it| json!(it)),
        };
        let status = status.map(|mut status| {
            if let Some(conditions) = status["conditions"].as_array_mut() {
                let more = self.reference_conditions(kind, object, context);
                conditions.extend(more.iter().map(|it| json!(it)));
            }
            status
        });
        let Some(status) = status.filter(|status| *status != object.data["status"]) else {
            return Ok(false);
        };
        let collection = Collection::new(&self.client, kind, object.namespace());
        let of_key = (kind == Kind::EncryptionKey).then(|| KeyStatus::deserialize(&status));
        let of_monitor = (kind == Kind::TopicMonitor).then(|| MonitorStatus::deserialize(&status));
        let written = Box::pin(collection.set_status(object, status)).await;
        if written.as_ref().is_err_and(KubernetesError::is_invalid)
            && let Some(Ok(refused)) = of_monitor
            && let Some(status) = monitors::for_older_definition(object, refused, context.now)
            && json!(status) != object.data["status"]
        {
            Box::pin(collection.set_status(object, json!(status))).await?;
        }
        written?;
        if let Some(Ok(status)) = of_key {
            self.audit_key_changes(object, &status, context);
        }
        Ok(true)
    }
}

fn only_ready(
    object: &Object,
    readiness: Result<(), NotReady>,
    context: &ReconcileContext,
) -> Value {
    json!(Status {
        conditions: vec![Conditions::of(object, context.now).ready("InForce", readiness)],
        last_valid_restriction: None,
    })
}
