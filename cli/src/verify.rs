use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use jiff::Timestamp;
use topicveil_api::Credentials;
use topicveil_files::{FileError, OpenFile};
use topicveil_monitor::verify::{Scope, Source, TopicVerifier, Verdict, Verification};
use topicveil_rules::{DEFAULT_CONNECTION, Detector};
use topicveil_runtime::{Inspector, TopicPolicy};
use topicveil_telemetry as telemetry;

use crate::file_options::FormatOptions;
use crate::options::{KafkaOptions, KeyringOptions};
use crate::source::{Keys, SourceOptions};

/// Read every record of topics or files, and count what is in clear or unread
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil verify -f rules.yaml lake/
  topicveil verify -f rules.yaml --bootstrap kafka:9092 --topic 'shop.*'
  topicveil verify --topic orders --discover -o html > proof.html

Nothing is decrypted, and no value is printed.

Exit status: 0 nothing is in clear or unread; 1 something is; 2 error.")]
pub struct Args {
    /// Files, folders, URLs of s3://, gs://, az:// or hdfs://, or `-` for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "bootstrap")]
    inputs: Vec<PathBuf>,

    /// Topics to read, as names or globs separated by commas. With files, the topic they came from
    #[arg(long = "topic", value_name = "TOPICS", value_delimiter = ',')]
    topics: Vec<String>,

    /// Also run the detectors, on values that no rule names
    #[arg(long)]
    discover: bool,

    /// What --discover looks for, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = crate::detect::detector(), requires = "discover")]
    detectors: Vec<Detector>,

    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Output,

    #[command(flatten)]
    keyring: KeyringOptions,
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    format: FormatOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Html,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    ensure!(
        !args.inputs.is_empty() || !args.topics.is_empty(),
        "name a FILE, or topics with --topic ('*' is every topic)"
    );
    let started = Timestamp::now();
    let keys = Keys::Recognise(&args.keyring);
    let source = args.source.load(keys, &args.kafka).await?;
    let inspector = source.start(None).await?;
    let namespace = source.direct.selected_namespace();
    let view = namespace.map(|it| format!(", as they apply in the namespace {it}"));
    let scope = Scope {
        rules_from: source.origin.clone() + &view.unwrap_or_default(),
        detectors: args.detectors(),
        knows_keys: !source.recognises_any_generation,
        ..Scope::default()
    };
    let mut verification = tokio::task::block_in_place(|| args.verify(&inspector, started, scope))?;

    for warning in &verification.warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    // These were logged as they arose, and the report must carry them too.
    verification.warnings.extend(source.warnings);
    let text = match args.output {
        Output::Table => verification.to_string(),
        Output::Json => serde_json::to_string_pretty(&verification)? + "\n",
        Output::Html => verification.to_html(),
    };
    // A reader that leaves early, as `head` does, must not turn a finding into success.
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    if let Some(advice) = verification.advice() {
        writeln!(io::stderr(), "{advice}")?;
    }
    Ok(ExitCode::from(match verification.result {
        Verdict::Clean => 0,
        Verdict::Unread | Verdict::Plaintext => 1,
        Verdict::Incomplete => 2,
    }))
}

impl Args {
    fn detectors(&self) -> Vec<Detector> {
        match self.discover && self.detectors.is_empty() {
            true => Detector::ALL.to_vec(),
            false => self.detectors.clone(),
        }
    }

    fn verify(
        &self,
        inspector: &Arc<Inspector>,
        started: Timestamp,
        mut scope: Scope,
    ) -> Result<Verification> {
        if !self.inputs.is_empty() {
            let (topic, rules) = match &self.topics[..] {
                [] => (None, inspector.without_topic()),
                [topic] => (
                    Some(topic.as_str()),
                    inspector.topic(DEFAULT_CONNECTION, topic),
                ),
                _ => anyhow::bail!("with files, give --topic at most once"),
            };
            let files = self.verify_files(&rules, &scope.detectors)?;
            return Ok(Verification::of_files(
                inspector, started, scope, topic, files,
            ));
        }
        let connection = inspector.connection(DEFAULT_CONNECTION);
        let connection = (connection.filter(|it| !it.bootstrap.is_empty()))
            .context("name the brokers with --bootstrap, or a FILE to read")?;
        let credentials = self
            .kafka
            .credentials
            .as_deref()
            .map(Credentials::from_folder);
        let verifier = TopicVerifier {
            inspector,
            connection: &connection,
            credentials: &credentials.transpose()?.unwrap_or_default(),
            credentials_folder: self.kafka.credentials.as_deref(),
            detectors: &scope.detectors,
        };
        let bar = crate::progress::bar(0, "{pos}/{len} offsets, {eta} left");
        let topics = verifier.verify(&self.topics, &mut |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        })?;
        scope.brokers.clone_from(&connection.bootstrap);
        Ok(Verification::of_topics(inspector, started, scope, topics))
    }

    fn verify_files(&self, rules: &TopicPolicy, detectors: &[Detector]) -> Result<Vec<Source>> {
        let set = self.format.find(&self.inputs, rules)?;
        ensure!(
            !set.files.is_empty() || set.skipped().next().is_some(),
            "there is no file to verify: check the path"
        );
        let verify = |name: &str, open: Result<OpenFile, FileError>| match open
            .and_then(|it| it.verify(rules, detectors))
        {
            Ok((counts, skipped)) => Source {
                last_plaintext_record: counts.last_plaintext,
                skipped,
                ..Source::new(name, &counts)
            },
            Err(error) => Source::failed(name, error),
        };
        let files = set.files.iter().map(|it| verify(&it.name, set.open(it)));
        let folders = set.open_empty_partitions().map(|open| {
            let name = open.input.name().to_owned();
            verify(&name, Ok(open))
        });
        let folders = folders.filter(|it| it.counts.plaintext > 0 || it.error.is_some());
        set.table_warnings().for_each(|it| set.warn(it));
        let passed_over = set.skipped().map(|it| Source {
            name: it.name.clone(),
            skipped: vec![format!("It was passed over: {}", it.reason)],
            ..Source::default()
        });
        Ok(files.chain(folders).chain(passed_over).collect())
    }
}
