use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueHint;
use tokio::sync::watch;
use topicveil_crds::Manifests;
use topicveil_rules::{parse_period, pod};
use topicveil_server::{Callers, ClusterCallers, FileCallers, Options, Server, parse_size};
use topicveil_telemetry as telemetry;

use crate::options::{KafkaOptions, KeyringOptions, ManifestOptions};

/// Serve folders, buckets and topics over HTTPS, to callers who hold no key
///
/// Edits to the sources, the tokens and the manifests take effect with no restart.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil serve -f policy.yaml --keyring keys.json --sources sources.yaml --tokens tokens.yaml \\
      --listen 0.0.0.0:8443 --certificate tls/")]
pub struct Args {
    /// The folders, buckets and topics to serve
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    sources: PathBuf,
    /// The address to which clients connect
    #[arg(long, value_name = "IP:PORT")]
    listen: SocketAddr,
    /// A folder with tls.crt and tls.key. Without it, plain HTTP is served, and only on loopback
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    certificate: Option<PathBuf>,
    /// Whose each token is [default: as Kubernetes says, in a pod of the chart]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "files")]
    tokens: Option<PathBuf>,
    /// 32 or more random bytes that all replicas share [default: a secret of this process alone]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    split_secret: Option<PathBuf>,
    /// How long after a read is opened its splits may start
    #[arg(long, value_name = "PERIOD", default_value = "1h", value_parser = parse_period)]
    split_lifetime: Duration,
    /// How many reads, splits and writes to serve at once
    #[arg(long, value_name = "COUNT", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=256))]
    max_streams: u16,
    /// The largest body of one write
    #[arg(long, value_name = "SIZE", default_value = "5Gi", value_parser = parse_size)]
    max_write_size: u64,
    /// How long a client may take or send nothing in the middle of a stream
    #[arg(long, value_name = "PERIOD", default_value = "5m", value_parser = parse_period)]
    client_timeout: Duration,
    /// How long streams may go on after SIGTERM
    #[arg(long, value_name = "PERIOD", default_value = "25s", value_parser = parse_period)]
    drain_timeout: Duration,
    /// The topic for audit events [default: as in -f, else stderr]
    #[arg(long, value_name = "TOPIC", requires = "tokens")]
    audit_topic: Option<String>,
    /// Serve /metrics, /ready and /live here
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    manifests: ManifestOptions,
    #[command(flatten)]
    keyring: KeyringOptions,
    #[command(flatten)]
    kafka: KafkaOptions,
}

impl Args {
    async fn callers(&self) -> Result<Arc<dyn Callers>> {
        let Some(tokens) = &self.tokens else {
            return self.callers_in_cluster();
        };
        let mut direct = self.kafka.direct(Manifests::default())?;
        direct.keyring = self.keyring.existing()?;
        direct.makes_no_keys = self.split_secret.is_some();
        direct.audit_topic = self.audit_topic.clone();
        Ok(FileCallers::start(tokens, &self.manifests.files, direct).await?)
    }

    fn callers_in_cluster(&self) -> Result<Arc<dyn Callers>> {
        ensure!(
            self.manifests.files.is_empty()
                && std::env::var_os(pod::OPERATOR_URL_VARIABLE).is_some(),
            "say who may call with --tokens, and what they are granted with -f"
        );
        let KafkaOptions {
            bootstrap,
            registry,
            tls,
            tls_ca,
            registry_credentials,
            ..
        } = &self.kafka;
        let files = [&self.keyring.keyring, tls_ca, registry_credentials];
        ensure!(
            bootstrap.is_empty()
                && registry.is_none()
                && !tls
                && files.iter().all(|it| it.is_none()),
            "in Kubernetes, keys, brokers and the registry come from the operator: of those flags, give only --credentials"
        );
        Ok(Arc::new(ClusterCallers::from_env()?))
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let _telemetry = telemetry::init("service");
    let callers = args.callers().await?;
    let (ready, readiness) = watch::channel(false);
    if let Some(address) = args.admin {
        telemetry::serve_admin(address, readiness).await?;
    }
    let options = Options {
        listen: args.listen,
        sources: args.sources,
        certificate: args.certificate,
        split_secret: args.split_secret,
        split_lifetime: args.split_lifetime,
        kafka_credentials: args.kafka.credentials,
        max_streams: args.max_streams.into(),
        max_write_size: args.max_write_size,
        client_timeout: args.client_timeout,
        drain_timeout: args.drain_timeout,
    };
    let server = Server::bind(options, callers).await?;
    ready.send_replace(true);
    tracing::info!(address = %server.address()?, "the data service is listening");
    let stop = async {
        telemetry::shutdown_signal().await;
        ready.send_replace(false);
    };
    server.run(stop).await;
    Ok(ExitCode::SUCCESS)
}
