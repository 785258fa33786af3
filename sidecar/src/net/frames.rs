use std::io::{self, IoSlice};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::memory::{Lease, Memory, Pool};
use crate::metrics::METRICS;
use crate::wire::MAX_SIZE;

/// Frames up to this size need no lease, so heartbeats and small batches never wait for memory.
const SMALL_FRAME: usize = 24 << 10;
const READ_BUFFER: usize = 4 << 10;
/// How TLS records of type alert and handshake begin.
const TLS_RECORDS: [[u8; 2]; 2] = [[0x15, 3], [0x16, 3]];

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it hung up in the middle of a message")]
    Truncated,
    #[error(
        "it announced a message of {0} bytes, and the limit is {limit} MiB: check that it speaks \
         Kafka's protocol, or send smaller batches",
        limit = MAX_SIZE >> 20
    )]
    TooLarge(usize),
    #[error("it speaks TLS: set `tls` in the KafkaConnection, or pass --tls")]
    Tls,
    #[error("it stalled while other connections waited for its memory")]
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Client,
    Broker,
}

impl Peer {
    /// How long it may take over one message before its memory can be claimed.
    pub fn stall_timeout(self) -> Duration {
        Duration::from_secs(if self == Self::Client { 5 } else { 30 })
    }
}

/// One message, without its length.
pub struct Frame {
    pub bytes: Vec<u8>,
    _lease: Option<Lease>,
}

pub struct Link {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
}

impl Link {
    pub fn plain(peer: Peer, stream: TcpStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self::new(peer, Box::new(reader), Box::new(writer))
    }

    pub fn layered(peer: Peer, stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self::new(peer, Box::new(reader), Box::new(writer))
    }

    fn new(
        peer: Peer,
        reader: Box<dyn AsyncRead + Send + Unpin>,
        writer: Box<dyn AsyncWrite + Send + Unpin>,
    ) -> Self {
        let incoming = Incoming {
            peer,
            reader: BufReader::with_capacity(READ_BUFFER, reader),
        };
        Self {
            incoming,
            outgoing: Outgoing { writer },
        }
    }
}

pub struct Incoming {
    peer: Peer,
    reader: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
}

impl Incoming {
    /// Waits for the start of a frame; false once the peer has hung up. Safe to cancel.
    pub async fn has_more(&mut self) -> Result<bool, FrameError> {
        match self.reader.fill_buf().await {
            Ok(buffered) => Ok(!buffered.is_empty()),
            Err(error) if is_hangup(&error) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn read(&mut self, memory: &Memory) -> Result<Frame, FrameError> {
        let mut prefix = [0; 4];
        self.reader
            .read_exact(&mut prefix)
            .await
            .map_err(cut_short)?;
        let length = u32::from_be_bytes(prefix) as usize;
        if self.peer == Peer::Broker && TLS_RECORDS.iter().any(|tls| prefix.starts_with(tls)) {
            return Err(FrameError::Tls);
        }
        if length > MAX_SIZE {
            return Err(FrameError::TooLarge(length));
        }
        let (pool, received) = match self.peer {
            Peer::Client => (Pool::Requests, &METRICS.request_bytes),
            Peer::Broker => (Pool::Responses, &METRICS.response_bytes),
        };
        received.inc_by(length as u64 + 4);
        if length <= SMALL_FRAME {
            return Ok(Frame {
                bytes: self.body(length).await?,
                _lease: None,
            });
        }
        let lease = memory.lease(pool, length).await;
        let body = memory
            .unless_stalled(self.peer.stall_timeout(), self.body(length))
            .await;
        Ok(Frame {
            bytes: body.ok_or(FrameError::Stalled)??,
            _lease: lease,
        })
    }

    async fn body(&mut self, length: usize) -> Result<Vec<u8>, FrameError> {
        let mut bytes = Vec::with_capacity(length);
        let mut body = (&mut self.reader).take(length as u64);
        while bytes.len() < length {
            if body.read_buf(&mut bytes).await.map_err(cut_short)? == 0 {
                return Err(FrameError::Truncated);
            }
        }
        Ok(bytes)
    }
}

/// Clients close with responses unread, and TLS peers without notice.
fn is_hangup(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

fn cut_short(error: io::Error) -> FrameError {
    if is_hangup(&error) {
        FrameError::Truncated
    } else {
        error.into()
    }
}

pub struct Outgoing {
    writer: Box<dyn AsyncWrite + Send + Unpin>,
}

impl Outgoing {
    /// Writes the slices as one frame, without joining them.
    pub async fn write(&mut self, slices: &[&[u8]]) -> io::Result<()> {
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>() as u32;
        let prefix = length.to_be_bytes();
        let mut buffers = vec![IoSlice::new(&prefix)];
        buffers.extend(slices.iter().map(|slice| IoSlice::new(slice)));
        let mut unwritten = &mut buffers[..];
        while !unwritten.is_empty() {
            match self.writer.write_vectored(unwritten).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut unwritten, written),
            }
        }
        self.writer.flush().await
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.writer.shutdown().await
    }
}
