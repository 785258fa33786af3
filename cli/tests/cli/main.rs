//! The commands that need no server, run as users run them.

mod crate_graph;
mod demo;
mod detect;
mod files;
mod frame;
mod released_exports;
mod scan;
mod validate;

use std::path::Path;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_topicveil");

/// An empty folder to run in.
struct Shell(TempDir);

#[derive(Debug)]
struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Shell {
    fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path().join(name), content).expect("room for a file");
        self
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .current_dir(self.path())
            .args(arguments.split_whitespace());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &str) -> Run {
        self.command(arguments)
            .output()
            .expect("the binary runs")
            .into()
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().expect("an exit that no signal caused"),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Run {
    #[track_caller]
    fn ends(self, code: i32, in_stderr: &str) -> Self {
        assert!(
            self.code == code && self.stderr.contains(in_stderr),
            "{self:#?}"
        );
        self
    }
}
