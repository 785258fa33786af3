use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use topicveil_api::OperatorClient;
use topicveil_rules::pod;
use topicveil_sidecar::pod::{CaptureSetup, wait_for_connections};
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

    /// The bootstrap addresses, whose Services' target ports may need redirecting too
    #[arg(long, env = pod::BOOTSTRAP_VARIABLE, value_delimiter = ',')]
    bootstrap: Vec<String>,

    /// The KafkaConnections that the pod uses, separated by commas
    #[arg(long, env = pod::CONNECTIONS_VARIABLE, value_delimiter = ',')]
    connections: Vec<String>,
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let _telemetry = telemetry::init("capture");
    let mut ports: BTreeSet<u16> = args.ports.into_iter().collect();
    let setup = CaptureSetup::begin(args.sidecar_group)?;
    if ports.is_empty() {
        let operator = OperatorClient::from_env()?;
        let connections = tokio::select! {
            found = wait_for_connections(&*operator, &args.connections) => found,
            () = telemetry::shutdown_signal() => bail!("stopped before any port was redirected"),
        };
        for connection in connections {
            ports.extend(connection.ports);
            args.bootstrap.extend(connection.bootstrap);
        }
    }
    ensure!(!ports.is_empty(), "set {}", pod::CONNECTIONS_VARIABLE);
    let ports = setup.finish(ports, &args.bootstrap).await?;
    tracing::info!(?ports, "these ports are redirected to the sidecar");
    Ok(ExitCode::SUCCESS)
}
