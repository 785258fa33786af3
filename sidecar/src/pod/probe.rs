//! Connections that the sidecar makes to itself, to learn what would become of the application's.
//!
//! Cilium and Calico's eBPF replace a Service's address and port with a backend's inside `connect`,
//! before the firewall sees a packet. Only dialling the Service shows that.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;

/// To or from this address, a connection that reaches the sidecar gets [`ANSWER`].
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 150, 92);
pub const ANSWER: &[u8; 9] = b"topicveil";
/// The firewall sends the sidecar's own connections with this hop limit to the admin port.
pub const HOP_LIMIT: u32 = 1;
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// Backends are picked at random. This many dials for each one found miss one in 2,000 at worst.
const DIALS_PER_BACKEND: usize = 12;
const MAX_DIALS: usize = 512;

/// Whether the sidecar is what answers at a loopback address.
pub async fn reaches_sidecar(address: SocketAddr) -> bool {
    let mut answer = [0; ANSWER.len()];
    let probe = async {
        let socket = TcpSocket::new_v4()?;
        socket.bind((ADDRESS, 0).into())?;
        socket.connect(address).await?.read_exact(&mut answer).await
    };
    let _ = timeout(TIMEOUT, probe).await;
    answer == *ANSWER
}

/// Dials as the application would, and gives the destination that the firewall saw. Nothing leaves
/// the pod: the stream leads to the admin port.
pub async fn dial(address: SocketAddr) -> io::Result<(SocketAddr, TcpStream)> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    let options = SockRef::from(&socket);
    match address {
        SocketAddr::V4(_) => options.set_ttl_v4(HOP_LIMIT)?,
        SocketAddr::V6(_) => options.set_unicast_hops_v6(HOP_LIMIT)?,
    }
    // A reset frees the node's connection-tracking entry soon.
    options.set_linger(Some(Duration::ZERO))?;
    let stream = timeout(TIMEOUT, socket.connect(address)).await??;
    Ok((original_destination(&stream)?, stream))
}

/// The addresses that the cluster's network puts in place of these. Mostly there are none.
pub async fn backends(host: &str, ports: &BTreeSet<u16>) -> BTreeSet<SocketAddr> {
    let resolved = timeout(TIMEOUT, lookup_host((host, 0))).await;
    let resolved: Vec<_> = resolved.into_iter().flatten().flatten().collect();
    backends_at(&resolved, ports).await
}

/// The same, for a host that is already resolved.
pub async fn backends_at(resolved: &[SocketAddr], ports: &BTreeSet<u16>) -> BTreeSet<SocketAddr> {
    let mut all = BTreeSet::new();
    let on_each = |it: SocketAddr| {
        ports
            .iter()
            .map(move |&port| SocketAddr::new(it.ip(), port))
    };
    for dialled in resolved
        .iter()
        .copied()
        .flat_map(on_each)
        .collect::<Vec<_>>()
    {
        let (mut found, mut dials) = (BTreeSet::new(), 0);
        while dials < MAX_DIALS.min(DIALS_PER_BACKEND * found.len() + 1)
            && let Ok((seen, _)) = dial(dialled).await
            && seen != dialled
        {
            found.insert(seen);
            dials += 1;
        }
        all.extend(found);
    }
    all
}

/// From either end of a connection that the firewall has redirected.
#[cfg(target_os = "linux")]
pub fn original_destination(stream: &TcpStream) -> io::Result<SocketAddr> {
    let socket = SockRef::from(stream);
    let original = match stream.local_addr()? {
        SocketAddr::V4(_) => socket.original_dst_v4()?,
        SocketAddr::V6(_) => socket.original_dst_v6()?,
    };
    original.as_socket().ok_or(io::ErrorKind::NotFound.into())
}

#[cfg(not(target_os = "linux"))]
pub fn original_destination(stream: &TcpStream) -> io::Result<SocketAddr> {
    stream.local_addr()
}
