//! What the control API and the controllers share: the KMS, the audit, modules and backends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use topicveil_api::{AuditEvent, Auditor, ControlError, SecretData, check_module};
use topicveil_backends::Keysmith;
use topicveil_rules::{DEFAULT_CONNECTION, Processor};

use crate::Settings;
use crate::api::Backends;
use crate::kubernetes::{Collection, Fields, Kind};
use crate::model::Models;
use crate::store::Store;

const MAX_CACHED_MODULES: usize = 64;

pub struct Services {
    pub keysmith: Keysmith,
    pub auditor: Auditor,
    pub backends: Backends,
    client: kube::Client,
    namespace: String,
    models: Models,
    /// By namespace and SHA-256, so that one stays usable while its ConfigMap is being replaced.
    modules: Mutex<HashMap<(String, String), Bytes>>,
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
        let keysmith = Keysmith::new(move |kms| {
            let Some(name) = kms.credentials_secret() else {
                return Ok(SecretData::default());
            };
            let secret = store.borrow().get(Kind::Secret, &namespace, name);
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
            keysmith,
            auditor: Auditor::new(audit_interval),
            backends: Backends::default(),
            client: client.clone(),
            namespace: settings.namespace.clone(),
            models,
            modules: Mutex::default(),
        });
        tokio::spawn(services.clone().run_periodic_tasks());
        services
    }

    async fn run_periodic_tasks(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.publish_audit(false).await;
            let served = self.models.borrow().clone();
            self.keysmith.forget_unless(|id| {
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

    /// A key belongs to no one connection, so every audit topic gets the event.
    pub fn audit_key(&self, event: AuditEvent) {
        tracing::info!(key = event.key, generation = ?event.generation, change = ?event.audit, "a key has changed");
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

    /// `namespace` is that of the rule, if it has one.
    pub async fn module(
        &self,
        namespace: Option<&str>,
        processor: &Processor,
    ) -> Result<Bytes, String> {
        let namespace = namespace.unwrap_or(&self.namespace);
        let cache = || self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let place = (namespace.to_owned(), processor.sha256.clone());
        if let Some(bytes) = cache().get(&place) {
            return Ok(bytes.clone());
        }
        let entry = processor
            .config_map
            .as_ref()
            .ok_or("in a cluster, give it a `configMap`")?;
        let found = Collection::new(&self.client, Kind::ConfigMap, Some(namespace))
            .get(&entry.name)
            .await;
        let bytes =
            found
                .map_err(|error| error.to_string())?
                .and_then(|map| match map.data["binaryData"][&entry.key].as_str() {
                    Some(encoded) => base64_simd::STANDARD.decode_to_vec(encoded).ok(),
                    None => map.data["data"][&entry.key].as_str().map(Vec::from),
                });
        let bytes = bytes.ok_or_else(|| {
            format!(
                "create the ConfigMap {} in {namespace}, with the key {}",
                entry.name, entry.key
            )
        })?;
        check_module(&bytes, &processor.sha256).map_err(|error| error.to_string())?;
        let mut cache = cache();
        if cache.len() >= MAX_CACHED_MODULES {
            cache.clear();
        }
        Ok(cache.entry(place).or_insert(bytes.into()).clone())
    }
}
