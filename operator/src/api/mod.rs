//! The control API: what sidecars and monitors ask of the operator.
//!
//! Every answer follows from the caller's token and the model. Nothing that a caller says about
//! itself decides what it is given, but for its purpose, which can only choose among its grants.
//! The data service asks the same on behalf of its own callers: see [`callers`].

mod authentication;
mod backends;
mod blocked_sends;
mod callers;
mod keys;
mod modules;
mod reports;
mod routes;
mod schemas;
mod stream;
mod subject_commands;
mod subjects;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Semaphore, watch};
use topicveil_api::{AuditContext, CONNECTION_HEADER, FEATURES_HEADER, Features, PURPOSE_HEADER};
use topicveil_rules::{DEFAULT_CONNECTION, is_purpose};
use topicveil_telemetry as telemetry;
use tracing::Instrument;
use warp::http::StatusCode;
use warp::reply::{Reply, Response};

use self::authentication::{Authenticator, OF_PODS};
pub use self::backends::Backends;
use self::blocked_sends::BlockedSends;
use self::callers::{Caller, ServiceCallers};
use self::routes::{FOR_CALLERS, Route};
use crate::kubernetes::{Collection, Kind};
use crate::model::{Labels, Models, ServedModel};
use crate::replica_status::ConnectedPods;
use crate::server::{Failure, Phase, Request};
use crate::services::Services;
use crate::store::Store;

const MAX_EVENTS_BYTES: usize = 4 << 20;
const MAX_SUBJECTS_BYTES: usize = 2 << 20;
const MAX_REPORT_BYTES: usize = 1 << 20;

pub struct ControlApi {
    client: kube::Client,
    store: Store,
    models: Models,
    pods: Arc<ConnectedPods>,
    phase: watch::Receiver<Phase>,
    authenticator: Authenticator,
    callers: ServiceCallers,
    blocked_sends: BlockedSends,
    /// Anybody can send a subject command, and each costs calls to the API server until it is refused.
    proofs: Semaphore,
    services: Arc<Services>,
}

impl ControlApi {
    pub fn new(
        client: &kube::Client,
        store: Store,
        models: Models,
        pods: Arc<ConnectedPods>,
        phase: watch::Receiver<Phase>,
        services: Arc<Services>,
    ) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            store,
            models,
            pods,
            phase,
            authenticator: Authenticator::new(client, OF_PODS),
            callers: ServiceCallers::start(client),
            proofs: Semaphore::new(4),
            blocked_sends: BlockedSends::start(client),
            services,
        })
    }

    /// The route's name, and the answer.
    pub async fn answer(
        self: &Arc<Self>,
        request: Request,
    ) -> (&'static str, Result<Response, Failure>) {
        let path = request.path.as_str().to_owned();
        let Some((name, route)) = Route::find(&request.method, &path) else {
            return (
                "unknown",
                Err(Failure(StatusCode::NOT_FOUND, "no such route".into())),
            );
        };
        let span = match route {
            // Every pod reports twice a minute, which would drown the traces that matter.
            Route::Report | Route::Identity | Route::Usage(_) | Route::Erasures(_) => {
                tracing::Span::none()
            }
            _ => tracing::info_span!("control_api", otel.kind = "server", route = name),
        };
        telemetry::adopt_context(&span, &request.headers);
        (name, self.dispatch(route, request).instrument(span).await)
    }

    async fn dispatch(
        self: &Arc<Self>,
        route: Route<'_>,
        mut request: Request,
    ) -> Result<Response, Failure> {
        if let Route::SubjectCommand = route {
            return self.subject_command(request).await;
        }
        let caller = &match request.path.as_str().starts_with(FOR_CALLERS) {
            true => self.caller_of_service(&route, &request.headers).await?,
            false => self.pod(&request.headers).await?,
        };
        let (workload, limits) = (&caller.workload, self.rate_limits(caller));
        match route {
            Route::Schema { .. } => admitted(limits.admit_schema(workload, Instant::now()))?,
            Route::SubjectWriters(_) | Route::SubjectSecrets(_) => {
                admitted(limits.admit_subjects(workload, Instant::now()))?
            }
            // Every executor of a job has a token of its own, and all are one caller.
            Route::Identity => {}
            _ => self.charge(caller, 1)?,
        }
        let header = |name| {
            request
                .headers
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        let connection = if let Route::Usage(connection) = route {
            Some(connection)
        } else {
            header(CONNECTION_HEADER)
        };
        let connection =
            connection.filter(|name| self.served().model.connections.contains_key(*name));
        let features = Features::from_header(header(FEATURES_HEADER));
        let audit = AuditContext {
            connection: connection.unwrap_or(DEFAULT_CONNECTION).into(),
            workload: Some(workload.clone()),
            purpose: header(PURPOSE_HEADER)
                .filter(|it| is_purpose(it))
                .map(Into::into),
        };
        Ok(match route {
            Route::Usage(_) => {
                self.usage(caller, &audit, &request.body(MAX_REPORT_BYTES).await?)?;
                StatusCode::NO_CONTENT.into_response()
            }
            Route::Identity => warp::reply::json(workload).into_response(),
            Route::Module(sha256) => self.module(caller, sha256).await?.to_vec().into_response(),
            Route::Policy => {
                self.stream_policy(caller.clone(), audit.purpose, features, request)
                    .await?
            }
            Route::Schema { connection, id } => {
                let named = request.query.iter().find(|(name, _)| name == "subject");
                let named = named.map(|(_, value)| value.as_str());
                let schema = self.schema(caller, features, connection, id, named).await?;
                warp::reply::json(&schema).into_response()
            }
            Route::WriterKey(key) => {
                warp::reply::json(&self.writer_key(caller, &audit, key).await?).into_response()
            }
            Route::PseudonymKey { key, writes } => {
                warp::reply::json(&self.pseudonym_key(caller, key, writes).await?).into_response()
            }
            Route::SubjectWriters(key) => {
                let asked = request.json(MAX_SUBJECTS_BYTES).await?;
                warp::reply::json(&self.subject_writers(caller, key, asked).await?).into_response()
            }
            Route::SubjectSecrets(key) => {
                let asked = request.json(MAX_SUBJECTS_BYTES).await?;
                let answer = self.subject_secrets(workload, &audit, key, asked).await?;
                warp::reply::json(&answer).into_response()
            }
            Route::Erasures(key) => {
                let holder = request.json(MAX_REPORT_BYTES).await?;
                warp::reply::json(&self.erasures(caller, &audit, key, holder).await?)
                    .into_response()
            }
            Route::SubjectCommand => self.subject_command(request).await?,
            Route::Generation(id) => {
                warp::reply::json(&self.generation(workload, &audit, id).await?).into_response()
            }
            Route::Events(connection) => {
                self.events(caller, connection, request.body(MAX_EVENTS_BYTES).await?)
                    .await?;
                StatusCode::NO_CONTENT.into_response()
            }
            Route::Report => {
                self.report(workload, &request.body(MAX_REPORT_BYTES).await?)
                    .await?;
                StatusCode::NO_CONTENT.into_response()
            }
        })
    }

    fn charge(&self, caller: &Caller, cost: u32) -> Result<(), Failure> {
        admitted(
            self.rate_limits(caller)
                .admit(&caller.workload, cost, Instant::now()),
        )
    }

    fn served(&self) -> Arc<ServedModel> {
        self.models.borrow().clone()
    }

    /// Never guesses: without a namespace's labels, its cluster rules cannot be chosen.
    async fn namespace_labels(&self, name: &str) -> Result<Labels, Failure> {
        if let Some(labels) = self.store.namespace_labels(name) {
            return Ok(labels);
        }
        let namespaces = Collection::new(&self.client, Kind::Namespace, None);
        match Box::pin(namespaces.get(name))
            .await
            .map_err(Failure::unavailable)?
        {
            Some(namespace) => Ok(namespace.metadata.labels.unwrap_or_default()),
            None => Err(Failure::forbidden(format!(
                "the namespace {name} has been deleted"
            ))),
        }
    }
}

fn admitted(is_admitted: bool) -> Result<(), Failure> {
    if is_admitted {
        return Ok(());
    }
    Err(Failure(
        StatusCode::TOO_MANY_REQUESTS,
        "this pod is over its rate limit: slow down".into(),
    ))
}
