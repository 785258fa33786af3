//! When a topic's own settings will remove a record.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::migrate::Client;

/// What becomes of a partition's last plaintext if nobody acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase", tag = "by")]
pub enum Removal {
    /// Brokers delete whole segments, so it waits for the newest record in its own.
    Age {
        earliest: Timestamp,
        latest: Timestamp,
    },
    /// Only once the partition outgrows `retention.bytes`.
    Size,
    /// Only once each key is written again.
    Compaction,
    Never,
    /// The settings could not be read, or the records have no times.
    Unknown,
}

pub(super) struct Retention {
    deletes: bool,
    compacts: bool,
    milliseconds: i64,
    bytes: i64,
    segment_milliseconds: i64,
}

impl Retention {
    /// `None` if this login may not read the topic's settings.
    pub fn of(client: &Client, topic: &str) -> Option<Self> {
        let settings = client.settings(topic).ok()?;
        let number = |name| settings.get(name)?.parse().ok();
        let policy = settings.get("cleanup.policy")?;
        Some(Self {
            deletes: policy.contains("delete"),
            compacts: policy.contains("compact"),
            milliseconds: number("retention.ms")?,
            bytes: number("retention.bytes")?,
            segment_milliseconds: number("segment.ms")?,
        })
    }

    /// `newest` is the latest time of any record up to that one, since segments go oldest first.
    pub fn removal(&self, newest: Option<i64>) -> Removal {
        let after = |time: i64, wait| Timestamp::from_millisecond(time.checked_add(wait)?).ok();
        if self.deletes && self.milliseconds >= 0 {
            let Some(newest) = newest else {
                return Removal::Unknown;
            };
            // Some write the largest number for "keep for ever".
            if let Some(earliest) = after(newest, self.milliseconds) {
                let latest = after(earliest.as_millisecond(), self.segment_milliseconds);
                let latest = latest.unwrap_or(Timestamp::MAX);
                return Removal::Age { earliest, latest };
            }
        }
        match self {
            Self {
                deletes: true,
                bytes: 0..,
                ..
            } => Removal::Size,
            Self { compacts: true, .. } => Removal::Compaction,
            _ => Removal::Never,
        }
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Age { earliest, latest } => {
                let [earliest, latest] = [earliest, latest].map(|it| it.strftime("%F %R"));
                return write!(formatter, "{earliest} to {latest} UTC");
            }
            Self::Size => "past retention.bytes",
            Self::Compaction => "once each key is rewritten",
            Self::Never => "never",
            Self::Unknown => "unknown",
        })
    }
}
