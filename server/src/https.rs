//! Connections. They speak HTTP/1.1, so each stream has a socket, and a slow one holds up no other.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::lock;
use crate::reloaded::Reloaded;
use crate::service::Service;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For the next request's headers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONNECTIONS: usize = 4096;

pub struct Certificate {
    files: Reloaded<ServerConfig>,
    /// Its two files are not replaced at once.
    last_valid: Mutex<Arc<ServerConfig>>,
}

impl Certificate {
    pub fn read(folder: &Path) -> Result<Self, String> {
        let files = Reloaded::new(
            &[&folder.join("tls.crt"), &folder.join("tls.key")],
            configure,
        )?;
        let last_valid = files.get().map_err(|it| it.to_string())?.into();
        Ok(Self { files, last_valid })
    }

    fn acceptor(&self) -> TlsAcceptor {
        let mut last_valid = lock(&self.last_valid);
        if let Ok(config) = self.files.get() {
            *last_valid = config;
        }
        last_valid.clone().into()
    }
}

fn configure(files: &[Vec<u8>]) -> Result<ServerConfig, String> {
    let chain = CertificateDer::pem_slice_iter(&files[0]).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|it| !it.is_empty());
    let both = chain.zip(PrivateKeyDer::from_pem_slice(&files[1]).ok());
    let (chain, key) = both.ok_or("they must be a certificate and its unencrypted key, as PEM")?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| error.to_string())
}

/// Returns once it `is_closing` and every connection has finished.
pub async fn serve(
    listener: TcpListener,
    certificate: Option<Certificate>,
    service: Arc<Service>,
    is_closing: watch::Receiver<bool>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if connections.len() < MAX_CONNECTIONS => {
                    let tls = certificate.as_ref().map(Certificate::acceptor);
                    connections.spawn(accept(socket, tls, service.clone(), is_closing.clone()));
                }
                Ok(_) => tracing::warn!(MAX_CONNECTIONS, "connection refused: add a replica"),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = closing(is_closing.clone()) => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn closing(mut is_closing: watch::Receiver<bool>) {
    let _ = is_closing.wait_for(|&it| it).await;
}

async fn accept(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    service: Arc<Service>,
    is_closing: watch::Receiver<bool>,
) {
    // Without these the connection is slower or lasts longer, and is no less right.
    let _ = socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket)
        .set_tcp_user_timeout(Some(service.options.client_timeout + IDLE_TIMEOUT));
    let Some(tls) = tls else {
        return converse(socket, service, is_closing).await;
    };
    match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
        Ok(Ok(stream)) => converse(stream, service, is_closing).await,
        _ => tracing::debug!("TLS handshake failed"),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    service: Arc<Service>,
    is_closing: watch::Receiver<bool>,
) {
    let answer = service_fn(|request| {
        let service = service.clone();
        async move { Ok::<_, Infallible>(service.answer(request).await) }
    });
    let connection = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), answer);
    let mut connection = std::pin::pin!(connection);
    let ended = tokio::select! {
        ended = &mut connection => ended,
        () = closing(is_closing) => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "connection lost");
    }
}
