//! The sidecar without Kubernetes: one connection, behind one address.

use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use topicveil_api::CredentialsError;
use topicveil_rules::DEFAULT_CONNECTION;
use topicveil_rules::pod::DEFAULT_MAX_BATCH_SIZE;
use topicveil_runtime::Inspector;

use crate::cluster::Cluster;
use crate::ports::Ports;
use crate::server::{Listener, Server};
use crate::session::{self, Destination, Route, SessionError};

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error("name the brokers with --bootstrap or in a KafkaConnection")]
    NoBrokers,
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
}

pub struct ProxyOptions {
    pub listen: SocketAddr,
    /// The host that clients are told to find brokers on. By default, the address they dialled.
    pub advertise: Option<String>,
    /// Each broker gets one of these.
    pub broker_ports: RangeInclusive<u16>,
    /// A folder laid out as a mounted Secret.
    pub credentials: Option<PathBuf>,
    /// The most bytes in a batch that is inspected: as sent, decompressed or rewritten.
    pub max_batch_size: usize,
    /// Where to keep how far split batches have got, for after a restart.
    pub state_folder: Option<PathBuf>,
}

impl ProxyOptions {
    /// Below the ports that Linux gives to outgoing connections.
    pub const BROKER_PORTS: RangeInclusive<u16> = 20000..=29999;

    pub fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            advertise: None,
            broker_ports: Self::BROKER_PORTS,
            credentials: None,
            max_batch_size: DEFAULT_MAX_BATCH_SIZE,
            state_folder: None,
        }
    }
}

/// Serves the Inspector's connection `default` until it is drained or dropped.
pub struct Proxy {
    server: Arc<Server>,
    listener: Listener,
}

impl Proxy {
    pub async fn start(
        inspector: Arc<Inspector>,
        options: ProxyOptions,
    ) -> Result<Self, ProxyError> {
        let ProxyOptions {
            listen,
            advertise,
            broker_ports,
            credentials,
            max_batch_size,
            state_folder,
        } = options;
        let journal = state_folder.map(|it| it.join(format!("producers-{listen}")));
        let cluster = Cluster::new(DEFAULT_CONNECTION, inspector.clone(), credentials, journal);
        if cluster.bootstrap().is_empty() {
            return Err(ProxyError::NoBrokers);
        }
        cluster.auth.credentials()?;
        let server = Server::new(
            inspector,
            Ports::new(listen, broker_ports, None),
            advertise,
            max_batch_size,
        );
        let route = Route {
            cluster,
            destination: Destination::Bootstrap,
        };
        let listener = server.listen(listen, route.clone());
        let listener = listener.map_err(|error| ProxyError::Listen(listen, error))?;
        tokio::spawn(discover(server.clone(), route));
        Ok(Self { server, listener })
    }

    /// What clients use as their bootstrap address.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Answers the requests that clients have sent, closes their connections, and publishes events.
    pub async fn drain(self) {
        self.server.drain().await;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.begin_drain();
    }
}

/// Tries until a broker has been reached. One that wants the client's login will just hang up.
async fn discover(server: Arc<Server>, route: Route) {
    while !server.is_draining() {
        let Err(error) = session::discover(&server, &route).await else {
            return;
        };
        server.failed(&error);
        if !matches!(error, SessionError::Unreachable(..)) {
            return;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
