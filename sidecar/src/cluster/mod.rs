//! What the sessions of one KafkaConnection share.

mod auth;
mod counted;
mod groups;
mod journal;
mod producers;
mod progress;
mod refused;
mod settings;
mod size_limit;
mod topics;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use topicveil_api::Origin;
use topicveil_rules::Direction;
use topicveil_runtime::{Inspector, TopicPolicy};

pub use auth::BrokerAuth;
pub use counted::StoredBatch;
pub use producers::Producers;
pub use progress::{Progress, Sent};
pub use refused::RefusedBatches;
pub use settings::TopicSettings;
pub use size_limit::SizeLimit;

use crate::net::Address;

/// In each cache.
const MAX_TOPICS: usize = 100_000;
const MAX_NAME_LENGTH: usize = 249;

pub struct Cluster {
    pub name: String,
    pub inspector: Arc<Inspector>,
    pub auth: BrokerAuth,
    pub topics: topics::Topics,
    pub settings: settings::SettingsCache,
    pub refused: RefusedBatches,
    pub producers: Producers,
    pub groups: groups::Groups,
    pub counted: counted::CountedBatches,
    /// Which bootstrap address answered last.
    pub preferred: AtomicUsize,
}

impl Cluster {
    /// `journal` is the file that keeps producers' progress.
    pub fn new(
        name: &str,
        inspector: Arc<Inspector>,
        credentials: Option<PathBuf>,
        journal: Option<PathBuf>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            auth: BrokerAuth::new(credentials, inspector.connection(name)),
            inspector,
            topics: topics::Topics::default(),
            settings: settings::SettingsCache::default(),
            refused: RefusedBatches::default(),
            producers: Producers::new(journal),
            groups: groups::Groups::default(),
            counted: counted::CountedBatches::default(),
            preferred: AtomicUsize::new(0),
        })
    }

    /// The connection as it now is or, if it has been deleted, as it last was.
    pub fn connection(&self) -> Option<Arc<topicveil_api::Connection>> {
        self.auth.remember(self.inspector.connection(&self.name))
    }

    pub fn bootstrap(&self) -> Vec<Address> {
        let connection = self.connection();
        let listed = connection
            .iter()
            .flat_map(|connection| &connection.bootstrap);
        listed
            .filter_map(|address| Address::parse(address))
            .collect()
    }

    pub fn policy(&self, topic: &str) -> TopicPolicy {
        self.inspector.topic(&self.name, topic)
    }

    pub fn origin(
        &self,
        direction: Direction,
        topic: &str,
        partition: i32,
        client_id: &[u8],
    ) -> Origin {
        Origin {
            connection: self.name.clone(),
            topic: topic.into(),
            partition,
            direction,
            client_id: (!client_id.is_empty()).then(|| String::from_utf8_lossy(client_id).into()),
            group_id: None,
        }
    }
}
