//! From a request to its handler, and from the handler's result to a response.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;

use crate::access::Caller;
use crate::messages::{Ending, to_json};
use crate::service::Service;
use crate::sources::{Kind, Target};
use crate::{Code, Failure, metrics};

/// A ticket holds a schema, of up to 10,000 columns.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const DESCRIPTION: &str = include_str!("../openapi.json");

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

#[derive(Clone, Copy)]
enum Route {
    Description,
    Sources,
    Reads,
    Splits,
    Writes,
}

const ROUTES: [(Method, &str, Route); 5] = [
    (Method::GET, "/v1/openapi.json", Route::Description),
    (Method::GET, "/v1/sources", Route::Sources),
    (Method::POST, "/v1/reads", Route::Reads),
    (Method::POST, "/v1/splits", Route::Splits),
    (Method::POST, "/v1/writes", Route::Writes),
];

pub fn respond(content_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Response {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn json_text(status: StatusCode, text: impl Into<Bytes>) -> Response {
    let body = Full::new(text.into()).map_err(|never| match never {});
    let mut response = respond("application/json", body.boxed_unsync());
    *response.status_mut() = status;
    response
}

fn json(status: StatusCode, message: &impl Serialize) -> Response {
    json_text(status, to_json(message))
}

fn refusal(failure: Failure) -> Response {
    let advice = match failure.code {
        Code::Unauthenticated => Some((header::WWW_AUTHENTICATE, "Bearer")),
        Code::Busy | Code::Unavailable => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    let mut response = json(failure.code.status(), &Ending::Error(failure));
    let advice = advice.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(advice);
    response
}

/// The others may quote what the caller sent.
pub fn log(failure: &Failure) {
    if let Code::Unavailable | Code::Internal | Code::Unreadable = failure.code {
        tracing::warn!(code = ?failure.code, "{failure}");
    }
}

/// A misspelt parameter would otherwise be ignored.
pub fn query(request: &Request, known: &[&str]) -> Result<HashMap<String, String>, Failure> {
    let text = format!(
        "http://service/?{}",
        request.uri().query().unwrap_or_default()
    );
    let url = reqwest::Url::parse(&text).map_err(|error| Code::Invalid.because(error))?;
    let mut found = HashMap::new();
    for (name, value) in url.query_pairs().into_owned() {
        if !known.contains(&name.as_str()) || found.insert(name, value).is_some() {
            let known = known.join(", ");
            return Err(Code::Invalid.because(format!("the query may have, once each: {known}")));
        }
    }
    found.retain(|_, value| !value.is_empty());
    Ok(found)
}

async fn body<T: DeserializeOwned>(request: Request) -> Result<T, Failure> {
    let reading = Limited::new(request.into_body(), MAX_REQUEST_BYTES).collect();
    let late = |_| Code::TooSlow.because("the body came too slowly");
    let bytes = match timeout(REQUEST_TIMEOUT, reading).await.map_err(late)? {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            let limit = MAX_REQUEST_BYTES >> 20;
            return Err(Code::TooLarge.because(format!("the body is larger than {limit} MiB")));
        }
        Err(error) => return Err(Code::Invalid.because(error)),
    };
    serde_json::from_slice(&bytes).map_err(|error| {
        Code::Invalid.because(format!(
            "the body is not as /v1/openapi.json describes: {error}"
        ))
    })
}

fn token(request: &Request) -> Option<String> {
    let header = request.headers().get(header::AUTHORIZATION)?;
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    (scheme.eq_ignore_ascii_case("bearer")).then(|| token.trim().into())
}

impl Service {
    pub async fn answer(self: Arc<Self>, request: Request) -> Response {
        let mut routes = ROUTES.into_iter();
        let found = routes.find(|it| it.0 == request.method() && it.1 == request.uri().path());
        let answer = match &found {
            Some((.., route)) => self.dispatch(*route, request).await,
            None => Err(Code::NotFound.because("no such route: see /v1/openapi.json")),
        };
        let response = answer.inspect_err(log).unwrap_or_else(refusal);
        let route = found.map_or("other", |it| it.1.trim_start_matches("/v1/"));
        let status = response.status();
        let labels = [("route", route.into()), ("code", status.as_str().into())];
        metrics::REQUESTS.get_or_create(&labels).inc();
        response
    }

    async fn dispatch(
        self: Arc<Self>,
        route: Route,
        request: Request,
    ) -> Result<Response, Failure> {
        let caller = match (route, token(&request)) {
            (Route::Description, _) => return Ok(json_text(StatusCode::OK, DESCRIPTION)),
            (_, Some(token)) => self.identify(&token).await?,
            (_, None) => {
                let cure = "send a token, as `Authorization: Bearer TOKEN`";
                return Err(Code::Unauthenticated.because(cure));
            }
        };
        match route {
            Route::Reads => {
                let read = self.open_read(&caller, body(request).await?).await?;
                Ok(json(StatusCode::OK, &read))
            }
            Route::Splits => self.stream_split(&caller, body(request).await?).await,
            Route::Writes => Ok(json(
                StatusCode::CREATED,
                &self.write(&caller, request).await?,
            )),
            Route::Sources | Route::Description => {
                let purpose = query(&request, &["purpose"])?.remove("purpose");
                self.list_sources(&caller, purpose.as_deref()).await
            }
        }
    }

    async fn list_sources(
        &self,
        caller: &Caller,
        purpose: Option<&str>,
    ) -> Result<Response, Failure> {
        let (sources, mut listed) = (self.sources.get()?, Vec::new());
        for source in &sources.0 {
            let access = self.access(caller, Target::whole(source), purpose).await?;
            let (kind, read) = match source.kind {
                Kind::Files(_) => ("files", access.may_read()),
                // A grant may cover some of a glob's topics.
                Kind::Topics(_) => {
                    let grants = access.policy.policy().grants.iter();
                    let mut topics = grants.flat_map(|it| &it.topics);
                    let is_within = |it: &String| topicveil_rules::glob_matches(&source.name, it);
                    ("topic", access.may_read() || topics.any(is_within))
                }
            };
            let write = access.may_write();
            let entry = json!({"name": source.name, "kind": kind, "read": read, "write": write});
            listed.extend((read || write).then_some(entry));
        }
        Ok(json(StatusCode::OK, &json!({"sources": listed})))
    }
}
