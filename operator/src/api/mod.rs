//! The control API: what sidecars and monitors ask of the operator.
//!
//! Every answer follows from the caller's token and the model. Nothing that a caller says about
//! itself decides what it is given, but for its purpose, which can only choose among its grants.

mod authentication;
mod backends;
mod keys;
mod schemas;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use topicveil_api::{
    CONNECTION_HEADER, FEATURES_HEADER, Features, MAX_EVENTS_PER_REQUEST, MAX_USAGES_PER_REQUEST,
    PURPOSE_HEADER, Subject, Usage, Violation, Workload,
};
use topicveil_rules::pod::MONITOR_LABEL;
use topicveil_rules::{DEFAULT_CONNECTION, is_purpose};
use topicveil_telemetry as telemetry;
use tracing::Instrument;
use warp::http::{Method, StatusCode};
use warp::reply::{Reply, Response};

use self::authentication::Authenticator;
pub use self::backends::Backends;
use crate::kubernetes::{Collection, Fields, Kind};
use crate::model::{Labels, Models, ServedModel};
use crate::replica_status::ConnectedPods;
use crate::server::{Failure, Phase, Request};
use crate::services::Services;
use crate::store::Store;

const MAX_EVENTS_BYTES: usize = 4 << 20;
const MAX_TOPIC_BYTES: usize = 249;
const MAX_REPORT_BYTES: usize = 1 << 20;
/// This many events count as one request against a pod's rate limit.
const EVENTS_PER_CHARGE: usize = 10;

pub struct ControlApi {
    client: kube::Client,
    namespace: String,
    store: Store,
    models: Models,
    pods: Arc<ConnectedPods>,
    phase: watch::Receiver<Phase>,
    authenticator: Authenticator,
    services: Arc<Services>,
}

enum Route<'a> {
    Policy,
    Schema { connection: &'a str, id: &'a str },
    WriterKey(&'a str),
    Generation(&'a str),
    Events(&'a str),
    Usage(&'a str),
    Module(&'a str),
    Report,
}

impl<'a> Route<'a> {
    /// The route and its name in metrics.
    fn find(method: &Method, path: &'a str) -> Option<(&'static str, Self)> {
        let segments: Vec<&str> = path.strip_prefix("/v1/")?.split('/').collect();
        Some(match (method.as_str(), &segments[..]) {
            ("GET", ["policy"]) => ("policy", Self::Policy),
            ("GET", ["connections", connection, "schemas", id]) => {
                ("schema", Self::Schema { connection, id })
            }
            ("POST", ["keys", key, "writer"]) => ("writer_key", Self::WriterKey(key)),
            ("GET", ["generations", id]) => ("generation", Self::Generation(id)),
            ("POST", ["connections", connection, "events"]) => ("events", Self::Events(connection)),
            ("POST", ["connections", connection, "usage"]) => ("usage", Self::Usage(connection)),
            ("GET", ["modules", sha256]) => ("module", Self::Module(sha256)),
            ("POST", ["report"]) => ("report", Self::Report),
            _ => return None,
        })
    }
}

impl ControlApi {
    pub fn new(
        client: &kube::Client,
        namespace: &str,
        store: Store,
        models: Models,
        pods: Arc<ConnectedPods>,
        phase: watch::Receiver<Phase>,
        services: Arc<Services>,
    ) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            store,
            models,
            pods,
            phase,
            authenticator: Authenticator::new(client),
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
            Route::Report | Route::Usage(_) => tracing::Span::none(),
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
        let caller = self.authenticator.authenticate(&request.headers).await?;
        let workload = &caller.workload;
        match route {
            Route::Schema { .. } => admitted(self.pods.admit_schema(workload, Instant::now()))?,
            _ => self.charge(workload, 1)?,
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
        let subject = Subject {
            connection: connection.unwrap_or(DEFAULT_CONNECTION).into(),
            workload: Some(workload.clone()),
            purpose: header(PURPOSE_HEADER)
                .filter(|it| is_purpose(it))
                .map(Into::into),
        };
        Ok(match route {
            Route::Usage(_) => {
                self.usage(&subject, &request.body(MAX_REPORT_BYTES).await?)?;
                StatusCode::NO_CONTENT.into_response()
            }
            Route::Module(sha256) => self
                .module(workload, sha256)
                .await?
                .to_vec()
                .into_response(),
            Route::Policy => {
                self.stream_policy(caller, subject.purpose, features, &request.query)
                    .await?
            }
            Route::Schema { connection, id } => {
                let id = id
                    .parse()
                    .map_err(|_| Failure::invalid("write a schema ID like id-7"))?;
                let registry = self
                    .services
                    .backends
                    .registry(&self.served().model, connection)?;
                let named = request.query.iter().find(|(name, _)| name == "subject");
                let schema = match registry {
                    Some(registry) => registry
                        .schema_of_subject(&id, named.map(|(_, value)| value.as_str()))
                        .await
                        .map_err(Failure::unavailable)?,
                    None => None,
                };
                self.check_tags_are_understood(workload, features, schema.as_ref())
                    .await?;
                warp::reply::json(&schema).into_response()
            }
            Route::WriterKey(key) => {
                warp::reply::json(&self.writer_key(workload, &subject, key).await?).into_response()
            }
            Route::Generation(id) => {
                warp::reply::json(&self.generation(workload, &subject, id).await?).into_response()
            }
            Route::Events(connection) => {
                self.events(workload, connection, request.body(MAX_EVENTS_BYTES).await?)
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

    async fn events(
        &self,
        workload: &Workload,
        connection: &str,
        body: Vec<u8>,
    ) -> Result<(), Failure> {
        let mut events: Vec<Violation> = serde_json::from_slice(&body).map_err(malformed)?;
        drop(body);
        if events.len() > MAX_EVENTS_PER_REQUEST {
            let reason = format!("send at most {MAX_EVENTS_PER_REQUEST} events at a time");
            return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        self.charge(workload, (events.len() / EVENTS_PER_CHARGE) as u32)?;
        for event in &mut events {
            event.workload = Some(workload.clone());
        }
        self.services
            .backends
            .publish(&self.served().model, connection, &events)
            .await
    }

    fn usage(&self, subject: &Subject, body: &[u8]) -> Result<(), Failure> {
        let usage: Vec<Usage> = serde_json::from_slice(body).map_err(malformed)?;
        if usage.len() > MAX_USAGES_PER_REQUEST {
            return Err(Failure::invalid(format!(
                "count at most {MAX_USAGES_PER_REQUEST} topics at a time"
            )));
        }
        for mut usage in usage {
            usage
                .topic
                .truncate(usage.topic.floor_char_boundary(MAX_TOPIC_BYTES));
            self.services.auditor.usage(subject, &usage);
        }
        Ok(())
    }

    /// Only a module that the caller's own rules name.
    async fn module(&self, workload: &Workload, sha256: &str) -> Result<bytes::Bytes, Failure> {
        let labels = self.namespace_labels(&workload.namespace).await?;
        let served = self.served();
        let mut outcome = Err(Failure::forbidden(
            "no rule of this namespace has such a processor",
        ));
        for (_, version) in served.model.covering(&workload.namespace, &labels) {
            let namespace = (!version.served.cluster).then_some(workload.namespace.as_str());
            for processor in &version.spec.processors {
                if processor.sha256 == sha256 && outcome.is_err() {
                    outcome = self
                        .services
                        .module(namespace, processor)
                        .await
                        .map_err(Failure::unavailable);
                }
            }
        }
        outcome
    }

    async fn report(&self, workload: &Workload, body: &[u8]) -> Result<(), Failure> {
        let needs_monitor = self.pods.report(workload, body).map_err(malformed)?;
        if let Some(name) = workload.pod.as_ref().filter(|_| needs_monitor) {
            let pods = Collection::new(&self.client, Kind::Pod, Some(&workload.namespace));
            let pod = pods.get(name).await.map_err(Failure::unavailable)?;
            if let Some(monitor) = pod.as_ref().and_then(|pod| pod.label(MONITOR_LABEL)) {
                self.pods.set_monitor(workload, monitor);
            }
        }
        Ok(())
    }

    fn charge(&self, workload: &Workload, cost: u32) -> Result<(), Failure> {
        admitted(self.pods.admit(workload, cost, Instant::now()))
    }

    fn served(&self) -> Arc<ServedModel> {
        self.models.borrow().clone()
    }

    /// Never guesses: without a namespace's labels, its cluster rules cannot be chosen.
    async fn namespace_labels(&self, name: &str) -> Result<Labels, Failure> {
        if let Some(labels) = self.store.borrow().namespace_labels(name) {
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

/// serde's own message may quote the body.
fn malformed(error: serde_json::Error) -> Failure {
    let (line, column) = (error.line(), error.column());
    Failure::invalid(format!(
        "the body is not the JSON that this route takes, at {line}:{column}"
    ))
}
