//! Applies the rules to each record of a batch.

use std::time::Instant;

use topicveil_api::Counts;
use topicveil_engine::{Header, Outcome, Verdict};
use topicveil_runtime::{Needs, Tally, TopicPolicy, UnreadCounts};

use super::{BatchOutcome, Inspection, Job};
use crate::metrics::METRICS;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::record::{Record, encode_headers};
use crate::wire::{MAX_SIZE, WireError};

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
}

impl Scratch {
    /// `limit` caps the batch's size once decompressed. The result is void if a record has a need.
    pub fn inspect(
        &mut self,
        policy: &TopicPolicy,
        needs: &mut Needs,
        batch: Batch,
        job: Job,
        limit: usize,
    ) -> Result<Inspection, BatchError> {
        let started = Instant::now();
        let totals = self.apply(policy, needs, batch, job, limit)?;
        if !needs.is_empty() {
            return Ok(BatchOutcome::Unchanged.into());
        }
        if limit == MAX_SIZE {
            // Compressing needs the room.
            (self.plain, self.outcome) = Default::default();
        }
        let (outcome, metrics) = match job {
            Job::Produce(_) if totals.blocked > 0 => {
                (BatchOutcome::Blocked(totals.reasons), &METRICS.produce)
            }
            Job::Produce(_) if totals.changed == 0 => (BatchOutcome::Unchanged, &METRICS.produce),
            Job::Produce(resize) => (resize.encode(batch, &self.rewritten)?, &METRICS.produce),
            Job::Fetch if totals.changed + totals.blocked == 0 => {
                (BatchOutcome::Unchanged, &METRICS.fetch)
            }
            Job::Fetch => {
                let left = batch.count() - totals.blocked;
                let rebuilt = batch.rebuild(&self.rewritten, left, batch.codec()?)?;
                (BatchOutcome::Rewritten(vec![rebuilt]), &METRICS.fetch)
            }
        };
        metrics
            .unchanged
            .inc_by((batch.count() - totals.changed - totals.blocked) as u64);
        metrics.changed.inc_by(totals.changed as u64);
        metrics.blocked.inc_by(totals.blocked as u64);
        metrics.seconds.observe(started.elapsed().as_secs_f64());
        METRICS.decrypted.inc_by(totals.decrypted as u64);
        Ok(Inspection {
            outcome,
            tally: totals.tally,
            unread: totals.unread,
            counts: Counts {
                read: (batch.count() - totals.blocked) as u64,
                withheld: totals.blocked as u64,
                decrypted: totals.decrypted_records,
                written: 0,
            },
            ends_withheld: totals.blocked > 0 && totals.last_kept < Some(batch.last_offset_delta()),
        })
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
        let rewritten_limit = MAX_SIZE.min(2 * limit);
        let (rewritten, outcome) = (&mut self.rewritten, &mut self.outcome);
        rewritten.clear();
        let mut totals = Totals::default();
        let mut headers = Vec::new();
        // Runs of unchanged records are copied only when a changed one follows.
        let (mut rest, mut copied) = (plain, 0);
        for index in 0..batch.count() {
            let start = plain.len() - rest.len();
            let stored = Record::next(&mut rest)?;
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
            if rewritten.len() + rest.len() > rewritten_limit {
                return Err(BatchError::TooLarge);
            }
        }
        if !rest.is_empty() || batch.count() < 0 {
            return Err(WireError::Trailing.into());
        }
        if copied > 0 {
            rewritten.extend_from_slice(&plain[copied..]);
        }
        Ok(totals)
    }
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
