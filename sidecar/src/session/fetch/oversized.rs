//! A response to a fetch that is too large to hold.
//!
//! A broker goes past the size that was asked for only with the first batch, and then adds no other
//! records. That batch is streamed to the client if it may pass unread. Otherwise only its header is
//! kept, for which its partition gets an error.

use topicveil_api::Counts;
use topicveil_rules::{Action, Direction};
use topicveil_runtime::{Fallback, Tally, Uninspected};

use super::Consumer;
use super::rewriter::{base_offset, count_unread};
use crate::inspect::{all_unread, unreadable_finding};
use crate::memory::SPARE_SIZE;
use crate::net::{FrameError, Outgoing, Oversized};
use crate::session::responses::{after_write, deliver};
use crate::session::{Session, SessionError};
use crate::wire::api::Head;
use crate::wire::batch::{self, Batch, BatchError, HEADER_SIZE};
use crate::wire::fetch::{CutOff, Response};

/// The batch, and what comes before it.
struct Start {
    /// Up to the length of the records.
    before: Vec<u8>,
    length: Vec<u8>,
    size: usize,
    partition: i32,
    /// The topic's name, if the batch may pass.
    passing: Option<String>,
}

pub async fn relay_oversized(
    session: &Session,
    consumer: &Consumer,
    head: Head,
    mut response: Oversized<'_>,
    client: &mut Option<Outgoing>,
) -> Result<(), SessionError> {
    response.make_room(SPARE_SIZE).await;
    let start = read_start(session, head, &mut response).await?;
    let mut header = Vec::new();
    let taken = response.take(&mut header, HEADER_SIZE).await;
    taken.map_err(SessionError::Broker)?;
    let (memory, mut left) = (&session.server.memory, start.size - HEADER_SIZE);
    let mut kept = [&start.before[..], &head.writer().bytes(&header).finish()].concat();
    let Some(topic) = &start.passing else {
        response.skip(left).await.map_err(SessionError::Broker)?;
        read_end(&mut response, &mut kept).await?;
        let delivered = deliver(session, consumer, head, &kept, client);
        response.make_room(kept.len()).await;
        return delivered.await;
    };

    // Little is held from here on, however slow the client is.
    let (size, kept_size) = (response.size as u32, kept.len());
    response
        .make_room(2 * kept_size + response.left() - left)
        .await;
    let held = [response.held()];
    let mut write = async |slices: &[&[u8]]| {
        let Some(outgoing) = client.as_mut() else {
            return Ok(());
        };
        after_write(outgoing.write_part(slices, memory, &held).await, client)
    };
    write(&[&size.to_be_bytes(), &start.before, &start.length, &header]).await?;
    while left > 0 {
        let part = response
            .next_part(left)
            .await
            .map_err(SessionError::Broker)?;
        left -= part.len();
        write(&[part]).await?;
    }
    // The length has been sent, so an end that needs rewriting can only close the connection.
    read_end(&mut response, &mut kept).await?;
    let rest = Response::parse(head, &kept)?;
    let with_records = rest
        .partitions
        .iter()
        .filter(|it| !it.records.value.is_empty());
    if with_records.count() > 1 || !rest.addresses.is_empty() {
        return Err(SessionError::Broker(FrameError::TooLarge(response.size)));
    }
    note_streamed(session, consumer, topic, start.partition, &header);
    write(&[&kept[kept_size..]]).await
}

async fn read_start(
    session: &Session,
    head: Head,
    response: &mut Oversized<'_>,
) -> Result<Start, SessionError> {
    let too_large = SessionError::Broker(FrameError::TooLarge(response.size));
    let mut bytes = Vec::new();
    while bytes.len() < SPARE_SIZE / 2 {
        let taken = bytes.len();
        bytes.extend(response.peek().await.map_err(SessionError::Broker)?);
        if !head.is_answered_by(&bytes) {
            return Err(SessionError::UnexpectedResponse);
        }
        let cut = CutOff::find(head, &bytes).ok();
        let Some(cut) =
            cut.filter(|it| response.size.saturating_sub(it.length.value) <= SPARE_SIZE / 2)
        else {
            response
                .skip(bytes.len() - taken)
                .await
                .map_err(SessionError::Broker)?;
            continue;
        };
        let range = cut.length.range;
        response
            .skip(range.end.saturating_sub(taken))
            .await
            .map_err(SessionError::Broker)?;
        let passes = |name: &str| {
            let policy = session.cluster.policy(name);
            let fallback = policy.fallback(Direction::Fetch, Uninspected::TooLarge);
            fallback == Fallback::Pass && !policy.is_denied() && !cut.follows_records
        };
        let name = session.cluster.topics.name(cut.topic);
        return Ok(Start {
            before: bytes[..range.start].into(),
            length: bytes[range].into(),
            size: cut.length.value,
            partition: cut.index,
            passing: name.filter(|it| passes(it)).map(|it| it.to_string()),
        });
    }
    Err(too_large)
}

async fn read_end(response: &mut Oversized<'_>, kept: &mut Vec<u8>) -> Result<(), SessionError> {
    let taken = response.take(kept, response.left()).await;
    taken.map_err(SessionError::Broker)
}

/// Counts a batch that passed unread because it was too large to hold, by its header.
fn note_streamed(
    session: &Session,
    consumer: &Consumer,
    topic: &str,
    partition: i32,
    header: &[u8],
) {
    let (policy, header) = (session.cluster.policy(topic), batch::header_alone(header));
    policy.count(Counts {
        read: batch::count_records(&header),
        ..Counts::default()
    });
    if policy.inspects_fetch() {
        let (error, mut tally) = (
            BatchError::TooLarge(session.server.memory.max_batch_size),
            Tally::default(),
        );
        tally.add_finding(0, unreadable_finding(Action::Report, error));
        consumer.report(
            session,
            topic,
            partition,
            Some(base_offset(&header)),
            &tally,
        );
        let unread = all_unread(Batch::parse(&header), Uninspected::TooLarge);
        count_unread(session, topic, &policy, partition, &header, &unread);
    }
}
