//! The `topicveil` binary: arguments and wiring. Each command is a module with `Args` and `run`.

mod allocator;
mod capture;
mod cat;
mod cat_server;
mod completions;
mod definitions;
mod demo;
mod detect;
mod explain;
mod file_options;
mod inject;
mod keys;
mod lost;
mod migrate;
mod monitor;
mod operator;
mod options;
mod policy_test;
mod progress;
mod protect;
mod proxy;
mod purge;
mod report;
mod run;
mod scan;
mod serve;
mod sidecar;
mod source;
mod status;
mod subjects;
mod validate;
mod verify;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};

const EXAMPLES: &str = "\
Examples:
  topicveil demo
  topicveil validate -f rules.yaml
  topicveil protect -f rules.yaml --keyring keys.json customers.jsonl > protected.jsonl
  topicveil proxy -f rules.yaml --bootstrap kafka:9092 --listen 127.0.0.1:19092

Exit status: 0 success; 1 findings or blocked records; 2 error.";

/// Keep plaintext PII out of Kafka
#[derive(Parser)]
#[command(name = "topicveil", version, after_help = EXAMPLES)]
enum Command {
    Demo(demo::Args),
    Validate(validate::Args),
    Explain(explain::Args),
    Test(policy_test::Args),
    Protect(protect::Args),
    Cat(cat::Args),
    Purge(purge::Args),
    Scan(scan::Args),
    Verify(verify::Args),
    Detect(detect::Args),
    Status(status::Args),
    Lost(lost::Args),
    Report(report::Args),
    Keys(keys::Args),
    Subjects(subjects::Args),
    Migrate(migrate::Args),
    Operator(operator::Args),
    Monitor(monitor::Args),
    Inject(inject::Args),
    Proxy(proxy::Args),
    Serve(serve::Args),
    Sidecar(sidecar::Args),
    Capture(capture::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Definitions(definitions::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Validate(args) => validate::run(args),
            Self::Explain(args) => explain::run(args).await,
            Self::Test(args) => policy_test::run(args).await,
            Self::Protect(args) => protect::run(args).await,
            Self::Cat(args) => cat::run(args).await,
            Self::Purge(args) => purge::run(args).await,
            Self::Scan(args) => scan::run(args).await,
            Self::Verify(args) => verify::run(args).await,
            Self::Detect(args) => detect::run(args),
            Self::Status(args) => status::run(args).await,
            Self::Lost(args) => lost::run(args).await,
            Self::Report(args) => report::run(args).await,
            Self::Keys(args) => keys::run(args).await,
            Self::Subjects(args) => subjects::run(args).await,
            Self::Migrate(args) => migrate::run(args).await,
            Self::Operator(args) => operator::run(args).await,
            Self::Monitor(args) => monitor::run(args).await,
            Self::Inject(args) => inject::run(args),
            Self::Proxy(args) => proxy::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Sidecar(args) => sidecar::run(args).await,
            Self::Capture(args) => capture::run(args).await,
            Self::Completions(args) => completions::run(args),
            Self::Definitions(args) => definitions::run(args),
        }
    }
}

/// For a command that ran to its end.
fn exit_code(has_findings: bool) -> ExitCode {
    ExitCode::from(u8::from(has_findings))
}

fn main() -> ExitCode {
    let command = parse();
    if let Command::Sidecar(_) = command {
        become_slim_sidecar();
    }
    if let Command::Proxy(_) | Command::Sidecar(_) = command {
        allocator::restart_with_settings();
    }
    run::to_exit(command.run())
}

/// Pods name this program, which every release's image has and every release's webhook admits. Returns
/// if the slim one is not beside it.
fn become_slim_sidecar() {
    if let Ok(program) = std::env::current_exe() {
        let mut slim = process::Command::new(program.with_file_name(sidecar::PROGRAM));
        let _ = slim.args(std::env::args_os().skip(2)).exec();
    }
}

/// kubectl runs a program named `kubectl-topicveil` as `kubectl topicveil`, and help should say so.
fn parse() -> Command {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&program).ends_with("kubectl-topicveil");
    let name = if is_plugin {
        "kubectl topicveil"
    } else {
        "topicveil"
    };
    let matches = Command::command().bin_name(name).get_matches();
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_one_voice(command: &clap::Command) {
        let name = command.get_name();
        let about = command.get_about().expect(name).to_string();
        let verb = about.split([' ', ',']).next().unwrap();
        assert!(!verb.ends_with('s'), "{name}: begin with an imperative");
        for argument in command.get_arguments().filter(|it| !it.is_hide_set()) {
            let id = argument.get_id();
            let help = argument.get_help().map(ToString::to_string);
            let is_plain = |it: String| !it.contains("Default:") && !it.contains("By default");
            assert!(
                help.is_some_and(is_plain),
                "{name} {id}: describe it, with any default as `[default: ...]`"
            );
        }
        command.get_subcommands().for_each(assert_one_voice);
    }

    #[test]
    fn every_command_and_argument_has_help_in_one_voice() {
        assert_one_voice(&Command::command());
    }
}
