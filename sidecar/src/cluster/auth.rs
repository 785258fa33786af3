use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustls::ClientConfig;
use topicveil_api::{
    Authenticator, BrokerTls, Connection, Credentials, CredentialsError, Identity, broker_tls,
};

use crate::lock;

/// TLS and login settings for a cluster. Credentials are read for every login, so that they rotate;
/// what is costly to derive from them is kept while they stay the same.
pub struct BrokerAuth {
    folder: Option<PathBuf>,
    connection: Mutex<Option<Arc<Connection>>>,
    tls: Mutex<Option<CachedTls>>,
    pub authenticator: Authenticator,
}

struct CachedTls {
    trust: BrokerTls,
    identity: Option<Identity>,
    config: Arc<ClientConfig>,
}

impl BrokerAuth {
    pub fn new(folder: Option<PathBuf>, connection: Option<Arc<Connection>>) -> Self {
        let connection = Mutex::new(connection);
        Self {
            folder,
            connection,
            tls: Mutex::default(),
            authenticator: Authenticator::default(),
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
}
