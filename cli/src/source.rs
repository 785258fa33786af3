//! Where a command gets its rules, grants, connection and keys: from `-f`, or else from the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use topicveil_api::Workload;
use topicveil_backends::{Direct, DirectOptions, HeldKeys, Keyring};
use topicveil_crds::{Manifests, Resource};
use topicveil_operator::in_force::{InForce, tls_settings};
use topicveil_operator::keys::ClusterKeys;
use topicveil_operator::{Cluster, ClusterError};
use topicveil_rules::DEFAULT_CONNECTION;
use topicveil_runtime::Inspector;

use crate::options::{
    ClusterOptions, KafkaOptions, KeyringOptions, ManifestOptions, WorkloadOptions,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Rules (from the cluster, unless -f is given)")]
pub struct SourceOptions {
    #[command(flatten)]
    pub manifests: ManifestOptions,
    /// Apply only the rules that cover this namespace [default: the workload's, else all rules]
    #[arg(short, long, conflicts_with = "workload")]
    namespace: Option<String>,
    /// The KafkaConnection [default: the only one, or the one named `default`]
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    pub workload: WorkloadOptions,
}

/// What a command does with keys.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    /// Tells envelopes from plaintext, and can open none.
    Recognise(&'a KeyringOptions),
    /// Encrypts. A cluster's keys stay in memory, and none is made there.
    Write(&'a KeyringOptions),
    /// Shows what would happen, with keys that end with the process. The command may also act as
    /// these other workloads.
    Throwaway(&'a [Workload]),
}

pub struct Source {
    pub direct: DirectOptions,
    /// For a report: the files' names, or which cluster.
    pub origin: String,
    /// There was no list of generations, so every well-formed envelope counts as ciphertext.
    pub recognises_any_generation: bool,
    /// What the user should know about the rules. [`Source::start`] logs them.
    pub warnings: Vec<String>,
}

impl SourceOptions {
    /// For a command that has none of the other flags.
    pub fn new(manifests: ManifestOptions, cluster: ClusterOptions) -> Self {
        Self {
            manifests,
            namespace: None,
            connection: None,
            cluster,
            workload: WorkloadOptions::default(),
        }
    }

    /// `kafka` overrides the KafkaConnection.
    pub async fn load(&self, keys: Keys<'_>, kafka: &KafkaOptions) -> Result<Source> {
        let mut direct = kafka.direct(Manifests::default())?;
        self.workload.apply(&mut direct);
        direct.namespace = self.namespace.clone();
        direct.audits &= matches!(keys, Keys::Write(_));
        if self.manifests.files.is_empty() {
            self.load_cluster(keys, direct).await
        } else {
            self.load_files(keys, direct)
        }
    }

    fn load_files(&self, keys: Keys, mut direct: DirectOptions) -> Result<Source> {
        ensure!(
            !self.cluster.is_given(),
            "-f replaces the cluster's rules: give it, or --kubeconfig and --context"
        );
        direct.manifests = match keys {
            Keys::Throwaway(_) => self.manifests.load_checked()?,
            _ => self.manifests.load_rules()?,
        };
        self.choose_connection(&mut direct.manifests, keys)?;
        let mut recognises_any_generation = false;
        match keys {
            Keys::Write(keyring) => direct.keyring = keyring.keyring.clone(),
            Keys::Recognise(keyring) => {
                let held = match keyring.existing()? {
                    Some(path) => HeldKeys::recognising(&*Keyring::new(path).read()?),
                    None => HeldKeys::recognising_any(),
                };
                recognises_any_generation = keyring.keyring.is_none();
                direct.held_keys = Some(held.into());
            }
            Keys::Throwaway(_) => {
                direct.held_keys = Some(HeldKeys::throwaway(&direct.manifests, true)?.into());
            }
        }
        let names = self.manifests.files.iter().map(|it| it.to_string_lossy());
        Ok(Source {
            direct,
            origin: Vec::from_iter(names).join(", "),
            recognises_any_generation,
            warnings: Vec::new(),
        })
    }

    async fn load_cluster(&self, keys: Keys<'_>, mut direct: DirectOptions) -> Result<Source> {
        if let Keys::Recognise(keyring) | Keys::Write(keyring) = keys {
            ensure!(
                keyring.keyring.is_none(),
                "--keyring goes with -f: the cluster's rules use the cluster's keys"
            );
        }
        let cluster = Cluster::from(self.cluster.clone());
        let mut read = match InForce::connect(&cluster).await {
            Err(error @ ClusterError::Config(_)) => bail!("{error}; or name the rules with -f"),
            connected => connected?,
        };
        let (is_simulation, others) = match keys {
            Keys::Throwaway(others) => (true, others),
            _ => (false, &[][..]),
        };
        let namespaces = others.iter().map(|it| it.namespace.as_str());
        let namespaces = BTreeSet::from_iter(namespaces.chain(direct.selected_namespace()));
        let only = namespaces.first().filter(|_| namespaces.len() == 1);
        read.read_rule_sets(only.copied()).await?;
        ensure!(
            is_simulation || !read.manifests.documents.is_empty(),
            "the cluster has no PiiRule or ClusterPiiRule in force: apply one, or name the rules with -f"
        );
        read.read_key_specs().await?;
        read.read_connections().await?;
        for namespace in namespaces {
            read.read_namespace(namespace).await?;
        }
        let mut accounts = BTreeSet::new();
        for workload in others.iter().chain(&direct.workload) {
            if accounts.insert((&workload.namespace, &workload.service_account)) {
                read.read_service_account(workload).await?;
            }
        }
        if is_simulation || direct.workload.is_some() {
            read.read_access_policies().await?;
        }

        let mut manifests = std::mem::take(&mut read.manifests);
        let mut warnings = std::mem::take(&mut read.warnings);
        self.choose_connection(&mut manifests, keys)?;
        if !is_simulation {
            warnings.extend(read_authorities(&read, &mut manifests, &direct).await);
        }
        let applied = direct
            .select(&manifests)
            .into_iter()
            .filter(|it| it.applies || !others.is_empty());
        let applied: Vec<_> = applied.map(|it| it.document).collect();
        direct.modules = read.modules(&applied).await;
        let held = match keys {
            Keys::Recognise(_) => read.keys(None).await?,
            Keys::Write(_) => {
                let secrets = ClusterKeys::connect(&cluster).await?;
                let held = read.keys(Some(secrets)).await;
                held.context("encrypting takes the right to read the operator's Secrets")?
            }
            Keys::Throwaway(_) => HeldKeys::throwaway(&manifests, false)?,
        };
        (direct.manifests, direct.held_keys) = (manifests, Some(held.into()));
        // Other tenants' rule sets are no news in a cluster, where nobody named them.
        direct.is_quiet = true;
        let context = cluster.context.map(|it| format!(" of the context {it}"));
        Ok(Source {
            direct,
            origin: format!("the cluster{}", context.unwrap_or_default()),
            recognises_any_generation: false,
            warnings,
        })
    }

    /// Leaves at most one KafkaConnection.
    fn choose_connection(&self, manifests: &mut Manifests, keys: Keys) -> Result<()> {
        let is_connection = |it: &Resource| matches!(it, Resource::KafkaConnection(_));
        let connections = manifests.documents.iter();
        let connections = connections.filter(|it| is_connection(&it.resource));
        let names: Vec<String> = connections.map(|it| it.name.clone()).collect();
        let wanted = match &self.connection {
            Some(name) => name,
            None if names.len() > 1 => DEFAULT_CONNECTION,
            None => return Ok(()),
        };
        let needs_none = matches!(keys, Keys::Throwaway(_)) && self.connection.is_none();
        ensure!(
            needs_none || names.iter().any(|it| it == wanted),
            "no KafkaConnection is named {wanted}: choose among [{}] with --connection",
            names.join(", ")
        );
        let documents = &mut manifests.documents;
        documents.retain(|it| !is_connection(&it.resource) || it.name == wanted);
        Ok(())
    }
}

/// Returns a warning for each `caSecret` that the user may not read, and has not replaced.
async fn read_authorities(
    read: &InForce,
    manifests: &mut Manifests,
    flags: &DirectOptions,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for document in &mut manifests.documents {
        let Resource::KafkaConnection(spec) = &mut document.resource else {
            continue;
        };
        let [brokers, registry] = tls_settings(spec);
        for (tls, cure) in [
            (brokers.filter(|_| flags.tls.is_none()), "--tls-ca"),
            (
                registry.filter(|_| flags.registry_credentials.is_none()),
                "a ca.crt in --registry-credentials",
            ),
        ] {
            if let Some(tls) = tls
                && let Err(error) = read.read_authority(tls).await
            {
                warnings.push(format!(
                    "the connection's caSecret is not used ({error}): give {cure}"
                ));
            }
        }
    }
    warnings
}

impl Source {
    /// A writer names its topic, so that it fails now for want of a key and not at its first match.
    /// The inspector's connection is named [`DEFAULT_CONNECTION`], whichever was chosen.
    pub async fn start(&self, writes_to: Option<&str>) -> Result<Arc<Inspector>> {
        self.warnings.iter().for_each(|it| tracing::warn!("{it}"));
        let direct = Direct::start(self.direct.clone()).await?;
        if writes_to.is_some() {
            direct.prepare_keys_of(writes_to).await?;
        }
        Ok(Inspector::start(direct).await)
    }
}
