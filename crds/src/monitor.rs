use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topicveil_rules::{
    DEFAULT_CONNECTION, Discovery, SpecError, StartFrom, TopicStatus, check_topic_globs,
    check_topic_name,
};

use crate::is_default;
use crate::k8s::{Condition, ResourceRequirements};

/// What to read, and where to report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "kube", derive(kube::CustomResource))]
#[cfg_attr(
    feature = "kube",
    kube(
        group = "topicveil.dev",
        version = "v1alpha1",
        kind = "TopicMonitor",
        namespaced
    )
)]
#[cfg_attr(
    feature = "kube",
    kube(category = "topicveil", status = "MonitorStatus", derive = "PartialEq")
)]
#[cfg_attr(
    feature = "kube",
    kube(
        doc = "A consumer group that checks what reached Kafka, from any writer, against the rules of its namespace. It becomes a Deployment."
    )
)]
#[cfg_attr(
    feature = "kube",
    kube(scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ))
)]
#[cfg_attr(
    feature = "kube",
    kube(printcolumn = r#"{"name":"Topics","type":"string","jsonPath":".spec.topics"}"#)
)]
#[cfg_attr(
    feature = "kube",
    kube(
        printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.readyReplicas"}"#
    )
)]
#[cfg_attr(
    feature = "kube",
    kube(
        printcolumn = r#"{"name":"Clean","type":"string","jsonPath":".status.conditions[?(@.type==\"Clean\")].status"}"#
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TopicMonitorSpec {
    /// Topics to read, as globs with `*` and `?`. New topics that match are picked up.
    pub topics: Vec<String>,

    /// The topic for violation events. Omitted: they go to the monitor's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub violations_topic: Option<String>,

    /// Name of a KafkaConnection. Default: `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,

    /// A Secret in this namespace with the monitor's Kafka login. Whoever applies the
    /// TopicMonitor must be allowed to read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<String>,

    /// Pods in the consumer group.
    #[serde(default = "one")]
    pub replicas: i32,

    /// `earliest` (default) reads all that is stored. `latest` skips what was there when the
    /// monitor first started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_from: StartFrom,

    /// CPU and memory for each pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,

    /// Run every detector on every field, and list in the status those that hold PII in clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub discover: bool,
}

fn one() -> i32 {
    1
}

impl TopicMonitorSpec {
    pub fn connection_name(&self) -> &str {
        self.connection.as_deref().unwrap_or(DEFAULT_CONNECTION)
    }

    pub fn check(&self) -> Result<(), SpecError> {
        if self.topics.is_empty() {
            return Err(SpecError::new(
                "topics",
                "list at least one topic, or \"*\" for all",
            ));
        }
        if self.replicas < 0 {
            return Err(SpecError::new("replicas", "give 0 or more"));
        }
        check_topic_globs(&self.topics)?;
        self.violations_topic
            .iter()
            .try_for_each(|name| check_topic_name("violationsTopic", name))
    }
}

/// The state of the monitor's Deployment, and what it has found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MonitorStatus {
    /// `Ready` says whether the monitor's pods are reading. `Clean` says that every topic
    /// has been read under the current rules, with nothing found in clear or unread.
    pub conditions: Vec<Condition>,

    /// The monitor's consumer group in Kafka.
    pub group: String,

    /// Pods that exist.
    pub replicas: i32,

    /// Pods that are reading.
    pub ready_replicas: i32,

    /// Label selector of the pods, for an autoscaler.
    pub selector: String,

    /// What is known of each topic's stored records: at most 200 topics, the worst first.
    pub topics: Vec<TopicStatus>,

    /// Topics that did not fit in `topics`. None of them is worse than its last.
    pub omitted_topics: i32,

    /// With `discover`: fields in which PII is stored in clear, whether or not a rule covers them.
    pub unprotected_fields: Vec<Discovery>,
}
