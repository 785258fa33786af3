//! The ConfigMap that holds a copy of one resource. This is a stored format.
//!
//! It has no owner, so that it outlives the resource, the definition and the Helm release.

use kube::core::ObjectMeta;
use serde_json::{Value, json};
use topicveil_crds::GROUP;

use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};

/// Marks these ConfigMaps. Its value is [`LOST`] or `live`.
pub const COPY_LABEL: &str = "topicveil.dev/copy";
const LOST: &str = "lost";
const ENTRY: &str = "resource.json";
const NAME_PREFIX: &str = "topicveil-copy-";

#[derive(PartialEq)]
pub struct ResourceCopy {
    pub kind: Kind,
    pub resource: Object,
    /// The leader has found the resource lost, and has reported it.
    pub is_lost: bool,
}

/// What a resource that is applied again shares with the one that it replaces.
pub type ResourceName = (Kind, Option<String>, String);

pub fn name_of(kind: Kind, resource: &Object) -> ResourceName {
    let namespace = resource.metadata.namespace.clone();
    (kind, namespace, resource.name().to_owned())
}

pub fn our_kind(name: &str) -> Option<Kind> {
    Kind::OURS.into_iter().find(|it| it.resource().kind == name)
}

impl ResourceCopy {
    /// Keeps what decides the resource's effect, and nothing that changes while it is idle.
    pub fn of(kind: Kind, resource: &Object, is_lost: bool) -> Self {
        let mut copy = kind.object(resource.name(), json!({"spec": resource.data["spec"]}));
        let mut annotations = resource.metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|name, _| name.starts_with(GROUP));
        let from = &resource.metadata;
        copy.metadata = ObjectMeta {
            name: from.name.clone(),
            namespace: from.namespace.clone(),
            uid: from.uid.clone(),
            generation: from.generation,
            creation_timestamp: from.creation_timestamp.clone(),
            labels: from.labels.clone(),
            annotations: Some(annotations).filter(|it| !it.is_empty()),
            ..Default::default()
        };
        let status = &resource.data["status"];
        for field in fields_in_force(kind, resource) {
            if let Some(value) = status.get(field) {
                copy.data["status"][field] = value.clone();
            }
        }
        Self {
            kind,
            resource: copy,
            is_lost,
        }
    }

    pub fn read(config_map: &Object) -> Option<Self> {
        let is_lost = config_map.label(COPY_LABEL)? == LOST;
        let text = config_map.data["data"][ENTRY].as_str()?;
        let resource: Object = serde_json::from_str(text).ok()?;
        Some(Self {
            kind: our_kind(&resource.types.as_ref()?.kind)?,
            resource,
            is_lost,
        })
    }

    pub fn config_map(&self) -> Object {
        let data = json!({"data": {ENTRY: json!(self.resource).to_string()}});
        let mut config_map = Kind::CopyConfigMap.object(&config_map_name(&self.resource), data);
        let state = if self.is_lost { LOST } else { "live" };
        config_map.metadata.labels = Some([(COPY_LABEL.into(), state.into())].into());
        config_map
    }

    pub fn is_newer_than(&self, resource: &Object) -> bool {
        self.resource.generation() > resource.generation()
    }

    /// A conflict, unless the ConfigMap has this version, or is absent if there is none.
    pub async fn store(
        &self,
        config_maps: &Collection,
        version: Option<String>,
    ) -> Result<(), KubernetesError> {
        let mut config_map = self.config_map();
        config_map.metadata.resource_version = version;
        match config_map.metadata.resource_version {
            Some(_) => config_maps.replace(&config_map).await.map(drop),
            None => config_maps.create(&config_map).await.map(drop),
        }
    }
}

pub fn config_map_name(resource: &Object) -> String {
    format!("{NAME_PREFIX}{}", resource.uid())
}

/// Of the resource that the ConfigMap is a copy of.
pub fn uid_of(config_map: &Object) -> &str {
    config_map.name().trim_start_matches(NAME_PREFIX)
}

/// The fields of the status that the model reads, or that a restored key takes over.
fn fields_in_force(kind: Kind, resource: &Object) -> &'static [&'static str] {
    let conditions = resource.data["status"]["conditions"].as_array();
    let is_invalid = |it: &Value| it["type"] == "Ready" && it["reason"] == "Invalid";
    match kind {
        Kind::EncryptionKey => &[
            "currentGeneration",
            "generations",
            "retired",
            "destroyed",
            "lost",
        ],
        _ if conditions.into_iter().flatten().any(is_invalid) => &[
            "lastValidSpec",
            "lastValidGeneration",
            "lastValidRestriction",
        ],
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::example;

    #[test]
    fn a_copy_of_the_first_format_is_read() {
        let resource = r#"{"apiVersion":"topicveil.dev/v1alpha1","kind":"PiiRule",
            "metadata":{"name":"r","namespace":"shop","uid":"1","generation":2},
            "spec":{"rules":[{"field":"card"}]}}"#;
        let config_map = serde_json::from_value(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "topicveil-copy-1", "labels": {"topicveil.dev/copy": "lost"}},
            "data": {"resource.json": resource},
        }));
        let config_map: Object = config_map.unwrap();
        let copy = ResourceCopy::read(&config_map).unwrap();
        assert!(copy.is_lost && copy.kind == Kind::PiiRule);
        assert_eq!(config_map_name(&copy.resource), config_map.name());
        assert_eq!(copy.resource.data["spec"]["rules"][0]["field"], "card");
    }

    #[test]
    fn a_copy_reads_back_as_written_and_keeps_the_status_only_where_it_is_in_force() {
        let copied = |reason: &str| {
            let conditions = json!([{"type": "Ready", "reason": reason}]);
            let status = json!({"sidecars": 3, "lastValidSpec": "{}", "conditions": conditions});
            let rule = example(
                "shop/r",
                2,
                json!({"spec": {"rules": []}, "status": status}),
            );
            let written = ResourceCopy::of(Kind::PiiRule, &rule, true);
            let read = ResourceCopy::read(&written.config_map()).unwrap();
            assert!(read.is_lost && read.resource == written.resource);
            read.resource.data
        };
        assert_eq!(copied("Served"), json!({"spec": {"rules": []}}));
        assert_eq!(copied("Invalid")["status"], json!({"lastValidSpec": "{}"}));
    }
}
