//! What a monitor reads, and as which group.

use std::path::{Path, PathBuf};

use topicveil_crds::{Manifests, Resource, TopicMonitorSpec};
use topicveil_rules::{DEFAULT_CONNECTION, pod};

const DEFAULT_GROUP: &str = "topicveil-monitor";

pub struct Options {
    pub spec: TopicMonitorSpec,
    /// The connection's name in the policy.
    pub connection: String,
    /// The consumer group, which replicas share.
    pub group: String,
    /// A folder laid out like a mounted Secret. Changes to it take effect with no restart.
    pub credentials: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("-f holds the TopicMonitors {0} and {1}: give each a process of its own")]
pub struct SeveralMonitors(String, String);

impl Options {
    /// For a pod of the Deployment that the operator makes.
    pub fn in_pod(spec: TopicMonitorSpec, group: String) -> Self {
        let connection = spec.connection_name().to_owned();
        let folder = Path::new(pod::CREDENTIALS_FOLDER).join(&connection);
        Self {
            credentials: spec.credentials_secret.is_some().then_some(folder),
            spec,
            connection,
            group,
        }
    }

    /// Those of the TopicMonitor among the manifests. With none, there are no topics.
    pub fn from_manifests(manifests: &Manifests) -> Result<Self, SeveralMonitors> {
        let mut monitors =
            manifests
                .documents
                .iter()
                .filter_map(|document| match &document.resource {
                    Resource::TopicMonitor(spec) => Some((&document.name, spec)),
                    _ => None,
                });
        let (group, spec) = match (monitors.next(), monitors.next()) {
            (None, _) => (DEFAULT_GROUP.into(), TopicMonitorSpec::default()),
            (Some((name, spec)), None) => (format!("{DEFAULT_GROUP}.{name}"), spec.clone()),
            (Some((first, _)), Some((second, _))) => {
                return Err(SeveralMonitors(first.clone(), second.clone()));
            }
        };
        Ok(Self {
            spec,
            connection: DEFAULT_CONNECTION.into(),
            group,
            credentials: None,
        })
    }
}
