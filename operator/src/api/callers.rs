//! Whom a request is for: the pod that sends it, or a caller of the data service.
//!
//! The service has no right of its own. With a caller's token it is given what that caller may have,
//! and only the service can use such a token, so a person never holds a key.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use topicveil_api::{CALLER_HEADER, CALLER_TOKEN_HEADER, SOURCE_NAMESPACE_HEADER, Workload};
use warp::http::{HeaderMap, StatusCode, header};

use super::ControlApi;
use super::authentication::{Authenticator, CACHE_TIME, Identity, OF_CALLERS};
use super::routes::Route;
use crate::model::Scope;
use crate::replica_status::ConnectedPods;
use crate::server::Failure;

/// Enough for 16 replicas of the service, each with all the callers that it keeps.
const MAX_STREAMS: usize = 4096;
const SWEEP: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Caller {
    pub workload: Workload,
    pub expires: Timestamp,
    pub via: Option<Via>,
}

#[derive(Clone)]
pub(super) struct Via {
    /// The data service's pod.
    pub service: Workload,
    source_namespace: Option<String>,
    /// Why its token is no longer good. It may still say that it has dropped people's keys.
    pub refusal: Option<Failure>,
}

impl Caller {
    /// The pod that has the keys.
    pub fn holder(&self) -> &Workload {
        self.via.as_ref().map_or(&self.workload, |it| &it.service)
    }
}

/// Apart from what pods use, so that no load on the service can keep a sidecar from its keys.
pub(super) struct ServiceCallers {
    authenticator: Authenticator,
    rate_limits: Arc<ConnectedPods>,
    streams: Arc<Semaphore>,
}

impl ServiceCallers {
    pub fn start(client: &kube::Client) -> Self {
        let rate_limits = Arc::new(ConnectedPods::default());
        let weak = Arc::downgrade(&rate_limits);
        tokio::spawn(async move {
            while weak.upgrade().map(|it| it.forget_idle()).is_some() {
                tokio::time::sleep(SWEEP).await;
            }
        });
        Self {
            authenticator: Authenticator::new(client, OF_CALLERS),
            rate_limits,
            streams: Semaphore::new(MAX_STREAMS).into(),
        }
    }

    pub fn join(&self) -> Result<OwnedSemaphorePermit, Failure> {
        self.streams.clone().try_acquire_owned().map_err(|_| {
            let reason =
                format!("this replica serves {MAX_STREAMS} callers of the data service: add one");
            Failure(StatusCode::TOO_MANY_REQUESTS, reason)
        })
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn named_caller(headers: &HeaderMap) -> Option<Workload> {
    let json = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(text(headers, CALLER_HEADER)?);
    serde_json::from_slice(&json.ok()?).ok()
}

impl ControlApi {
    pub(super) async fn pod(&self, headers: &HeaderMap) -> Result<Caller, Failure> {
        let token = text(headers, header::AUTHORIZATION.as_str());
        let token = token.and_then(|it| it.strip_prefix("Bearer "));
        let Identity { workload, expires } = self.authenticator.authenticate(token).await?;
        Ok(Caller {
            workload,
            expires,
            via: None,
        })
    }

    pub(super) async fn caller_of_service(
        &self,
        route: &Route<'_>,
        headers: &HeaderMap,
    ) -> Result<Caller, Failure> {
        // To the service, a refusal is its caller's fault. These two are not.
        let service = (self.pod(headers).await).map_err(|it| {
            Failure::unavailable(format!("as to the data service's own token, {}", it.1))
        })?;
        if self.services.data_service != Some(service.workload.without_pod()) {
            return Err(Failure::unavailable(format!(
                "{} is not the data service: only the operator's --data-service-account may ask for others",
                service.workload
            )));
        }
        let mut refusal = None;
        let workload = match route {
            Route::Events(_) | Route::Usage(_) => named_caller(headers)
                .map(|workload| Identity {
                    workload,
                    expires: service.expires,
                })
                .ok_or_else(|| Failure::invalid(format!("name the caller in {CALLER_HEADER}"))),
            _ => {
                let token = text(headers, CALLER_TOKEN_HEADER);
                self.callers.authenticator.authenticate(token).await
            }
        };
        let Identity { workload, expires } = match (workload, route) {
            (Err(failure), Route::Erasures(_)) if failure.0.is_client_error() => {
                refusal = Some(failure);
                Identity {
                    workload: Workload::default(),
                    expires: service.expires,
                }
            }
            (identity, _) => identity?,
        };
        let next_review = Timestamp::now().checked_add(CACHE_TIME).unwrap_or(expires);
        Ok(Caller {
            workload: workload.without_pod(),
            expires: expires.min(service.expires).min(next_review),
            via: Some(Via {
                service: service.workload,
                source_namespace: text(headers, SOURCE_NAMESPACE_HEADER).map(Into::into),
                refusal,
            }),
        })
    }

    pub(super) fn rate_limits(&self, caller: &Caller) -> &ConnectedPods {
        match caller.via {
            Some(_) => &self.callers.rate_limits,
            None => &self.pods,
        }
    }

    pub(super) async fn scope(&self, caller: &Caller) -> Result<Scope, Failure> {
        let Caller { workload, via, .. } = caller;
        let mut scope = Scope {
            writer: if workload.is_person() {
                caller.holder()
            } else {
                workload
            }
            .clone(),
            own: None,
            source: None,
        };
        if let Some(name) = workload.own_namespace() {
            scope.own = Some((name.into(), self.namespace_labels(name).await?));
        }
        if let Some(via) = via {
            let name = via.source_namespace.as_deref();
            let labels = name.and_then(|it| self.store.namespace_labels(it));
            let (name, labels) = name.zip(labels).ok_or_else(|| {
                let name = name.unwrap_or_default();
                Failure::unavailable(format!(
                    "the source's namespace {name:?} does not exist, so its rules are not known: correct the service's sources"
                ))
            })?;
            scope.source = Some((name.into(), labels));
        }
        Ok(scope)
    }
}
