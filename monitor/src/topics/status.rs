//! Says what the whole group has found in each topic, from its commits and the ends of the logs.
//! So every replica gives the same answer, whichever of them did the reading.

use std::collections::{BTreeMap, HashMap};

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::metadata::MetadataTopic;
use topicveil_api::{MonitorReport, RuleDigest};
use topicveil_rules::{PartitionOffset, StartFrom, TopicState, TopicStatus};

use crate::client::{Offsets, Partition, REQUEST_TIMEOUT, list_of};
use crate::context::GroupConsumer;
use crate::lag::boundary;
use crate::offset_tracker::{Commit, Progress};

/// A topic, with the digest of its rules if it has any.
pub(super) type Listed<'a> = (&'a MetadataTopic, Option<RuleDigest>);

#[derive(Default)]
pub(super) struct TopicStatuses {
    /// Those of the last measurement. Commits trail a busy topic's end, so they are held to these.
    ends: Offsets,
    logged: HashMap<String, (TopicState, bool)>,
}

/// Where a partition's log begins and ends.
#[derive(Clone, Copy)]
struct Log {
    start: i64,
    end: i64,
    earlier_end: i64,
}

impl TopicStatuses {
    pub fn measure(
        &mut self,
        consumer: &GroupConsumer,
        start_from: StartFrom,
        topics: &[Listed],
    ) -> KafkaResult<Vec<TopicStatus>> {
        let (mut all, mut led) = (Vec::new(), Vec::new());
        for (topic, _) in topics.iter().filter(|(_, rules)| rules.is_some()) {
            for partition in topic.partitions() {
                let name = (topic.name().to_owned(), partition.id());
                // Asking about one with no leader would cost the answers about all.
                led.extend((partition.leader() >= 0).then(|| name.clone()));
                all.push(name);
            }
        }
        let commits = commits(consumer, &all)?;
        let starts = boundary(consumer, &led, Offset::Beginning)?;
        let ends = boundary(consumer, &led, Offset::End)?;
        for (partition, &start) in &starts {
            (consumer.context().tracker().assignment).note_start(partition, start);
        }

        let statuses = topics.iter().map(|&(topic, rules)| {
            let Some(rules) = rules else {
                return TopicStatus::without_rules(topic.name());
            };
            let partitions = topic.partitions().iter().map(|partition| {
                let name = (topic.name().to_owned(), partition.id());
                let log = starts.get(&name).zip(ends.get(&name));
                let log = log.map(|(&start, &end)| Log {
                    start,
                    end,
                    earlier_end: self.ends.get(&name).map_or(end, |&it| it.min(end)),
                });
                let commit = commits.get(&name).unwrap_or(&Commit::Absent);
                (name.1, commit.under(rules, start_from), log)
            });
            sum_up(topic.name(), partitions)
        });
        let statuses: Vec<_> = statuses.collect();
        self.ends = ends;
        self.log_changes(&statuses);
        Ok(statuses)
    }

    fn log_changes(&mut self, statuses: &[TopicStatus]) {
        let before = std::mem::take(&mut self.logged);
        for it in statuses {
            let now = (it.state, it.read_everything);
            if before.get(&it.name) != Some(&now) {
                tracing::info!(
                    topic = it.name,
                    state = ?it.state,
                    readEverything = it.read_everything,
                    records = it.records,
                    plaintext = it.plaintext,
                    unread = it.unread,
                    skipped = it.skipped,
                    "the state of a topic has changed"
                );
            }
            self.logged.insert(it.name.clone(), now);
        }
    }
}

fn commits(
    consumer: &GroupConsumer,
    partitions: &[Partition],
) -> KafkaResult<BTreeMap<Partition, Commit>> {
    if partitions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let question = list_of(partitions.iter().map(|it| (it, Offset::Invalid)))?;
    let answer = consumer.committed_offsets(question, REQUEST_TIMEOUT)?;
    Ok(Commit::all_in(&answer).into_iter().collect())
}

fn sum_up(
    topic: &str,
    partitions: impl Iterator<Item = (i32, Progress, Option<Log>)>,
) -> TopicStatus {
    let mut status = TopicStatus::without_rules(topic);
    let mut is_caught_up = None;
    for (partition, mut progress, log) in partitions {
        let mut has_read = false;
        if let Some(log) = log {
            if progress.next > log.end {
                // It is of a topic that has been made anew.
                progress = Progress::new(progress.rules, 0);
            }
            progress = progress.since(log.start);
            let done = progress.next.max(log.start);
            has_read = done >= log.earlier_end;
            status.lag += (log.end - done).max(0);
            status.skipped += (progress.from - log.start).max(0);
        }
        *is_caught_up.get_or_insert(true) &= has_read;
        status.records += progress.records as i64;
        status.plaintext += progress.plaintext.records as i64;
        status.unread += progress.unread.records as i64;
        let last = progress.plaintext.last;
        (status.last_plaintext).extend(last.map(|offset| PartitionOffset { partition, offset }));
    }
    status
        .last_plaintext
        .sort_unstable_by_key(|it| it.partition);
    (status.last_plaintext).truncate(MonitorReport::MAX_PARTITIONS);
    let is_caught_up = is_caught_up.unwrap_or(false);
    status.read_everything = is_caught_up && status.skipped == 0;
    status.state = match status {
        TopicStatus { plaintext: 1.., .. } => TopicState::Plaintext,
        TopicStatus { unread: 1.., .. } => TopicState::Unread,
        _ if !is_caught_up => TopicState::Reading,
        TopicStatus { skipped: 1.., .. } => TopicState::Skipped,
        _ => TopicState::Clean,
    };
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(partitions: &[(i64, i64, Option<[i64; 3]>)]) -> TopicState {
        let partitions = partitions.iter().map(|&(from, next, log)| {
            let progress = Progress {
                next,
                ..Progress::new(RuleDigest::default(), from)
            };
            let log = log.map(|[start, earlier_end, end]| Log {
                start,
                end,
                earlier_end,
            });
            (0, progress, log)
        });
        sum_up("t", partitions).state
    }

    #[test]
    fn a_topic_is_clean_only_if_every_partition_is_known_to_be_read() {
        let busy = (0, 100, Some([0, 90, 120]));
        let emptied = (0, 0, Some([70, 70, 70]));
        assert_eq!(state(&[busy, emptied]), TopicState::Clean);
        assert_eq!(state(&[]), TopicState::Reading);
        let (behind, leaderless) = ((0, 80, Some([0, 90, 90])), (0, 100, None));
        let made_anew = (0, 100, Some([0, 5, 5]));
        for other in [behind, leaderless, made_anew] {
            assert_eq!(state(&[busy, other]), TopicState::Reading);
        }
        assert_eq!(state(&[(50, 90, Some([49, 90, 90]))]), TopicState::Skipped);
        assert_eq!(state(&[(50, 90, Some([50, 90, 90]))]), TopicState::Clean);
    }
}
