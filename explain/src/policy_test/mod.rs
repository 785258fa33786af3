//! Policy tests: a writer, a topic, a record, and what is expected of each field.
//!
//! A test that could pass without testing anything is an error and not a success.

mod expectation;
mod file;
mod folder;

use topicveil_backends::DirectOptions;
use topicveil_crds::Resource;
use topicveil_rules::topics_match;

use self::file::Client;
pub use self::file::{Test, TestFile};
pub use self::folder::find_tests;
use crate::{InputError, Simulation, Verdict};

impl Test {
    /// A line for each expectation that is not met. `policy` has the manifests and throwaway keys.
    pub async fn run(&self, policy: &DirectOptions) -> Result<Vec<String>, InputError> {
        let refuse = |problem: String| InputError::new(&self.place, problem);
        let simulation = Simulation {
            topic: &self.topic,
            is_compacted: self.is_compacted,
            sample: &self.sample,
        };
        let writer = self.options_of(&self.writer, policy).map_err(refuse)?;
        let written = simulation.write(&writer).await;
        let written = written.map_err(|error| refuse(error.to_string()))?;
        if written.verdict == Verdict::Uncovered
            && !self.stored.expects(Verdict::Uncovered)
            && !self.has_rules(&writer)
        {
            return Err(refuse(format!(
                "no rule set covers {} on {}: correct the topic or the workload, or expect `stored: uncovered`",
                self.writer, self.topic
            )));
        }
        let checked = self.stored.check(&written).map_err(refuse)?;
        let mut failures = Vec::from_iter(checked.iter().map(|it| format!("stored: {it}")));
        for (reader, expected) in &self.reads {
            let options = self.options_of(reader, policy).map_err(refuse)?;
            let read = simulation.read(&written, &options).await;
            let checked = match read.map_err(|error| refuse(error.to_string()))? {
                Some(read) => expected.check(&read).map_err(refuse)?,
                None => vec!["nothing was stored".into()],
            };
            failures.extend(checked.iter().map(|it| format!("read by {reader}: {it}")));
        }
        Ok(failures)
    }

    fn covers_topic(&self, resource: &Resource) -> bool {
        let spec = resource.rule_set();
        spec.is_some_and(|it| topics_match(&it.topics, &self.topic))
    }

    /// Of either direction.
    fn has_rules(&self, options: &DirectOptions) -> bool {
        let mut sets = options.select(&options.manifests).into_iter();
        sets.any(|it| it.applies && self.covers_topic(&it.document.resource))
    }

    fn options_of(&self, client: &Client, policy: &DirectOptions) -> Result<DirectOptions, String> {
        let mut options = DirectOptions {
            workload: Some(client.workload.clone()),
            purpose: client.purpose.clone(),
            labels: client.labels.clone(),
            ..policy.clone()
        };
        // A person reads a source of the writer's namespace.
        let is_person = client.workload.is_person();
        let owner = if is_person { &self.writer } else { client };
        let namespace = &owner.workload.namespace;
        options.namespace = is_person.then(|| namespace.clone());
        let manifests = &mut options.manifests;
        // A test asks no registry.
        (manifests.documents).retain(|it| !matches!(it.resource, Resource::KafkaConnection(_)));
        if let Some(labels) = &owner.namespace_labels {
            let known = manifests.namespaces.entry(namespace.clone()).or_default();
            known.extend(labels.clone());
        }
        let mut sets = options.select(&options.manifests).into_iter();
        if let Some(set) = sets.find(|it| it.is_assumed && self.covers_topic(&it.document.resource))
        {
            return Err(format!(
                "the ClusterPiiRule {} selects namespaces by their labels: give `namespaceLabels` for {owner}, or add the Namespace {namespace} to the policy",
                set.document.name
            ));
        }
        Ok(options)
    }
}
