//! A client of the service. It blocks, and must be used where a Tokio runtime is at hand.

use std::io::{self, BufRead, BufReader, Read as _, Write};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use bytes::{Buf, Bytes};
use reqwest::{Response, Url};
use serde::Serialize;
use tokio::runtime::Handle;
use topicveil_api::{ControlError, http};
use topicveil_files::{Converter, FileError, OutputFormat};

use crate::messages::{Encoding, Ending, RECORD_SEPARATOR, SplitRequest, decode_schema};
use crate::{Code, Failure, Read, ReadRequest, Summary};

const PEER: &str = "the service";
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_ENDING_BYTES: u64 = 4096;
/// For a service that is busy or unavailable, before any of an answer has come.
const RETRY_PERIOD: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub enum Token {
    Text(String),
    /// It is read for each request, since the kubelet replaces it.
    File(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Service(#[from] Failure),
    #[error(transparent)]
    Connection(#[from] ControlError),
    #[error("the stream broke off, so the output is incomplete")]
    Broken,
    #[error(transparent)]
    Output(#[from] FileError),
}

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: Token,
    runtime: Handle,
}

struct Body<'a> {
    response: Response,
    chunk: Bytes,
    runtime: &'a Handle,
}

impl io::Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.response.chunk()) {
                Ok(Some(chunk)) => self.chunk = chunk,
                Ok(None) => return Ok(0),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        let count = self.chunk.len().min(buffer.len());
        self.chunk.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

fn broken<E>(_: E) -> ClientError {
    ClientError::Broken
}

fn unwritten(error: arrow_schema::ArrowError) -> FileError {
    FileError::Write(match error {
        arrow_schema::ArrowError::IoError(_, cause) => cause,
        other => io::Error::other(other),
    })
}

impl Client {
    /// Trusts `ca` alone or, without one, the system's authorities.
    pub fn new(url: &str, token: Token, ca: Option<&str>) -> Result<Self, ControlError> {
        let is_loopback = |url: &Url| {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        };
        let is_safe =
            |it: &Url| it.scheme() == "https" || (it.scheme() == "http" && is_loopback(it));
        let url = Url::parse(url).ok().filter(is_safe).ok_or_else(|| {
            ControlError::Invalid(
                "write the service's URL as https://HOST, or http:// for loopback".into(),
            )
        })?;
        let builder = http::builder(ca)?.redirect(reqwest::redirect::Policy::none());
        let builder = if is_loopback(&url) {
            builder.no_proxy()
        } else {
            builder
        };
        let http = builder.tcp_keepalive(Duration::from_secs(30)).build();
        Ok(Self {
            http: http.map_err(|error| http::unreachable(PEER, error))?,
            runtime: Handle::current(),
            url,
            token,
        })
    }

    /// With `has_answered` the URL is known to be right, so a lost connection is a replica that is leaving.
    async fn post(
        &self,
        route: &str,
        body: &impl Serialize,
        has_answered: bool,
    ) -> Result<Response, ClientError> {
        let url = format!("{}/v1/{route}", self.url.as_str().trim_end_matches('/'));
        let began = Instant::now();
        loop {
            let token = match &self.token {
                Token::Text(token) => token.clone(),
                Token::File(path) => std::fs::read_to_string(path).map_err(|error| {
                    ControlError::Invalid(format!("cannot read {}: {error}", path.display()))
                })?,
            };
            let token = token.trim_start_matches('\u{feff}').trim();
            let sent = self
                .http
                .post(&url)
                .bearer_auth(token)
                .json(body)
                .send()
                .await;
            if sent.is_err() && has_answered && began.elapsed() < RETRY_PERIOD {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            }
            let response = sent.map_err(|error| http::unreachable(PEER, error))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let answer = http::body(PEER, response, MAX_ANSWER_BYTES).await?;
            let Ok(Ending::Error(failure)) = serde_json::from_slice(&answer) else {
                let cause = format!("{PEER} answered {status}, with no reason: check its URL");
                return Err(ControlError::Unavailable(cause).into());
            };
            let is_passing = matches!(failure.code, Code::Busy | Code::Unavailable);
            if !is_passing || began.elapsed() > RETRY_PERIOD {
                return Err(failure.into());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    pub fn open(&self, request: &ReadRequest) -> Result<Read, ClientError> {
        self.runtime.block_on(async {
            let answer = http::body(
                PEER,
                self.post("reads", request, false).await?,
                MAX_ANSWER_BYTES,
            );
            Ok(http::json(PEER, &answer.await?)?)
        })
    }

    /// Gives each split's rows to `take`, and adds up the endings.
    fn each_split(
        &self,
        read: &Read,
        format: Encoding,
        mut take: impl FnMut(&mut BufReader<Body>) -> Result<(), ClientError>,
    ) -> Result<Summary, ClientError> {
        let mut total = Summary::default();
        for split in &read.splits {
            let request = SplitRequest {
                ticket: read.ticket.clone(),
                split: split.clone(),
                format,
                summary: true,
            };
            let body = Body {
                response: self.runtime.block_on(self.post("splits", &request, true))?,
                chunk: Bytes::new(),
                runtime: &self.runtime,
            };
            let (mut body, mut rest) = (BufReader::with_capacity(256 << 10, body), Vec::new());
            take(&mut body)?;
            let mut ending = body.take(MAX_ENDING_BYTES + 1);
            ending.read_to_end(&mut rest).map_err(broken)?;
            let ending = rest.strip_prefix(&[RECORD_SEPARATOR]).unwrap_or_default();
            match serde_json::from_slice(ending).map_err(broken)? {
                Ending::Summary(summary) => total += summary,
                Ending::Error(failure) => return Err(failure.into()),
            }
        }
        Ok(total)
    }

    /// Writes the rows of all splits as one stream.
    pub fn copy(
        &self,
        read: &Read,
        format: OutputFormat,
        out: &mut dyn Write,
    ) -> Result<Summary, ClientError> {
        let schema = decode_schema(&read.schema)?;
        if format != OutputFormat::Arrow {
            let mut converter = Converter::new(format, Vec::new()).with_schema(schema);
            return self.each_split(read, Encoding::Jsonl, |body| {
                copy_lines(body, &mut converter, out)
            });
        }
        let mut writer = StreamWriter::try_new_buffered(out, &schema).map_err(unwritten)?;
        let copied = self.each_split(read, Encoding::Arrow, |body| {
            for rows in StreamReader::try_new(body, None).map_err(broken)? {
                writer.write(&rows.map_err(broken)?).map_err(unwritten)?;
            }
            Ok(())
        });
        match copied {
            Ok(_) => writer.finish().map_err(unwritten)?,
            // So that the next program in a pipe fails too.
            Err(_) => drop(writer.get_mut().write_all(crate::stream::ARROW_UNFINISHED)),
        }
        writer.get_mut().flush().map_err(FileError::Write)?;
        copied
    }
}

/// Up to the ending. Only whole lines are passed on.
fn copy_lines(
    body: &mut impl BufRead,
    converter: &mut Converter,
    out: &mut dyn Write,
) -> Result<(), ClientError> {
    let mut lines = Vec::new();
    loop {
        let chunk = body.fill_buf().map_err(broken)?;
        let end = memchr::memchr(RECORD_SEPARATOR, chunk).unwrap_or(chunk.len());
        if end == 0 {
            return lines.is_empty().then_some(()).ok_or(ClientError::Broken);
        }
        let whole = memchr::memrchr(b'\n', &chunk[..end]).map_or(0, |at| at + 1);
        if whole > 0 {
            lines.extend(&chunk[..whole]);
            converter.write_lines(std::mem::take(&mut lines), out)?;
        }
        lines.extend(&chunk[whole..end]);
        body.consume(end);
    }
}
