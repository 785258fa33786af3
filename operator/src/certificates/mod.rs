//! The operator's own TLS certificates.
//!
//! The replicas share one authority in a Secret, and each signs itself a short-lived certificate
//! whose key stays in memory. Sidecars are told the authority when their pod is created and never
//! again, so a new authority is cross-signed by the old: deleting the Secret rotates it and cuts
//! nobody off. No replica leads; the API server settles races.

mod authority;
mod reconciler;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use self::reconciler::CertificateReconciler;
use crate::Settings;

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("could not store the certificate authority or give it to the webhooks: {0}")]
    Cluster(#[from] kube::Error),
    #[error("Secret {0} does not hold a certificate authority: delete it, and a new one is made")]
    Damaged(String),
    #[error("could not make a certificate: {0}")]
    Signing(#[from] rcgen::Error),
    #[error("could not use a certificate's key: {0}")]
    Key(#[from] rustls::Error),
}

pub struct Certificates {
    resolver: Arc<Resolver>,
    authority: watch::Receiver<String>,
}

impl Certificates {
    /// Returns once this replica has a certificate that the webhook configurations trust, and
    /// keeps it so.
    pub async fn start(
        client: kube::Client,
        settings: &Settings,
    ) -> Result<Self, CertificateError> {
        let resolver = Arc::new(Resolver::default());
        let (sender, authority) = watch::channel(String::new());
        let mut reconciler = CertificateReconciler::new(client, settings, resolver.clone(), sender);
        reconciler.reconcile().await?;
        tokio::spawn(reconciler.run());
        Ok(Self {
            resolver,
            authority,
        })
    }

    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.resolver.clone()
    }

    /// What new pods should trust, as PEM.
    pub fn authority(&self) -> watch::Receiver<String> {
        self.authority.clone()
    }
}

#[derive(Debug, Default)]
struct Resolver(ArcSwapOption<CertifiedKey>);

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load_full()
    }
}
