//! The HTTPS server for admission and the control API.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::stream::{BoxStream, Stream, StreamExt, TryStreamExt};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::server::ResolvesServerCert;
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use topicveil_api::ControlError;
use warp::Filter;
use warp::filters::BoxedFilter;
use warp::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use warp::path::FullPath;
use warp::reply::{Reply, Response};

use crate::admission::Admission;
use crate::api::ControlApi;
use crate::metrics;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the 90 s for which the API server keeps an idle connection, so that it is never
/// closed under a review that is on its way.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A sidecar whose node has vanished stops being counted after two of these.
const PING: Duration = Duration::from_secs(20);
const MAX_CONNECTIONS: usize = 20_000;
/// A review holds an object twice, and the API server accepts objects of 3 MiB.
const MAX_REVIEW_BYTES: usize = 8 << 20;

/// The steps of a shutdown, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Still serving, while the Service stops sending connections here.
    Leaving,
    /// Connections finish the requests they have and take no more.
    Closing,
    /// Policy streams end, and their sidecars connect to another replica.
    Closed,
}

pub async fn reached(phase: &watch::Receiver<Phase>, wanted: Phase) {
    // A dropped sender means that the process is ending, which is past every phase.
    let _ = phase.clone().wait_for(|&phase| phase >= wanted).await;
}

pub struct Request {
    pub method: Method,
    pub path: FullPath,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    body: BoxStream<'static, Result<Bytes, warp::Error>>,
}

/// An answer other than success, with a reason for the caller.
#[derive(Clone, Debug)]
pub struct Failure(pub StatusCode, pub String);

impl Failure {
    pub fn invalid(reason: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, reason.to_string())
    }

    pub fn forbidden(reason: impl ToString) -> Self {
        Self(StatusCode::FORBIDDEN, reason.to_string())
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, reason.to_string())
    }
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Unavailable(reason) => Self::unavailable(reason),
            ControlError::Refused(reason) => Self::forbidden(reason),
            ControlError::Invalid(reason) => Self::invalid(reason),
        }
    }
}

/// The parser's own message might quote the body.
pub fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body)
        .map_err(|_| Failure::invalid("this release cannot read the request"))
}

impl Request {
    pub async fn json<T: DeserializeOwned>(&mut self, limit: usize) -> Result<T, Failure> {
        parse_body(&self.body(limit).await?)
    }

    pub async fn body(&mut self, limit: usize) -> Result<Vec<u8>, Failure> {
        let read = async {
            let mut body = Vec::new();
            while let Some(chunk) = self.body.try_next().await.map_err(Failure::invalid)? {
                if body.len() + chunk.len() > limit {
                    let reason = format!("the body is larger than {limit} bytes");
                    return Err(Failure(StatusCode::PAYLOAD_TOO_LARGE, reason));
                }
                body.extend_from_slice(&chunk);
            }
            Ok(body)
        };
        let late = || {
            Failure(
                StatusCode::REQUEST_TIMEOUT,
                "the body came too slowly".into(),
            )
        };
        tokio::time::timeout(BODY_TIMEOUT, read)
            .await
            .map_err(|_| late())?
    }
}

pub struct Server {
    pub admission: Admission,
    pub control: Arc<ControlApi>,
    pub phase: watch::Receiver<Phase>,
}

pub fn tls(certificate: Arc<dyn ResolvesServerCert>) -> Result<TlsAcceptor, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

impl Server {
    /// Returns when the phase is `Closing` and every connection has finished.
    pub async fn serve(self, listener: TcpListener, tls: TlsAcceptor) {
        let phase = self.phase.clone();
        let routes = Arc::new(self).routes();
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) if connections.len() < MAX_CONNECTIONS => {
                        connections.spawn(connection(socket, tls.clone(), routes.clone(), phase.clone()));
                    }
                    Ok(_) => tracing::warn!(MAX_CONNECTIONS, "connection refused: add a replica"),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(_) = connections.join_next() => {}
                () = reached(&phase, Phase::Closing) => break,
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    fn routes(self: Arc<Self>) -> BoxedFilter<(Response,)> {
        warp::method()
            .and(warp::path::full())
            .and(warp::query())
            .and(warp::header::headers_cloned())
            .and(warp::body::stream().map(chunks))
            .and_then(move |method, path, query, headers, body| {
                let (server, request) = (
                    self.clone(),
                    Request {
                        method,
                        path,
                        query,
                        headers,
                        body,
                    },
                );
                async move { Ok::<_, Infallible>(server.answer(request).await) }
            })
            .boxed()
    }

    async fn answer(&self, mut request: Request) -> Response {
        let started = Instant::now();
        let hook = request
            .path
            .as_str()
            .strip_prefix("/admission/")
            .map(str::to_owned);
        let (route, answer) = match hook.filter(|_| request.method == Method::POST) {
            Some(hook) => (
                "admission",
                Box::pin(self.review(&hook, &mut request)).await,
            ),
            None => Box::pin(self.control.answer(request)).await,
        };
        let mut response = answer.unwrap_or_else(|Failure(status, reason)| {
            warp::reply::with_status(reason, status).into_response()
        });
        if *self.phase.borrow() > Phase::Serving {
            // The API server does not retry a review, so it must not reuse a connection that is
            // about to close.
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let mut labels = vec![("route", route.to_owned())];
        metrics::REQUEST_SECONDS
            .get_or_create(&labels)
            .observe(started.elapsed().as_secs_f64());
        labels.push(("code", response.status().as_str().to_owned()));
        metrics::REQUESTS.get_or_create(&labels).inc();
        response
    }

    async fn review(&self, hook: &str, request: &mut Request) -> Result<Response, Failure> {
        let body = request.body(MAX_REVIEW_BYTES).await?;
        let review = self
            .admission
            .review(hook, &body)
            .await
            .map_err(Failure::invalid)?;
        Ok(
            warp::reply::with_header(review, header::CONTENT_TYPE, "application/json")
                .into_response(),
        )
    }
}

fn chunks(
    body: impl Stream<Item = Result<impl Buf, warp::Error>> + Send + 'static,
) -> BoxStream<'static, Result<Bytes, warp::Error>> {
    body.map_ok(|mut chunk| chunk.copy_to_bytes(chunk.remaining()))
        .boxed()
}

async fn connection(
    socket: TcpStream,
    tls: TlsAcceptor,
    routes: BoxedFilter<(Response,)>,
    phase: watch::Receiver<Phase>,
) {
    // Without it the connection is slower, and no less right.
    let _ = socket.set_nodelay(true);
    let Ok(Ok(stream)) =
        tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(tls.accept(socket))).await
    else {
        return tracing::debug!("TLS handshake failed");
    };
    let builder = Builder::new(TokioExecutor::new());
    let mut builder = match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => builder.http2_only(),
        _ => builder.http1_only(),
    };
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING);
    let service = TowerToHyperService::new(warp::service(routes));
    let mut connection = Box::pin(builder.serve_connection(TokioIo::new(stream), service));
    let ended = tokio::select! {
        ended = &mut connection => ended,
        () = reached(&phase, Phase::Closing) => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "connection lost");
    }
}
