//! [`Control`] without Kubernetes: manifests, a registry, a keyring and Kafka.

mod held_keys;
mod key_names;
mod keys;
mod manifests;
mod reload;
mod selection;
mod settings;
mod subjects;

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
pub use held_keys::{HeldGeneration, HeldKeys, KeySet, KeySetReader};
pub use manifests::{
    LoadError, check_files, check_rules, load_checked, load_manifests, load_rules, warnings_of,
};
pub use selection::Selection;
pub use settings::DirectOptions;
use tokio::sync::watch;
use topicveil_api::{
    AUDIT_INTERVAL, AuditContext, Auditor, Connection, Control, ControlError, Event,
    GenerationAnswer, Policy, Report, SecretData, SubjectControl, Usage, Violation, log_events,
};
use topicveil_crds::Manifests;
use topicveil_engine::{GenerationId, PseudonymMaterial, SchemaId, SchemaSource, WriterMaterial};
use topicveil_rules::{DEFAULT_CONNECTION, KafkaConnectionSpec, KeyUse};

use crate::{KeyWrapper, Keyring, Registry, lock};

const TICK: Duration = Duration::from_secs(1);
/// More than any module may be.
const MAX_READ: u64 = 2 << 20;

pub struct Direct {
    options: DirectOptions,
    spec: KafkaConnectionSpec,
    connection: Connection,
    keyring: Option<Keyring>,
    key_wrapper: KeyWrapper,
    auditor: Auditor,
    manifests: Mutex<Manifests>,
    policies: watch::Sender<Option<Arc<Policy>>>,
    registry: Rotating<Registry>,
    #[cfg(feature = "kafka")]
    publisher: Rotating<crate::KafkaPublisher>,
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
        // A failure to publish is only warned of, which is too little for an audit that never could be.
        #[cfg(not(feature = "kafka"))]
        if let Some(topic) = spec.audit_topic.as_ref().filter(|_| options.audits) {
            return Err(no_kafka_client(topic));
        }
        let connection = Connection::from_spec(DEFAULT_CONNECTION, &spec, None);
        let policy = options.policy(&options.manifests, &connection)?;
        let direct = Self {
            keyring: options.keyring.clone().map(Keyring::new),
            key_wrapper: KeyWrapper::from_env(),
            auditor: Auditor::new(AUDIT_INTERVAL),
            manifests: Mutex::new(options.manifests.clone()),
            policies: watch::Sender::new(Some(Arc::new(policy))),
            registry: Rotating(Mutex::default()),
            #[cfg(feature = "kafka")]
            publisher: Rotating(Mutex::default()),
            options,
            spec,
            connection,
        };
        direct
            .keyring
            .iter()
            .try_for_each(|keyring| keyring.read().map(drop))?;
        direct.registry()?;
        direct.warn_of_selection(&direct.options.manifests, &Manifests::default());
        if direct.options.held_keys.is_some() {
            direct.note_keys();
        }
        let direct = Arc::new(direct);
        tokio::spawn(run_background_tasks(Arc::downgrade(&direct)));
        Ok(direct)
    }

    /// Replaces the rules and grants. After an error the earlier ones stay in force.
    pub fn reload(&self, manifests: &Manifests) -> Result<(), ControlError> {
        let mut policy = self.options.policy(manifests, &self.connection)?;
        self.refuse_undeclared_keys(manifests, &policy)?;
        let earlier = std::mem::replace(&mut *lock(&self.manifests), manifests.clone());
        self.warn_of_selection(manifests, &earlier);
        self.policies.send_modify(|current| {
            if let Some(earlier) = current {
                (policy.keys, policy.destructions) = (earlier.keys.clone(), earlier.destructions);
            }
            *current = Some(Arc::new(policy));
        });
        Ok(())
    }

    fn warn_of_selection(&self, manifests: &Manifests, earlier: &Manifests) {
        if !self.options.is_quiet {
            let known = BTreeSet::from_iter(self.options.selection_warnings(earlier));
            let warnings = self.options.selection_warnings(manifests).into_iter();
            let new = warnings.filter(|it| !known.contains(it));
            new.for_each(|it| tracing::warn!("{it}"));
        }
    }

    fn audit_context(&self) -> AuditContext {
        let DirectOptions {
            workload, purpose, ..
        } = &self.options;
        AuditContext {
            connection: DEFAULT_CONNECTION.into(),
            workload: workload.clone(),
            purpose: purpose.clone(),
        }
    }

    async fn send(&self, topic: Option<&str>, events: &[impl Event]) -> Result<(), ControlError> {
        match topic {
            Some(topic) => self.produce(topic, events).await,
            None => {
                log_events(events);
                Ok(())
            }
        }
    }

    #[cfg(not(feature = "kafka"))]
    async fn produce(&self, topic: &str, _: &[impl Event]) -> Result<(), ControlError> {
        Err(no_kafka_client(topic))
    }

    #[cfg(feature = "kafka")]
    async fn produce(&self, topic: &str, events: &[impl Event]) -> Result<(), ControlError> {
        let build = |secret: &SecretData| {
            let credentials = topicveil_api::Credentials::parse(secret)?;
            crate::KafkaPublisher::new(&self.connection, &credentials)
        };
        self.publisher
            .get(self.options.credentials.as_deref(), build)?
            .publish(topic, events)
            .await
    }

    async fn publish_audit(&self, is_last: bool) {
        if self.options.audits {
            let topic = self.spec.audit_topic.as_deref();
            self.auditor
                .publish(is_last, |_, events| async move {
                    self.send(topic, &events).await
                })
                .await;
        }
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

#[cfg(not(feature = "kafka"))]
fn no_kafka_client(topic: &str) -> ControlError {
    ControlError::Invalid(format!(
        "events are to go to the topic {topic}, and this build has no Kafka client: leave out the KafkaConnection to have them on standard error, or use the `topicveil` command or the data service"
    ))
}

async fn run_background_tasks(direct: Weak<Direct>) -> Option<()> {
    loop {
        tokio::time::sleep(TICK).await;
        let direct = direct.upgrade()?;
        if let Some(held) = &direct.options.held_keys {
            held.refresh_if_old().await;
        }
        direct.note_keys();
        direct.publish_audit(false).await;
    }
}

#[async_trait]
impl Control for Direct {
    fn policies(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policies.subscribe()
    }

    async fn schema(
        &self,
        connection: &str,
        id: &SchemaId,
    ) -> Result<Option<SchemaSource>, ControlError> {
        self.schema_of_subject(connection, id, None).await
    }

    async fn schema_of_subject(
        &self,
        _: &str,
        id: &SchemaId,
        subject: Option<&str>,
    ) -> Result<Option<SchemaSource>, ControlError> {
        if let Some(source) = self.options.schemas.get(id) {
            return Ok(Some(source.clone()));
        }
        match self.registry()? {
            Some(registry) => registry.schema_of_subject(id, subject).await,
            None => Ok(None),
        }
    }

    async fn writer_key(&self, name: &str) -> Result<WriterMaterial, ControlError> {
        let material = self
            .generation_for(name, KeyUse::Encryption)
            .await?
            .derive_writer();
        material.map_err(|error| ControlError::Unavailable(error.to_string()))
    }

    async fn generation(&self, id: &GenerationId) -> Result<GenerationAnswer, ControlError> {
        self.answer_for(id).await
    }

    async fn pseudonym_key(
        &self,
        name: &str,
        writes: bool,
    ) -> Result<PseudonymMaterial, ControlError> {
        let generation = match writes {
            true => Some(self.generation_for(name, KeyUse::Pseudonyms).await?),
            false => self.existing_generation(name).await?,
        };
        let material = generation
            .map(|it| it.derive_pseudonyms(writes))
            .transpose();
        let material = material.map_err(|error| ControlError::Unavailable(error.to_string()))?;
        Ok(material.unwrap_or_default())
    }

    fn subjects(&self) -> Option<&dyn SubjectControl> {
        Some(self)
    }

    async fn publish(&self, _: &str, events: &[Violation]) -> Result<(), ControlError> {
        let stamp = |event: &Violation| Violation {
            workload: self.options.workload.clone(),
            ..event.clone()
        };
        let events: Vec<_> = events.iter().map(stamp).collect();
        self.send(self.spec.violations_topic.as_deref(), &events)
            .await
    }

    async fn module(&self, sha256: &str) -> Result<Vec<u8>, ControlError> {
        if let Some(module) = self.options.modules.get(sha256) {
            return module.clone().map_err(ControlError::Invalid);
        }
        let path = lock(&self.manifests).documents.iter().find_map(|document| {
            let mut processors = document.resource.rule_set()?.processors.into_iter();
            let file = processors.find_map(|it| it.file.filter(|_| it.sha256 == sha256))?;
            Some(Path::new(&document.file).parent()?.join(file))
        });
        let path = path.ok_or_else(|| {
            ControlError::Invalid("outside Kubernetes, give the processor a `file`".into())
        })?;
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(&path).and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes));
        read.map_err(|error| {
            ControlError::Unavailable(format!("cannot read {}: {error}", path.display()))
        })?;
        Ok(bytes)
    }

    async fn audit(&self, _: &str, usage: &[Usage], is_last: bool) -> Result<(), ControlError> {
        usage
            .iter()
            .for_each(|usage| self.auditor.usage(&self.audit_context(), usage));
        self.publish_audit(is_last).await;
        Ok(())
    }

    /// Warnings are logged as they arise, and there is no status to write.
    async fn report(&self, _: &Report) -> Result<(), ControlError> {
        Ok(())
    }
}
