//! Runs a command, and turns its end into an exit status.

use std::io::{self, Write};
use std::process::ExitCode;

const ERROR: u8 = 2;

pub fn to_exit(command: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    let outcome = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(topicveil_engine::STACK_SIZE)
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(command);
            // A Kafka client that is still waiting for a broker must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "error: {error:#}");
        ExitCode::from(ERROR)
    })
}

/// Whether the reader of our output has seen enough, as `head` does. The causes of other errors
/// are not searched: a broken connection is a failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
