use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use topicveil_backends::{check_files, warnings_of};

use crate::options::ManifestOptions;

/// Check manifests, naming the file, line and cause of each mistake
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil validate -f rules.yaml
  topicveil validate -f policies/ -f connection.yaml

Exit status: 0 valid; 2 not valid.")]
pub struct Args {
    #[command(flatten)]
    manifests: ManifestOptions,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        !args.manifests.files.is_empty(),
        "name the manifests with -f"
    );
    let (documents, mistakes) = check_files(&args.manifests.files);
    for mistake in &mistakes {
        let _ = writeln!(io::stderr(), "{mistake}");
    }
    for warning in warnings_of(&documents) {
        let _ = writeln!(io::stderr(), "warning: {warning}");
    }
    match (mistakes.len(), documents.len()) {
        (0, 0) => bail!("-f holds no Topicveil resource and no `rules:`"),
        (0, 1) => writeln!(io::stdout(), "1 resource is valid")?,
        (0, valid) => writeln!(io::stdout(), "{valid} resources are valid")?,
        (1, _) => bail!("1 mistake"),
        (count, _) => bail!("{count} mistakes"),
    }
    Ok(ExitCode::SUCCESS)
}
