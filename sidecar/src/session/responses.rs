//! The half of a session that writes to the client.

use std::sync::atomic::Ordering;

use tokio::sync::mpsc;

use super::fetch::{self, Consumer};
use super::produce::PendingResponse;
use super::{Handling, Pending, Session, SessionError};
use crate::lock;
use crate::memory::{Lease, Pool};
use crate::net::{FrameError, Incoming, Message, Outgoing, Oversized};
use crate::wire::addresses::Addresses;
use crate::wire::api::{self, Head};
use crate::wire::{Patch, produce, versions};

struct Relay<'a> {
    session: &'a Session,
    broker: Incoming,
    /// `None` once it has gone. What it sent before then must still reach the broker.
    client: Option<Outgoing>,
}

pub async fn relay(
    session: &Session,
    broker: Incoming,
    mut queue: mpsc::Receiver<Pending>,
    client: Option<Outgoing>,
) -> Result<(), SessionError> {
    let mut relay = Relay {
        session,
        broker,
        client,
    };
    loop {
        let pending = tokio::select! {
            biased;
            pending = queue.recv() => pending,
            has_more = relay.broker.has_more() => {
                if !has_more.map_err(SessionError::Broker)? {
                    return Ok(());
                }
                queue.try_recv().ok()
            }
        };
        match pending {
            Some(pending) => {
                if !relay.answer(pending).await? {
                    return Ok(());
                }
            }
            None => {
                relay
                    .next_message()
                    .await?
                    .whole()
                    .map_err(SessionError::Broker)?;
                relay.check_extra_response()?;
            }
        }
    }
}

impl Relay<'_> {
    /// False if the broker has hung up.
    async fn answer(&mut self, pending: Pending) -> Result<bool, SessionError> {
        let session = self.session;
        let (request, handling) = match pending {
            Pending::Barrier(barrier) => {
                drop(barrier);
                return Ok(true);
            }
            Pending::Local(response) => {
                write(session, &mut self.client, &[&response], [0, 0]).await?;
                return Ok(true);
            }
            Pending::Answered(head, pending) => {
                self.complete(head, pending, &produce::Response::empty(head))
                    .await?;
                return Ok(true);
            }
            Pending::Token => (None, Handling::Relay),
            Pending::Response(head, handling) => (Some(head), handling),
        };
        let Some(message) = self.read(request).await? else {
            return Ok(false);
        };
        if let (Message::Oversized(size), Some(head), Handling::Fetch(consumer)) =
            (&message, request, &handling)
        {
            let response = Oversized::new(&mut self.broker, &session.server.memory, *size);
            let relayed =
                fetch::relay_oversized(session, consumer, head, response, &mut self.client);
            Box::pin(relayed).await?;
            return Ok(true);
        }
        let frame = message.whole().map_err(SessionError::Broker)?;
        let response = &frame.bytes;
        match (request, handling) {
            (_, Handling::Internal(reply)) => drop(reply.send(frame)),
            (Some(head), Handling::Produce(pending)) => {
                self.complete(head, pending, response).await?
            }
            (Some(head), Handling::Fetch(consumer)) => {
                deliver(session, &consumer, head, response, &mut self.client).await?;
            }
            (request, _) => {
                let mut patch = Patch::default();
                if let Some(head) = request {
                    self.rewrite(head, response, &mut patch)?;
                }
                write(
                    session,
                    &mut self.client,
                    &patch.apply(response),
                    [response.len(), 0],
                )
                .await?;
            }
        }
        Ok(true)
    }

    async fn complete(
        &mut self,
        head: Head,
        mut pending: PendingResponse,
        response: &[u8],
    ) -> Result<(), SessionError> {
        let mut patch = Patch::default();
        pending.complete(self.session, head, response, &mut patch)?;
        let slices = patch.apply(response);
        if let Some(collector) = pending.collector.take() {
            let _ = collector.send(slices.concat());
            return Ok(());
        }
        let held = [response.len(), pending.leased_bytes()];
        write(self.session, &mut self.client, &slices, held).await
    }

    fn rewrite(&self, head: Head, response: &[u8], patch: &mut Patch) -> Result<(), SessionError> {
        match head.key {
            api::API_VERSIONS => {
                *lock(&self.session.versions) = versions::narrow(head, response, patch)?;
                Ok(())
            }
            api::INIT_PRODUCER_ID => {
                if let Some((producer, epoch)) = produce::new_producer(head, response) {
                    let forgotten = self.session.cluster.producers.forget(producer, epoch);
                    self.session.check_saved(forgotten);
                }
                Ok(())
            }
            api::METADATA
            | api::FIND_COORDINATOR
            | api::DESCRIBE_CLUSTER
            | api::SHARE_ACKNOWLEDGE => {
                let cluster = &self.session.cluster;
                let addresses = Addresses::parse(head, response, |id, name| {
                    cluster.topics.learn(id, name);
                    cluster.settings.note_listed(name);
                })?;
                self.session.rewrite_addresses(head, &addresses, patch)
            }
            _ => Ok(()),
        }
    }

    /// The response to `request`, or the next message of any kind.
    async fn read(&mut self, request: Option<Head>) -> Result<Option<Message>, SessionError> {
        while self.broker.has_more().await.map_err(SessionError::Broker)? {
            match (self.next_message().await?, request) {
                (Message::Whole(frame), Some(head)) if !head.is_answered_by(&frame.bytes) => {
                    self.check_extra_response()?;
                }
                (message, _) => return Ok(Some(message)),
            }
        }
        Ok(None)
    }

    async fn next_message(&mut self) -> Result<Message, SessionError> {
        self.broker
            .read(&self.session.server.memory)
            .await
            .map_err(SessionError::Broker)
    }

    fn check_extra_response(&self) -> Result<(), SessionError> {
        let is_expected = self.session.has_sent_acks_0.load(Ordering::Relaxed);
        if is_expected {
            Ok(())
        } else {
            Err(SessionError::UnexpectedResponse)
        }
    }
}

/// Inspects a response to a fetch, and writes it.
pub async fn deliver(
    session: &Session,
    consumer: &Consumer,
    head: Head,
    response: &[u8],
    client: &mut Option<Outgoing>,
) -> Result<(), SessionError> {
    if let Some(client) = client {
        // A share consumer would spend a delivery of each record.
        client.may_pause = consumer.share_group.is_some();
    }
    let mut patch = Patch::default();
    let lease = fetch::inspect(session, consumer, head, response, &mut patch).await?;
    let held = [response.len(), lease.as_ref().map_or(0, Lease::bytes)];
    write(session, client, &patch.apply(response), held).await
}

async fn write(
    session: &Session,
    client: &mut Option<Outgoing>,
    response: &[&[u8]],
    [received, rewritten]: [usize; 2],
) -> Result<(), SessionError> {
    let Some(outgoing) = client else {
        return Ok(());
    };
    let held = [(Pool::Responses, received), (Pool::Rewritten, rewritten)];
    let written = outgoing
        .write(response, &session.server.memory, &held)
        .await;
    after_write(written, client)
}

/// A client that has gone is no error, and one that stalls others is.
pub fn after_write(
    written: Result<(), FrameError>,
    client: &mut Option<Outgoing>,
) -> Result<(), SessionError> {
    match written {
        Ok(()) => {}
        Err(FrameError::Stalled) => return Err(SessionError::Client(FrameError::Stalled)),
        Err(_) => *client = None,
    }
    Ok(())
}
