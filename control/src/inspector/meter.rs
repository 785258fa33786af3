//! Counts what this process does with each topic, until it is passed on for the audit.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::{AuditKind, Control, ControlError, Counts, MAX_USAGES_PER_REQUEST, Usage, lock};

type Topics = HashMap<String, (Counts, Option<AuditKind>)>;

#[derive(Default)]
pub(super) struct Meter {
    by_connection: Mutex<HashMap<String, Topics>>,
    /// So that the last call before an exit waits for one that is under way.
    sending: tokio::sync::Mutex<()>,
}

impl Meter {
    pub fn add(&self, connection: &str, topic: &str, counts: Counts, access: Option<AuditKind>) {
        let mut all = lock(&self.by_connection);
        let topics = match all.get_mut(connection) {
            Some(topics) => topics,
            None => all.entry(connection.into()).or_default(),
        };
        let has_room = topics.len() + 1 < MAX_USAGES_PER_REQUEST;
        let entry = match topics.get_mut(topic) {
            Some(entry) => entry,
            None => topics
                .entry(if has_room { topic } else { "*" }.into())
                .or_default(),
        };
        entry.0 += counts;
        // A refusal must not be lost behind a grant that follows it.
        entry.1 = entry
            .1
            .filter(|&it| it == AuditKind::TopicRefused)
            .or(access)
            .or(entry.1);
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
            let usage: Vec<_> = topics
                .into_iter()
                .map(|(topic, (counts, access))| Usage {
                    topic,
                    counts,
                    access,
                    unread: Default::default(),
                })
                .collect();
            if let Err(error) = control.audit(&connection, &usage, is_last).await {
                usage
                    .iter()
                    .for_each(|it| self.add(&connection, &it.topic, it.counts, it.access));
                outcome = Err(error);
            }
        }
        outcome
    }
}
