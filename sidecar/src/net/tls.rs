use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use topicveil_api::{Identity, connect_tls};

use super::{Link, Peer};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKE_RECORD: u8 = 0x16;
const HANDSHAKE_FAILURE_ALERT: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 40];

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(
        "a client speaks TLS, which hides its records: set its security.protocol to PLAINTEXT (or \
         SASL_PLAINTEXT), or add listener.crt and listener.key to the credentials"
    )]
    NoCertificate,
    #[error("listener.crt and listener.key are not a PEM certificate and its key")]
    BadCertificate,
    #[error(
        "TLS with a client failed ({0}): it must trust listener.crt, which must name both the \
         bootstrap host and 127.0.0.1"
    )]
    Client(io::Error),
    #[error(
        "TLS with {0} failed ({1}): check that it speaks TLS, that the connection's CA signed its \
         certificate, and that the certificate bears this name"
    )]
    Broker(String, io::Error),
}

/// As the start of a frame's length, this byte would announce hundreds of megabytes.
pub fn is_client_hello(first_byte: u8) -> bool {
    first_byte == HANDSHAKE_RECORD
}

pub async fn accept_client(
    mut stream: TcpStream,
    identity: Option<&Identity>,
) -> Result<Link, TlsError> {
    let Some(identity) = identity else {
        // An unread hello would turn the close into a reset, and the client would miss the alert.
        let _ = stream.read(&mut vec![0; 16 << 10]).await;
        let _ = stream.write_all(&HANDSHAKE_FAILURE_ALERT).await;
        return Err(TlsError::NoCertificate);
    };
    let config = server_config(identity).ok_or(TlsError::BadCertificate)?;
    let accepted = handshake(TlsAcceptor::from(Arc::new(config)).accept(stream)).await;
    Ok(Link::layered(
        Peer::Client,
        accepted.map_err(TlsError::Client)?,
    ))
}

/// Checks the broker's certificate against `name`, whichever address was dialled.
pub async fn secure_broker(
    stream: TcpStream,
    name: &str,
    config: Arc<ClientConfig>,
) -> Result<Link, TlsError> {
    let failed = |error| TlsError::Broker(name.into(), error);
    let secured = handshake(connect_tls(stream, name, config)).await;
    Ok(Link::layered(Peer::Broker, secured.map_err(failed)?))
}

async fn handshake<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(HANDSHAKE_TIMEOUT, work).await?
}

fn server_config(identity: &Identity) -> Option<ServerConfig> {
    let (chain, key) = identity.to_der().ok()?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().ok()?;
    builder
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .ok()
}
