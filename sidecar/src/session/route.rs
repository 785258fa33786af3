use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::net::TcpStream;
use topicveil_api::Credentials;

use super::SessionError;
use crate::cluster::Cluster;
use crate::net::{self, Address, Link, Peer};
use crate::server::Server;

/// Where a client's connection leads.
#[derive(Clone)]
pub struct Route {
    pub cluster: Arc<Cluster>,
    pub destination: Destination,
}

#[derive(Clone)]
pub enum Destination {
    /// Whichever of the connection's bootstrap addresses answers.
    Bootstrap,
    Broker(Address),
    /// The address that the client dialled, and the name that its certificate must bear.
    Original(SocketAddr, String),
}

impl Route {
    /// Also gives the name of the broker that answered.
    pub(super) async fn dial(
        &self,
        server: &Server,
        credentials: &Credentials,
    ) -> Result<(Link, String), SessionError> {
        let cluster = &self.cluster;
        let missing = || SessionError::NoConnection(cluster.name.clone());
        let connection = cluster.connection().ok_or_else(missing)?;
        let (stream, name) = match &self.destination {
            Destination::Broker(address) => (reach(server, address).await?, address.host.clone()),
            Destination::Original(address, name) => {
                let unreachable = |error| SessionError::Unreachable(address.to_string(), error);
                (
                    net::connect(*address).await.map_err(unreachable)?,
                    name.clone(),
                )
            }
            Destination::Bootstrap => {
                let listed = cluster.bootstrap();
                let first = cluster.preferred.load(Ordering::Relaxed);
                let mut outcome = Err(missing());
                for index in (first..first + listed.len()).map(|index| index % listed.len()) {
                    let Address { host, .. } = &listed[index];
                    outcome = reach(server, &listed[index])
                        .await
                        .map(|found| (found, host.clone()));
                    if outcome.is_ok() {
                        cluster.preferred.store(index, Ordering::Relaxed);
                        break;
                    }
                }
                outcome?
            }
        };
        let Some(trust) = &connection.tls else {
            return Ok((Link::plain(Peer::Broker, stream), name));
        };
        let config = cluster.auth.tls(trust, &credentials.identity)?;
        Ok((net::secure_broker(stream, &name, config).await?, name))
    }
}

async fn reach(server: &Server, address: &Address) -> Result<TcpStream, SessionError> {
    let unreachable = |error| SessionError::Unreachable(address.to_string(), error);
    let mut failure = unreachable(io::ErrorKind::NotFound.into());
    for resolved in net::resolve(address).await.map_err(unreachable)? {
        if server.listens_on(resolved) {
            return Err(SessionError::Loop(address.to_string()));
        }
        match net::connect(resolved).await {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = unreachable(error),
        }
    }
    Err(failure)
}
