//! Which records a topic still holds.

use std::ops::ControlFlow;

use tokio::runtime::Handle;

use super::sample::newest;
use super::{Sample, SampleError, Sampler};
use crate::client::Partition;
use crate::session::ClientSettings;

impl Sample {
    /// The newest `limit` of these records, evenly from the partitions.
    pub fn newest(&self, limit: u64) -> Self {
        Self {
            topic: self.topic.clone(),
            ranges: newest(self.ranges.clone().into_iter().collect(), limit),
        }
    }

    /// Those of these offsets that come before a sample of the newest.
    pub(super) fn before(&self, newest: &Self) -> Self {
        let older = self.ranges.iter().map(|(&partition, range)| {
            let end = (newest.ranges.get(&partition)).map_or(range.end, |it| it.start);
            (partition, range.start..end)
        });
        Self {
            topic: self.topic.clone(),
            ranges: older.collect(),
        }
    }

    pub(super) fn holds(&self, partition: i32, offset: i64) -> bool {
        // A partition that was not listed may hold anything.
        (self.ranges.get(&partition)).is_none_or(|range| range.contains(&offset))
    }

    /// Whether every one of these offsets is in `other` too.
    pub(super) fn is_within(&self, other: &Self) -> bool {
        let mut filled = self.ranges.iter().filter(|(_, range)| !range.is_empty());
        filled.all(|(partition, range)| {
            (other.ranges.get(partition))
                .is_some_and(|it| it.start <= range.start && range.end <= it.end)
        })
    }

    /// Takes in the offsets of an earlier sample, where no gap lies between the two.
    pub(super) fn extend_back(&mut self, earlier: &Self) {
        for (partition, range) in &mut self.ranges {
            if let Some(before) = earlier.ranges.get(partition)
                && (range.start..=range.end).contains(&before.end)
            {
                range.start = range.start.min(before.start);
            }
        }
    }
}

impl Sampler {
    pub(crate) fn for_monitor(
        settings: &ClientSettings,
        runtime: Handle,
    ) -> Result<Self, SampleError> {
        let sampler =
            Self::connect_for_stretches(&settings.connection, &settings.credentials, runtime)?;
        // An OAuth token is requested only inside a poll.
        let _ = sampler.consumer.poll(super::sample::POLL_TIMEOUT);
        Ok(sampler.without_retries())
    }

    /// Whether an offset lies within the log and has no record. Meaningless once `go_on` breaks.
    pub(crate) fn is_compacted_away(
        &self,
        (topic, partition): &Partition,
        offset: i64,
        go_on: &dyn Fn() -> ControlFlow<()>,
    ) -> Result<bool, SampleError> {
        let mut sample = self.choose(topic, &[*partition], u64::MAX)?;
        if !sample.holds(*partition, offset) {
            return Ok(false);
        }
        sample.ranges = [(*partition, offset..offset + 1)].into();
        let mut is_gone = true;
        self.values(&sample, &mut |_| is_gone = false, &mut |_| go_on())?;
        Ok(is_gone)
    }
}
