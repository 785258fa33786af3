use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use topicveil_backends::DirectOptions;
use topicveil_explain::policy_test::{TestFile, find_tests};
use topicveil_telemetry as telemetry;

use crate::explain::line;
use crate::options::{ClusterOptions, KafkaOptions, ManifestOptions};
use crate::progress;
use crate::source::{Keys, Source, SourceOptions};

/// Run policy tests: what is stored of a record, and what each reader gets
///
/// A file's tests run against the manifests that its `policy` names, or else those beside it, or
/// else the cluster's. No key, broker or registry is used.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topicveil test examples/hr
  topicveil test -f policies/ tests/
  topicveil test --cluster tests/

Exit status: 0 every test passed; 1 some failed; 2 a mistake in a test or the policy, or no test.")]
pub struct Args {
    /// Folders with files of tests, at any depth, or single files
    #[arg(value_name = "FOLDER", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    manifests: ManifestOptions,
    /// Test what is in force in the cluster, whatever policy the files name
    #[arg(long = "cluster", conflicts_with = "files")]
    uses_cluster: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl Args {
    async fn policy_of(&self, file: &TestFile) -> Result<Source> {
        let mut manifests = self.manifests.clone();
        if manifests.files.is_empty() && !self.uses_cluster && !self.cluster.is_given() {
            manifests.files.clone_from(&file.policy);
        }
        let workloads = Vec::from_iter(file.workloads().cloned());
        let source = SourceOptions::new(manifests, self.cluster.clone());
        let kafka = KafkaOptions::default();
        let loaded = source.load(Keys::Throwaway(&workloads), &kafka).await;
        loaded.with_context(|| format!("the policy of {}", file.path.display()))
    }
}

#[derive(Default)]
struct Totals {
    passed: usize,
    failed: usize,
    mistakes: usize,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    telemetry::init_plain(tracing::Level::ERROR);
    let mut files = Vec::new();
    for path in &args.paths {
        files.extend(find_tests(path)?);
    }
    let count = files.iter().map(|it| it.tests.len() as u64).sum();
    let (bar, mut totals) = (progress::bar(count, "{pos}/{len}"), Totals::default());
    // The exit status must tell of failures even if nobody reads to the end.
    let print = |text: String| bar.suspend(|| drop(write!(io::stdout(), "{text}")));
    for file in &files {
        let source = args.policy_of(file).await?;
        print(line(&format!(
            "{}, against {}",
            file.path.display(),
            source.origin
        )));
        for warning in &source.warnings {
            print(line(&format!("  note: {warning}")));
        }
        for test in &file.tests {
            print(run_one(test, &source.direct, &mut totals).await);
            bar.inc(1);
        }
    }
    print(format!(
        "{} passed, {} failed\n",
        totals.passed, totals.failed
    ));
    match totals.mistakes {
        0 => Ok(crate::exit_code(totals.failed > 0)),
        1 => bail!("1 test has a mistake"),
        count => bail!("{count} tests have mistakes"),
    }
}

async fn run_one(
    test: &topicveil_explain::policy_test::Test,
    policy: &DirectOptions,
    totals: &mut Totals,
) -> String {
    let (count, mark, details) = match test.run(policy).await {
        Ok(failures) if failures.is_empty() => (&mut totals.passed, "ok", failures),
        Ok(failures) => {
            let placed = failures.iter().map(|it| format!("{}: {it}", test.place));
            (&mut totals.failed, "FAIL", placed.collect())
        }
        Err(mistake) => (&mut totals.mistakes, "ERROR", vec![mistake.to_string()]),
    };
    *count += 1;
    let details = details.iter().map(|it| line(&format!("        {it}")));
    line(&format!("  {mark:5} {}", test.name)) + &String::from_iter(details)
}
