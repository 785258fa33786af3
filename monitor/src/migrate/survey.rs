//! The first pass, which writes nothing: what the rules would do, and why a migration must not begin.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use topicveil_sidecar::client::{Codec, StoredRecord};

use super::copy::{self, FILLER_HEADER};
use super::envelopes::replaces_envelope;
use super::expiry::Expiry;
use super::journal::now;
use super::merges::Merges;
use super::protect::Protected;
use super::reader::{Reader, length};
use super::settings::Settings;
use super::{Mode, Result, Run, spell};

/// Of committed records, except for `aborted`.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub records: u64,
    pub changed: u64,
    /// Matched by a rule that does not change it.
    pub left_in_clear: u64,
    pub unread: u64,
    pub aborted: u64,
}

#[derive(Default)]
pub struct Surveyed {
    pub counts: Counts,
    pub has_aborted_plaintext: bool,
    /// The oldest and the newest, of those that have one.
    pub times: Option<(i64, i64)>,
    pub bytes: u64,
    /// Known only where `retention.bytes` is set.
    copy_bytes: u64,
}

#[derive(Default)]
pub struct Survey {
    pub partitions: Vec<Surveyed>,
    /// For each kind, how often it was met and the first case.
    problems: BTreeMap<Problem, (u64, String)>,
    unread_reasons: BTreeSet<&'static str>,
    largest_batch: usize,
    /// How much sooner than its original retention may remove a copy.
    expiry_lead: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    LostJournal,
    Blocked,
    Misled,
    TooLarge,
    NoKey,
    MergedKeys,
    UnknownEnvelope,
    PastRetention,
    Expired,
}

impl Run<'_> {
    /// `settings` are those under which the copies will be kept.
    pub(super) fn survey(
        &mut self,
        ranges: &[Range<i64>],
        own_producers: &BTreeSet<i64>,
        settings: &Settings,
    ) -> Result<Survey> {
        let step = format!("reading {}, and writing nothing", self.options.topic);
        self.console.step(&step, ranges.iter().map(length).sum());
        self.survey_quietly(ranges, own_producers, settings)
    }

    pub(super) fn survey_quietly(
        &mut self,
        ranges: &[Range<i64>],
        own_producers: &BTreeSet<i64>,
        settings: &Settings,
    ) -> Result<Survey> {
        let (client, topic) = (self.client, &self.options.topic);
        let mut survey = Survey::default();
        for (partition, range) in (0..).zip(ranges) {
            let reader =
                || Reader::new(client, topic, partition, range.clone()).skipping(own_producers);
            let (mut found, mut merges, mut first_pass) =
                (Surveyed::default(), Merges::default(), reader());
            let retention = settings.retention("retention.ms");
            let mut expiry = retention.map(|it| Expiry::new(it, now()));
            while let Some(chunk) = first_pass.next_chunk()? {
                expiry.iter_mut().for_each(|it| it.add(&chunk));
                let (copies, codec) = (
                    self.protector.protect(&chunk.records)?,
                    settings.codec(chunk.codec),
                );
                for (original, copy) in chunk.records.iter().zip(&copies) {
                    found.count(original, copy);
                    survey.examine(partition, original, copy, settings, codec)?;
                    if !self.options.allows_merged_keys {
                        merges.add(original, copy);
                    }
                }
                if settings.retention("retention.bytes").is_some() {
                    let copies: Vec<_> = copies.into_iter().map(|it| it.record).collect();
                    for batch in copy::cut(&copies, settings.max_batch_size()) {
                        found.copy_bytes += copy::stored_size(batch, codec)? as u64;
                    }
                }
                let aborted = self.protector.protect(&chunk.aborted)?;
                found.has_aborted_plaintext |=
                    (chunk.aborted.iter().zip(&aborted)).any(|(original, it)| {
                        *original != it.record || it.blocked.is_some() || it.unread.is_some()
                    });
                found.counts.aborted += aborted.len() as u64;
                found.bytes += chunk.bytes;
                self.console.advance(chunk.offsets);
            }
            if merges.needs_second_pass() {
                let mut second_pass = reader();
                while let Some(record) = second_pass.next_record()? {
                    merges.add_again(&record);
                }
            }
            if let Some((one, other)) = merges.first {
                survey.add(Problem::MergedKeys, || {
                    format!("partition {partition}, offsets {one} and {other}")
                });
            }
            if settings
                .retention("retention.bytes")
                .is_some_and(|it| found.copy_bytes > it.max(found.bytes))
            {
                survey.add(Problem::PastRetention, || {
                    format!("partition {partition} needs {} bytes", found.copy_bytes)
                });
            }
            let is_left_alone = matches!(self.options.mode, Mode::InPlace { .. })
                && (
                    found.counts.changed,
                    found.has_aborted_plaintext,
                    range.start,
                ) == (0, false, 0);
            if let Some(expiry) = expiry.filter(|_| !is_left_alone) {
                survey.expiry_lead = survey.expiry_lead.max(expiry.lead());
                if let Some(offset) = expiry.kept_by_marker {
                    survey.add(Problem::Expired, || {
                        format!("partition {partition}, offset {offset}")
                    });
                }
            }
            survey.partitions.push(found);
        }
        if self.options.allows_unknown_envelopes {
            survey.problems.remove(&Problem::UnknownEnvelope);
        }
        // A writer can append these only while a migration has suspended compaction, which must end.
        if !own_producers.is_empty()
            && let Some((count, first)) = survey.problems.remove(&Problem::NoKey)
        {
            self.console.warn(&format!(
                "{count} records have no key, the first at {first}: compaction will drop them once it is back on"
            ));
        }
        Ok(survey)
    }

    /// Returns whether something will stay in clear or unread.
    pub(super) fn warn_about(&self, survey: &Survey) -> bool {
        let (in_clear, unread) = (
            survey.total(|it| it.left_in_clear),
            survey.total(|it| it.unread),
        );
        if in_clear > 0 {
            self.console.warn(&format!(
                "{in_clear} records keep values that a monitor will report: their rules only report, are a dry run, or have a condition on a value that is masked or encrypted"
            ));
        }
        if unread > 0 {
            let reasons = Vec::from_iter(survey.unread_reasons.iter().copied()).join(", ");
            self.console.warn(&format!(
                "{unread} records have a part that the rules cannot read ({reasons}), which stays as it is and may be plaintext"
            ));
        }
        if !survey.expiry_lead.is_zero() {
            self.console.warn(&format!(
                "retention may remove copies up to {} sooner than their originals, which it kept from the end of their \
                 transactions and not from their own times: raise retention.ms to keep them as long",
                spell(survey.expiry_lead)
            ));
        }
        if survey.total(|it| it.changed) > 0 {
            for rule in self.protector.unseen() {
                self.console
                    .warn(&format!("no record has the path of rule {rule}"));
            }
        }
        in_clear + unread > 0
    }
}

impl Surveyed {
    fn count(&mut self, original: &StoredRecord, copy: &Protected) {
        let counts = &mut self.counts;
        counts.records += 1;
        counts.changed += u64::from(*original != copy.record);
        counts.left_in_clear += u64::from(copy.stays_in_clear);
        counts.unread += u64::from(copy.unread.is_some());
        if let time @ 0.. = original.timestamp {
            let (oldest, newest) = self.times.unwrap_or((time, time));
            self.times = Some((oldest.min(time), newest.max(time)));
        }
    }
}

impl Survey {
    fn examine(
        &mut self,
        partition: i32,
        original: &StoredRecord,
        copy: &Protected,
        settings: &Settings,
        codec: Codec,
    ) -> Result<()> {
        let place = || format!("partition {partition}, offset {}", original.offset);
        if original.headers.iter().any(|it| it.name == FILLER_HEADER) {
            self.add(Problem::LostJournal, place);
            return Ok(());
        }
        if let Some(reason) = &copy.blocked {
            let problem = if copy.is_misled {
                Problem::Misled
            } else {
                Problem::Blocked
            };
            self.add(problem, || format!("{}: {reason}", place()));
            return Ok(());
        }
        self.unread_reasons.extend(copy.unread.map(|it| it.name()));
        if replaces_envelope(original, &copy.record) {
            self.add(Problem::UnknownEnvelope, place);
        }
        if original.key.is_none() && settings.is_compacted() {
            self.add(Problem::NoKey, place);
        }
        let limit = settings.max_batch_size();
        if copy.record.size() > copy::room(limit) {
            let size = copy::stored_size(std::slice::from_ref(&copy.record), codec)?;
            self.largest_batch = self.largest_batch.max(size);
            if size > limit {
                self.add(Problem::TooLarge, place);
            }
        }
        Ok(())
    }

    fn add(&mut self, problem: Problem, case: impl FnOnce() -> String) {
        self.problems
            .entry(problem)
            .or_insert_with(|| (0, case()))
            .0 += 1;
    }

    /// Adds what a survey of the records that follow has found in clear or unread.
    pub fn add_later(&mut self, later: Self) {
        self.unread_reasons.extend(later.unread_reasons);
        self.expiry_lead = self.expiry_lead.max(later.expiry_lead);
        self.partitions
            .resize_with(later.partitions.len(), Surveyed::default);
        for (sum, later) in self.partitions.iter_mut().zip(later.partitions) {
            sum.counts.left_in_clear += later.counts.left_in_clear;
            sum.counts.unread += later.counts.unread;
        }
    }

    pub fn total(&self, count: impl Fn(&Counts) -> u64) -> u64 {
        self.partitions.iter().map(|it| count(&it.counts)).sum()
    }

    pub fn counts(&self) -> Vec<Counts> {
        self.partitions.iter().map(|it| it.counts).collect()
    }

    /// `topic` is the one whose settings the copies get.
    pub fn refusals(&self, topic: &str) -> Vec<String> {
        let refusals = self.problems.iter().map(|(problem, (count, first))| match problem {
            Problem::LostJournal => format!(
                "an unfinished migration has left copies after {first}, and its journal is gone, so they would be \
                 doubled: restore the journal"
            ),
            Problem::Blocked => format!(
                "{count} records would be dropped, the first at {first}. Mask, encrypt or quarantine them instead"
            ),
            Problem::Misled => format!(
                "{count} records may lose a value that the rules meant to keep, the first at {first}. Migrate in two \
                 runs, with -f: first with only that rule and those that protect what it reads, then with all but that rule"
            ),
            Problem::TooLarge => format!(
                "{count} records would be dropped for their size once protected, the first at {first}: raise \
                 max.message.bytes of {topic}, and segment.bytes if it is lower, above {}",
                self.largest_batch
            ),
            Problem::NoKey => format!(
                "{count} records have no key, so compaction would drop them, the first at {first}: \
                 set cleanup.policy of {topic} to delete, or copy them --to such a topic"
            ),
            Problem::MergedKeys => format!(
                "different keys would merge into one, first at {first}: encrypt record keys with a deterministic key \
                 instead of masking them, or pass --allow-merged-keys"
            ),
            Problem::UnknownEnvelope => format!(
                "{count} records hold an envelope that would be encrypted again or masked, as one of an unknown key is, \
                 the first at {first}: use the keys that wrote the topic, or pass --allow-unknown-envelopes"
            ),
            Problem::Expired => format!(
                "retention may drop copies at once: the records before {first} have times past it, and are kept \
                 only by the time at which their transaction ended. Raise retention.ms of {topic}"
            ),
            Problem::PastRetention => format!(
                "the copies are larger than the originals, and retention would drop the oldest ({first}): \
                 raise retention.bytes of {topic}"
            ),
        });
        refusals.collect()
    }
}
