//! Asks each KMS whether what is stored still opens, and follows a rotation there.
//!
//! Every replica does it, and once more as it stops: its memory may hold all that is left of a
//! generation. A replica only ever adds a copy. The keys' own loop deletes the one that it replaces.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::sync::watch;
use topicveil_api::{AuditEvent, AuditKind};
use topicveil_backends::{StoredGeneration, Wrapping};
use topicveil_crds::KmsSpec;
use topicveil_engine::GenerationId;

use super::Controllers;
use super::keys::{KMS_UNAVAILABLE, kms_unavailable};
use crate::key_secret;
use crate::model::{Keys, NotReady};

/// After a first failure. It doubles, up to the interval.
const RETRY: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_secs(1);
const CONCURRENT_CHECKS: usize = 8;

/// Tells a generation's copies apart.
type CopyId = (GenerationId, Option<Timestamp>);

fn copy_id(stored: &StoredGeneration) -> CopyId {
    (stored.id, stored.rewrapped)
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Outcome {
    pub problem: Option<NotReady>,
    /// The last `keys rewrap` after which every copy was found current.
    pub answered: Option<String>,
}

/// By key, what its KMS last said. It is apart from the keys' own loop, which a slow KMS must not
/// hold up.
#[derive(Default)]
pub(super) struct WrappingChecks(Mutex<HashMap<String, Outcome>>);

impl WrappingChecks {
    fn outcomes(&self) -> MutexGuard<'_, HashMap<String, Outcome>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn of(&self, key: &str) -> Outcome {
        self.outcomes().get(key).cloned().unwrap_or_default()
    }

    /// Returns whether that is news.
    fn set(&self, key: &str, new: &Outcome) -> bool {
        let old = self.outcomes().insert(key.into(), new.clone());
        old.unwrap_or_default() != *new
    }

    fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        self.outcomes().retain(|key, _| is_wanted(key));
    }
}

/// What is remembered of one key between checks.
#[derive(Default)]
struct Tracked {
    copies: Vec<CopyId>,
    /// Copies that opened and were current, with the KMS's version at the time.
    current: HashMap<CopyId, String>,
    /// None if it is due now.
    next: Option<Instant>,
    turn: usize,
    failures: u32,
    request: Option<String>,
    outcome: Outcome,
}

#[derive(Clone, Copy)]
struct Round<'a> {
    keys: &'a Keys,
    interval: Duration,
    leads: bool,
    /// At a replica's start and end.
    is_forced: bool,
}

impl Controllers {
    /// Runs until `leading` is dropped, and then checks a last time.
    pub async fn check_wrappings(
        self: Arc<Self>,
        interval: Duration,
        leading: watch::Receiver<bool>,
    ) {
        let (mut tracked, mut ending) = (BTreeMap::new(), leading.clone());
        let regularly = async {
            let (mut models, mut is_first) = (self.models.clone(), true);
            loop {
                let served = models.borrow_and_update().clone();
                let round = Round {
                    keys: &served.model.keys,
                    interval,
                    leads: *leading.borrow(),
                    is_forced: std::mem::take(&mut is_first),
                };
                self.check_keys(&mut tracked, round).await;
                drop(served);
                tokio::time::sleep(super::DEBOUNCE).await;
                tokio::select! {
                    Ok(()) = models.changed() => {}
                    () = tokio::time::sleep(TICK) => {}
                }
            }
        };
        let stopping = async { while ending.changed().await.is_ok() {} };
        tokio::select! {
            () = regularly => {}
            () = stopping => {}
        }
        let served = self.models.borrow().clone();
        let round = Round {
            keys: &served.model.keys,
            interval,
            leads: false,
            is_forced: true,
        };
        self.check_keys(&mut tracked, round).await;
    }

    /// With the keys whose resource is gone, since their readers are still served.
    async fn check_keys(&self, tracked: &mut BTreeMap<String, Tracked>, round: Round<'_>) {
        let mut wrapped = BTreeMap::<&str, Vec<_>>::new();
        for stored in round.keys.stored.values() {
            if stored.kms().is_some() && stored.is_deterministic().is_some() {
                wrapped.entry(&stored.key).or_default().push(stored);
            }
        }
        tracked.retain(|key, _| wrapped.contains_key(key.as_str()));
        self.wrapping_checks.retain(|key| wrapped.contains_key(key));
        for (&key, copies) in &mut wrapped {
            copies.sort_by_key(|it| it.id);
            tracked.entry(key.into()).or_insert_with(|| Tracked {
                // What is new has just been wrapped and opened.
                next: Instant::now().checked_add(round.interval),
                ..Tracked::default()
            });
        }
        let mut checks = Vec::new();
        for ((key, tracked), copies) in tracked.iter_mut().zip(wrapped.values()) {
            checks.push(self.check_key_if_due(key, copies, tracked, round));
        }
        join_all(checks).await;
    }

    async fn check_key_if_due(
        &self,
        key: &str,
        copies: &[&StoredGeneration],
        tracked: &mut Tracked,
        round: Round<'_>,
    ) {
        let request = round.keys.rewrap_request(key).filter(|_| round.leads);
        if request.is_some() && request != tracked.request.as_deref() {
            (tracked.request, tracked.next) = (request.map(String::from), None);
            tracked.current.clear();
        }
        let ids = Vec::from_iter(copies.iter().map(|it| copy_id(it)));
        if ids != tracked.copies {
            let is_settled =
                tracked.outcome.problem.is_none() && tracked.request == tracked.outcome.answered;
            // Nothing has opened an imported copy, and exports already take it.
            let is_contested =
                round.leads && (copies.iter()).any(|it| !round.keys.outranked(&it.id).is_empty());
            let is_urgent = round.is_forced || !is_settled || is_contested;
            if is_urgent || !self.hold(copies, round.keys.kms(key)).await {
                tracked.next = None;
            }
            tracked
                .current
                .retain(|it, _| ids.binary_search(it).is_ok());
            tracked.copies = ids;
        }
        if !round.is_forced && tracked.next.is_some_and(|at| Instant::now() < at) {
            return;
        }

        let checked = self.check_copies(copies, tracked, round).await;
        let mut pause = round.interval;
        match &checked {
            Ok(()) => tracked.failures = 0,
            Err(_) => {
                pause = pause.min(RETRY * (1 << tracked.failures.min(16)));
                tracked.failures = tracked.failures.saturating_add(1);
            }
        }
        tracked.next = Instant::now().checked_add(pause);
        if checked.is_ok() && tracked.current.len() == copies.len() {
            tracked.outcome.answered = tracked.request.clone();
        }
        tracked.outcome.problem = checked.err();
        if self.wrapping_checks.set(key, &tracked.outcome) {
            if let Some(NotReady { message, .. }) = &tracked.outcome.problem {
                tracing::warn!(key, "{message}");
            }
            self.checked.notify_waiters();
        }
    }

    /// Only what is in memory can be rescued. False if some generation is not.
    async fn hold(&self, copies: &[&StoredGeneration], kms: Option<&KmsSpec>) -> bool {
        for stored in copies {
            if self.services.key_wrapper.open(stored, kms).await.is_err() {
                return false;
            }
        }
        true
    }

    /// A key may have had several KMSs, and one that is down must not hide what another says.
    async fn check_copies(
        &self,
        copies: &[&StoredGeneration],
        tracked: &mut Tracked,
        round: Round<'_>,
    ) -> Result<(), NotReady> {
        let mut by_kms: Vec<Vec<&StoredGeneration>> = Vec::new();
        for &stored in copies {
            match by_kms.iter_mut().find(|it| it[0].kms() == stored.kms()) {
                Some(alike) => alike.push(stored),
                None => by_kms.push(vec![stored]),
            }
        }
        tracked.turn = tracked.turn.wrapping_add(1);
        let mut outcome = Ok(());
        for mut alike in by_kms {
            let first = tracked.turn % alike.len();
            alike.rotate_left(first);
            outcome = outcome.and(self.check_under_one_kms(&alike, tracked, round).await);
        }
        outcome
    }

    /// While the KMS's version stays and the first copy opens, that one speaks for all that have
    /// opened before. So a check is two calls, however many generations there are.
    async fn check_under_one_kms(
        &self,
        copies: &[&StoredGeneration],
        tracked: &mut Tracked,
        round: Round<'_>,
    ) -> Result<(), NotReady> {
        let Some((&first, others)) = copies.split_first() else {
            return Ok(());
        };
        let version = self.services.key_wrapper.version(first).await;
        let version = version.map_err(kms_unavailable)?;
        let sample = self.check_copy(first, &version, round).await;
        let mut doubtful = Vec::new();
        for &stored in others {
            if sample != Ok(true) || tracked.current.get(&copy_id(stored)) != Some(&version) {
                tracked.current.remove(&copy_id(stored));
                doubtful.push(stored);
            }
        }
        let mut outcome = tracked.note(first, &version, sample);
        let check = |index: usize| self.check_copy(doubtful[index], &version, round);
        let answers = until_unavailable(doubtful.len(), check).await;
        for (stored, checked) in doubtful.iter().zip(answers) {
            outcome = outcome.and(tracked.note(stored, &version, checked));
        }
        outcome
    }

    /// True if the copy is current. Otherwise it is outdated, or has just been replaced.
    async fn check_copy(
        &self,
        stored: &StoredGeneration,
        version: &str,
        round: Round<'_>,
    ) -> Result<bool, NotReady> {
        let (key, id) = (&stored.key, stored.id);
        let (key_wrapper, others) = (&self.services.key_wrapper, round.keys.outranked(&id));
        let checked = key_wrapper.check(stored, others, version, round.leads);
        let (kind, copy) = match checked.await.map_err(kms_unavailable)? {
            Wrapping::Current => return Ok(true),
            Wrapping::Outdated => return Ok(false),
            Wrapping::Followed(copy) => (AuditKind::KeyRewrapped, copy),
            Wrapping::Rescued(copy) => (AuditKind::KeyRescued, copy),
            Wrapping::Unreadable(error) => {
                let message = StoredGeneration::unreadable_message(key, id, &error);
                return Err(NotReady::new("WrappingUnreadable", message));
            }
        };
        // Meanwhile it may have been replaced, destroyed or deleted.
        if self.models.borrow().model.keys.stored.get(&id) != Some(stored) {
            return Ok(false);
        }
        let secret = key_secret::for_copy(&copy);
        self.secrets().create(&secret).await.map_err(|error| {
            let message = format!("generation {id} is rewrapped, and cannot be stored: {error}");
            NotReady::new("Pending", message)
        })?;
        self.services
            .audit_change(AuditEvent::of_key(kind, key, Some(id)));
        Ok(false)
    }
}

/// Stops after a chunk that the KMS failed throughout, since other keys wait for the round to end.
async fn until_unavailable<F: Future<Output = Result<bool, NotReady>>>(
    count: usize,
    check: impl Fn(usize) -> F,
) -> Vec<Result<bool, NotReady>> {
    let mut answers = Vec::new();
    for start in (0..count).step_by(CONCURRENT_CHECKS) {
        let chunk = join_all((start..count.min(start + CONCURRENT_CHECKS)).map(&check)).await;
        let is_down =
            (chunk.iter()).all(|it| matches!(it, Err(it) if it.reason == KMS_UNAVAILABLE));
        answers.extend(chunk);
        if is_down {
            break;
        }
    }
    answers
}

impl Tracked {
    fn note(
        &mut self,
        stored: &StoredGeneration,
        version: &str,
        is_current: Result<bool, NotReady>,
    ) -> Result<(), NotReady> {
        match is_current {
            Ok(true) => self.current.insert(copy_id(stored), version.into()),
            _ => self.current.remove(&copy_id(stored)),
        };
        is_current.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_round_ends_once_the_kms_fails_a_whole_chunk() {
        for (reason, checked) in [(KMS_UNAVAILABLE, 16), ("WrappingUnreadable", 100)] {
            let check = |index| {
                std::future::ready(match index {
                    3 => Ok(true),
                    _ => Err(NotReady::new(reason, "")),
                })
            };
            assert_eq!(until_unavailable(100, check).await.len(), checked);
        }
    }
}
