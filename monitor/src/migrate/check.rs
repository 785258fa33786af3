//! Reads the copies back, and holds each against what the rules now make of its original.

use std::ops::Range;

use topicveil_sidecar::client::StoredRecord;

use super::kafka::Edge;
use super::reader::Reader;
use super::state::Migration;
use super::{Result, Run};

const RULES_CHANGED: &str = "is not what these rules and keys make of its original";

#[derive(Default)]
pub struct Checked {
    /// The first, with its place.
    pub fault: Option<String>,
    /// Copies whose originals retention or compaction has since removed.
    pub orphans: u64,
}

pub struct Check<'a> {
    pub migration: &'a Migration,
    pub destination: &'a str,
    /// If so, copies may be missing.
    pub is_compacted: bool,
}

impl Run<'_> {
    /// Every committed original at these offsets must have its copy, at the offset in the map.
    pub(super) fn check(
        &mut self,
        check: &Check,
        partition: i32,
        offsets: Range<i64>,
        checked: &mut Checked,
    ) -> Result<()> {
        let Some(map) = check.migration.maps.get(&partition) else {
            return Ok(());
        };
        let mut fail = |offset: i64, problem: &str| {
            let fault = || format!("the copy of partition {partition}, offset {offset} {problem}");
            checked.fault.get_or_insert_with(fault);
        };
        let (client, mut pairs) = (self.client, map.pairs(offsets.start).peekable());
        let copies = map.translate(offsets.start)..map.next_copy();
        let mut copies = Reader::new(client, check.destination, partition, copies);
        let originals = Reader::new(client, &self.options.topic, partition, offsets);
        let mut originals = originals.skipping(&check.migration.own_producers());
        let (mut next_copy, mut orphans, mut start) = (copies.next_record()?, 0, 0);
        while let Some(chunk) = originals.next_chunk()? {
            let (mut differing, mut resized) = (Vec::new(), Vec::new());
            for (original, expected) in chunk
                .records
                .iter()
                .zip(self.protector.protect(&chunk.records)?)
            {
                while pairs.next_if(|it| it.0 < original.offset).is_some() {
                    orphans += 1;
                }
                let Some((_, offset)) = pairs.next_if(|it| it.0 == original.offset) else {
                    fail(original.offset, "was never made");
                    continue;
                };
                while next_copy.as_ref().is_some_and(|it| it.offset < offset) {
                    next_copy = copies.next_record()?;
                }
                let Some(mut copy) = next_copy.take_if(|it| it.offset == offset) else {
                    // Another topic's retention is in force, and may have removed it as it would the original.
                    let is_elsewhere = check.migration.plan.in_place.is_none();
                    if is_elsewhere && !check.is_compacted && offset >= start {
                        start = client.offset(check.destination, partition, Edge::Start)?;
                    }
                    if !check.is_compacted && offset >= start {
                        fail(original.offset, "is missing");
                    }
                    continue;
                };
                (next_copy, copy.offset) = (copies.next_record()?, original.offset);
                if expected.is_emptied && copy.key == expected.record.key {
                    // The erasure may have come after the copy, whose envelopes then open no more.
                    differing.push((copy, expected.record));
                } else if expected.blocked.is_some()
                    || !has_same_shape(original, &expected.record, &copy)
                {
                    fail(original.offset, RULES_CHANGED);
                } else if copy != expected.record {
                    if length(&copy.value) != length(&expected.record.value) {
                        resized.push(differing.len());
                    }
                    differing.push((copy, expected.record));
                }
            }
            let resized: Vec<_> = resized.into_iter().map(|it| &differing[it]).collect();
            let wrong = self.first_with_other_values(&resized)?;
            if let Some(offset) = wrong.or(self.first_less_protected(&differing)?) {
                fail(offset, RULES_CHANGED);
            }
            self.console.advance(chunk.offsets);
        }
        checked.orphans += orphans + pairs.count() as u64;
        Ok(())
    }

    /// A framing may compress the envelopes, and so give the same record another length each time.
    fn first_with_other_values(
        &mut self,
        pairs: &[&(StoredRecord, StoredRecord)],
    ) -> Result<Option<i64>> {
        let both = pairs.iter().flat_map(|(copy, expected)| [copy, expected]);
        let values = self.protector.values(&Vec::from_iter(both))?;
        let mut compared = pairs.iter().zip(values.chunks(2));
        let first = compared.find(|(_, it)| it.first() != it.last());
        Ok(first.map(|((copy, _), _)| copy.offset))
    }

    /// No two envelopes are the same, so such copies are judged as a monitor would. To it, an envelope of
    /// a key that this run lacks is plaintext.
    fn first_less_protected(
        &mut self,
        pairs: &[(StoredRecord, StoredRecord)],
    ) -> Result<Option<i64>> {
        let found = self
            .protector
            .findings(&Vec::from_iter(pairs.iter().map(|it| &it.0)))?;
        let suspects: Vec<_> = pairs
            .iter()
            .zip(found)
            .filter(|(_, found)| *found > 0)
            .collect();
        let expected = Vec::from_iter(suspects.iter().map(|((_, expected), _)| expected));
        let allowed = self.protector.findings(&expected)?;
        let mut suspects = suspects.iter().zip(allowed);
        let first = suspects.find(|((_, found), allowed)| found > allowed);
        Ok(first.map(|(((copy, _), _), _)| copy.offset))
    }
}

fn length(part: &Option<Vec<u8>>) -> Option<usize> {
    part.as_ref().map(Vec::len)
}

/// A part that the rules leave alone must be the same. A header that they change must be as long.
fn has_same_shape(original: &StoredRecord, expected: &StoredRecord, copy: &StoredRecord) -> bool {
    let mut headers = expected.headers.iter().zip(&copy.headers);
    (copy.timestamp, &copy.key) == (expected.timestamp, &expected.key)
        && copy.value.is_some() == expected.value.is_some()
        && (copy.value == original.value) == (expected.value == original.value)
        && (copy.headers == original.headers) == (expected.headers == original.headers)
        && copy.headers.len() == expected.headers.len()
        && headers.all(|(one, other)| {
            one.name == other.name && length(&one.value) == length(&other.value)
        })
}
