//! Asks the sidecar's admin port from inside the pod.
//!
//! The kubelet's own HTTP probes would go to a service mesh's proxy, which starts after the sidecar.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use topicveil_rules::pod::ADMIN_PORT;

const OK: &[u8; 12] = b"HTTP/1.0 200";

/// `check` is `ready` or `live`.
pub async fn passes(check: &str) -> io::Result<bool> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, ADMIN_PORT)).await?;
    passes_on(stream, check).await
}

pub(super) async fn passes_on(mut stream: TcpStream, check: &str) -> io::Result<bool> {
    let request = format!("GET /{check} HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut status = [0; OK.len()];
    stream.read_exact(&mut status).await?;
    Ok(status == *OK)
}
