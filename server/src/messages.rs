//! The bodies that `openapi.json` describes.

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Schema, SchemaRef};
use base64_simd::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Code, Failure};

pub const ARROW: &str = "application/vnd.apache.arrow.stream";
pub const JSON_LINES: &str = "application/jsonl";
/// Goes before an [`Ending`]. No JSON text holds it.
pub const RECORD_SEPARATOR: u8 = 0x1e;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReadRequest {
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    #[serde(default)]
    pub columns: Vec<String>,
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(default)]
    pub schema_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Read {
    pub id: String,
    pub ticket: String,
    pub expires_at: Timestamp,
    pub schema: String,
    pub columns: Vec<Column>,
    pub splits: Vec<String>,
    pub skipped_files: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SplitRequest {
    pub ticket: String,
    pub split: String,
    #[serde(default)]
    pub format: Encoding,
    #[serde(default)]
    pub summary: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Arrow,
    Jsonl,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Summary(Summary),
    Error(Failure),
}

/// What became of a split's rows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Summary {
    pub rows: u64,
    pub withheld: u64,
    pub unreadable: u64,
    pub undecided: u64,
    pub deleted: u64,
    pub unread: u64,
    pub closed: u64,
}

impl Summary {
    /// A sentence for each kind of row that the reader may have been meant to get, and did not.
    pub fn losses(&self) -> Vec<String> {
        let kinds = [
            (
                self.unreadable,
                "records are left out, because they cannot be read",
            ),
            (
                self.undecided,
                "records are left out, because the filter cannot be evaluated on them: a field is null, absent, encrypted or of another type",
            ),
            (
                self.deleted,
                "offsets were deleted from Kafka after the read was opened",
            ),
        ];
        let met = kinds.iter().filter(|it| it.0 > 0);
        met.map(|(count, what)| format!("{count} {what}")).collect()
    }
}

impl std::ops::AddAssign for Summary {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.withheld += other.withheld;
        self.unreadable += other.unreadable;
        self.undecided += other.undecided;
        self.deleted += other.deleted;
        self.unread += other.unread;
        self.closed += other.closed;
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Written {
    pub id: String,
    pub file: String,
    pub rows: u64,
    pub changed: u64,
    pub unmatched_rules: Vec<String>,
    pub unread: u64,
}

pub fn encode_schema(schema: &Schema) -> Result<String, Failure> {
    let stream = StreamWriter::try_new(Vec::new(), schema).and_then(StreamWriter::into_inner);
    let stream = stream.map_err(|error| Code::Internal.because(error))?;
    Ok(STANDARD.encode_to_string(stream))
}

pub fn decode_schema(text: &str) -> Result<SchemaRef, Failure> {
    let stream = STANDARD.decode_to_vec(text).unwrap_or_default();
    let reader = StreamReader::try_new(&stream[..], None);
    Ok(reader
        .map_err(|error| Code::Internal.because(error))?
        .schema())
}

pub fn to_json(message: &impl Serialize) -> Vec<u8> {
    // Plain strings and numbers always serialize.
    serde_json::to_vec(message).unwrap_or_default()
}
