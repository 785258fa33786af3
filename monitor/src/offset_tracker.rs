mod assignment;
mod progress;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub(crate) use self::assignment::Assignment;
pub(crate) use self::progress::{Commit, Progress};
use crate::client::{Offsets, Partition, offsets_in};
use crate::context::GroupConsumer;
use crate::events::PendingEvents;
use crate::holds::{Holds, Task};
use crate::sink::Sink;

/// How long events may go unacknowledged before reading stops.
const BACKLOG_LIMIT: Duration = Duration::from_secs(10);
/// How long a rebalance or an exit waits for each acknowledgement.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

type Commits = BTreeMap<Partition, Progress>;

/// Ties offsets to events. A checkpoint takes the events so far together with the consumer's
/// position, which is committed once those events are acknowledged. One is in flight at a time.
pub(crate) struct OffsetTracker {
    pub events: PendingEvents,
    pub holds: Holds,
    pub assignment: Assignment,
    /// The first offsets of records that were polled and wait for a lookup. A rebalance empties it,
    /// and those records must then be dropped.
    pub waiting: Offsets,
    sink: Arc<Sink>,
    runtime: Handle,
    in_flight: Option<Checkpoint>,
    committed: Commits,
    is_closed: bool,
}

struct Checkpoint {
    offsets: Commits,
    made: Instant,
    acknowledged: oneshot::Receiver<()>,
    _publishing: Task,
}

impl OffsetTracker {
    pub fn new(sink: Sink, runtime: Handle) -> Self {
        Self {
            events: PendingEvents::default(),
            holds: Holds::default(),
            assignment: Assignment::default(),
            waiting: Offsets::new(),
            sink: Arc::new(sink),
            runtime,
            in_flight: None,
            committed: Commits::new(),
            is_closed: false,
        }
    }

    pub fn is_backed_up(&self) -> bool {
        self.in_flight
            .as_ref()
            .is_some_and(|checkpoint| checkpoint.made.elapsed() > BACKLOG_LIMIT)
    }

    /// Commits the checkpoint in flight, if it has been acknowledged.
    pub fn advance(&mut self, consumer: &GroupConsumer) -> KafkaResult<()> {
        match self
            .in_flight
            .take_if(|checkpoint| checkpoint.acknowledged.try_recv().is_ok())
        {
            Some(checkpoint) => self.commit(consumer, checkpoint.offsets, CommitMode::Async),
            None => Ok(()),
        }
    }

    /// Makes a checkpoint, unless one is in flight. Every record polled must be inspected, held or waiting.
    pub fn checkpoint(&mut self, consumer: &GroupConsumer) -> KafkaResult<()> {
        if self.in_flight.is_some() {
            return Ok(());
        }
        // The position, unlike the last record's offset, is past transaction markers.
        let mut offsets = offsets_in(&consumer.position()?);
        offsets.extend(self.waiting.clone());
        offsets.extend(self.holds.offsets());
        let offsets = self.assignment.advance_to(&offsets);
        let events = self.events.take();
        let (acknowledge, acknowledged) = oneshot::channel();
        let sink = self.sink.clone();
        let _publishing = Task(self.runtime.spawn(async move {
            sink.deliver(&events).await;
            let _ = acknowledge.send(());
        }));
        self.in_flight = Some(Checkpoint {
            offsets,
            made: Instant::now(),
            acknowledged,
            _publishing,
        });
        Ok(())
    }

    /// Before the partitions go: commits what it can, so that their next owner repeats little.
    pub fn hand_over(&mut self, consumer: &GroupConsumer) {
        if self.is_closed {
            return;
        }
        if let Err(error) = self.settle(consumer) {
            tracing::warn!(%error, "offsets were not committed: some events may be repeated");
        }
        self.waiting.clear();
        self.assignment = Assignment::default();
        if let Some(checkpoint) = &mut self.in_flight {
            checkpoint.offsets.clear();
        }
        self.forget_commits();
        if let Err(error) = self.holds.release_all(consumer) {
            tracing::warn!(%error, "cannot resume partitions");
        }
    }

    /// A consumer that is being dropped discards records, so its position stops meaning anything.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn forget_commits(&mut self) {
        self.committed.clear();
    }

    fn settle(&mut self, consumer: &GroupConsumer) -> KafkaResult<()> {
        let Some(mut offsets) = self.wait() else {
            return Ok(());
        };
        self.checkpoint(consumer)?;
        offsets.extend(self.wait().unwrap_or_default());
        if consumer.assignment_lost() {
            return Ok(());
        }
        // Earlier commits were asynchronous, and may yet fail.
        self.forget_commits();
        self.commit(consumer, offsets, CommitMode::Sync)
    }

    /// The offsets of the checkpoint in flight once it is acknowledged, or None if that takes too long.
    fn wait(&mut self) -> Option<Commits> {
        let Some(checkpoint) = &mut self.in_flight else {
            return Some(Commits::new());
        };
        let bounded =
            async { tokio::time::timeout(HANDOVER_TIMEOUT, &mut checkpoint.acknowledged).await };
        self.runtime.block_on(bounded).ok()?.ok()?;
        self.in_flight.take().map(|checkpoint| checkpoint.offsets)
    }

    fn commit(
        &mut self,
        consumer: &GroupConsumer,
        mut offsets: Commits,
        mode: CommitMode,
    ) -> KafkaResult<()> {
        offsets.retain(|partition, offset| self.committed.get(partition) != Some(offset));
        if !offsets.is_empty() {
            let mut list = TopicPartitionList::new();
            for (partition, progress) in &offsets {
                progress.add_to(&mut list, partition)?;
            }
            consumer.commit(&list, mode)?;
            self.committed.extend(offsets);
        }
        Ok(())
    }
}
