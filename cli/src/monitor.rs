use std::net::{Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokio::sync::watch;
use topicveil_api::{Control, OperatorClient};
use topicveil_backends::Direct;
use topicveil_crds::TopicMonitorSpec;
use topicveil_monitor::Options;
use topicveil_rules::{StartFrom, pod};
use topicveil_runtime::Inspector;
use topicveil_telemetry as telemetry;

use crate::options::{KafkaOptions, KeyringOptions, ManifestOptions};

/// Read topics as a consumer group, and report the plaintext that reached them
///
/// Without Kubernetes, the flags or a TopicMonitor among the manifests say what to read. Edits to
/// the rules take effect with no restart.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil monitor -f rules.yaml --bootstrap kafka:9092 --topic 'demo.*'
  topicveil monitor -f rules.yaml -f connection.yaml -f monitor.yaml --admin 127.0.0.1:15093")]
pub struct Args {
    #[command(flatten)]
    manifests: ManifestOptions,

    /// A topic to read, with `*` and `?` as wildcards. May be repeated
    #[arg(long = "topic", value_name = "TOPIC", value_delimiter = ',')]
    topics: Vec<String>,

    /// The topic for violation events [default: as in -f, else stderr]
    #[arg(long, value_name = "TOPIC")]
    violations_topic: Option<String>,

    /// The consumer group, which replicas share [default: topicveil-monitor, then the
    /// TopicMonitor's name]
    #[arg(long, env = pod::MONITOR_GROUP_VARIABLE)]
    group: Option<String>,

    /// Where to begin in a partition that the group has never read [default: earliest]
    #[arg(long, value_name = "END", value_parser = start_from())]
    start_from: Option<StartFrom>,

    /// Serve /metrics, /ready and /live here
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<SocketAddr>,

    #[command(flatten)]
    keyring: KeyringOptions,

    #[command(flatten)]
    kafka: KafkaOptions,
}

fn start_from() -> impl TypedValueParser<Value = StartFrom> {
    PossibleValuesParser::new(["earliest", "latest"]).map(|end| {
        if end == "latest" {
            StartFrom::Latest
        } else {
            StartFrom::Earliest
        }
    })
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let _telemetry = telemetry::init("monitor");
    let (control, options) = match std::env::var(pod::MONITOR_SPEC_VARIABLE) {
        Ok(spec) if args.manifests.files.is_empty() => {
            args.admin
                .get_or_insert((Ipv6Addr::UNSPECIFIED, pod::ADMIN_PORT).into());
            in_a_pod(&args, &spec)?
        }
        _ => from_files(&args).await?,
    };
    options.spec.check()?;

    let (ready, readiness) = watch::channel(false);
    if let Some(address) = args.admin {
        telemetry::serve_admin(address, readiness).await?;
    }
    let mut stop = std::pin::pin!(telemetry::shutdown_signal());
    let inspector = tokio::select! {
        inspector = Inspector::start(control) => inspector,
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    topicveil_monitor::run(inspector.clone(), options, ready, stop).await?;
    inspector.flush().await;
    Ok(ExitCode::SUCCESS)
}

fn in_a_pod(args: &Args, spec: &str) -> anyhow::Result<(Arc<dyn Control>, Options)> {
    let spec: TopicMonitorSpec = serde_json::from_str(spec).context(pod::MONITOR_SPEC_VARIABLE)?;
    let group = args
        .group
        .clone()
        .with_context(|| format!("set {}", pod::MONITOR_GROUP_VARIABLE))?;
    Ok((OperatorClient::from_env()?, Options::in_pod(spec, group)))
}

async fn from_files(args: &Args) -> anyhow::Result<(Arc<dyn Control>, Options)> {
    let manifests = args.manifests.load_rules()?;
    let mut options = Options::from_manifests(&manifests)?;
    options.group = args.group.clone().unwrap_or(options.group);
    options.credentials = args.kafka.credentials.clone();
    let spec = &mut options.spec;
    if !args.topics.is_empty() {
        spec.topics = args.topics.clone();
    }
    ensure!(
        !spec.topics.is_empty(),
        "say what to read, with --topic or a TopicMonitor in -f"
    );
    spec.violations_topic = args
        .violations_topic
        .clone()
        .or(spec.violations_topic.take());
    spec.start_from = args.start_from.unwrap_or(spec.start_from);

    let mut direct = args.kafka.direct(manifests)?;
    direct.keyring = args.keyring.keyring.clone();
    let direct = Direct::start(direct).await?;
    let policy = direct.policies().borrow().clone();
    let has_brokers = policy
        .iter()
        .flat_map(|it| &it.connections)
        .any(|it| !it.bootstrap.is_empty());
    ensure!(
        has_brokers,
        "name the brokers, with --bootstrap or a KafkaConnection in -f"
    );
    direct.follow_files(&args.manifests.files);
    Ok((direct, options))
}
