use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use topicveil_operator::lost::{LostResource, LostResources};

use crate::exit_code;
use crate::options::ClusterOptions;

/// List, restore or discard the resources that went away with their CRD
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil lost list
  topicveil lost restore --all
  topicveil lost discard PiiRule/shop/customer

Exit status: 0 success; 1 `list` found some; 2 error.")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Name each one. Its last version is still in force
    List {
        /// Print their manifests instead
        #[arg(long)]
        manifests: bool,
    },
    /// Create them again from the operator's copies
    Restore(Selection),
    /// Acknowledge that they are gone, which ends their protection
    Discard {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Selection {
    /// Names, as `lost list` shows them
    #[arg(value_name = "RESOURCE")]
    resources: Vec<String>,
    /// Take every lost resource
    #[arg(long)]
    all: bool,
}

impl Selection {
    fn of(&self, mut lost: Vec<LostResource>) -> Result<Vec<LostResource>> {
        let is = |it: &LostResource, name: &str| it.to_string().eq_ignore_ascii_case(name);
        for name in &self.resources {
            ensure!(
                lost.iter().any(|it| is(it, name)),
                "{name} is not a lost resource: see `topicveil lost list`"
            );
        }
        lost.retain(|it| self.all || self.resources.iter().any(|name| is(it, name)));
        Ok(lost)
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let cluster = LostResources::connect(&args.cluster.into()).await?;
    let (lost, mut out) = (cluster.list().await?, io::stdout());
    if lost.is_empty() {
        writeln!(io::stderr(), "No resource is lost.")?;
    }
    match args.command {
        Command::List { manifests: true } => {
            let manifests: Vec<_> = lost.iter().map(LostResource::manifest).collect();
            write!(out, "{}", serde_saphyr::to_string_multiple(&manifests)?)?;
            return Ok(exit_code(!lost.is_empty()));
        }
        Command::List { manifests: false } => {
            lost.iter().try_for_each(|it| writeln!(out, "{it}"))?;
            return Ok(exit_code(!lost.is_empty()));
        }
        Command::Restore(selection) => {
            let mut failed = 0;
            for resource in selection.of(lost)? {
                match cluster.restore(&resource).await {
                    Ok(()) => writeln!(out, "restored {resource}")?,
                    Err(error) => {
                        failed += 1;
                        writeln!(io::stderr(), "{resource}: {error}")?;
                    }
                }
            }
            ensure!(failed == 0, "{failed} could not be restored, and are kept");
        }
        Command::Discard { selection, yes } => {
            let selected = selection.of(lost)?;
            ensure!(
                yes || selected.is_empty() || confirm(&selected)?,
                "nothing was discarded"
            );
            for resource in selected {
                cluster.discard(&resource).await?;
                writeln!(out, "discarded {resource}")?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn confirm(selected: &[LostResource]) -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "what these protect will pass in clear: confirm it at a terminal, or pass --yes"
    );
    let mut err = io::stderr();
    selected.iter().try_for_each(|it| writeln!(err, "{it}"))?;
    write!(
        err,
        "What these protect will pass in clear. Type yes to go on: "
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == "yes")
}
