//! Admission without a cluster, for `topicveil inject`.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;
use topicveil_crds::API_VERSION;
use topicveil_rules::{KafkaConnectionSpec, SpecError};

use super::bypass::image_name;
use super::decision::{Decision, DecisionContext};
use super::injection::SidecarTemplate;
use super::json::{items, name, text};
use super::outline::Metadata;
use super::refusal::Refusal;
use super::{Options, annotations, workloads};

/// Stands in for a cluster with the chart's default values.
#[derive(Default)]
pub struct Preview {
    image: String,
    namespace_labels: BTreeMap<String, String>,
    namespaces: BTreeMap<String, Namespace>,
    connections: BTreeMap<String, KafkaConnectionSpec>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PreviewOutcome {
    Injected(String),
    Skipped(String),
    Refused(String),
}

#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    #[error("it has no containers: check its indentation")]
    NoContainers,
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    #[error(transparent)]
    Connection(#[from] SpecError),
}

impl fmt::Display for PreviewOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Injected(plan) => write!(formatter, "injected: {plan}"),
            Self::Skipped(reason) => write!(formatter, "not injected: {reason}"),
            Self::Refused(reason) => write!(formatter, "refused: {reason}"),
        }
    }
}

impl Preview {
    /// Every namespace is taken to have `namespace_labels`.
    pub fn new(image: String, namespace_labels: BTreeMap<String, String>) -> Self {
        Self {
            image,
            namespace_labels,
            ..Default::default()
        }
    }

    pub fn add_connection(&mut self, name: String, spec: KafkaConnectionSpec) {
        self.connections.insert(name, spec);
    }

    /// Takes note of a Namespace or a KafkaConnection; other kinds are passed over.
    pub fn learn(&mut self, object: &Value) -> Result<(), PreviewError> {
        let name = name(&object["metadata"]).to_owned();
        if object["kind"] == "Namespace" {
            self.namespaces
                .insert(name, Namespace::deserialize(object)?);
        } else if object["kind"] == "KafkaConnection" && object["apiVersion"] == API_VERSION {
            let spec = KafkaConnectionSpec::deserialize(&object["spec"])?;
            spec.check()?;
            self.add_connection(name, spec);
        }
        Ok(())
    }

    /// Changes a pod, or a workload's pod template, as the webhooks would. Returns the outcome and
    /// any warnings, or nothing for kinds that make no pods.
    pub fn admit(
        &self,
        object: &mut Value,
    ) -> Result<Option<(PreviewOutcome, Vec<String>)>, PreviewError> {
        let pointer = match text(&object["kind"]) {
            "Pod" => "",
            "ReplicaSet" | "ReplicationController" => "/spec/template",
            _ => match workloads::template_pointer(object) {
                Some(pointer) => pointer,
                None => return Ok(None),
            },
        };
        let containers = object
            .pointer(&format!("{pointer}/spec/containers"))
            .map_or(&[][..], items);
        if containers.is_empty() || !containers.iter().all(Value::is_object) {
            return Err(PreviewError::NoContainers);
        }
        let mut warnings = Vec::new();
        let outcome = self.change(object, pointer, &mut warnings);
        Ok(Some((
            outcome.unwrap_or_else(|refusal| PreviewOutcome::Refused(refusal.to_string())),
            warnings,
        )))
    }

    fn change(
        &self,
        object: &mut Value,
        pointer: &str,
        warnings: &mut Vec<String>,
    ) -> Result<PreviewOutcome, Refusal> {
        let namespace = self.namespace(
            object["metadata"]["namespace"]
                .as_str()
                .unwrap_or("default"),
        );
        if workloads::template_pointer(object).is_some() {
            let patch;
            (patch, *warnings) = workloads::review(&Value::Null, object)?;
            *object = patch.document;
        } else {
            *warnings = annotations::misspelt(&Metadata::of(object));
        }
        let options = Options::default();
        let image = monitor_image(object, pointer).unwrap_or_else(|| self.image.clone());
        let mut context = DecisionContext {
            options: &options,
            operator_namespace: "topicveil-system",
            image: &image,
            namespace: &namespace,
            connections: &self.connections,
        };
        let mut absent = Value::Null;
        let pod = object.pointer_mut(pointer).unwrap_or(&mut absent);
        if !context.is_monitor(pod) {
            context.image = &self.image;
        }
        match context.decide(pod)? {
            Decision::Skip(skip) => Ok(PreviewOutcome::Skipped(skip.to_string())),
            Decision::Inject(plan) => {
                let template = SidecarTemplate {
                    image: self.image.clone(),
                    resources: options.resources,
                    ..Default::default()
                };
                *pod = template.inject(&plan, 0).document;
                warnings.extend(plan.warnings.iter().cloned());
                Ok(PreviewOutcome::Injected(plan.to_string()))
            }
        }
    }

    fn namespace(&self, name: &str) -> Namespace {
        let mut namespace = self.namespaces.get(name).cloned().unwrap_or_default();
        namespace.metadata.name = Some(name.into());
        namespace.labels_mut().extend(self.namespace_labels.clone());
        namespace
    }
}

/// The image of what may be a monitor. The webhook knows a monitor by the operator's own image, which
/// is not known here: one that a TopicMonitor deploys, or with our name in any registry, stands for it.
fn monitor_image(object: &Value, pointer: &str) -> Option<String> {
    let image = object.pointer(&format!("{pointer}/spec/containers/0/image"))?;
    let owners = items(&object["metadata"]["ownerReferences"]);
    let is_owned = owners
        .iter()
        .any(|it| it["kind"] == "TopicMonitor" && it["apiVersion"] == API_VERSION);
    let image = text(image);
    (is_owned || image_name(image) == Some("topicveil")).then(|| image.to_owned())
}
