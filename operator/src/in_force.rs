//! What is in force in a cluster, read with the user's own rights, for commands that take `-f` too.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use topicveil_api::{ControlError, Workload};
use topicveil_backends::{HeldGeneration, HeldKeys, KeySet, KeySetReader};
use topicveil_crds::{Document, KeyStatus, Manifests, Resource};
use topicveil_engine::GenerationId;
use topicveil_rules::{ConnectionTls, KafkaConnectionSpec};

use crate::installation::{Cluster, ClusterError, find_deployment};
use crate::keys::ClusterKeys;
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::lost::{self, LostResource};
use crate::model::{Model, Sources};
use crate::modules::Modules;

/// Stands for the file in messages about a resource.
const ORIGIN: &str = "the cluster";
const COPIES_UNREAD: &str = "resources that went away with their CRD, if any, are left out: reading them needs the right to list the operator's ConfigMaps";

/// Gathers resources as if they were files. Each method needs rights of its own, so a command
/// calls only those that it needs.
pub struct InForce {
    client: kube::Client,
    pub manifests: Manifests,
    /// Where what is in force is not what the resources say.
    pub warnings: Vec<String>,
}

impl InForce {
    pub async fn connect(cluster: &Cluster) -> Result<Self, ClusterError> {
        Ok(Self {
            client: cluster.connect().await?,
            manifests: Manifests::default(),
            warnings: Vec::new(),
        })
    }

    async fn list(
        &mut self,
        kind: Kind,
        namespace: Option<&str>,
    ) -> Result<Vec<Arc<Object>>, ClusterError> {
        let live = Collection::new(&self.client, kind, namespace)
            .list(None)
            .await;
        let is_served = !live.as_ref().is_err_and(KubernetesError::is_not_found);
        let mut objects = if is_served { live? } else { Vec::new() };
        match self.lost(kind).await {
            Ok(lost) => {
                let asked_for =
                    |it: &&LostResource| namespace.is_none() || it.object.namespace() == namespace;
                for lost in lost.iter().filter(asked_for) {
                    self.warnings
                        .push(format!("{lost}: {}", lost.warning().message));
                    objects.push(lost.object.clone());
                }
                objects.sort_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
            }
            Err(error) if !is_served => return Err(error),
            Err(_) if self.warnings.iter().any(|it| it == COPIES_UNREAD) => {}
            Err(_) => self.warnings.push(COPIES_UNREAD.into()),
        }
        Ok(objects.into_iter().map(Arc::new).collect())
    }

    /// Those that went away with their definition, and are still in force.
    async fn lost(&self, kind: Kind) -> Result<Vec<LostResource>, ClusterError> {
        let namespace = self.operator_namespace().await?;
        Ok(lost::find_of(&self.client, &namespace, &[kind]).await?)
    }

    fn add(&mut self, namespace: Option<&str>, name: &str, resource: Resource) {
        let document = Document::new(ORIGIN, namespace, name, resource);
        self.manifests.documents.push(document);
    }

    /// Of an invalid edit, the last valid version. With `own`, a user who may not list every
    /// namespace's PiiRules gets that one's.
    pub async fn read_rule_sets(&mut self, own: Option<&str>) -> Result<(), ClusterError> {
        let mut rules = self.list(Kind::ClusterPiiRule, None).await?;
        rules.extend(match self.list(Kind::PiiRule, None).await {
            Err(_) if own.is_some() => self.list(Kind::PiiRule, own).await?,
            all => all?,
        });
        let sources = Sources {
            rules,
            ..Sources::default()
        };
        for (namespace, sets) in &Model::build(&sources, &Model::default()).rule_sets {
            let namespace = Some(namespace.as_str()).filter(|it| !it.is_empty());
            for set in sets {
                let name = namespace.map_or(set.name.clone(), |it| format!("{it}/{}", set.name));
                if let Some(problem) = &set.problem {
                    let held = match set.generation_in_force() {
                        Some(generation) => format!("its generation {generation} is"),
                        None => "none of it is".into(),
                    };
                    let warning = format!("{name} is not valid, and {held} in force: {problem}");
                    self.warnings.push(warning);
                }
                let Some(version) = &set.in_force else {
                    continue;
                };
                let resource = match namespace {
                    Some(_) => serde_json::from_str(&version.stored).map(Resource::PiiRule),
                    None => serde_json::from_str(&version.stored).map(Resource::ClusterPiiRule),
                };
                let resource = resource.map_err(|error| too_new(&name, error))?;
                self.add(namespace, &set.name, resource);
            }
        }
        Ok(())
    }

    /// Of an invalid one, what the operator keeps.
    pub async fn read_access_policies(&mut self) -> Result<(), ClusterError> {
        for object in self.list(Kind::AccessPolicy, None).await? {
            let name = object.name();
            if let Err(problem) = crate::model::access_policy(&object) {
                let warning = format!("the AccessPolicy {name} is not valid: {}", problem.message);
                self.warnings.push(warning);
            }
            let sources = Sources {
                access: vec![object.clone()],
                ..Sources::default()
            };
            for spec in Model::build(&sources, &Model::default()).access {
                self.add(None, name, Resource::AccessPolicy(spec));
            }
        }
        Ok(())
    }

    /// The EncryptionKeys, and none of their material.
    pub async fn read_key_specs(&mut self) -> Result<(), ClusterError> {
        for key in self.list(Kind::EncryptionKey, None).await? {
            let spec = key.spec().map_err(|error| too_new(key.name(), error))?;
            self.add(None, key.name(), Resource::EncryptionKey(spec));
        }
        Ok(())
    }

    pub async fn read_connections(&mut self) -> Result<(), ClusterError> {
        for object in self.list(Kind::KafkaConnection, None).await? {
            let spec = object.spec().map_err(|it| too_new(object.name(), it))?;
            self.add(None, object.name(), Resource::KafkaConnection(spec));
        }
        Ok(())
    }

    pub async fn read_namespace(&mut self, name: &str) -> Result<(), ClusterError> {
        let namespaces = Collection::new(&self.client, Kind::Namespace, None);
        let found = namespaces.get(name).await?;
        let found = found.ok_or_else(|| ClusterError::NoNamespace(name.into()))?;
        let labels = found.metadata.labels.unwrap_or_default();
        self.manifests.namespaces.insert(name.into(), labels);
        Ok(())
    }

    pub async fn read_service_account(&mut self, workload: &Workload) -> Result<(), ClusterError> {
        let (namespace, account) = (&workload.namespace, &workload.service_account);
        let name = format!("{namespace}/{account}");
        let accounts = Collection::new(&self.client, Kind::ServiceAccount, Some(namespace));
        match accounts.get(account).await? {
            Some(found) => {
                let labels = found.metadata.labels.unwrap_or_default();
                self.manifests.service_accounts.insert(name, labels);
            }
            None => self
                .warnings
                .push(format!("there is no service account {name}")),
        }
        Ok(())
    }

    async fn operator_namespace(&self) -> Result<String, ClusterError> {
        let (deployment, _) = find_deployment(&self.client).await?;
        Ok(deployment.namespace().unwrap_or_default().into())
    }

    /// Puts the certificates of a connection's `caSecret` in its `ca`.
    pub async fn read_authority(&self, tls: &mut ConnectionTls) -> Result<(), ClusterError> {
        let Some(name) = tls.ca_secret.take() else {
            return Ok(());
        };
        let namespace = self.operator_namespace().await?;
        let secrets = Collection::new(&self.client, Kind::Secret, Some(&namespace));
        let secret = secrets.get(&name).await?.map(|it| it.secret_data());
        let pem = secret.as_ref().and_then(|it| it.text("ca.crt"));
        let missing = || ClusterError::Kubernetes(format!("the Secret {name} has no ca.crt"));
        tls.ca = Some(pem.ok_or_else(missing)?.into());
        Ok(())
    }

    /// By SHA-256, the module of each of these rule sets' processors, or why it cannot be had.
    pub async fn modules(&self, sets: &[&Document]) -> HashMap<String, Result<Vec<u8>, String>> {
        let mut modules = HashMap::new();
        for set in sets {
            for processor in set.resource.rule_set().unwrap_or_default().processors {
                let namespace = match &set.namespace {
                    Some(own) => Ok(own.clone()),
                    None => self.operator_namespace().await,
                };
                let module = match namespace {
                    Ok(it) => Modules::new(&self.client, &it).get(None, &processor).await,
                    Err(error) => Err(error.to_string()),
                };
                if !matches!(modules.get(&processor.sha256), Some(Ok(_))) {
                    modules.insert(processor.sha256, module.map(Vec::from));
                }
            }
        }
        modules
    }

    /// With `secrets` they can write. Without, they know the generations that the EncryptionKeys'
    /// statuses list, and no Secret is read.
    pub async fn keys(&self, secrets: Option<ClusterKeys>) -> Result<HeldKeys, ControlError> {
        let writes = secrets.is_some();
        let keys = Collection::new(&self.client, Kind::EncryptionKey, None);
        let lost = self.lost(Kind::EncryptionKey).await.into_iter().flatten();
        let lost = lost.map(|it| it.object).collect();
        HeldKeys::following(
            Box::new(KeysInForce {
                keys,
                lost,
                secrets,
            }),
            writes,
        )
        .await
    }
}

/// The TLS settings of a connection's brokers and of its registry.
pub fn tls_settings(spec: &mut KafkaConnectionSpec) -> [Option<&mut ConnectionTls>; 2] {
    let registry = spec.schema_registry.as_mut();
    [spec.tls.as_mut(), registry.and_then(|it| it.tls.as_mut())]
}

fn too_new(name: &str, error: impl std::fmt::Display) -> ClusterError {
    ClusterError::Kubernetes(format!(
        "this release cannot read {name} ({error}): use the operator's release of topicveil"
    ))
}

struct KeysInForce {
    keys: Collection,
    /// As they were when the command began.
    lost: Vec<Object>,
    secrets: Option<ClusterKeys>,
}

#[async_trait]
impl KeySetReader for KeysInForce {
    async fn read(&self) -> Result<KeySet, ControlError> {
        let unavailable = |error: ClusterError| ControlError::Unavailable(error.to_string());
        let live = match self.keys.list(None).await {
            Err(error) if error.is_not_found() && !self.lost.is_empty() => Vec::new(),
            live => live.map_err(|error| unavailable(error.into()))?,
        };
        let mut set = KeySet::default();
        for key in self.lost.iter().chain(&live) {
            let status: KeyStatus = key.status();
            for text in status
                .generations
                .iter()
                .chain(&status.lost)
                .chain(&status.destroyed)
            {
                let generation = HeldGeneration {
                    key: key.name().into(),
                    is_destroyed: !status.generations.contains(text),
                    stored: None,
                };
                set.generations
                    .extend(text.parse().ok().map(|id| (id, generation)));
            }
            let lost = status.lost.iter();
            (set.lost).extend(lost.filter_map(|it| it.parse::<GenerationId>().ok()));
            let secret = key.data["spec"]["subjects"]["postgres"]["credentialsSecret"].as_str();
            if let (Some(secrets), Some(name), Some(subjects)) =
                (&self.secrets, secret, status.subjects)
            {
                let credentials = secrets.credentials(name).await.map_err(unavailable)?;
                (set.subjects)
                    .extend(credentials.map(|it| (key.name().into(), (it, subjects.store))));
            }
            let current = status.current_generation.and_then(|it| it.parse().ok());
            set.current
                .extend(current.map(|id| (key.name().into(), id)));
        }
        if let Some(secrets) = &self.secrets {
            for stored in secrets.read().await.map_err(unavailable)?.generations {
                let (id, key) = (stored.id, stored.key.clone());
                if stored.is_lost() {
                    set.lost.insert(id);
                } else if stored.is_destroyed() {
                    set.lost.remove(&id);
                }
                let was_destroyed = set.generations.get(&id).is_some_and(|it| it.is_destroyed);
                let generation = HeldGeneration {
                    key,
                    is_destroyed: was_destroyed || stored.is_gone(),
                    stored: Some(stored),
                };
                set.generations.insert(id, generation);
            }
        }
        Ok(set)
    }
}
