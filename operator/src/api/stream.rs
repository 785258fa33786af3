use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::mpsc;
use topicveil_api::{Features, Workload};
use warp::http::{StatusCode, header};
use warp::reply::{Reply, Response};

use super::ControlApi;
use super::authentication::Caller;
use crate::kubernetes::Kind;
use crate::model::Models;
use crate::server::{Failure, Phase, reached};

const HEARTBEAT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 64;

/// One pod's policy stream.
struct Subscription {
    api: Arc<ControlApi>,
    models: Models,
    workload: Workload,
    purpose: Option<String>,
    features: Features,
    connections: Vec<String>,
}

impl ControlApi {
    /// The policy at once and on each change, a line each. The stream ends with its token.
    pub(super) async fn stream_policy(
        self: &Arc<Self>,
        caller: Caller,
        purpose: Option<String>,
        features: Features,
        query: &[(String, String)],
    ) -> Result<Response, Failure> {
        let lists = query.iter().filter(|(name, _)| name == "connections");
        let mut connections: Vec<String> = lists
            .flat_map(|(_, list)| list.split(','))
            .map(str::to_owned)
            .collect();
        if connections.len() > MAX_CONNECTIONS {
            return Err(Failure::invalid(format!(
                "name at most {MAX_CONNECTIONS} connections"
            )));
        }
        // The order is the pod's own, and decides which connection is its first.
        connections.dedup();
        let guard = self.pods.join(&caller.workload).ok_or_else(|| {
            Failure(
                StatusCode::TOO_MANY_REQUESTS,
                "this pod has too many policy streams".into(),
            )
        })?;
        let (api, models) = (self.clone(), self.models.clone());
        let mut subscription = Subscription {
            api,
            models,
            workload: caller.workload,
            purpose,
            features,
            connections,
        };
        let first = subscription.policy().await?;

        let (sender, mut lines) = mpsc::channel(1);
        let phase = self.phase.clone();
        let valid_for = caller
            .expires
            .duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default();
        tokio::spawn(async move {
            tokio::select! {
                _ = subscription.follow(first, &sender) => {}
                () = sender.closed() => {}
                () = reached(&phase, Phase::Closed) => {}
                () = tokio::time::sleep(valid_for) => {}
            }
            drop(guard);
        });
        let body = futures::stream::poll_fn(move |context| {
            lines
                .poll_recv(context)
                .map(|line| line.map(Ok::<Bytes, Infallible>))
        });
        let body = warp::reply::stream(body);
        Ok(
            warp::reply::with_header(body, header::CONTENT_TYPE, "application/jsonl")
                .into_response(),
        )
    }
}

impl Subscription {
    async fn policy(&mut self) -> Result<Bytes, Failure> {
        // The model comes first: a later change of labels brings a later model, and so another call.
        let served = self.models.borrow_and_update().clone();
        let Workload {
            namespace,
            service_account,
            ..
        } = &self.workload;
        let labels = self.api.namespace_labels(namespace).await?;
        let account = self
            .api
            .store
            .get(Kind::ServiceAccount, namespace, service_account);
        let account_labels = account.map(|it| it.metadata.labels.clone().unwrap_or_default());
        let policy = served
            .policy_line(
                &self.workload,
                self.purpose.as_deref(),
                &labels,
                account_labels,
                &self.connections,
                self.features,
            )
            .map_err(Failure::unavailable)?;
        self.api.pods.set_lacks(&self.workload, policy.lacks);
        Ok(policy.line)
    }

    /// A slow reader skips to the latest policy. If one cannot be built, the stream ends: the
    /// sidecar keeps what it has and asks again.
    async fn follow(&mut self, mut policy: Bytes, sender: &mpsc::Sender<Bytes>) -> Option<()> {
        sender.send(policy.clone()).await.ok()?;
        let mut heartbeat =
            tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
        loop {
            let room = sender.reserve().await.ok()?;
            tokio::select! {
                changed = self.models.changed() => {
                    changed.ok()?;
                    let next = self.policy().await.ok()?;
                    if next != policy {
                        room.send(next.clone());
                    }
                    // Even if equal, so that the bytes of an older model are freed.
                    policy = next;
                }
                _ = heartbeat.tick() => room.send(Bytes::from_static(b"\n")),
            }
        }
    }
}
