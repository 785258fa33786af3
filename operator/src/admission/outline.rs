//! The few fields that decide whether a pod needs a sidecar.
//!
//! Any JSON has an outline, since a pod that does not parse is refused only if it needs a sidecar.
//! A field of the wrong type counts as absent, and spoils no other.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// Of a pod, a pod template or a workload.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Outline {
    #[serde(deserialize_with = "lenient")]
    pub metadata: Metadata,
    #[serde(deserialize_with = "lenient")]
    spec: Spec,
}

/// Not an `ObjectMeta`, which one unquoted value would fail whole: that must be seen and refused.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    #[serde(deserialize_with = "lenient")]
    labels: Map<String, Value>,
    #[serde(deserialize_with = "lenient")]
    annotations: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "lenient")]
    service_account_name: String,
    #[serde(deserialize_with = "lenient")]
    service_account: String,
}

impl Outline {
    pub fn of(object: &Value) -> Self {
        or_default(object)
    }

    pub fn service_account(&self) -> &str {
        let given = [&self.spec.service_account_name, &self.spec.service_account];
        let first = given.into_iter().find(|it| !it.is_empty());
        first.map_or("default", String::as_str)
    }
}

impl Metadata {
    pub fn of(object: &Value) -> Self {
        Outline::of(object).metadata
    }

    pub fn label(&self, name: &str) -> Option<&Value> {
        self.labels.get(name).filter(|it| !it.is_null())
    }

    pub fn annotation(&self, name: &str) -> Option<&Value> {
        self.annotations.get(name).filter(|it| !it.is_null())
    }

    pub fn annotation_names(&self) -> impl Iterator<Item = &String> {
        self.annotations.keys()
    }
}

fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    field: D,
) -> Result<T, D::Error> {
    Value::deserialize(field).map(|value| or_default(&value))
}

fn or_default<T: DeserializeOwned + Default>(value: &Value) -> T {
    match value {
        // serde would take its items for a struct's fields.
        Value::Array(_) => T::default(),
        _ => T::deserialize(value).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, PodSpec};
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_has_the_name_that_kubernetes_gives_it() {
        let mut pod = Pod::default();
        pod.metadata.labels = Some([("a".into(), "label".into())].into());
        pod.metadata.annotations = Some([("a".into(), "annotation".into())].into());
        let metadata = Metadata::of(&json!(pod));
        assert_eq!(metadata.label("a"), Some(&json!("label")));
        assert_eq!(metadata.annotation("a"), Some(&json!("annotation")));
        for (name, older, expected) in [
            (Some("new"), Some("old"), "new"),
            (Some(""), Some("old"), "old"),
            (None, None, "default"),
        ] {
            pod.spec = Some(PodSpec {
                service_account_name: name.map(Into::into),
                service_account: older.map(Into::into),
                ..Default::default()
            });
            assert_eq!(Outline::of(&json!(pod)).service_account(), expected);
        }
    }

    #[test]
    fn a_field_of_the_wrong_type_is_absent_and_spoils_no_other() {
        let outline = Outline::of(&json!({
            "metadata": {"name": 1, "labels": "a", "annotations": {"a": true, "b": null}},
            "spec": {"serviceAccountName": 1, "serviceAccount": "old", "containers": 1},
        }));
        let metadata = &outline.metadata;
        assert_eq!(metadata.annotation("a"), Some(&json!(true)));
        assert_eq!(
            (metadata.label("a"), metadata.annotation("b")),
            (None, None)
        );
        assert_eq!(outline.service_account(), "old");
        for odd in [
            json!(null),
            json!({"spec": ["broker"]}),
            json!({"spec": null}),
        ] {
            assert_eq!(Outline::of(&odd).service_account(), "default");
        }
    }
}
