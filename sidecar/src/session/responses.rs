//! The half of a session that writes to the client.

use std::sync::atomic::Ordering;

use tokio::sync::mpsc;

use super::{Handling, Pending, Session, SessionError, fetch};
use crate::lock;
use crate::net::{Frame, FrameError, Incoming, Outgoing, Peer};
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
                relay.next_frame().await?;
                relay.check_extra_response()?;
            }
        }
    }
}

impl Relay<'_> {
    /// False if the broker has hung up.
    async fn answer(&mut self, pending: Pending) -> Result<bool, SessionError> {
        let mut patch = Patch::default();
        match pending {
            Pending::Barrier(barrier) => drop(barrier),
            Pending::Local(response) => self.write(&[&response]).await?,
            Pending::Refused(head, mut pending) => {
                let response = produce::Response::empty(head);
                pending.complete(self.session, head, &response, &mut patch)?;
                self.write(&patch.apply(&response)).await?;
            }
            Pending::Token => {
                let Some(token) = self.read(None).await? else {
                    return Ok(false);
                };
                self.write(&[&token.bytes]).await?;
            }
            Pending::Response(head, handling) => {
                let Some(frame) = self.read(Some(head)).await? else {
                    return Ok(false);
                };
                let response = &frame.bytes;
                match handling {
                    Handling::Internal(reply) => drop(reply.send(frame)),
                    Handling::Relay => {
                        self.rewrite(head, response, &mut patch)?;
                        self.write(&patch.apply(response)).await?;
                    }
                    Handling::Produce(mut pending) => {
                        pending.complete(self.session, head, response, &mut patch)?;
                        self.write(&patch.apply(response)).await?;
                    }
                    Handling::Fetch(consumer) => {
                        let _lease =
                            fetch::inspect(self.session, &consumer, head, response, &mut patch)
                                .await?;
                        self.write(&patch.apply(response)).await?;
                    }
                }
            }
        }
        Ok(true)
    }

    fn rewrite(&self, head: Head, response: &[u8], patch: &mut Patch) -> Result<(), SessionError> {
        match head.key {
            api::API_VERSIONS => {
                *lock(&self.session.versions) = versions::narrow(head, response, patch)?;
                Ok(())
            }
            api::METADATA
            | api::FIND_COORDINATOR
            | api::DESCRIBE_CLUSTER
            | api::SHARE_ACKNOWLEDGE => {
                let topics = &self.session.cluster.topics;
                let addresses =
                    Addresses::parse(head, response, |id, name| topics.learn(id, name))?;
                self.session.rewrite_addresses(head, &addresses, patch)
            }
            _ => Ok(()),
        }
    }

    /// The response to `request`, or the next frame of any kind.
    async fn read(&mut self, request: Option<Head>) -> Result<Option<Frame>, SessionError> {
        while self.broker.has_more().await.map_err(SessionError::Broker)? {
            let frame = self.next_frame().await?;
            if request.is_none_or(|head| frame.bytes.starts_with(&head.correlation.to_be_bytes())) {
                return Ok(Some(frame));
            }
            self.check_extra_response()?;
        }
        Ok(None)
    }

    async fn next_frame(&mut self) -> Result<Frame, SessionError> {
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

    async fn write(&mut self, response: &[&[u8]]) -> Result<(), SessionError> {
        let Some(client) = &mut self.client else {
            return Ok(());
        };
        let memory = &self.session.server.memory;
        match memory
            .unless_stalled(Peer::Client.stall_timeout(), client.write(response))
            .await
        {
            Some(Ok(())) => {}
            Some(Err(_)) => self.client = None,
            None => return Err(SessionError::Client(FrameError::Stalled)),
        }
        Ok(())
    }
}
