use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueHint;
use serde_json::Value;
use topicveil_api::{ErasedSecret, Receipt, SubjectCommand, SubjectOutcome};
use topicveil_engine::{SecretId, SubjectDigest};
use topicveil_files::read_ids;

use super::{Store, unexpected};
use crate::keys::confirm;

/// Delete people's secrets for good, wait until every reader and writer has dropped them, and print a receipt
#[derive(clap::Args)]
pub struct Erase {
    /// The EncryptionKey
    #[arg(long)]
    key: String,
    /// The people's IDs, as the rules' `subject` finds them
    #[arg(value_name = "ID", required_unless_present = "from")]
    ids: Vec<String>,
    /// A file with an ID on each line, or `-` for standard input
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    from: Option<PathBuf>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

/// Erase again what receipts name, after the store has been restored from a backup
///
/// Run it after every restore, with an empty file if nobody has been erased: it also has readers and
/// writers drop the secrets that the backup lacks.
#[derive(clap::Args)]
pub struct Replay {
    /// The EncryptionKey. Receipts of other keys are passed over
    #[arg(long)]
    key: String,
    /// Files of receipts or of audit events, or `-` for standard input
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
}

/// Give up on secrets that no backup of the store holds, so that their readers carry on
///
/// They get empty values, as for an erased person.
#[derive(clap::Args)]
pub struct DeclareLost {
    /// The EncryptionKey
    #[arg(long)]
    key: String,
    /// The secrets' IDs, as the readers' error shows them
    #[arg(value_name = "SECRET", required = true)]
    secrets: Vec<SecretId>,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

fn read(path: &Path) -> Result<String> {
    let text = match path == "-" {
        true => io::read_to_string(io::stdin()),
        false => std::fs::read_to_string(path),
    };
    text.with_context(|| format!("{} must be a file of UTF-8 text", path.display()))
}

impl Erase {
    pub async fn run(self, store: &Store) -> Result<ExitCode> {
        let list = self
            .from
            .as_deref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        let listed = read_ids(&list).map_err(|problem| anyhow!("--from: {problem}"))?;
        let ids = self.ids.iter().map(String::as_str).chain(listed);
        let subjects: Option<BTreeSet<_>> = ids.map(SubjectDigest::of).collect();
        let subjects = Vec::from_iter(subjects.context("an ID is blank")?);
        ensure!(!subjects.is_empty(), "--from holds no ID");
        let (key, count) = (&self.key, subjects.len());
        let effect = format!(
            "nothing that {key} has encrypted for {} can be read again",
            people(count)
        );
        ensure!(self.yes || confirm(key, &effect)?, "nobody was erased");
        let (mut unknown, mut unreached) = (0, BTreeSet::new());
        for subjects in subjects.chunks(Receipt::MAX_PEOPLE) {
            let outcome = store.run(key, SubjectCommand::Erase(subjects.into())).await;
            let outcome =
                outcome.context("the erasure is not confirmed, and is safe to run again")?;
            let SubjectOutcome::Erased(receipt) = &outcome else {
                return Err(unexpected());
            };
            writeln!(io::stdout(), "{}", serde_json::to_string(&receipt)?)?;
            store.audit(key, &outcome)?;
            unknown += receipt.unknown;
            unreached.extend(receipt.unreached.iter().cloned());
        }
        if unknown > 0 {
            writeln!(
                io::stderr(),
                "warning: {key} has never encrypted anything for {unknown} of them: check the IDs"
            )?;
        }
        writeln!(
            io::stderr(),
            "erased {}: keep the receipt, to replay after a restore",
            people(count)
        )?;
        Ok(crate::exit_code(warn_of_unreached(&unreached)?))
    }
}

fn people(count: usize) -> String {
    format!("{count} {}", if count == 1 { "person" } else { "people" })
}

/// Returns whether there were any.
fn warn_of_unreached(unreached: &BTreeSet<String>) -> Result<bool> {
    for holder in unreached {
        writeln!(
            io::stderr(),
            "warning: {holder} did not confirm, and may use the secrets until it is heard from, or for an hour: stop it"
        )?;
    }
    Ok(!unreached.is_empty())
}

impl Replay {
    pub async fn run(self, store: &Store) -> Result<ExitCode> {
        let (mut markers, mut others) = (Vec::new(), 0);
        for file in &self.files {
            let receipts = receipts(&read(file)?).with_context(|| file.display().to_string())?;
            for receipt in receipts {
                others += usize::from(receipt.key != self.key);
                markers.extend(
                    receipt
                        .secrets
                        .into_iter()
                        .filter(|_| receipt.key == self.key),
                );
            }
        }
        ensure!(
            !markers.is_empty() || others == 0,
            "all {others} receipts are of other keys than {}: check --key",
            self.key
        );
        // With none, holders must still be told of the restore.
        let none = markers.is_empty().then_some(&[] as &[ErasedSecret]);
        let has_doubts = warn_of_doubts(store, &self.key, &markers).await?;
        let (mut total, mut all_unreached) = (0, BTreeSet::new());
        for markers in markers.chunks(Receipt::MAX_REPLAYED).chain(none) {
            let outcome = store
                .run(&self.key, SubjectCommand::Replay(markers.into()))
                .await?;
            store.audit(&self.key, &outcome)?;
            let SubjectOutcome::Replayed { deleted, unreached } = outcome else {
                return Err(unexpected());
            };
            total += deleted;
            all_unreached.extend(unreached);
        }
        let named = BTreeSet::from_iter(markers.iter().map(|it| it.id)).len();
        writeln!(
            io::stdout(),
            "the receipts name {named} secrets; {total} were back, and are erased again"
        )?;
        let has_unreached = warn_of_unreached(&all_unreached)?;
        Ok(crate::exit_code(has_doubts || has_unreached))
    }
}

/// Returns whether there were any.
async fn warn_of_doubts(store: &Store, key: &str, markers: &[ErasedSecret]) -> Result<bool> {
    let erased = markers.iter().filter(|it| !it.is_declared_lost());
    let (erased, mut doubts) = (Vec::from_iter(erased.cloned()), BTreeMap::new());
    for markers in erased.chunks(Receipt::MAX_REPLAYED) {
        let command = SubjectCommand::CheckReplay(markers.into());
        let SubjectOutcome::Doubtful(secrets) = store.run(key, command).await? else {
            return Err(unexpected());
        };
        doubts.extend(secrets.iter().map(|it| (it.id, it.at)));
    }
    // One request does not know what another names.
    for marker in &erased {
        doubts.remove(&marker.id);
    }
    for (secret, at) in &doubts {
        writeln!(
            io::stderr(),
            "warning: a person who was erased at {at} has the secret {secret}, which no receipt names: unless they have returned since, erase them again"
        )?;
    }
    Ok(!doubts.is_empty())
}

/// One after the other, in a list, or inside audit events. Other audit events are passed over.
fn receipts(text: &str) -> Result<Vec<Receipt>> {
    let mut receipts = Vec::new();
    for value in serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter()
    {
        let values = match value.context("it must hold only JSON, as `subjects erase` prints it")? {
            Value::Array(values) => values,
            value => vec![value],
        };
        for mut value in values {
            if value.get("audit").is_some() {
                value = value["receipt"].take();
            }
            match value["version"].as_u64() {
                _ if value.is_null() => {}
                Some(version) if version > Receipt::VERSION.into() => {
                    bail!("a receipt of version {version} needs a newer topicveil")
                }
                _ => receipts.push(
                    serde_json::from_value(value)
                        .context("it holds something that is no receipt")?,
                ),
            }
        }
    }
    Ok(receipts)
}

impl DeclareLost {
    pub async fn run(self, store: &Store) -> Result<ExitCode> {
        let effect = "readers will commit past what these secrets encrypted, and get it empty";
        ensure!(
            self.yes || confirm(&self.key, effect)?,
            "nothing was declared"
        );
        for secrets in self.secrets.chunks(Receipt::MAX_PEOPLE) {
            let outcome = store
                .run(&self.key, SubjectCommand::DeclareLost(secrets.into()))
                .await?;
            store.audit(&self.key, &outcome)?;
        }
        writeln!(
            io::stdout(),
            "{} secrets are declared lost",
            self.secrets.len()
        )?;
        Ok(ExitCode::SUCCESS)
    }
}
