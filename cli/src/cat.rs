use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use topicveil_api::Counts;
use topicveil_backends::DirectOptions;
use topicveil_files::{OutputFormat, Summary, Task};
use topicveil_rules::Direction;
use topicveil_server::ReadRequest;
use topicveil_telemetry as telemetry;

use crate::cat_server::ServerOptions;
use crate::file_options::{FormatOptions, StrictOption, conclude, filter, rules};
use crate::options::{KeyringOptions, ManifestOptions, WorkloadOptions};

/// Decrypt files and apply fetch rules: records on stdout, findings on stderr
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  topicveil cat --keyring keys.json encrypted.jsonl
  topicveil cat --keyring keys.json --columns id,email --where 'record.id > 100' -o csv lake/
  topicveil cat -f policy.yaml --keyring keys.json --topic hr.employees \
      --workload hr/payroll --purpose salary export.parquet
  topicveil cat --server https://topicveil.example --purpose incident --since 30m hr.employees"#)]
pub struct Args {
    /// Files, folders, URLs of s3://, gs://, az:// or hdfs://, or `-` for standard input. With
    /// --server, one of its sources
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// Treat the records as this topic's. Without it, every rule applies whatever its `topics`
    #[arg(long)]
    topic: Option<String>,
    /// The output format [default: the input's own, and jsonl for Avro and Parquet]
    #[arg(short, long, value_enum)]
    output: Option<Output>,
    /// Write only these top-level fields, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
    /// Write only records for which this CEL condition holds. It sees what the reader sees
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Write each file below this folder, under its own name and in its own format
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["output", "columns"])]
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
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Jsonl,
    Csv,
    /// An Arrow IPC stream
    Arrow,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    let filter = filter(args.condition.as_deref())?.map(Arc::new);
    let format = args.output.map(|output| match output {
        Output::Jsonl => OutputFormat::JsonLines,
        Output::Csv => OutputFormat::Csv,
        Output::Arrow => OutputFormat::Arrow,
    });
    if let Some(url) = &args.server.server {
        let request = ReadRequest {
            purpose: args.workload.purpose,
            columns: args.columns,
            condition: args.condition,
            ..ReadRequest::default()
        };
        let (format, is_strict) = (
            format.unwrap_or(OutputFormat::JsonLines),
            args.strict.strict,
        );
        return tokio::task::block_in_place(|| {
            args.server
                .cat(url, &args.inputs, request, format, is_strict)
        });
    }
    let mut direct = DirectOptions {
        manifests: args.manifests.load()?,
        keyring: args.keyring.existing()?,
        any_field: args.workload.workload.is_none(),
        ..Default::default()
    };
    args.workload.apply(&mut direct);
    let is_anonymous_holder = direct.keyring.is_some() && direct.workload.is_none();
    let (inspector, topic) = rules(direct, args.topic.as_deref(), false).await?;
    if topic.is_denied() {
        topic.count(Counts::default());
        inspector.flush().await;
        bail!(
            "an AccessPolicy denies these records to this reader: check --workload and --purpose against its grants"
        );
    }
    let files = args.format.find(&args.inputs, &topic)?;
    files.refuse_tables()?;
    files.table_warnings().for_each(|it| files.warn(it));
    if is_anonymous_holder && inspector.policies().borrow().grants.is_empty() {
        files.warn(
            "nothing is decrypted: -f holds an AccessPolicy, so name a --workload that it grants",
        );
    }
    let task = Task::Reveal(topic.clone(), filter);
    let summary = tokio::task::block_in_place(|| match &args.to {
        Some(folder) => files.write_below(&task, folder),
        None => files.write_converted(&task, format, &args.columns, &mut io::stdout()),
    });
    inspector.flush().await;
    if let Ok(Summary {
        undecided: count @ 1..,
        ..
    }) = summary
    {
        files.warn(format!("--where could not be evaluated on {count} records, which are left out: a field is null, absent, encrypted or of another type"));
    }
    let unseen: Vec<_> = topic.rules().unseen(Direction::Fetch).collect();
    let has_records = summary.as_ref().is_ok_and(|summary| summary.records > 0);
    if has_records && (args.columns.is_empty() || args.strict.strict) {
        for rule in &unseen {
            files.warn(format!("no record has the path of rule {rule}"));
        }
    }
    conclude(&files, summary, &args.strict, unseen.len())
}
