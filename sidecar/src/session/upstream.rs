use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use topicveil_runtime::TopicPolicy;

use super::shares::ShareSession;
use super::{Handling, Pending, Session, SessionError};
use crate::cluster::TopicSettings;
use crate::lock;
use crate::metrics::METRICS;
use crate::net::{Frame, FrameError, Outgoing};
use crate::wire::addresses::Addresses;
use crate::wire::api::{self, Head};
use crate::wire::{TopicId, TopicRef, lookups};

/// The sending side of the broker connection. The proxy's own requests travel on it too, between
/// the client's requests, so they are sent with whatever login the client has made.
pub struct Upstream<'a> {
    pub session: &'a Session,
    broker: Outgoing,
    queue: mpsc::Sender<Pending>,
    /// Whether the proxy, and not the client, logs in.
    pub logs_in: bool,
    pub share_session: ShareSession,
    log_in_at: Option<Instant>,
    warned_at: Option<Instant>,
    advised_at: Option<Instant>,
}

fn hung_up<E>(_: E) -> SessionError {
    SessionError::Broker(FrameError::Truncated)
}

impl<'a> Upstream<'a> {
    pub fn new(
        session: &'a Session,
        broker: Outgoing,
        queue: mpsc::Sender<Pending>,
        logs_in: bool,
    ) -> Self {
        let log_in_at = logs_in.then(Instant::now);
        Self {
            session,
            broker,
            queue,
            logs_in,
            share_session: ShareSession::default(),
            log_in_at,
            warned_at: None,
            advised_at: None,
        }
    }

    pub async fn enqueue(&mut self, pending: Pending) -> Result<(), SessionError> {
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
            self.enqueue(pending).await?;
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
        self.enqueue(Pending::Response(head, Handling::Internal(reply)))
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
        let (barrier, passed) = oneshot::channel();
        self.enqueue(Pending::Barrier(barrier)).await?;
        let _ = passed.await;
        self.broker.close().await.map_err(SessionError::broker)
    }

    /// For a topic that this client writes to. `is_protected` means that rules have changed some
    /// record of it, which says little of an internal topic: Streams wraps many of its values.
    pub fn warn_if_unprotected(&mut self, topic: &str, policy: &TopicPolicy, is_protected: bool) {
        let log = &self.session.server.log;
        let is_due = |last: Option<Instant>| last.is_none_or(|at| at.elapsed().as_secs() > 60);
        if policy.is_streams_state() {
            return;
        }
        if let Some(advice) = policy.streams_advice() {
            if is_due(self.advised_at) {
                self.advised_at = Some(Instant::now());
                log.warn_in_status("StreamsStateUnprotected", advice.clone());
            }
            if !is_protected && METRICS.decrypted.get() > 0 && is_due(self.warned_at) {
                self.warned_at = Some(Instant::now());
                let message = format!("this application decrypts, and {advice}");
                log.warn_in_status("UnprotectedOutput", message);
            }
        } else if !is_protected && METRICS.decrypted.get() > 0 && is_due(self.warned_at) {
            self.warned_at = Some(Instant::now());
            let message = format!(
                "this application decrypts, and writes to {topic}, where no rule has protected anything: \
                 add a rule, such as `in: payload` with `action: encrypt`"
            );
            log.warn_in_status("UnprotectedOutput", message);
        }
    }

    /// Asks for the names of those topics that have none in the cache.
    pub async fn learn_names(&mut self, mut ids: Vec<&TopicId>) -> Result<(), SessionError> {
        let topics = &self.session.cluster.topics;
        ids.retain(|id| **id != TopicId::default() && topics.name(TopicRef::Id(id)).is_none());
        if !ids.is_empty() {
            // Every broker that takes topic IDs in other requests has this version.
            let head = Head::internal(api::METADATA, 12);
            let response = self
                .call(head, &[&lookups::metadata_request(head, &ids)])
                .await?;
            Addresses::parse(head, &response.bytes, |id, name| topics.learn(id, name))?;
        }
        Ok(())
    }

    pub async fn settings(
        &mut self,
        topic: &str,
        needs_cleanup_policy: bool,
    ) -> Result<TopicSettings, SessionError> {
        let topics = &self.session.cluster.topics;
        if let Some(settings) = topics.settings(topic, needs_cleanup_policy) {
            return Ok(settings);
        }
        let version = match lock(&self.session.versions).as_ref() {
            Some(versions) => versions.choose(api::DESCRIBE_CONFIGS, 1..=4),
            // The client has not asked for versions. Every broker since Kafka 1.1 has this one.
            None => needs_cleanup_policy.then_some(1),
        };
        let Some(version) = version else {
            return Ok(TopicSettings::default());
        };
        let head = Head::internal(api::DESCRIBE_CONFIGS, version);
        let response = self
            .call(head, &[&lookups::configs_request(head, topic)])
            .await?;
        Ok(topics.set_settings(topic, lookups::configs(head, &response.bytes)?))
    }
}
