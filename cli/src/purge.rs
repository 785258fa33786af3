use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use topicveil_backends::{Direct, DirectOptions};
use topicveil_crds::Manifests;
use topicveil_files::{
    DataFile, Destination, Draft, Format, Selection, Subjects, Summary, Task, draft_path,
};
use topicveil_rules::{Direction, parse_retention};
use topicveil_runtime::{Inspector, TopicPolicy};
use topicveil_telemetry as telemetry;

use crate::file_options::{Files, FormatOptions, filter};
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
    let task = Task::Purge {
        opener,
        selection: selection.clone(),
        eraser: eraser.clone(),
    };

    let (mut total, mut is_unsearched) = (Summary::default(), false);
    for file in &files.found {
        let summary = tokio::task::block_in_place(|| args.purge(&files, file, &task))?;
        let lacks_field = selection
            .subjects
            .as_ref()
            .is_some_and(|it| !it.take_has_met_field());
        // With --where, the field is not looked for in records that it rules out.
        if lacks_field && summary.records > 0 && args.condition.is_none() {
            files.warn(format!(
                "{}: no record has a readable --subject-field",
                file.path.display()
            ));
            is_unsearched = true;
        }
        total += summary;
    }
    files.tell_unread(&total);
    if total.undecided > 0 {
        files.warn(format!("{} records could not be judged, and are kept: a field is null, absent or of another type, is encrypted and needs --keyring, or names other subjects as well", total.undecided));
    }
    if let Some((unmet @ 1.., all)) = selection.subjects.as_ref().map(Subjects::unmet) {
        files.warn(format!(
            "{unmet} of {all} subjects are in no record; letter case matters"
        ));
    }
    for rule in eraser
        .iter()
        .filter(|_| total.records > 0)
        .flat_map(|it| it.rules().unseen(Direction::Fetch))
    {
        files.warn(format!("no chosen record has the path of {rule}"));
    }
    Ok(crate::exit_code(
        total.undecided + total.malformed > 0 || files.is_incomplete || is_unsearched,
    ))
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

    fn purge(&self, files: &Files, file: &DataFile, task: &Task) -> Result<Summary> {
        let name = || file.path.display().to_string();
        let say = |what: String| {
            writeln!(
                io::stdout(),
                "{}: {}{what}",
                name(),
                if self.dry_run { "would be " } else { "" }
            )
        };
        let before = file.path.metadata().with_context(name)?;
        ensure!(before.is_file(), "{} is not a regular file", name());
        let own_files = [&self.keyring.keyring, &self.subjects];
        let real = file.path.canonicalize().with_context(name)?;
        if own_files
            .into_iter()
            .flatten()
            .any(|it| it.canonicalize().is_ok_and(|it| it == real))
        {
            return Ok(Summary::default());
        }
        let age = before.modified()?.elapsed().unwrap_or_default();
        if self.older_than.is_some_and(|limit| age <= limit) {
            return Ok(Summary::default());
        }
        if self.condition.is_none() && self.subjects.is_none() && self.fields.is_empty() {
            if !self.dry_run {
                std::fs::remove_file(&real).with_context(name)?;
                let _ = std::fs::remove_file(draft_path(&real));
            }
            say("deleted".into())?;
            return Ok(Summary::default());
        }
        let mut draft = (!self.dry_run)
            .then(|| Draft::of(&file.path))
            .transpose()
            .with_context(name)?;
        let mut nowhere = io::sink();
        let out = draft
            .as_mut()
            .map_or(&mut nowhere as &mut dyn Write, |it| &mut it.file);
        let pass = files.open(file)?;
        if pass.format == Format::Text && !self.fields.is_empty() {
            files.warn(format!(
                "{}: plain text has no fields: pass --format if it is not",
                name()
            ));
            return Ok(Summary {
                malformed: 1,
                ..Summary::default()
            });
        }
        let summary = pass.run(task, Destination::Same(out))?;
        let Summary {
            records,
            changed,
            left_out,
            ..
        } = summary;
        if changed + left_out > 0 {
            draft
                .map(|it| it.place(Some(&before), true))
                .transpose()
                .with_context(name)?;
            let (count, how) = if self.fields.is_empty() {
                (left_out, "deleted")
            } else {
                (changed, "changed")
            };
            say(format!("{how}: {count} of {records} records"))?;
        }
        Ok(summary)
    }
}
