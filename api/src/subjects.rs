//! People's keys: what a data path asks for, and how it learns whom to forget.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use topicveil_engine::{
    DerivedKey, GenerationId, SecretId, SecretRef, SubjectDigest, SubjectSecret, SubjectWriter,
};

use crate::ControlError;
use crate::packed::{self, Packed, take};

/// More than a batch of 1 MiB can name.
pub const MAX_SUBJECTS_PER_REQUEST: usize = 50_000;
/// A holder that has heard nothing of erasures for this long drops every person's key.
pub const SUBJECT_LEASE: Duration = Duration::from_secs(3600);

/// The part of [`Control`](crate::Control) for keys with one secret for each person.
#[async_trait]
pub trait SubjectControl: Send + Sync {
    /// Each secret is durable before its key is given.
    async fn writers(
        &self,
        key: &str,
        request: &WritersRequest,
    ) -> Result<WritersAnswer, ControlError>;

    async fn secrets(
        &self,
        key: &str,
        request: &SecretsRequest,
    ) -> Result<SecretsAnswer, ControlError>;

    /// Confirms what the holder has dropped, and waits some seconds for more.
    async fn follow(&self, key: &str, holder: &Holder) -> Result<Erasures, ControlError>;

    /// None for each who was never erased.
    async fn last_erasures(
        &self,
        _key: &str,
        _subjects: &[SubjectDigest],
    ) -> Result<Vec<Option<LastErasure>>, ControlError> {
        Err(ControlError::Refused(
            "only a command that holds the keys can learn who has been erased".into(),
        ))
    }
}

#[derive(Clone, Copy)]
pub struct LastErasure {
    pub at: Timestamp,
    /// An envelope that names this reads as erased.
    pub marker: SecretRef,
}

/// How far a key's log of erasures has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    /// Changes when the store has been restored, after which nothing that was read from it holds.
    pub epoch: i64,
    pub erasures: i64,
}

impl LogPosition {
    pub fn has_reached(self, other: Self) -> bool {
        self.epoch == other.epoch && self.erasures >= other.erasures
    }
}

#[derive(Serialize, Deserialize)]
pub struct WritersRequest {
    /// Random, and the same for all requests of one process. Its salt is made of this.
    pub writer: String,
    #[serde(with = "packed")]
    pub subjects: Vec<SubjectDigest>,
}

#[derive(Serialize, Deserialize)]
pub struct WritersAnswer {
    /// Nobody who was erased by then has a key here from before that.
    pub position: LogPosition,
    pub generation: GenerationId,
    pub salt: [u8; 8],
    /// In the order of the request.
    #[serde(with = "packed")]
    pub keys: Vec<PersonalKey>,
}

/// The part of a [`SubjectWriter`] that differs from person to person.
#[derive(Clone)]
pub struct PersonalKey {
    pub id: SecretId,
    pub check: [u8; 4],
    pub key: DerivedKey,
}

impl PersonalKey {
    pub fn writer(&self, generation: GenerationId, salt: [u8; 8]) -> SubjectWriter {
        let Self { id, check, key } = self.clone();
        let secret = SecretRef {
            generation,
            id,
            check,
        };
        SubjectWriter { secret, salt, key }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SecretsRequest {
    #[serde(with = "packed")]
    pub secrets: Vec<SecretRef>,
}

#[derive(Serialize, Deserialize)]
pub struct SecretsAnswer {
    pub position: LogPosition,
    /// In the order of the request.
    #[serde(with = "packed")]
    pub secrets: Vec<SecretState>,
}

#[derive(Clone, Debug)]
pub enum SecretState {
    Live(SubjectSecret),
    Erased,
    /// It was made and not erased, and the store cannot give it. A later backup may.
    Absent,
    /// It never existed, or the generation that wraps it has been declared lost.
    Invalid,
}

/// A process that keeps people's keys in memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// Random, and the same for as long as the process lives.
    pub id: String,
    /// It has dropped all that was erased up to here. None if it holds nothing yet.
    pub seen: Option<LogPosition>,
    /// It is about to ask for keys to write with.
    #[serde(default)]
    pub writes: bool,
    /// It has dropped everything, and will not ask again.
    #[serde(default)]
    pub is_leaving: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Erasures {
    pub position: LogPosition,
    /// None if the holder must drop everything.
    pub secrets: Option<Vec<SecretId>>,
}

impl Packed for SubjectDigest {
    const SIZE: usize = 12;

    fn pack(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        take(bytes).map(Self)
    }
}

impl Packed for SecretRef {
    const SIZE: usize = 20;

    fn pack(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.generation.to_bytes());
        out.extend_from_slice(&self.id.0);
        out.extend_from_slice(&self.check);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            generation: GenerationId::from_bytes(take(bytes)?),
            id: SecretId(take(bytes)?),
            check: take(bytes)?,
        })
    }
}

impl Packed for PersonalKey {
    const SIZE: usize = 44;

    fn pack(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.0);
        out.extend_from_slice(&self.check);
        out.extend_from_slice(self.key.as_bytes());
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            id: SecretId(take(bytes)?),
            check: take(bytes)?,
            key: DerivedKey::from_bytes(take(bytes)?),
        })
    }
}

impl Packed for SecretState {
    const SIZE: usize = 33;

    fn pack(&self, out: &mut Vec<u8>) {
        let (tag, secret) = match self {
            Self::Live(secret) => (0, secret.as_bytes()),
            Self::Erased => (1, &[0; 32]),
            Self::Absent => (2, &[0; 32]),
            Self::Invalid => (3, &[0; 32]),
        };
        out.push(tag);
        out.extend_from_slice(secret);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        Some(match (take(bytes)?, take(bytes)?) {
            ([0], secret) => Self::Live(SubjectSecret::from_bytes(secret)),
            ([1], _) => Self::Erased,
            ([3], _) => Self::Invalid,
            // What a later release may say makes a reader wait, which loses nothing.
            _ => Self::Absent,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_list_comes_back_whole_and_a_cut_one_is_refused() {
        let mut random = fastrand::Rng::with_seed(7);
        for count in 0..40 {
            let digest = |_| SubjectDigest(std::array::from_fn(|_| random.u8(..)));
            let request = WritersRequest {
                writer: String::new(),
                subjects: (0..count).map(digest).collect(),
            };
            let text = serde_json::to_string(&request).unwrap();
            let read: WritersRequest = serde_json::from_str(&text).unwrap();
            assert!(read.subjects == request.subjects);
            let longer = text.replace("\"}", "AAAA\"}");
            assert!(serde_json::from_str::<WritersRequest>(&longer).is_err());
        }
    }
}
