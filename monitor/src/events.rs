//! The findings that no checkpoint has taken yet.

use topicveil_api::{Origin, Violation};
use topicveil_runtime::{EventAggregator, Tally};

/// Bounds the memory of a tally, where every record has findings of its own.
const MAX_KINDS: usize = 256;

/// Consecutive records of one partition are tallied together, which costs far less than to fold each.
#[derive(Default)]
pub(crate) struct PendingEvents {
    aggregator: EventAggregator,
    origin: Origin,
    /// By offset.
    tally: Tally,
}

impl PendingEvents {
    /// Where to add the findings of a record. A monitor's origins differ only in topic and partition.
    pub fn tally(&mut self, origin: &Origin) -> &mut Tally {
        if (origin.partition, &origin.topic) != (self.origin.partition, &self.origin.topic) {
            self.fold();
            self.origin = origin.clone();
        } else if self.tally.kinds() >= MAX_KINDS {
            self.fold();
        }
        &mut self.tally
    }

    /// Gives the findings so far their time, and counts them in the metrics.
    pub fn fold(&mut self) {
        if !self.tally.is_empty() {
            let now = jiff::Timestamp::now();
            self.aggregator.add(&self.origin, Some(0), &self.tally, now);
            self.tally.clear();
        }
    }

    pub fn take(&mut self) -> Vec<Violation> {
        self.fold();
        let events = self.aggregator.drain_all().into_iter();
        events.map(|(_, event)| event).collect()
    }
}
