//! Applies the rules to each record of a batch.

use std::time::{Duration, Instant};

use topicveil_api::Counts;
use topicveil_engine::{Header, Outcome, Verdict};
use topicveil_runtime::{Needs, Tally, TopicPolicy, UnreadCounts};

use super::{BatchOutcome, Inspection, Job, LARGE_SIZE};
use crate::metrics::{Inspected, METRICS};
use crate::wire::WireError;
use crate::wire::batch::{Batch, BatchError, HEADER_SIZE};
use crate::wire::record::{Record, encode_headers};

/// As many as the largest batch that librdkafka makes by default.
const MAX_NAMED_RECORDS: usize = 10_000;

/// Buffers that serve one batch after another.
#[derive(Default)]
pub struct Scratch {
    plain: Vec<u8>,
    rewritten: Vec<u8>,
    headers: Vec<u8>,
    outcome: Outcome,
}

#[derive(Default)]
struct Totals {
    tally: Tally,
    unread: UnreadCounts,
    /// The offset delta of the last record that is not blocked.
    last_kept: Option<i32>,
    reasons: Vec<(i32, String)>,
    changed: i32,
    blocked: i32,
    decrypted: usize,
    decrypted_records: u64,
    /// A checksum of the first record's key and value.
    digest: u32,
}

/// For the metrics, once it is known that the batch will not be inspected again.
pub struct Verdicts {
    metrics: &'static Inspected,
    unchanged: u64,
    changed: u64,
    blocked: u64,
    decrypted: u64,
    time: Duration,
}

impl Verdicts {
    pub fn publish(self) {
        self.metrics.unchanged.inc_by(self.unchanged);
        self.metrics.changed.inc_by(self.changed);
        self.metrics.blocked.inc_by(self.blocked);
        self.metrics.seconds.observe(self.time.as_secs_f64());
        METRICS.decrypted.inc_by(self.decrypted);
    }
}

impl Scratch {
    /// `limit` caps the batch's size, decompressed or rewritten. The result is void, and has no
    /// verdicts, if a record has a need.
    pub fn inspect(
        &mut self,
        policy: &TopicPolicy,
        needs: &mut Needs,
        batch: Batch,
        job: Job,
        limit: usize,
    ) -> Result<(Inspection, Option<Verdicts>), BatchError> {
        let started = Instant::now();
        let totals = self.apply(policy, needs, batch, job, limit)?;
        if !needs.is_empty() {
            return Ok((BatchOutcome::Unchanged.into(), None));
        }
        if self.rewritten.len() > LARGE_SIZE {
            // Compressing needs the room.
            (self.plain, self.outcome) = Default::default();
        }
        let plain_size = HEADER_SIZE + self.rewritten.len();
        let (outcome, metrics) = match job {
            Job::Produce(_) if totals.blocked > 0 => {
                (BatchOutcome::Blocked(totals.reasons), &METRICS.produce)
            }
            Job::Produce(resize) if totals.changed == 0 && !resize.is_in_doubt => {
                (BatchOutcome::Unchanged, &METRICS.produce)
            }
            Job::Produce(resize) => (
                resize.encode(batch, &mut self.rewritten, totals.digest)?,
                &METRICS.produce,
            ),
            Job::Fetch if totals.changed + totals.blocked == 0 => {
                (BatchOutcome::Unchanged, &METRICS.fetch)
            }
            Job::Fetch => {
                let left = batch.count() - totals.blocked;
                let rebuilt = batch.rebuild(&self.rewritten, left, batch.codec()?)?;
                (BatchOutcome::Rewritten(rebuilt), &METRICS.fetch)
            }
        };
        let verdicts = Verdicts {
            metrics,
            unchanged: (batch.count() - totals.changed - totals.blocked) as u64,
            changed: totals.changed as u64,
            blocked: totals.blocked as u64,
            decrypted: totals.decrypted as u64,
            time: started.elapsed(),
        };
        let inspection = Inspection {
            outcome,
            tally: totals.tally,
            unread: totals.unread,
            plain_size,
            counts: Counts {
                read: (batch.count() - totals.blocked) as u64,
                withheld: totals.blocked as u64,
                decrypted: totals.decrypted_records,
                written: 0,
            },
            ends_withheld: totals.blocked > 0 && totals.last_kept < Some(batch.last_offset_delta()),
        };
        Ok((inspection, Some(verdicts)))
    }

    /// Leaves the records that remain in `self.rewritten`, if any was changed or blocked.
    fn apply(
        &mut self,
        policy: &TopicPolicy,
        needs: &mut Needs,
        batch: Batch,
        job: Job,
        limit: usize,
    ) -> Result<Totals, BatchError> {
        let plain = batch.records(&mut self.plain, limit)?;
        let (rewritten, outcome) = (&mut self.rewritten, &mut self.outcome);
        rewritten.clear();
        let mut totals = Totals::default();
        let mut headers = Vec::new();
        // Runs of unchanged records are copied only when a changed one follows.
        let (mut rest, mut copied) = (plain, 0);
        for index in 0..batch.count() {
            let start = plain.len() - rest.len();
            let stored = Record::next(&mut rest)?;
            if index == 0 && matches!(job, Job::Produce(_)) && batch.sequence().is_some() {
                totals.digest = digest(stored);
            }
            headers.clear();
            stored.each_header(|name, value| headers.push(Header { name, value }))?;
            let record = topicveil_engine::Record {
                key: stored.key,
                value: stored.value,
                headers: &headers,
            };
            let applied = match job {
                Job::Produce(_) => policy.produce(&record, outcome),
                Job::Fetch => policy.fetch(&record, outcome),
            };
            needs.check(applied);
            if !needs.is_empty() {
                continue;
            }
            if !outcome.findings().is_empty() {
                totals
                    .tally
                    .add(stored.offset_delta.into(), &record, outcome.findings());
            }
            let verdict = outcome.verdict();
            if verdict != Verdict::Blocked {
                totals.decrypted += outcome.decrypted();
                totals.decrypted_records += u64::from(outcome.decrypted() > 0);
                totals.unread.add(outcome);
                totals.last_kept = Some(stored.offset_delta);
            }
            if matches!(verdict, Verdict::Unchanged) {
                continue;
            }
            rewritten.extend_from_slice(&plain[copied..start]);
            copied = start + stored.encoded.len();
            if matches!(verdict, Verdict::Changed) {
                totals.changed += 1;
                write_changed(stored, outcome, &mut self.headers, rewritten);
            } else {
                totals.blocked += 1;
                if matches!(job, Job::Produce(_)) && totals.reasons.len() < MAX_NAMED_RECORDS {
                    totals
                        .reasons
                        .push((index, outcome.block_reason().unwrap_or_default()));
                }
            }
            if rewritten.len() + rest.len() > limit {
                return Err(BatchError::TooLarge(limit));
            }
        }
        if !rest.is_empty() || batch.count() < 0 {
            return Err(WireError::Trailing.into());
        }
        if copied > 0 || matches!(job, Job::Produce(resize) if resize.is_in_doubt) {
            rewritten.extend_from_slice(&plain[copied..]);
        }
        Ok(totals)
    }
}

/// The same when a client sends the record again, though some then give it a new time.
fn digest(record: Record) -> u32 {
    let [key, value] = [record.key, record.value].map(Option::unwrap_or_default);
    crc_fast::crc32_iscsi(key).rotate_left(1) ^ crc_fast::crc32_iscsi(value)
}

fn write_changed(stored: Record, outcome: &Outcome, headers: &mut Vec<u8>, out: &mut Vec<u8>) {
    let mut record = stored;
    record.key = outcome.key().or(stored.key);
    record.value = outcome.value().or(stored.value);
    if let Some(list) = outcome.headers() {
        encode_headers(
            list.iter().map(|one| (&one.name[..], one.value.as_deref())),
            headers,
        );
        record.headers = headers;
    }
    record.write(out);
}
