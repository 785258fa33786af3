use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;

use tokio::sync::watch;
use topicveil_backends::Direct;
use topicveil_rules::pod;
use topicveil_runtime::Inspector;
use topicveil_sidecar::{Proxy, ProxyOptions};
use topicveil_telemetry as telemetry;

use crate::options::{KafkaOptions, KeyringOptions, ManifestOptions, WorkloadOptions};

/// Apply the rules to Kafka traffic, without Kubernetes
///
/// Clients use the --listen address as their bootstrap server. Edits to the rules take effect with
/// no restart.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil proxy -f rules.yaml --bootstrap kafka:9092 --listen 127.0.0.1:19092
  topicveil proxy -f rules.yaml -f connection.yaml --keyring keys.json --listen 127.0.0.1:19092")]
pub struct Args {
    #[command(flatten)]
    manifests: ManifestOptions,

    /// The address to which clients connect
    #[arg(long, value_name = "HOST:PORT", value_parser = socket_address)]
    listen: SocketAddr,

    /// The host on which clients are told to find brokers [default: the address they dialled]
    #[arg(long, value_name = "HOST", value_parser = host)]
    advertise: Option<String>,

    /// The ports on which brokers are served, one each [default: 20000-29999]
    #[arg(long, value_name = "FIRST-LAST", value_parser = port_range)]
    broker_ports: Option<RangeInclusive<u16>>,

    /// The largest batch to inspect: as sent, decompressed or rewritten [default: 24Mi]
    #[arg(long, value_name = "SIZE", value_parser = pod::max_batch_size)]
    max_batch_size: Option<usize>,

    /// Where to keep how far split batches have got, for after a restart
    /// [default: ~/.local/state/topicveil]
    #[arg(long, value_name = "FOLDER")]
    state_folder: Option<PathBuf>,

    /// The topic for violation events [default: as in -f, else stderr]
    #[arg(long, value_name = "TOPIC")]
    violations_topic: Option<String>,

    /// The topic for audit events [default: as in -f, else stderr]
    #[arg(long, value_name = "TOPIC")]
    audit_topic: Option<String>,
    /// Serve /metrics, /ready and /live here
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<SocketAddr>,

    #[command(flatten)]
    keyring: KeyringOptions,

    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    workload: WorkloadOptions,
}

/// Prefers IPv4, which is what clients try for `localhost`.
fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text
        .to_socket_addrs()
        .ok()
        .and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("write it as host:port, with a name or address of this machine")
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_host = text.parse::<std::net::IpAddr>().is_ok()
        || topicveil_rules::split_address(&format!("{text}:1"))
            .is_some_and(|(host, _)| host == text);
    is_host
        .then(|| text.into())
        .ok_or("give a name or an address, with no port")
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write it as the first and the last port, such as 19093-19099"),
    }
}

fn default_state_folder() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").filter(|it| !it.is_empty());
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    Some(named.map(PathBuf::from).or_else(usual)?.join("topicveil"))
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let _telemetry = telemetry::init("sidecar");
    let stop = telemetry::shutdown_signal();
    let mut direct = args.kafka.direct(args.manifests.load_rules()?)?;
    direct.keyring = args.keyring.keyring;
    direct.violations_topic = args.violations_topic;
    (direct.audit_topic, direct.audits) = (args.audit_topic, true);
    args.workload.apply(&mut direct);
    let direct = Direct::start(direct).await?;
    direct.prepare_keys().await?;
    direct.follow_files(&args.manifests.files);

    let (ready, readiness) = watch::channel(false);
    if let Some(address) = args.admin {
        telemetry::serve_admin(address, readiness).await?;
    }
    let options = ProxyOptions {
        listen: args.listen,
        advertise: args.advertise,
        broker_ports: args.broker_ports.unwrap_or(ProxyOptions::BROKER_PORTS),
        credentials: args.kafka.credentials,
        max_batch_size: args.max_batch_size.unwrap_or(pod::DEFAULT_MAX_BATCH_SIZE),
        state_folder: args.state_folder.or_else(default_state_folder),
    };
    let proxy = Proxy::start(Inspector::start(direct).await, options).await?;
    ready.send_replace(true);
    tracing::info!(address = %proxy.address(), "the proxy is listening");
    if !args.listen.ip().is_loopback() {
        tracing::warn!("whoever can reach this address can use the proxy's keys and credentials");
    }
    stop.await;
    ready.send_replace(false);
    proxy.drain().await;
    Ok(ExitCode::SUCCESS)
}
