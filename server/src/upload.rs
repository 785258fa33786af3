//! A write's body, for the thread that protects it.

use std::io::{self, Read};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::SchemaRef;
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::mpsc;

use crate::{Code, Failure};

const MAX_HEADER_BYTES: u64 = 4 << 20;
const MAX_BATCH_BYTES: u64 = 256 << 20;
const MAX_BATCH_ROWS: i64 = 100_000_000;

/// It ends only where [`feed`] says that the body did. Any other stop is an error.
pub struct Upload {
    chunks: mpsc::Receiver<Option<Bytes>>,
    /// None at the end.
    current: Option<Bytes>,
}

pub fn channel() -> (mpsc::Sender<Option<Bytes>>, Upload) {
    let (sender, chunks) = mpsc::channel(4);
    let current = Some(Bytes::new());
    (sender, Upload { chunks, current })
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        // A file's format and header are worked out from its first read, so that is made a full one.
        while let Some(chunk) = self.current.as_mut().filter(|_| filled < buffer.len()) {
            let count = chunk.len().min(buffer.len() - filled);
            chunk.copy_to_slice(&mut buffer[filled..filled + count]);
            filled += count;
            if count == 0 {
                let next = self.chunks.blocking_recv();
                self.current = next.ok_or(io::ErrorKind::ConnectionAborted)?;
            }
        }
        Ok(filled)
    }
}

/// Reads the body to its end even if nobody wants the rest: most clients look for an answer only then.
pub async fn feed(
    body: &mut Incoming,
    chunks: mpsc::Sender<Option<Bytes>>,
    limit: u64,
    patience: Duration,
) -> Result<(), Failure> {
    let mut size = 0;
    loop {
        let late = |_| Code::TooSlow.because("the body came too slowly, and nothing is stored");
        let frame = tokio::time::timeout(patience, body.frame())
            .await
            .map_err(late)?;
        let frame = frame
            .transpose()
            .map_err(|error| Code::Invalid.because(error))?;
        let chunk = frame.map(|it| it.into_data().unwrap_or_default());
        size += chunk.as_ref().map_or(0, Bytes::len) as u64;
        if size > limit {
            return Err(Code::TooLarge.because(format!(
                "a write may have {limit} bytes: send several, or raise the service's --max-write-size"
            )));
        }
        let is_last = chunk.is_none();
        let _ = chunks.send(chunk).await;
        if is_last {
            return Ok(());
        }
    }
}

/// An Arrow stream. Its messages are measured first, since the decoder believes the sizes that they claim.
pub struct ArrowUpload {
    body: Upload,
    decoder: StreamDecoder,
    /// Of the additions to dictionaries, which the decoder keeps.
    delta_bytes: u64,
}

/// Arrow's own text may quote a value.
fn not_arrow<E>(_: E) -> Failure {
    Code::Invalid.because("the body is not a whole Arrow IPC stream")
}

impl ArrowUpload {
    pub fn open(body: Upload) -> Result<(Self, SchemaRef), Failure> {
        let decoder = StreamDecoder::new();
        let mut upload = Self {
            body,
            decoder,
            delta_bytes: 0,
        };
        let mut message = upload.message()?.ok_or_else(|| not_arrow(()))?;
        upload.decoder.decode(&mut message).map_err(not_arrow)?;
        let schema = upload.decoder.schema().ok_or_else(|| not_arrow(()))?;
        Ok((upload, schema))
    }

    fn take(&mut self, count: u64, message: &mut Vec<u8>) -> Result<(), Failure> {
        let read = (&mut self.body).take(count).read_to_end(message);
        let is_whole = read.map_err(not_arrow)? as u64 == count;
        is_whole.then_some(()).ok_or_else(|| not_arrow(()))
    }

    /// None at the stream's end marker. Without that, its producer may have died midway.
    fn message(&mut self) -> Result<Option<Buffer>, Failure> {
        let mut message = Vec::new();
        self.take(8, &mut message)?;
        let [0xff, 0xff, 0xff, 0xff, a, b, c, d] = message[..] else {
            return Err(not_arrow(()));
        };
        match u32::from_le_bytes([a, b, c, d]).into() {
            0 if self.body.read(&mut [0]).map_err(not_arrow)? == 0 => return Ok(None),
            size @ 1..=MAX_HEADER_BYTES => self.take(size, &mut message)?,
            _ => return Err(not_arrow(())),
        }
        let header = arrow_ipc::root_as_message(&message[8..]).map_err(not_arrow)?;
        let dictionary = header.header_as_dictionary_batch().and_then(|it| it.data());
        let batch = header.header_as_record_batch().or(dictionary);
        if batch.is_some_and(|it| it.compression().is_some()) {
            return Err(Code::Invalid.because("send the Arrow stream without compression"));
        }
        let size = u64::try_from(header.bodyLength()).map_err(not_arrow)?;
        let nodes = batch.and_then(|it| it.nodes()).into_iter().flatten();
        let mut lengths = nodes
            .map(|it| it.length())
            .chain(batch.map(|it| it.length()));
        let is_delta = header
            .header_as_dictionary_batch()
            .is_some_and(|it| it.isDelta());
        self.delta_bytes += if is_delta {
            size.min(MAX_BATCH_BYTES)
        } else {
            0
        };
        if size.max(self.delta_bytes) > MAX_BATCH_BYTES
            || lengths.any(|it| !(0..=MAX_BATCH_ROWS).contains(&it))
        {
            return Err(Code::TooLarge.because(format!(
                "an Arrow batch, or all deltas of dictionaries, may have {} MiB and {MAX_BATCH_ROWS} values in a column: send smaller ones",
                MAX_BATCH_BYTES >> 20
            )));
        }
        self.take(size, &mut message)?;
        Ok(Some(message.into()))
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>, Failure> {
        while let Some(mut message) = self.message()? {
            if let Some(batch) = self.decoder.decode(&mut message).map_err(not_arrow)? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }
}
