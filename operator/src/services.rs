//! What the control API and the controllers share: the KMS, the audit, modules and backends.

use std::sync::Arc;
use std::time::Duration;

use topicveil_api::{AuditEvent, Auditor, ControlError, SecretData, Workload};
use topicveil_backends::{KeyWrapper, PostgresLogs, StoredGeneration};
use topicveil_engine::GenerationId;
use topicveil_rules::DEFAULT_CONNECTION;

use crate::Settings;
use crate::api::Backends;
use crate::key_secret::{self, GENERATION_LABEL};
use crate::kubernetes::{Collection, Fields, Kind};
use crate::model::{Model, Models};
use crate::modules::Modules;
use crate::store::Store;

pub struct Services {
    pub key_wrapper: KeyWrapper,
    pub auditor: Auditor,
    pub backends: Backends,
    pub modules: Modules,
    pub postgres: PostgresLogs,
    pub data_service: Option<Workload>,
    models: Models,
    store: Store,
    secrets: Collection,
    namespace: String,
}

fn credentials(store: &Store, namespace: &str, name: &str) -> Result<SecretData, ControlError> {
    let secret = store.get(Kind::Secret, namespace, name).ok_or_else(|| {
        ControlError::Unavailable(format!(
            "create the Secret {name} in the operator's namespace"
        ))
    })?;
    Ok(secret.secret_data())
}

impl Services {
    pub fn start(
        client: &kube::Client,
        settings: &Settings,
        store: Store,
        models: Models,
        audit_interval: Duration,
    ) -> Arc<Self> {
        let (namespace, secrets) = (settings.namespace.clone(), store.clone());
        let key_wrapper = KeyWrapper::new(move |kms| match kms.credentials_secret() {
            Some(name) => credentials(&secrets, &namespace, name),
            None => Ok(SecretData::default()),
        });
        let services = Arc::new(Self {
            key_wrapper,
            auditor: Auditor::new(audit_interval),
            backends: Backends::default(),
            modules: Modules::new(client, &settings.namespace),
            postgres: PostgresLogs::default(),
            data_service: (settings.data_service_account.as_ref())
                .map(|it| Workload::account(&settings.namespace, it)),
            models,
            store,
            secrets: Collection::new(client, Kind::Secret, Some(&settings.namespace)),
            namespace: settings.namespace.clone(),
        });
        tokio::spawn(services.clone().run_periodic_tasks());
        services
    }

    /// A Secret of the operator's namespace.
    pub fn credentials(&self, name: &str) -> Result<SecretData, ControlError> {
        credentials(&self.store, &self.namespace, name)
    }

    /// Another replica may have made the generation a moment ago. To call it unknown would have
    /// its envelopes encrypted twice, or delivered unopened.
    pub async fn stored_generation(
        &self,
        model: &Model,
        id: GenerationId,
    ) -> Result<Option<StoredGeneration>, ControlError> {
        if let Some(stored) = model.keys.stored.get(&id) {
            return Ok(Some(stored.clone()));
        }
        let selector = format!("{GENERATION_LABEL}={id}");
        let found = self.secrets.list(Some(&selector)).await;
        let found = found.map_err(|error| ControlError::Unavailable(error.to_string()))?;
        Ok(found
            .iter()
            .filter_map(key_secret::read)
            .filter(|stored| stored.id == id)
            .max_by_key(|stored| stored.rank(None)))
    }

    async fn run_periodic_tasks(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.publish_audit(false).await;
            let served = self.models.borrow().clone();
            self.key_wrapper.forget_unless(|id| {
                !served
                    .model
                    .keys
                    .stored
                    .get(id)
                    .is_some_and(|it| it.is_destroyed())
            });
        }
    }

    pub async fn publish_audit(&self, is_last: bool) {
        let served = &self.models.borrow().clone();
        let send = |connection: String, events: Vec<AuditEvent>| async move {
            self.backends
                .audit(&served.model, &connection, &events)
                .await
        };
        self.auditor.publish(is_last, send).await;
    }

    /// A key or a rule belongs to no one connection, so every audit topic gets the event.
    pub fn audit_change(&self, event: AuditEvent) {
        let (change, by) = (event.audit, &event.by);
        match &event.resource {
            Some(it) => {
                let (kind, namespace, name) = (&it.kind, &it.namespace, &it.name);
                tracing::info!(kind, namespace, name, ?change, by, "a resource has changed");
            }
            None => {
                let (key, generation) = (&event.key, event.generation);
                tracing::info!(key, ?generation, ?change, by, "a key has changed");
            }
        }
        let served = self.models.borrow().clone();
        let audited = served
            .model
            .connections
            .iter()
            .filter(|(_, it)| it.audit_topic.is_some());
        let mut names: Vec<&str> = audited.map(|(name, _)| name.as_str()).collect();
        names.extend(names.is_empty().then_some(DEFAULT_CONNECTION));
        names
            .iter()
            .for_each(|name| self.auditor.record(name, event.clone()));
    }
}
