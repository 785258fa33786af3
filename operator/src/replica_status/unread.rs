//! The counts of unread records that pods report, kept small.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use topicveil_api::{OTHER_REASON, Unread, reason_name};

/// For each pod. The smaller counts past this are added up as one.
const MAX_ENTRIES: usize = 50;
const MAX_TOPIC_LENGTH: usize = 249;
const OTHER_TOPICS: &str = "*";

/// One entry for each topic and reason, in their order.
pub fn summed(counts: impl IntoIterator<Item = Unread>) -> Vec<Unread> {
    let mut sums = BTreeMap::<_, u64>::new();
    for count in counts.into_iter().filter(|it| it.records > 0) {
        let sum = sums.entry((count.topic, count.reason)).or_default();
        *sum = sum.saturating_add(count.records);
    }
    let entry = |((topic, reason), records)| Unread {
        topic,
        reason,
        records,
    };
    sums.into_iter().map(entry).collect()
}

/// Loses names, but no record of the total.
pub(super) fn bounded(mut counts: Vec<Unread>) -> Vec<Unread> {
    for count in &mut counts {
        count.reason = reason_name(&count.reason).into();
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if count.topic.len() > MAX_TOPIC_LENGTH || !count.topic.chars().all(is_legal) {
            count.topic = OTHER_TOPICS.into();
        }
    }
    let mut counts = summed(counts);
    counts.sort_by_key(|it| Reverse(it.records));
    for count in counts.iter_mut().skip(MAX_ENTRIES) {
        (count.topic, count.reason) = (OTHER_TOPICS.into(), OTHER_REASON.into());
    }
    summed(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(topic: impl ToString, reason: &str, records: u64) -> Unread {
        Unread {
            topic: topic.to_string(),
            reason: reason.into(),
            records,
        }
    }

    #[test]
    fn endless_topics_keep_the_largest_counts_and_the_total() {
        let kept = bounded((1..=1000).map(|n| count(n, "no-schema", n)).collect());
        assert_eq!(kept.len(), MAX_ENTRIES + 1);
        assert!(kept.contains(&count(1000, "no-schema", 1000)));
        assert_eq!(kept.iter().map(|it| it.records).sum::<u64>(), 500_500);
    }

    #[test]
    fn text_that_names_no_topic_or_reason_is_not_kept() {
        let odd = vec![
            count("a\x1b[2J", "<b>", u64::MAX),
            count("a".repeat(250), &"x".repeat(999), 1),
        ];
        assert_eq!(bounded(odd), [count("*", "other", u64::MAX)]);
    }
}
