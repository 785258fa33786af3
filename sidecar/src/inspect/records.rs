//! Applies the rules to each record of a batch.

use std::time::{Duration, Instant};

use topicveil_api::Counts;
use topicveil_engine::{Header, Outcome, Verdict};
use topicveil_runtime::{Needs, Tally, TopicPolicy, UnreadCounts};

use super::{BatchOutcome, Inspection, Job, LARGE_SIZE, QUICK_SIZE, run_blocking};
use crate::metrics::{Inspected, METRICS};
use crate::wire::WireError;
use crate::wire::batch::{Batch, BatchError, Draft};
use crate::wire::compression::Codec;
use crate::wire::record::{Record, encode_headers};

/// As many as the largest batch that librdkafka makes by default.
const MAX_NAMED_RECORDS: usize = 10_000;

/// Buffers that serve one batch after another.
#[derive(Default)]
pub struct Scratch {
    plain: Vec<u8>,
    rewritten: Draft,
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
    /// verdicts, if a record has a need. With a `turn`, the thread's other connections are handed to
    /// another thread once the work has taken that long, or before a step that might.
    pub fn inspect(
        &mut self,
        policy: &TopicPolicy,
        needs: &mut Needs,
        (batch, job): (Batch, Job),
        limit: usize,
        turn: Option<Duration>,
    ) -> Result<(Inspection, Option<Verdicts>), BatchError> {
        let started = Instant::now();
        let plain = batch.records(&mut self.plain, limit)?;
        self.rewritten.clear();
        let mut run = RecordsRun {
            policy,
            needs,
            batch,
            job,
            limit,
            plain,
            rest: plain,
            index: 0,
            copied: 0,
            rewritten: &mut self.rewritten,
            outcome: &mut self.outcome,
            headers: Vec::new(),
            new_headers: &mut self.headers,
            totals: Totals::default(),
        };
        if !run.advance(turn.map(|turn| started + turn))? {
            run_blocking(|| run.advance(None))?;
        }
        let totals = run.finish()?;
        if !needs.is_empty() {
            return Ok((BatchOutcome::Unchanged.into(), None));
        }
        let plain_size = self.rewritten.plain_size();
        if plain_size > LARGE_SIZE {
            // Compressing needs the room.
            (self.plain, self.outcome) = Default::default();
        }
        let (draft, mut lease) = (&mut self.rewritten, None);
        let (outcome, metrics) = match job {
            Job::Produce(_) if totals.blocked > 0 => {
                (BatchOutcome::Blocked(totals.reasons), &METRICS.produce)
            }
            Job::Produce(resize) if totals.changed == 0 && !resize.is_in_doubt => {
                (BatchOutcome::Unchanged, &METRICS.produce)
            }
            Job::Produce(resize) => {
                let mut encode = || resize.encode(batch, draft, totals.digest);
                let may_stay = turn.is_none() || resize.is_quick(plain_size);
                let outcome = if may_stay {
                    encode()
                } else {
                    run_blocking(encode)
                };
                (outcome?, &METRICS.produce)
            }
            Job::Fetch(_) if totals.changed + totals.blocked == 0 => {
                (BatchOutcome::Unchanged, &METRICS.fetch)
            }
            Job::Fetch(expansion) => {
                let (left, codec) = (batch.count() - totals.blocked, batch.codec()?);
                if codec != Codec::None {
                    lease = expansion.admit(batch.size(), plain_size);
                }
                let rebuilt = if codec == Codec::None || lease.is_some() {
                    batch.rebuild_in_place(draft, left)
                } else {
                    batch.rebuild(draft.records(), left, codec)?
                };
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
            lease,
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
}

/// One run over the records of a batch. If any is changed or blocked, those that remain are left in
/// `rewritten`.
struct RecordsRun<'a> {
    policy: &'a TopicPolicy,
    needs: &'a mut Needs,
    batch: Batch<'a>,
    job: Job<'a>,
    limit: usize,
    plain: &'a [u8],
    /// The records from `index` on.
    rest: &'a [u8],
    index: i32,
    /// How far `plain` is dealt with. Unchanged records are copied only when a changed one follows.
    copied: usize,
    rewritten: &'a mut Draft,
    outcome: &'a mut Outcome,
    headers: Vec<Header<'a>>,
    new_headers: &'a mut Vec<u8>,
    totals: Totals,
}

impl<'a> RecordsRun<'a> {
    /// False if it stops short: at `deadline`, or before a record that could take it far past that.
    fn advance(&mut self, deadline: Option<Instant>) -> Result<bool, BatchError> {
        let (count, mut untimed) = (self.batch.count(), 0);
        while self.index < count {
            let mut after = self.rest;
            let stored = Record::next(&mut after)?;
            untimed += stored.encoded.len();
            if let Some(deadline) = deadline.filter(|_| untimed > QUICK_SIZE) {
                untimed = stored.encoded.len();
                if untimed > QUICK_SIZE || Instant::now() > deadline {
                    return Ok(false);
                }
            }
            self.apply(stored, after)?;
            (self.rest, self.index) = (after, self.index + 1);
        }
        Ok(true)
    }

    #[inline(always)]
    fn apply(&mut self, stored: Record<'a>, after: &[u8]) -> Result<(), BatchError> {
        let (totals, outcome, headers) = (&mut self.totals, &mut *self.outcome, &mut self.headers);
        let is_produce = matches!(self.job, Job::Produce(_));
        if self.index == 0 && is_produce && self.batch.sequence().is_some() {
            totals.digest = digest(stored);
        }
        headers.clear();
        stored.each_header(|name, value| headers.push(Header { name, value }))?;
        let record = topicveil_engine::Record {
            key: stored.key,
            value: stored.value,
            headers,
        };
        self.needs.check(match is_produce {
            true => self.policy.produce(&record, outcome),
            false => self.policy.fetch(&record, outcome),
        });
        if !self.needs.is_empty() {
            return Ok(());
        }
        totals
            .tally
            .add(stored.offset_delta.into(), &record, outcome.findings());
        let verdict = outcome.verdict();
        if verdict != Verdict::Blocked {
            totals.decrypted += outcome.decrypted();
            totals.decrypted_records += u64::from(outcome.decrypted() > 0);
            totals.unread.add(outcome);
            totals.last_kept = Some(stored.offset_delta);
        }
        if verdict == Verdict::Unchanged {
            return Ok(());
        }
        let size = self.plain.len();
        let rewritten = self
            .rewritten
            .end(size + if is_produce { size / 3 } else { 0 });
        let start = size - self.rest.len();
        if self.copied < start {
            rewritten.extend_from_slice(&self.plain[self.copied..start]);
        }
        self.copied = size - after.len();
        if verdict == Verdict::Changed {
            totals.changed += 1;
            write_changed(stored, outcome, self.new_headers, rewritten);
        } else {
            totals.blocked += 1;
            if is_produce && totals.reasons.len() < MAX_NAMED_RECORDS {
                let reason = outcome.block_reason().unwrap_or_default();
                totals.reasons.push((self.index, reason));
            }
        }
        match self.rewritten.records().len() + after.len() > self.limit {
            true => Err(BatchError::TooLarge(self.limit)),
            false => Ok(()),
        }
    }

    fn finish(self) -> Result<Totals, BatchError> {
        if !self.rest.is_empty() || self.batch.count() < 0 {
            return Err(WireError::Trailing.into());
        }
        if self.copied > 0 || self.job.resize().is_some_and(|it| it.is_in_doubt) {
            let unchanged = &self.plain[self.copied..];
            self.rewritten
                .end(unchanged.len())
                .extend_from_slice(unchanged);
        }
        Ok(self.totals)
    }
}

/// The same when a client sends the record again, though some then give it a new time.
fn digest(record: Record) -> u32 {
    let [key, value] = [record.key, record.value].map(Option::unwrap_or_default);
    crc_fast::crc32_iscsi(key).rotate_left(1) ^ crc_fast::crc32_iscsi(value)
}

#[inline]
fn write_changed(stored: Record, outcome: &Outcome, headers: &mut Vec<u8>, out: &mut Vec<u8>) {
    if let (None, Some(value), None) = (outcome.key(), outcome.value(), outcome.headers()) {
        return stored.write_with_value(value, out);
    }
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
