use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::ValueHint;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use topicveil_control::{Direct, Inspector, telemetry};
use topicveil_crds::{DEFAULT_CONNECTION, Detector, glob_matches};
use topicveil_engine::detect::Detectors;
use topicveil_files::{Input, Notice};
use topicveil_monitor::discovery::{self, Inventory};

use crate::options::{KafkaOptions, ManifestOptions};

/// Show which fields of topics or files hold PII, and never a value
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil scan customers.jsonl
  topicveil scan --bootstrap kafka:9092 --registry http://registry:8081 --topic 'shop.*'
  topicveil scan --bootstrap kafka:9092 --topic orders --suggest > rules.yaml

With -f, a column says which fields those rules protect, and --suggest leaves them out.

Exit status: 0 no unprotected PII; 1 some was found, or some records could not be read; 2 error.")]
pub struct Args {
    /// JSON Lines, or `-` for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = ["bootstrap", "sample"])]
    inputs: Vec<PathBuf>,

    /// Topics to sample, as names or globs separated by commas. With files, the topic they came from
    #[arg(long = "topic", value_name = "TOPICS", value_delimiter = ',')]
    topics: Vec<String>,

    /// How many of each topic's newest records to read
    #[arg(long, value_name = "RECORDS", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    sample: u64,

    /// Print a PiiRule that encrypts what was found. The table goes to stderr
    #[arg(long)]
    suggest: bool,

    /// What to look for, separated by commas. By default, everything
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = crate::detect::detector())]
    detectors: Vec<Detector>,

    #[command(flatten)]
    manifests: ManifestOptions,

    #[command(flatten)]
    kafka: KafkaOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    ensure!(
        !args.inputs.is_empty() || !args.topics.is_empty(),
        "name a FILE, or topics with --bootstrap and --topic ('*' is every topic)"
    );
    let manifests = args.manifests.load()?;
    let with_rules = manifests
        .documents
        .iter()
        .any(|document| document.resource.rule_set().is_some());
    let inspector = Inspector::start(Direct::start(args.kafka.direct(manifests)?).await?).await;
    let (heading, inventories) = if args.inputs.is_empty() {
        (
            "TOPIC",
            tokio::task::block_in_place(|| args.scan_topics(&inspector))?,
        )
    } else {
        ("FILE", args.scan_files(&inspector).await?)
    };

    let table = discovery::table(heading, &inventories, with_rules);
    if args.suggest {
        write!(io::stderr(), "{table}")?;
        write!(
            io::stdout(),
            "{}",
            discovery::suggest(&inventories, |inventory| args.topic_of(inventory))
        )?;
    } else {
        write!(io::stdout(), "{table}")?;
    }
    if table.is_empty() {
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
    let is_unsafe =
        |inventory: &Inventory| inventory.has_unprotected() || inventory.blind_spot().is_some();
    Ok(crate::exit_code(inventories.iter().any(is_unsafe)))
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
        if self.suggest && inventory.has_unprotected_keys() {
            let advice =
                "the rule only reports PII in record keys; its comment says how to encrypt them";
            writeln!(io::stderr(), "warning: {source}: {advice}")?;
        }
        Ok(())
    }

    fn scan_topics(&self, inspector: &Arc<Inspector>) -> anyhow::Result<Vec<Inventory>> {
        let sampler = self.kafka.sampler(inspector)?;
        let mut topics = sampler.topics()?;
        // As in a shell with dot files, a glob passes over Kafka's own `__consumer_offsets`.
        let names = |glob: &str, topic: &str| {
            glob_matches(glob.trim(), topic) && (glob.starts_with('_') || !topic.starts_with("__"))
        };
        for glob in &self.topics {
            let exists = topics.keys().any(|topic| names(glob, topic));
            ensure!(
                exists,
                "no topic matches --topic {glob:?}, or this login may not describe it"
            );
        }
        topics.retain(|topic, _| self.topics.iter().any(|glob| names(glob, topic)));
        let samples = topics
            .iter()
            .map(|(topic, partitions)| sampler.choose(topic, partitions, self.sample));
        let samples = samples.collect::<Result<Vec<_>, _>>()?;

        let bar = crate::progress::bar(
            samples.iter().map(discovery::Sample::offsets).sum(),
            "{pos}/{len} records",
        );
        let advance = &mut |offsets| {
            bar.inc(offsets);
            ControlFlow::Continue(())
        };
        let mut inventories = Vec::new();
        for sample in &samples {
            bar.set_message(sample.topic.clone());
            let mut inventory = self.inventory(&sample.topic);
            sampler.read(
                sample,
                &mut inspector.topic(DEFAULT_CONNECTION, &sample.topic),
                &mut inventory,
                advance,
            )?;
            inventories.push(inventory);
        }
        Ok(inventories)
    }

    async fn scan_files(&self, inspector: &Arc<Inspector>) -> anyhow::Result<Vec<Inventory>> {
        let mut rules = match &self.topics[..] {
            [] => inspector.without_topic(),
            [topic] => inspector.topic(DEFAULT_CONNECTION, topic),
            _ => anyhow::bail!("with files, give --topic at most once"),
        };
        let mut inventories = Vec::new();
        for path in &self.inputs {
            let mut input = open_with_progress(path)?;
            let mut inventory = self.inventory(input.name());
            let mut unreadable = Vec::new();
            let visit = &mut |line, leaf: &topicveil_engine::Leaf| {
                inventory.records = line;
                inventory.add(leaf);
            };
            let notify = &mut |notice: &Notice| {
                unreadable.extend(unreadable.is_empty().then(|| notice.to_string()))
            };
            let summary = topicveil_files::survey(&mut input, &mut rules, visit, notify).await?;
            unreadable
                .iter()
                .for_each(|reason| inventory.add_unreadable(reason));
            (inventory.records, inventory.unreadable) = (summary.records, summary.malformed);
            inventories.push(inventory);
        }
        Ok(inventories)
    }
}

fn open_with_progress(path: &Path) -> anyhow::Result<Input> {
    if path == Path::new("-") {
        return Ok(Input::open(path)?);
    }
    let name = path.display().to_string();
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
    let bar =
        progress_bar(file.metadata()?.len(), "{bytes}/{total_bytes}")?.with_message(name.clone());
    Ok(Input::new(&name, bar.wrap_read(file)))
}

/// Drawn on stderr if that is a terminal, and cleared when dropped.
fn progress_bar(length: u64, counts: &str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!("{{bar:30}} {counts} {{wide_msg}}"))?;
    Ok(ProgressBar::new(length)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear))
}
