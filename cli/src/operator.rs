use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Context;
use topicveil_operator::{Options, Settings};
use topicveil_telemetry as telemetry;

/// Run the webhooks, the controllers and the control API. The Helm chart starts this
#[derive(clap::Args)]
pub struct Args {
    /// The name of the Service, the Lease and the webhook configurations
    #[arg(long, default_value = "topicveil")]
    name: String,

    /// The image for sidecars and monitors
    #[arg(long)]
    image: String,

    /// The imagePullPolicy of sidecars and monitors
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: Option<String>,

    /// An imagePullSecret for sidecars and monitors, in their own namespace. May be repeated
    #[arg(long = "image-pull-secret", value_name = "SECRET")]
    image_pull_secrets: Vec<String>,

    /// The chart's values for injection and enforcement
    #[arg(
        long,
        value_name = "JSON",
        env = "TOPICVEIL_INJECTION",
        default_value = "{}",
        hide_env_values = true
    )]
    injection: String,

    /// The data service's service account, in the operator's namespace. It may ask on behalf of its callers
    #[arg(long, value_name = "NAME")]
    data_service_account: Option<String>,

    /// The address of the HTTPS server
    #[arg(long, value_name = "ADDRESS", default_value = "[::]:8443")]
    listen: SocketAddr,

    /// The port of /metrics, /ready and /live
    #[arg(long, value_name = "PORT", default_value_t = topicveil_rules::pod::ADMIN_PORT)]
    admin_port: u16,

    /// How often counts of records go to the audit
    #[arg(long, value_name = "PERIOD", env = "TOPICVEIL_AUDIT_INTERVAL", default_value = "60s", value_parser = topicveil_rules::parse_period)]
    audit_interval: std::time::Duration,

    /// How often each KMS is asked whether it has rotated its key, and still opens ours
    #[arg(long, value_name = "PERIOD", env = "TOPICVEIL_KMS_CHECK_INTERVAL", default_value = "60s", value_parser = topicveil_rules::parse_period)]
    kms_check_interval: std::time::Duration,

    /// The operator's own namespace
    #[arg(long, env = "POD_NAMESPACE")]
    namespace: String,

    /// The name of this replica's pod
    #[arg(long, env = "POD_NAME")]
    pod_name: String,

    /// The UID of this replica's pod
    #[arg(long, env = "POD_UID")]
    pod_uid: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let _telemetry = telemetry::init("operator");
    let injection = serde_json::from_str(&args.injection).context("--injection is not valid")?;
    let environment = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let settings = Settings {
        namespace: args.namespace,
        name: args.name,
        pod_name: args.pod_name,
        image: args.image,
        image_pull_policy: args.image_pull_policy,
        image_pull_secrets: args.image_pull_secrets,
        telemetry: Settings::shared_telemetry(environment),
        data_service_account: args.data_service_account,
    };
    topicveil_operator::run(Options {
        settings,
        injection,
        pod_uid: args.pod_uid,
        listen: args.listen,
        admin_port: args.admin_port,
        audit_interval: args.audit_interval,
        kms_check_interval: args.kms_check_interval,
    })
    .await?;
    Ok(ExitCode::SUCCESS)
}
