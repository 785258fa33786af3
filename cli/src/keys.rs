use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use topicveil_api::{AuditEvent, AuditKind, log_events};
use topicveil_backends::{KeyFile, Keyring, Keysmith, Material, StoredGeneration};
use topicveil_crds::KmsSpec;
use topicveil_engine::{Generation, GenerationId};
use topicveil_operator::keys::ClusterKeys;

use crate::options::ClusterOptions;

/// List, export, import, rotate and destroy the keys of a cluster or of a keyring
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  TOPICVEIL_PASSPHRASE=... topicveil keys export backup.json
  TOPICVEIL_PASSPHRASE=... topicveil keys import backup.json
  topicveil keys rotate default --keyring keys.json")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Act on this key file instead of a cluster
    #[arg(long, global = true, value_name = "FILE", conflicts_with_all = ["kubeconfig", "context"])]
    keyring: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show every generation, and never its material
    List,
    /// Write every key to a new file, under the passphrase in TOPICVEIL_PASSPHRASE
    Export {
        file: PathBuf,
        /// Use no passphrase. Keys that no KMS wraps are then in the clear
        #[arg(long)]
        plaintext: bool,
    },
    /// Add the generations of an export or keyring. Nothing is replaced or brought back
    Import { file: PathBuf },
    /// Make a new generation for writers. Earlier ones still open what they wrote
    Rotate { key: String },
    /// Destroy a generation, and so all that it encrypted, for good
    Destroy {
        key: String,
        /// As `keys list` shows it
        generation: GenerationId,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

enum Store {
    Cluster(Box<ClusterKeys>),
    Keyring(Keyring),
}

fn existing(path: &Path) -> Result<Keyring> {
    path.metadata()
        .with_context(|| path.display().to_string())?;
    Ok(Keyring::new(path.into()))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let store = match (args.keyring, &args.command) {
        (Some(path), Command::Import { .. }) => Store::Keyring(Keyring::new(path)),
        (Some(path), _) => Store::Keyring(existing(&path)?),
        (None, _) => Store::Cluster(Box::new(ClusterKeys::connect(&args.cluster.into()).await?)),
    };
    let started = Timestamp::now();
    let held = match &store {
        Store::Cluster(cluster) => cluster.read().await?,
        Store::Keyring(keyring) => KeyFile::clone(&*keyring.read()?),
    };
    let said = match args.command {
        Command::List => list(&held),
        Command::Export { file, plaintext } => {
            store.export(&held, &file, plaintext, started).await?
        }
        Command::Import { file } => store.import(&held, &*existing(&file)?.read()?).await?,
        Command::Rotate { key } => store.rotate(&held, &key).await?,
        Command::Destroy {
            key,
            generation,
            yes,
        } => store.destroy(&held, &key, generation, yes).await?,
    };
    writeln!(io::stdout(), "{}", said.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

fn list(held: &KeyFile) -> String {
    let mut generations: Vec<_> = held.generations.iter().collect();
    generations.sort_by_key(|it| (&it.key, it.created));
    let rows = generations.iter().map(|it| {
        let form = match (&it.material, it.kms()) {
            (Material::Destroyed { .. }, _) => "destroyed",
            (Material::Plain(_), _) => "not wrapped",
            (_, Some(KmsSpec::Vault(_))) => "Vault",
            (_, Some(KmsSpec::AwsKms(_))) => "AWS KMS",
            _ => "unknown",
        };
        let current = if held.current(&it.key) == Some(it) {
            "yes"
        } else {
            ""
        };
        vec![
            it.key.clone(),
            it.id.to_string(),
            format!("{:.0}", it.created),
            form.into(),
            current.into(),
        ]
    });
    topicveil_monitor::columns(
        &["KEY", "GENERATION", "CREATED", "MATERIAL", "CURRENT"],
        rows,
    )
}

impl Store {
    async fn export(
        &self,
        held: &KeyFile,
        path: &Path,
        plaintext: bool,
        started: Timestamp,
    ) -> Result<String> {
        ensure!(
            !path.exists(),
            "{} exists, and may hold other keys: name a new file",
            path.display()
        );
        let export = if plaintext {
            held.clone()
        } else {
            held.seal()?
        };
        Keyring::new(path.into()).update(|file| *file = export)?;
        let count = existing(path)?.read()?.generations.len();
        if let Self::Cluster(cluster) = self {
            let at = held
                .generations
                .iter()
                .map(|it| it.created)
                .fold(started, Timestamp::max);
            for name in held.keys.keys() {
                cluster.note_export(name, at).await?;
            }
        }
        Ok(format!(
            "exported {count} generations to {}",
            path.display()
        ))
    }

    async fn import(&self, held: &KeyFile, export: &KeyFile) -> Result<String> {
        // Only `keys destroy` and `destroyAfter` destroy, so a tombstone never replaces material.
        let new: Vec<_> = export
            .generations
            .iter()
            .filter(|it| held.find(&it.id).is_none())
            .collect();
        match self {
            Self::Keyring(keyring) => keyring.update(|file| {
                file.generations.extend(new.iter().map(|&it| it.clone()));
                file.generations
                    .sort_by_key(|it| (it.is_deterministic() != Some(true)).then_some(it.created));
            })?,
            Self::Cluster(cluster) => {
                for stored in &new {
                    cluster.store(stored).await?;
                }
                for (name, spec) in &export.keys {
                    cluster.declare(name, spec).await?;
                    if held.keys.get(name).is_some_and(|kept| kept != spec) {
                        writeln!(
                            io::stderr(),
                            "warning: the EncryptionKey {name} keeps the spec it has here; the export's is {spec}"
                        )?;
                    }
                }
            }
        }
        for stored in new
            .iter()
            .filter(|it| it.is_deterministic() == Some(true) && held.current(&it.key).is_some())
        {
            writeln!(
                io::stderr(),
                "warning: {} already has a generation here and keeps writing with it, so old and new ciphertext will not be equal",
                stored.key
            )?;
        }
        Ok(format!(
            "imported {} generations; {} were here already",
            new.len(),
            export.generations.len() - new.len()
        ))
    }

    async fn rotate(&self, held: &KeyFile, key: &str) -> Result<String> {
        let current = held.current(key);
        ensure!(
            current.is_none_or(|it| it.is_deterministic() != Some(true)),
            "{key} is deterministic, and never rotates: equal values would stop being equal"
        );
        let id = match (self, current) {
            (Self::Cluster(cluster), _) => cluster.rotate(key).await?,
            (Self::Keyring(_), None) => bail!("the keyring has no key {key}"),
            (Self::Keyring(keyring), Some(current)) => {
                let generation = Generation::random(false)?;
                let stored = Keysmith::from_env()
                    .seal(key, &generation, Timestamp::now(), current.kms())
                    .await?;
                keyring.update(|file| file.merge(stored))?;
                generation.id().to_string()
            }
        };
        Ok(format!(
            "{key} now writes with generation {id}: export the keys again"
        ))
    }

    async fn destroy(
        &self,
        held: &KeyFile,
        key: &str,
        id: GenerationId,
        is_confirmed: bool,
    ) -> Result<String> {
        let stored = held
            .find(&id)
            .filter(|it| it.key == key && !it.is_destroyed());
        let stored = stored.with_context(|| {
            format!("{key} has no generation {id} to destroy: see `topicveil keys list`")
        })?;
        let is_in_use =
            held.current(key) == Some(stored) && stored.is_deterministic() == Some(false);
        ensure!(
            !is_in_use,
            "writers still use generation {id}: run `topicveil keys rotate {key}` first"
        );
        if let Self::Cluster(cluster) = self {
            for workload in cluster.disconnected_workloads().await? {
                writeln!(
                    io::stderr(),
                    "warning: {workload} cannot reach the operator, and may go on writing with this generation: restart it first"
                )?;
            }
        }
        ensure!(is_confirmed || confirm(stored)?, "nothing was destroyed");
        match self {
            Self::Cluster(cluster) => cluster.destroy(stored).await?,
            Self::Keyring(keyring) => {
                let by = std::env::var("USER").unwrap_or_else(|_| "unknown".into());
                keyring.update(|file| file.merge(stored.tombstone(&by, Timestamp::now())))?;
                log_events(&[AuditEvent {
                    by: Some(by),
                    ..AuditEvent::of_key(AuditKind::KeyDestroyed, key, Some(id))
                }]);
            }
        }
        Ok(format!(
            "generation {id} of {key} is destroyed: delete the exports that hold it"
        ))
    }
}

fn confirm(StoredGeneration { key, id, .. }: &StoredGeneration) -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "destroying cannot be undone: confirm it at a terminal, or pass --yes"
    );
    write!(
        io::stderr(),
        "Nothing that generation {id} encrypted can be read again. Type {key} to go on: "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == key)
}
