//! How far one partition has been read, under which rules, and what was found.
//!
//! It is committed as the metadata of the offset, so the two never disagree, and whichever replica
//! gets the partition next carries on from it.

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use topicveil_api::RuleDigest;
use topicveil_rules::StartFrom;

use crate::client::Partition;

/// Stored in Kafka: only add fields, and give them defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub rules: RuleDigest,
    /// Where reading begins: 0, or what `startFrom: latest` chose.
    pub from: i64,
    pub next: i64,
    /// The events of records before this offset were made in an earlier pass.
    pub reported: i64,
    pub records: u64,
    pub plaintext: Found,
    pub unread: Found,
}

/// The records of one sort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Found {
    pub records: u64,
    pub last: Option<i64>,
}

impl Found {
    pub fn add(&mut self, offset: i64) {
        self.records += 1;
        self.last = Some(offset);
    }

    fn since(self, start: i64) -> Self {
        let last = self.last.filter(|&last| last >= start);
        let room = last.map_or(0, |last| last.abs_diff(start) + 1);
        let records = self.records.min(room);
        Self { records, last }
    }
}

/// What a group has committed for a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Commit {
    Absent,
    /// By an older release, by `startFrom: latest`, or by someone who reset the group.
    Bare(i64),
    Full(Progress),
}

impl Commit {
    /// Leaves out the partitions whose commit could not be read.
    pub fn all_in(list: &TopicPartitionList) -> Vec<(Partition, Self)> {
        let entries = list.elements().into_iter().filter(|it| it.error().is_ok());
        let commits = entries.map(|entry| {
            let commit = match entry.offset() {
                Offset::Offset(offset) => Self::new(offset, entry.metadata()),
                _ => Self::Absent,
            };
            ((entry.topic().to_owned(), entry.partition()), commit)
        });
        commits.collect()
    }

    fn new(offset: i64, metadata: &str) -> Self {
        match serde_json::from_str::<Progress>(metadata) {
            Ok(progress) if progress.next == offset => Self::Full(progress),
            _ => Self::Bare(offset),
        }
    }

    /// What of it holds under these rules. Nothing says what rules a bare offset was reached under.
    pub fn under(self, rules: RuleDigest, start_from: StartFrom) -> Progress {
        let from = match (self, start_from) {
            (Self::Absent, _) | (_, StartFrom::Earliest) => 0,
            (Self::Bare(from) | Self::Full(Progress { from, .. }), StartFrom::Latest) => from,
        };
        match self {
            Self::Full(it) if (it.rules, it.from) == (rules, from) => it,
            Self::Full(it) if (it.rules.matching, it.from) == (rules.matching, from) => Progress {
                rules,
                ..it.to_count_again()
            },
            _ => Progress::new(rules, from),
        }
    }
}

impl Progress {
    pub fn new(rules: RuleDigest, from: i64) -> Self {
        Self {
            rules,
            from,
            next: from,
            ..Self::default()
        }
    }

    /// For another pass that repeats no event.
    pub fn to_count_again(self) -> Self {
        Self {
            reported: self.reported.max(self.next),
            ..Self::new(self.rules, self.from)
        }
    }

    /// Without what Kafka has deleted before `start`. The counts are then upper bounds, and 0 is exact.
    pub fn since(self, start: i64) -> Self {
        Self {
            records: self.records.min(self.next.max(start).abs_diff(start)),
            plaintext: self.plaintext.since(start),
            unread: self.unread.since(start),
            ..self
        }
    }

    pub fn add_to(&self, list: &mut TopicPartitionList, partition: &Partition) -> KafkaResult<()> {
        let mut entry = list.add_partition(&partition.0, partition.1);
        entry.set_metadata(serde_json::to_string(self).unwrap_or_default());
        entry.set_offset(Offset::Offset(self.next))
    }
}

#[cfg(test)]
mod tests {
    use StartFrom::{Earliest, Latest};

    use super::*;

    const STORED: &str = r#"{"rules":{"matching":1,"acting":2},"from":10,"next":50,"reported":0,
        "records":40,"plaintext":{"records":20,"last":29},"unread":{"records":0,"last":null}}"#;

    fn rules(matching: u64, acting: u64) -> RuleDigest {
        RuleDigest { matching, acting }
    }

    #[test]
    fn a_commit_holds_only_for_its_own_rules_start_and_offset() {
        let next = |commit: Commit, rules, start_from| {
            let progress = commit.under(rules, start_from);
            (progress.next, progress.reported, progress.records)
        };
        let commit = Commit::new(50, STORED);
        assert_eq!(next(commit, rules(1, 2), Latest), (50, 0, 40));
        assert_eq!(next(commit, rules(1, 3), Latest), (10, 50, 0));
        assert_eq!(next(commit, rules(4, 2), Latest), (10, 0, 0));
        assert_eq!(next(commit, rules(1, 2), Earliest), (0, 0, 0));
        for metadata in ["", "{}", "\0", STORED] {
            let moved = Commit::new(70, metadata);
            assert_eq!(next(moved, rules(1, 2), Earliest), (0, 0, 0));
            assert_eq!(next(moved, rules(1, 2), Latest), (70, 0, 0));
        }
    }

    #[test]
    fn plaintext_is_counted_until_its_last_record_is_deleted() {
        let progress = Commit::new(50, STORED).under(rules(1, 2), Latest);
        let left = |start| {
            let Progress {
                records, plaintext, ..
            } = progress.since(start);
            (records, plaintext.records, plaintext.last)
        };
        assert_eq!(left(0), (40, 20, Some(29)));
        assert_eq!(left(29), (21, 1, Some(29)));
        assert_eq!(left(30), (20, 0, None));
        assert_eq!(left(99), (0, 0, None));
    }
}
