//! What admission knows about a pod that exists, for `topicveil status`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use serde_json::json;
use topicveil_rules::pod::{
    CAPTURE_VARIABLE, CONNECTIONS_VARIABLE, CREDENTIALS_FOLDER, Capture, SIDECAR_CONTAINER,
};

use super::decision::DecisionContext;
use super::pod::{self, list, variable};
use super::{Options, bypass};

/// Whether the pod would be given a sidecar, or refused, if it were created now.
pub fn wants_sidecar(
    options: &Options,
    operator_namespace: &str,
    pod: &Pod,
    namespace_labels: &BTreeMap<String, String>,
) -> bool {
    let mut namespace = Namespace::default();
    namespace.metadata.name = pod.namespace();
    namespace.metadata.labels = Some(namespace_labels.clone());
    // A monitor is known here by its shape alone.
    let first = pod.spec.as_ref().and_then(|spec| spec.containers.first());
    let image = first.and_then(|it| it.image.as_deref()).unwrap_or_default();
    let connections = &BTreeMap::new();
    let context = DecisionContext {
        options,
        operator_namespace,
        image,
        namespace: &namespace,
        connections,
    };
    context.skips(&json!(pod)).is_none()
}

/// How the application of a pod with a sidecar could reach Kafka without it.
pub fn bypassable(pod: &Pod) -> Option<String> {
    let pod = match pod::Pod::parse(&json!(pod)) {
        Ok(pod) => pod,
        Err(refusal) => return Some(refusal.message),
    };
    let sidecar = pod.init_container(SIDECAR_CONTAINER)?;
    if let Err(refusal) = bypass::check_pod(&pod, &pod.credentials_secrets()) {
        return Some(refusal.message);
    }
    if variable(sidecar, CAPTURE_VARIABLE)? != Capture::Loopback.name() {
        return None;
    }
    let mounts = list(&sidecar.volume_mounts);
    let open = variable(sidecar, CONNECTIONS_VARIABLE)?
        .split(',')
        .find(|connection| {
            mounts
                .iter()
                .all(|mount| mount.mount_path != format!("{CREDENTIALS_FOLDER}/{connection}"))
        })?;
    Some(format!(
        "loopback captures only the names of connection {open}: use redirect, or give the \
         brokers' credentials to the sidecar alone"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::super::fixtures::{TestCluster, asking_pod, pod_with};
    use super::*;

    fn typed(pod: Value) -> Pod {
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn a_pod_wants_a_sidecar_if_it_asks_or_its_namespace_enforces() {
        let wants = |cluster: TestCluster, pod| {
            wants_sidecar(
                &cluster.options,
                "topicveil-system",
                &typed(pod),
                cluster.namespace.labels(),
            )
        };
        assert!(wants(TestCluster::new(), asking_pod(json!({}))));
        assert!(wants(TestCluster::enforcing(), pod_with(&[], json!({}))));
        assert!(!wants(TestCluster::new(), pod_with(&[], json!({}))));
    }

    #[test]
    fn loopback_is_bypassable_unless_only_the_sidecar_has_credentials() {
        let bypass = |cluster: TestCluster, pod| bypassable(&typed(cluster.inject(&pod)));
        let with_login = |spec| pod_with(&[("inject", "true"), ("credentials", "login")], spec);
        let shared = json!({"volumes": [{"name": "v", "secret": {"secretName": "login"}}]});
        assert_eq!(bypass(TestCluster::new(), asking_pod(json!({}))), None);
        assert_eq!(bypass(TestCluster::loopback(), with_login(json!({}))), None);
        assert!(
            bypass(TestCluster::loopback(), asking_pod(json!({})))
                .unwrap()
                .contains("connection default")
        );
        assert!(
            bypass(TestCluster::loopback(), with_login(shared))
                .unwrap()
                .contains("credentials")
        );
    }
}
