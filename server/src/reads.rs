//! Opening a read: its schema, its splits and its event in the audit.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use aws_lc_rs::digest::{Digest, SHA256, digest};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use topicveil_api::{Transfer, Usage};
use topicveil_engine::Filter;
use topicveil_files::SchemaSampler;

use crate::access::{Access, Caller};
use crate::failure::blocking;
use crate::folder::FileSplit;
use crate::messages::{decode_schema, encode_schema};
use crate::seal::Sealer;
use crate::service::Service;
use crate::sources::Kind;
use crate::topic::TopicSplit;
use crate::{Code, Column, Failure, Read, ReadRequest};

pub const MAX_SPLITS: usize = 100_000;
/// So that today's read is never told under last month's date.
const ID_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const MAX_COLUMNS: usize = 10_000;
/// It must fit in a request, beside a split.
const MAX_TICKET_BYTES: usize = 3 << 20;

/// What all splits of a read share. It is sealed for its caller.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub id: String,
    pub source: String,
    pub purpose: Option<String>,
    pub columns: Vec<String>,
    pub condition: Option<String>,
    pub schema: String,
    /// When its ID was made.
    pub opened_at: Timestamp,
    pub expires_at: Timestamp,
}

/// It is sealed for its ticket.
#[derive(Serialize, Deserialize)]
pub enum Split {
    File(FileSplit),
    Topic(TopicSplit),
}

/// Splits, and what went wrong in sampling them. Neither depends on the filter.
#[derive(Default)]
pub struct Plan {
    pub splits: Vec<Split>,
    pub skipped_files: u64,
    /// It has no file or record, so no column can be said to be misspelt.
    pub is_empty: bool,
    pub sampling_failure: Option<Failure>,
}

fn ticket_context(caller: &Caller) -> Vec<u8> {
    format!("ticket of {}", caller.workload).into()
}

pub fn split_context(ticket: &str) -> Digest {
    digest(&SHA256, ticket.as_bytes())
}

pub fn not_ours(what: &str) -> Failure {
    Code::Forbidden.because(format!(
        "this {what} was not given to this caller for this read, or the replicas' --split-secret differs"
    ))
}

impl Ticket {
    pub fn open(sealer: &Sealer, text: &str, caller: &Caller) -> Result<Self, Failure> {
        let ticket = sealer.open(text, &ticket_context(caller));
        ticket.ok_or_else(|| not_ours("ticket"))
    }
}

pub fn compile(condition: Option<&str>) -> Result<Option<Filter>, Failure> {
    let filter = condition.map(Filter::new).transpose();
    filter.map_err(|problem| Code::Invalid.because(format!("where: {problem}")))
}

fn check_columns(columns: &[String]) -> Result<(), Failure> {
    if columns.len() > MAX_COLUMNS || HashSet::<_>::from_iter(columns).len() < columns.len() {
        let cure = format!("columns: name at most {MAX_COLUMNS}, and each only once");
        return Err(Code::Invalid.because(cure));
    }
    Ok(())
}

/// `declared` fields replace those of their name, and follow the rest.
fn with_declared(sampled: &Schema, declared: &[Field]) -> Schema {
    let declaration = |it: &Field| declared.iter().find(|own| own.name() == it.name());
    let known = sampled.fields().iter();
    let known = known.map(|it| declaration(it).unwrap_or(it).clone());
    let is_new = |it: &&Field| sampled.index_of(it.name()).is_err();
    Schema::new(Vec::from_iter(
        known.chain(declared.iter().filter(is_new).cloned()),
    ))
}

fn choose(schema: Schema, columns: &[String], plan: &Plan) -> Result<Schema, Failure> {
    if columns.is_empty() {
        return Ok(schema);
    }
    let field = |name: &String| {
        match (schema.field_with_name(name), &plan.sampling_failure) {
        (Ok(field), _) => Ok(field.clone()),
        _ if plan.is_empty => Ok(Field::new(name, DataType::Utf8, true)),
        (_, Some(failure)) => Err(failure.clone()),
        (_, None) => Err(Code::Invalid.because(format!(
            "the source's first records have no column {name}: check its spelling, or have it declared under the source's `columns`"
        ))),
    }
    };
    let fields: Result<Vec<_>, _> = columns.iter().map(field).collect();
    Ok(Schema::new(fields?))
}

impl Service {
    fn plan(
        &self,
        access: &Access,
        request: &ReadRequest,
        earlier: Option<&Ticket>,
    ) -> Result<(Plan, Schema), Failure> {
        let mut sampler = SchemaSampler::new(request.columns.clone());
        let sampling = Some(&mut sampler).filter(|_| earlier.is_none());
        let source = &access.target.source;
        let mut plan = match &source.kind {
            Kind::Files(_) if request.since.is_some() => {
                return Err(
                    Code::Invalid.because("`since` is for topics: filter files with `where`")
                );
            }
            Kind::Files(folder) => folder.plan(access, !request.schema_only, sampling)?,
            Kind::Topics(topics) => {
                topics.plan(&self.connect(access)?, access, request, sampling)?
            }
        };
        let schema = match earlier {
            Some(ticket) => Arc::unwrap_or_clone(decode_schema(&ticket.schema)?),
            None => {
                let sampled = sampler.finish();
                if let Some(failure) = plan
                    .sampling_failure
                    .take_if(|_| sampled.fields().is_empty())
                {
                    return Err(failure);
                }
                let sampled = match &source.kind {
                    Kind::Topics(_) => crate::topic::with_own_columns(&sampled),
                    Kind::Files(_) => sampled,
                };
                with_declared(&sampled, &source.columns)
            }
        };
        let schema = choose(schema, &request.columns, &plan)?;
        Ok((plan, schema))
    }

    pub async fn open_read(
        self: Arc<Self>,
        caller: &Caller,
        mut request: ReadRequest,
    ) -> Result<Read, Failure> {
        let purpose = request.purpose.as_deref();
        let access = self.read_access(caller, &request.source, purpose).await?;
        check_columns(&request.columns)?;
        let sealer = self.sealer()?;
        let earlier = request.ticket.as_deref();
        let earlier = earlier
            .map(|it| Ticket::open(&sealer, it, caller))
            .transpose()?;
        let now = Timestamp::now();
        let (id, opened_at) = match &earlier {
            Some(it) if (&it.source, &it.purpose) != (&request.source, &request.purpose) => {
                return Err(not_ours("ticket"));
            }
            Some(it) if now.duration_since(it.opened_at) < ID_LIFETIME => {
                (it.id.clone(), it.opened_at)
            }
            _ => (sealer.new_read_id(&caller.workload.to_string())?, now),
        };
        if let Some(earlier) = earlier.as_ref().filter(|_| request.columns.is_empty()) {
            request.columns.clone_from(&earlier.columns);
        }

        let (permit, planned) = (self.permit(&caller.workload)?, access.clone());
        let (read, transfer) = blocking(move || {
            let _permit = permit;
            let filter = compile(request.condition.as_deref())?;
            let (plan, schema) = self.plan(&planned, &request, earlier.as_ref())?;
            let paths = filter.iter().flat_map(Filter::paths);
            // Deeper names can be a map's keys, which are data.
            let fields = paths.map(|path| path.first().map_or("*".into(), String::clone));
            let transfer = Transfer {
                source: planned.target.name.clone(),
                columns: request.columns.clone(),
                filtered_by: BTreeSet::from_iter(fields).into_iter().collect(),
                splits: (!request.schema_only).then_some(plan.splits.len() as u64),
                ..Transfer::default()
            };
            let expires_at = Timestamp::now().checked_add(self.options.split_lifetime);
            let ticket = Ticket {
                id,
                opened_at,
                source: request.source,
                purpose: request.purpose,
                columns: request.columns,
                condition: request.condition,
                schema: encode_schema(&schema)?,
                expires_at: expires_at.unwrap_or(Timestamp::MAX),
            };
            Ok((
                seal(&sealer, &planned.caller, ticket, &schema, &plan)?,
                transfer,
            ))
        })
        .await?;
        let opened = Usage {
            id: Some(read.id.clone()),
            read: Some(transfer.into()),
            ..Usage::default()
        };
        access.audit(opened).await?;
        Ok(read)
    }
}

fn seal(
    sealer: &Sealer,
    caller: &Caller,
    ticket: Ticket,
    schema: &Schema,
    plan: &Plan,
) -> Result<Read, Failure> {
    let sealed = sealer.seal(&ticket, &ticket_context(caller))?;
    if sealed.len() > MAX_TICKET_BYTES {
        return Err(Code::TooLarge.because("the schema is too large: choose fewer columns"));
    }
    let context = split_context(&sealed);
    let splits = plan
        .splits
        .iter()
        .map(|it| sealer.seal(it, context.as_ref()));
    let column = |it: &Arc<Field>| Column {
        name: it.name().clone(),
        data_type: it.data_type().to_string(),
    };
    Ok(Read {
        id: ticket.id,
        ticket: sealed,
        expires_at: ticket.expires_at,
        schema: ticket.schema,
        columns: schema.fields().iter().map(column).collect(),
        splits: splits.collect::<Result<_, _>>()?,
        skipped_files: plan.skipped_files,
    })
}
