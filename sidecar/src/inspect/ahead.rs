//! Inspects the batches of one message on several cores, ahead of the loop that deals with each.
//!
//! This never waits for a schema or a key, and decides nothing. It stops at the first batch that does
//! not simply pass, and the loop inspects whatever has no result here.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use topicveil_engine::STACK_SIZE;
use topicveil_runtime::TopicPolicy;

use super::records::Verdicts;
use super::{BatchOutcome, Inspection, Job, LARGE_SIZE, Resize, WorkerPool, run_blocking};
use crate::cluster::Cluster;
use crate::memory::{Memory, Reservation};
use crate::wire::batch::Batch;

/// For less, starting a thread costs more than it saves.
const LEAST_BYTES: usize = 128 << 10;
const MAX_TOPICS: usize = 64;
/// Findings take memory that nobody leases.
const MAX_KINDS_OF_FINDING: usize = 4096;
/// After so long the workers are given back, and those who wait for one come first.
const ROUND: Duration = Duration::from_millis(20);

/// The policies of a message's first topics, so that a batch is inspected and dealt with under the same.
#[derive(Default)]
pub struct Topics(Vec<(String, TopicPolicy)>);

impl Topics {
    /// A topic's place among them. `None` for one too many, one for which `policy` gives nothing, or one
    /// whose batches run users' code.
    pub fn place(
        &mut self,
        name: &str,
        policy: impl FnOnce() -> Option<TopicPolicy>,
    ) -> Option<usize> {
        if self.find(name).is_none() && self.0.len() < MAX_TOPICS {
            let policy = policy().filter(|it| !it.rules().has_processors())?;
            self.0.push((name.into(), policy));
        }
        self.find(name)
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|it| it.0 == name)
    }

    pub fn policy(&self, place: usize) -> &TopicPolicy {
        &self.0[place].1
    }
}

pub struct Task<'a> {
    /// Its topic's place in [`Topics`].
    pub topic: usize,
    pub batch: Batch<'a>,
    pub job: Job<'a>,
}

struct Done {
    address: usize,
    resize: Option<Resize>,
    inspection: Inspection,
    verdicts: Verdicts,
}

/// Results in the order of their message. Their memory has been spent from its reservation.
#[derive(Default)]
pub struct Ahead {
    topics: Topics,
    done: VecDeque<Done>,
    /// That of the results which have not been taken.
    pub memory: usize,
}

impl Ahead {
    pub const MAX_TASKS: usize = 1024;

    /// Whether the tasks of a message of this size are worth listing.
    pub fn may_help(workers: &WorkerPool, message_size: usize) -> bool {
        workers.workers > 1 && message_size >= LEAST_BYTES
    }

    /// `tasks` are in the order of their message. Their results may take up `most_bytes`.
    pub async fn inspect(
        workers: &WorkerPool,
        (topics, tasks): (Topics, &[Task<'_>]),
        most_bytes: usize,
        memory: &Memory,
        reservation: &mut Reservation,
    ) -> Self {
        let limit = memory.max_batch_size.min(LARGE_SIZE);
        if tasks.len() < 2 || tasks.iter().map(|it| it.batch.size()).sum::<usize>() < LEAST_BYTES {
            return Self::default();
        }
        if tasks
            .iter()
            .any(|it| it.job.is_enforced_by(topics.policy(it.topic)))
        {
            reservation.reserve(memory).await;
        }
        let run = ParallelRun {
            workers,
            topics: &topics,
            tasks,
            limit,
            most_bytes,
            next: 0.into(),
            bytes: 0.into(),
            kinds_of_finding: 0.into(),
            has_stopped: false.into(),
        };
        let mut done = Vec::new();
        while !run.has_stopped.load(Relaxed) {
            let permits = workers.idle_workers(tasks.len().saturating_sub(run.next.load(Relaxed)));
            if permits.len() < 2 {
                break;
            }
            // The permits are held until the results have a lease.
            for mut result in run_blocking(|| run.round(permits.len())) {
                match result.inspection.charge_to(reservation, memory) {
                    true => done.push(result),
                    false => run.has_stopped.store(true, Relaxed),
                }
            }
        }
        done.sort_unstable_by_key(|it| it.address);
        Self {
            memory: done.iter().map(|it| it.inspection.memory()).sum(),
            done: done.into(),
            topics,
        }
    }

    /// The one under which the topic's batches were inspected or, if none were, the current one.
    pub fn policy(&self, cluster: &Cluster, topic: &str) -> TopicPolicy {
        match self.topics.find(topic) {
            Some(place) => self.topics.policy(place).clone(),
            None => cluster.policy(topic),
        }
    }

    /// The batch's result, if there is one for this very job.
    pub fn take(&mut self, batch: Batch, job: Job) -> Option<Inspection> {
        while self
            .done
            .pop_front_if(|it| it.address < batch.address())
            .is_some()
        {}
        let done = self.done.pop_front_if(|it| it.address == batch.address())?;
        (done.resize == job.resize()).then(|| {
            self.memory -= done.inspection.memory();
            done.verdicts.publish();
            done.inspection
        })
    }
}

struct ParallelRun<'a> {
    workers: &'a WorkerPool,
    topics: &'a Topics,
    tasks: &'a [Task<'a>],
    limit: usize,
    most_bytes: usize,
    next: AtomicUsize,
    bytes: AtomicUsize,
    kinds_of_finding: AtomicUsize,
    has_stopped: AtomicBool,
}

impl ParallelRun<'_> {
    /// If a thread cannot be started, the others do its share.
    fn round(&self, threads: usize) -> Vec<Done> {
        let deadline = Instant::now() + ROUND;
        let work = || self.work(deadline);
        thread::scope(|scope| {
            let start = |_| {
                thread::Builder::new()
                    .stack_size(STACK_SIZE)
                    .spawn_scoped(scope, work)
            };
            let others: Vec<_> = (1..threads).flat_map(start).collect();
            let mut done = work();
            done.extend(others.into_iter().flat_map(|it| it.join()).flatten());
            done
        })
    }

    fn work(&self, deadline: Instant) -> Vec<Done> {
        let (mut done, mut own) = (Vec::new(), None::<(usize, TopicPolicy)>);
        while !self.has_stopped.load(Relaxed)
            && Instant::now() < deadline
            && let Some(task) = self.tasks.get(self.next.fetch_add(1, Relaxed))
        {
            own.take_if(|it| it.0 != task.topic);
            let copy = || (task.topic, self.topics.policy(task.topic).clone());
            let result = self.inspect(&mut own.get_or_insert_with(copy).1, task);
            if !result
                .as_ref()
                .is_some_and(|it| self.leaves_room(&it.inspection))
            {
                self.has_stopped.store(true, Relaxed);
            }
            done.extend(result);
        }
        done
    }

    fn inspect(&self, policy: &mut TopicPolicy, &Task { batch, job, .. }: &Task) -> Option<Done> {
        if batch.size() > self.limit {
            return None;
        }
        let inspected = policy.run_without_lookups(|policy, needs| {
            self.workers
                .scratches
                .with(|it| it.inspect(policy, needs, (batch, job), self.limit, None))
        });
        let (inspection, verdicts) = inspected?.ok()?;
        let passes = matches!(
            inspection.outcome,
            BatchOutcome::Unchanged | BatchOutcome::Rewritten(_)
        );
        passes.then_some(Done {
            address: batch.address(),
            resize: job.resize(),
            inspection,
            verdicts: verdicts?,
        })
    }

    fn leaves_room(&self, inspection: &Inspection) -> bool {
        let add = |total: &AtomicUsize, more| total.fetch_add(more, Relaxed) + more;
        add(&self.bytes, inspection.memory()) <= self.most_bytes
            && add(&self.kinds_of_finding, inspection.tally.kinds()) <= MAX_KINDS_OF_FINDING
    }
}
