use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use clap::{ArgGroup, ValueHint};
use indicatif::ProgressBar;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use topicveil_monitor::migrate::{self, Console, Mode, Options, Summary};
use topicveil_rules::DEFAULT_CONNECTION;
use topicveil_telemetry as telemetry;

use crate::options::{KafkaOptions, KeyringOptions};
use crate::source::{Keys, SourceOptions};

/// Rewrite a topic's history through the rules, into another topic or in place
///
/// Records keep their partition, order, key, headers and time, and stopped groups go on at the same
/// record. After any interruption, run the same command again, from any machine.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("mode").required(true), after_help = "\
Examples:
  topicveil migrate --topic orders --in-place --dry-run
  topicveil migrate -f rules.yaml --keyring keys.json --bootstrap kafka:9092 --topic orders --in-place
  topicveil migrate --topic orders --to orders-v2 --follow --offset-map offsets.csv

Exit status: 0 done; 1 done, but a warning names something that is still in clear, unread, uncopied or
unmoved; 2 refused, or stopped by an error.")]
pub struct Args {
    /// The topic whose history to protect
    #[arg(long, value_parser = topic)]
    topic: String,
    /// Copy to this topic, which must be empty, or is created like the first
    #[arg(long, value_name = "TOPIC", group = "mode", value_parser = topic)]
    to: Option<String>,
    /// With --to, keep up with the writers until Ctrl-C or SIGTERM
    #[arg(long, conflicts_with_all = ["in_place", "dry_run"])]
    follow: bool,
    /// Append the copies to the topic itself, and delete the originals. Stop its clients first
    #[arg(long, group = "mode")]
    in_place: bool,
    /// Do not ask before deleting
    #[arg(long)]
    yes: bool,
    /// With --in-place, end only once the brokers have removed the originals' files
    #[arg(long, conflicts_with = "to")]
    wait: bool,
    /// Make only the first pass, which writes nothing. Clients may be running
    #[arg(long)]
    dry_run: bool,
    /// Write which offset became which to this CSV file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "dry_run")]
    offset_map: Option<PathBuf>,
    /// Go on though masks make different keys the same. Compaction then keeps one record for them all
    #[arg(long)]
    allow_merged_keys: bool,
    /// Go on though envelopes of keys that this run lacks would be encrypted again, or masked
    #[arg(long)]
    allow_unknown_envelopes: bool,
    #[command(flatten)]
    keyring: KeyringOptions,
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    kafka: KafkaOptions,
}

fn topic(text: &str) -> Result<String, &'static str> {
    let is_legal = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    if !(1..=249).contains(&text.len()) || !text.chars().all(is_legal) {
        return Err(
            "name one topic, in at most 249 letters, digits, dots, hyphens and underscores",
        );
    }
    let is_internal = [
        "__consumer_offsets",
        "__transaction_state",
        "__share_group_state",
    ]
    .contains(&text);
    match is_internal || text.starts_with("_topicveil-migrate.") {
        true => Err("that topic is Kafka's own, or a migration's journal"),
        false => Ok(text.into()),
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    ensure!(
        args.to.as_ref() != Some(&args.topic),
        "--to names the topic itself: name another, or use --in-place"
    );
    let source = args
        .source
        .load(Keys::Write(&args.keyring), &args.kafka)
        .await?;
    let inspector = source.start(Some(&args.topic)).await?;
    let connection = inspector
        .connection(DEFAULT_CONNECTION)
        .filter(|it| !it.bootstrap.is_empty());
    let connection = connection.context("name the brokers with --bootstrap")?;
    let terminal = Terminal {
        topic: args.topic.clone(),
        is_confirmed: args.yes,
        bar: RefCell::new(ProgressBar::hidden()),
        signal: OnceLock::new(),
    };
    let options = Options {
        topic: args.topic,
        mode: match args.to {
            Some(topic) => Mode::To {
                topic,
                follows: args.follow,
            },
            None => Mode::InPlace { waits: args.wait },
        },
        dry_run: args.dry_run,
        allows_merged_keys: args.allow_merged_keys,
        allows_unknown_envelopes: args.allow_unknown_envelopes,
        offset_map: args.offset_map,
        credentials: args.kafka.credentials,
    };
    let summary = tokio::task::block_in_place(|| {
        migrate::run(
            &inspector,
            &connection,
            &options,
            &terminal,
            Handle::current(),
        )
    });
    drop(terminal);
    inspector.flush().await;
    let summary = summary?;
    writeln!(io::stdout(), "{}{}", table(&summary), summary.conclusion)?;
    Ok(crate::exit_code(summary.is_incomplete))
}

fn table(summary: &Summary) -> String {
    let rows = (0..).zip(&summary.partitions).map(|(partition, it)| {
        let cells = [
            partition,
            it.records,
            it.changed,
            it.left_in_clear,
            it.unread,
            it.aborted,
        ];
        cells.iter().map(u64::to_string).collect()
    });
    let headings = [
        "PARTITION",
        "RECORDS",
        "CHANGED",
        "LEFT IN CLEAR",
        "UNREAD",
        "ABORTED",
    ];
    topicveil_monitor::columns(&headings, rows)
}

struct Terminal {
    topic: String,
    is_confirmed: bool,
    bar: RefCell<ProgressBar>,
    /// Until following begins, a signal simply ends the process, which is as safe.
    signal: OnceLock<JoinHandle<()>>,
}

impl Console for Terminal {
    fn step(&self, text: &str, offsets: u64) {
        self.bar.replace(ProgressBar::hidden());
        self.note(text);
        if offsets > 0 {
            self.bar.replace(crate::progress::bar(
                offsets,
                "{pos}/{len} offsets, {eta} left",
            ));
        }
    }

    fn advance(&self, offsets: u64) {
        self.bar.borrow().inc(offsets);
    }

    /// A closed stderr is no reason to leave a migration unfinished.
    fn note(&self, text: &str) {
        let _ = self
            .bar
            .borrow()
            .suspend(|| writeln!(io::stderr(), "{text}"));
    }

    fn warn(&self, text: &str) {
        self.note(&format!("warning: {text}"));
    }

    fn confirm(&self, question: &str) -> bool {
        if self.is_confirmed || !io::stdin().is_terminal() {
            return self.is_confirmed;
        }
        self.bar.replace(ProgressBar::hidden());
        let mut answer = String::new();
        write!(io::stderr(), "{question} Type {} to go on: ", self.topic).is_ok()
            && io::stdin().read_line(&mut answer).is_ok()
            && answer.trim() == self.topic
    }

    fn is_interrupted(&self) -> bool {
        let listen = || tokio::spawn(telemetry::shutdown_signal());
        self.signal.get_or_init(listen).is_finished()
    }
}
