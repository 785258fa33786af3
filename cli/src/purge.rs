use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use topicveil_backends::{Direct, DirectOptions};
use topicveil_crds::Manifests;
use topicveil_files::{Purge, Purged, Selection, Subjects};
use topicveil_rules::parse_retention;
use topicveil_runtime::{Inspector, TopicPolicy};
use topicveil_telemetry as telemetry;

use crate::file_options::{FormatOptions, filter};
use crate::options::KeyringOptions;

/// Delete aged files, chosen records or single fields, for good
///
/// The options narrow each other. With --older-than alone, whole files are deleted. With --where or
/// --subjects, records are. With --field, the records stay and those fields are emptied.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true), after_help = r#"Examples:
  topicveil purge --older-than 400d --dry-run lake/
  topicveil purge --subjects erasures.txt --subject-field customer.id --keyring keys.json lake/
  topicveil purge --older-than 30d --field ip --field user.email lake/

Exit status: 0 done; 1 some records or files could not be judged, and were kept; 2 error."#)]
pub struct Args {
    /// Files or folders
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    /// Only files last modified longer ago than this, such as 400d
    #[arg(long, group = "what", value_name = "PERIOD", value_parser = parse_retention)]
    older_than: Option<Duration>,
    /// Only records for which this CEL condition holds
    #[arg(long = "where", group = "what", value_name = "CONDITION")]
    condition: Option<String>,
    /// Only records of the subjects in this file, which has an ID on each line
    #[arg(long, group = "what", value_name = "FILE", requires = "subject_field")]
    subjects: Option<PathBuf>,
    /// The dotted path of the field that holds a record's subject
    #[arg(long, value_name = "PATH", requires = "subjects")]
    subject_field: Option<String>,
    /// Empty this field, written as in a rule. May be repeated
    #[arg(long = "field", group = "what", value_name = "PATH")]
    fields: Vec<String>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    keyring: KeyringOptions,
    #[command(flatten)]
    format: FormatOptions,
}

async fn topic(direct: DirectOptions) -> Result<TopicPolicy> {
    Ok(Inspector::start(Direct::start(direct).await?)
        .await
        .without_topic())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    ensure!(
        args.inputs.iter().all(|it| it != "-"),
        "purge changes files in place: name them"
    );
    let selection = Arc::new(Selection {
        condition: filter(args.condition.as_deref())?,
        subjects: args.subjects()?,
    });
    let (files, eraser) = (args.format.find(&args.inputs)?, args.eraser().await?);
    let opener = topic(DirectOptions {
        keyring: args.keyring.existing()?,
        any_field: true,
        ..Default::default()
    })
    .await?;
    let own_files = [&args.keyring.keyring, &args.subjects];
    let purge = Purge {
        older_than: args.older_than,
        selection,
        opener,
        eraser,
        spared: own_files.into_iter().flatten().cloned().collect(),
        is_dry_run: args.dry_run,
    };
    let report = |path: &Path, purged| args.report(path, purged);
    let is_all_judged = tokio::task::block_in_place(|| purge.run(&files, report))?;
    Ok(crate::exit_code(!is_all_judged))
}

impl Args {
    fn subjects(&self) -> Result<Option<Subjects>> {
        let Some((path, field)) = self.subjects.as_ref().zip(self.subject_field.as_ref()) else {
            return Ok(None);
        };
        let list = std::fs::read_to_string(path)
            .with_context(|| format!("--subjects {}", path.display()))?;
        Subjects::new(field, &list)
            .map(Some)
            .map_err(|problem| anyhow!("--subjects: {problem}"))
    }

    /// Fetch rules, since those mask ciphertext too.
    async fn eraser(&self) -> Result<Option<TopicPolicy>> {
        if self.fields.is_empty() {
            return Ok(None);
        }
        let rules: Vec<_> = self
            .fields
            .iter()
            .map(|it| json!({"field": it, "action": "mask", "direction": "fetch"}))
            .collect();
        let manifests = Manifests::parse("--field", &json!({"rules": rules}).to_string())?;
        topic(DirectOptions {
            manifests,
            ..Default::default()
        })
        .await
        .map(Some)
    }

    fn report(&self, path: &Path, purged: Purged) -> Result<()> {
        let what = match purged {
            Purged::File => "deleted".into(),
            Purged::Records { count, of } => format!("deleted: {count} of {of} records"),
            Purged::Fields { count, of } => format!("changed: {count} of {of} records"),
        };
        let mood = if self.dry_run { "would be " } else { "" };
        Ok(writeln!(io::stdout(), "{}: {mood}{what}", path.display())?)
    }
}
