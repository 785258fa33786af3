//! The partitions of this replica, each with its [`Progress`].
//!
//! A partition's records count only once the consumer has been moved to where its progress says.
//! That is done after each assignment, and whenever the progress starts over.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use topicveil_api::RuleDigest;
use topicveil_rules::StartFrom;

use super::{Commit, Progress};
use crate::client::{Offsets, Partition, REQUEST_TIMEOUT, list_of};
use crate::context::GroupConsumer;
use crate::holds::Holds;

/// Gives a topic's digest, or `None` if no rule covers it.
pub(crate) type Rules<'a> = &'a mut dyn FnMut(&str) -> Option<RuleDigest>;

#[derive(Default)]
pub(crate) struct Assignment {
    /// In order.
    entries: Vec<Entry>,
    /// Records come in long runs of one partition, which then need no search.
    latest: usize,
    has_unplaced: bool,
}

struct Entry {
    partition: Partition,
    state: State,
    /// A batch of some partition could not be decoded, and it may be the next one of this.
    may_lack_a_batch: bool,
}

#[derive(Clone, Copy)]
enum State {
    /// Its commit has not been fetched.
    Unknown,
    Unplaced(Commit),
    Reading(Progress),
}

impl Entry {
    fn advance_to(&mut self, offset: i64) {
        if let State::Reading(progress) = &mut self.state
            && offset > progress.next
        {
            if std::mem::take(&mut self.may_lack_a_batch) {
                progress.records += 1;
                progress.unread.add(offset - 1);
            }
            progress.next = offset;
        }
    }
}

impl Assignment {
    pub fn new(mut partitions: Vec<Partition>) -> Self {
        partitions.sort_unstable();
        let entries = partitions.into_iter().map(|partition| Entry {
            partition,
            state: State::Unknown,
            may_lack_a_batch: false,
        });
        Self {
            entries: entries.collect(),
            latest: 0,
            has_unplaced: true,
        }
    }

    fn find(&mut self, topic: &str, id: i32) -> Option<usize> {
        let order = |it: &Entry| (it.partition.0.as_str(), it.partition.1).cmp(&(topic, id));
        if !self.entries.get(self.latest).map(order)?.is_eq() {
            self.latest = self.entries.binary_search_by(order).ok()?;
        }
        Some(self.latest)
    }

    fn entry(&mut self, (topic, id): &Partition) -> Option<&mut Entry> {
        self.find(topic, *id).map(|index| &mut self.entries[index])
    }

    /// Where to count the record at `offset`. `None` if it is to be dropped, and read again later.
    pub fn counting(
        &mut self,
        (topic, id, offset): (&str, i32, i64),
        rules: Option<RuleDigest>,
    ) -> Option<&mut Progress> {
        let index = self.find(topic, id)?;
        let entry = &mut self.entries[index];
        if let State::Reading(progress) = entry.state {
            let unplaced = if offset < progress.next {
                // The topic was made anew, or its log was truncated.
                Some(Progress::new(progress.rules, progress.from.min(offset)))
            } else {
                (rules != Some(progress.rules)).then_some(progress)
            };
            if let Some(progress) = unplaced {
                (entry.state, self.has_unplaced) = (State::Unplaced(Commit::Full(progress)), true);
            }
        }
        entry.advance_to(offset);
        entry.may_lack_a_batch = false;
        match &mut entry.state {
            State::Reading(progress) => Some(progress),
            _ => None,
        }
    }

    /// librdkafka goes on after such a batch, and rdkafka does not say whose it was.
    pub fn note_undecoded_batch(&mut self) {
        (self.entries.iter_mut()).for_each(|it| it.may_lack_a_batch = true);
    }

    /// The progress of each partition, given offsets before which all records have been counted.
    pub fn advance_to(&mut self, offsets: &Offsets) -> BTreeMap<Partition, Progress> {
        for (partition, &offset) in offsets {
            if let Some(entry) = self.entry(partition) {
                entry.advance_to(offset);
            }
        }
        self.progress().map(|(at, it)| (at.clone(), it)).collect()
    }

    pub fn progress(&self) -> impl Iterator<Item = (&Partition, Progress)> {
        self.entries.iter().filter_map(|entry| match entry.state {
            State::Reading(progress) => Some((&entry.partition, progress)),
            _ => None,
        })
    }

    /// Drops from the counts what Kafka has deleted before `start`.
    pub fn note_start(&mut self, partition: &Partition, start: i64) {
        if let Some(State::Reading(progress)) = self.entry(partition).map(|it| &mut it.state) {
            *progress = progress.since(start);
        }
    }

    /// Reads a partition again for its counts alone.
    pub fn count_again(&mut self, partition: &Partition) {
        if let Some(entry) = self.entry(partition)
            && let State::Reading(progress) = entry.state
        {
            entry.state = State::Unplaced(Commit::Full(progress.to_count_again()));
            self.has_unplaced = true;
        }
    }

    /// Call it after a change of policy, which an idle partition has no record to show.
    pub fn review(&mut self, rules: Rules) {
        for entry in &mut self.entries {
            if let State::Reading(progress) = entry.state
                && rules(&entry.partition.0) != Some(progress.rules)
            {
                entry.state = State::Unplaced(Commit::Full(progress));
            }
        }
        self.has_unplaced = true;
    }

    pub fn has_unplaced(&self) -> bool {
        self.has_unplaced
    }

    /// Moves the consumer to where each unplaced partition is to be read from. One with no rule
    /// keeps its commit, for the case that the rule comes back.
    pub fn place(
        &mut self,
        consumer: &GroupConsumer,
        holds: &mut Holds,
        start_from: StartFrom,
        rules: Rules,
    ) -> KafkaResult<()> {
        let fetched = self.fetch_commits(consumer);
        let mut starts = BTreeMap::new();
        for entry in &self.entries {
            if let State::Unplaced(commit) = entry.state
                && let Some(rules) = rules(&entry.partition.0)
            {
                starts.insert(entry.partition.clone(), commit.under(rules, start_from));
            }
        }
        if !starts.is_empty() {
            holds.release_partitions(consumer, |partition| starts.contains_key(partition))?;
            let offsets = starts.iter().map(|(partition, it)| match it.next {
                0 => (partition, Offset::Beginning),
                next => (partition, Offset::Offset(next)),
            });
            // It fails for a partition that the consumer has not begun to fetch.
            let sought = consumer.seek_partitions(list_of(offsets)?, REQUEST_TIMEOUT)?;
            let mut restarted = BTreeSet::new();
            for moved in sought.elements().iter().filter(|it| it.error().is_ok()) {
                let partition = (moved.topic().to_owned(), moved.partition());
                if let Some((entry, progress)) =
                    self.entry(&partition).zip(starts.remove(&partition))
                {
                    if progress.next == progress.from {
                        restarted.insert(partition.0);
                    }
                    (entry.state, entry.may_lack_a_batch) = (State::Reading(progress), false);
                }
            }
            if !restarted.is_empty() {
                tracing::info!(topics = ?restarted, "reading from the start, under the current rules");
            }
        }
        let is_unknown = |it: &Entry| matches!(it.state, State::Unknown);
        self.has_unplaced = !starts.is_empty() || self.entries.iter().any(is_unknown);
        fetched
    }

    fn fetch_commits(&mut self, consumer: &GroupConsumer) -> KafkaResult<()> {
        let unknown = (self.entries.iter()).filter(|it| matches!(it.state, State::Unknown));
        let question = list_of(unknown.map(|it| (&it.partition, Offset::Invalid)))?;
        if question.count() == 0 {
            return Ok(());
        }
        let answer = consumer.committed_offsets(question, REQUEST_TIMEOUT)?;
        for (partition, commit) in Commit::all_in(&answer) {
            if let Some(entry) = self.entry(&partition) {
                entry.state = State::Unplaced(commit);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: RuleDigest = RuleDigest {
        matching: 1,
        acting: 1,
    };

    fn two_partitions_at_10() -> Assignment {
        let mut assignment = Assignment::new(vec![("t".into(), 1), ("t".into(), 0)]);
        for entry in &mut assignment.entries {
            entry.state = State::Reading(Progress::new(RULES, 10));
        }
        assignment
    }

    #[test]
    fn a_batch_that_cannot_be_decoded_is_unread_in_the_partition_that_lacks_it() {
        let mut assignment = two_partitions_at_10();
        assignment.note_undecoded_batch();
        let mut unread = |id, offset| {
            let progress = assignment.counting(("t", id, offset), Some(RULES));
            progress.unwrap().unread.last
        };
        assert_eq!([unread(0, 10), unread(0, 20)], [None, None]);
        assert_eq!(unread(1, 15), Some(14));
    }

    #[test]
    fn nothing_is_counted_or_committed_under_other_rules_than_the_records_met() {
        let mut assignment = two_partitions_at_10();
        let other = Some(RuleDigest::default());
        assert!(assignment.counting(("t", 0, 10), other).is_none());
        assert!(assignment.counting(("t", 0, 11), Some(RULES)).is_none());
        let positions = [(("t".into(), 0), 12), (("t".into(), 1), 12)].into();
        let committed = assignment.advance_to(&positions);
        assert!(committed.keys().eq([&("t".to_owned(), 1)]));
    }
}
