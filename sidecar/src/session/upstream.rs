use std::ops::RangeInclusive;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use topicveil_runtime::TopicPolicy;

use super::fetch::FetchLimits;
use super::shares::ShareSession;
use super::{Handling, Pending, Session, SessionError};
use crate::cluster::TopicSettings;
use crate::lock;
use crate::metrics::METRICS;
use crate::net::{Frame, FrameError, Outgoing, Oversized};
use crate::wire::addresses::Addresses;
use crate::wire::api::{self, Head};
use crate::wire::{Patch, TopicId, TopicRef, lookups, versions};

/// The sending side of the broker connection. The proxy's own requests travel on it too, between
/// the client's requests, so they are sent with whatever login the client has made.
pub struct Upstream<'a> {
    pub session: &'a Session,
    broker: Outgoing,
    queue: mpsc::Sender<Pending>,
    /// Whether the proxy, and not the client, logs in.
    pub logs_in: bool,
    /// Whether the client has said that it is Kafka's own.
    pub is_java: bool,
    pub share_session: ShareSession,
    pub fetch_limits: FetchLimits,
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
            is_java: false,
            share_session: ShareSession::default(),
            fetch_limits: FetchLimits::default(),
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
        self.write(request).await
    }

    /// [`Self::send`] for a request that has `size` bytes of the client's between two parts.
    pub async fn stream(
        &mut self,
        [before, after]: [&[u8]; 2],
        source: &mut Oversized<'_>,
        size: usize,
        pending: Option<Pending>,
    ) -> Result<(), SessionError> {
        self.keep_logged_in().await?;
        if let Some(pending) = pending {
            self.enqueue(pending).await?;
        }
        let (memory, broker) = (&self.session.server.memory, &mut self.broker);
        let mut write = async |slices: &[&[u8]]| {
            let written = broker.write_part(slices, memory, &[]).await;
            written.map_err(SessionError::Broker)
        };
        let length = (before.len() + size + after.len()) as u32;
        write(&[&length.to_be_bytes(), before]).await?;
        let mut left = size;
        while left > 0 {
            let part = source
                .next_part(left)
                .await
                .map_err(SessionError::Interrupted)?;
            left -= part.len();
            write(&[part]).await?;
        }
        write(&[after]).await
    }

    /// The caller sees to it that a stall here does not keep memory from others.
    async fn write(&mut self, request: &[&[u8]]) -> Result<(), SessionError> {
        let memory = &self.session.server.memory;
        let written = self.broker.write(request, memory, &[]).await;
        written.map_err(SessionError::Broker)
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
        self.write(request).await?;
        response.await.map_err(hung_up)
    }

    /// A broker lets an expired login be renewed, so an idle connection needs no timer.
    async fn keep_logged_in(&mut self) -> Result<(), SessionError> {
        let now = Instant::now();
        if self.log_in_at.is_some_and(|due| due <= now) {
            let (auth, host) = (&self.session.cluster.auth, &self.session.broker_name);
            let lifetime = Box::pin(super::log_in(auth, host, self)).await?;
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
        batch_size: usize,
    ) -> Result<TopicSettings, SessionError> {
        let (cluster, now) = (&self.session.cluster, std::time::Instant::now());
        let cache = &cluster.settings;
        if let Some(settings) = cache.get(topic, needs_cleanup_policy, batch_size, now) {
            return Ok(settings);
        }
        let Some(version) = self.choose_version(api::DESCRIBE_CONFIGS, 1..=4).await? else {
            return Ok(cache.set(topic, lookups::Configs::default(), now));
        };
        let is_enforced = |topic: &str| cluster.policy(topic).enforces_produce();
        let topics = cache.due_with(topic, needs_cleanup_policy, now, is_enforced);
        let head = Head::internal(api::DESCRIBE_CONFIGS, version);
        let response = self
            .call(head, &[&lookups::configs_request(head, &topics)])
            .await?;
        let mut wanted = TopicSettings::default();
        lookups::configs(head, &response.bytes, |name, configs| {
            let settings = cache.set(name, configs, now);
            if name == topic {
                wanted = settings;
            }
        })?;
        Ok(wanted)
    }

    /// Asks for the broker's versions if the client has not. KafkaJS asks on one connection only.
    async fn choose_version(
        &mut self,
        key: i16,
        wanted: RangeInclusive<i16>,
    ) -> Result<Option<i16>, SessionError> {
        if lock(&self.session.versions).is_none() {
            let head = Head::internal(api::API_VERSIONS, 0);
            let response = self.call(head, &[&head.begin_request().finish()]).await?;
            let versions = versions::narrow(head, &response.bytes, &mut Patch::default())?;
            *lock(&self.session.versions) = Some(versions.unwrap_or_default());
        }
        let versions = lock(&self.session.versions);
        Ok(versions.as_ref().and_then(|it| it.choose(key, wanted)))
    }
}
