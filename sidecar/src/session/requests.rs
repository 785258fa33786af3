//! The half of a session that reads from the client.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::upstream::Upstream;
use super::{Handling, Pending, SessionError, fetch, login, produce};
use crate::memory::{Memory, Pool};
use crate::net::{FrameError, Incoming, Message, Oversized, Peer};
use crate::wire::api::{self, Head};
use crate::wire::versions;

/// While draining, a client that is silent for this long is taken to have no more requests.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(200);
/// While draining, a busy client's requests are read for this long.
const DRAIN_READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a broker has to answer and hang up once the requests have ended.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn forward(mut client: Incoming, mut upstream: Upstream<'_>) -> Result<(), SessionError> {
    let result = read_requests(&mut client, &mut upstream).await;
    if let Ok(()) | Err(SessionError::Client(_) | SessionError::Request(_)) = result {
        // Earlier requests still need their responses, and closing before the broker does could reset
        // the connection under records sent with acks=0.
        let close = async {
            if upstream.finish().await.is_ok() && result.is_ok() {
                std::future::pending::<()>().await;
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, close).await;
    }
    result
}

async fn read_requests(
    client: &mut Incoming,
    upstream: &mut Upstream<'_>,
) -> Result<(), SessionError> {
    let server = &upstream.session.server;
    let mut deadline = None;
    let mut bare_tokens = 0;
    loop {
        if server.is_draining()
            && *deadline.get_or_insert_with(|| Instant::now() + DRAIN_READ_TIMEOUT) < Instant::now()
        {
            return Ok(());
        }
        let has_more = tokio::select! {
            biased;
            has_more = client.has_more() => has_more.map_err(SessionError::Client)?,
            () = async { server.draining().await; sleep(DRAIN_IDLE_TIMEOUT).await } => false,
        };
        if !has_more {
            return Ok(());
        }
        let memory = &server.memory;
        // Records that are sent with acks=0 would be lost with the connection.
        client.may_pause = upstream.session.has_sent_acks_0.load(Ordering::Relaxed);
        let frame = match client.read(memory).await.map_err(SessionError::Client)? {
            Message::Oversized(size) if bare_tokens == 0 => {
                let request = Oversized::new(client, memory, size);
                Box::pin(produce::forward_oversized(upstream, request)).await?;
                continue;
            }
            message => message.whole().map_err(SessionError::Client)?,
        };
        if bare_tokens > 0 {
            bare_tokens -= 1;
            upstream.send(&[&frame.bytes], Some(Pending::Token)).await?;
            continue;
        }
        let handled = handle(upstream, &frame.bytes, &mut bare_tokens);
        upstream_timeout(memory, frame.bytes.len(), handled).await?;
    }
}

/// Gives up on a request of this size if the broker keeps it waiting while others need its memory.
pub async fn upstream_timeout<T>(
    memory: &Memory,
    size: usize,
    work: impl Future<Output = Result<T, SessionError>>,
) -> Result<T, SessionError> {
    let held = [(Pool::Requests, size), (Pool::Rewritten, size)];
    let done = memory.unless_stalled(Peer::Broker.stall_timeout(), &held, work);
    done.await
        .ok_or(SessionError::Broker(FrameError::Stalled))?
}

async fn handle(
    upstream: &mut Upstream<'_>,
    request: &[u8],
    bare_tokens: &mut u8,
) -> Result<(), SessionError> {
    let head = Head::parse(request).map_err(SessionError::Request)?;
    if !head.is_supported() {
        return match head.key {
            api::API_VERSIONS => {
                upstream
                    .enqueue(Pending::Local(versions::refusal(head)))
                    .await
            }
            _ => Err(SessionError::Unsupported(head.key, head.version)),
        };
    }
    match head.key {
        api::PRODUCE => produce::forward(upstream, head, request).await,
        api::FETCH | api::SHARE_FETCH => fetch::forward(upstream, head, request).await,
        api::SASL_HANDSHAKE => {
            *bare_tokens = login::pass_handshake(upstream, head, request).await?;
            Ok(())
        }
        _ => {
            upstream.is_java |= versions::software(head, request) == Some("apache-kafka-java");
            if let Some((client_id, group)) = head.membership(request) {
                let cluster = &upstream.session.cluster;
                cluster
                    .groups
                    .learn(client_id, group, Instant::now().into_std());
                cluster
                    .inspector
                    .note_group(&cluster.name, group, client_id);
            }
            upstream
                .send(&[request], Some(Pending::Response(head, Handling::Relay)))
                .await
        }
    }
}
