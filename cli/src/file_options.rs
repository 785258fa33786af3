//! What the commands that read files share.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::ProgressBar;
use serde_json::{Value, json};
use topicveil_api::{Control, OperatorClient};
use topicveil_backends::{Direct, DirectOptions};
use topicveil_engine::Filter;
use topicveil_files::{
    Dialect, FileError, FileSet, FileSetError, Format, PrivateColumns, ReadOptions, Summary,
    Watcher,
};
use topicveil_rules::{DEFAULT_CONNECTION, pod};
use topicveil_runtime::{Inspector, TopicPolicy};

use crate::progress;

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct FormatOptions {
    /// How to read every file [default: by its first bytes and its extension, else jsonl]
    #[arg(long, value_parser = format())]
    format: Option<Format>,
    /// What separates the cells of a CSV file: one character, or `tab` [default: worked out]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The line of a CSV file that names its columns [default: worked out]
    #[arg(long, value_name = "NUMBER")]
    header_line: Option<u64>,
    /// CSV files have no row of names: their columns are column1, column2 and so on
    #[arg(long, conflicts_with = "header_line")]
    no_header: bool,
}

#[derive(clap::Args)]
pub struct StrictOption {
    /// Exit 0 if all was done, findings or not, and 2 if a record was dropped, a file skipped, an
    /// envelope left closed or a rule never matched
    #[arg(long)]
    pub strict: bool,
}

fn format() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(["jsonl", "json", "csv", "text", "avro", "parquet"])
        .try_map(|name| Format::named(&name).ok_or("no such format"))
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n ".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character that is not a quote or a space, or `tab`"),
    }
}

pub fn filter(text: Option<&str>) -> Result<Option<Filter>> {
    text.map(|text| {
        Filter::new(text)
            .map_err(anyhow::Error::msg)
            .context("--where")
    })
    .transpose()
}

/// Shows notices and progress on stderr.
struct Terminal(ProgressBar);

/// Losing stderr does not stop a command: its exit status still tells.
impl Watcher for Terminal {
    fn tell(&self, line: &str) {
        self.0.suspend(|| drop(writeln!(io::stderr(), "{line}")));
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn expect(&self, bytes: u64) {
        self.0.set_length(bytes);
    }

    fn begin(&self, file: &str) {
        self.0.set_message(file.to_owned());
    }
}

impl FormatOptions {
    /// Messages will not show the values of partitions that `rules` are about.
    pub fn find(&self, paths: &[PathBuf], rules: &TopicPolicy) -> Result<FileSet> {
        self.find_hiding(paths, PrivateColumns::of(rules, Vec::new()))
    }

    pub fn find_hiding(&self, paths: &[PathBuf], private: PrivateColumns) -> Result<FileSet> {
        let options = ReadOptions {
            format: self.format,
            dialect: Dialect {
                delimiter: self.delimiter,
                header_line: self.header_line,
                has_no_header: self.no_header,
            },
        };
        let terminal = Terminal(progress::bar(0, "{bytes}/{total_bytes}"));
        Ok(FileSet::find_hiding(private, paths, options, terminal)?)
    }
}

impl StrictOption {
    /// `shortfalls` are counts of what was not done, each with its name.
    pub fn exit_code(&self, has_findings: bool, shortfalls: &[(u64, &str)]) -> Result<ExitCode> {
        let met = shortfalls.iter().filter(|(count, _)| *count > 0);
        let met: Vec<_> = met
            .map(|(count, what)| format!("{what}: {count}"))
            .collect();
        ensure!(
            !self.strict || met.is_empty(),
            "--strict: {}",
            met.join(", ")
        );
        Ok(crate::exit_code(has_findings && !self.strict))
    }
}

/// `unseen_rules` is how many have a path that is in no record.
pub fn conclude(
    files: &FileSet,
    ending: Result<Summary, FileSetError>,
    strict: &StrictOption,
    unseen_rules: usize,
) -> Result<ExitCode> {
    match ending {
        Ok(total) => strict.exit_code(
            files.conclude(&total),
            &[
                (total.left_out + total.undecided, "records dropped"),
                (total.unread.total(), "records not inspected in full"),
                (files.skipped().count() as u64, "files skipped"),
                (total.left_closed, "envelopes left closed"),
                (unseen_rules as u64, "rules that never matched"),
            ],
        ),
        Err(FileSetError::File(FileError::Write(closed)))
            if closed.kind() == io::ErrorKind::BrokenPipe =>
        {
            Err(closed.into())
        }
        Err(other) => Err(other.into()),
    }
}

/// The part of a JSON report that says which files were not read.
pub fn omissions(files: &FileSet) -> Value {
    let passed_over = files.omitted.iter();
    let passed_over =
        passed_over.map(|it| json!({"name": it.name, "reason": it.reason.to_string()}));
    json!({"passedOver": passed_over.collect::<Value>(), "failed": files.failures()})
}

/// In a pod, and given neither manifests nor a keyring, a command asks the operator.
pub fn asks_operator(direct: &DirectOptions) -> bool {
    direct.manifests.documents.is_empty()
        && direct.keyring.is_none()
        && std::env::var_os(pod::OPERATOR_URL_VARIABLE).is_some()
}

pub async fn rules(
    direct: DirectOptions,
    topic: Option<&str>,
    writes: bool,
) -> Result<(Arc<Inspector>, TopicPolicy)> {
    let has_identity = asks_operator(&direct) || direct.workload.is_some();
    ensure!(
        topic.is_some() || !has_identity,
        "grants and audit go by topic: say with --topic which one the records belong to"
    );
    let control: Arc<dyn Control> = if asks_operator(&direct) {
        OperatorClient::for_purpose(direct.purpose.as_deref())?
    } else {
        let direct = Direct::start(direct).await?;
        if writes {
            direct.prepare_keys().await?;
        }
        direct
    };
    let started = tokio::time::timeout(
        std::time::Duration::from_secs(60),
        Inspector::start(control),
    )
    .await;
    let inspector = started.context("the operator sent no policy within a minute")?;
    let connection = inspector
        .policies()
        .borrow()
        .connections
        .first()
        .map(|it| it.name.clone());
    let topic = match topic {
        Some(name) => inspector.topic(connection.as_deref().unwrap_or(DEFAULT_CONNECTION), name),
        None => inspector.without_topic(),
    };
    Ok((inspector, topic))
}
