//! One request at a time to one broker.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use topicveil_api::frames::{self, Stream};
use topicveil_api::{BrokerTls, connect_tls};

use crate::cluster::BrokerAuth;
use crate::net::{self, TlsError};
use crate::session::{Exchange, SessionError, log_in};
use crate::wire::api::Head;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Below what the first bytes of a TLS alert or of an HTTP response would announce.
const MAX_RESPONSE_SIZE: usize = 300 << 20;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ConnectionError(SessionError);

impl ConnectionError {
    /// Whether another try may succeed with no change of settings.
    pub fn is_transient(&self) -> bool {
        matches!(self.0, SessionError::Unreachable(..))
    }
}

pub struct Dialer {
    tls: Option<BrokerTls>,
    auth: Arc<BrokerAuth>,
}

/// After an error it must be dropped.
pub struct BrokerConnection {
    host: String,
    address: String,
    stream: Box<dyn Stream>,
    auth: Arc<BrokerAuth>,
    log_in_at: Option<Instant>,
}

impl Dialer {
    /// `credentials` is a folder laid out as a mounted Secret.
    pub fn new(tls: Option<BrokerTls>, credentials: Option<PathBuf>) -> Self {
        let auth = Arc::new(BrokerAuth::new(credentials, None));
        Self { tls, auth }
    }

    pub async fn connect(
        &self,
        host: &str,
        port: u16,
    ) -> Result<BrokerConnection, ConnectionError> {
        let address = format!("{host}:{port}");
        let opened = timeout(CONNECT_TIMEOUT, self.open(host, port, &address)).await;
        let opened = opened.unwrap_or_else(|late| Err(unreachable(&address, late.into())));
        Ok(BrokerConnection {
            stream: opened.map_err(ConnectionError)?,
            host: host.into(),
            address,
            auth: self.auth.clone(),
            log_in_at: Some(Instant::now()),
        })
    }

    async fn open(
        &self,
        host: &str,
        port: u16,
        address: &str,
    ) -> Result<Box<dyn Stream>, SessionError> {
        let identity = self.auth.credentials()?.identity;
        let stream = TcpStream::connect((host, port)).await;
        let stream = stream.and_then(|stream| net::tune(&stream).map(|()| stream));
        let stream = stream.map_err(|error| unreachable(address, error))?;
        let Some(trust) = &self.tls else {
            return Ok(Box::new(stream));
        };
        let failed = |error| TlsError::Broker(host.into(), error);
        let secured = connect_tls(stream, host, self.auth.tls(trust, &identity)?).await;
        Ok(Box::new(secured.map_err(failed)?))
    }
}

impl BrokerConnection {
    /// Both messages have their header, and no length before it.
    pub async fn call(&mut self, request: &[u8]) -> Result<Vec<u8>, ConnectionError> {
        let now = Instant::now();
        if self.log_in_at.is_some_and(|due| due <= now) {
            let (auth, host) = (self.auth.clone(), self.host.clone());
            let lifetime = log_in(&auth, &host, self).await.map_err(ConnectionError)?;
            self.log_in_at = lifetime.and_then(|lifetime| now.checked_add(lifetime / 4 * 3));
        }
        self.round_trip(request).await.map_err(ConnectionError)
    }

    async fn round_trip(&mut self, request: &[u8]) -> Result<Vec<u8>, SessionError> {
        let stream = &mut self.stream;
        let exchange = async {
            frames::write(stream, request).await?;
            let too_long = "its answer is too long, or is not Kafka's";
            frames::read(stream, MAX_RESPONSE_SIZE, too_long).await
        };
        let response = timeout(ANSWER_TIMEOUT, exchange).await;
        let response = response.unwrap_or_else(|late| Err(late.into()));
        response.map_err(|error| unreachable(&self.address, error))
    }
}

impl Exchange for BrokerConnection {
    async fn answer(&mut self, _: Head, request: &[u8]) -> Result<Vec<u8>, SessionError> {
        self.round_trip(request).await
    }
}

fn unreachable(address: &str, error: io::Error) -> SessionError {
    SessionError::Unreachable(address.into(), error)
}
