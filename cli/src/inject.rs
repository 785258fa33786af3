use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;
use topicveil_crds::{Manifests, Resource};
use topicveil_operator::admission::{Preview, PreviewOutcome};

const MAX_MEBIBYTES: u64 = 16;

/// Print a manifest as the webhooks would change it, or why they would not
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil inject -f connection.yaml deployment.yaml
  helm template shop | topicveil inject -f connection.yaml -

Exit status: 0 everything would be admitted; 1 something would be refused; 2 error.")]
pub struct Args {
    /// Manifests with the cluster's KafkaConnections, or a folder of them. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "MANIFESTS")]
    manifests: Vec<PathBuf>,

    /// A label of the namespace, such as topicveil.dev/enforce=true. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = crate::options::label)]
    namespace_label: Vec<(String, String)>,

    /// The sidecar's image
    #[arg(long, default_value = concat!("topicveil:", env!("CARGO_PKG_VERSION")))]
    image: String,

    /// Pods and workloads, as YAML or JSON, or `-` for standard input. Its Namespaces and KafkaConnections count too
    file: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = args.file.display().to_string();
    let mut documents = read(&args.file).context(file.clone())?;
    let mut preview = Preview::new(args.image, args.namespace_label.into_iter().collect());
    for document in Manifests::load(&args.manifests)?.documents {
        if let Resource::KafkaConnection(spec) = document.resource {
            preview.add_connection(document.name, spec);
        }
    }
    for object in documents.iter_mut().flat_map(objects) {
        preview
            .learn(object)
            .with_context(|| format!("{file}: {}", title(object)))?;
    }

    let mut outcomes = Vec::new();
    for object in documents.iter_mut().flat_map(objects) {
        let title = title(object);
        let admitted = preview
            .admit(object)
            .with_context(|| format!("{file}: {title}"))?;
        if let Some((outcome, warnings)) = admitted {
            writeln!(io::stderr(), "{title}: {outcome}")?;
            for warning in warnings {
                writeln!(io::stderr(), "{title}: warning: {warning}")?;
            }
            outcomes.push(outcome);
        }
    }
    ensure!(!outcomes.is_empty(), "{file} holds no pod or workload");
    // Printing nothing keeps a pipeline from applying the rest.
    if outcomes
        .iter()
        .any(|outcome| matches!(outcome, PreviewOutcome::Refused(_)))
    {
        return Ok(ExitCode::FAILURE);
    }
    write!(
        io::stdout(),
        "{}",
        serde_saphyr::to_string_multiple(&documents)?
    )?;
    Ok(ExitCode::SUCCESS)
}

fn read(file: &Path) -> anyhow::Result<Vec<Value>> {
    let source: Box<dyn Read> = if file == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file)?)
    };
    let limit = MAX_MEBIBYTES << 20;
    let text = io::read_to_string(source.take(limit + 1)).context("not readable as UTF-8 text")?;
    ensure!(
        text.len() as u64 <= limit,
        "larger than {MAX_MEBIBYTES} MiB: split it"
    );
    let options = serde_saphyr::options! {
        // As Kubernetes reads `defaultMode: 0644`.
        legacy_octal_numbers: true,
        // A snippet could show a Secret that shares the file.
        with_snippet: false,
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 4_000_000, max_events: 8_000_000 },
    };
    let mut documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options)
        .map_err(|error| anyhow!("not valid YAML: {error}"))?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// The items of a List, or the document itself.
fn objects(document: &mut Value) -> Vec<&mut Value> {
    let is_list = document["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    if is_list && document["items"].is_array() {
        document["items"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .collect()
    } else {
        vec![document]
    }
}

fn title(object: &Value) -> String {
    let metadata = &object["metadata"];
    let name = metadata["name"]
        .as_str()
        .or(metadata["generateName"].as_str());
    let kind = object["kind"].as_str().unwrap_or_default();
    format!("{kind} {}", name.unwrap_or("with no name"))
        .escape_debug()
        .to_string()
}
