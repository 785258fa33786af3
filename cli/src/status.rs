use std::io::{self, Write};
use std::process::ExitCode;

use topicveil_operator::status::gather;

use crate::options::ClusterOptions;

/// Show what is enforced where in a cluster, and every warning
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil status
  topicveil status -n shop -o json

Exit status: 0 every pod that should have a sidecar has one; 1 some pod has none; 2 error.")]
pub struct Args {
    /// Show one namespace's workloads and rules [default: all]
    #[arg(short, long)]
    namespace: Option<String>,

    /// Show every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Output,

    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let overview = gather(&args.cluster.into(), args.namespace.as_deref()).await?;
    match args.output {
        Output::Table => write!(io::stdout(), "{overview}")?,
        Output::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&overview)?)?,
    }
    Ok(u8::from(overview.has_unprotected_pods()).into())
}
