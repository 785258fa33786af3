mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use topicveil_api::Workload;
use topicveil_backends::DirectOptions;
use topicveil_explain::{RecordSchema, Sample, Simulation, explain, read_record};
use topicveil_rules::check_topic_name;
use topicveil_telemetry as telemetry;

pub use self::text::line;
use crate::options::{KafkaOptions, label, workload};
use crate::source::{Keys, SourceOptions};

/// Say which rules and grants apply to a topic, and what becomes of a record
///
/// It reads no key and no topic: a record is encrypted with keys that end with the command.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  topicveil explain --topic hr.employees
  topicveil explain --topic hr.employees --workload hr/payroll --purpose salary
  topicveil explain --topic hr.employees -n hr --user ann@example.com --group payroll
  topicveil explain -f policy.yaml --topic orders --workload shop/web '{"card": "4111111111111111"}'
  topicveil explain -f policy.yaml --topic orders --writer shop/web --workload bank/billing \
      --schema order.avsc order.json"#)]
pub struct Args {
    /// The record's value: JSON text, a file, or `-` for standard input
    record: Option<String>,
    /// The topic
    #[arg(long)]
    topic: String,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
    /// A person who reads through the data service. Give the source's namespace with -n
    #[arg(long, value_name = "NAME", conflicts_with = "workload")]
    user: Option<String>,
    /// One of that person's groups. May be repeated
    #[arg(long, value_name = "NAME", requires = "user")]
    group: Vec<String>,
    #[command(flatten)]
    sample: SampleOptions,
    #[command(flatten)]
    source: SourceOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The record")]
struct SampleOptions {
    /// Its key, as text or JSON. With no RECORD, it is a tombstone
    #[arg(long, value_name = "TEXT")]
    key: Option<String>,
    /// One of its headers. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    header: Vec<(String, String)>,
    /// Encode its JSON with this: *.avsc, a JSON Schema as *.json, or DESCRIPTORS#package.Message
    #[arg(long, value_name = "FILE", requires = "record")]
    schema: Option<String>,
    /// Likewise for its key
    #[arg(long, value_name = "FILE", requires = "key")]
    key_schema: Option<String>,
    /// The workload that writes it [default: the one that reads it, which is --workload]
    #[arg(long, value_name = "NAMESPACE/ACCOUNT", value_parser = workload)]
    writer: Option<Workload>,
    /// The topic is compacted, so what would be quarantined is blocked
    #[arg(long)]
    compacted: bool,
    /// The schema registry, for a file that holds a record as a serializer wrote it
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// The registry's `username` and `password`, or `token`, laid out as a mounted Secret
    #[arg(long, value_name = "FOLDER")]
    registry_credentials: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    #[value(alias = "table")]
    Text,
    Json,
}

impl SampleOptions {
    fn sample(&self, record: Option<&str>) -> Result<Option<Sample>> {
        if record.is_none() && self.key.is_none() {
            ensure!(
                self.header.is_empty() && self.writer.is_none(),
                "--header and --writer are about a record: give one"
            );
            return Ok(None);
        }
        let load = |name: &Option<String>| {
            let load = |it: &String| RecordSchema::load(Path::new(""), it);
            name.as_ref().map(load).transpose()
        };
        let mut sample = Sample::default();
        if let Some(key) = &self.key {
            sample.set_key(key.clone().into(), load(&self.key_schema)?)?;
        }
        if let Some(record) = record {
            sample.set_value(read_record(record)?, load(&self.schema)?)?;
        }
        for (name, value) in &self.header {
            sample.add_header(name, Some(value.clone().into()));
        }
        Ok(Some(sample))
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    // What a sidecar would warn of is part of the answer.
    telemetry::init_plain(tracing::Level::ERROR);
    check_topic_name("--topic", &args.topic)?;
    let sample = args.sample.sample(args.record.as_deref())?;
    let kafka = KafkaOptions {
        registry: args.sample.registry,
        registry_credentials: args.sample.registry_credentials,
        ..KafkaOptions::default()
    };
    let keys = Keys::Throwaway(args.sample.writer.as_slice());
    let mut source = args.source.load(keys, &kafka).await?;
    if let Some(user) = args.user {
        let person = Workload::person(user, args.group);
        source.direct.workload = Some(person.map_err(|problem| anyhow!("--user: {problem}"))?);
    }
    ensure!(
        source.direct.workload.is_some() || source.direct.purpose.is_none(),
        "a purpose is a workload's: give --workload too, or --user"
    );
    let mut explanation = explain(&source.direct, &args.topic);
    explanation.notes.extend(source.warnings);
    if let Some(sample) = &sample {
        let simulation = Simulation {
            topic: &args.topic,
            is_compacted: args.sample.compacted,
            sample,
        };
        let mut writer = source.direct.clone();
        if let Some(workload) = args.sample.writer {
            writer = as_writer(writer, workload);
            let others = explain(&writer, &args.topic).rule_sets.into_iter();
            let lines = others.map(|it| text::writer_note(&it));
            explanation.notes.extend(lines.flatten());
        }
        let stored = simulation.write(&writer).await?;
        explanation.read = simulation.read(&stored, &source.direct).await?;
        explanation.stored = Some(stored);
    }
    match args.output {
        Output::Text => write!(io::stdout(), "{}", text::render(&explanation))?,
        Output::Json => writeln!(io::stdout(), "{:#}", serde_json::json!(explanation))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The flags' purpose and labels are the reader's.
fn as_writer(mut options: DirectOptions, writer: Workload) -> DirectOptions {
    if options.workload.as_ref() != Some(&writer) {
        if options.selected_namespace() != Some(&writer.namespace) {
            options.namespace_labels.clear();
        }
        (options.purpose, options.labels) = Default::default();
        (options.workload, options.namespace) = (Some(writer), None);
    }
    options
}
