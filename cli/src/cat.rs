use std::io;
use std::process::ExitCode;

use anyhow::Context;
use topicveil_control::{Direct, DirectOptions, telemetry};

use crate::file_pass::{FileOptions, Notices};
use crate::options::{KeyringOptions, ManifestOptions};

/// Decrypt JSON Lines and apply fetch rules: records on stdout, findings on stderr
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil cat --keyring keys.json encrypted.jsonl
  topicveil cat -f analysts.yaml --keyring keys.json --topic demo.customer export.jsonl")]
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
    let (manifests, keyring) = (args.manifests.load()?, args.keyring.keyring);
    if let Some(path) = &keyring {
        // A mistyped path would otherwise pass for a keyring with no keys yet.
        path.metadata()
            .with_context(|| format!("--keyring {}", path.display()))?;
    }
    let has_keyring = keyring.is_some();
    let direct = DirectOptions {
        manifests,
        keyring,
        any_field: true,
        ..Default::default()
    };
    let (mut input, inspector, mut topic) = args.file.open(Direct::start(direct).await?).await?;
    let mut notices = Notices::new();
    if has_keyring && inspector.policies().borrow().grants.is_empty() {
        notices
            .warn("nothing is decrypted: -f holds an AccessPolicy, and it grants only workloads");
    }
    let notify = &mut |notice: &topicveil_files::Notice| notices.print(notice);
    let summary = topicveil_files::reveal(&mut input, io::stdout(), &mut topic, notify).await;
    notices.conclude(summary)
}
