//! A Produce request too large to hold. Each partition goes in a request of its own as it arrives, and
//! the client gets one response.

use tokio::sync::oneshot;

use super::executor::{Batches, finish, prepare};
use super::planner::RequestStep;
use super::response::PendingResponse;
use crate::net::{FrameError, Oversized};
use crate::session::requests::upstream_timeout;
use crate::session::upstream::Upstream;
use crate::session::{Handling, Pending, SessionError};
use crate::wire::api::{self, Head};
use crate::wire::batch::{self, HEADER_SIZE};
use crate::wire::produce::{self, Response};
use crate::wire::{MAX_ENTRIES, Reader, WireError};

pub async fn forward_oversized(
    upstream: &mut Upstream<'_>,
    mut request: Oversized<'_>,
) -> Result<(), SessionError> {
    let size = request.size;
    let start = request.peek().await.map_err(SessionError::Client)?;
    let head = Head::parse(start).map_err(SessionError::Request)?;
    if head.key != api::PRODUCE || !head.is_supported() {
        return Err(SessionError::Client(FrameError::TooLarge(size)));
    }
    let (_, acks, reader) = produce::open(head, start).map_err(SessionError::Request)?;
    let preamble = start[..reader.position()].to_vec();
    request
        .skip(preamble.len())
        .await
        .map_err(SessionError::Client)?;

    let mut parts = Parts {
        upstream,
        request,
        head,
        preamble,
        responses: Vec::new(),
    };
    parts.forward_all().await?;
    if acks == 0 {
        return Ok(());
    }
    let mut whole = PendingResponse::default();
    for response in parts.responses {
        let hung_up = |_| SessionError::Broker(FrameError::Truncated);
        let response = response.await.map_err(hung_up)?;
        for topic in Response::parse(head, &response)?.topics {
            for entry in topic.partitions {
                whole.add_entry(topic.topic, response[entry.range].into(), false);
            }
        }
    }
    upstream.enqueue(Pending::Answered(head, whole)).await
}

struct Parts<'a, 's, 'r> {
    upstream: &'a mut Upstream<'s>,
    request: Oversized<'r>,
    head: Head,
    /// All that comes before the topics.
    preamble: Vec<u8>,
    responses: Vec<oneshot::Receiver<Vec<u8>>>,
}

impl Parts<'_, '_, '_> {
    async fn forward_all(&mut self) -> Result<(), SessionError> {
        let head = self.head;
        for _ in 0..self.read(|it| it.declared_count()).await?.1 {
            let (topic, ()) = self.read(|it| produce::topic(head, it).map(drop)).await?;
            for _ in 0..self.read(|it| it.declared_count()).await?.1 {
                let (_, (index, size)) = self
                    .read(|it| Ok((it.i32()?, it.declared_count()?)))
                    .await?;
                if self.responses.len() == MAX_ENTRIES {
                    return Err(SessionError::Request(WireError::TooMany));
                }
                if size > self.request.left() {
                    return Err(SessionError::Request(WireError::Length));
                }
                self.forward(&topic, index, size).await?;
                self.read(|it| it.skip_tags()).await?;
            }
            self.read(|it| it.skip_tags()).await?;
        }
        self.read(|it| it.skip_tags()).await?;
        match self.request.left() {
            0 => Ok(()),
            _ => Err(SessionError::Request(WireError::Trailing)),
        }
    }

    /// Takes the fields that `read` reads. Returns their bytes too.
    async fn read<T>(
        &mut self,
        read: impl FnOnce(&mut Reader) -> Result<T, WireError>,
    ) -> Result<(Vec<u8>, T), SessionError> {
        let next = self.request.peek().await.map_err(SessionError::Client)?;
        let mut reader = Reader::new(next, self.head.is_flexible());
        let value = read(&mut reader).map_err(SessionError::Request)?;
        let (mut bytes, count) = (Vec::new(), reader.position());
        let taken = self.request.take(&mut bytes, count).await;
        taken.map_err(SessionError::Client)?;
        Ok((bytes, value))
    }

    /// For the partition whose `size` bytes of records come next.
    async fn forward(&mut self, topic: &[u8], index: i32, size: usize) -> Result<(), SessionError> {
        let (head, memory) = (self.head, &self.upstream.session.server.memory);
        let topic = produce::topic(head, &mut Reader::new(topic, head.is_flexible()));
        let topic = topic.map_err(SessionError::Request)?;
        let around = |size| produce::around_records(head, topic, index, size);
        let (bytes, batches) = if size <= memory.max_batch_size {
            let [before, after] = around(size);
            self.request.make_room(size).await;
            let mut bytes =
                Vec::with_capacity(self.preamble.len() + before.len() + size + after.len());
            bytes.extend([&self.preamble[..], &before].concat());
            let taken = self.request.take(&mut bytes, size).await;
            taken.map_err(SessionError::Client)?;
            bytes.extend(after);
            (bytes, Batches::Whole)
        } else {
            let next = self.request.peek().await.map_err(SessionError::Client)?;
            let [before, after] = around(HEADER_SIZE);
            let bytes = [
                &self.preamble[..],
                &before,
                &batch::header_alone(next),
                &after,
            ];
            (bytes.concat(), Batches::HeadersAlone)
        };

        let prepared = prepare(self.upstream, head, &bytes, batches);
        let (step, mut pending) = upstream_timeout(memory, bytes.len(), prepared).await?;
        let (collector, response) = oneshot::channel();
        pending.collector = Some(collector);
        self.responses.push(response);
        let pending = match (batches, step) {
            (Batches::HeadersAlone, RequestStep::Send(_)) => {
                Some(Pending::Response(head, Handling::Produce(pending)))
            }
            (Batches::HeadersAlone, RequestStep::SendWithoutAck(_)) => None,
            (_, step) => {
                if batches == Batches::HeadersAlone {
                    self.request
                        .skip(size)
                        .await
                        .map_err(SessionError::Client)?;
                }
                let finished = finish(self.upstream, head, &bytes, step, pending);
                upstream_timeout(memory, bytes.len(), finished).await?;
                self.request.make_room(0).await;
                return Ok(());
            }
        };
        let [before, after] = around(size);
        let before = [&self.preamble[..], &before].concat();
        self.upstream
            .stream([&before, &after], &mut self.request, size, pending)
            .await
    }
}
