//! Counts what this process does with each topic, until it is passed on for the audit.

use std::collections::HashMap;
use std::sync::Mutex;

use topicveil_api::{AuditKind, Control, ControlError, MAX_USAGES_PER_REQUEST, Usage};

use crate::lock;

/// By topic, or by topic and read.
type Topics = HashMap<String, Usage>;

#[derive(Default)]
pub(super) struct UsageCounter {
    by_connection: Mutex<HashMap<String, Topics>>,
    /// So that the last call before an exit waits for one that is under way.
    sending: tokio::sync::Mutex<()>,
}

impl UsageCounter {
    pub fn add(&self, connection: &str, topic: &str, more: Usage) {
        let mut all = lock(&self.by_connection);
        let topics = match all.get_mut(connection) {
            Some(topics) => topics,
            None => all.entry(connection.into()).or_default(),
        };
        let has_room = topics.len() + 1 < MAX_USAGES_PER_REQUEST;
        let of_read = more.id.as_ref().map(|id| format!("{topic}\0{id}"));
        let key = of_read.as_deref().unwrap_or(topic);
        let new = |topic: &str, id| Usage {
            topic: topic.into(),
            id,
            ..Usage::default()
        };
        let entry = match topics.get_mut(key) {
            Some(entry) => entry,
            None if has_room => topics.entry(key.into()).or_insert(new(topic, more.id)),
            None => topics.entry("*".into()).or_insert(new("*", None)),
        };
        entry.counts += more.counts;
        for (reason, records) in more.unread {
            *entry.unread.entry(reason).or_default() += records;
        }
        // A refusal must not be lost behind a grant that follows it.
        entry.access = entry
            .access
            .filter(|&it| it == AuditKind::TopicRefused)
            .or(more.access)
            .or(entry.access);
    }

    /// What fails is kept for next time.
    pub async fn send(&self, control: &dyn Control, is_last: bool) -> Result<(), ControlError> {
        let _turn = self.sending.lock().await;
        let taken: Vec<_> = lock(&self.by_connection)
            .iter_mut()
            .map(|(name, topics)| (name.clone(), std::mem::take(topics)))
            .collect();
        let mut outcome = Ok(());
        for (connection, topics) in taken {
            let usage: Vec<_> = topics.into_values().collect();
            if let Err(error) = control.audit(&connection, &usage, is_last).await {
                for unsent in usage {
                    self.add(&connection, &unsent.topic.clone(), unsent);
                }
                outcome = Err(error);
            }
        }
        outcome
    }
}
