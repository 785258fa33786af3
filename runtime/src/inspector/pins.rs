//! The answers that one batch has had. They stay until it is done, whatever the cache evicts.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
use topicveil_api::{ControlError, Policy};
use topicveil_engine::Lookup;

use super::request::{Answered, Found, Request};
use crate::lock;

/// For a batch that has a deadline.
pub(super) const MAX_PINS: usize = 32_768;
const MANY: usize = 128;
const MAX_UNFINISHED: usize = 8;
/// Longer than any client's pause before a retry.
const UNFINISHED_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(super) struct Pins {
    answers: HashMap<Request, Answered>,
    /// The policy's count when the keys were last checked.
    destructions: usize,
    /// The deadline has passed, so whatever is still missing is unavailable.
    pub is_late: bool,
    /// It lacks more than it may have, so no retry would get further.
    pub is_over_limit: bool,
    /// How many denials earlier batches left here. They do not count against this one.
    inherited: usize,
}

impl Pins {
    pub fn get<'a, T>(
        &'a self,
        request: impl FnOnce() -> Request,
        kind: impl FnOnce(&'a Found) -> Option<T>,
    ) -> Lookup<T> {
        let answers = Some(&self.answers).filter(|it| !it.is_empty());
        match answers
            .and_then(|it| it.get(&request()))
            .map(|it| &it.answer)
        {
            Some(Ok(Some(found))) => kind(found).map_or(Lookup::Missing, Lookup::Found),
            Some(Ok(None)) => Lookup::Unknown,
            Some(Err(_)) => Lookup::Unavailable,
            None if self.is_late => Lookup::Unavailable,
            None => Lookup::Missing,
        }
    }

    pub fn has(&self, request: &Request) -> bool {
        self.answers.contains_key(request)
    }

    pub fn failure(&self, request: &Request) -> Option<&ControlError> {
        self.answers.get(request)?.answer.as_ref().err()
    }

    /// Whether a retry that began again might fail in the same way.
    pub fn are_worth_keeping(&self) -> bool {
        self.is_late || self.answered() >= MANY
    }

    pub fn is_full(&self) -> bool {
        self.answers.len() >= MAX_PINS + self.inherited
    }

    /// For a batch that is full and lacks more. Failures take room too, but a retry is rid of them.
    pub fn stop_at_limit(&mut self) {
        self.is_late = true;
        self.is_over_limit = self.answered() >= MAX_PINS + self.inherited;
    }

    fn answered(&self) -> usize {
        self.answers.values().filter(|it| it.answer.is_ok()).count()
    }

    pub fn add(&mut self, request: Request, answered: Answered) {
        self.answers.insert(request, answered);
    }

    /// For those of `requests` that have no answer of their own.
    pub fn add_all(&mut self, requests: impl Iterator<Item = Request>, answered: &Answered) {
        for request in requests {
            self.answers
                .entry(request)
                .or_insert_with(|| answered.clone());
        }
    }

    pub fn remove(&mut self, request: &Request) {
        self.answers.remove(request);
    }

    /// Keeps only the denials that hold for the next batch too. The rest is in the cache.
    pub fn begin_batch(&mut self, arrival: Instant) {
        (self.is_late, self.is_over_limit) = (false, false);
        self.answers.retain(|_, it| it.is_unknown_since(arrival));
        self.inherited = self.answers.len();
    }

    pub fn drop_destroyed_keys(&mut self, policy: &Policy) {
        if std::mem::replace(&mut self.destructions, policy.destructions) != policy.destructions {
            self.answers
                .retain(|request, _| matches!(request, Request::Schema(..) | Request::Module(_)));
        }
    }
}

/// The pins of batches that ran out of time. A client sends such a batch again, and the driver goes
/// on from there, until the batch has all its answers or is over the limit.
#[derive(Default)]
pub(super) struct Unfinished(Mutex<VecDeque<(u64, Pins, Instant)>>);

impl Unfinished {
    pub fn keep(&self, batch: u64, pins: Pins) {
        let mut kept = lock(&self.0);
        if kept.len() == MAX_UNFINISHED {
            // The one with the least to lose.
            let least = (0..kept.len()).min_by_key(|&at| kept[at].1.answers.len());
            kept.remove(least.unwrap_or_default());
        }
        kept.push_back((batch, pins, Instant::now()));
    }

    pub fn take(&self, batch: u64, policy: &Policy) -> Option<Pins> {
        let mut kept = lock(&self.0);
        let position = kept.iter().position(|(other, ..)| *other == batch)?;
        let ((_, mut pins, _), now) = (kept.remove(position)?, Instant::now());
        (pins.is_late, pins.is_over_limit) = (false, false);
        pins.answers.retain(|_, it| match &it.answer {
            Ok(Some(Found::Generation(known))) => known.holds(policy, now),
            Ok(Some(Found::Writer(_) | Found::Pseudonyms(_))) | Err(_) => false,
            Ok(_) => true,
        });
        Some(pins)
    }

    pub fn forget_old(&self) {
        lock(&self.0).retain(|(.., since)| since.elapsed() < UNFINISHED_LIFETIME);
    }
}
