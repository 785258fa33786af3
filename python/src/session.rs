//! One job's rules, keys and audit, set up as `topicveil protect` and `topicveil cat` set up theirs.

use std::sync::Arc;

use pyo3::PyResult;
use topicveil_api::Counts;
use topicveil_backends::Direct;
use topicveil_files::Task;
use topicveil_rules::{DEFAULT_CONNECTION, Direction};
use topicveil_runtime::{Inspector, TopicPolicy};

use crate::failure::{config, denied, of_control};
use crate::settings::Settings;

pub struct Session {
    inspector: Arc<Inspector>,
    topic: TopicPolicy,
    direction: Direction,
}

impl Session {
    pub async fn start(settings: Settings, direction: Direction) -> PyResult<Self> {
        let Settings { mut direct, topic } = settings;
        if direction == Direction::Fetch {
            direct.any_field = direct.workload.is_none();
            // A mistyped path would pass for a keyring with no keys yet.
            if let Some(path) = &direct.keyring {
                let missing = |error| config(format!("keyring {}: {error}", path.display()));
                path.metadata().map_err(missing)?;
            }
        }
        let direct = Direct::start(direct).await.map_err(of_control)?;
        if direction == Direction::Produce {
            direct.prepare_keys().await.map_err(of_control)?;
        }
        let inspector = Inspector::start(direct).await;
        let topic = match &topic {
            Some(name) => inspector.topic(DEFAULT_CONNECTION, name),
            None => inspector.without_topic(),
        };
        Ok(Self {
            inspector,
            topic,
            direction,
        })
    }

    pub fn task(&self) -> PyResult<Task> {
        match self.direction {
            Direction::Produce if !self.topic.inspects_produce() => Err(config(
                "no rule applies, so nothing would be protected: check `topic` against the rules' `topics`, `workload` against their namespaces, and their `direction`",
            )),
            Direction::Produce => Ok(Task::Protect(self.topic.clone())),
            Direction::Fetch if self.topic.is_denied() => {
                self.topic.count(Counts::default());
                Err(denied())
            }
            Direction::Fetch => Ok(Task::Reveal(self.topic.clone(), None)),
        }
    }

    /// The rules whose path no row has had.
    pub fn unmatched_rules(&self) -> Vec<String> {
        let rules = self.topic.rules().unseen(self.direction);
        rules.map(String::from).collect()
    }

    /// Writes the audit, and gives up people's keys.
    pub async fn end(self) {
        self.inspector.flush().await;
    }
}
