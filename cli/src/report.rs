use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use topicveil_backends::Direct;
use topicveil_files::{Input, JsonLines};
use topicveil_monitor::discovery::Sample;
use topicveil_monitor::lineage::{Lineage, event_topics, whole_topics};
use topicveil_rules::{DEFAULT_CONNECTION, parse_period};
use topicveil_runtime::Inspector;
use topicveil_telemetry as telemetry;

use crate::options::{KafkaOptions, ManifestOptions};
use crate::progress;

/// Show from the events which fields hold what PII, and who writes, reads and decrypts them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil report -f connection.yaml --since 30d
  topicveil report --bootstrap kafka:9092 --topic violations,audit -o html > lineage.html

It reads no stored record: `topicveil verify` does.

Exit status: 0 no plaintext was reported; 1 some was; 2 error. Unread records are listed, and do
not change it.")]
pub struct Args {
    /// Events as JSON Lines, such as the operator's log, or `-` for standard input
    #[arg(value_name = "FILE", conflicts_with = "topics")]
    inputs: Vec<PathBuf>,
    /// The event topics, separated by commas [default: those of the KafkaConnection and TopicMonitors in -f]
    #[arg(long = "topic", value_name = "TOPICS", value_delimiter = ',')]
    topics: Vec<String>,
    /// Leave out events older than this, such as 30d
    #[arg(long, value_name = "PERIOD", value_parser = parse_period)]
    since: Option<Duration>,
    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Output,
    #[command(flatten)]
    manifests: ManifestOptions,
    #[command(flatten)]
    kafka: KafkaOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Openlineage,
    Html,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    let manifests = args.manifests.load()?;
    if args.topics.is_empty() {
        args.topics = event_topics(&manifests);
    }
    let inspector = Inspector::start(Direct::start(args.kafka.direct(manifests)?).await?).await;
    let since = args
        .since
        .map(|period| Timestamp::now().checked_sub(period))
        .transpose()?;
    let mut lineage = Lineage::default();
    for path in &args.inputs {
        let mut input = Input::open(path)?;
        let mut lines = JsonLines::new(&mut input);
        while let Some(line) = lines.next_line()? {
            lineage.add(line.text, since);
        }
    }
    if args.inputs.is_empty() {
        tokio::task::block_in_place(|| {
            args.read_topics(&inspector, &mut |event| lineage.add(event, since))
        })?;
    }

    let broker = inspector
        .connection(DEFAULT_CONNECTION)
        .and_then(|it| it.bootstrap.first().cloned());
    let text = match args.output {
        Output::Table => lineage.to_table(),
        Output::Json => format!("{:#}\n", lineage.to_json()),
        Output::Html => lineage.to_html(),
        Output::Openlineage => {
            let broker =
                broker.context("OpenLineage names a topic after its cluster: give --bootstrap")?;
            lineage
                .to_open_lineage(&broker)
                .iter()
                .map(|event| format!("{event}\n"))
                .collect()
        }
    };
    ensure!(
        lineage.events > 0 || lineage.skipped == 0,
        "none of the {} records is a Topicveil event: name the violations and audit topics",
        lineage.skipped
    );
    if lineage.events == 0 && !args.inputs.is_empty() {
        writeln!(
            io::stderr(),
            "warning: no events were found. If the KafkaConnection has a violationsTopic or an auditTopic, they go there and not to the log: name those with --topic"
        )?;
    }
    if lineage.skipped > 0 {
        writeln!(
            io::stderr(),
            "warning: {} records are left out: they are no events, or past the limit of 100,000 facts",
            lineage.skipped
        )?;
    }
    io::stdout().write_all(text.as_bytes())?;
    Ok(crate::exit_code(lineage.has_plaintext()))
}

impl Args {
    fn read_topics(&self, inspector: &Inspector, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        ensure!(
            !self.topics.is_empty(),
            "name the event topics with --topic, or give -f a KafkaConnection that has them"
        );
        let sampler = self.kafka.sampler(inspector)?;
        let samples = whole_topics(&sampler, &self.topics)?;
        let bar = progress::bar(
            samples.iter().map(Sample::offsets).sum(),
            "{pos}/{len} events",
        );
        let advance = &mut |offsets| {
            bar.inc(offsets);
            ControlFlow::Continue(())
        };
        Ok(samples
            .iter()
            .try_for_each(|sample| sampler.values(sample, take, advance))?)
    }
}
