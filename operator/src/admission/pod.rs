//! A pod as the checks read it: typed, so that a misspelt field does not compile.
//!
//! The types drop the fields of a newer Kubernetes. So they are never written back and never
//! compared whole: patches are made against [`Pod::json`], and checks name the fields they judge.

use k8s_openapi::api::core::v1::{EphemeralContainer, PodSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::refusal::{Reason, Refusal};
use super::reserved::{CREDENTIALS_VOLUME_PREFIX, is_our_container};

/// This type has every field of the other two kinds of container, so one check serves all three.
pub type Container = EphemeralContainer;

/// A pod, or a pod template.
#[derive(Debug)]
pub struct Pod {
    /// As it came.
    pub json: Value,
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub init_containers: Vec<Located>,
    pub containers: Vec<Located>,
    pub ephemeral_containers: Vec<Located>,
}

/// A container's JSON pointer, and the container.
pub type Located = (String, Container);

impl Pod {
    /// The status is not read, so nothing in it can have a pod refused.
    pub fn parse(json: &Value) -> Result<Self, Refusal> {
        let mut plain = json.clone();
        remove_null_entries(&mut plain);
        let spec = parse_at::<Option<PodSpec>>(&plain, "/spec")?.unwrap_or_default();
        // The typed spec gives each count, so a list that is misnamed here is an error and not empty.
        let containers = |list: &str, count: usize| -> Result<Vec<Located>, Refusal> {
            let pointers = (0..count).map(|index| format!("/spec/{list}/{index}"));
            let located = |pointer: String| parse_at(&plain, &pointer).map(|it| (pointer, it));
            pointers.map(located).collect()
        };
        Ok(Self {
            json: json.clone(),
            metadata: parse_at::<Option<_>>(&plain, "/metadata")?.unwrap_or_default(),
            init_containers: containers("initContainers", list(&spec.init_containers).len())?,
            containers: containers("containers", spec.containers.len())?,
            ephemeral_containers: containers(
                "ephemeralContainers",
                list(&spec.ephemeral_containers).len(),
            )?,
            spec,
        })
    }

    pub fn label(&self, name: &str) -> Option<&String> {
        self.metadata.labels.as_ref()?.get(name)
    }

    pub fn volumes(&self) -> &[Volume] {
        list(&self.spec.volumes)
    }

    pub fn init_container(&self, name: &str) -> Option<&Container> {
        let mut containers = self.init_containers.iter().map(|(_, it)| it);
        containers.find(|it| it.name == name)
    }

    /// Every container that is not ours.
    pub fn app_containers(&self) -> impl Iterator<Item = &Located> {
        let init = self.init_containers.iter();
        init.filter(|(_, it)| !is_our_container(&it.name))
            .chain(&self.containers)
            .chain(&self.ephemeral_containers)
    }

    /// The Secrets that hold the sidecar's credentials, in a pod that has a sidecar.
    pub fn credentials_secrets(&self) -> Vec<&str> {
        let volumes = self.volumes().iter();
        volumes
            .filter(|volume| volume.name.starts_with(CREDENTIALS_VOLUME_PREFIX))
            .filter_map(|volume| volume.secret.as_ref()?.secret_name.as_deref())
            .collect()
    }
}

/// To Kubernetes an absent list is an empty one.
pub fn list<T>(optional: &Option<Vec<T>>) -> &[T] {
    optional.as_deref().unwrap_or_default()
}

pub fn variable<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    let mut variables = list(&container.env).iter();
    variables.find(|it| it.name == name)?.value.as_deref()
}

/// Kubernetes accepts a label or a limit with no value, which the types do not. Lists keep their
/// items, since patches go by index.
fn remove_null_entries(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, it| !it.is_null());
            entries.values_mut().for_each(remove_null_entries);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_null_entries),
        _ => {}
    }
}

fn parse_at<T: DeserializeOwned>(pod: &Value, pointer: &str) -> Result<T, Refusal> {
    let part = pod.pointer(pointer).unwrap_or(&Value::Null);
    serde_path_to_error::deserialize(part).map_err(|error| {
        let mut path = pointer.trim_start_matches('/').replace('/', ".");
        if error.path().iter().next().is_some() {
            path = format!("{path}.{}", error.path());
        }
        // The rest of serde's message quotes the value, which may be a password.
        let cause = error.inner().to_string();
        let expected = cause.rsplit_once(", expected ").map_or("another value", |it| it.1);
        Reason::UnreadablePod.because(format!(
            "{path}: expected {expected}: correct it or, if Kubernetes accepts it, upgrade Topicveil"
        ))
    })
}

#[cfg(test)]
mod tests;
