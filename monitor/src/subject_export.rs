//! Gathers one person's committed records from topics, decrypted, as JSON Lines.

use std::io::{self, Write};
use std::path::Path;

use base64_simd::STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use topicveil_api::Connection;
use topicveil_engine::{Decoder, Header, Need, Outcome, OwnedHeader, Record};
use topicveil_rules::Part;
use topicveil_runtime::{BatchOptions, Lack, TopicPolicy};
use topicveil_sidecar::client::StoredRecord;

use crate::migrate::{Client, Edge, MigrateError, Reader, with_record};

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Kafka(#[from] MigrateError),
    #[error(transparent)]
    Lookup(#[from] Box<Lack>),
    #[error(transparent)]
    Write(#[from] io::Error),
}

pub struct SubjectExporter {
    client: Client,
    outcome: Outcome,
    decoder: Decoder,
    pub exported: u64,
    /// Records with some envelope that could not be reached, and so may be the person's.
    pub unreadable: u64,
}

enum Found {
    Line(Value),
    Other,
    Unreadable,
}

impl SubjectExporter {
    pub fn connect(
        connection: &Connection,
        credentials: Option<&Path>,
    ) -> Result<Self, ExportError> {
        Ok(Self {
            client: Client::connect(connection, credentials.map(Into::into), Handle::current())?,
            outcome: Outcome::default(),
            decoder: Decoder::default(),
            exported: 0,
            unreadable: 0,
        })
    }

    /// Blocks. `policy` is that of [`TopicPolicy::for_subject`].
    pub fn export(
        &mut self,
        topic: &str,
        mut policy: TopicPolicy,
        out: &mut dyn Write,
    ) -> Result<(), ExportError> {
        let (client, runtime) = (&self.client, Handle::current());
        let described = client.existing_topic(topic)?;
        let starts = client.offsets(&described, Edge::Start)?;
        let ends = client.offsets(&described, Edge::Stable)?;
        for (partition, (start, end)) in (0..).zip(starts.into_iter().zip(ends)) {
            let mut reader = Reader::new(client, topic, partition, start..end);
            while let Some(chunk) = reader.next_chunk()? {
                let options = BatchOptions::without_deadline();
                let found = policy.drive_blocking(&runtime, options, |policy, needs| {
                    let place = json!({"topic": topic, "partition": partition});
                    let examine = |record| {
                        let found =
                            examine(record, &place, policy, &mut self.outcome, &mut self.decoder);
                        needs.check(found)
                    };
                    Vec::from_iter(chunk.records.iter().filter_map(examine))
                });
                for found in found.map_err(Box::new)? {
                    match found {
                        Found::Line(line) => {
                            writeln!(out, "{line}")?;
                            self.exported += 1;
                        }
                        Found::Other => {}
                        Found::Unreadable => self.unreadable += 1,
                    }
                }
            }
        }
        Ok(())
    }
}

fn examine(
    stored: &StoredRecord,
    place: &Value,
    policy: &TopicPolicy,
    outcome: &mut Outcome,
    decoder: &mut Decoder,
) -> Result<Found, Need> {
    with_record(stored, |it| policy.fetch(it, outcome))?;
    // One that could not be restored to its field is still in its header.
    let headers = stored.headers.iter().filter_map(|it| it.value.as_deref());
    let parts = stored.value.as_deref().into_iter().chain(headers);
    let mut answers = parts.map(|it| policy.is_of_subject(it, outcome));
    match answers.find(|it| *it != Some(false)).unwrap_or(Some(false)) {
        Some(true) => {}
        Some(false) => return Ok(Found::Other),
        None => return Ok(Found::Unreadable),
    }
    let headers = outcome.headers().unwrap_or(&stored.headers);
    let headers: Vec<_> = headers.iter().map(OwnedHeader::as_header).collect();
    let record = Record {
        key: outcome.key().or(stored.key.as_deref()),
        value: outcome.value().or(stored.value.as_deref()),
        headers: &headers,
    };
    let mut line = place.clone();
    line["offset"] = stored.offset.into();
    let time = Timestamp::from_millisecond(stored.timestamp).ok();
    line["timestamp"] = json!(time.filter(|_| stored.timestamp >= 0));
    for (part, bytes) in [(Part::Key, record.key), (Part::Value, record.value)] {
        let decoded = decoder.decode(&record, part, policy)?;
        line[part.name()] = decoded.unwrap_or_else(|| as_json(bytes));
    }
    let header = |it: &Header| json!({"name": as_json(Some(it.name)), "value": as_json(it.value)});
    line["headers"] = headers.iter().map(header).collect();
    Ok(Found::Line(line))
}

pub(crate) fn as_json(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => text.into(),
        _ => json!({"base64": STANDARD.encode_to_string(bytes)}),
    })
}
