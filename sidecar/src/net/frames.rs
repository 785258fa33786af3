use std::io::{self, IoSlice};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::memory::{Held, Lease, Memory, Pool};
use crate::metrics::METRICS;

/// Ten times the largest request that a broker takes by default.
const MAX_FRAME_SIZE: usize = 1 << 30;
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
        "it announced a message of {0} bytes, which is past the limit for its kind: check that it \
         speaks Kafka's protocol, or send smaller batches"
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

    /// The same for moving no byte at all of a message of this size.
    fn pause_timeout(self, size: usize, may_pause: bool) -> Duration {
        match may_pause {
            true => self.stall_timeout(),
            false => Duration::from_millis(200 + 50 * (size as u64 >> 20)),
        }
    }

    /// Where its messages are held.
    pub fn pool(self) -> Pool {
        match self {
            Self::Client => Pool::Requests,
            Self::Broker => Pool::Responses,
        }
    }
}

pub enum Message {
    Whole(Frame),
    /// One of this size that is still to be read, as an [`Oversized`](super::Oversized).
    Oversized(usize),
}

impl Message {
    pub fn whole(self) -> Result<Frame, FrameError> {
        match self {
            Self::Whole(frame) => Ok(frame),
            Self::Oversized(size) => Err(FrameError::TooLarge(size)),
        }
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
        // Brokers pause by design, and to throttle.
        let may_pause = peer == Peer::Broker;
        let incoming = Incoming {
            peer,
            may_pause,
            reader: BufReader::with_capacity(READ_BUFFER, reader),
        };
        Self {
            incoming,
            outgoing: Outgoing {
                peer,
                may_pause,
                writer,
            },
        }
    }
}

pub struct Incoming {
    pub(super) peer: Peer,
    /// Whether the peer keeps its memory through a short pause.
    pub may_pause: bool,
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

    pub async fn read(&mut self, memory: &Memory) -> Result<Message, FrameError> {
        let mut prefix = [0; 4];
        self.reader
            .read_exact(&mut prefix)
            .await
            .map_err(cut_short)?;
        let length = u32::from_be_bytes(prefix) as usize;
        if self.peer == Peer::Broker && TLS_RECORDS.iter().any(|tls| prefix.starts_with(tls)) {
            return Err(FrameError::Tls);
        }
        if length > MAX_FRAME_SIZE {
            return Err(FrameError::TooLarge(length));
        }
        match self.peer {
            Peer::Client => &METRICS.request_bytes,
            Peer::Broker => &METRICS.response_bytes,
        }
        .inc_by(length as u64 + 4);
        if length > memory.max_message_size() {
            return Ok(Message::Oversized(length));
        }
        let lease = memory.lease(self.peer.pool(), length).await;
        let mut bytes = Vec::with_capacity(length);
        self.append(&mut bytes, length, memory, length).await?;
        Ok(Message::Whole(Frame {
            bytes,
            _lease: lease,
        }))
    }

    /// Reads `count` more bytes of a message, for which `leased` bytes are held.
    pub(super) async fn append(
        &mut self,
        bytes: &mut Vec<u8>,
        count: usize,
        memory: &Memory,
        leased: usize,
    ) -> Result<(), FrameError> {
        let (peer, held) = (self.peer, &[(self.peer.pool(), leased)]);
        let pause = peer.pause_timeout(leased, self.may_pause);
        bytes.reserve_exact(count);
        let mut body = (&mut self.reader).take(count as u64);
        let reading = async {
            while body.limit() > 0 {
                let read = memory.unless_stalled(pause, held, body.read_buf(bytes));
                if read.await.ok_or(FrameError::Stalled)?.map_err(cut_short)? == 0 {
                    return Err(FrameError::Truncated);
                }
            }
            Ok(())
        };
        let read = memory.unless_stalled(peer.stall_timeout(), held, reading);
        read.await.ok_or(FrameError::Stalled)?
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
    peer: Peer,
    /// Whether the peer keeps its memory through a short pause.
    pub may_pause: bool,
    writer: Box<dyn AsyncWrite + Send + Unpin>,
}

impl Outgoing {
    /// Writes the slices as one frame, without joining them.
    pub async fn write(
        &mut self,
        slices: &[&[u8]],
        memory: &Memory,
        held: &[Held],
    ) -> Result<(), FrameError> {
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>() as u32;
        let prefix = length.to_be_bytes();
        let slices = [&[&prefix[..]], slices].concat();
        self.write_part(&slices, memory, held).await
    }

    /// Writes bytes of a frame, whose length is the caller's to write first.
    pub async fn write_part(
        &mut self,
        slices: &[&[u8]],
        memory: &Memory,
        held: &[Held],
    ) -> Result<(), FrameError> {
        let largest = held.iter().map(|(_, bytes)| *bytes).max().unwrap_or(0);
        let (pause, timeout) = (
            self.peer.pause_timeout(largest, self.may_pause),
            self.peer.stall_timeout(),
        );
        let slices = slices.iter().filter(|slice| !slice.is_empty());
        let mut buffers: Vec<_> = slices.map(|slice| IoSlice::new(slice)).collect();
        let writing = async {
            let mut unwritten = &mut buffers[..];
            while !unwritten.is_empty() {
                let write = self.writer.write_vectored(unwritten);
                let written = memory.unless_stalled(pause, held, write).await;
                match written.ok_or(FrameError::Stalled)?? {
                    0 => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                    written => IoSlice::advance_slices(&mut unwritten, written),
                }
            }
            let flushed = memory.unless_stalled(pause, held, self.writer.flush());
            Ok(flushed.await.ok_or(FrameError::Stalled)??)
        };
        let written = memory.unless_stalled(timeout, held, writing);
        written.await.ok_or(FrameError::Stalled)?
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.writer.shutdown().await
    }
}
