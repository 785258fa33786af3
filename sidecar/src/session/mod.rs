//! One client connection and its broker connection.

mod error;
mod fetch;
mod login;
mod produce;
mod requests;
mod responses;
mod route;
mod shares;
mod upstream;
mod withheld;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

pub use error::SessionError;
pub use login::{Exchange, log_in};
pub use route::{Destination, Route};

use crate::cluster::{Cluster, Sent};
use crate::net::{self, Frame, Link, Peer};
use crate::server::Server;
use crate::wire::addresses::Addresses;
use crate::wire::api::{self, Head};
use crate::wire::versions::Versions;
use crate::wire::{Patch, lookups};
use upstream::Upstream;

/// Past this many unanswered requests, no more are read.
const MAX_IN_FLIGHT: usize = 1024;
/// As long as a broker waits for a silent client.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);

struct Session {
    server: Arc<Server>,
    cluster: Arc<Cluster>,
    /// The name by which the broker was dialled.
    broker_name: String,
    /// The name under which this client is told to find brokers.
    host: String,
    /// Whether the client is on this machine, or in this pod.
    is_local: bool,
    versions: Mutex<Option<Versions>>,
    /// Whether a request with acks=0 was sent. librdkafka's mock broker answers those too.
    has_sent_acks_0: AtomicBool,
    withheld_ends: withheld::WithheldEnds,
}

/// A response that the client, or the session itself, is waiting for.
enum Pending {
    Response(Head, Handling),
    /// A SASL token, which has no header.
    Token,
    Local(Vec<u8>),
    /// A Produce request of which nothing was forwarded.
    Answered(Head, produce::PendingResponse),
    /// Dropped once everything before it has been answered.
    Barrier(oneshot::Sender<()>),
}

enum Handling {
    Relay,
    /// For a request of the proxy's own.
    Internal(oneshot::Sender<Frame>),
    Produce(produce::PendingResponse),
    Fetch(fetch::Consumer),
}

/// Serves a client until either side hangs up, or the server has drained.
pub async fn serve(
    server: &Arc<Server>,
    stream: TcpStream,
    route: Route,
) -> Result<(), SessionError> {
    // Health checks connect and say nothing, and are not worth a connection to a broker.
    let mut first = [0];
    tokio::select! {
        biased;
        peeked = timeout(SILENCE_TIMEOUT, stream.peek(&mut first)) => {
            let Ok(Ok(1)) = peeked else { return Ok(()) };
        }
        () = server.draining() => return Ok(()),
    }
    net::tune(&stream).map_err(SessionError::client)?;
    let host = server
        .advertised_host(&stream)
        .map_err(SessionError::client)?;
    let is_local = net::is_local(&stream).map_err(SessionError::client)?;
    let credentials = route.cluster.auth.credentials()?;
    let client = if net::is_client_hello(first[0]) {
        net::accept_client(stream, credentials.listener.as_ref()).await?
    } else {
        Link::plain(Peer::Client, stream)
    };
    let (broker, broker_name) = route.dial(server, &credentials).await?;

    let session = Session::new(server, &route, broker_name, host, is_local);
    let (queue, pending) = mpsc::channel(MAX_IN_FLIGHT);
    let upstream = Upstream::new(
        &session,
        broker.outgoing,
        queue,
        credentials.login.is_some(),
    );
    let mut forward = std::pin::pin!(requests::forward(client.incoming, upstream));
    let relayed = tokio::select! {
        ended = &mut forward => return ended,
        ended = responses::relay(&session, broker.incoming, pending, Some(client.outgoing)) => ended,
    };
    // A broker hangs up as it refuses a login, and its reason is still to be read.
    match forward.now_or_never() {
        Some(Err(refusal @ SessionError::Login(_))) => Err(refusal),
        _ => relayed,
    }
}

/// Opens a port for each broker before any client has asked, so that clients from before a restart
/// find theirs again.
pub async fn discover(server: &Arc<Server>, route: &Route) -> Result<(), SessionError> {
    let credentials = route.cluster.auth.credentials()?;
    let (broker, broker_name) = route.dial(server, &credentials).await?;
    let session = Session::new(server, route, broker_name, String::new(), false);
    let (queue, pending) = mpsc::channel(1);
    let mut upstream = Upstream::new(
        &session,
        broker.outgoing,
        queue,
        credentials.login.is_some(),
    );
    let head = Head::internal(api::METADATA, 1);
    let ask = async {
        let response = upstream
            .call(head, &[&lookups::metadata_request(head, &[])])
            .await?;
        let addresses = Addresses::parse(head, &response.bytes, |_, _| {})?;
        session.rewrite_addresses(head, &addresses, &mut Patch::default())
    };
    tokio::select! {
        asked = ask => asked,
        ended = responses::relay(&session, broker.incoming, pending, None) => ended,
    }
}

impl Session {
    fn new(
        server: &Arc<Server>,
        route: &Route,
        broker_name: String,
        host: String,
        is_local: bool,
    ) -> Self {
        Self {
            server: server.clone(),
            cluster: route.cluster.clone(),
            broker_name,
            host,
            is_local,
            versions: Mutex::default(),
            has_sent_acks_0: AtomicBool::new(false),
            withheld_ends: Default::default(),
        }
    }

    fn save_progress(&self, batch: Option<Sent>) {
        self.check_saved(batch.map_or(Ok(()), |it| self.cluster.producers.save(it)));
    }

    fn check_saved(&self, saved: io::Result<()>) {
        if let Err(error) = saved {
            let message = format!(
                "cannot save how far large batches have got, so a restart may repeat one: {error}. \
                 Give --state-folder a folder that can be written"
            );
            self.server.log.warn_in_status("StateNotSaved", message);
        }
    }

    /// Points a response's addresses at local ports, which are listening by the time it returns.
    fn rewrite_addresses(
        &self,
        head: Head,
        addresses: &Addresses,
        patch: &mut Patch,
    ) -> Result<(), SessionError> {
        Ok(addresses.rewrite(head, patch, &self.host, |host, port| {
            let broker = net::Address {
                host: host.into(),
                port,
            };
            self.server.ports.open(&self.server, &self.cluster, broker)
        })?)
    }
}
