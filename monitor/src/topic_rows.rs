//! A topic's committed records as one reader sees them, each as a JSON object.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use topicveil_api::{Connection, Counts};
use topicveil_engine::{
    Decoder, Filter, Header, Need, Outcome, OwnedHeader, Record, Unframed, Verdict,
    connect_payload, prefixes,
};
use topicveil_rules::{Action, Direction, Part};
use topicveil_runtime::{BatchOptions, TopicPolicy, UnreadCounts};
use topicveil_sidecar::client::StoredRecord;

use crate::migrate::{Client, Edge, MigrateError, Reader, with_record};
use crate::subject_export::as_json;

/// Each row has these beside its value's fields. `_value` is a value that has no fields.
pub const COLUMNS: [&str; 6] = [
    "_partition",
    "_offset",
    "_timestamp",
    "_key",
    "_headers",
    "_value",
];
/// Someone is waiting for the answer.
const RETRY_PERIOD: Duration = Duration::from_secs(20);

/// It blocks, and must be made where a Tokio runtime is at hand.
pub struct TopicRows {
    client: Client,
    topic: String,
}

pub struct Extent {
    /// Tells the topic from an earlier one of its name.
    pub id: String,
    /// The committed offsets of each partition.
    pub partitions: Vec<Range<i64>>,
}

/// What became of some records.
#[derive(Default)]
pub struct Rows {
    /// JSON Lines.
    pub lines: Vec<u8>,
    pub counts: Counts,
    pub unread: UnreadCounts,
    /// The others whose value is binary and could not be decoded, so that it gave no columns.
    pub undecoded: u64,
    /// Left out, because a rule could not be applied to them.
    pub unreadable: u64,
    /// Left out, because the filter could not be evaluated.
    pub undecided: u64,
    /// Offsets that were deleted before they could be read.
    pub deleted: u64,
    /// Envelopes in `lines`.
    pub closed: u64,
}

impl TopicRows {
    pub fn connect(
        connection: &Connection,
        credentials: Option<&Path>,
        topic: &str,
    ) -> Result<Self, MigrateError> {
        let client = Client::connect(connection, credentials.map(Into::into), Handle::current())?;
        Ok(Self {
            client: client.retrying_for(RETRY_PERIOD),
            topic: topic.into(),
        })
    }

    pub fn id(&self) -> Result<String, MigrateError> {
        Ok(self.client.existing_topic(&self.topic)?.id)
    }

    pub fn extent(&self, since: Option<Timestamp>) -> Result<Extent, MigrateError> {
        let topic = self.client.existing_topic(&self.topic)?;
        let ends = self.client.offsets(&topic, Edge::Stable)?;
        let first = since.map_or(Edge::Start, |it| Edge::Time(it.as_millisecond().max(0)));
        let starts = self.client.offsets(&topic, first)?.into_iter();
        // A broker answers -1 if no record is that late.
        let range = |(start, end): (i64, i64)| if start < 0 { end..end } else { start..end };
        Ok(Extent {
            partitions: starts.zip(ends).map(range).collect(),
            id: topic.id,
        })
    }

    /// Each item is a few megabytes at most, and is counted in the audit as it is made.
    pub fn read<'a>(
        &'a self,
        partition: i32,
        offsets: Range<i64>,
        mut policy: TopicPolicy,
        filter: Option<&'a Filter>,
    ) -> impl Iterator<Item = Result<Rows, MigrateError>> + 'a {
        let mut reader = Reader::new(&self.client, &self.topic, partition, offsets);
        let mut view = View {
            partition,
            filter,
            outcomes: Default::default(),
            decoder: Decoder::default(),
        };
        std::iter::from_fn(move || reader.next_chunk().transpose()).map(move |chunk| {
            let (chunk, options) = (chunk?, BatchOptions::without_deadline());
            let rows = policy.drive_blocking(&Handle::current(), options, |policy, needs| {
                let mut rows = Rows::default();
                for record in &chunk.records {
                    needs.check(view.add(record, policy, &mut rows));
                }
                rows
            });
            let rows = rows.map_err(|lack| MigrateError::Lookup(lack.into()))?;
            policy.count(rows.counts);
            policy.count_unread(Direction::Fetch, &rows.unread);
            Ok(Rows {
                deleted: chunk.deleted,
                ..rows
            })
        })
    }
}

struct View<'a> {
    partition: i32,
    filter: Option<&'a Filter>,
    outcomes: [Outcome; 2],
    decoder: Decoder,
}

impl View<'_> {
    fn add(
        &mut self,
        stored: &StoredRecord,
        policy: &TopicPolicy,
        rows: &mut Rows,
    ) -> Result<(), Need> {
        let [outcome, scratch] = &mut self.outcomes;
        with_record(stored, |it| policy.fetch(it, outcome))?;
        if outcome.verdict() == Verdict::Blocked {
            let mut blocks = outcome.findings().iter();
            rows.unreadable += u64::from(blocks.any(|it| {
                it.action == Action::Block && it.message.starts_with(prefixes::UNREADABLE)
            }));
            rows.counts.withheld += 1;
            return Ok(());
        }
        let headers = outcome.headers().unwrap_or(&stored.headers);
        let headers: Vec<_> = headers.iter().map(OwnedHeader::as_header).collect();
        let record = Record {
            key: outcome.key().or(stored.key.as_deref()),
            value: outcome.value().or(stored.value.as_deref()),
            headers: &headers,
        };
        let test = |filter: &Filter| filter.test(&record, policy, scratch);
        let is_wanted = self.filter.map_or(Ok(Some(true)), test)?;
        if is_wanted != Some(true) {
            rows.undecided += u64::from(is_wanted.is_none());
            return Ok(());
        }

        let mut decode = |part, bytes: Option<&[u8]>| -> Result<Option<String>, Need> {
            if let Some(own) = as_written(bytes) {
                return Ok(Some(own));
            }
            let decoded = self.decoder.decode(&record, part, policy)?;
            let decoded = decoded.filter(|it| !is_opaque(it, bytes.unwrap_or_default()));
            Ok(decoded.map(|it| it.to_string()))
        };
        let key = decode(Part::Key, record.key)?.unwrap_or_else(|| as_json(record.key).to_string());
        let (value, is_binary) = match decode(Part::Value, record.value)? {
            Some(json) => match members(&json) {
                Some(members) => (members.into(), false),
                None => (format!("\"_value\":{json}"), false),
            },
            None => {
                let raw = as_json(record.value);
                (format!("\"_value\":{raw}"), raw.is_object())
            }
        };
        let header =
            |it: &Header| json!({"name": as_json(Some(it.name)), "value": as_json(it.value)});
        let time = Timestamp::from_millisecond(stored.timestamp).ok();
        let line = format!(
            "{{\"_partition\":{},\"_offset\":{},\"_timestamp\":{},\"_key\":{key},\"_headers\":{},{value}}}\n",
            self.partition,
            stored.offset,
            json!(time.filter(|_| stored.timestamp >= 0)),
            headers.iter().map(header).collect::<Value>(),
        );
        rows.closed += Unframed::json(line.as_bytes()).count_envelopes(policy, scratch)?;
        rows.lines.extend(line.as_bytes());
        rows.counts.read += 1;
        rows.counts.decrypted += u64::from(outcome.decrypted() > 0);
        let is_unread = rows.unread.add(outcome);
        rows.undecoded += u64::from(is_binary && !is_unread);
        Ok(())
    }
}

/// An object or an array that is plain JSON keeps its digits, whatever its size.
fn as_written(bytes: Option<&[u8]>) -> Option<String> {
    let bytes = connect_payload(bytes?).or(bytes)?;
    let json = serde_json::from_slice::<&RawValue>(bytes).ok()?.get();
    json.starts_with(['{', '['])
        .then(|| json.replace(['\r', '\n'], " "))
}

/// The decoder gives bytes of no known encoding back whole, as text or in hex, and blanks as `{}`.
fn is_opaque(decoded: &Value, bytes: &[u8]) -> bool {
    let hex = || String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let is_whole =
        |text: &str| text.as_bytes() == bytes || (text.len() == 2 * bytes.len() && text == hex());
    bytes.trim_ascii().is_empty() || decoded.as_str().is_some_and(is_whole)
}

/// What is between an object's braces, unless it is empty or could pass for one of [`COLUMNS`].
fn members(json: &str) -> Option<&str> {
    let inner = json.strip_prefix('{')?.strip_suffix('}')?.trim();
    let is_ours = |name: &String| COLUMNS.iter().any(|it| it.eq_ignore_ascii_case(name));
    let clashes = (inner.contains("\"_") || inner.contains("\\u"))
        && serde_json::from_str::<Map<String, Value>>(json)
            .map_or(true, |it| it.keys().any(is_ours));
    (!inner.is_empty() && !clashes).then_some(inner)
}
