//! Erasure: the secret is deleted, a marker is logged, and every holder confirms that it has heard.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};
use topicveil_api::{
    ControlError, ErasedSecret, Erasures, ExportedSecret, Holder, LogPosition, Receipt,
    SUBJECT_LEASE, SecretState, SubjectCommand, SubjectOutcome,
};
use topicveil_engine::{SecretId, SubjectDigest};

use super::secrets::{SubjectKeys, failed};
use super::store::{NOBODY, Result, StoredHolder, SubjectStore, number};
use crate::lock;

const POLL: Duration = Duration::from_millis(100);
/// Well inside the time for which a sidecar waits for an answer.
const FOLLOW_FOR: Duration = Duration::from_secs(10);
/// A holder that is further behind drops everything.
const MAX_FOLLOWED: i64 = 20_000;
const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
/// A restore forgets the holders. Each that follows the log is back in this time.
const REGISTER_WITHIN: Duration = Duration::from_secs(1);
/// One that has missed several turns will not answer now.
const SILENT_AFTER: SignedDuration = SignedDuration::from_secs(45);
/// The holder's clock is not ours.
const LEASE_MARGIN: Duration = Duration::from_secs(300);
const MAX_HOLDER_ID: usize = 64;
/// Of a receipt, which must fit an audit event.
const MAX_UNREACHED: usize = 1000;
const UNKNOWN_HOLDERS: &str = "any reader or writer (the store failed during the wait)";

/// What a receipt calls a holder.
pub type HolderName = String;

type Polled = Option<(Result<LogPosition>, Instant)>;

/// A store, and the erasures in it. However many follow those, the store is polled once.
pub struct SubjectLog {
    pub store: Box<dyn SubjectStore>,
    polled: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Polled>>>>,
}

impl SubjectLog {
    pub fn new(store: impl SubjectStore + 'static) -> Self {
        Self {
            store: Box::new(store),
            polled: Mutex::default(),
        }
    }

    async fn recent_position(&self, key: &str) -> Result<LogPosition> {
        let slot = lock(&self.polled).entry(key.into()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((position, _)) = slot.as_ref().filter(|(_, at)| at.elapsed() < POLL) {
            return position.clone();
        }
        let position = self.store.position(key).await;
        *slot = Some((position.clone(), Instant::now()));
        position
    }

    /// Records how far the holder has come, and returns when there is more, or after some seconds.
    pub async fn follow(&self, key: &str, name: HolderName, holder: &Holder) -> Result<Erasures> {
        if holder.id.len() > MAX_HOLDER_ID {
            return Err(ControlError::Invalid("the holder's ID is too long".into()));
        }
        // So that no pod can speak for another.
        let id = format!("{name} {}", holder.id);
        let seen = match holder.seen {
            Some(seen) => seen,
            None => self.store.position(key).await?,
        };
        let (at, secrets) = (Timestamp::now(), None);
        if holder.is_leaving {
            self.store.remove_holders(key, &[id]).await?;
        } else {
            let stored = StoredHolder { id, name, seen, at };
            self.store.note_holder(key, &stored).await?;
        }
        if holder.seen.is_none() || holder.is_leaving {
            let position = seen;
            return Ok(Erasures { position, secrets });
        }
        let (started, mut position) = (Instant::now(), seen);
        while position == seen && started.elapsed() < FOLLOW_FOR {
            sleep(POLL).await;
            if self.recent_position(key).await? != seen {
                // The recent one may only be older than the holder's.
                position = self.store.position(key).await?;
            }
        }
        let count = position.erasures.saturating_sub(seen.erasures);
        let secrets = match count {
            _ if !position.has_reached(seen) || count > MAX_FOLLOWED => None,
            0 => Some(Vec::new()),
            _ => Some(
                (self
                    .store
                    .erased_between(key, seen.erasures, position.erasures))
                .await?,
            ),
        };
        Ok(Erasures { position, secrets })
    }

    /// Forgets the holders that have dropped everything by now, if they still run.
    pub async fn forget_old_holders(&self, key: &str) -> Result<()> {
        live_holders(&*self.store, key).await.map(drop)
    }
}

async fn live_holders(store: &dyn SubjectStore, key: &str) -> Result<Vec<StoredHolder>> {
    let (mut holders, now) = (store.holders(key).await?, Timestamp::now());
    let has_expired = |it: &mut StoredHolder| {
        Duration::try_from(now.duration_since(it.at))
            .is_ok_and(|it| it > SUBJECT_LEASE + LEASE_MARGIN)
    };
    let expired: Vec<_> = holders
        .extract_if(.., has_expired)
        .map(|it| it.id)
        .collect();
    if !expired.is_empty() {
        store.remove_holders(key, &expired).await?;
    }
    Ok(holders)
}

impl SubjectKeys<'_> {
    /// `has_ended` says whether a holder that is silent is known to run no more.
    pub async fn run<F: Future<Output = bool>>(
        &mut self,
        command: &SubjectCommand,
        by: &str,
        has_ended: impl Fn(StoredHolder) -> F,
    ) -> Result<SubjectOutcome> {
        let (count, limit) = match command {
            SubjectCommand::Erase(subjects) => (subjects.len(), Receipt::MAX_PEOPLE),
            SubjectCommand::DeclareLost(ids) => (ids.len(), Receipt::MAX_PEOPLE),
            SubjectCommand::CheckReplay(markers) | SubjectCommand::Replay(markers) => {
                (markers.len(), Receipt::MAX_REPLAYED)
            }
            SubjectCommand::Export(subjects) => (subjects.len(), 1),
        };
        if count > limit {
            return Err(ControlError::Invalid(format!(
                "name at most {limit} at once"
            )));
        }
        Ok(match command {
            SubjectCommand::Erase(subjects) => {
                let (mut receipt, position) = self.erase(subjects, by).await?;
                receipt.unreached = self.unconfirmed(position, has_ended).await;
                SubjectOutcome::Erased(receipt)
            }
            SubjectCommand::CheckReplay(markers) => {
                SubjectOutcome::Doubtful(self.doubtful(markers).await?)
            }
            SubjectCommand::Replay(markers) => {
                let (deleted, position) = self.replay(markers).await?;
                sleep(REGISTER_WITHIN).await;
                let unreached = self.unconfirmed(position, has_ended).await;
                SubjectOutcome::Replayed { deleted, unreached }
            }
            SubjectCommand::DeclareLost(ids) => {
                SubjectOutcome::DeclaredLost(self.declare_lost(ids, by).await?)
            }
            SubjectCommand::Export(subjects) => {
                let found = self.secret_of(subjects).await?;
                SubjectOutcome::Exported(found.map(|(id, secret)| ExportedSecret {
                    id,
                    secret: vec![SecretState::Live(secret)],
                }))
            }
        })
    }

    async fn erase(
        &mut self,
        subjects: &[SubjectDigest],
        by: &str,
    ) -> Result<(Receipt, LogPosition)> {
        let index = self.index().await?;
        let indexes = BTreeSet::from_iter(subjects.iter().map(|it| index.of(it)));
        let indexes = Vec::from_iter(indexes);
        let live = self.store.secrets_by_index(self.key, &indexes).await?;
        let live: HashMap<_, _> = live.iter().map(|it| (it.index, it.id)).collect();
        let at = now();
        // One with no secret gets a marker too, for which `migrate` empties their old plaintext.
        let marker = |index: &_| {
            let id = live.get(index).copied();
            Ok(ErasedSecret {
                id: id.map_or_else(SecretId::random, Ok).map_err(failed)?,
                index: *index,
                at,
                existed: id.is_some(),
            })
        };
        let markers: Vec<_> = indexes.iter().map(marker).collect::<Result<_>>()?;
        // Beforehand, so that no failure can cost an erasure its receipt.
        let mut secrets = self.store.markers_by_index(self.key, &indexes).await?;
        let position = self.store.erase(self.key, &markers).await?;
        let earlier: HashSet<_> = secrets.iter().map(|it| it.id).collect();
        secrets.extend(markers.into_iter().filter(|it| !earlier.contains(&it.id)));
        secrets.sort_by_key(|it| (it.at, it.id));
        let known = secrets.iter().filter(|it| it.existed).map(|it| it.index);
        let receipt = Receipt {
            people: indexes.len(),
            unknown: indexes.len() - HashSet::<_>::from_iter(known).len(),
            ..Receipt::new(self.key, at, by, secrets.clone())
        };
        Ok((receipt, position))
    }

    /// Erases the secrets that are named, and no later one, and says how many there were. Holders drop
    /// all that they have, since a restored store may lack some of that.
    async fn replay(&mut self, markers: &[ErasedSecret]) -> Result<(usize, LogPosition)> {
        // Its ID is the store's name, which anybody could put in a receipt.
        let index_key = self.stored_index_key().await?.id;
        let mut markers = markers.to_vec();
        markers.retain(|it| it.id != index_key);
        markers.sort_by_key(|it| (it.id, it.is_declared_lost()));
        markers.dedup_by_key(|it| it.id);
        let ids: Vec<_> = markers.iter().map(|it| it.id).collect();
        let live = self.store.secrets_by_id(self.key, &ids).await?;
        // A secret that was declared lost was never erased, and a later backup may have it.
        let lost = markers.iter().filter(|it| it.is_declared_lost());
        let (lost, mut found) = (
            HashSet::<_>::from_iter(lost.map(|it| it.id)),
            HashSet::new(),
        );
        for stored in live.iter().filter(|it| lost.contains(&it.id)) {
            found.extend(self.unwrap(stored).await?.map(|_| stored.id));
        }
        markers.retain(|it| !found.contains(&it.id));
        let epoch = number(SecretId::random().map_err(failed)?.0);
        self.store.set_epoch(self.key, epoch).await?;
        // Last, so that no failure can cost it its audit event.
        let position = self.store.erase(self.key, &markers).await?;
        Ok((live.len() - found.len(), position))
    }

    /// The secrets of people whose erasure is news to the store. An erasure could not name a secret
    /// that an earlier restore had taken away, and nothing tells that from one of a person who returned.
    async fn doubtful(&self, markers: &[ErasedSecret]) -> Result<Vec<ErasedSecret>> {
        self.stored_index_key().await?;
        let ids: Vec<_> = markers.iter().map(|it| it.id).collect();
        let known = self.store.markers_by_id(self.key, &ids).await?;
        let known: HashSet<_> = known.iter().map(|it| it.id).collect();
        let news = markers.iter().filter(|it| !known.contains(&it.id));
        let times: HashMap<_, _> = news.map(|it| (it.index, it.at)).collect();
        let indexes = Vec::from_iter(times.keys().copied());
        let live = self.store.secrets_by_index(self.key, &indexes).await?;
        let named = HashSet::<_>::from_iter(ids);
        let unnamed = live.iter().filter(|it| !named.contains(&it.id));
        let doubted = unnamed.filter_map(|it| {
            Some(ErasedSecret {
                id: it.id,
                index: it.index,
                at: *times.get(&it.index)?,
                existed: true,
            })
        });
        Ok(doubted.collect())
    }

    async fn declare_lost(&mut self, ids: &[SecretId], by: &str) -> Result<Receipt> {
        let index_key = self.stored_index_key().await?;
        if ids.contains(&index_key.id) {
            return Err(ControlError::Invalid(format!(
                "{} is no person's secret, and nobody's can be found without it: import generation {}, or restore a later backup of the store",
                index_key.id, index_key.generation
            )));
        }
        for stored in self.store.secrets_by_id(self.key, ids).await? {
            if self.unwrap(&stored).await?.is_some() {
                let problem = format!(
                    "the secret {} is in the store, so it is not lost",
                    stored.id
                );
                return Err(ControlError::Invalid(problem));
            }
        }
        let marker = |&id| ErasedSecret {
            id,
            index: NOBODY,
            at: now(),
            existed: true,
        };
        let markers = Vec::from_iter(BTreeSet::from_iter(ids).into_iter().map(marker));
        self.store.erase(self.key, &markers).await?;
        Ok(Receipt::new(self.key, now(), by, markers))
    }

    /// The secrets are gone by now, so a failure must still leave a receipt and an audit event.
    async fn unconfirmed<F: Future<Output = bool>>(
        &self,
        position: LogPosition,
        has_ended: impl Fn(StoredHolder) -> F,
    ) -> Vec<HolderName> {
        let behind = self.wait_for_holders(position, has_ended).await;
        behind.unwrap_or_else(|_| vec![UNKNOWN_HOLDERS.into()])
    }

    async fn wait_for_holders<F: Future<Output = bool>>(
        &self,
        position: LogPosition,
        has_ended: impl Fn(StoredHolder) -> F,
    ) -> Result<Vec<HolderName>> {
        let (started, mut checked) = (Instant::now(), HashSet::new());
        loop {
            let mut behind = live_holders(self.store, self.key).await?;
            behind.retain(|it| !it.seen.has_reached(position));
            let is_silent =
                |it: &StoredHolder| Timestamp::now().duration_since(it.at) > SILENT_AFTER;
            let mut ended = Vec::new();
            for holder in &behind {
                // Most confirm sooner than it could be asked whether they run.
                let is_slow = is_silent(holder) || started.elapsed() > 5 * POLL;
                if is_slow && checked.insert(holder.id.clone()) && has_ended(holder.clone()).await {
                    ended.push(holder.id.clone());
                }
            }
            if !ended.is_empty() {
                self.store.remove_holders(self.key, &ended).await?;
            } else if behind.iter().all(is_silent) || started.elapsed() > CONFIRM_WITHIN {
                let names = BTreeSet::from_iter(behind.into_iter().map(|it| it.name));
                let more = names.len().checked_sub(MAX_UNREACHED).filter(|&it| it > 0);
                let more = more.map(|count| format!("and {count} more"));
                return Ok(names.into_iter().take(MAX_UNREACHED).chain(more).collect());
            }
            sleep(POLL / 2).await;
        }
    }
}

/// As exact as the stores keep it, and never earlier than it is.
fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond() + 1).unwrap_or(Timestamp::MAX)
}
