//! Flags that several commands share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueHint;
use topicveil_control::{BrokerTls, Direct, DirectOptions, check_rules};
use topicveil_crds::{ManifestError, Manifests, Resource, split_address};

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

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

// Each of these overrides the KafkaConnection in the manifests.
#[derive(clap::Args)]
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

fn has_rules(manifests: &Manifests) -> bool {
    manifests
        .documents
        .iter()
        .any(|document| document.resource.rule_set().is_some())
}

impl ManifestOptions {
    pub fn load(&self) -> anyhow::Result<Manifests> {
        let manifests = Manifests::load(&self.files)?;
        match check_rules(&manifests).into_iter().next() {
            Some(mistake) => Err(mistake.into()),
            None => Ok(manifests),
        }
    }

    /// For a command that would let everything through if it had no rules.
    pub fn load_rules(&self) -> anyhow::Result<Manifests> {
        ensure!(!self.files.is_empty(), "name the rules with -f");
        let manifests = self.load()?;
        ensure!(
            has_rules(&manifests),
            "-f holds no PiiRule, ClusterPiiRule or `rules:`"
        );
        Ok(manifests)
    }

    /// Applies edits to the files from now on. An invalid edit leaves the last rules in force.
    pub fn follow(&self, direct: Arc<Direct>) {
        // A pipe can be read only once.
        if self.files.is_empty()
            || !self
                .files
                .iter()
                .all(|path| path.is_file() || path.is_dir())
        {
            return;
        }
        let options = self.clone();
        std::thread::spawn(move || {
            let mut previous = options.contents();
            // Unknown, so that an edit made since the caller loaded the files is not missed.
            let mut applied = None;
            loop {
                std::thread::sleep(RELOAD_INTERVAL);
                let current = options.contents();
                // Half of a file that is being written can be valid, and have fewer rules.
                if current == previous && applied.as_ref() != Some(&current) {
                    if let Err(error) = options
                        .load_rules()
                        .and_then(|new| Ok(direct.reload(&new)?))
                    {
                        tracing::warn!("the last valid rules stay in force: {error:#}");
                    }
                    applied = Some(current.clone());
                }
                previous = current;
            }
        });
    }

    fn contents(&self) -> Result<Vec<(String, Resource)>, ManifestError> {
        let documents = Manifests::load(&self.files)?.documents.into_iter();
        Ok(documents
            .map(|document| (document.full_name(), document.resource))
            .collect())
    }
}
