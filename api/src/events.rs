//! Violation events, as they are published.

use std::io::Write;

use serde::{Deserialize, Serialize};
use topicveil_rules::{Action, Direction, Part};

use crate::Workload;

/// The most events in one call of the control API.
pub const MAX_EVENTS_PER_REQUEST: usize = 500;

/// Where a batch of records was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub connection: String,
    pub topic: String,
    pub partition: i32,
    pub direction: Direction,
    pub client_id: Option<String>,
    pub group_id: Option<String>,
}

/// A rule matched, once or `count` times. It never holds the value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Violation {
    pub topic: String,
    pub partition: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
    /// In a folded event, the end of the range that `offset` starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_offset: Option<i64>,
    /// When it was found.
    pub timestamp: jiff::Timestamp,
    pub client_id: Option<String>,
    pub group_id: Option<String>,
    pub violation: ViolationDetail,
    pub rule: String,
    pub action: Action,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    pub direction: Direction,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<Workload>,
    pub count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViolationDetail {
    pub record: Option<String>,
    pub field: String,
    pub message: String,
    #[serde(rename = "in")]
    pub part: Part,
}

pub trait Event: Serialize + Sync {
    /// The topic or key that it concerns, which is its Kafka key.
    fn about(&self) -> &str;

    fn to_json(&self) -> Vec<u8> {
        // Plain strings and numbers always serialize.
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl Violation {
    /// For the sidecar's log and the pod's Event. It names no field and repeats no reason, since a
    /// map's key or a processor's words may be data. `rule` is empty if the whole batch was at fault.
    pub fn describe_block(topic: &str, rule: &str) -> String {
        let cause = match rule {
            "" => "as unreadable or too large".into(),
            rule => format!("by rule {rule}"),
        };
        format!("a send to {topic} was blocked {cause}: see its violation events")
            .replace(char::is_control, " ")
    }
}

impl Event for Violation {
    fn about(&self) -> &str {
        &self.topic
    }
}

/// Where there is no topic for them, events go to standard error, one JSON object a line.
pub fn log_events(events: &[impl Event]) {
    let lines: Vec<u8> = events
        .iter()
        .flat_map(|event| [event.to_json(), vec![b'\n']])
        .flatten()
        .collect();
    // There is nowhere left to report a closed standard error.
    let _ = std::io::stderr().write_all(&lines);
}
