use std::io;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{CredentialsError, Identity};
use crate::BrokerTls;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// How to verify a broker, and with mTLS how to prove who we are.
pub fn broker_tls(
    tls: &BrokerTls,
    identity: Option<&Identity>,
) -> Result<Arc<ClientConfig>, CredentialsError> {
    let roots = match &tls.ca {
        None => SYSTEM_ROOTS.clone(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(
                pem,
                "the brokers' certificate authority",
            )?);
            Arc::new(roots)
        }
    };
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| CredentialsError(error.to_string()))?
            .with_root_certificates(roots);
    let Some(identity) = identity else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let (chain, key) = identity.to_der()?;
    let config = builder.with_client_auth_cert(chain, key);
    config.map(Arc::new).map_err(|error| {
        CredentialsError(format!(
            "the client certificate and key cannot be used: {error}"
        ))
    })
}

/// Begins TLS with a broker whose certificate must name `host`.
pub async fn connect_tls(
    stream: TcpStream,
    host: &str,
    config: Arc<ClientConfig>,
) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(config).connect(name, stream).await
}

impl Identity {
    pub fn to_der(
        &self,
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), CredentialsError> {
        let key = PrivateKeyDer::from_pem_slice(self.key.expose().as_bytes()).map_err(|_| {
            CredentialsError("the private key must be PEM, with no passphrase".into())
        })?;
        Ok((certificates(&self.certificate, "the certificate")?, key))
    }
}

fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>, CredentialsError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| {
            CredentialsError(format!(
                "{what} must be PEM, starting with -----BEGIN CERTIFICATE-----"
            ))
        })
}
