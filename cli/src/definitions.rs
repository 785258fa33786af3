use std::io::{self, Write};
use std::process::ExitCode;

/// Print the CustomResourceDefinitions, for the chart
#[derive(clap::Args)]
pub struct Args {}

/// Deleting a definition deletes every rule, so Helm, Argo CD and Flux may not.
const KEEP: [(&str, &str); 3] = [
    ("helm.sh/resource-policy", "keep"),
    (
        "argocd.argoproj.io/sync-options",
        "Delete=false,Prune=false",
    ),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    let mut definitions = topicveil_crds::definitions();
    for definition in &mut definitions {
        let annotations = definition.metadata.annotations.get_or_insert_default();
        annotations.extend(KEEP.map(|(name, value)| (name.into(), value.into())));
    }
    write!(
        io::stdout(),
        "{}",
        serde_saphyr::to_string_multiple(&definitions)?
    )?;
    Ok(ExitCode::SUCCESS)
}
