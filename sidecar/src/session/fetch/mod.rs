//! Fetch and ShareFetch. Batches are rewritten one for one, and no partition is ever left out.

mod limits;
mod oversized;
mod rewriter;

use std::time::{Duration, Instant};

use topicveil_api::Counts;
use topicveil_rules::Direction;
use topicveil_runtime::Tally;

pub use limits::FetchLimits;
pub use oversized::relay_oversized;
use rewriter::Rewriter;

use super::upstream::Upstream;
use super::{Handling, Pending, Session, SessionError};
use crate::inspect::{Ahead, Expansion};
use crate::memory::{Lease, Pool, Reservation, SPARE_SIZE};
use crate::metrics::METRICS;
use crate::wire::api::Head;
use crate::wire::batch;
use crate::wire::fetch::{PartitionId, Request, Response};
use crate::wire::{Patch, TopicRef, code};

/// Clients ask for 50 MiB by default, from each broker at once.
const MAX_FETCH_BYTES: i32 = SPARE_SIZE as i32 / 2;
/// What a response may gain by leaving batches uncompressed.
const MAX_EXPANSION: usize = 8 << 20;
/// Keeps a consumer that gets nothing but errors from spinning.
const FAILURE_DELAY: Duration = Duration::from_millis(250);

pub struct Consumer {
    client_id: Vec<u8>,
    pub share_group: Option<String>,
    /// A broker says nothing of partitions from which a share consumer acquired nothing.
    denied: Vec<PartitionId>,
    limits: FetchLimits,
}

impl Consumer {
    fn report(
        &self,
        session: &Session,
        topic: &str,
        partition: i32,
        base_offset: Option<i64>,
        tally: &Tally,
    ) {
        if tally.is_empty() {
            return;
        }
        let (cluster, client_id) = (&session.cluster, &self.client_id);
        let mut origin = cluster.origin(Direction::Fetch, topic, partition, client_id);
        let group = self.share_group.clone();
        origin.group_id = group.or_else(|| cluster.groups.of(client_id, Instant::now()));
        cluster.inspector.report(&origin, base_offset, tally);
    }
}

pub async fn forward(
    upstream: &mut Upstream<'_>,
    head: Head,
    bytes: &[u8],
) -> Result<(), SessionError> {
    let request = Request::parse(head, bytes).map_err(SessionError::Request)?;
    let mut patch = Patch::default();
    request.limit(MAX_FETCH_BYTES, &mut patch);
    let share_group = request.share_group.map(str::to_owned);
    upstream.fetch_limits.update(&request);
    let mut consumer = Consumer {
        client_id: request.client_id.into(),
        share_group,
        denied: Vec::new(),
        limits: upstream.fetch_limits,
    };
    upstream.learn_names(request.topic_ids.clone()).await?;
    if consumer.share_group.is_some() {
        let shares = &mut upstream.share_session;
        shares
            .apply(&request.share_session)
            .map_err(SessionError::Request)?;
        let obstacles = shares.obstacles(&upstream.session.cluster).await;
        if obstacles.any() {
            request.acquire_nothing(&mut patch);
            tokio::time::sleep(FAILURE_DELAY).await;
        }
        consumer.denied = obstacles.denied;
    }
    let pending = Pending::Response(head, Handling::Fetch(consumer));
    upstream.send(&patch.apply(bytes), Some(pending)).await
}

/// Returns the lease on what it has put in `patch`.
pub async fn inspect(
    session: &Session,
    consumer: &Consumer,
    head: Head,
    bytes: &[u8],
    patch: &mut Patch,
) -> Result<Option<Lease>, SessionError> {
    let response = Response::parse(head, bytes)?;
    session.rewrite_addresses(head, &response.addresses, patch)?;
    // On one machine, compressing costs far more than the bytes that it saves.
    let room = match session.is_local {
        true => (consumer.limits.room(bytes.len(), &response.partitions)).min(MAX_EXPANSION),
        false => 0,
    };
    let expansion = &Expansion::new(room, &session.server.memory);
    let mut rewriter = Rewriter {
        expansion,
        ahead: Ahead::default(),
        session,
        consumer,
        head,
        reservation: Reservation::new(
            (Pool::Responses, bytes.len()),
            1,
            consumer.share_group.is_none(),
        ),
    };
    rewriter
        .inspect_ahead(bytes.len(), &response.partitions)
        .await;
    let (mut failed, mut unlisted) = (0, consumer.denied.clone());
    for partitions in response
        .partitions
        .chunk_by(|one, next| one.topic == next.topic)
    {
        unlisted.retain(|(topic, _)| TopicRef::Id(topic) != partitions[0].topic);
        let name = session.cluster.topics.name(partitions[0].topic);
        let mut named = name
            .as_deref()
            .map(|name| (name, rewriter.ahead.policy(&session.cluster, name)));
        for partition in partitions {
            let result = match &mut named {
                None => Err((code::UNKNOWN_TOPIC_ID, "unknown_topic")),
                Some((_, policy)) if policy.is_denied() => {
                    policy.count(Counts::default());
                    Err((code::TOPIC_AUTHORIZATION_FAILED, "denied"))
                }
                Some(_) if partition.records.value.is_empty() => Ok(()),
                Some((_, policy)) if !policy.inspects_fetch() => {
                    let read = batch::count_records(partition.records.value);
                    policy.count(Counts {
                        read,
                        ..Counts::default()
                    });
                    Ok(())
                }
                Some((name, policy)) => rewriter.partition(name, policy, partition, patch).await,
            };
            if let Err((error, reason)) = result {
                METRICS.refused("fetch", reason);
                partition.fail(head, error, patch);
                failed += 1;
            }
        }
    }
    unlisted
        .iter()
        .for_each(|_| METRICS.refused("fetch", "denied"));
    response.add_failures(head, &unlisted, code::TOPIC_AUTHORIZATION_FAILED, patch);
    let lease = rewriter.reservation.into_lease();
    if failed > 0 && failed == response.partitions.len() {
        tokio::time::sleep(FAILURE_DELAY).await;
    }
    Ok(lease)
}
