mod erase;
mod export;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::ValueHint;
use topicveil_api::{SubjectCommand, SubjectOutcome};
use topicveil_backends::{Keyring, KeyringKey, LocalSubjects, local_user};
use topicveil_operator::ClusterError;
use topicveil_operator::subjects::ClusterSubjects;
use topicveil_telemetry as telemetry;

use crate::options::ClusterOptions;

/// Erase people from all that a key has encrypted for them, or export one person's records
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil subjects erase --key people 4711 >> receipts.jsonl
  topicveil subjects export --key people 4711 --bootstrap kafka:9092 --topic 'shop.*'
  topicveil subjects replay --key people receipts.jsonl

Exit status: 0 done; 1 some reader or writer did not confirm, some record could not be read, or
somebody may need erasing again; 2 error.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Act on this key file, and the store beside it, instead of a cluster
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = ["kubeconfig", "context"])]
    keyring: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    Erase(erase::Erase),
    Export(Box<export::Export>),
    Replay(erase::Replay),
    DeclareLost(erase::DeclareLost),
}

pub async fn run(args: Args) -> Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    let store = match &args.keyring {
        Some(path) => Store::Keyring(Keyring::existing(path)?.into()),
        None => match ClusterSubjects::connect(&args.cluster.into()).await {
            Err(error @ ClusterError::Config(_)) => bail!("{error}; or name a --keyring"),
            connected => Store::Cluster(connected?),
        },
    };
    match args.command {
        Command::Erase(command) => command.run(&store).await,
        Command::Export(command) => command.run(&store, args.keyring).await,
        Command::Replay(command) => command.run(&store).await,
        Command::DeclareLost(command) => command.run(&store).await,
    }
}

pub enum Store {
    Keyring(Box<Keyring>),
    Cluster(ClusterSubjects),
}

impl Store {
    pub async fn run(&self, key: &str, command: SubjectCommand) -> Result<SubjectOutcome> {
        let keyring = match self {
            Self::Cluster(cluster) => return Ok(cluster.run(key, command).await?),
            Self::Keyring(keyring) => keyring,
        };
        ensure!(
            keyring.read()?.current(key).is_some(),
            "the keyring has no key {key}: see `topicveil keys list`"
        );
        let (user, key) = (local_user(), KeyringKey::new(keyring, key)?);
        Ok((key.people().run(&command, &user, LocalSubjects::has_ended)).await?)
    }

    /// A cluster's operator does this itself. Standard output is for what the command makes.
    fn audit(&self, key: &str, outcome: &SubjectOutcome) -> Result<()> {
        if let Self::Keyring(_) = self
            && let Some(event) = outcome.audit_event(key, &local_user())
        {
            writeln!(io::stderr(), "{}", serde_json::to_string(&event)?)?;
        }
        Ok(())
    }
}

fn unexpected() -> anyhow::Error {
    anyhow::anyhow!("the operator answered another question: use its release of topicveil")
}
