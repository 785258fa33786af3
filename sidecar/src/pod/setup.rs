//! The init container of `redirect` capture: finds the ports, and sets the firewall.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use topicveil_api::{Connection, Control};
use topicveil_rules::pod::ADMIN_PORT;
use topicveil_rules::split_address;

use super::firewall::{self, FirewallError};
use super::probe;
use crate::net::{self, Address};

const DNS_RETRIES: usize = 3;
const DNS_PAUSE: Duration = Duration::from_millis(300);
/// For all tries. The system's resolver repeats a lost query after five seconds.
const DNS_TIMEOUT: Duration = Duration::from_secs(8);

/// While it lives, this process's connections go round a service mesh's rules and can be probes.
pub struct CaptureSetup {
    sidecar_group: u32,
}

impl CaptureSetup {
    pub fn begin(sidecar_group: u32) -> Result<Self, FirewallError> {
        firewall::install_for_setup(sidecar_group)?;
        Ok(Self { sidecar_group })
    }

    /// Redirects `ports`, and those that the cluster's network sends them to at a bootstrap host. Returns them all.
    pub async fn finish(
        self,
        mut ports: BTreeSet<u16>,
        bootstrap: &[String],
    ) -> Result<BTreeSet<u16>, FirewallError> {
        // If the port is taken, the sidecar is running and serves as well.
        let admin = topicveil_telemetry::bindable((Ipv6Addr::UNSPECIFIED, ADMIN_PORT).into());
        let listener = TcpListener::bind(admin).await;
        let accepting = tokio::spawn(async move {
            while let Ok(listener) = &listener
                && listener.accept().await.is_ok()
            {}
        });
        let hosts = bootstrap.iter().filter_map(|it| Some(split_address(it)?.0));
        let hosts: BTreeSet<&str> = hosts.collect();
        let backends = join_all(hosts.iter().map(|it| backends(it, &ports))).await;
        accepting.abort();
        ports.extend(backends.iter().flatten().map(|it| it.port()));
        firewall::install_redirect(&ports, self.sidecar_group)?;
        Ok(ports)
    }
}

async fn backends(host: &str, ports: &BTreeSet<u16>) -> BTreeSet<SocketAddr> {
    let address = Address {
        host: host.into(),
        port: 0,
    };
    match with_retries(|| net::resolve_if_known(&address)).await {
        Ok(resolved) => probe::backends_at(&resolved, ports).await,
        Err(error) => {
            tracing::warn!(host, %error, "DNS fails, so this host's target ports are not known");
            BTreeSet::new()
        }
    }
}

/// A new pod's first lookups may fail, and a port that is missed now cannot be added later.
async fn with_retries<T, F: Future<Output = io::Result<T>>>(
    mut look_up: impl FnMut() -> F,
) -> io::Result<T> {
    let tries = async {
        for _ in 0..DNS_RETRIES {
            if let Ok(found) = look_up().await {
                return Ok(found);
            }
            sleep(DNS_PAUSE).await;
        }
        look_up().await
    };
    timeout(DNS_TIMEOUT, tries).await?
}

/// These connections, once all of them exist.
pub async fn wait_for_connections(control: &dyn Control, names: &[String]) -> Vec<Connection> {
    let mut policies = control.policies();
    loop {
        if let Some(policy) = policies.borrow_and_update().clone() {
            let find = |name: &String| policy.connections.iter().find(|known| known.name == *name);
            match names.iter().find(|name| find(name).is_none()) {
                Some(name) => tracing::warn!("waiting for the KafkaConnection {name}: apply it"),
                None => return names.iter().filter_map(find).cloned().collect(),
            }
        }
        if policies.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// The ports of these connections, once all of them exist.
pub async fn wait_for_ports(control: &dyn Control, connections: &[String]) -> BTreeSet<u16> {
    let connections = wait_for_connections(control, connections).await;
    connections.into_iter().flat_map(|it| it.ports).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failed_lookup_is_tried_again() {
        let mut answers = vec![Ok(7), Err(io::Error::other("SERVFAIL"))];
        let found = with_retries(|| std::future::ready(answers.pop().unwrap())).await;
        assert_eq!(found.unwrap(), 7);
    }
}
