//! What the leader does: give each resource a status, each key a generation, and each monitor a
//! Deployment.
//!
//! A rule's status depends on every sidecar and a monitor's on its connection, so there is no
//! queue of single objects. After any change, each kind's loop works out the status of all its
//! objects from memory, and writes those that differ. An idle cluster sees no writes.

mod conditions;
mod key_life;
mod keys;
mod monitors;
mod rules;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use topicveil_crds::{KeyStatus, Status};

use self::conditions::Conditions;
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::model::{self, Labels, Models, Problem, Served};
use crate::roster::Roster;
use crate::services::Services;
use crate::store::Store;
use crate::{Settings, metrics};

/// The least time between two passes over a kind.
const SETTLE: Duration = Duration::from_millis(200);
/// The most, after which failures are retried and expired rosters noticed.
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
}

/// What one pass knows beyond the object in hand.
#[derive(Default)]
struct Surroundings {
    served: Arc<Served>,
    rosters: Vec<Roster>,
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
        })
    }

    /// Runs the controllers whenever this replica leads, until `leading` is dropped.
    pub async fn run(self: Arc<Self>, mut leading: watch::Receiver<bool>) {
        while leading.wait_for(|&leads| leads).await.is_ok() {
            let mut loops = JoinSet::new();
            for kind in Kind::OURS {
                loops.spawn(self.clone().control(kind));
            }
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
            let mut objects = store.borrow_and_update().all(kind);
            let surroundings = self.surroundings(models.borrow_and_update().clone());
            let not_ready = objects
                .iter()
                .filter(|object| conditions::not_ready(object).is_some());
            metrics::NOT_READY
                .get_or_create(&labels)
                .set(not_ready.count() as i64);
            if kind == Kind::EncryptionKey {
                self.ensure_default_key(&objects).await;
            }

            tried.retain(|_, (_, at)| at.elapsed() < RETRY);
            objects.retain(|object| {
                let version = tried.get(object.uid()).map(|(version, _)| version);
                object.metadata.deletion_timestamp.is_none()
                    && version != Some(&object.metadata.resource_version)
            });
            let mut work = Vec::new();
            for object in &objects {
                work.push(self.reconcile(kind, object, &surroundings));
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
            drop((objects, surroundings));

            tokio::time::sleep(SETTLE).await;
            tokio::select! {
                Ok(()) = store.changed() => {}
                Ok(()) = models.changed() => {}
                () = tokio::time::sleep(RETRY) => {}
            }
        }
    }

    fn surroundings(&self, served: Arc<Served>) -> Surroundings {
        let now = Timestamp::now();
        let config_maps = self.store.borrow().all(Kind::ConfigMap);
        let rosters: Vec<Roster> = config_maps
            .iter()
            .filter_map(|it| Roster::read(it, now))
            .collect();
        let mut connected = BTreeMap::new();
        for group in rosters.iter().flat_map(|roster| &roster.groups) {
            let new = || {
                (
                    0,
                    self.store
                        .borrow()
                        .namespace_labels(&group.namespace)
                        .unwrap_or_default(),
                )
            };
            connected
                .entry(group.namespace.clone())
                .or_insert_with(new)
                .0 += group.pods.len();
        }
        Surroundings {
            served,
            rosters,
            connected,
            now,
        }
    }

    /// Returns whether it wrote the status.
    async fn reconcile(
        &self,
        kind: Kind,
        object: &Object,
        around: &Surroundings,
    ) -> Result<bool, ReconcileError> {
        let status = match kind {
            Kind::EncryptionKey => Box::pin(self.reconcile_key(object, around))
                .await?
                .map(|it| json!(it)),
            Kind::TopicMonitor => Some(json!(
                Box::pin(self.reconcile_monitor(object, around)).await?
            )),
            Kind::KafkaConnection => Some(only_ready(
                object,
                self.connection_readiness(object, around),
                around,
            )),
            Kind::AccessPolicy => {
                Some(only_ready(object, access_readiness(object, around), around))
            }
            _ => rules::status(
                object,
                around,
                Box::pin(self.module_readiness(object, around)).await,
            )
            .map(|it| json!(it)),
        };
        let Some(status) = status.filter(|status| *status != object.data["status"]) else {
            return Ok(false);
        };
        let collection = Collection::new(&self.client, kind, object.namespace());
        let of_key = (kind == Kind::EncryptionKey).then(|| KeyStatus::deserialize(&status));
        Box::pin(collection.set_status(object, status)).await?;
        if let Some(Ok(status)) = of_key {
            self.audit_key_changes(object, &status);
        }
        Ok(true)
    }

    async fn module_readiness(
        &self,
        object: &Object,
        around: &Surroundings,
    ) -> Result<(), Problem> {
        let set = around
            .served
            .model
            .rule_set(object.namespace(), object.name());
        let Some(version) = set.and_then(|set| set.in_force.as_ref()) else {
            return Ok(());
        };
        for processor in &version.spec.processors {
            if let Err(cause) = self.services.module(object.namespace(), processor).await {
                let message = format!("records wait for the processor {}: {cause}", processor.name);
                return Err(Problem::new("ModuleUnavailable", message));
            }
        }
        Ok(())
    }

    fn connection_readiness(&self, object: &Object, around: &Surroundings) -> Result<(), Problem> {
        let secrets = self.store.borrow().all(Kind::Secret);
        let state = model::resolve_connection(object, &secrets).map_err(|mut problem| {
            if around.served.model.connections.contains_key(object.name()) {
                problem.message += "; its last valid version is in use until the operator restarts";
            }
            problem
        })?;
        state.credentials?;
        state.registry.transpose().map(drop)
    }
}

fn access_readiness(object: &Object, around: &Surroundings) -> Result<(), Problem> {
    let spec = model::access_policy(object)
        .map_err(|problem| Problem::invalid(format!("{}; it grants nothing", problem.message)))?;
    let model_keys = &around.served.model.keys;
    let grants = spec.grants.iter();
    let streams = grants.filter(|grant| !grant.streams_applications.is_empty());
    let mut written = streams.flat_map(|grant| &grant.keys);
    if let Some(key) = written.find(|key| model_keys.current(key).is_none()) {
        let (reason, cause) = model_keys.why_not_current(key);
        let message = format!(
            "the internal topics of `streamsApplications` wait, since the EncryptionKey {key} {cause}"
        );
        return Err(Problem::new(reason, message));
    }
    let mut keys = spec.grants.iter().flat_map(|grant| &grant.keys);
    match keys.find(|key| !model_keys.exists(key)) {
        Some(key) => Err(Problem::new(
            "KeyNotFound",
            format!("create the EncryptionKey {key}; the grants are in force"),
        )),
        None => Ok(()),
    }
}

fn only_ready(object: &Object, readiness: Result<(), Problem>, around: &Surroundings) -> Value {
    json!(Status {
        conditions: vec![Conditions::of(object, around.now).ready("InForce", readiness)]
    })
}
