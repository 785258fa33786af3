//! What in a pod could go round its sidecar.

use std::path::Path;

use k8s_openapi::api::core::v1::{Capabilities, Volume};
use serde_json::json;
use topicveil_rules::pod::{SIDECAR_CONTAINER, SIDECAR_UID, TOKEN_AUDIENCE};

use super::patch::Patch;
use super::pod::{Container, Pod, list};
use super::refusal::{Reason, Refusal};
use super::reserved::{is_our_container, is_our_hosts_mount, is_our_volume};

/// Each can change the pod's packet rules, send packets past them, or gain the power to.
const CAPABILITIES: [&str; 5] = ["NET_ADMIN", "NET_RAW", "SYS_ADMIN", "SYS_MODULE", "ALL"];

/// Paths on the node that lead to the sidecar's volumes or its process.
const NODE_PATHS: [&str; 8] = [
    "/var/lib/kubelet/pods",
    "/proc",
    "/run/containerd",
    "/var/run/containerd",
    "/run/crio",
    "/var/run/crio",
    "/run/docker.sock",
    "/var/run/docker.sock",
];

/// `secrets` hold the sidecar's credentials.
pub fn check_pod(pod: &Pod, secrets: &[&str]) -> Result<(), Refusal> {
    for (field, value) in [
        ("shareProcessNamespace", pod.spec.share_process_namespace),
        ("hostPID", pod.spec.host_pid),
    ] {
        if value == Some(true) {
            return Reason::SharedProcesses.refuse(format!(
                "{field} would let the application into the sidecar's process: remove spec.{field}"
            ));
        }
    }
    for volume in pod.volumes().iter().filter(|it| !is_our_volume(&it.name)) {
        check_volume(volume, secrets)?;
    }
    pod.app_containers()
        .try_for_each(|(_, container)| check_container(container, secrets))
}

pub fn check_container(container: &Container, secrets: &[&str]) -> Result<(), Refusal> {
    let refuse = |reason: Reason, problem: String| {
        reason.refuse(format!("container {:?} {problem}", container.name))
    };
    let security = container.security_context.as_ref();
    if security.and_then(|it| it.privileged) == Some(true) {
        let problem = "could switch capture off: remove securityContext.privileged";
        return refuse(Reason::Privileged, problem.into());
    }
    for added in capabilities(container)
        .into_iter()
        .flat_map(|it| list(&it.add))
    {
        if CAPABILITIES.contains(&added.to_ascii_uppercase().trim_start_matches("CAP_")) {
            let problem =
                format!("could go round the sidecar: remove {added} from capabilities.add");
            return refuse(Reason::Capability, problem);
        }
    }
    let mut mounts = list(&container.volume_mounts).iter();
    if let Some(mount) = mounts.find(|it| is_our_volume(&it.name) && !is_our_hosts_mount(it)) {
        let problem = format!(
            "mounts the sidecar's volume {:?}: remove the mount",
            mount.name
        );
        return refuse(Reason::SidecarVolume, problem);
    }
    let singly = list(&container.env)
        .iter()
        .filter_map(|it| Some(&it.value_from.as_ref()?.secret_key_ref.as_ref()?.name));
    let wholly = list(&container.env_from)
        .iter()
        .filter_map(|it| Some(&it.secret_ref.as_ref()?.name));
    if let Some(secret) = singly
        .chain(wholly)
        .find(|it| secrets.contains(&it.as_str()))
    {
        let problem = format!(
            "reads the sidecar's credentials: remove Secret {secret:?} from its environment"
        );
        return refuse(Reason::SidecarVolume, problem);
    }
    if container.target_container_name.as_deref() == Some(SIDECAR_CONTAINER) {
        let problem = "would share the sidecar's processes: target another container";
        return refuse(Reason::SharedProcesses, problem.into());
    }
    Ok(())
}

fn capabilities(container: &Container) -> Option<&Capabilities> {
    container.security_context.as_ref()?.capabilities.as_ref()
}

fn check_volume(volume: &Volume, secrets: &[&str]) -> Result<(), Refusal> {
    let refuse = |problem: String| {
        Reason::SidecarVolume.refuse(format!("volume {:?} {problem}: remove it", volume.name))
    };
    let sources = || volume.projected.iter().flat_map(|it| list(&it.sources));
    let projected = sources().filter_map(|it| Some(&it.secret.as_ref()?.name));
    let mut held = projected.chain(volume.secret.iter().flat_map(|it| &it.secret_name));
    if let Some(secret) = held.find(|it| secrets.contains(&it.as_str())) {
        return refuse(format!(
            "holds the sidecar's credentials, Secret {secret:?}"
        ));
    }
    let mut tokens = sources().flat_map(|it| &it.service_account_token);
    if tokens.any(|it| it.audience.as_deref() == Some(TOKEN_AUDIENCE)) {
        return refuse(format!(
            "holds a token with the sidecar's audience, {TOKEN_AUDIENCE}"
        ));
    }
    if let Some(host_path) = &volume.host_path {
        let mounted = Path::new("/").join(&host_path.path);
        if NODE_PATHS
            .iter()
            .any(|it| mounted.starts_with(it) || Path::new(it).starts_with(&mounted))
        {
            return refuse(format!(
                "reaches the sidecar's files through the node's {mounted:?}"
            ));
        }
    }
    Ok(())
}

pub fn check_pod_users(pod: &Pod) -> Result<(), Refusal> {
    let security = pod.spec.security_context.as_ref();
    check_user("the pod", security.and_then(|it| it.run_as_user))?;
    pod.app_containers()
        .try_for_each(|(_, container)| check_container_user(container))
}

pub fn check_container_user(container: &Container) -> Result<(), Refusal> {
    let security = container.security_context.as_ref();
    let who = format!("container {:?}", container.name);
    check_user(&who, security.and_then(|it| it.run_as_user))
}

fn check_user(who: &str, user: Option<i64>) -> Result<(), Refusal> {
    if user != Some(SIDECAR_UID.into()) {
        return Ok(());
    }
    Reason::SidecarUser.refuse(format!(
        "{who} runs as {SIDECAR_UID}, the sidecar's user: choose another runAsUser"
    ))
}

/// A sidecar from a backup or an earlier pass is replaced; a different program by its name is
/// refused. Registries and tags may differ, since other webhooks rewrite them.
pub fn check_not_forged(pod: &Pod, image: &str) -> Result<(), Refusal> {
    let containers = pod.init_containers.iter().map(|(_, it)| it);
    for container in containers.filter(|it| is_our_container(&it.name)) {
        let command = if container.name == SIDECAR_CONTAINER {
            "sidecar"
        } else {
            "capture"
        };
        if image_name(container.image.as_deref().unwrap_or_default()) != image_name(image)
            || !list(&container.command).is_empty()
            || list(&container.args) != [command]
        {
            return Reason::ForgedSidecar.refuse(format!(
                "container {:?} is not Topicveil's: remove or rename it, and the real one is added",
                container.name
            ));
        }
    }
    Ok(())
}

pub fn image_name(image: &str) -> Option<&str> {
    image.rsplit('/').next()?.split([':', '@']).next()
}

/// Container runtimes grant NET_RAW unasked, and a raw socket is not subject to capture.
pub fn drop_raw_sockets(patch: &mut Patch, pointer: &str, container: &Container) {
    let mut dropped = capabilities(container)
        .into_iter()
        .flat_map(|it| list(&it.drop));
    if !dropped.any(|it| it == "ALL" || it == "NET_RAW") {
        patch.append(
            &format!("{pointer}/securityContext/capabilities/drop"),
            json!("NET_RAW"),
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::super::fixtures::{TestCluster, pod_with};
    use super::*;

    fn app(fields: Value) -> Value {
        let mut container = json!({"name": "app", "image": "app:1"});
        json_patch::merge(&mut container, &fields);
        json!({"containers": [container]})
    }

    fn adding(capability: &str) -> Value {
        app(json!({"securityContext": {"capabilities": {"add": [capability]}}}))
    }

    fn volume(source: &str, fields: Value) -> Value {
        json!({"volumes": [{"name": "v", source: fields}]})
    }

    #[test]
    fn each_way_round_the_sidecar_is_refused_under_enforce_and_only_there() {
        use Reason::*;
        let token = json!({"sources": [{"serviceAccountToken": {"audience": TOKEN_AUDIENCE}}]});
        let privileged = json!({"name": "setup", "securityContext": {"privileged": true}});
        let forged = json!({"name": "topicveil", "image": "busybox", "args": ["sidecar"]});
        let misused = json!({"name": "topicveil", "image": "topicveil:1", "args": ["proxy"]});
        let key = json!({"name": "P", "valueFrom": {"secretKeyRef": {"name": "login"}}});
        for (spec, reason) in [
            (json!({"shareProcessNamespace": true}), SharedProcesses),
            (json!({"hostPID": true}), SharedProcesses),
            (json!({"initContainers": [privileged]}), Privileged),
            (adding("NET_ADMIN"), Capability),
            (adding("cap_net_raw"), Capability),
            (adding("ALL"), Capability),
            (
                json!({"securityContext": {"runAsUser": SIDECAR_UID}}),
                SidecarUser,
            ),
            (
                app(json!({"securityContext": {"runAsUser": SIDECAR_UID}})),
                SidecarUser,
            ),
            (
                app(json!({"volumeMounts": [{"name": "topicveil-token"}]})),
                SidecarVolume,
            ),
            (
                app(json!({"volumeMounts": [{"name": "topicveil-hosts"}]})),
                SidecarVolume,
            ),
            (
                app(json!({"envFrom": [{"secretRef": {"name": "login"}}]})),
                SidecarVolume,
            ),
            (app(json!({"env": [key]})), SidecarVolume),
            (
                volume("secret", json!({"secretName": "login"})),
                SidecarVolume,
            ),
            (
                volume(
                    "projected",
                    json!({"sources": [{"secret": {"name": "login"}}]}),
                ),
                SidecarVolume,
            ),
            (volume("projected", token), SidecarVolume),
            (
                volume("hostPath", json!({"path": "/var/lib/"})),
                SidecarVolume,
            ),
            (json!({"initContainers": [forged]}), ForgedSidecar),
            (json!({"initContainers": [misused]}), ForgedSidecar),
        ] {
            let pod = pod_with(
                &[("inject", "true"), ("credentials", "login")],
                spec.clone(),
            );
            assert_eq!(
                TestCluster::enforcing().refusal(&pod),
                Some(reason),
                "{spec}"
            );
            assert_eq!(TestCluster::new().refusal(&pod), None, "{spec}");
        }
    }

    #[test]
    fn harmless_neighbours_of_those_are_admitted() {
        for spec in [
            adding("NET_BIND_SERVICE"),
            volume("hostPath", json!({"path": "/var/run/datadog"})),
            volume("secret", json!({"secretName": "other"})),
            json!({"shareProcessNamespace": false, "securityContext": {"runAsUser": 0}}),
            app(json!({"volumeMounts": [{"name": "topicveil-notes"}]})),
        ] {
            let pod = pod_with(&[("credentials", "login")], spec.clone());
            assert_eq!(TestCluster::enforcing().refusal(&pod), None, "{spec}");
        }
    }

    #[test]
    fn a_sidecar_from_an_older_release_or_a_mirror_is_no_forgery() {
        let restored = json!({"name": "topicveil", "image": "mirror:5000/x/topicveil@sha256:ab", "args": ["sidecar"]});
        let pod = pod_with(&[], json!({"initContainers": [restored]}));
        assert_eq!(TestCluster::enforcing().refusal(&pod), None);
    }
}
