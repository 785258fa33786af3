//! What `object_store` cannot say: more headers on its requests, and a few requests of our own.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::gcp::GcpCredentialProvider;
use object_store::signer::{HeaderMap, HeaderName, HeaderValue, Method};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

use super::errors::{self, invalid};
use super::location::Kind;

/// For one request, which carries 8 MiB at most.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A few seconds in all, so that a wrong address is soon reported.
pub(super) const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(200),
        max_backoff: Duration::from_secs(2),
        base: 3.0,
    },
    max_retries: 6,
    retry_timeout: Duration::from_secs(15),
};

tokio::task_local! {
    static MORE_HEADERS: HeaderMap;
    static LAST_HEAD: Cell<Option<Head>>;
}

/// Adds the headers to each request that `work` makes of a store.
pub(super) async fn with_headers<T>(headers: HeaderMap, work: impl Future<Output = T>) -> T {
    MORE_HEADERS.scope(headers, work).await
}

/// Also gives the last HEAD that `work` made, whatever its status.
pub(super) async fn watch_head<T>(work: impl Future<Output = T>) -> (T, Option<Head>) {
    let watched = async { (work.await, LAST_HEAD.with(Cell::take)) };
    LAST_HEAD.scope(Cell::new(None), watched).await
}

/// Where an object is, and all the headers of the answer.
pub(super) struct Head {
    pub url: String,
    pub headers: HeaderMap,
}

#[derive(Clone, Debug)]
pub(super) enum Signer {
    Anonymous,
    S3 {
        credentials: AwsCredentialProvider,
        region: String,
        requester_pays: bool,
    },
    Azure {
        credentials: AzureCredentialProvider,
        account: String,
    },
    Gcs(GcpCredentialProvider),
}

impl Signer {
    pub async fn check_credentials(&self) -> object_store::Result<()> {
        match self {
            Self::Anonymous => Ok(()),
            Self::S3 { credentials, .. } => credentials.get_credential().await.map(drop),
            Self::Azure { credentials, .. } => credentials.get_credential().await.map(drop),
            Self::Gcs(credentials) => credentials.get_credential().await.map(drop),
        }
    }

    async fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        match self {
            Self::Anonymous => Ok(()),
            Self::S3 {
                credentials,
                region,
                requester_pays,
            } => {
                let credential = credentials.get_credential().await?;
                let stated = request.headers().get("x-amz-content-sha256");
                let digest = stated.map(|it| from_hex(it.as_bytes()));
                AwsAuthorizer::new(&credential, "s3", region)
                    .with_request_payer(*requester_pays)
                    .with_sign_payload(digest != Some(None))
                    .try_authorize(request, digest.flatten().as_deref())
            }
            Self::Azure {
                credentials,
                account,
            } => {
                let credential = credentials.get_credential().await?;
                AzureAuthorizer::new(&credential, account).try_authorize(request)
            }
            Self::Gcs(credentials) => {
                let bearer = format!("Bearer {}", credentials.get_credential().await?.bearer);
                if let Ok(value) = HeaderValue::from_str(&bearer) {
                    request.headers_mut().insert("authorization", value);
                }
                Ok(())
            }
        }
    }
}

fn from_hex(text: &[u8]) -> Option<Vec<u8>> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    text.chunks(2).map(byte).collect()
}

pub(super) fn headers(pairs: &[(&'static str, &str)]) -> io::Result<HeaderMap> {
    let header = |&(name, value): &(&'static str, &str)| {
        let value = HeaderValue::from_str(value).map_err(io::Error::other)?;
        Ok((HeaderName::from_static(name), value))
    };
    pairs.iter().map(header).collect()
}

pub(super) struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

/// The connections to one bucket. Requests for credentials do not pass through it.
#[derive(Clone, Debug)]
pub(super) struct Http {
    pub kind: Kind,
    signer: Arc<Signer>,
    client: Arc<OnceLock<HttpClient>>,
}

impl Http {
    pub fn new(kind: Kind, signer: Signer) -> Self {
        Self {
            kind,
            signer: Arc::new(signer),
            client: Arc::default(),
        }
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    async fn execute(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let unconnected = || failed(io::Error::from(io::ErrorKind::NotConnected));
        let client = self.client.get().ok_or_else(unconnected)?;
        client.execute(request).await
    }

    /// Only for a request that does no harm if it is repeated. Any status is an answer.
    pub async fn send(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> io::Result<Answer> {
        let length = body.len();
        let mut request = HttpRequest::new(body.into());
        *request.uri_mut() = url
            .parse()
            .map_err(|_| invalid("the store's endpoint is no URL: correct it"))?;
        *request.headers_mut() = headers;
        if method == Method::PUT || method == Method::POST {
            request
                .headers_mut()
                .insert("content-length", length.into());
        }
        *request.method_mut() = method;
        let signed = self.signer.sign(&mut request).await;
        signed.map_err(|it| errors::no_credentials(self.kind, &it))?;
        let (started, mut pause) = (Instant::now(), RETRIES.backoff.init_backoff);
        for _ in 0..RETRIES.max_retries {
            let answer = self.exchange(request.clone()).await;
            let is_final =
                matches!(&answer, Ok(it) if !matches!(it.status, 408 | 429 | 500 | 502..));
            if is_final || started.elapsed() > RETRIES.retry_timeout {
                return answer;
            }
            tokio::time::sleep(pause).await;
            pause = RETRIES.backoff.max_backoff.min(pause * 2);
        }
        self.exchange(request).await
    }

    async fn exchange(&self, request: HttpRequest) -> io::Result<Answer> {
        let explain = |error: HttpError| errors::explain(self.kind, &error);
        let (head, body) = self.execute(request).await.map_err(explain)?.into_parts();
        Ok(Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: String::from_utf8_lossy(&body.bytes().await.map_err(explain)?).into(),
        })
    }

    pub fn success(&self, answer: Answer) -> io::Result<Answer> {
        match answer.status {
            200..300 => Ok(answer),
            status => Err(errors::from_status(self.kind, status, &answer.body)),
        }
    }
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::InvalidRequest, error)
}

impl HttpConnector for Http {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options = options.clone().with_timeout(TIMEOUT);
        let client = ReqwestConnector::default().connect(&options)?;
        self.client.get_or_init(|| client);
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Http {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let more = MORE_HEADERS.try_with(HeaderMap::clone).unwrap_or_default();
        if !more.is_empty() {
            request.headers_mut().extend(more);
            if request.headers_mut().remove("authorization").is_some() {
                self.signer.sign(&mut request).await.map_err(failed)?;
            }
        }
        if self.kind == Kind::Gcs {
            // Or else it decompresses an object that is stored with that encoding, and ignores ranges.
            let gzip = HeaderValue::from_static("gzip");
            request.headers_mut().insert("accept-encoding", gzip);
        }
        let url = (request.method() == Method::HEAD).then(|| request.uri().to_string());
        let response = self.execute(request).await?;
        if let Some(mut url) = url {
            url.truncate(url.find('?').unwrap_or(url.len()));
            let headers = response.headers().clone();
            let _ = LAST_HEAD.try_with(|it| it.set(Some(Head { url, headers })));
        }
        Ok(response)
    }
}
