//! Listeners, and what all sessions share.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use topicveil_runtime::Inspector;

use crate::inspect::WorkerPool;
use crate::lock;
use crate::memory::Memory;
use crate::metrics::METRICS;
use crate::ports::Ports;
use crate::rate_limited_log::RateLimitedLog;
use crate::session::{self, Route, SessionError};

const MAX_CONNECTIONS: u32 = 1024;
/// Inside the 30 seconds that Kubernetes gives a pod by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Server {
    pub inspector: Arc<Inspector>,
    pub memory: Memory,
    pub workers: WorkerPool,
    pub ports: Ports,
    pub log: Arc<RateLimitedLog>,
    /// `None` gives each client the address that it connected to.
    advertise: Option<String>,
    connections: Arc<Semaphore>,
    draining: watch::Sender<bool>,
    listening: Mutex<HashSet<SocketAddr>>,
}

/// Stops listening when dropped.
pub struct Listener {
    pub address: SocketAddr,
    task: AbortHandle,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Server {
    pub fn new(
        inspector: Arc<Inspector>,
        ports: Ports,
        advertise: Option<String>,
        max_batch_size: usize,
    ) -> Arc<Self> {
        std::sync::LazyLock::force(&METRICS);
        Arc::new(Self {
            log: RateLimitedLog::new(inspector.clone()),
            inspector,
            memory: Memory::new(max_batch_size),
            workers: WorkerPool::new(),
            ports,
            advertise,
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            draining: watch::Sender::new(false),
            listening: Mutex::default(),
        })
    }

    /// Serves every connection to `address` with the same route.
    pub fn listen(self: &Arc<Self>, address: SocketAddr, route: Route) -> io::Result<Listener> {
        self.listen_with(address, move |server, stream| {
            let route = route.clone();
            async move { session::serve(&server, stream, route).await }
        })
    }

    pub fn listen_with<F>(
        self: &Arc<Self>,
        address: SocketAddr,
        serve: impl Fn(Arc<Self>, TcpStream) -> F + Send + 'static,
    ) -> io::Result<Listener>
    where
        F: Future<Output = Result<(), SessionError>> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let address = listener.local_addr()?;
        lock(&self.listening).insert(address);
        let server = self.clone();
        let task = tokio::spawn(async move {
            loop {
                let accepted = tokio::select! {
                    accepted = listener.accept() => accepted,
                    () = server.draining() => return,
                };
                match accepted {
                    Ok((stream, _)) => server.admit(serve(server.clone(), stream)),
                    Err(error) => {
                        server
                            .log
                            .warn("accept", &format!("cannot accept a connection: {error}"));
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        });
        Ok(Listener {
            address,
            task: task.abort_handle(),
        })
    }

    fn admit(
        self: &Arc<Self>,
        session: impl Future<Output = Result<(), SessionError>> + Send + 'static,
    ) {
        let Ok(permit) = self.connections.clone().try_acquire_owned() else {
            return self.failed(&SessionError::TooMany(MAX_CONNECTIONS));
        };
        let server = self.clone();
        tokio::spawn(async move {
            METRICS.connections.inc();
            if let Err(error) = Box::pin(session).await {
                server.failed(&error);
            }
            METRICS.connections.dec();
            drop(permit);
        });
    }

    /// Whether dialling `address` would reach this very server.
    pub fn listens_on(&self, address: SocketAddr) -> bool {
        lock(&self.listening).iter().any(|own| {
            let is_covered = own.ip().is_unspecified() && address.ip().is_loopback();
            own.port() == address.port() && (own.ip() == address.ip() || is_covered)
        })
    }

    pub fn advertised_host(&self, client: &TcpStream) -> io::Result<String> {
        match &self.advertise {
            Some(host) => Ok(host.clone()),
            None => Ok(client.local_addr()?.ip().to_canonical().to_string()),
        }
    }

    pub fn failed(&self, error: &SessionError) {
        let (label, warning) = error.classify();
        METRICS.connection_failed(label);
        match warning {
            Some(reason) => self.log.warn_in_status(reason, error.to_string()),
            None => self.log.warn(label, &error.to_string()),
        }
    }

    pub fn is_draining(&self) -> bool {
        *self.draining.borrow()
    }

    pub async fn draining(&self) {
        let _ = self
            .draining
            .subscribe()
            .wait_for(|draining| *draining)
            .await;
    }

    pub fn begin_drain(&self) {
        self.draining.send_replace(true);
    }

    /// Takes no new connections, forwards what clients have sent, relays the answers, and then
    /// publishes the last events.
    pub async fn drain(&self) {
        self.begin_drain();
        let all_closed = self.connections.acquire_many(MAX_CONNECTIONS);
        if tokio::time::timeout(DRAIN_TIMEOUT, all_closed)
            .await
            .is_err()
        {
            tracing::warn!("some connections were still busy when the time to drain ran out");
        }
        self.inspector.flush().await;
    }
}
