//! Pods and clusters for the tests.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use topicveil_rules::KafkaConnectionSpec;
use topicveil_rules::pod::{CAPTURE_ANNOTATION, ENFORCE_LABEL};

use super::Options;
use super::decision::{Decision, DecisionContext};
use super::injection::SidecarTemplate;
use super::patch::Patch;
use super::refusal::Reason;

const IMAGE: &str = "example.com/topicveil:2";

/// The namespace `shop`, in a cluster that has a `default` connection.
#[derive(Default)]
pub struct TestCluster {
    pub options: Options,
    pub namespace: Namespace,
    connections: BTreeMap<String, KafkaConnectionSpec>,
}

impl TestCluster {
    pub fn new() -> Self {
        let mut cluster = Self::default();
        cluster.namespace.metadata.name = Some("shop".into());
        cluster.with_connection("default", "kafka.kafka.svc:9092")
    }

    pub fn enforcing() -> Self {
        Self::new().with_label(ENFORCE_LABEL, "true")
    }

    pub fn loopback() -> Self {
        Self::new().with_label(CAPTURE_ANNOTATION, "loopback")
    }

    pub fn with_label(mut self, name: &str, value: &str) -> Self {
        self.namespace
            .labels_mut()
            .insert(name.into(), value.into());
        self
    }

    pub fn with_connection(mut self, name: &str, bootstrap: &str) -> Self {
        let spec = KafkaConnectionSpec {
            bootstrap: bootstrap.split(',').map(String::from).collect(),
            ..Default::default()
        };
        self.connections.insert(name.into(), spec);
        self
    }

    pub fn context(&self) -> DecisionContext<'_> {
        DecisionContext {
            options: &self.options,
            operator_namespace: "topicveil-system",
            image: IMAGE,
            namespace: &self.namespace,
            connections: &self.connections,
        }
    }

    pub fn refusal(&self, pod: &Value) -> Option<Reason> {
        self.context()
            .decide(pod)
            .err()
            .map(|refusal| refusal.reason)
    }

    pub fn patch(&self, pod: &Value) -> Patch {
        let Decision::Inject(plan) = self.context().decide(pod).unwrap() else {
            panic!("the pod was skipped");
        };
        let resources = self.options.resources.clone();
        let template = SidecarTemplate {
            image: IMAGE.into(),
            resources,
            ..Default::default()
        };
        let patch = template.inject(&plan, 0);
        assert_eq!(applied(pod, &patch), patch.document);
        patch
    }

    pub fn inject(&self, pod: &Value) -> Value {
        self.patch(pod).document
    }
}

/// The result according to another implementation of JSON Patch.
pub fn applied(original: &Value, patch: &Patch) -> Value {
    let operations: json_patch::Patch = serde_json::from_value(json!(patch.operations)).unwrap();
    let mut document = original.clone();
    json_patch::patch(&mut document, &operations).unwrap();
    document
}

/// Takes the names without their prefix.
pub fn annotations(pairs: &[(&str, &str)]) -> Value {
    let pairs = pairs
        .iter()
        .map(|(name, value)| (format!("topicveil.dev/{name}"), json!(value)));
    Value::Object(pairs.collect::<Map<_, _>>())
}

pub fn pod_with(pairs: &[(&str, &str)], spec: Value) -> Value {
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "namespace": "shop", "annotations": annotations(pairs)},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]},
    });
    json_patch::merge(&mut pod["spec"], &spec);
    pod
}

pub fn asking_pod(spec: Value) -> Value {
    pod_with(&[("inject", "true")], spec)
}
