//! The `topicveil-sidecar` binary: `topicveil sidecar` without the other commands, whose code would
//! take up memory in every pod.

mod allocator;
mod run;
mod sidecar;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = sidecar::PROGRAM, version)]
struct Command {
    #[command(flatten)]
    args: sidecar::Args,
}

fn main() -> ExitCode {
    let Command { args } = Command::parse();
    allocator::restart_with_settings();
    run::to_exit(sidecar::run(args))
}
