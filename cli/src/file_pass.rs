//! What `protect` and `cat` share.

use std::io::{self, LineWriter, Stderr, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ValueHint;
use topicveil_control::{Direct, Inspector, Topic};
use topicveil_crds::DEFAULT_CONNECTION;
use topicveil_files::{FileError, Input, Notice, Summary};

#[derive(clap::Args)]
pub struct FileOptions {
    /// Treat the records as this topic's. Without it, every rule applies whatever its `topics`
    #[arg(long)]
    topic: Option<String>,

    /// JSON Lines, or `-` for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
}

impl FileOptions {
    pub async fn open(
        &self,
        direct: Arc<Direct>,
    ) -> anyhow::Result<(Input, Arc<Inspector>, Topic)> {
        let input = Input::open(&self.file)?;
        let inspector = Inspector::start(direct).await;
        let topic = match &self.topic {
            Some(name) => inspector.topic(DEFAULT_CONNECTION, name),
            None => inspector.without_topic(),
        };
        Ok((input, inspector, topic))
    }
}

/// Findings on stderr. Losing stderr does not stop a pass: its exit status still tells.
pub struct Notices(LineWriter<Stderr>);

impl Notices {
    pub fn new() -> Self {
        Self(LineWriter::new(io::stderr()))
    }

    pub fn print(&mut self, notice: &Notice) {
        let _ = writeln!(self.0, "{notice}");
    }

    pub fn warn(&mut self, warning: &str) {
        let _ = writeln!(self.0, "warning: {warning}");
    }

    pub fn conclude(mut self, ending: Result<Summary, FileError>) -> anyhow::Result<ExitCode> {
        match ending {
            Ok(summary) => {
                if !summary.is_clean() {
                    let _ = writeln!(self.0, "{summary}");
                }
                Ok(crate::exit_code(!summary.is_clean()))
            }
            Err(FileError::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                Err(error.into())
            }
            Err(error) => Err(error.into()),
        }
    }
}
