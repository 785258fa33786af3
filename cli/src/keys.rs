use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Error, Result, ensure};
use topicveil_backends::{
    GenerationStore, KeyFile, KeyOperations, Keyring, LocalSubjects, Material,
};
use topicveil_crds::{KmsSpec, Manifests, Resource};
use topicveil_engine::GenerationId;
use topicveil_operator::keys::ClusterKeys;

use crate::options::ClusterOptions;

/// List, export, import, rotate, rewrap and destroy the keys of a cluster or of a keyring
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  TOPICVEIL_PASSPHRASE=... topicveil keys export backup.json
  TOPICVEIL_PASSPHRASE=... topicveil keys import backup.json
  topicveil keys rotate default --keyring keys.json
  topicveil keys rewrap cards")]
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
        /// The file to create
        file: PathBuf,
        /// Use no passphrase. Keys that no KMS wraps are then in the clear
        #[arg(long)]
        plaintext: bool,
    },
    /// Add the generations of an export or keyring. No material is replaced, and none that was destroyed returns
    Import {
        /// The export or keyring
        file: PathBuf,
    },
    /// Make a new generation for writers. Earlier ones still open what they wrote
    Rotate {
        /// The key's name
        key: String,
    },
    /// Wrap the generations with the present version of their KMS's key, so that earlier ones can be retired
    ///
    /// The operator also does this by itself. A keyring follows its KMS only by this command.
    Rewrap {
        /// The key's name. Omitted: every key that a KMS wraps
        key: Option<String>,
        /// Move a keyring's keys to the KMS that the EncryptionKeys in this file or folder name. May be repeated
        #[arg(short = 'f', long = "filename", value_name = "MANIFESTS")]
        files: Vec<PathBuf>,
    },
    /// Destroy a generation, and so all that it encrypted, for good
    Destroy {
        /// The key's name
        key: String,
        /// The generation's ID, as `keys list` shows it
        generation: GenerationId,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
    /// Give up on a generation that no export holds, so that its readers carry on
    ///
    /// They get its envelopes as they are. If the material turns up, `keys import` opens them again.
    DeclareLost {
        /// The key's name
        key: String,
        /// The generation's ID, as `keys list` and the readers' error show it
        generation: GenerationId,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let beside_keyring = args.keyring.as_deref().map(LocalSubjects::beside);
    let store: Box<dyn GenerationStore> = match (args.keyring, &args.command) {
        (Some(path), Command::Import { .. }) => Box::new(Keyring::new(path)),
        (Some(path), _) => Box::new(Keyring::existing(&path)?),
        (None, _) => Box::new(ClusterKeys::connect(&args.cluster.into()).await?),
    };
    let keys = KeyOperations::read(&*store).await?;
    let outcome = match args.command {
        Command::List => list(
            keys.held(),
            &store.missing().await.map_err(Error::from_boxed)?,
        ),
        Command::Export { file, plaintext } => {
            let specs = keys.held().keys.iter();
            let with_subjects = specs.filter(|(_, spec)| !spec["subjects"].is_null());
            let mut stores = Vec::from_iter(
                with_subjects.map(|(name, _)| format!("the database of the key {name}")),
            );
            stores.extend(beside_keyring.and_then(|it| Some(it.path()?.display().to_string())));
            let count = keys.export(&file, plaintext).await?;
            let omitted = |store| {
                format!(
                    "people's secrets are not in the export: back up {store} too, and keep the receipts of erasures"
                )
            };
            warn(&Vec::from_iter(stores.iter().map(omitted)))?;
            format!("exported {count} generations to {}", file.display())
        }
        Command::Import { file } => {
            let export = Keyring::existing(&file)?.read()?;
            let imported = keys.import(&export).await?;
            warn(&imported.warnings)?;
            let later = match imported.rewrapped {
                0 => String::new(),
                count => format!(", of which {count} now have the export's later wrapping"),
            };
            format!(
                "imported {} generations; {} were here already{later}",
                imported.added, imported.already_held
            )
        }
        Command::Rewrap { key, files } => {
            ensure!(
                files.is_empty() || beside_keyring.is_some(),
                "-f is for --keyring: in a cluster, apply the EncryptionKey"
            );
            return rewrap(&*store, &keys, key, &files).await;
        }
        Command::Rotate { key } => {
            let id = keys.rotate(&key).await?;
            format!("{key} now writes with generation {id}: export the keys again")
        }
        Command::Destroy {
            key,
            generation: id,
            yes,
        } => {
            let destruction = keys.prepare_destruction(&key, id).await?;
            warn(&destruction.warnings)?;
            let effect = format!("nothing that generation {id} encrypted can be read again");
            ensure!(yes || confirm(&key, &effect)?, "nothing was destroyed");
            destruction.confirm().await?;
            format!("generation {id} of {key} is destroyed: delete the exports that hold it")
        }
        Command::DeclareLost {
            key,
            generation: id,
            yes,
        } => {
            warn(&keys.check_loss(&key, id).await?)?;
            let effect = format!("readers will commit past what generation {id} encrypted, unread");
            ensure!(yes || confirm(&key, &effect)?, "nothing was declared");
            keys.declare_lost(&key, id).await?;
            format!("generation {id} of {key} is declared lost: import it if it turns up")
        }
    };
    writeln!(io::stdout(), "{}", outcome.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// A key that fails does not keep the others from being saved.
async fn rewrap(
    store: &dyn GenerationStore,
    keys: &KeyOperations<'_>,
    only: Option<String>,
    files: &[PathBuf],
) -> Result<ExitCode> {
    let mut wanted = BTreeMap::new();
    for document in Manifests::load(files)?.documents {
        if let Resource::EncryptionKey(spec) = document.resource
            && keys.held().current(&document.name).is_some()
        {
            wanted.extend(spec.kms().map(|kms| (document.name, kms)));
        }
    }
    ensure!(
        files.is_empty() || !wanted.is_empty(),
        "-f names a KMS for none of the keyring's keys: see `topicveil keys list`"
    );
    let mut names = keys.wrapped_keys();
    names.extend(wanted.keys().cloned());
    if let Some(name) = only {
        names = [name].into();
    } else if names.is_empty() {
        writeln!(io::stdout(), "no KMS wraps any key")?;
    } else if store.obeys_specs() {
        warn(&skip_deleted(&mut names, keys.held()))?;
    }
    let mut failures = Vec::new();
    for name in &names {
        let keys = KeyOperations::read(store).await?;
        let done = match keys.rewrap(name, wanted.get(name)).await {
            Ok(done) => done,
            Err(error) => {
                failures.push(format!("{name}: {error}"));
                continue;
            }
        };
        warn(&done.warnings)?;
        let (changed, same) = (done.rewrapped, done.already_current);
        let mut line = format!("{name}: rewrapped {changed} generations; {same} were current");
        if let Some(id) = &done.rotated {
            line += &format!("; writers move to generation {id}, which was never in clear");
        }
        if changed > 0 || done.rotated.is_some() {
            line += ": export the keys again";
        }
        writeln!(io::stdout(), "{line}")?;
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(ExitCode::SUCCESS)
}

/// Only an EncryptionKey can carry the request to the operator. Gives a warning for each.
fn skip_deleted(names: &mut BTreeSet<String>, held: &KeyFile) -> Vec<String> {
    let deleted = names.extract_if(.., |it| !held.keys.contains_key(it));
    Vec::from_iter(deleted.map(|name| {
        format!(
            "{name} is skipped, since only its Secrets are left: before you retire its KMS's earlier key, create the EncryptionKey again and rewrap it"
        )
    }))
}

fn list(held: &KeyFile, missing: &[(String, GenerationId)]) -> String {
    let mut generations: Vec<_> = held.generations.iter().collect();
    generations.sort_by_key(|it| (&it.key, it.created));
    let rows = generations.iter().map(|it| {
        let form = match (&it.material, it.kms()) {
            (Material::Destroyed { .. }, _) => "destroyed",
            (Material::Lost { .. }, _) => "lost",
            (Material::Plain(_), _) => "not wrapped",
            (_, Some(KmsSpec::Vault(_))) => "Vault",
            (_, Some(KmsSpec::AwsKms(_))) => "AWS KMS",
            (_, Some(KmsSpec::Plugin(_))) => "KMS plugin",
            _ => "unknown",
        };
        let created = match it.is_lost() {
            true => String::new(),
            false => format!("{:.0}", it.created),
        };
        let current = if held.current(&it.key) == Some(it) {
            "yes"
        } else {
            ""
        };
        vec![
            it.key.clone(),
            it.id.to_string(),
            created,
            form.into(),
            current.into(),
        ]
    });
    let missing = missing.iter().map(|(key, id)| {
        let cells = [key, &id.to_string(), "", "missing", ""];
        cells.map(String::from).to_vec()
    });
    topicveil_monitor::columns(
        &["KEY", "GENERATION", "CREATED", "MATERIAL", "CURRENT"],
        rows.chain(missing),
    )
}

fn warn(warnings: &[String]) -> io::Result<()> {
    warnings
        .iter()
        .try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))
}

pub fn confirm(key: &str, effect: &str) -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "{effect}: confirm it at a terminal, or pass --yes"
    );
    write!(io::stderr(), "After this, {effect}. Type {key} to go on: ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewrapping_skips_a_deleted_key_with_a_warning() {
        let mut held = KeyFile::default();
        held.keys.insert("kept".into(), Default::default());
        let mut names = BTreeSet::from(["deleted", "kept"].map(String::from));
        let warnings = skip_deleted(&mut names, &held);
        assert_eq!(Vec::from_iter(names), ["kept"]);
        assert!(matches!(&warnings[..], [only] if only.starts_with("deleted is skipped")));
    }
}
