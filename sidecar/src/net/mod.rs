//! Sockets, TLS and frames.

mod frames;
mod oversized;
mod resolve;
mod tls;

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;
use topicveil_rules::split_address;

pub use frames::{Frame, FrameError, Incoming, Link, Message, Outgoing, Peer};
pub use oversized::Oversized;
pub use resolve::{is_aliased, resolve, resolve_if_known};
pub use tls::{TlsError, accept_client, is_client_hello, secure_broker};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A broker's name and port, as the cluster or the KafkaConnection gives them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        split_address(text).map(|(host, port)| Self {
            host: host.into(),
            port,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
    tune(&stream)?;
    Ok(stream)
}

/// Whether a connection goes over loopback. One that is redirected there keeps its source address.
pub fn is_local(stream: &TcpStream) -> io::Result<bool> {
    let [own, peer] = [stream.local_addr()?, stream.peer_addr()?].map(|it| it.ip().to_canonical());
    Ok(own.is_loopback() || own == peer)
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // A client's own keepalives end here, and no longer keep a load balancer's mapping alive.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
    SockRef::from(stream).set_tcp_keepalive(&keepalive)
}
