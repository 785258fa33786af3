//! Retention goes by the newest time in a segment. The marker that ends a transaction has the broker's
//! time, so it can keep records far longer than their own times would. The copies have no markers.

use std::time::Duration;

use super::reader::Chunk;

/// Kafka's default `transaction.max.timeout.ms`: any marker may be this much later than its records.
/// Under a short retention, a twentieth of that takes its place.
const USUAL_LEAD: i64 = 15 * 60_000;

/// Of one partition.
pub struct Expiry {
    /// Retention removes what is older.
    cutoff: i64,
    usual_lead: i64,
    newest: Option<i64>,
    /// The most that a marker is later than every record before it.
    lead: i64,
    /// That of the first marker which alone keeps the records before it.
    pub kept_by_marker: Option<i64>,
}

impl Expiry {
    pub fn new(retention_ms: u64, now: Duration) -> Self {
        Self {
            cutoff: (now.as_millis() as i64).saturating_sub_unsigned(retention_ms),
            usual_lead: USUAL_LEAD.min((retention_ms / 20) as i64),
            newest: None,
            lead: 0,
            kept_by_marker: None,
        }
    }

    pub fn add(&mut self, chunk: &Chunk) {
        let mut records = chunk.records.iter().peekable();
        let ends = chunk.markers.iter().copied().chain([(i64::MAX, -1)]);
        for (offset, time) in ends {
            while let Some(record) = records.next_if(|it| it.offset < offset) {
                // With no time, a segment goes by its file's.
                let time = Some(record.timestamp).filter(|it| *it >= 0);
                self.newest = self.newest.max(Some(time.unwrap_or(i64::MAX)));
            }
            let is_overtaken = |newest: &i64| time.saturating_sub(*newest) > self.usual_lead;
            let Some(newest) = self.newest.filter(is_overtaken) else {
                continue;
            };
            if time >= self.cutoff {
                self.lead = self.lead.max(time - newest);
                if newest < self.cutoff {
                    self.kept_by_marker.get_or_insert(offset);
                }
            }
        }
    }

    /// How much sooner than its original a copy may be removed.
    pub fn lead(&self) -> Duration {
        Duration::from_millis(self.lead as u64)
    }
}
