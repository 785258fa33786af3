use std::io;
use std::process::ExitCode;

use anyhow::ensure;
use topicveil_control::{Direct, DirectOptions, telemetry};

use crate::file_pass::{FileOptions, Notices};
use crate::options::{KeyringOptions, ManifestOptions};

/// Apply produce rules to JSON Lines: protected records on stdout, findings on stderr
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil protect -f rules.yaml customers.jsonl > masked.jsonl
  export-customers | topicveil protect -f rules.yaml --keyring keys.json - > encrypted.jsonl

Exit status: 0 nothing matched; 1 something was found, changed or left out; 2 error, and the
output is incomplete.")]
pub struct Args {
    #[command(flatten)]
    manifests: ManifestOptions,

    #[command(flatten)]
    keyring: KeyringOptions,

    #[command(flatten)]
    file: FileOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    telemetry::init_plain(tracing::Level::WARN);
    let manifests = args.manifests.load_rules()?;
    let direct = DirectOptions {
        manifests,
        keyring: args.keyring.keyring,
        ..Default::default()
    };
    let direct = Direct::start(direct).await?;
    direct.prepare_keys().await?;
    let (mut input, inspector, mut topic) = args.file.open(direct).await?;
    ensure!(
        topic.inspects_produce(),
        "no rule applies, so nothing would be protected: \
         check --topic against the rules' `topics`, and their `direction`"
    );
    let mut notices = Notices::new();
    let notify = &mut |notice: &topicveil_files::Notice| notices.print(notice);
    let summary = topicveil_files::protect(&mut input, io::stdout(), &mut topic, notify).await;
    if summary.as_ref().is_ok_and(|summary| summary.records > 0) {
        for rule in inspector.unseen_rules() {
            notices.warn(&format!("no record has the path of rule {rule}"));
        }
    }
    notices.conclude(summary)
}
