//! `cat --server`: the data service's client.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::ValueHint;
use jiff::Timestamp;
use topicveil_files::{FileError, OutputFormat};
use topicveil_rules::parse_period;
use topicveil_server::ReadRequest;
use topicveil_server::client::{Client, ClientError, Token};

const TOKEN_VARIABLE: &str = "TOPICVEIL_TOKEN";
const TOKEN_FILE_VARIABLE: &str = "TOPICVEIL_TOKEN_FILE";

#[derive(clap::Args)]
#[command(next_help_heading = "Data service")]
pub struct ServerOptions {
    /// Read a source of this data service, in place of files
    #[arg(long, value_name = "URL", conflicts_with_all = ["files", "keyring", "topic", "to", "workload", "FormatOptions"])]
    pub server: Option<String>,
    /// Your token [default: $TOPICVEIL_TOKEN, else the file $TOPICVEIL_TOKEN_FILE]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "server")]
    token_file: Option<PathBuf>,
    /// Trust the certificate authorities in this PEM file [default: the system's]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, env = "TOPICVEIL_CA_FILE")]
    server_ca: Option<PathBuf>,
    /// Of a topic, only the records of this last period, such as 30m, or from this time on
    #[arg(long, value_name = "PERIOD|TIME", value_parser = since, requires = "server")]
    since: Option<Timestamp>,
}

fn since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |period| Timestamp::now().checked_sub(period).ok();
    let time = text.parse().ok().or_else(|| ago(parse_period(text).ok()?));
    time.ok_or("write a period such as 30m or 2d, or a time such as 2026-01-31T12:00:00Z")
}

impl ServerOptions {
    fn client(&self, url: &str) -> Result<Client> {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
        let token = (self.token_file.clone().map(Token::File))
            .or_else(|| variable(TOKEN_VARIABLE).map(Token::Text))
            .or_else(|| variable(TOKEN_FILE_VARIABLE).map(|it| Token::File(it.into())))
            .with_context(|| format!("give a token with --token-file, or set {TOKEN_VARIABLE}"))?;
        let read = |path: &PathBuf| {
            std::fs::read_to_string(path).with_context(|| format!("--server-ca {}", path.display()))
        };
        let ca = self.server_ca.as_ref().map(read).transpose()?;
        Ok(Client::new(url, token, ca.as_deref())?)
    }

    /// `request` has all but the source. It blocks.
    pub fn cat(
        &self,
        url: &str,
        inputs: &[PathBuf],
        request: ReadRequest,
        format: OutputFormat,
        is_strict: bool,
    ) -> Result<ExitCode> {
        let [source] = inputs else {
            bail!("with --server, name one source");
        };
        let client = self.client(url)?;
        let read = client.open(&ReadRequest {
            source: source.to_string_lossy().into(),
            since: self.since,
            ..request
        })?;
        let summary = match client.copy(&read, format, &mut io::stdout().lock()) {
            Err(ClientError::Output(FileError::Write(cause))) => return Err(cause.into()),
            copied => copied?,
        };
        let others = [
            (
                read.skipped_files,
                "files of the source are passed over: they are links, hidden, or of no known format",
            ),
            (summary.withheld, "records are withheld by a rule"),
            (
                summary.unread,
                "records passed with some part not inspected",
            ),
            // It counts columns that were not chosen too.
            (
                summary.closed * u64::from(is_strict),
                "envelopes are left closed",
            ),
        ];
        let others = others.iter().filter(|it| it.0 > 0);
        let mut warnings = summary.losses();
        warnings.extend(others.map(|(count, what)| format!("{count} {what}")));
        for warning in &warnings {
            let _ = writeln!(io::stderr(), "warning: {warning}");
        }
        let _ = writeln!(io::stderr(), "read {}: {} records", read.id, summary.rows);
        if is_strict && !warnings.is_empty() {
            bail!("--strict: not every record was read whole");
        }
        Ok(crate::exit_code(!warnings.is_empty()))
    }
}
