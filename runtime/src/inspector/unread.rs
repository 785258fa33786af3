//! Counts the records that pass with some part unread.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;
use std::sync::{LazyLock, Mutex};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use topicveil_api::Unread;
use topicveil_engine::{Outcome, UnreadReason};
use topicveil_rules::Direction;
use topicveil_telemetry::{self as telemetry, BoundedLabel, OTHER_LABEL};

use crate::lock;

/// Pairs of topic and reason in a report. Further topics share `*`.
const MAX_REPORTED: usize = 64;
const OF_ENGINE: usize = UnreadReason::ALL.len();
const REASONS: usize = OF_ENGINE + Uninspected::ALL.len();

static TOPICS: LazyLock<BoundedLabel> = LazyLock::new(|| BoundedLabel::new(200));
static RECORDS: LazyLock<Family<[(&str, String); 3], Counter>> = LazyLock::new(|| {
    let help = "Records that passed with some part unread";
    telemetry::register("unread_records", help, Family::default())
});

/// Why the rules were not run on a whole batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uninspected {
    /// In bytes, or in the schemas and keys that it names.
    TooLarge,
    Corrupt,
    /// A schema, a key or the memory for it was unavailable.
    OutOfReach,
}

impl Uninspected {
    /// How the finding about such a batch begins. `report` knows stored events by it.
    pub const PREFIX: &str = "Unreadable: ";
    const ALL: [Self; 3] = [Self::TooLarge, Self::Corrupt, Self::OutOfReach];

    pub fn name(self) -> &'static str {
        match self {
            Self::TooLarge => "batch-too-large",
            Self::Corrupt => "batch-corrupt",
            Self::OutOfReach => "batch-out-of-reach",
        }
    }
}

/// Records by reason. Each is counted once, under its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnreadCounts([u64; REASONS]);

impl Default for UnreadCounts {
    fn default() -> Self {
        Self([0; REASONS])
    }
}

impl UnreadCounts {
    /// For a record that passed. False if all of it was read.
    pub fn add(&mut self, outcome: &Outcome) -> bool {
        let first = outcome.unread().next();
        first.map(|reason| self.add_reason(reason)).is_some()
    }

    pub fn add_reason(&mut self, reason: UnreadReason) {
        if let Some(at) = UnreadReason::ALL.iter().position(|it| *it == reason) {
            self.0[at] += 1;
        }
    }

    pub fn of_batch(why: Uninspected, records: u64) -> Self {
        let mut counts = Self::default();
        counts.0[OF_ENGINE + why as usize] = records;
        counts
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.total() == 0
    }

    /// Each reason that has records, by its name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let of_engine = UnreadReason::ALL.iter().map(|it| it.name());
        let names = of_engine.chain(Uninspected::ALL.map(Uninspected::name));
        names.zip(self.0).filter(|(_, records)| *records > 0)
    }
}

impl AddAssign for UnreadCounts {
    fn add_assign(&mut self, other: Self) {
        for (own, more) in self.0.iter_mut().zip(other.0) {
            *own += more;
        }
    }
}

/// `2 unknown-schema, 1 malformed`
impl fmt::Display for UnreadCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = |(reason, records)| format!("{records} {reason}");
        formatter.write_str(&self.iter().map(each).collect::<Vec<_>>().join(", "))
    }
}

/// Since the process started.
pub(super) struct UnreadTotals(Mutex<BTreeMap<(String, &'static str), u64>>);

impl UnreadTotals {
    pub fn new() -> Self {
        // So that the metric is there to be found before anything is unread.
        let reason = Uninspected::OutOfReach.name();
        count(OTHER_LABEL.into(), reason, Direction::Produce, 0);
        Self(Mutex::default())
    }

    pub fn add(&self, topic: &str, direction: Direction, counts: &UnreadCounts) {
        let mut totals = lock(&self.0);
        for (reason, records) in counts.iter() {
            count(TOPICS.value(topic), reason, direction, records);
            let mut entry = (topic.to_owned(), reason);
            if totals.len() >= MAX_REPORTED && !totals.contains_key(&entry) {
                entry.0 = "*".into();
            }
            *totals.entry(entry).or_default() += records;
        }
    }

    pub fn list(&self) -> Vec<Unread> {
        let totals = lock(&self.0);
        let list = totals.iter().map(|((topic, reason), &records)| Unread {
            topic: topic.clone(),
            reason: (*reason).into(),
            records,
        });
        list.collect()
    }
}

fn count(topic: String, reason: &str, direction: Direction, records: u64) {
    let direction = match direction {
        Direction::Produce => "produce",
        Direction::Fetch => "fetch",
    };
    let labels = [
        ("topic", topic),
        ("reason", reason.into()),
        ("direction", direction.into()),
    ];
    RECORDS.get_or_create(&labels).inc_by(records);
}
