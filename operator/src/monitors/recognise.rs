use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, VolumeMount};
use topicveil_rules::pod;

/// Whether a pod can do nothing but run `topicveil monitor`, and so needs no sidecar.
///
/// Labels and owners can be forged, so this judges the pod's shape: whoever copies the shape gets
/// a monitor. The image's tag is not compared, because it changes during an upgrade.
pub fn is_monitor_pod(pod: &Pod, image: &str) -> bool {
    let labelled = pod
        .metadata
        .labels
        .as_ref()
        .is_some_and(|it| it.contains_key(pod::MONITOR_LABEL));
    let Some(spec) = &pod.spec else { return false };
    let [container] = spec.containers.as_slice() else {
        return false;
    };
    labelled
        && none(&spec.init_containers)
        && none(&spec.ephemeral_containers)
        && ![spec.host_network, spec.host_pid, spec.host_ipc].contains(&Some(true))
        && container.image.as_deref().map(repository) == Some(repository(image))
        && runs_only_the_monitor(container)
        && is_unprivileged(container)
        && container
            .volume_mounts
            .iter()
            .flatten()
            .all(|mount| is_harmless(mount, spec))
}

fn none<T>(list: &Option<Vec<T>>) -> bool {
    list.as_ref().is_none_or(Vec::is_empty)
}

/// An image reference without its tag and digest.
pub fn repository(image: &str) -> &str {
    let named = image.split_once('@').map_or(image, |(named, _)| named);
    match named.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => named,
    }
}

fn runs_only_the_monitor(container: &Container) -> bool {
    let probes = [
        &container.readiness_probe,
        &container.liveness_probe,
        &container.startup_probe,
    ];
    // The dynamic linker, glibc and OpenSSL each load code from a path in a variable.
    let loads_code = |name: &str| {
        ["LD_", "GCONV_", "OPENSSL_"]
            .iter()
            .any(|it| name.starts_with(it))
    };
    none(&container.command)
        && container.args.as_ref().is_some_and(|args| args == &["monitor"])
        && container.lifecycle.is_none()
        && probes.into_iter().flatten().all(|probe| probe.exec.is_none())
        && none(&container.env_from)
        && !container.env.iter().flatten().any(|variable| loads_code(&variable.name))
        && none(&container.volume_devices)
        // The kubelet mounts a file at this path, wherever it is.
        && container.termination_message_path.as_deref().is_none_or(|it| it == "/dev/termination-log")
}

fn is_unprivileged(container: &Container) -> bool {
    container.security_context.as_ref().is_some_and(|context| {
        context.privileged != Some(true)
            && context.read_only_root_filesystem == Some(true)
            && context
                .capabilities
                .as_ref()
                .is_some_and(|it| none(&it.add))
    })
}

/// Tokens and credentials are allowed; a mount anywhere else could replace the program.
fn is_harmless(mount: &VolumeMount, spec: &PodSpec) -> bool {
    let mut volumes = spec
        .volumes
        .iter()
        .flatten()
        .filter(|volume| volume.name == mount.name);
    mount.mount_path.starts_with("/var/run/")
        && !mount.mount_path.contains("..")
        && volumes.all(|volume| volume.projected.is_some() || volume.secret.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use topicveil_crds::TopicMonitorSpec;

    use super::*;
    use crate::Settings;

    const IMAGE: &str = "registry.example:5000/topicveil:2";

    fn recognised(change: impl FnOnce(&mut Value)) -> bool {
        let settings = Settings {
            image: IMAGE.into(),
            ..Default::default()
        };
        let spec = TopicMonitorSpec {
            credentials_secret: Some("login".into()),
            ..Default::default()
        };
        let mut pod =
            crate::monitors::deployment("shop", "m", &spec, &settings, "")["template"].take();
        change(&mut pod["spec"]);
        is_monitor_pod(&serde_json::from_value(pod).unwrap(), IMAGE)
    }

    #[test]
    fn the_operators_own_pods_are_recognised_under_any_tag() {
        assert!(recognised(|_| {}));
        assert!(recognised(|spec| {
            spec["containers"][0]["image"] = json!("registry.example:5000/topicveil@sha256:00");
        }));
    }

    #[test]
    fn a_pod_that_could_run_anything_else_is_not_a_monitor() {
        for (field, value) in [
            ("image", json!("registry.example:5000/other:2")),
            ("command", json!(["/app"])),
            ("args", json!(["proxy"])),
            (
                "env",
                json!([{"name": "LD_PRELOAD", "value": "/var/run/x"}]),
            ),
            ("envFrom", json!([{"configMapRef": {"name": "x"}}])),
            (
                "lifecycle",
                json!({"postStart": {"exec": {"command": ["x"]}}}),
            ),
            ("startupProbe", json!({"exec": {"command": ["x"]}})),
            ("securityContext", json!({"privileged": true})),
            (
                "volumeMounts",
                json!([{"name": "credentials", "mountPath": "/usr/local/bin"}]),
            ),
            (
                "volumeMounts",
                json!([{"name": "credentials", "mountPath": "/var/run/../../etc"}]),
            ),
        ] {
            assert!(
                !recognised(|spec| spec["containers"][0][field] = value),
                "{field}"
            );
        }
        for (field, value) in [
            ("initContainers", json!([{"name": "x"}])),
            ("ephemeralContainers", json!([{"name": "x"}])),
            ("hostNetwork", json!(true)),
            (
                "volumes",
                json!([{"name": "token", "hostPath": {"path": "/"}}]),
            ),
        ] {
            assert!(!recognised(|spec| spec[field] = value), "{field}");
        }
    }
}
