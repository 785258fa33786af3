//! What the control API and the controllers share: the KMS, the audit, modules and backends.

use std::sync::Arc;
use std::time::Duration;

use topicveil_api::{AuditEvent, Auditor, ControlError, SecretData};
use topicveil_backends::KeyWrapper;
use topicveil_rules::DEFAULT_CONNECTION;

use crate::Settings;
use crate::api::Backends;
use crate::kubernetes::{Fields, Kind};
use crate::model::Models;
use crate::modules::Modules;
use crate::store::Store;

pub struct Services {
    pub key_wrapper: KeyWrapper,
    pub auditor: Auditor,
    pub backends: Backends,
    pub modules: Modules,
    models: Models,
}

impl Services {
    pub fn start(
        client: &kube::Client,
        settings: &Settings,
        store: Store,
        models: Models,
        audit_interval: Duration,
    ) -> Arc<Self> {
        let namespace = settings.namespace.clone();
        let key_wrapper = KeyWrapper::new(move |kms| {
            let Some(name) = kms.credentials_secret() else {
                return Ok(SecretData::default());
            };
            let secret = store.get(Kind::Secret, &namespace, name);
            let missing = || {
                ControlError::Unavailable(format!(
                    "create the Secret {name} in the operator's namespace"
                ))
            };
            secret
                .map(|secret| secret.secret_data())
                .ok_or_else(missing)
        });
        let services = Arc::new(Self {
            key_wrapper,
            auditor: Auditor::new(audit_interval),
            backends: Backends::default(),
            modules: Modules::new(client, &settings.namespace),
            models,
        });
        tokio::spawn(services.clone().run_periodic_tasks());
        services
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
