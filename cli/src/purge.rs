use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use topicveil_backends::{Direct, DirectOptions};
use topicveil_crds::Manifests;
use topicveil_files::{PrivateColumns, Purge, PurgeTotals, Purged, Selection, Subjects};
use topicveil_rules::{Direction, parse_retention};
use topicveil_runtime::{Inspector, TopicPolicy};
use topicveil_telemetry as telemetry;

use crate::file_options::{FormatOptions, StrictOption, filter, omissions};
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

Exit status: 0 done; 1 some records or files could not be judged, and were kept; 2 error.
With --strict: 0 all was done; 2 anything else."#)]
pub struct Args {
    /// Files, folders, or URLs of s3://, gs://, az:// or hdfs://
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
    /// The dotted path of the field that holds a record's subject, with `*` and `**` as in a rule. May
    /// be repeated
    #[arg(long, value_name = "PATH", requires = "subjects")]
    subject_field: Vec<String>,
    /// Empty this field, written as in a rule. May be repeated
    #[arg(long = "field", group = "what", value_name = "PATH")]
    fields: Vec<String>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
    #[command(flatten)]
    strict: StrictOption,
    #[command(flatten)]
    keyring: KeyringOptions,
    #[command(flatten)]
    format: FormatOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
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
    let eraser = args.eraser().await?;
    let opener = topic(DirectOptions {
        keyring: args.keyring.existing()?,
        any_field: true,
        ..Default::default()
    })
    .await?;
    let fields = args.subject_field.iter().chain(&args.fields);
    let names = fields
        .filter_map(|it| it.rsplit('.').next())
        .map(String::from);
    let private = PrivateColumns::of(&opener, names.collect());
    let files = args.format.find_hiding(&args.inputs, private)?;
    let own_files = [&args.keyring.keyring, &args.subjects];
    let purge = Purge {
        older_than: args.older_than,
        selection,
        opener,
        eraser,
        spared: own_files.into_iter().flatten().cloned().collect(),
        is_dry_run: args.dry_run,
    };
    let (mut totals, mut done) = (PurgeTotals::default(), Vec::new());
    let report = |_: &Path, name: &str, purged| match args.output {
        Output::Text => args.report(name, purged),
        Output::Json => {
            done.push(to_json(name, purged));
            Ok(())
        }
    };
    let ending = tokio::task::block_in_place(|| purge.run_counting(&files, &mut totals, report));
    let total = totals.summary;
    if args.output == Output::Json {
        let mut report = omissions(&files);
        report["complete"] = matches!(ending, Ok(true)).into();
        report["dryRun"] = args.dry_run.into();
        report["files"] = done.into();
        report["inDoubt"] = json!(totals.in_doubt);
        report["records"] = json!({
            "read": total.records,
            "chosen": total.chosen,
            "notJudged": total.undecided + total.malformed,
            "withoutSubject": total.without_subject,
        });
        let unmet = purge.selection.subjects.as_ref().map(Subjects::unmet);
        report["subjects"] =
            json!(unmet.map(|(unmet, all)| json!({"listed": all, "found": all - unmet})));
        writeln!(io::stdout(), "{report:#}")?;
    }
    // Where nothing was chosen, a --field had nothing to match.
    let erasers = purge.eraser.iter().filter(|_| total.chosen > 0);
    let unseen = erasers.flat_map(|it| it.rules().unseen(Direction::Fetch));
    args.strict.exit_code(
        !ending?,
        &[
            (totals.in_doubt.len() as u64, "files not judged in full"),
            (total.unread.total(), "records not inspected in full"),
            (files.skipped().count() as u64, "files skipped"),
            (unseen.count() as u64, "fields that never matched"),
            (
                totals.is_old_content_kept.into(),
                "stores that keep what was deleted",
            ),
        ],
    )
}

fn to_json(name: &str, purged: Purged) -> Value {
    match purged {
        Purged::File => json!({"name": name, "action": "deleted-file"}),
        Purged::Records { count, of } => {
            json!({"name": name, "action": "deleted-records", "records": count, "of": of})
        }
        Purged::Fields { count, of } => {
            json!({"name": name, "action": "emptied-fields", "records": count, "of": of})
        }
    }
}

impl Args {
    fn subjects(&self) -> Result<Option<Subjects>> {
        let Some(path) = &self.subjects else {
            return Ok(None);
        };
        let list = std::fs::read_to_string(path)
            .with_context(|| format!("--subjects {}", path.display()))?;
        Subjects::in_fields(&self.subject_field, &list)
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

    fn report(&self, name: &str, purged: Purged) -> Result<()> {
        let what = match purged {
            Purged::File => "deleted".into(),
            Purged::Records { count, of } => format!("deleted: {count} of {of} records"),
            Purged::Fields { count, of } => format!("changed: {count} of {of} records"),
        };
        let mood = if self.dry_run { "would be " } else { "" };
        Ok(writeln!(io::stdout(), "{name}: {mood}{what}")?)
    }
}
