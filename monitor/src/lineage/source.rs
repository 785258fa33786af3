//! Where the events are.

use topicveil_crds::{Manifests, Resource};

use crate::discovery::{Sample, SampleError, Sampler};

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Kafka(#[from] SampleError),
    #[error("there is no topic {0}, or this login may not describe it")]
    NoTopic(String),
}

/// The violations and audit topics that the manifests name.
pub fn event_topics(manifests: &Manifests) -> Vec<String> {
    let named = manifests
        .documents
        .iter()
        .flat_map(|document| match &document.resource {
            Resource::KafkaConnection(spec) => {
                [spec.violations_topic.clone(), spec.audit_topic.clone()]
            }
            Resource::TopicMonitor(spec) => [spec.violations_topic.clone(), None],
            _ => [None, None],
        });
    named.flatten().collect()
}

/// All that these topics now hold, each topic once.
pub fn whole_topics(sampler: &Sampler, names: &[String]) -> Result<Vec<Sample>, SourceError> {
    let mut topics = sampler.topics()?;
    if let Some(missing) = names.iter().find(|name| !topics.contains_key(*name)) {
        return Err(SourceError::NoTopic(missing.clone()));
    }
    topics.retain(|topic, _| names.contains(topic));
    let samples = sampler.choose_all(&topics, u64::MAX);
    Ok(samples.collect::<Result<_, _>>()?)
}
