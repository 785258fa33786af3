//! The bounded queue between the traffic path and wherever events go.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{LazyLock, Mutex};

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use topicveil_api::{Control, ControlError, MAX_EVENTS_PER_REQUEST, Origin, Violation};
use topicveil_telemetry as telemetry;

use crate::{EventAggregator, Tally, lock};

/// For each connection, and for the aggregator.
const MAX_WAITING: usize = 5000;

static DROPPED: LazyLock<Counter> = LazyLock::new(|| {
    telemetry::register(
        "violations_dropped",
        "Violations whose events could not be published",
        Counter::default(),
    )
});

#[derive(Default)]
pub(super) struct Outbox {
    aggregator: Mutex<EventAggregator>,
    /// By connection, so that one unreachable cluster keeps back only its own events.
    queues: tokio::sync::Mutex<BTreeMap<String, VecDeque<Violation>>>,
}

impl Outbox {
    pub fn new() -> Self {
        // An alert on a counter needs to see it at zero first.
        LazyLock::force(&DROPPED);
        Self::default()
    }

    pub fn add(&self, origin: &Origin, base_offset: Option<i64>, tally: &Tally) {
        let mut aggregator = lock(&self.aggregator);
        if aggregator.waiting() < MAX_WAITING {
            aggregator.add(origin, base_offset, tally, Timestamp::now());
        } else {
            DROPPED.inc_by(tally.count());
        }
    }

    /// Publishes what is due or, with `everything`, all there is. What fails is kept for next time.
    pub async fn send(&self, control: &dyn Control, everything: bool) -> Result<(), ControlError> {
        let mut queues = self.queues.lock().await;
        let due = match everything {
            true => lock(&self.aggregator).drain_all(),
            false => lock(&self.aggregator).drain(Timestamp::now()),
        };
        for (connection, event) in due {
            let queue = queues.entry(connection).or_default();
            if queue.len() < MAX_WAITING {
                queue.push_back(event);
            } else {
                DROPPED.inc_by(event.count);
            }
        }
        let sends = queues
            .iter_mut()
            .map(|(connection, queue)| send_queue(control, connection, queue));
        futures::future::join_all(sends).await.into_iter().collect()
    }
}

async fn send_queue(
    control: &dyn Control,
    connection: &str,
    queue: &mut VecDeque<Violation>,
) -> Result<(), ControlError> {
    while !queue.is_empty() {
        let length = queue.len().min(MAX_EVENTS_PER_REQUEST);
        let sent = control
            .publish(connection, &queue.make_contiguous()[..length])
            .await;
        match &sent {
            Ok(()) => drop(queue.drain(..length)),
            // Sending the same again would keep back all that follow.
            Err(ControlError::Invalid(_)) => {
                DROPPED.inc_by(queue.drain(..length).map(|event| event.count).sum());
            }
            Err(_) => {}
        }
        sent?;
    }
    Ok(())
}
