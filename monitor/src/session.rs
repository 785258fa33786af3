use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use topicveil_api::{Connection, Credentials};
use topicveil_backends::{KafkaContext, KafkaPublisher};
use topicveil_engine::Need;

use crate::MonitorError;
use crate::client::{Backlog, Partition, consumer_config};
use crate::context::{GroupConsumer, GroupContext};
use crate::discovery;
use crate::holds::Until;
use crate::inspect::Inspection;
use crate::ledger::Ledger;
use crate::sink::Sink;
use crate::supervisor::Supervisor;
use crate::topics::Subscriber;

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// Events are folded by the second, so a cut cannot usefully come sooner.
const CUT_INTERVAL: Duration = Duration::from_secs(1);

/// How to reach Kafka. librdkafka takes it once, so a change means a new session.
#[derive(Clone, PartialEq)]
pub(crate) struct Access {
    pub connection: Arc<Connection>,
    pub credentials: Credentials,
}

/// One consumer's time in the group.
pub(crate) struct Session<'a> {
    supervisor: &'a Supervisor,
    access: Access,
    consumer: GroupConsumer,
}

impl<'a> Session<'a> {
    pub fn open(supervisor: &'a Supervisor, access: Access) -> Result<Self, MonitorError> {
        let Access {
            connection,
            credentials,
        } = &access;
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
        let ledger = Ledger::new(sink, supervisor.runtime.clone());
        let kafka = KafkaContext::new(credentials);
        let consumer = consumer_config(connection, credentials)
            .set("group.id", &supervisor.options.group)
            .set("client.id", "topicveil-monitor")
            // Eager, as the ledger assumes: a rebalance takes every partition away first.
            .set("partition.assignment.strategy", "roundrobin")
            .set("session.timeout.ms", "10000")
            .set("heartbeat.interval.ms", "1000")
            .create_with_context(GroupContext::new(kafka, ledger, supervisor.start.clone()))
            .map_err(MonitorError::client)?;
        Ok(Self {
            supervisor,
            access,
            consumer,
        })
    }

    /// Reads until the monitor is stopped, its access changes or the consumer fails.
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
            let (_discovering, session) = std::sync::mpsc::channel();
            if self.supervisor.options.spec.discover {
                scope.spawn(|| discovery::watch(self.supervisor, &self.access, session));
            }
            self.read(&is_connected).map_err(MonitorError::Consumer)?;
            self.consumer.context().ledger().hand_over(&self.consumer);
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
        let mut inspection = Inspection::new(inspector, options, runtime);
        let mut policies = inspector.policies();
        let mut next_cut = Instant::now();
        while !self.supervisor.is_stopping() {
            let polled = self.consumer.poll(POLL_TIMEOUT);
            if policies.has_changed().unwrap_or(false) {
                policies.mark_unchanged();
                inspection.refresh();
            }
            if let Some(message) = message_in(polled)? {
                self.take(message, &mut inspection)?;
            }
            let mut ledger = self.ledger();
            ledger.advance(&self.consumer)?;
            if Instant::now() < next_cut {
                continue;
            }
            next_cut = Instant::now() + CUT_INTERVAL;
            let is_published = !ledger.is_backed_up();
            ledger.cut(&self.consumer)?;
            ledger.holds.release(&self.consumer, is_published)?;
            inspection.refresh();
            let is_flowing = is_published && ledger.holds.is_empty();
            ready.send_replace(is_flowing && is_connected.load(Ordering::Relaxed));
            if self.supervisor.has_other_access(&self.access) {
                tracing::info!("the connection or the credentials have changed; reconnecting");
                break;
            }
        }
        Ok(())
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.consumer.context().ledger()
    }

    fn take(&self, message: BorrowedMessage, inspection: &mut Inspection) -> KafkaResult<()> {
        let mut ledger = self.ledger();
        if ledger.is_backed_up() {
            let (partition, offset) = (partition_of(&message), message.offset());
            return ledger
                .holds
                .hold(&self.consumer, partition, offset, Until::Published);
        }
        let Err(need) = inspection.inspect(&message, &mut ledger.events) else {
            return Ok(());
        };
        drop(ledger);
        let backlog = self.gather(message, need, inspection)?;
        inspection.look_up(&backlog.messages);

        let (mut ledger, mut held) = (self.ledger(), HashSet::new());
        for message in &backlog.messages {
            let partition = partition_of(message);
            if !held.contains(&partition)
                && let Err(need) = inspection.inspect(message, &mut ledger.events)
            {
                let until = Until::Fetched(inspection.wait_for(message.topic(), need));
                held.insert(partition.clone());
                ledger
                    .holds
                    .hold(&self.consumer, partition, message.offset(), until)?;
            }
        }
        ledger.waiting.clear();
        inspection.refresh();
        Ok(())
    }

    /// A record that lacks something, and those that have come after it, so that they share lookups.
    fn gather<'m>(
        &'m self,
        first: BorrowedMessage<'m>,
        need: Need,
        inspection: &mut Inspection,
    ) -> KafkaResult<Backlog<'m>> {
        let (mut backlog, mut next) = (Backlog::default(), Some((first, Some(need))));
        while let Some((message, need)) = next {
            let (partition, offset) = (partition_of(&message), message.offset());
            self.ledger().waiting.entry(partition).or_insert(offset);
            backlog.push(message, need);
            if backlog.is_full() {
                break;
            }
            let polled = message_in(self.consumer.poll(Duration::ZERO))?;
            if self.ledger().waiting.is_empty() {
                // The partitions were handed over, and their next owner reads these again.
                backlog = Backlog::default();
            }
            next = polled.map(|message| {
                let need = inspection.need_of(&message);
                (message, need)
            });
        }
        Ok(backlog)
    }
}

fn message_in(
    polled: Option<KafkaResult<BorrowedMessage<'_>>>,
) -> KafkaResult<Option<BorrowedMessage<'_>>> {
    match polled {
        Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) => Err(fatal),
        // The context has logged any other error, and librdkafka tries again.
        other => Ok(other.and_then(Result::ok)),
    }
}

fn partition_of(message: &BorrowedMessage) -> Partition {
    (message.topic().to_owned(), message.partition())
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.supervisor.ready.send_replace(false);
        self.consumer.context().ledger().close();
    }
}
