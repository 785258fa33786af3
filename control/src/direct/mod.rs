//! [`Control`] without Kubernetes: manifests, a registry, a keyring and Kafka.

mod keyring;
mod settings;

use std::path::Path;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use keyring::Keyring;
pub use settings::{DirectOptions, check_rules};
use tokio::sync::watch;
use topicveil_crds::{Action, DEFAULT_CONNECTION, KafkaConnectionSpec, Manifests, Resource};
use topicveil_engine::{Generation, GenerationId, SchemaId, SchemaSource, WriterMaterial};

use crate::{
    Connection, Control, ControlError, Credentials, GenerationAnswer, KafkaPublisher, Policy,
    Registry, Report, SecretData, Violation, lock, log_events,
};

const LEASE_SECONDS: u64 = 3600;

pub struct Direct {
    options: DirectOptions,
    spec: KafkaConnectionSpec,
    connection: Connection,
    keyring: Option<Keyring>,
    manifests: Mutex<Manifests>,
    policies: watch::Sender<Option<Arc<Policy>>>,
    registry: Rotating<Registry>,
    publisher: Rotating<KafkaPublisher>,
}

/// A client that is built again when the folder with its credentials changes.
struct Rotating<T>(Mutex<Option<(SecretData, Arc<T>)>>);

impl<T> Rotating<T> {
    fn get(
        &self,
        folder: Option<&Path>,
        build: impl FnOnce(&SecretData) -> Result<T, ControlError>,
    ) -> Result<Arc<T>, ControlError> {
        let secret = folder
            .map(SecretData::from_folder)
            .transpose()?
            .unwrap_or_default();
        let mut held = lock(&self.0);
        if let Some((_, client)) = held
            .as_ref()
            .filter(|(built_from, _)| *built_from == secret)
        {
            return Ok(client.clone());
        }
        let client = Arc::new(build(&secret)?);
        *held = Some((secret, client.clone()));
        Ok(client)
    }
}

impl Direct {
    /// Checks everything that it can without touching the network.
    pub async fn start(options: DirectOptions) -> Result<Arc<Self>, ControlError> {
        let spec = options.connection_spec()?;
        let connection = Connection::from_spec(DEFAULT_CONNECTION, &spec, None);
        let policy = options.policy(&options.manifests, &connection)?;
        let direct = Self {
            keyring: options.keyring.clone().map(|path| Keyring { path }),
            manifests: Mutex::new(options.manifests.clone()),
            policies: watch::Sender::new(Some(Arc::new(policy))),
            registry: Rotating(Mutex::default()),
            publisher: Rotating(Mutex::default()),
            options,
            spec,
            connection,
        };
        direct.keyring.iter().try_for_each(Keyring::check)?;
        direct.registry()?;
        Ok(Arc::new(direct))
    }

    /// Replaces the rules and grants. After an error the earlier ones stay in force.
    pub fn reload(&self, manifests: &Manifests) -> Result<(), ControlError> {
        let policy = self.options.policy(manifests, &self.connection)?;
        *lock(&self.manifests) = manifests.clone();
        self.policies.send_replace(Some(Arc::new(policy)));
        Ok(())
    }

    /// Makes or reads the keys that rules encrypt with, so that a writer fails at its start and not
    /// at its first match.
    pub async fn prepare_keys(&self) -> Result<(), ControlError> {
        let manifests = lock(&self.manifests).clone();
        let rule_sets = manifests
            .documents
            .iter()
            .filter_map(|document| document.resource.rule_set());
        rule_sets
            .filter(|spec| !spec.dry_run)
            .flat_map(|spec| spec.rules)
            .filter(|rule| rule.action == Action::Encrypt)
            .try_for_each(|rule| self.current_generation(rule.key_name()).map(drop))
    }

    fn current_generation(&self, name: &str) -> Result<Generation, ControlError> {
        let keyring = self.keyring.as_ref().ok_or_else(|| {
            ControlError::Invalid(format!("a rule encrypts with the key {name:?}: pass --keyring FILE, which is made on first use"))
        })?;
        let declared = lock(&self.manifests)
            .documents
            .iter()
            .find_map(|document| match &document.resource {
                Resource::EncryptionKey(spec) if document.name == name => Some(spec.deterministic),
                _ => None,
            });
        let generation = keyring.current(name, declared.unwrap_or(false))?;
        if declared.is_some_and(|deterministic| deterministic != generation.is_deterministic()) {
            return Err(ControlError::Invalid(format!(
                "the keyring's key {name:?} was made with another `deterministic`, which cannot change: use a new key name"
            )));
        }
        Ok(generation)
    }

    fn registry(&self) -> Result<Option<Arc<Registry>>, ControlError> {
        let folder = self.options.registry_credentials.as_deref();
        let build = |spec| {
            self.registry.get(folder, |secret| {
                Registry::new(spec, secret.text("ca.crt"), secret)
            })
        };
        self.spec.schema_registry.as_ref().map(build).transpose()
    }
}

#[async_trait]
impl Control for Direct {
    fn policies(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policies.subscribe()
    }

    async fn schema(&self, _: &str, id: &SchemaId) -> Result<Option<SchemaSource>, ControlError> {
        match self.registry()? {
            Some(registry) => registry.schema(id).await,
            None => Ok(None),
        }
    }

    async fn writer_key(&self, name: &str) -> Result<WriterMaterial, ControlError> {
        let material = self.current_generation(name)?.derive_writer();
        material.map_err(|error| ControlError::Unavailable(error.to_string()))
    }

    async fn generation(&self, id: &GenerationId) -> Result<GenerationAnswer, ControlError> {
        let found = self
            .keyring
            .as_ref()
            .map(|keyring| keyring.find(id))
            .transpose()?
            .flatten();
        // The holder of a keyring has every key in it; grants decide where they are used.
        Ok(
            found.map_or(GenerationAnswer::Unknown, |(key, generation)| {
                GenerationAnswer::Granted {
                    key,
                    generation,
                    lease_seconds: LEASE_SECONDS,
                }
            }),
        )
    }

    async fn publish(&self, _: &str, events: &[Violation]) -> Result<(), ControlError> {
        let stamp = |event: &Violation| Violation {
            workload: self.options.workload.clone(),
            ..event.clone()
        };
        let events: Vec<_> = events.iter().map(stamp).collect();
        let Some(topic) = &self.spec.violations_topic else {
            log_events(&events);
            return Ok(());
        };
        let build = |secret: &SecretData| {
            KafkaPublisher::new(&self.connection, &Credentials::parse(secret)?)
        };
        self.publisher
            .get(self.options.credentials.as_deref(), build)?
            .publish(topic, &events)
            .await
    }

    /// Warnings are logged as they arise, and there is no status to write.
    async fn report(&self, _: &Report) -> Result<(), ControlError> {
        Ok(())
    }
}
