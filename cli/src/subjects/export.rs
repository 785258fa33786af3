use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueHint;
use topicveil_api::{SecretState, SubjectCommand, SubjectOutcome};
use topicveil_backends::Direct;
use topicveil_crds::{Manifests, Resource};
use topicveil_engine::{Filter, SubjectDigest};
use topicveil_files::{OutputFormat, PrivateColumns, Task};
use topicveil_monitor::subject_export::SubjectExporter;
use topicveil_rules::DEFAULT_CONNECTION;
use topicveil_runtime::{Inspector, TopicPolicy};

use super::{Store, unexpected};
use crate::file_options::FormatOptions;
use crate::options::{KafkaOptions, ManifestOptions};

/// Print, decrypted and as JSON Lines, each record that holds a value encrypted for one person
#[derive(clap::Args)]
pub struct Export {
    /// The EncryptionKey
    #[arg(long)]
    key: String,
    /// The person's ID, as the rules' `subject` finds it
    id: String,
    /// Files, folders, URLs of s3://, gs://, az:// or hdfs://, or `-` for standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, required_unless_present = "topics", conflicts_with = "topics")]
    inputs: Vec<PathBuf>,
    /// Topics to read, as names or globs separated by commas
    #[arg(long = "topic", value_name = "TOPICS", value_delimiter = ',')]
    topics: Vec<String>,
    #[command(flatten)]
    manifests: ManifestOptions,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    format: FormatOptions,
}

impl Export {
    pub async fn run(self, store: &Store, keyring: Option<PathBuf>) -> Result<ExitCode> {
        let subject = SubjectDigest::of(&self.id).context("the ID is blank")?;
        // The person gets what is stored, and not some reader's view of it.
        let mut manifests: Manifests = self.manifests.load()?;
        let is_wanted = |it: &Resource| {
            matches!(
                it,
                Resource::KafkaConnection(_) | Resource::EncryptionKey(_)
            )
        };
        manifests.documents.retain(|it| is_wanted(&it.resource));
        let mut direct = self.kafka.direct(manifests)?;
        (direct.keyring, direct.any_field) = (keyring, true);
        let inspector = Inspector::start(Direct::start(direct).await?).await;

        let outcome = store
            .run(&self.key, SubjectCommand::Export(vec![subject]))
            .await?;
        store.audit(&self.key, &outcome)?;
        let SubjectOutcome::Exported(found) = outcome else {
            return Err(unexpected());
        };
        let Some(mut found) = found else {
            writeln!(
                io::stderr(),
                "{} has no secret for this person: they are erased, or nothing was encrypted for this ID",
                self.key
            )?;
            return Ok(ExitCode::SUCCESS);
        };
        let Some(SecretState::Live(secret)) = found.secret.pop() else {
            return Err(unexpected());
        };
        let of_person = |topic: TopicPolicy| topic.for_subject(found.id, secret.clone());
        let is_incomplete = tokio::task::block_in_place(|| match self.topics.is_empty() {
            true => self.export_files(of_person(inspector.without_topic())),
            false => self.export_topics(&inspector, of_person),
        })?;
        Ok(crate::exit_code(is_incomplete))
    }

    /// Says whether something may have been missed.
    fn export_files(&self, policy: TopicPolicy) -> Result<bool> {
        // Any folder may be somebody else's, and there is no rule to say which.
        let files = (self.format).find_hiding(&self.inputs, PrivateColumns::default())?;
        files.table_warnings().for_each(|it| files.warn(it));
        // With a filter, a record that cannot be read is left out, and is not passed on as it is.
        let everything = Filter::new("true").map_err(|problem| anyhow!(problem))?;
        let task = Task::Reveal(policy, Some(everything.into()));
        let summary =
            files.write_converted(&task, Some(OutputFormat::JsonLines), &[], &mut io::stdout())?;
        warn_of_unreadable(summary.undecided)?;
        Ok(files.conclude(&summary) || summary.undecided > 0)
    }

    /// Likewise.
    fn export_topics(
        &self,
        inspector: &Arc<Inspector>,
        of_person: impl Fn(TopicPolicy) -> TopicPolicy,
    ) -> Result<bool> {
        let topics = self.kafka.sampler(inspector)?.topics_named(&self.topics)?;
        ensure!(!topics.is_empty(), "no topic matches --topic");
        let connection = (inspector.connection(DEFAULT_CONNECTION))
            .context("name the brokers with --bootstrap")?;
        let mut exporter =
            SubjectExporter::connect(&connection, self.kafka.credentials.as_deref())?;
        for topic in topics.keys() {
            let policy = of_person(inspector.topic(DEFAULT_CONNECTION, topic));
            exporter.export(topic, policy, &mut io::stdout())?;
        }
        writeln!(
            io::stderr(),
            "exported {} records from {} topics",
            exporter.exported,
            topics.len()
        )?;
        warn_of_unreadable(exporter.unreadable)?;
        Ok(exporter.unreadable > 0)
    }
}

fn warn_of_unreadable(count: u64) -> io::Result<()> {
    match count {
        0 => Ok(()),
        _ => writeln!(
            io::stderr(),
            "warning: {count} records are or may be this person's, and could not be read: if they have schemas, give --registry"
        ),
    }
}
