use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use topicveil_backends::DirectOptions;
use topicveil_files::Task;
use topicveil_rules::Direction;
use topicveil_telemetry as telemetry;

use crate::file_options::{FormatOptions, StrictOption, asks_operator, conclude, rules};
use crate::options::{KeyringOptions, ManifestOptions, WorkloadOptions};

/// Apply produce rules to files: protected records on stdout, findings on stderr
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil protect -f rules.yaml customers.csv > masked.csv
  topicveil protect -f rules.yaml --keyring keys.json --to protected/ exports/
  export-customers | topicveil protect -f rules.yaml - > masked.jsonl

Exit status: 0 nothing matched; 1 something was found, changed or left out; 2 error, and the
output is incomplete. With --strict: 0 all was done; 2 anything else.")]
pub struct Args {
    /// Files, folders, URLs of s3://, gs://, az:// or hdfs://, or `-` for standard input
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// Treat the records as this topic's. Without it, every rule applies whatever its `topics`
    #[arg(long)]
    topic: Option<String>,
    /// Write each file below this folder, under its own name
    #[arg(long, value_name = "FOLDER")]
    to: Option<PathBuf>,
    #[command(flatten)]
    strict: StrictOption,
    #[command(flatten)]
    manifests: ManifestOptions,
    #[command(flatten)]
    keyring: KeyringOptions,
    #[command(flatten)]
    format: FormatOptions,
    #[command(flatten)]
    workload: WorkloadOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    let mut direct = DirectOptions {
        keyring: args.keyring.keyring,
        ..Default::default()
    };
    args.workload.apply(&mut direct);
    if !args.manifests.files.is_empty() || !asks_operator(&direct) {
        direct.manifests = args.manifests.load_rules()?;
    }
    let (inspector, topic) = rules(direct, args.topic.as_deref(), true).await?;
    ensure!(
        topic.inspects_produce(),
        "no rule applies, so nothing would be protected: check --topic against the rules' `topics`, --workload against their namespaces, and their `direction`"
    );

    let (files, task) = (
        args.format.find(&args.inputs, &topic)?,
        Task::Protect(topic.clone()),
    );
    let summary = tokio::task::block_in_place(|| match &args.to {
        Some(folder) => files.write_below(&task, folder),
        None => files.write_joined(&task, &mut io::stdout()),
    });
    inspector.flush().await;
    let unseen: Vec<_> = topic.rules().unseen(Direction::Produce).collect();
    if summary.as_ref().is_ok_and(|summary| summary.records > 0) {
        for rule in &unseen {
            files.warn(format!("no record has the path of rule {rule}"));
        }
    }
    conclude(&files, summary, &args.strict, unseen.len())
}
