mod compaction;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use topicveil_api::{Connection, Credentials};
use topicveil_backends::KafkaPublisher;
use topicveil_engine::Need;

use crate::MonitorError;
use crate::client::{Backlog, Partition, consumer_config};
use crate::context::{GroupConsumer, GroupContext};
use crate::discovery;
use crate::holds::Until;
use crate::inspect::RecordInspector;
use crate::offset_tracker::OffsetTracker;
use crate::sink::Sink;
use crate::supervisor::Supervisor;
use crate::topics::Subscriber;

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// Records that are at hand are read so many at a time, between looks at the clock and at commits.
const RUN_LENGTH: usize = 256;
/// Events are folded by the second, so a checkpoint cannot usefully come sooner.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// The least time between two attempts to move the consumer to its partitions' offsets.
const PLACING_INTERVAL: Duration = Duration::from_millis(50);

/// How to reach Kafka. librdkafka takes it once, so a change means a new session.
#[derive(Clone, PartialEq)]
pub(crate) struct ClientSettings {
    pub connection: Arc<Connection>,
    pub credentials: Credentials,
}

/// One consumer's time in the group.
pub(crate) struct Session<'a> {
    supervisor: &'a Supervisor,
    settings: ClientSettings,
    consumer: GroupConsumer,
}

impl<'a> Session<'a> {
    pub fn open(
        supervisor: &'a Supervisor,
        settings: ClientSettings,
    ) -> Result<Self, MonitorError> {
        let ClientSettings {
            connection,
            credentials,
        } = &settings;
        let sink = match supervisor.options.spec.violations_topic.clone() {
            Some(name) => {
                let publisher = KafkaPublisher::new(connection, credentials);
                Sink::Topic {
                    publisher: publisher.map_err(MonitorError::Publisher)?,
                    name,
                }
            }
            None => Sink::Log,
        };
        let tracker = OffsetTracker::new(sink, supervisor.runtime.clone());
        let (mut config, kafka) = consumer_config(connection, credentials)
            .map_err(|error| MonitorError::Client(error.to_string()))?;
        let consumer = config
            .set("group.id", &supervisor.options.group)
            .set("client.id", "topicveil-monitor")
            // Eager, as the tracker assumes: a rebalance takes every partition away first.
            .set("partition.assignment.strategy", "roundrobin")
            .set("session.timeout.ms", "10000")
            .set("heartbeat.interval.ms", "1000")
            .create_with_context(GroupContext::new(kafka, tracker, supervisor.start.clone()))
            .map_err(MonitorError::client)?;
        Ok(Self {
            supervisor,
            settings,
            consumer,
        })
    }

    /// Reads until the monitor is stopped, its settings change or the consumer fails.
    pub fn run(self) -> Result<(), MonitorError> {
        let is_connected = AtomicBool::new(false);
        let subscriber = Subscriber {
            consumer: &self.consumer,
            inspector: &self.supervisor.inspector,
            options: &self.supervisor.options,
            is_connected: &is_connected,
        };
        std::thread::scope(|scope| {
            let (_alive, session) = std::sync::mpsc::channel();
            scope.spawn(|| subscriber.follow(session));
            let (_compacting, session) = std::sync::mpsc::channel();
            scope.spawn(|| self.follow_compaction(session));
            let (_discovering, session) = std::sync::mpsc::channel();
            if self.supervisor.options.spec.discover {
                let watch = || discovery::watch(self.supervisor, &self.settings, session);
                std::thread::Builder::new()
                    .stack_size(topicveil_engine::STACK_SIZE)
                    .spawn_scoped(scope, watch)
                    .map_err(MonitorError::Thread)?;
            }
            self.read(&is_connected).map_err(MonitorError::Consumer)?;
            self.consumer.context().tracker().hand_over(&self.consumer);
            Ok(())
        })
    }

    fn read(&self, is_connected: &AtomicBool) -> KafkaResult<()> {
        let Supervisor {
            inspector,
            options,
            runtime,
            ready,
            ..
        } = self.supervisor;
        let mut records = RecordInspector::new(inspector, options, runtime);
        let mut policies = inspector.policies();
        let (mut next_cut, mut next_placing) = (Instant::now(), Instant::now());
        while !self.supervisor.is_stopping() {
            self.read_run(&mut records)?;
            let mut tracker = self.tracker();
            tracker.events.fold();
            tracker.advance(&self.consumer)?;
            if policies.has_changed().unwrap_or(false) {
                policies.mark_unchanged();
                records.refresh();
                tracker.assignment.review(&mut |it| records.digest(it));
            }
            if tracker.assignment.has_unplaced() && Instant::now() >= next_placing {
                // While Kafka is slow to answer, the other partitions get half of the time.
                let began = Instant::now();
                self.place(&mut tracker, &mut records);
                next_placing = Instant::now() + began.elapsed().max(PLACING_INTERVAL);
            }
            if Instant::now() < next_cut {
                continue;
            }
            next_cut = Instant::now() + CHECKPOINT_INTERVAL;
            let is_published = !tracker.is_backed_up();
            tracker.checkpoint(&self.consumer)?;
            tracker.holds.release(&self.consumer, is_published)?;
            records.refresh();
            let is_flowing = is_published && tracker.holds.is_empty();
            ready.send_replace(is_flowing && is_connected.load(Ordering::Relaxed));
            if self.supervisor.has_other_settings(&self.settings) {
                tracing::info!("the connection or the credentials have changed; reconnecting");
                break;
            }
        }
        Ok(())
    }

    fn place(&self, tracker: &mut OffsetTracker, records: &mut RecordInspector) {
        let (holds, start_from) = (&mut tracker.holds, self.supervisor.options.spec.start_from);
        let rules = &mut |topic: &str| records.digest(topic);
        if let Err(error) = (tracker.assignment).place(&self.consumer, holds, start_from, rules) {
            tracing::warn!(%error, "cannot find where to read from; trying again");
        }
    }

    fn read_run(&self, records: &mut RecordInspector) -> KafkaResult<()> {
        let (mut timeout, is_backed_up) = (POLL_TIMEOUT, self.tracker().is_backed_up());
        for _ in 0..RUN_LENGTH {
            let polled = self.consumer.poll(std::mem::take(&mut timeout));
            if records.is_outdated() {
                records.refresh();
            }
            let Some(message) = self.message_in(polled)? else {
                break;
            };
            if is_backed_up {
                let (partition, offset) = (partition_of(&message), message.offset());
                return (self.tracker().holds).hold(
                    &self.consumer,
                    partition,
                    offset,
                    Until::Published,
                );
            }
            if !self.take(message, records)? || self.supervisor.is_stopping() {
                break;
            }
        }
        Ok(())
    }

    fn tracker(&self) -> MutexGuard<'_, OffsetTracker> {
        self.consumer.context().tracker()
    }

    /// False if the record had to wait, which may have taken long.
    fn take(&self, message: BorrowedMessage, records: &mut RecordInspector) -> KafkaResult<bool> {
        let mut tracker = self.tracker();
        let Err(need) = records.inspect(&message, &mut tracker) else {
            return Ok(true);
        };
        drop(tracker);
        let backlog = self.gather(message, need, records)?;
        records.look_up(&backlog.messages);

        let (mut tracker, mut held) = (self.tracker(), HashSet::new());
        for message in &backlog.messages {
            let partition = partition_of(message);
            if !held.contains(&partition)
                && let Err(need) = records.inspect(message, &mut tracker)
            {
                let until = Until::LookedUp(records.wait_for(message.topic(), need));
                held.insert(partition.clone());
                tracker
                    .holds
                    .hold(&self.consumer, partition, message.offset(), until)?;
            }
        }
        tracker.waiting.clear();
        records.refresh();
        Ok(false)
    }

    /// A record that lacks something, and those that have come after it, so that they share lookups.
    fn gather<'m>(
        &'m self,
        first: BorrowedMessage<'m>,
        need: Need,
        records: &mut RecordInspector,
    ) -> KafkaResult<Backlog<'m>> {
        let (mut backlog, mut next) = (Backlog::default(), Some((first, Some(need))));
        while let Some((message, need)) = next {
            let (partition, offset) = (partition_of(&message), message.offset());
            self.tracker().waiting.entry(partition).or_insert(offset);
            backlog.push(message, need);
            if backlog.is_full() {
                break;
            }
            let polled = self.message_in(self.consumer.poll(Duration::ZERO))?;
            if self.tracker().waiting.is_empty() {
                // The partitions were handed over, and their next owner reads these again.
                backlog = Backlog::default();
            }
            next = polled.map(|message| {
                let need = records.need_of(&message);
                (message, need)
            });
        }
        Ok(backlog)
    }

    fn message_in<'m>(
        &self,
        polled: Option<KafkaResult<BorrowedMessage<'m>>>,
    ) -> KafkaResult<Option<BorrowedMessage<'m>>> {
        use RDKafkaErrorCode::{BadCompression, BadMessage, NotImplemented};
        match polled {
            Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) => Err(fatal),
            Some(Err(KafkaError::MessageConsumption(
                BadCompression | BadMessage | NotImplemented,
            ))) => {
                self.tracker().assignment.note_undecoded_batch();
                Ok(None)
            }
            // The context has logged any other error, and librdkafka tries again.
            other => Ok(other.and_then(Result::ok)),
        }
    }
}

fn partition_of(message: &BorrowedMessage) -> Partition {
    (message.topic().to_owned(), message.partition())
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.supervisor.ready.send_replace(false);
        self.supervisor.inspector.report_findings(None);
        self.consumer.context().tracker().close();
    }
}
