//! `redirect` capture: the firewall sends connections here, and they go on to where they were headed.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use topicveil_rules::pod::REDIRECT_PORT;

use super::self_test::SelfTest;
use super::{CaptureGap, PORTS_NOT_CAPTURED, probe};
use crate::cluster::Cluster;
use crate::net::{self, Address};
use crate::server::{Listener, Server};
use crate::session::{self, Destination, Route, SessionError};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Redirect {
    _listeners: (Listener, Option<Listener>),
    self_test: SelfTest,
}

impl Redirect {
    pub fn listen(server: &Arc<Server>, clusters: &Arc<[Arc<Cluster>]>) -> io::Result<Self> {
        let listen = |address: SocketAddr| {
            let clusters = clusters.clone();
            server.listen_with(address, move |server, stream| {
                serve(server, clusters.clone(), stream)
            })
        };
        let ipv4 = listen((Ipv4Addr::LOCALHOST, REDIRECT_PORT).into())?;
        // This fails where IPv6 is off. With no listener, a redirected connection is refused.
        let ipv6 = listen((Ipv6Addr::LOCALHOST, REDIRECT_PORT).into()).ok();
        Ok(Self {
            _listeners: (ipv4, ipv6),
            self_test: SelfTest::default(),
        })
    }

    /// The firewall was set when the pod started; connections and brokers may have changed since.
    pub async fn gaps(&mut self, server: &Server, clusters: &[Arc<Cluster>]) -> Vec<CaptureGap> {
        let mut gaps = Vec::new();
        for cluster in clusters {
            let Some(connection) = cluster.connection() else {
                continue;
            };
            let brokers = server.ports.brokers(cluster);
            let advertised = brokers.iter().map(|broker| broker.port);
            let ports: BTreeSet<u16> = connection.ports.iter().copied().chain(advertised).collect();
            let mut open = Vec::new();
            for &port in &ports {
                if !probe::reaches_sidecar((probe::ADDRESS, port).into()).await {
                    open.push(port);
                }
            }
            let bootstrap = cluster.bootstrap();
            let tested = self
                .self_test
                .gaps(&bootstrap, &connection.ports, &open, brokers);
            gaps.extend(tested.await);
            if !open.is_empty() {
                let message = format!(
                    "the application can reach the brokers of {} on ports {open:?} without the \
                     sidecar: list them in the KafkaConnection's `ports`, then recreate the pod",
                    cluster.name
                );
                let is_total = bootstrap.iter().all(|it| open.contains(&it.port));
                gaps.push(CaptureGap {
                    reason: PORTS_NOT_CAPTURED,
                    message,
                    is_total,
                });
            }
        }
        gaps
    }
}

async fn serve(
    server: Arc<Server>,
    clusters: Arc<[Arc<Cluster>]>,
    mut stream: TcpStream,
) -> Result<(), SessionError> {
    match probe::original_destination(&stream) {
        Ok(destination) if destination.ip() == probe::ADDRESS => {
            let _ = stream.write_all(probe::ANSWER).await;
            Ok(())
        }
        Ok(destination) if !destination.ip().is_loopback() => {
            let route = identify(&server, &clusters, destination).await?;
            session::serve(&server, stream, route).await
        }
        // It was not redirected, but dialled this port itself.
        _ => Ok(()),
    }
}

/// Finds the connection that an address belongs to, and the name that the application dialled.
async fn identify(
    server: &Server,
    clusters: &[Arc<Cluster>],
    destination: SocketAddr,
) -> Result<Route, SessionError> {
    let route = |cluster: &Arc<Cluster>, name| Route {
        cluster: cluster.clone(),
        destination: Destination::Original(destination, name),
    };
    let on_port = |address: &Address| address.port == destination.port();
    let lists_port = |cluster: &&Arc<Cluster>| {
        cluster
            .connection()
            .is_some_and(|connection| connection.ports.contains(&destination.port()))
    };
    let mut candidates: Vec<&Arc<Cluster>> = clusters.iter().filter(lists_port).collect();
    if candidates.is_empty() {
        // It is a Service's target port.
        candidates.extend(clusters);
    }
    let first = candidates.first().copied();
    let first = first.ok_or_else(|| SessionError::NoConnection(String::new()))?;
    let has_tls = first
        .connection()
        .is_some_and(|connection| connection.tls.is_some());
    let has_login = first.auth.credentials()?.login.is_some();

    // Where the answer only decides on a warning, slow DNS must not hold the application up.
    // A port that only one connection lists may still be the target port of another's Service.
    let decides = clusters.len() > 1 || has_tls || has_login;
    let timeout = if decides {
        Duration::MAX
    } else {
        LOOKUP_TIMEOUT
    };
    let owner = async {
        match owner_of(server, candidates, destination).await {
            None => owner_of_backend(server, clusters, destination).await,
            found => found,
        }
    };
    let owner = tokio::time::timeout(timeout, owner).await;
    if let Ok(Some((cluster, name))) = owner {
        return Ok(route(cluster, name));
    }
    // Whoever is at an unknown address gets the login only with a certificate for a broker's name.
    if has_login && !has_tls {
        return Err(SessionError::UnknownBroker(destination, first.name.clone()));
    }
    let message = format!(
        "the application dials {destination}, which is no known address of the KafkaConnection {}, \
         and its records are read with that connection's schemas: add the address to `bootstrap` \
         or, if it is another cluster, add that one to topicveil.dev/connection",
        first.name
    );
    if owner.is_ok() {
        server.log.warn_in_status("UnknownDestination", message);
    }
    let bootstrap = first.bootstrap();
    let name = bootstrap
        .iter()
        .find(|address| on_port(address))
        .or(bootstrap.first());
    Ok(route(
        first,
        name.map(|address| address.host.clone()).unwrap_or_default(),
    ))
}

async fn owner_of<'a>(
    server: &Server,
    candidates: Vec<&'a Arc<Cluster>>,
    destination: SocketAddr,
) -> Option<(&'a Arc<Cluster>, String)> {
    for cluster in candidates {
        let known = [cluster.bootstrap(), server.ports.brokers(cluster)].concat();
        let resolved = join_all(known.iter().map(net::resolve)).await;
        for (address, found) in known.into_iter().zip(resolved) {
            if found.iter().flatten().any(|it| it.ip() == destination.ip()) {
                return Some((cluster, address.host));
            }
        }
    }
    None
}

/// Where the cluster's network has already put a backend in place of the Service that was dialled.
async fn owner_of_backend<'a>(
    server: &Server,
    clusters: &'a [Arc<Cluster>],
    destination: SocketAddr,
) -> Option<(&'a Arc<Cluster>, String)> {
    for cluster in clusters {
        let listed = cluster.connection().map(|it| it.ports.clone());
        for address in [cluster.bootstrap(), server.ports.brokers(cluster)].concat() {
            let ports = listed
                .iter()
                .flatten()
                .copied()
                .chain([address.port])
                .collect();
            if probe::backends(&address.host, &ports)
                .await
                .contains(&destination)
            {
                return Some((cluster, address.host));
            }
        }
    }
    None
}
