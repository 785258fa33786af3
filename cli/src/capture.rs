use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use topicveil_api::OperatorClient;
use topicveil_rules::pod;
use topicveil_sidecar::pod::{install_redirect, wait_for_ports};
use topicveil_telemetry as telemetry;

/// Redirect a pod's Kafka ports to its sidecar. The webhook adds this container
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {
    /// The sidecar's group. Never 0, which most images have
    #[arg(long, env = pod::SIDECAR_GROUP_VARIABLE, value_parser = clap::value_parser!(u32).range(1..))]
    sidecar_group: u32,

    /// The ports to redirect, separated by commas [default: those of the connections]
    #[arg(long, env = pod::PORTS_VARIABLE, value_delimiter = ',')]
    ports: Vec<u16>,

    /// The KafkaConnections that the pod uses, separated by commas
    #[arg(long, env = pod::CONNECTIONS_VARIABLE, value_delimiter = ',')]
    connections: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let _telemetry = telemetry::init("capture");
    let mut ports: BTreeSet<u16> = args.ports.into_iter().collect();
    if ports.is_empty() {
        let operator = OperatorClient::from_env()?;
        ports = tokio::select! {
            ports = wait_for_ports(&*operator, &args.connections) => ports,
            () = telemetry::shutdown_signal() => bail!("stopped before any port was redirected"),
        };
    }
    ensure!(!ports.is_empty(), "set {}", pod::CONNECTIONS_VARIABLE);
    install_redirect(&ports, args.sidecar_group)?;
    tracing::info!(?ports, "these ports are redirected to the sidecar");
    Ok(ExitCode::SUCCESS)
}
