//! Spreads a sample over a topic's whole history. It does no I/O.
//!
//! Offsets say little about records where there is compaction or there are transactions. So a
//! stretch is a number of records, and each is placed once the one before it has been read.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Sample;
use super::sample::newest;

const USUAL_STRETCH: u64 = 50;
/// For each partition. Each costs a request, and at least one whole batch.
const FEWEST_STRETCHES: u64 = 4;
const MOST_STRETCHES: u64 = 20;
/// The search for a partition's newest record looks this many times further back each time.
const WIDENING: u64 = 4;
const USUAL_GAP: u64 = 1000;

/// A sample in several stretches of each partition, which is used up as it is read.
pub struct Spread {
    pub(super) topic: String,
    pub(super) partitions: BTreeMap<i32, Course>,
}

/// The first `records` records within `offsets`.
#[derive(Clone, Default)]
pub(super) struct Stretch {
    pub offsets: Range<i64>,
    pub records: u64,
}

/// The way through one partition: its newest stretch, and then the others from the oldest on.
#[derive(Default)]
pub(super) struct Course {
    /// What is left of the current stretch. Whoever reads it shortens it.
    pub left: Stretch,
    asked: Stretch,
    is_at_newest: bool,
    /// Where later stretches may lie.
    ahead: Range<i64>,
    /// Still to be read. Both include the current stretch.
    records: u64,
    stretches: u64,
    skipped: u64,
    /// As weights beside [`USUAL_GAP`]. What the first gains the last loses, by an amount that differs
    /// between partitions, so that they do not all miss the same eras.
    next_gap: u64,
    last_gap: u64,
}

impl Sample {
    /// About `limit` of these records, evenly from the partitions. However small `limit` is, each
    /// partition gives its oldest and its newest record, and from 3 on also one between them.
    pub fn spread(&self, limit: u64) -> Spread {
        let shares = newest(self.ranges.clone().into_iter().collect(), limit);
        let course = |((&id, stored), number): ((&i32, &Range<i64>), u64)| {
            let share = length(&shares[&id]).max(limit.clamp(2, 3));
            let first_gap = 2 * USUAL_GAP * number / (shares.len() as u64 + 1);
            (id, Course::new(stored.clone(), share, first_gap))
        };
        Spread {
            topic: self.topic.clone(),
            partitions: self.ranges.iter().zip(1..).map(course).collect(),
        }
    }
}

impl Spread {
    /// About how many records are still to be read.
    pub fn records(&self) -> u64 {
        self.partitions.values().map(|it| it.records).sum()
    }

    /// Those that have been passed over, or not yet reached.
    pub fn offsets_not_read(&self) -> u64 {
        self.partitions.values().map(Course::offsets_not_read).sum()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.partitions.values().all(|it| it.stretches == 0)
    }

    /// Call once the current stretch of every partition has been read.
    pub(super) fn move_on(&mut self) {
        self.partitions.values_mut().for_each(Course::move_on);
    }
}

impl Stretch {
    /// The most records that it can give.
    pub fn size(&self) -> u64 {
        self.records.min(length(&self.offsets))
    }
}

impl Course {
    fn new(stored: Range<i64>, share: u64, first_gap: u64) -> Self {
        let records = share.min(length(&stored));
        let stretches = match records < length(&stored) {
            true => (records / USUAL_STRETCH).clamp(FEWEST_STRETCHES, MOST_STRETCHES),
            false => 1,
        };
        let mut course = Self {
            is_at_newest: true,
            ahead: stored,
            records,
            stretches: stretches.min(records),
            next_gap: first_gap,
            last_gap: 2 * USUAL_GAP - first_gap,
            ..Self::default()
        };
        course.ask_for_newest(records / course.stretches.max(1));
        course
    }

    fn offsets_not_read(&self) -> u64 {
        let current = match self.is_at_newest {
            true => length(&self.left.offsets),
            false => 0,
        };
        self.skipped + length(&self.ahead) + current
    }

    fn ask(&mut self, offsets: Range<i64>, records: u64) {
        self.asked = Stretch { offsets, records };
        self.left = self.asked.clone();
    }

    fn ask_for_newest(&mut self, width: u64) {
        let end = self.ahead.end;
        self.ahead.end = end.saturating_sub_unsigned(width).max(self.ahead.start);
        self.ask(self.ahead.end..end, self.records.max(USUAL_STRETCH));
    }

    fn move_on(&mut self) {
        if self.stretches == 0 {
            return;
        }
        let left = std::mem::take(&mut self.left);
        let taken = self.asked.records - left.records;
        // The last offsets may be markers of transactions, or tombstones that are gone.
        if self.is_at_newest && taken == 0 && !self.ahead.is_empty() {
            return self.ask_for_newest(length(&self.asked.offsets).saturating_mul(WIDENING));
        }
        self.stretches -= 1;
        self.records = self.records.saturating_sub(taken).max(self.stretches);
        if std::mem::take(&mut self.is_at_newest) {
            self.skipped += length(&left.offsets);
        } else {
            let covered = self.ahead.start.abs_diff(left.offsets.start);
            self.ahead.start = left.offsets.start;
            self.skip(covered, taken);
        }
        if self.stretches == 0 || self.ahead.is_empty() {
            (self.stretches, self.records) = (0, 0);
        } else {
            self.ask(self.ahead.clone(), self.records / self.stretches);
        }
    }

    /// Leaves equal gaps, were the rest as dense as the last stretch: `taken` in `covered` offsets.
    fn skip(&mut self, covered: u64, taken: u64) {
        let needed = self.records.saturating_mul(covered) / taken.max(1);
        let spare = length(&self.ahead).saturating_sub(needed);
        let next = std::mem::replace(&mut self.next_gap, USUAL_GAP);
        let all = next + USUAL_GAP * self.stretches.saturating_sub(1) + self.last_gap;
        let gap = spare.saturating_mul(next) / all;
        self.ahead.start = self.ahead.start.saturating_add_unsigned(gap);
        self.skipped += gap;
    }
}

fn length(offsets: &Range<i64>) -> u64 {
    offsets.start.abs_diff(offsets.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets read in each partition, in order, and how many were not. All hold `records`.
    fn read(partitions: i32, end: i64, records: &[i64], limit: u64) -> (Vec<Vec<i64>>, u64) {
        let sample = Sample {
            topic: "t".into(),
            ranges: (0..partitions).map(|id| (id, 0..end)).collect(),
        };
        let (mut spread, mut read) = (sample.spread(limit), vec![vec![]; partitions as usize]);
        while !spread.is_finished() {
            for (course, read) in spread.partitions.values_mut().zip(&mut read) {
                let Stretch {
                    offsets,
                    records: wanted,
                } = &mut course.left;
                let first = records.partition_point(|&it| it < offsets.start);
                let mut next = records[first..].iter();
                while *wanted > 0 && !offsets.is_empty() {
                    offsets.start = match next.next().filter(|&&it| it < offsets.end) {
                        Some(&offset) => {
                            read.push(offset);
                            *wanted -= 1;
                            offset + 1
                        }
                        None => offsets.end,
                    };
                }
            }
            spread.move_on();
        }
        read.iter_mut().for_each(|it| it.sort_unstable());
        (read, spread.offsets_not_read())
    }

    fn widest_gap(offsets: &[i64]) -> i64 {
        offsets.windows(2).map(|it| it[1] - it[0]).max().unwrap()
    }

    #[test]
    fn no_era_of_a_twentieth_is_missed_and_the_rest_is_counted() {
        let (read, not_read) = read(1, 100_000, &Vec::from_iter(0..100_000), 1000);
        assert_eq!((read[0].len(), not_read), (1000, 99_000));
        assert!(widest_gap(&read[0]) < 5300);
    }

    #[test]
    fn a_small_sample_of_many_partitions_covers_different_eras_in_each() {
        let (read, _) = read(50, 10_000, &Vec::from_iter(0..10_000), 10);
        assert!(read.iter().all(|it| matches!(it[..], [0, _, 9999])));
        let mut all = read.concat();
        all.sort_unstable();
        assert!(widest_gap(&all) < 500);
    }

    #[test]
    fn a_few_partitions_together_leave_no_wide_gap() {
        for partitions in 2..30 {
            let (read, _) = read(partitions, 10_000, &Vec::from_iter(0..10_000), 1000);
            let mut all = read.concat();
            all.sort_unstable();
            assert!(
                widest_gap(&all) < 1250,
                "{partitions}: {}",
                widest_gap(&all)
            );
        }
    }

    #[test]
    fn gaps_and_markers_cost_no_records() {
        let compacted = Vec::from_iter((0..300).map(|it| 5000 + it * 3000));
        assert_eq!(read(1, 1_000_000, &compacted, 1000), (vec![compacted], 0));
        let committed = Vec::from_iter((0..20_000).step_by(2));
        assert_eq!(read(1, 20_000, &committed, 1000).0[0].len(), 1000);
        assert_eq!(read(1, 1_000_000, &[], 1000), (vec![vec![]], 0));
    }

    #[test]
    fn the_oldest_and_newest_are_read_none_twice_and_none_is_left_uncounted() {
        for end in 0..120 {
            for step in 1..5 {
                let records = Vec::from_iter((step - 1..end).step_by(step as usize));
                for limit in [1, 2, 3, 7, 50, 119, u64::MAX] {
                    let (read, not_read) = read(1, end, &records, limit);
                    let read = &read[0];
                    assert_eq!(
                        (read.first(), read.last()),
                        (records.first(), records.last())
                    );
                    assert!(read.is_sorted_by(|a, b| a < b));
                    assert!((records.len() - read.len()) as u64 <= not_read);
                    assert!(limit < end as u64 || not_read == 0);
                }
            }
        }
    }
}
