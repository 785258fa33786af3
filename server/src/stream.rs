//! Carries rows from the thread that makes them to the client, and ends so that no failure passes for
//! the end of the data.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::access::Access;
use crate::failure::blocking;
use crate::messages::{ARROW, Encoding, Ending, JSON_LINES, RECORD_SEPARATOR, to_json};
use crate::routes::{Response, log, respond};
use crate::service::Service;
use crate::{Code, Failure, Summary, metrics};

const ARROW_END: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
/// It promises a message of 16 KiB, which the text of an error never fills. Arrow's readers take a
/// stream that stops between messages for a whole one.
pub const ARROW_UNFINISHED: &[u8] = &[0xff, 0xff, 0xff, 0xff, 0, 0x40, 0, 0];
/// hyper drops what it has not yet written when a body fails.
const TIME_TO_WRITE: Duration = Duration::from_millis(200);

/// The summary, and the bytes that end the rows.
type Finished = (Summary, Vec<u8>);

/// What is written between two flushes is sent whole or not at all.
pub struct Outlet {
    pending: Vec<u8>,
    chunks: mpsc::Sender<Bytes>,
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let is_open = match std::mem::take(&mut self.pending) {
            chunk if chunk.is_empty() => !self.chunks.is_closed(),
            chunk => self.chunks.blocking_send(chunk.into()).is_ok(),
        };
        is_open
            .then_some(())
            .ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

/// The client's side. The status waits for the first bytes, so that an early failure has its own.
struct Client {
    status: Option<oneshot::Sender<Result<(), Failure>>>,
    body: mpsc::Sender<io::Result<Frame<Bytes>>>,
    patience: Duration,
}

impl Client {
    async fn send(&mut self, bytes: impl Into<Bytes>) -> Result<(), Failure> {
        if let Some(status) = self.status.take() {
            let _ = status.send(Ok(()));
        }
        let sending = self.body.send(Ok(Frame::data(bytes.into())));
        match timeout(self.patience, sending).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(gone()),
            Err(_) => Err(Code::TooSlow.because(
                "the client took nothing for too long: read faster, or raise the service's --client-timeout",
            )),
        }
    }
}

fn gone() -> Failure {
    Code::Invalid.because("the client has gone")
}

pub struct Stream {
    pub service: Arc<Service>,
    pub access: Access,
    pub encoding: Encoding,
    pub has_ending: bool,
}

impl Stream {
    /// `work` blocks. Its writes fail once the stream has been stopped.
    pub async fn respond(
        self,
        work: impl FnOnce(&mut Outlet) -> Result<Finished, Failure> + Send + 'static,
    ) -> Result<Response, Failure> {
        let ((status, answered), (body, mut frames)) = (oneshot::channel(), mpsc::channel(1));
        let content_type = match self.encoding {
            Encoding::Arrow => ARROW,
            Encoding::Jsonl => JSON_LINES,
        };
        let mut client = Client {
            status: Some(status),
            body,
            patience: self.service.options.client_timeout,
        };
        tokio::spawn(async move {
            let outcome = tokio::select! {
                biased;
                failure = self.service.interruption(&self.access, false) => Err(failure),
                outcome = forward(work, &mut client) => outcome,
            };
            self.end(outcome, client).await;
        });
        answered
            .await
            .map_err(|error| Code::Internal.because(error))??;
        let frames = futures::stream::poll_fn(move |context| frames.poll_recv(context));
        Ok(respond(
            content_type,
            StreamBody::new(frames).boxed_unsync(),
        ))
    }

    async fn end(self, outcome: Result<Finished, Failure>, mut client: Client) {
        let outcome = outcome.and_then(|(summary, tail)| match summary.losses() {
            losses if losses.is_empty() || self.has_ending => Ok((summary, tail)),
            losses => Err(Code::Unreadable.because(format!(
                "{}. To get the rest, ask for the `summary`",
                losses.join("; ")
            ))),
        });
        let is_arrow = self.encoding == Encoding::Arrow;
        let (mut last, ending) = match outcome {
            Ok((summary, tail)) => (tail, Ending::Summary(summary)),
            Err(failure) => {
                if let Some(status) = client.status.take() {
                    return drop(status.send(Err(failure)));
                }
                log(&failure);
                metrics::BROKEN_STREAMS.inc();
                let marker = if self.has_ending {
                    ARROW_END
                } else {
                    ARROW_UNFINISHED
                };
                let marker = if is_arrow { marker.into() } else { Vec::new() };
                (marker, Ending::Error(failure))
            }
        };
        let breaks = !self.has_ending && matches!(ending, Ending::Error(_));
        if self.has_ending || breaks {
            // Some JSON parsers skip the separator. None skips a word.
            let start: &[u8] = if breaks {
                b"error "
            } else {
                &[RECORD_SEPARATOR]
            };
            last.extend([start, &to_json(&ending), b"\n"].concat());
        }
        // From here on it waits for the client, and holds neither keys nor a place among the streams.
        drop(self);
        if let Some(status) = client.status.take() {
            let _ = status.send(Ok(()));
        }
        let _ = client.body.send(Ok(Frame::data(last.into()))).await;
        if breaks {
            let _ = client.body.reserve().await;
            sleep(TIME_TO_WRITE).await;
            let _ = client
                .body
                .send(Err(io::Error::other("the split failed")))
                .await;
        }
    }
}

async fn forward(
    work: impl FnOnce(&mut Outlet) -> Result<Finished, Failure> + Send + 'static,
    client: &mut Client,
) -> Result<Finished, Failure> {
    let (chunks, mut made) = mpsc::channel(2);
    let pending = Vec::new();
    let working = tokio::spawn(blocking(move || work(&mut Outlet { pending, chunks })));
    loop {
        let chunk = tokio::select! {
            chunk = made.recv() => chunk,
            () = client.body.closed() => return Err(gone()),
        };
        let Some(chunk) = chunk else {
            return working
                .await
                .map_err(|error| Code::Internal.because(error))?;
        };
        metrics::SENT_BYTES.inc_by(chunk.len() as u64);
        client.send(chunk).await?;
    }
}
