use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::shares::ShareSession;
use super::{Handling, Pending, Session, SessionError};
use crate::cluster::SizeLimit;
use crate::lock;
use crate::metrics::METRICS;
use crate::net::{Frame, FrameError, Outgoing};
use crate::wire::addresses::Addresses;
use crate::wire::api::{self, Head};
use crate::wire::{TopicId, TopicRef, lookups};

/// The sending side of the broker connection. The proxy's own questions travel on it too, between
/// the client's requests, so they are asked with whatever login the client has made.
pub struct Upstream<'a> {
    pub session: &'a Session,
    broker: Outgoing,
    queue: mpsc::Sender<Pending>,
    /// Whether the proxy, and not the client, logs in.
    pub holds_login: bool,
    pub share_session: ShareSession,
    log_in_at: Option<Instant>,
    warned_at: Option<Instant>,
}

fn hung_up<E>(_: E) -> SessionError {
    SessionError::Broker(FrameError::Truncated)
}

impl<'a> Upstream<'a> {
    pub fn new(
        session: &'a Session,
        broker: Outgoing,
        queue: mpsc::Sender<Pending>,
        holds_login: bool,
    ) -> Self {
        let log_in_at = holds_login.then(Instant::now);
        Self {
            session,
            broker,
            queue,
            holds_login,
            share_session: ShareSession::default(),
            log_in_at,
            warned_at: None,
        }
    }

    pub async fn owe(&mut self, pending: Pending) -> Result<(), SessionError> {
        self.queue.send(pending).await.map_err(hung_up)
    }

    /// `pending` is `None` for a request that gets no response.
    pub async fn send(
        &mut self,
        request: &[&[u8]],
        pending: Option<Pending>,
    ) -> Result<(), SessionError> {
        self.keep_logged_in().await?;
        if let Some(pending) = pending {
            self.owe(pending).await?;
        }
        self.broker
            .write(request)
            .await
            .map_err(SessionError::broker)
    }

    /// Sends a request and waits for its response, which the client does not see.
    pub async fn call(&mut self, head: Head, request: &[&[u8]]) -> Result<Frame, SessionError> {
        self.keep_logged_in().await?;
        self.exchange(head, request).await
    }

    /// [`Self::call`] for the steps of a login.
    pub async fn exchange(&mut self, head: Head, request: &[&[u8]]) -> Result<Frame, SessionError> {
        let (reply, response) = oneshot::channel();
        self.owe(Pending::Response(head, Handling::Own(reply)))
            .await?;
        self.broker
            .write(request)
            .await
            .map_err(SessionError::broker)?;
        response.await.map_err(hung_up)
    }

    /// A broker lets an expired login be renewed, so an idle connection needs no timer.
    async fn keep_logged_in(&mut self) -> Result<(), SessionError> {
        let now = Instant::now();
        if self.log_in_at.is_some_and(|due| due <= now) {
            let lifetime = Box::pin(super::login::log_in(self)).await?;
            self.log_in_at = lifetime.and_then(|lifetime| now.checked_add(lifetime / 4 * 3));
        }
        Ok(())
    }

    /// Waits until every request has been answered, then tells the broker that no more will come.
    pub async fn finish(&mut self) -> Result<(), SessionError> {
        let (mark, passed) = oneshot::channel();
        self.owe(Pending::Mark(mark)).await?;
        let _ = passed.await;
        self.broker.close().await.map_err(SessionError::broker)
    }

    /// For a topic that this client writes to, and that no rule has protected a record of.
    pub fn warn_if_decrypting(&mut self, topic: &str) {
        if METRICS.decrypted.get() > 0
            && self.warned_at.is_none_or(|at| at.elapsed().as_secs() > 60)
        {
            self.warned_at = Some(Instant::now());
            let message = format!(
                "this application decrypts, and writes to {topic}, where no rule has protected anything: \
                 add a rule, such as `in: payload` with `action: encrypt`"
            );
            self.session
                .server
                .complaints
                .warn("UnprotectedOutput", message);
        }
    }

    /// Asks for the names of those topics that have none in the cache.
    pub async fn learn_names(&mut self, mut ids: Vec<&TopicId>) -> Result<(), SessionError> {
        let topics = &self.session.cluster.topics;
        ids.retain(|id| **id != TopicId::default() && topics.name(TopicRef::Id(id)).is_none());
        if !ids.is_empty() {
            // Every broker that takes topic IDs in other requests has this version.
            let head = Head::own(api::METADATA, 12);
            let response = self
                .call(head, &[&lookups::metadata_request(head, &ids)])
                .await?;
            Addresses::parse(head, &response.bytes, |id, name| topics.learn(id, name))?;
        }
        Ok(())
    }

    pub async fn size_limit(&mut self, topic: &str) -> Result<SizeLimit, SessionError> {
        let topics = &self.session.cluster.topics;
        if let Some(limit) = topics.limit(topic) {
            return Ok(limit);
        }
        let offered = |versions: &super::Versions| versions.choose(api::DESCRIBE_CONFIGS, 1..=4);
        let Some(version) = lock(&self.session.versions).as_ref().and_then(offered) else {
            return Ok(SizeLimit::default());
        };
        let head = Head::own(api::DESCRIBE_CONFIGS, version);
        let response = self
            .call(head, &[&lookups::size_limit_request(head, topic)])
            .await?;
        Ok(topics.set_limit(topic, lookups::size_limit(head, &response.bytes)?))
    }
}
