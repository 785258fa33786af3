//! The settings of topics, and when to ask a broker for them.
//!
//! A request waits for each lookup, so one lookup also asks for the topics that may come next.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use quick_cache::unsync::Cache;

use super::{MAX_NAME_LENGTH, MAX_TOPICS, SizeLimit};
use crate::lock;
use crate::wire::lookups::Configs;

const KNOWN_LIFETIME: Duration = Duration::from_secs(30);
/// For a batch so far below its topic's limit that a change is unlikely to matter.
const SMALL_BATCH_LIFETIME: Duration = Duration::from_secs(300);
const SMALL_BATCHES_IN_LIMIT: usize = 32;
/// No topic in real use refuses what so little grows to, so it is not worth a lookup.
const TINY_BATCH_SIZE: usize = 512;
/// Long, because a broker logs each request that it refuses.
const REFUSED_LIFETIME: Duration = Duration::from_secs(3600);
/// Short, because until the broker answers, records are blocked that could be quarantined.
const UNKNOWN_CLEANUP_LIFETIME: Duration = Duration::from_secs(10);
const MAX_TOPICS_IN_LOOKUP: usize = 5000;

#[derive(Clone, Copy, Default)]
pub struct TopicSettings {
    pub limit: SizeLimit,
    /// By its `cleanup.policy`. `None` if the broker did not give it.
    pub is_compacted: Option<bool>,
}

#[derive(Default)]
struct Entry {
    /// `None` for a topic that was only listed, or was passed over because no rule changes it.
    settings: Option<TopicSettings>,
    checked: Option<Instant>,
    was_refused: bool,
    is_written: bool,
}

impl Entry {
    fn is_fresh(&self, needs_cleanup_policy: bool, now: Instant) -> bool {
        let lifetime = match self.settings.map(|it| it.is_compacted) {
            Some(None) if needs_cleanup_policy => UNKNOWN_CLEANUP_LIFETIME,
            _ if self.was_refused => REFUSED_LIFETIME,
            _ => KNOWN_LIFETIME,
        };
        self.checked.is_some_and(|at| now < at + lifetime)
    }
}

pub struct SettingsCache(Mutex<Cache<String, Entry>>);

impl Default for SettingsCache {
    fn default() -> Self {
        Self(Mutex::new(Cache::new(MAX_TOPICS)))
    }
}

impl SettingsCache {
    /// A client has asked about this topic, and so may write to it.
    pub fn note_listed(&self, topic: &str) {
        self.change(topic, |_| {});
    }

    /// For a topic that is being written. `None` when it is time to ask.
    pub fn get(
        &self,
        topic: &str,
        needs_cleanup_policy: bool,
        batch_size: usize,
        now: Instant,
    ) -> Option<TopicSettings> {
        let mut entries = lock(&self.0);
        if batch_size <= TINY_BATCH_SIZE
            && !needs_cleanup_policy
            && entries.peek(topic).is_none_or(|it| it.settings.is_none())
        {
            return Some(TopicSettings::default());
        }
        let mut entry = entries.get_mut(topic)?;
        let settings = entry.settings?;
        let will_do = !needs_cleanup_policy
            && batch_size < settings.limit.bytes / SMALL_BATCHES_IN_LIMIT
            && entry
                .checked
                .is_some_and(|at| now < at + SMALL_BATCH_LIFETIME);
        (will_do || entry.is_fresh(needs_cleanup_policy, now)).then(|| {
            entry.is_written = true;
            settings
        })
    }

    /// The topics to ask about along with `topic`. Those that were never written are asked about only
    /// when one of their kind is.
    pub fn due_with(
        &self,
        topic: &str,
        needs_cleanup_policy: bool,
        now: Instant,
        is_enforced: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let due: Vec<String> = {
            let entries = lock(&self.0);
            let is_written = entries.peek(topic).is_some_and(|it| it.is_written);
            let others = entries.iter().filter(|(name, entry)| {
                (entry.is_written || !is_written)
                    && !entry.is_fresh(needs_cleanup_policy, now)
                    && *name != topic
            });
            let others = others.take(MAX_TOPICS_IN_LOOKUP);
            others.map(|(name, _)| name.clone()).collect()
        };
        let (mut asked, passed_over): (Vec<_>, _) = due.into_iter().partition(|it| is_enforced(it));
        for name in passed_over {
            self.change(&name, |entry| {
                (entry.settings, entry.checked) = (None, Some(now));
            });
        }
        self.change(topic, |entry| entry.is_written = true);
        asked.push(topic.into());
        asked
    }

    pub fn set(&self, topic: &str, answer: Configs, now: Instant) -> TopicSettings {
        let mut settings = TopicSettings {
            is_compacted: answer.is_compacted,
            ..TopicSettings::default()
        };
        self.change(topic, |entry| {
            let known = |bytes| SizeLimit::known(bytes, answer.stored_codec);
            let earlier = entry.settings.unwrap_or_default().limit;
            settings.limit = answer.max_message_bytes.map_or(earlier, known);
            (entry.settings, entry.checked) = (Some(settings), Some(now));
            entry.was_refused = answer.max_message_bytes.is_none();
        });
        settings
    }

    /// For what the broker's answers to batches have shown.
    pub fn adjust_limit(&self, topic: &str, adjust: impl FnOnce(&mut SizeLimit)) {
        self.change(topic, |entry| {
            adjust(&mut entry.settings.get_or_insert_default().limit);
        });
    }

    fn change(&self, topic: &str, change: impl FnOnce(&mut Entry)) {
        let mut entries = lock(&self.0);
        if topic.len() <= MAX_NAME_LENGTH && !entries.contains_key(topic) {
            entries.insert(topic.into(), Entry::default());
        }
        if let Some(mut entry) = entries.get_mut(topic) {
            change(&mut entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: Configs = Configs {
        max_message_bytes: Some(9000),
        is_compacted: Some(false),
        stored_codec: None,
    };

    fn ask(cache: &SettingsCache, topic: &str, now: Instant) -> Vec<String> {
        assert!(cache.get(topic, false, 5000, now).is_none());
        let mut asked = cache.due_with(topic, false, now, |it| it != "uncovered");
        for topic in &asked {
            cache.set(topic, KNOWN, now);
        }
        asked.sort();
        asked
    }

    #[test]
    fn one_lookup_serves_every_listed_topic_and_one_more_renews_those_that_are_written() {
        let (cache, now) = (SettingsCache::default(), Instant::now());
        for topic in ["a", "b", "idle", "uncovered"] {
            cache.note_listed(topic);
        }
        assert_eq!(ask(&cache, "a", now), ["a", "b", "idle"]);
        assert_eq!(cache.get("b", false, 5000, now).unwrap().limit.bytes, 9000);
        assert_eq!(ask(&cache, "b", now + KNOWN_LIFETIME), ["a", "b"]);
        assert_eq!(ask(&cache, "uncovered", now), ["uncovered"]);
    }

    #[test]
    fn a_small_batch_makes_do_with_an_older_limit_but_not_an_older_cleanup_policy() {
        let (cache, now) = (SettingsCache::default(), Instant::now());
        cache.set("a", KNOWN, now);
        assert!(cache.get("a", false, 100, now + KNOWN_LIFETIME).is_some());
        assert!(cache.get("a", true, 100, now + KNOWN_LIFETIME).is_none());
        assert!(
            cache
                .get("a", false, 100, now + SMALL_BATCH_LIFETIME)
                .is_none()
        );
    }

    #[test]
    fn a_lowered_limit_lasts_until_a_broker_gives_the_real_one() {
        let (cache, now) = (SettingsCache::default(), Instant::now());
        cache.adjust_limit("a", |limit| limit.on_refused(8000));
        assert_eq!(cache.set("a", Configs::default(), now).limit.bytes, 4000);
        assert_eq!(cache.set("a", KNOWN, now).limit.bytes, 9000);
    }
}
