//! What a store of people's secrets must do. A further one is one file that implements this.

use async_trait::async_trait;
use jiff::Timestamp;
use topicveil_api::{ControlError, ErasedSecret, LogPosition};
use topicveil_engine::{GenerationId, SecretId};

/// The keyed hash of a person's ID.
pub type Index = [u8; 16];
pub(super) const NOBODY: Index = ErasedSecret::NOBODY;
pub(super) type Result<T> = std::result::Result<T, ControlError>;

#[derive(Clone)]
pub struct StoredSecret {
    pub id: SecretId,
    pub index: Index,
    /// The one that wraps it.
    pub generation: GenerationId,
    pub wrapped: Vec<u8>,
}

/// A process that may have people's keys in memory.
#[derive(Clone)]
pub struct StoredHolder {
    pub id: String,
    pub name: String,
    pub seen: LogPosition,
    pub at: Timestamp,
}

/// Every method is about one EncryptionKey, and every change is durable when it returns. Lists come
/// back in any order, without what was not found.
#[async_trait]
pub trait SubjectStore: Send + Sync {
    /// Makes the tables, if there are none. Until then, other methods fail.
    async fn create(&self) -> Result<()>;

    async fn position(&self, key: &str) -> Result<LogPosition>;

    async fn secrets_by_index(&self, key: &str, indexes: &[Index]) -> Result<Vec<StoredSecret>>;

    async fn secrets_by_id(&self, key: &str, ids: &[SecretId]) -> Result<Vec<StoredSecret>>;

    async fn secrets_wrapped_by(
        &self,
        key: &str,
        generation: GenerationId,
        limit: usize,
    ) -> Result<Vec<StoredSecret>>;

    /// Skips each whose index or ID is taken, and says how many it stored. All have one generation,
    /// and it fails if that has been released.
    async fn add(&self, key: &str, secrets: &[StoredSecret]) -> Result<usize>;

    /// Replaces those that are still here. It fails as `add` does.
    async fn rewrap(&self, key: &str, secrets: &[StoredSecret]) -> Result<()>;

    /// If the generation wraps nothing, sees to it that it never will, and says so.
    async fn release(&self, key: &str, generation: GenerationId) -> Result<bool>;

    /// Deletes these secrets, and appends to the log each marker that it lacks, all at once.
    async fn erase(&self, key: &str, markers: &[ErasedSecret]) -> Result<LogPosition>;

    async fn markers_by_index(&self, key: &str, indexes: &[Index]) -> Result<Vec<ErasedSecret>>;

    async fn markers_by_id(&self, key: &str, ids: &[SecretId]) -> Result<Vec<ErasedSecret>>;

    /// The secrets of the log's entries after the first position, up to the second.
    async fn erased_between(&self, key: &str, after: i64, last: i64) -> Result<Vec<SecretId>>;

    async fn set_epoch(&self, key: &str, epoch: i64) -> Result<()>;

    /// These three need not be durable.
    async fn note_holder(&self, key: &str, holder: &StoredHolder) -> Result<()>;

    async fn remove_holders(&self, key: &str, ids: &[String]) -> Result<()>;

    async fn holders(&self, key: &str) -> Result<Vec<StoredHolder>>;
}

/// IDs are stored as 64-bit integers, which keeps their indexes small.
pub(super) fn number(id: [u8; 8]) -> i64 {
    i64::from_be_bytes(id)
}

pub(super) fn released(generation: GenerationId) -> ControlError {
    ControlError::Unavailable(format!(
        "generation {generation} has been replaced, and wraps no new secret"
    ))
}

pub(super) fn too_new(version: i64) -> String {
    format!("its tables are of version {version}, which needs a newer topicveil")
}

impl StoredSecret {
    pub(super) fn of_row(id: i64, index: &[u8], generation: i64, wrapped: Vec<u8>) -> Self {
        Self {
            id: SecretId(id.to_be_bytes()),
            // An index of another size finds nobody, and its secret will not unwrap.
            index: index.try_into().unwrap_or(NOBODY),
            generation: GenerationId::from_bytes(generation.to_be_bytes()),
            wrapped,
        }
    }
}

pub(super) fn marker_of_row(
    id: i64,
    index: &[u8],
    millisecond: i64,
    existed: bool,
) -> ErasedSecret {
    ErasedSecret {
        id: SecretId(id.to_be_bytes()),
        index: index.try_into().unwrap_or(NOBODY),
        at: Timestamp::from_millisecond(millisecond).unwrap_or(Timestamp::MAX),
        existed,
    }
}

impl StoredHolder {
    pub(super) fn of_row(
        id: String,
        name: String,
        [epoch, erasures, millisecond]: [i64; 3],
    ) -> Self {
        Self {
            id,
            name,
            seen: LogPosition { epoch, erasures },
            at: Timestamp::from_millisecond(millisecond).unwrap_or_default(),
        }
    }
}
