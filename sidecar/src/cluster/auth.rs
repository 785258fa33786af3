use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustls::ClientConfig;
use tokio::time::Instant;
use topicveil_api::{
    BrokerTls, Connection, ControlError, Credentials, CredentialsError, Hidden, Identity, OAuth,
    broker_tls,
};

use crate::lock;

/// TLS and login settings for a cluster. Credentials are read for every login, so that they rotate;
/// what is costly to derive from them is kept while they stay the same.
pub struct BrokerAuth {
    folder: Option<PathBuf>,
    connection: Mutex<Option<Arc<Connection>>>,
    tls: Mutex<Option<CachedTls>>,
    token: tokio::sync::Mutex<Option<CachedToken>>,
}

struct CachedTls {
    trust: BrokerTls,
    identity: Option<Identity>,
    config: Arc<ClientConfig>,
}

struct CachedToken {
    source: OAuth,
    value: Hidden,
    stale_at: Instant,
}

impl BrokerAuth {
    pub fn new(folder: Option<PathBuf>, connection: Option<Arc<Connection>>) -> Self {
        let connection = Mutex::new(connection);
        Self {
            folder,
            connection,
            tls: Mutex::default(),
            token: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn remember(&self, current: Option<Arc<Connection>>) -> Option<Arc<Connection>> {
        let mut last = lock(&self.connection);
        *last = current.or(last.take());
        last.clone()
    }

    pub fn has_secret(&self) -> bool {
        self.folder.is_some()
    }

    pub fn credentials(&self) -> Result<Credentials, CredentialsError> {
        self.folder
            .as_deref()
            .map_or(Ok(Credentials::default()), Credentials::from_folder)
    }

    pub fn tls(
        &self,
        trust: &BrokerTls,
        identity: &Option<Identity>,
    ) -> Result<Arc<ClientConfig>, CredentialsError> {
        let mut cached = lock(&self.tls);
        if let Some(cached) = &*cached
            && (&cached.trust, &cached.identity) == (trust, identity)
        {
            return Ok(cached.config.clone());
        }
        let config = broker_tls(trust, identity.as_ref())?;
        let (trust, identity) = (trust.clone(), identity.clone());
        *cached = Some(CachedTls {
            trust,
            identity,
            config: config.clone(),
        });
        Ok(config)
    }

    pub async fn token(&self, source: &OAuth) -> Result<Hidden, ControlError> {
        let mut cached = self.token.lock().await;
        if let Some(cached) = &*cached
            && cached.source == *source
            && Instant::now() < cached.stale_at
        {
            return Ok(cached.value.clone());
        }
        let token = source.token().await?;
        let stale_at = Instant::now() + token.lifetime / 2;
        *cached = Some(CachedToken {
            source: source.clone(),
            value: token.value.clone(),
            stale_at,
        });
        Ok(token.value)
    }
}
