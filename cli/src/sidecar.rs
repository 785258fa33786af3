use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokio::sync::watch;
use topicveil_api::OperatorClient;
use topicveil_rules::pod::{self, Capture};
use topicveil_runtime::Inspector;
use topicveil_sidecar::pod::{Sidecar, SidecarOptions, health};
use topicveil_telemetry as telemetry;

/// The binary that does nothing else.
pub const PROGRAM: &str = "topicveil-sidecar";

/// Run as a pod's sidecar. The webhook adds this container and sets its environment
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, hide = true, env = pod::CONNECTIONS_VARIABLE, value_delimiter = ',')]
    connections: Vec<String>,

    #[arg(long, hide = true, env = pod::CAPTURE_VARIABLE, default_value = "redirect", value_parser = capture())]
    capture: Capture,

    #[arg(long, hide = true, env = pod::HOSTS_FILE_VARIABLE)]
    hosts_file: Option<PathBuf>,

    #[arg(long, hide = true, env = pod::MAX_BATCH_SIZE_VARIABLE, value_parser = pod::max_batch_size)]
    max_batch_size: Option<usize>,

    /// Ask the running sidecar, for the kubelet.
    #[arg(long, hide = true, value_parser = ["ready", "live"])]
    probe: Option<String>,
}

fn capture() -> impl TypedValueParser<Value = Capture> {
    PossibleValuesParser::new(["redirect", "loopback"]).map(|name| {
        if name == "loopback" {
            Capture::Loopback
        } else {
            Capture::Redirect
        }
    })
}

pub async fn run(
    Args {
        connections,
        capture,
        hosts_file,
        max_batch_size,
        probe,
    }: Args,
) -> anyhow::Result<ExitCode> {
    if let Some(check) = probe {
        let passes = health::passes(&check).await;
        let passes = passes.context("the sidecar does not answer")?;
        anyhow::ensure!(passes, "the sidecar is not {check}: its log says why");
        return Ok(ExitCode::SUCCESS);
    }
    let _telemetry = telemetry::init("sidecar");
    let mut stop = std::pin::pin!(telemetry::shutdown_signal());
    let operator = OperatorClient::from_env()?;
    anyhow::ensure!(!connections.is_empty(), "set {}", pod::CONNECTIONS_VARIABLE);
    let (ready, readiness) = watch::channel(false);
    telemetry::serve_admin((Ipv6Addr::UNSPECIFIED, pod::ADMIN_PORT).into(), readiness).await?;
    let inspector = tokio::select! {
        inspector = Inspector::start(operator) => inspector,
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    let options = SidecarOptions {
        connections,
        capture,
        hosts_file,
        max_batch_size: max_batch_size.unwrap_or(pod::DEFAULT_MAX_BATCH_SIZE),
    };
    let sidecar = Sidecar::start(inspector, options, ready.clone())
        .with_context(|| format!("cannot listen on port {}", pod::REDIRECT_PORT))?;
    stop.await;
    sidecar.drain().await;
    Ok(ExitCode::SUCCESS)
}
