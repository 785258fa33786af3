use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::ValueHint;
use serde_json::json;
use topicveil_backends::Direct;
use topicveil_detect::Detectors;
use topicveil_files::{FileSet, FileSetError, OpenFile};
use topicveil_monitor::discovery::{self, Inventory, RuleScope, Sampler, Spread};
use topicveil_rules::{DEFAULT_CONNECTION, Detector};
use topicveil_runtime::{Inspector, TopicPolicy};
use topicveil_telemetry as telemetry;

use crate::file_options::{FormatOptions, omissions};
use crate::options::{KafkaOptions, ManifestOptions};

/// Show which fields of topics or files hold PII, and never a value
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil scan customers.jsonl
  topicveil scan --bootstrap kafka:9092 --registry http://registry:8081 --topic 'shop.*'
  topicveil scan --bootstrap kafka:9092 --topic orders --suggest=cluster > rules.yaml

With -f, PROTECTED says whether the stored values are, and NEW WRITES whether those rules cover the
field. --suggest leaves covered fields out. A rule does not change what is already stored.

Exit status: 0 no PII was found in clear; 1 some was found, or some records could not be read; 2 error.")]
pub struct Args {
    /// Files, folders, URLs of s3://, gs://, az:// or hdfs://, or `-` for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "bootstrap")]
    inputs: Vec<PathBuf>,

    /// Topics to sample, as names or globs separated by commas. With files, the topic they came from
    #[arg(long = "topic", value_name = "TOPICS", value_delimiter = ',')]
    topics: Vec<String>,

    /// How many records to read of each topic, or `all`. They are spread over its whole history,
    /// and always include each partition's oldest and newest [default: 1000]
    #[arg(long, value_name = "RECORDS", value_parser = sample_size)]
    sample: Option<u64>,

    /// Print a rule with an action that suits each field. The table goes to stderr
    #[arg(long, value_name = "SCOPE", num_args = 0..=1, require_equals = true, default_missing_value = "namespace")]
    suggest: Option<Scope>,

    /// What to look for, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = crate::detect::detector())]
    detectors: Vec<Detector>,

    /// The output format
    #[arg(
        short,
        long,
        value_enum,
        default_value = "table",
        conflicts_with = "suggest"
    )]
    output: Output,

    #[command(flatten)]
    manifests: ManifestOptions,

    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    format: FormatOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Scope {
    /// A PiiRule, for the writers in the namespace that it is applied to. The default
    Namespace,
    /// A ClusterPiiRule, for the writers in every namespace
    Cluster,
}

const DEFAULT_SAMPLE: u64 = 1000;
const ALL: u64 = u64::MAX;

fn sample_size(text: &str) -> Result<u64, &'static str> {
    match text.parse() {
        Ok(records @ 1..) => Ok(records),
        _ if text == "all" => Ok(ALL),
        _ => Err("give a number of records from 1 up, or `all`"),
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    ensure!(
        !args.inputs.is_empty() || !args.topics.is_empty(),
        "name a FILE, or topics with --bootstrap and --topic ('*' is every topic)"
    );
    ensure!(
        args.suggest != Some(Scope::Cluster) || !args.topics.is_empty(),
        "say with --topic which topic the files came from, or the ClusterPiiRule would cover all"
    );
    ensure!(
        args.inputs.is_empty() || args.sample.is_none_or(|it| it == ALL),
        "files are always read whole: leave out --sample"
    );
    let manifests = args.manifests.load()?;
    let with_rules = manifests
        .documents
        .iter()
        .any(|document| document.resource.rule_set().is_some());
    let inspector = Inspector::start(Direct::start(args.kafka.direct(manifests)?).await?).await;
    let rules = match &args.topics[..] {
        [topic] if !args.inputs.is_empty() => inspector.topic(DEFAULT_CONNECTION, topic),
        [_, _, ..] if !args.inputs.is_empty() => bail!("with files, give --topic at most once"),
        _ => inspector.without_topic(),
    };
    let files = args.format.find(&args.inputs, &rules)?;
    let (mut left_out, mut inventories, mut ending) = (0, Vec::new(), Ok(()));
    let (heading, list) = if args.inputs.is_empty() {
        inventories = tokio::task::block_in_place(|| args.scan_topics(&inspector, &mut left_out))?;
        ("TOPIC", "topics")
    } else {
        ending = tokio::task::block_in_place(|| args.scan_files(&rules, &files, &mut inventories));
        ("FILE", "files")
    };

    let (is_incomplete, mut report) = (files.is_incomplete, omissions(&files));
    drop(files);
    let is_unsafe =
        |inventory: &Inventory| inventory.has_unprotected() || inventory.blind_spot().is_some();
    let has_failed = is_incomplete || inventories.iter().any(is_unsafe);

    let table = discovery::table(heading, &inventories, with_rules);
    if let Some(scope) = args.suggest {
        write!(io::stderr(), "{table}")?;
        let scope = match scope {
            Scope::Namespace => RuleScope::Namespace,
            Scope::Cluster => RuleScope::Cluster,
        };
        let rules = discovery::suggest_for(scope, &inventories, |it| args.topic_of(it));
        write!(io::stdout(), "{rules}")?;
        if rules.lines().any(|line| line.trim() == "action: mask") {
            writeln!(
                io::stderr(),
                "warning: the rule masks some fields, which cannot be undone: its comments say how to encrypt them instead"
            )?;
        }
        if scope == RuleScope::Namespace && !rules.is_empty() && !args.topics.is_empty() {
            writeln!(
                io::stderr(),
                "note: a PiiRule covers only the writers in its own namespace: --suggest=cluster prints a ClusterPiiRule, which covers all"
            )?;
        }
    } else if args.output == Output::Json {
        report["clean"] = (!has_failed && ending.is_ok()).into();
        report["offsetsNotSampled"] = left_out.into();
        (report["topics"], report["files"]) = (json!([]), json!([]));
        report[list] = discovery::to_json(&inventories, with_rules);
        writeln!(io::stdout(), "{report:#}")?;
    } else {
        write!(io::stdout(), "{table}")?;
    }
    if table.is_empty() && ending.is_ok() {
        let records: u64 = inventories
            .iter()
            .map(|inventory| inventory.records - inventory.unreadable)
            .sum();
        writeln!(
            io::stderr(),
            "no PII was found in {records} readable records"
        )?;
    }
    for inventory in &inventories {
        args.warn_about(inventory)?;
    }
    ending?;
    if !has_failed && left_out > 0 {
        writeln!(
            io::stderr(),
            "warning: {left_out} offsets were not sampled, and may hold plaintext: `--sample all` reads every record"
        )?;
    }
    Ok(crate::exit_code(has_failed))
}

impl Args {
    fn inventory(&self, source: &str) -> Inventory {
        let chosen = if self.detectors.is_empty() {
            Detector::ALL
        } else {
            &self.detectors
        };
        Inventory::new(source, Detectors::new(chosen))
    }

    fn topic_of(&self, inventory: &Inventory) -> Option<String> {
        if self.inputs.is_empty() {
            Some(inventory.source.clone())
        } else {
            self.topics.first().cloned()
        }
    }

    fn warn_about(&self, inventory: &Inventory) -> io::Result<()> {
        let Inventory {
            source,
            records,
            unreadable,
            ..
        } = inventory;
        if let Some(reason) = inventory.blind_spot() {
            writeln!(
                io::stderr(),
                "warning: {source}: {reason} ({unreadable} unreadable of {records})"
            )?;
        }
        if inventory.has_plaintext_despite_rules() {
            let cure = match self.inputs.is_empty() {
                true => "`topicveil migrate` rewrites them",
                false => "`topicveil protect` writes a protected copy",
            };
            writeln!(
                io::stderr(),
                "warning: {source}: the rules cover new writes, and these records are stored in clear: {cure}, and `topicveil verify` checks the result"
            )?;
        }
        if self.suggest.is_some() && inventory.has_unprotected_keys() {
            let advice =
                "the rule only reports PII in record keys; its comment says how to encrypt them";
            writeln!(io::stderr(), "warning: {source}: {advice}")?;
        }
        Ok(())
    }

    /// Adds to `left_out` the offsets that are in no sample.
    fn scan_topics(
        &self,
        inspector: &Arc<Inspector>,
        left_out: &mut u64,
    ) -> anyhow::Result<Vec<Inventory>> {
        let sample = self.sample.unwrap_or(DEFAULT_SAMPLE);
        let sampler = match sample {
            ALL => self.kafka.sampler(inspector),
            _ => (self.kafka).sampler_by(inspector, Sampler::connect_for_stretches),
        }?;
        let topics = sampler.topics_named(&self.topics)?;
        let mut samples = Vec::new();
        for stored in sampler.choose_all(&topics, u64::MAX) {
            samples.push(stored?.spread(sample));
        }

        let bar = crate::progress::bar(
            samples.iter().map(Spread::records).sum(),
            "{pos}/{len} records",
        );
        let advance = &mut |records| {
            bar.inc(records);
            ControlFlow::Continue(())
        };
        let mut inventories: Vec<_> = topics.keys().map(|it| self.inventory(it)).collect();
        let mut outcome = Ok(());
        sampler.read_spreads(
            samples.iter_mut().zip(&mut inventories),
            &|topic| inspector.topic(DEFAULT_CONNECTION, topic),
            advance,
            &mut |_, error| {
                outcome = Err(error);
                ControlFlow::Break(())
            },
        );
        outcome?;
        *left_out += samples.iter().map(Spread::offsets_not_read).sum::<u64>();
        Ok(inventories)
    }

    fn scan_files(
        &self,
        rules: &TopicPolicy,
        files: &FileSet,
        inventories: &mut Vec<Inventory>,
    ) -> Result<(), FileSetError> {
        files.table_warnings().for_each(|it| files.warn(it));
        let scan = |open: OpenFile| {
            let mut inventory = self.inventory(open.input.name());
            let summary = open.survey(rules, &mut |record, leaf| {
                inventory.records = record;
                inventory.add(leaf);
            })?;
            if summary.malformed > 0 {
                inventory.add_unreadable("see above");
            }
            (inventory.records, inventory.unreadable) = (summary.records, summary.malformed);
            Ok::<_, FileSetError>(inventory)
        };
        for folder in files.open_empty_partitions() {
            inventories.extend(Some(scan(folder)?).filter(Inventory::has_unprotected));
        }
        files.each(|file| scan(files.open(file)?).map(|it| inventories.push(it)))
    }
}
