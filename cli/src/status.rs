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
  topicveil status --strict

Exit status: 0 every pod that should have a sidecar has one; 1 some pod has none; 2 error.
With --strict: 0 no warning; 1 some warning; 2 error; 3 no warning, but something was not checked.")]
pub struct Args {
    /// Show one namespace's workloads and rules, for which that namespace's `view` role is enough [default: all]
    #[arg(short, long)]
    namespace: Option<String>,

    /// Show every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    /// Fail on any warning, and if anything could not be checked
    #[arg(long)]
    strict: bool,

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
    Ok(ExitCode::from(match args.strict {
        true if overview.has_warnings() => 1,
        true if !overview.is_complete() => 3,
        _ => u8::from(overview.has_unprotected_pods()),
    }))
}
