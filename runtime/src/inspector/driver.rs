//! The batch driver, which every data path calls.
//!
//! It runs a batch, looks up together all that the run lacked, pins the answers, and runs the batch
//! again. Each run has the keys as they then are. Past the deadline, what is still missing counts as
//! unavailable for one last run: rules that only report go on, and the others stop the batch.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};
use topicveil_api::{ControlError, Warning};
use topicveil_engine::{Lookup, Need, Resources, SecretRef};
use topicveil_rules::{Direction, Part};

use super::WRITER_KEY_UNAVAILABLE;
use super::numbers::{Prefix, SAMPLE};
use super::pins::{MAX_PINS, Pins};
use super::request::Request;
use super::topic::TopicPolicy;
use super::unread::Uninspected;
use crate::lock;

/// Half of the process's limit, so that no batch takes all of it.
const PARALLEL_LOOKUPS: usize = 128;

/// Records that are run through the rules together.
pub trait Batch {
    type Output;

    /// Runs every record, and shows each result to `needs`. If one lacked something the output is
    /// dropped and this is called again, so it must count and report nothing that it will run again.
    fn run(
        &mut self,
        topic: &TopicPolicy,
        needs: &mut Needs,
    ) -> impl Future<Output = Self::Output> + Send;
}

/// Whether a run lacked anything.
#[derive(Default)]
pub struct Needs {
    first: Option<Need>,
}

impl Needs {
    /// `None` if the record must wait. The run goes on, to find what the other records lack.
    pub fn check<T>(&mut self, result: Result<T, Need>) -> Option<T> {
        result
            .map_err(|need| {
                self.first.get_or_insert(need);
            })
            .ok()
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

#[derive(Clone, Copy)]
pub struct BatchOptions {
    /// Any time after all its records came. Batches of one topic that share it share lookups.
    pub arrival: Instant,
    pub deadline: Option<Instant>,
    /// A checksum by which to know the batch again, if it is sent again after its deadline.
    pub fingerprint: Option<u64>,
}

impl BatchOptions {
    /// For records that are at hand, and that can wait for every lookup.
    pub fn without_deadline() -> Self {
        Self {
            arrival: Instant::now(),
            deadline: None,
            fingerprint: None,
        }
    }
}

/// What the first record that could not be run lacks.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Lack {
    pub need: Need,
    pub cause: ControlError,
    /// For [`TopicPolicy::fallback`]. `TooLarge` is final: see [`Self::MAX_PER_BATCH`].
    pub why: Uninspected,
}

impl Lack {
    /// How many schemas and keys are looked up for a batch that has a deadline.
    pub const MAX_PER_BATCH: usize = MAX_PINS;
}

/// What becomes of a batch that was not inspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// It goes on as it is, and must be counted as unread.
    Pass,
    /// It is refused to its writer, or kept from its reader.
    Block,
    /// Its client gets an error that it retries.
    Retry,
}

impl TopicPolicy {
    pub async fn drive<B: Batch>(
        &mut self,
        batch: &mut B,
        options: BatchOptions,
    ) -> Result<B::Output, Lack> {
        self.begin(options);
        loop {
            let mut needs = Needs::default();
            let need = match (batch.run(self, &mut needs).await, needs.first) {
                (output, None) => return Ok(output),
                (_, Some(need)) => need,
            };
            self.supply(need, options).await?;
        }
    }

    /// [`Self::drive`] for a thread that may block. `run` may count a record that lacked nothing,
    /// if it leaves that record out of later runs.
    pub fn drive_blocking<T>(
        &mut self,
        runtime: &Handle,
        options: BatchOptions,
        mut run: impl FnMut(&TopicPolicy, &mut Needs) -> T,
    ) -> Result<T, Lack> {
        self.begin(options);
        loop {
            let mut needs = Needs::default();
            let need = match (run(self, &mut needs), needs.first) {
                (output, None) => return Ok(output),
                (_, Some(need)) => need,
            };
            runtime.block_on(self.supply(need, options))?;
        }
    }

    /// The first run of [`Self::drive`] alone, which never waits. `None` if a record lacked something.
    pub fn run_without_lookups<T>(
        &mut self,
        run: impl FnOnce(&TopicPolicy, &mut Needs) -> T,
    ) -> Option<T> {
        self.begin(BatchOptions::without_deadline());
        let mut needs = Needs::default();
        Some(run(self, &mut needs)).filter(|_| needs.is_empty())
    }

    /// What an enforcing rule covers never passes uninspected, and state is never skipped.
    pub fn fallback(&self, direction: Direction, why: Uninspected) -> Fallback {
        let is_outage = why == Uninspected::OutOfReach;
        let fails_closed = match direction {
            Direction::Produce => self.enforces_produce(),
            Direction::Fetch if self.is_streams_state() => return Fallback::Retry,
            Direction::Fetch if is_outage => self.enforces_fetch(),
            // Ciphertext must not reach a reader that expects it opened, only for its size.
            Direction::Fetch if why == Uninspected::TooLarge && self.enforces_produce() => {
                self.enforces_fetch()
            }
            Direction::Fetch => self.filters_fetch(),
        };
        match fails_closed {
            true if is_outage => Fallback::Retry,
            true => Fallback::Block,
            false => Fallback::Pass,
        }
    }

    fn begin(&mut self, options: BatchOptions) {
        let resumed = self.identity(options).and_then(|batch| {
            let policy = &self.inspector.rules.load().policy;
            self.inspector.unfinished.take(batch, policy)
        });
        match resumed {
            Some(pins) => self.pins = pins,
            None => self.pins.begin_batch(options.arrival),
        }
        self.misses.take();
        self.people_misses.take();
        self.people_pins = Default::default();
        self.refresh();
    }

    pub(super) fn identity(&self, options: BatchOptions) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (options.fingerprint?, &self.connection, &self.name).hash(&mut hasher);
        Some(hasher.finish())
    }

    /// Takes the schemas and keys as they now are.
    fn refresh(&mut self) {
        let policy = &self.inspector.rules.load().policy;
        self.pins.drop_destroyed_keys(policy);
        let cache = self.inspector.cache();
        if !Arc::ptr_eq(&cache, &self.cache) {
            self.subjects.read(&cache);
            self.cache = cache;
        }
    }

    /// Looks up what the last run lacked, or says why another run would not help.
    async fn supply(&mut self, need: Need, options: BatchOptions) -> Result<(), Lack> {
        let mut misses = self.misses.take();
        misses.retain(|request, _| !self.pins.has(request));
        let people = self.people_misses.take();
        if (misses.is_empty() && people.is_empty()) || self.pins.is_late {
            let (why, cause) = self.cause(&need);
            self.note_lack(&need);
            if let Some(batch) = self
                .identity(options)
                .filter(|_| self.pins.are_worth_keeping())
            {
                let pins = std::mem::take(&mut self.pins);
                self.inspector.unfinished.keep(batch, pins);
            }
            return Err(Lack { need, cause, why });
        }
        self.refresh();
        misses.retain(|request, _| self.lacks(request));
        if options.deadline.is_some() && self.pins.is_full() && !misses.is_empty() {
            self.pins.stop_at_limit();
            return Ok(());
        }
        let people = self.ask_for_people(people);
        let looking = async {
            self.look_up(misses, options.arrival).await;
            self.pin_people(people.await);
        };
        match options.deadline {
            Some(deadline) => {
                let is_late = timeout_at(deadline, looking).await.is_err();
                self.pins.is_late = is_late;
            }
            None => looking.await,
        }
        self.refresh();
        Ok(())
    }

    async fn look_up(&mut self, misses: HashMap<Request, Option<Prefix>>, arrival: Instant) {
        let (asked, put_off) = sample(misses);
        let ask = |(request, prefix): Miss| {
            let inspector = self.inspector.clone();
            async move {
                let answered = inspector.look_up(&request, arrival).await;
                (request, prefix, answered)
            }
        };
        let asking: Vec<_> = asked.iter().cloned().map(ask).collect();
        let mut answers = futures::stream::iter(asking).buffer_unordered(PARALLEL_LOOKUPS);
        let (mut failures, mut put_off) = (0, put_off.into_iter());
        while let Some((request, prefix, answered)) = answers.next().await {
            self.pins.add(request.clone(), answered.clone());
            match (&answered.answer, &request, prefix) {
                (Ok(None), Request::Schema(scope, _), Some(prefix)) => {
                    let now = Instant::now();
                    self.inspector.change_cache(|cache| {
                        cache
                            .subject_mut(scope, now)
                            .numbers
                            .add_denied(prefix, now);
                    });
                }
                // The rest of the numbers would fare no better.
                (Err(_), _, Some(_)) => self.pins.add_all(&mut put_off, &answered),
                _ => {}
            }
            failures += usize::from(answered.answer.is_err());
            // Nor would anything else, after so many.
            if failures == PARALLEL_LOOKUPS {
                let all = asked.into_iter().map(|(request, _)| request);
                return self.pins.add_all(all, &answered);
            }
        }
    }

    /// A key to write with matters only once a record waits for it.
    fn note_lack(&self, need: &Need) {
        let (Need::WriterKey(name) | Need::PseudonymKey(name)) = need else {
            return;
        };
        let (inspector, cache) = (&self.inspector, self.inspector.cache());
        if let Some(error) = self.requests(need).iter().find_map(|it| cache.failure(it))
            && !lock(&inspector.warnings).contains_key(WRITER_KEY_UNAVAILABLE)
        {
            inspector.set_warning(Warning {
                reason: WRITER_KEY_UNAVAILABLE.into(),
                message: format!("{need}: {error}"),
            });
        }
        if cache.refused_writers.contains(name) {
            inspector.change_cache(|cache| cache.refused_writers.remove(name));
        }
    }

    /// Why `need` is unavailable.
    fn cause(&self, need: &Need) -> (Uninspected, ControlError) {
        let requests = self.requests(need);
        if let Some(failure) = requests.iter().find_map(|it| self.failure(it)) {
            return (Uninspected::OutOfReach, failure.clone());
        }
        if let Some(failure) = self.people_failure(need) {
            return (Uninspected::OutOfReach, failure);
        }
        let message = match self.pins.is_late {
            _ if matches!(need, Need::Rules(_) | Need::StreamsState(_)) => need.to_string(),
            true if self.pins.is_over_limit => {
                let message = format!("one batch names more than {MAX_PINS} schemas and keys");
                return (Uninspected::TooLarge, ControlError::Invalid(message));
            }
            true => format!("timed out waiting for {need}"),
            false => format!("{need} is granted but not yet given"),
        };
        (Uninspected::OutOfReach, ControlError::Unavailable(message))
    }

    /// The lookups that `need` may stand for. People's keys are asked for apart, and
    /// none can meet some needs.
    fn requests(&self, need: &Need) -> Vec<Request> {
        match need {
            Need::Schema(id) => [Part::Value, Part::Key]
                .map(|part| self.subjects.request(part, id))
                .into(),
            Need::WriterKey(name) => vec![Request::WriterKey(name.clone())],
            Need::Generation(id) => vec![Request::Generation(*id)],
            Need::Module(sha256) => vec![Request::Module(sha256.clone())],
            Need::PseudonymKey(name) => vec![Request::PseudonymKey(name.clone())],
            Need::PseudonymMarker(name) => vec![Request::PseudonymMarker(name.clone())],
            Need::Rules(_)
            | Need::StreamsState(_)
            | Need::SubjectWriter(_)
            | Need::SubjectSecret(_) => Vec::new(),
        }
    }

    fn failure(&self, request: &Request) -> Option<&ControlError> {
        match self.pins.has(request) {
            true => self.pins.failure(request),
            false => self.cache.failure(request),
        }
    }

    /// Asks again for one thing that stopped a record, to learn whether that is worth running again.
    /// Only another policy meets a need for rules, so poll with a new `TopicPolicy` each time.
    pub async fn resolve(&mut self, need: Need) -> Result<(), ControlError> {
        if let Need::SubjectSecret(secret) = need {
            return self.resolve_secret(secret).await;
        }
        let (requests, mut misses) = (self.requests(&need), self.misses.take());
        let missed = requests.iter().find(|it| misses.contains_key(*it));
        let failed = || requests.iter().find(|it| self.failure(it).is_some());
        let Some(request) = missed.or_else(failed).or(requests.first()) else {
            return match self.is_held_for(&need) {
                true => Err(self.cause(&need).1),
                false => Ok(()),
            };
        };
        let knew_of_failure = self.failure(request).is_some();
        if self.pins.is_full() || self.pins.is_late {
            self.pins = Pins::default();
        }
        self.pins.remove(request);
        self.refresh();
        if self.lacks(request) {
            let miss = (request.clone(), misses.remove(request).flatten());
            self.look_up(HashMap::from_iter([miss]), Instant::now())
                .await;
            self.refresh();
        }
        self.note_lack(&need);
        match self.failure(request) {
            // The first time, the engine decides whether it can go on without.
            Some(failure) if knew_of_failure => Err(failure.clone()),
            _ if self.lacks(request) => Err(self.cause(&need).1),
            _ => Ok(()),
        }
    }

    async fn resolve_secret(&mut self, secret: SecretRef) -> Result<(), ControlError> {
        let options = BatchOptions::without_deadline();
        self.begin(options);
        loop {
            let need = match self.generation(&secret.generation) {
                Lookup::Missing | Lookup::Unavailable => Need::Generation(secret.generation),
                Lookup::Unknown => return Ok(()),
                Lookup::Found(_) => match self.subject_secret(&secret) {
                    Lookup::Missing | Lookup::Unavailable => Need::SubjectSecret(secret),
                    _ => return Ok(()),
                },
            };
            self.supply(need, options).await.map_err(|it| it.cause)?;
        }
    }

    /// Whether these rules still give a need that no lookup can meet.
    fn is_held_for(&self, need: &Need) -> bool {
        match need {
            Need::Rules(reason) => {
                [self.produce_hold.as_ref(), self.fetch_hold.as_ref()].contains(&Some(reason))
            }
            Need::StreamsState(_) => self.is_streams_state(),
            _ => false,
        }
    }

    /// Asks again for what once kept a fetch from being inspected.
    pub async fn is_out_of_reach(&mut self, need: &Need) -> bool {
        match need {
            // Other unusable rules would stop it too.
            Need::Rules(_) => self.fetch_hold.is_some(),
            _ => {
                let is_refused = self.resolve(need.clone()).await.is_err();
                let requests = self.requests(need);
                is_refused || requests.iter().any(|it| self.failure(it).is_some())
            }
        }
    }
}

type Miss = (Request, Option<Prefix>);

/// What to ask for now, and what to put off: of what may be numbers, a sample is enough. Keys and
/// low IDs come first, since those are likeliest to exist.
fn sample(misses: HashMap<Request, Option<Prefix>>) -> (Vec<Miss>, Vec<Request>) {
    let (mut asked, mut put_off) = (Vec::new(), Vec::new());
    let mut taken = HashMap::<_, usize>::default();
    for (request, prefix) in misses {
        if let (Request::Schema(scope, _), Some(prefix)) = (&request, prefix) {
            let count = taken
                .entry((scope.clone(), prefix.magnitude()))
                .or_default();
            *count += 1;
            if *count > SAMPLE {
                put_off.push(request);
                continue;
            }
        }
        asked.push((request, prefix));
    }
    asked.sort_by_key(|(request, _)| match request {
        Request::Schema(_, id) => (true, Prefix::of_id(id)),
        _ => (false, None),
    });
    (asked, put_off)
}
