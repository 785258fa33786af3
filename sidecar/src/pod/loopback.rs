//! `loopback` capture: the hosts file points each bootstrap name at an address of the sidecar's.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use topicveil_rules::pod::{loopback_address, loopback_aliases};

use super::{CAPTURE_UNPROVEN, CaptureGap, NAME_NOT_CAPTURED, PORTS_NOT_CAPTURED, families, probe};
use crate::cluster::Cluster;
use crate::net::{self, Address};
use crate::server::{Listener, Server};
use crate::session::{self, Destination, Route};

pub struct Loopback {
    hosts_file: Option<PathBuf>,
    /// Never closed: the application may go on using a name that its connection has dropped.
    listeners: HashMap<SocketAddr, Listener>,
}

impl Loopback {
    pub fn new(hosts_file: Option<PathBuf>) -> Self {
        Self {
            hosts_file,
            listeners: HashMap::new(),
        }
    }

    /// Listens for each name as the connections now are, and returns what it could not capture.
    pub async fn capture(
        &mut self,
        server: &Arc<Server>,
        clusters: &[Arc<Cluster>],
    ) -> Vec<CaptureGap> {
        let mut gaps = Vec::new();
        let entries = clusters.iter().flat_map(|cluster| {
            cluster
                .bootstrap()
                .into_iter()
                .map(move |address| (cluster, address))
        });
        let entries: Vec<(&Arc<Cluster>, Address)> = entries.collect();
        // Where connections share a name, each gets the ports of its own bootstrap first.
        let other_ports = entries
            .iter()
            .flat_map(|(cluster, Address { host, port: own })| {
                let ports = cluster
                    .connection()
                    .map(|connection| connection.ports.clone());
                let others = ports.into_iter().flatten().filter(move |port| port != own);
                others.map(|port| {
                    (
                        *cluster,
                        Address {
                            host: host.clone(),
                            port,
                        },
                    )
                })
            });
        for (cluster, address) in entries.iter().cloned().chain(other_ports) {
            let (reason, message) = match self.listen(server, cluster, &address) {
                Ok(local) if probe::reaches_sidecar(local).await => continue,
                Ok(local) => (
                    CAPTURE_UNPROVEN,
                    format!(
                        "{address} leads to {local}, where the sidecar listens but is not reached: \
                         check the pod's NAT rules"
                    ),
                ),
                Err(error) => (
                    PORTS_NOT_CAPTURED,
                    format!("cannot listen for {address}: {error}"),
                ),
            };
            gaps.push(CaptureGap {
                reason,
                message,
                is_total: false,
            });
        }
        gaps.dedup_by(|one, other| one.message == other.message);

        if let Some(file) = &self.hosts_file
            && let Err(error) = write_hosts(file, entries.iter().map(|(_, address)| address))
        {
            let message = format!("cannot write {}: {error}", file.display());
            gaps.push(CaptureGap {
                reason: NAME_NOT_CAPTURED,
                message,
                is_total: true,
            });
        }
        if self.hosts_file.is_none() && !families::has_ipv4_address() {
            let message = "with a runtimeClassName, loopback captures only IPv4 lookups, which \
                           many clients skip in a pod with no IPv4 address: use redirect";
            gaps.push(CaptureGap {
                reason: NAME_NOT_CAPTURED,
                message: message.into(),
                is_total: true,
            });
        }
        for cluster in clusters {
            gaps.extend(self.unaliased(cluster).await);
        }
        gaps
    }

    fn listen(
        &mut self,
        server: &Arc<Server>,
        cluster: &Arc<Cluster>,
        address: &Address,
    ) -> io::Result<SocketAddr> {
        let local = (loopback_address(&address.host), address.port).into();
        if let Entry::Vacant(entry) = self.listeners.entry(local) {
            let route = Route {
                cluster: cluster.clone(),
                destination: Destination::Broker(address.clone()),
            };
            entry.insert(server.listen_with(local, move |server, mut stream| {
                let route = route.clone();
                async move {
                    if stream.peer_addr().is_ok_and(|it| it.ip() == probe::ADDRESS) {
                        let _ = stream.write_all(probe::ANSWER).await;
                        return Ok(());
                    }
                    session::serve(&server, stream, route).await
                }
            })?);
        }
        Ok(local)
    }

    async fn unaliased(&self, cluster: &Cluster) -> Option<CaptureGap> {
        let bootstrap = cluster.bootstrap();
        let mut missed = Vec::new();
        for Address { host, .. } in &bootstrap {
            let is_name = host.parse::<IpAddr>().is_err();
            if !(is_name && (self.hosts_file.is_some() || net::is_aliased(host).await)) {
                missed.push(host.as_str());
            }
        }
        let message = format!(
            "the application can reach {} without the sidecar: loopback captures no address, and \
             with a runtimeClassName only names with no final dot that the KafkaConnection {} had \
             when the pod was made; list such names and recreate the pod, or use redirect",
            missed.join(", "),
            cluster.name
        );
        let is_total = missed.len() == bootstrap.len();
        (!missed.is_empty()).then_some(CaptureGap {
            reason: NAME_NOT_CAPTURED,
            message,
            is_total,
        })
    }
}

/// In place, since the application has this very file mounted, and must never find it empty.
fn write_hosts<'a>(file: &Path, bootstrap: impl Iterator<Item = &'a Address>) -> io::Result<()> {
    let mut hosts = File::options()
        .create(true)
        .truncate(false)
        .write(true)
        .open(file)?;
    hosts.set_permissions(Permissions::from_mode(0o644))?;
    let present = String::from_utf8_lossy(&std::fs::read(file)?).into_owned();
    // The kubelet's lines change when the pod gets a new address. Until then, others' additions stay.
    let mut text = std::fs::read_to_string("/etc/hosts")?;
    if present.starts_with(&text) {
        text.clone_from(&present);
    }
    let bootstrap: Vec<String> = bootstrap.map(Address::to_string).collect();
    for (address, names) in loopback_aliases(&bootstrap) {
        // A lookup that matches no line goes to DNS: one for IPv6 alone, or of a name with a final dot.
        let names = format!("{} {}.", names.join(" "), names.join(". "));
        let lines = format!(
            "\n{address} {names}\n{} {names}\n",
            address.to_ipv6_mapped()
        );
        if !text.contains(&lines) {
            text += &lines;
        }
    }
    if text != present {
        hosts.write_all(text.as_bytes())?;
        hosts.set_len(text.len() as u64)?;
    }
    Ok(())
}
