use std::collections::HashMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use topicveil_backends::check_rules;
use topicveil_crds::{Document, ManifestError, Manifests};

use crate::options::ManifestOptions;

/// Check manifests, naming the file, line and cause of each mistake
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil validate -f rules.yaml
  topicveil validate -f policies/ -f connection.yaml

Exit status: 0 valid, 2 not valid.")]
pub struct Args {
    #[command(flatten)]
    manifests: ManifestOptions,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        !args.manifests.files.is_empty(),
        "name the manifests with -f"
    );
    let (mut documents, mut mistakes) = (Vec::new(), Vec::new());
    for path in &args.manifests.files {
        match Manifests::load(std::slice::from_ref(path)) {
            Ok(manifests) => {
                mistakes.extend(check_rules(&manifests));
                documents.extend(manifests.documents);
            }
            Err(mistake) => mistakes.push(mistake),
        }
    }
    mistakes.extend(repeats(&documents));
    for mistake in &mistakes {
        let _ = writeln!(io::stderr(), "{mistake}");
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

/// `kubectl apply` would let the later of two resources with one name replace the earlier.
fn repeats(documents: &[Document]) -> Vec<ManifestError> {
    let mut seen = HashMap::new();
    let repeats = documents.iter().filter_map(|document| {
        let name = document.full_name();
        let kind = std::mem::discriminant(&document.resource);
        let earlier = seen.insert((kind, name.clone()), &document.file)?;
        Some(document.error_at(
            "",
            format!("{name} is also defined in {earlier}: rename one"),
        ))
    });
    repeats.collect()
}
