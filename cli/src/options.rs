//! Flags that several commands share.

use std::path::PathBuf;

use anyhow::Context;
use clap::ValueHint;
use tokio::runtime::Handle;
use topicveil_api::{BrokerTls, Connection, Credentials, Workload};
use topicveil_backends::{DirectOptions, load_checked, load_manifests, load_rules};
use topicveil_crds::Manifests;
use topicveil_monitor::discovery::{SampleError, Sampler};
use topicveil_rules::{DEFAULT_CONNECTION, is_purpose, pod, split_address};
use topicveil_runtime::Inspector;

#[derive(clap::Args, Clone)]
pub struct ManifestOptions {
    /// Manifests, a folder of them, or a file with only `rules:`. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "MANIFESTS")]
    pub files: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct KeyringOptions {
    /// A local key file, made when something is first encrypted. Its holder can decrypt
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub keyring: Option<PathBuf>,
}

impl KeyringOptions {
    /// For a reader, to whom a mistyped path would pass for a keyring with no keys yet.
    pub fn existing(&self) -> anyhow::Result<Option<PathBuf>> {
        if let Some(path) = &self.keyring {
            path.metadata()
                .with_context(|| format!("--keyring {}", path.display()))?;
        }
        Ok(self.keyring.clone())
    }
}

#[derive(clap::Args, Clone)]
pub struct ClusterOptions {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true)]
    context: Option<String>,
}

impl ClusterOptions {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }
}

impl From<ClusterOptions> for topicveil_operator::Cluster {
    fn from(
        ClusterOptions {
            kubeconfig,
            context,
        }: ClusterOptions,
    ) -> Self {
        Self {
            kubeconfig,
            context,
        }
    }
}

// What a pod's token and annotations say in a cluster.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Access")]
pub struct WorkloadOptions {
    /// The workload whose rules and grants apply: other namespaces' rules are left out
    #[arg(long, value_name = "NAMESPACE/ACCOUNT", value_parser = workload)]
    pub workload: Option<Workload>,
    /// The workload's purpose, as a grant lists it
    #[arg(long, env = pod::PURPOSE_VARIABLE, value_parser = purpose)]
    pub purpose: Option<String>,
    /// A label of the workload's service account, for `when`. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label, requires = "workload")]
    label: Vec<(String, String)>,
    /// A label of the workload's namespace, for selectors and `when`. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label, requires = "workload")]
    namespace_label: Vec<(String, String)>,
}

impl WorkloadOptions {
    pub fn apply(&self, direct: &mut DirectOptions) {
        direct.workload = self.workload.clone();
        direct.purpose = self.purpose.clone();
        direct.labels = self.label.iter().cloned().collect();
        direct.namespace_labels = self.namespace_label.iter().cloned().collect();
        direct.audits |= self.workload.is_some();
    }
}

pub fn workload(text: &str) -> Result<Workload, &'static str> {
    let (namespace, account) = text
        .split_once('/')
        .filter(|(namespace, account)| !namespace.is_empty() && !account.is_empty())
        .ok_or("write it as namespace/service-account")?;
    if namespace.contains(':') {
        return Err("write it as namespace/service-account: no namespace has a colon");
    }
    Ok(Workload::account(namespace, account))
}

fn purpose(text: &str) -> Result<String, &'static str> {
    is_purpose(text)
        .then(|| text.into())
        .ok_or("write it in lower case with no spaces, as a grant lists it")
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as name=value")?;
    Ok((name.into(), value.into()))
}

// Each of these overrides the KafkaConnection in the manifests.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaOptions {
    /// Brokers, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = broker)]
    pub bootstrap: Vec<String>,

    /// The schema registry
    #[arg(long, value_name = "URL")]
    pub registry: Option<String>,

    /// Speak TLS to the brokers, trusting the system's certificate authorities
    #[arg(long)]
    pub tls: bool,

    /// Speak TLS to the brokers, trusting the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub tls_ca: Option<PathBuf>,

    /// The Kafka login or client certificate, laid out as a mounted Secret
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub credentials: Option<PathBuf>,

    /// The registry's `username` and `password`, or `token`, laid out as a mounted Secret
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub registry_credentials: Option<PathBuf>,
}

fn broker(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    split_address(text)
        .map(|_| text.into())
        .ok_or("write it as host:port, with no scheme")
}

impl KafkaOptions {
    pub fn sampler(&self, inspector: &Inspector) -> anyhow::Result<Sampler> {
        self.sampler_by(inspector, Sampler::connect)
    }

    pub fn sampler_by(
        &self,
        inspector: &Inspector,
        connect: fn(&Connection, &Credentials, Handle) -> Result<Sampler, SampleError>,
    ) -> anyhow::Result<Sampler> {
        let connection = inspector
            .connection(DEFAULT_CONNECTION)
            .filter(|it| !it.bootstrap.is_empty());
        let connection =
            connection.context("name the brokers with --bootstrap, or a FILE to read")?;
        let credentials = self
            .credentials
            .as_deref()
            .map(Credentials::from_folder)
            .transpose()?;
        Ok(connect(
            &connection,
            &credentials.unwrap_or_default(),
            Handle::current(),
        )?)
    }

    pub fn direct(&self, manifests: Manifests) -> anyhow::Result<DirectOptions> {
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).with_context(|| format!("--tls-ca {}", path.display()))
        };
        let ca = self.tls_ca.as_ref().map(read).transpose()?;
        Ok(DirectOptions {
            manifests,
            bootstrap: self.bootstrap.clone(),
            registry: self.registry.clone(),
            tls: (self.tls || ca.is_some()).then_some(BrokerTls { ca }),
            credentials: self.credentials.clone(),
            registry_credentials: self.registry_credentials.clone(),
            ..DirectOptions::default()
        })
    }
}

impl ManifestOptions {
    pub fn load(&self) -> anyhow::Result<Manifests> {
        Ok(load_manifests(&self.files)?)
    }

    /// For a command that says what a cluster would do with them.
    pub fn load_checked(&self) -> anyhow::Result<Manifests> {
        Ok(load_checked(&self.files)?)
    }

    /// For a command that would let everything through if it had no rules.
    pub fn load_rules(&self) -> anyhow::Result<Manifests> {
        Ok(load_rules(&self.files)?)
    }
}
