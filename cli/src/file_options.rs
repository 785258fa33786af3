//! What the commands that read files share.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::ProgressBar;
use topicveil_api::{Control, OperatorClient};
use topicveil_backends::{Direct, DirectOptions};
use topicveil_engine::Filter;
use topicveil_files::{
    DataFile, Destination, Dialect, Draft, FileError, Format, Input, OpenFile, Summary, Task,
    Watcher, find_files,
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

/// The files of one command, and its progress through them.
pub struct Files<'a> {
    pub found: Vec<DataFile>,
    /// Some file in a folder was not read.
    pub is_incomplete: bool,
    options: &'a FormatOptions,
    bar: ProgressBar,
}

/// Losing stderr does not stop a pass: its exit status still tells.
impl Watcher for Files<'_> {
    fn tell(&self, line: &str) {
        self.bar.suspend(|| drop(writeln!(io::stderr(), "{line}")));
    }

    fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }
}

impl FormatOptions {
    pub fn find(&self, paths: &[PathBuf]) -> Result<Files<'_>> {
        let mut others = Vec::new();
        let found = find_files(paths, self.format.is_some(), &mut |path| {
            others.push(path.to_owned())
        })?;
        let bar = progress::bar(
            found.iter().map(|it| it.size).sum(),
            "{bytes}/{total_bytes}",
        );
        let files = Files {
            found,
            is_incomplete: !others.is_empty(),
            options: self,
            bar,
        };
        for path in others {
            files.warn(format!("{} is passed over: it is a link, or its extension is not known; name it, or pass --format", path.display()));
        }
        Ok(files)
    }
}

impl Files<'_> {
    pub fn warn(&self, warning: impl std::fmt::Display) {
        self.tell(&format!("warning: {warning}"));
    }

    pub fn open(&self, file: &DataFile) -> Result<OpenFile<'_>> {
        let mut input = Input::open(&file.path)?;
        self.bar.set_message(input.name().to_owned());
        let format = self
            .options
            .format
            .unwrap_or_else(|| Format::of(&mut input));
        let dialect = Dialect {
            delimiter: self.options.delimiter,
            header_line: self.options.header_line,
        };
        Ok(OpenFile {
            input,
            format,
            dialect,
            watcher: self,
        })
    }

    /// A rule's typo is warned of once for all files, so one that it misses would go unnoticed.
    fn run(&self, pass: OpenFile, task: &Task, out: &mut dyn Write) -> Result<Summary> {
        let name = pass.input.name().to_owned();
        let summary = pass.run(task, Destination::Same(out))?;
        if matches!(task, Task::Protect(_))
            && self.found.len() > 1
            && summary.records > 0
            && summary.is_clean()
        {
            self.warn(format!("{name}: no rule matched anything in it"));
        }
        Ok(summary)
    }

    /// Writes each file in its own format: below the folder `to`, or to stdout.
    pub fn rewrite(&self, task: &Task, to: Option<&Path>) -> Result<Summary> {
        let mut total = Summary::default();
        let mut names = std::collections::HashSet::new();
        for file in self.found.iter().filter(|_| to.is_some()) {
            ensure!(
                file.path != Path::new("-"),
                "standard input has no name to write under: leave out --to"
            );
            ensure!(
                names.insert(&file.relative),
                "two files would both be written as {}: take them one at a time",
                file.relative.display()
            );
        }
        for file in &self.found {
            let pass = self.open(file)?;
            let Some(target) = to.map(|folder| folder.join(&file.relative)) else {
                let can_join = matches!(pass.format, Format::JsonLines | Format::Text);
                ensure!(
                    can_join || self.found.len() == 1,
                    "these files cannot be joined into one: name a folder with --to"
                );
                total += self.run(pass, task, &mut io::stdout())?;
                continue;
            };
            let name = || target.display().to_string();
            ensure!(
                target.canonicalize().ok() != Some(file.path.canonicalize()?),
                "{} would replace its own source: give --to another folder",
                name()
            );
            let mut draft = std::fs::create_dir_all(target.with_file_name(""))
                .and_then(|()| Draft::of(&target))
                .with_context(name)?;
            total += self.run(pass, task, &mut draft.file)?;
            // What was decrypted is for its reader alone.
            let model = file
                .path
                .metadata()
                .ok()
                .filter(|_| matches!(task, Task::Protect(_)));
            draft.place(model.as_ref(), false).with_context(name)?;
        }
        Ok(total)
    }

    pub fn tell_unread(&self, Summary { unread, .. }: &Summary) {
        if !unread.is_empty() {
            let records = unread.total();
            self.tell(&format!(
                "unread: {records} passed with some part not inspected ({unread})"
            ));
        }
    }

    pub fn conclude(&self, ending: Result<Summary>) -> Result<ExitCode> {
        let summary = ending.map_err(|error| match error.downcast() {
            Ok(FileError::Write(closed)) if closed.kind() == io::ErrorKind::BrokenPipe => {
                closed.into()
            }
            Ok(other) => other.into(),
            Err(other) => other,
        })?;
        if !summary.is_clean() {
            self.tell(&summary.to_string());
        }
        self.tell_unread(&summary);
        Ok(crate::exit_code(!summary.is_clean() || self.is_incomplete))
    }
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
