use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::mpsc;
use topicveil_api::{Feature, Features, POLICY_CHANGES_HEADER, Workload};
use warp::http::{HeaderValue, StatusCode, header};
use warp::reply::{Reply, Response};

use super::{Caller, ControlApi};
use crate::kubernetes::Kind;
use crate::model::{Labels, Models, ServedPolicy, granted};
use crate::server::{Failure, Phase, Request, reached};

const HEARTBEAT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 64;

/// The policy stream of one pod, or of one caller of the data service.
struct Subscription {
    api: Arc<ControlApi>,
    models: Models,
    caller: Caller,
    purpose: Option<String>,
    features: Features,
    connections: Vec<String>,
    reads_changes: bool,
}

impl ControlApi {
    /// The policy at once and on each change, a line each. The stream ends with its token.
    pub(super) async fn stream_policy(
        self: &Arc<Self>,
        caller: Caller,
        purpose: Option<String>,
        features: Features,
        Request { query, headers, .. }: Request,
    ) -> Result<Response, Failure> {
        let reads_changes = headers.contains_key(POLICY_CHANGES_HEADER);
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
        let guard: Box<dyn Send> = match caller.via {
            Some(_) => Box::new(self.callers.join()?),
            None => Box::new(self.pods.join(&caller.workload).ok_or_else(|| {
                Failure(
                    StatusCode::TOO_MANY_REQUESTS,
                    "this pod has too many policy streams".into(),
                )
            })?),
        };
        let expires = caller.expires;
        let (api, models) = (self.clone(), self.models.clone());
        let mut subscription = Subscription {
            api,
            models,
            caller,
            purpose,
            features,
            connections,
            reads_changes,
        };
        let first = subscription.policy().await?;

        let (sender, mut lines) = mpsc::channel(1);
        let phase = self.phase.clone();
        let valid_for = expires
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
        let mut response = warp::reply::stream(body).into_response();
        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/jsonl"),
        );
        if reads_changes {
            headers.insert(POLICY_CHANGES_HEADER, HeaderValue::from_static("1"));
        }
        Ok(response)
    }
}

impl Subscription {
    async fn policy(&mut self) -> Result<Arc<ServedPolicy>, Failure> {
        // The model comes first: a later change of labels brings a later model, and so another call.
        let served = self.models.borrow_and_update().clone();
        let (workload, scope) = (&self.caller.workload, self.api.scope(&self.caller).await?);
        let Workload {
            namespace,
            service_account,
            ..
        } = workload;
        let account_labels = match workload.is_person() {
            true => Some(Labels::new()),
            false => (self
                .api
                .store
                .get(Kind::ServiceAccount, namespace, service_account))
            .map(|it| it.metadata.labels.clone().unwrap_or_default()),
        };
        let policy = served
            .policy(
                workload,
                self.purpose.as_deref(),
                &scope,
                account_labels,
                &self.connections,
                self.features,
            )
            .map_err(Failure::unavailable)?;
        if self.caller.via.is_some() {
            return Ok(policy);
        }
        self.api.pods.set_lacks(workload, policy.lacks);
        if !self.features.has(Feature::EnvelopeV2) {
            let grants = granted(&policy.policy.grants);
            self.api.pods.set_old_grants(workload, grants);
        }
        Ok(policy)
    }

    /// A slow reader skips to the latest policy. If one cannot be built, the stream ends: the
    /// sidecar keeps what it has and asks again.
    async fn follow(
        &mut self,
        mut policy: Arc<ServedPolicy>,
        sender: &mpsc::Sender<Bytes>,
    ) -> Option<()> {
        sender.send(policy.whole_line()?).await.ok()?;
        let mut heartbeat =
            tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
        loop {
            let room = sender.reserve().await.ok()?;
            tokio::select! {
                changed = self.models.changed() => {
                    changed.ok()?;
                    let next = self.policy().await.ok()?;
                    if next.policy != policy.policy {
                        room.send(match self.reads_changes {
                            true => next.change_line(&policy)?,
                            false => next.whole_line()?,
                        });
                    }
                    // Even if equal, so that what an older model built is freed.
                    policy = next;
                }
                _ = heartbeat.tick() => room.send(Bytes::from_static(b"\n")),
            }
        }
    }
}
