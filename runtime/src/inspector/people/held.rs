//! The people's keys that a process holds under one EncryptionKey.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use foldhash::HashSet;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::OnceCell;
use topicveil_api::{
    Erasures, LogPosition, PersonalKey, SecretState, SecretsAnswer, WritersAnswer,
};
use topicveil_engine::{GenerationId, SecretId, SecretRef, SubjectDigest, SubjectWriter};
use topicveil_telemetry as telemetry;

use super::table::Table;

static HELD: LazyLock<Gauge> = LazyLock::new(|| {
    telemetry::register("subject_keys", "People's keys in memory", Gauge::default())
});

/// What a process calls itself.
pub(in crate::inspector) struct Identity {
    /// Stored, so that an erasure can wait for it.
    pub holder: String,
    /// Never stored: with it, another pod of the workload could ask for this one's keys.
    pub writer: String,
}

impl Identity {
    /// None if the system has no random numbers.
    pub fn new() -> Option<Self> {
        let random = || SecretId::random().ok().map(|it| it.to_string());
        Some(Self {
            holder: random()?,
            writer: random()? + &random()?,
        })
    }
}

#[derive(Default)]
pub(in crate::inspector) struct HeldKeys {
    state: RwLock<State>,
    /// Set once erasures are followed, which comes before the first key is asked for.
    pub(super) followed: OnceCell<()>,
}

#[derive(Default)]
struct State {
    /// None while nothing may be held.
    position: Option<LogPosition>,
    /// Counts the times that something had to be dropped. What a batch has pinned holds for one.
    version: u64,
    /// What all of `writers` have in common.
    source: Option<(GenerationId, [u8; 8])>,
    writers: Table<SubjectDigest, PersonalKey>,
    /// Each is live or erased.
    readers: Table<SecretId, SecretState>,
    counted: i64,
}

impl State {
    fn count(&mut self) {
        let held = (self.writers.len() + self.readers.len()) as i64;
        HELD.inc_by(held - std::mem::replace(&mut self.counted, held));
    }

    fn withdraw(&mut self, writers: bool, readers: bool) {
        if writers {
            self.writers.clear();
        }
        if readers {
            self.readers.clear();
        }
        self.version += u64::from(writers || readers);
        self.count();
    }

    /// An answer that was read before an erasure which has since been applied may hold its secret.
    fn accepts(&self, answered_at: LogPosition) -> bool {
        self.position.is_some_and(|it| answered_at.has_reached(it))
    }
}

impl HeldKeys {
    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn position(&self) -> Option<LogPosition> {
        self.read().position
    }

    pub(super) fn version(&self) -> u64 {
        self.read().version
    }

    #[inline]
    pub(super) fn writer(&self, subject: &SubjectDigest) -> Option<SubjectWriter> {
        let state = self.read();
        let (generation, salt) = state.source?;
        Some(state.writers.get(subject)?.writer(generation, salt))
    }

    #[inline]
    pub(super) fn secret(&self, id: &SecretId) -> Option<SecretState> {
        self.read().readers.get(id).cloned()
    }

    /// Returns the version for which they hold, or None if they must be asked for again.
    pub(super) fn add_writers(
        &self,
        subjects: &[SubjectDigest],
        answer: &WritersAnswer,
    ) -> Option<u64> {
        let mut state = Some(self.write()).filter(|it| it.accepts(answer.position))?;
        let source = (answer.generation, answer.salt);
        if state.source.replace(source) != Some(source) {
            state.writers.clear();
        }
        for (subject, key) in subjects.iter().zip(&answer.keys) {
            state.writers.insert(*subject, key.clone());
        }
        state.count();
        Some(state.version)
    }

    /// Likewise.
    pub(super) fn add_secrets(&self, asked: &[SecretRef], answer: &SecretsAnswer) -> Option<u64> {
        let mut state = Some(self.write()).filter(|it| it.accepts(answer.position))?;
        for (secret, found) in asked.iter().zip(&answer.secrets) {
            if let SecretState::Live(_) | SecretState::Erased = found {
                state.readers.insert(secret.id, found.clone());
            }
        }
        state.count();
        Some(state.version)
    }

    pub(super) fn apply(&self, erasures: &Erasures) {
        if self.position() == Some(erasures.position) {
            return;
        }
        let Some(secrets) = &erasures.secrets else {
            return self.drop_all(Some(erasures.position));
        };
        let (erased, mut state) = (HashSet::from_iter(secrets), self.write());
        state.writers.remove_if(|it| erased.contains(&it.id));
        for id in secrets {
            if state.readers.get(id).is_some() {
                state.readers.insert(*id, SecretState::Erased);
            }
        }
        (state.position, state.version) = (Some(erasures.position), state.version + 1);
        state.count();
    }

    pub(super) fn drop_all(&self, position: Option<LogPosition>) {
        let mut state = self.write();
        state.position = position;
        state.withdraw(true, true);
    }

    /// For a workload that may no longer write with the key, or read with it.
    pub(in crate::inspector) fn withdraw(&self, writers: bool, readers: bool) {
        self.write().withdraw(writers, readers);
    }
}

#[cfg(test)]
mod tests {
    use topicveil_engine::SubjectSecret;

    use super::*;

    fn at(epoch: i64, erasures: i64) -> LogPosition {
        LogPosition { epoch, erasures }
    }

    #[test]
    fn an_answer_that_an_erasure_has_overtaken_is_not_kept() {
        let (held, id) = (HeldKeys::default(), SecretId([1; 8]));
        let asked = [SecretRef {
            generation: GenerationId::from_bytes([0; 8]),
            id,
            check: [0; 4],
        }];
        let add = |position| {
            let secrets = vec![SecretState::Live(SubjectSecret::from_bytes([7; 32]))];
            held.add_secrets(&asked, &SecretsAnswer { position, secrets })
        };
        let erase = |position, secrets| held.apply(&Erasures { position, secrets });
        assert_eq!(add(at(0, 0)), None);
        erase(at(0, 4), None);
        erase(at(0, 5), Some(vec![id]));
        assert_eq!((add(at(0, 4)), add(at(9, 5))), (None, None));
        assert!(held.secret(&id).is_none());

        let version = add(at(0, 5)).unwrap();
        erase(at(0, 6), Some(vec![id]));
        assert!(matches!(held.secret(&id), Some(SecretState::Erased)));
        assert_ne!(held.version(), version);
        erase(at(9, 2), None);
        assert!(held.secret(&id).is_none());
    }
}
