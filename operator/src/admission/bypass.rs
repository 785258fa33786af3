//! What in a pod could go round its sidecar.

use std::path::Path;

use serde_json::{Value, json};
use topicveil_rules::pod::{SIDECAR_CONTAINER, SIDECAR_UID, TOKEN_AUDIENCE};

use super::object::{
    app_containers, has_our_name, is_our_hosts_mount, is_our_volume, items, name, text,
};
use super::patch::Patch;
use super::refusal::{Reason, Refusal};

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
pub fn check_pod(pod: &Value, secrets: &[&str]) -> Result<(), Refusal> {
    let spec = &pod["spec"];
    for field in ["shareProcessNamespace", "hostPID"] {
        if spec[field] == true {
            return Reason::SharedProcesses.refuse(format!(
                "{field} would let the application into the sidecar's process: remove spec.{field}"
            ));
        }
    }
    let volumes = items(&spec["volumes"]).iter();
    for volume in volumes.filter(|volume| !is_our_volume(name(volume))) {
        check_volume(volume, secrets)?;
    }
    app_containers(pod).try_for_each(|(_, container)| check_container(container, secrets))
}

pub fn check_container(container: &Value, secrets: &[&str]) -> Result<(), Refusal> {
    let refuse = |reason: Reason, problem: String| {
        reason.refuse(format!("container {:?} {problem}", name(container)))
    };
    let security = &container["securityContext"];
    if security["privileged"] == true {
        let problem = "could switch capture off: remove securityContext.privileged";
        return refuse(Reason::Privileged, problem.into());
    }
    for added in items(&security["capabilities"]["add"]).iter().map(text) {
        if CAPABILITIES.contains(&added.to_ascii_uppercase().trim_start_matches("CAP_")) {
            let problem =
                format!("could go round the sidecar: remove {added} from capabilities.add");
            return refuse(Reason::Capability, problem);
        }
    }
    let mounts = items(&container["volumeMounts"]).iter();
    if let Some(mount) = mounts
        .filter(|it| !is_our_hosts_mount(it))
        .find(|it| is_our_volume(name(it)))
    {
        let problem = format!(
            "mounts the sidecar's volume {:?}: remove the mount",
            name(mount)
        );
        return refuse(Reason::SidecarVolume, problem);
    }
    let singly = items(&container["env"])
        .iter()
        .map(|it| name(&it["valueFrom"]["secretKeyRef"]));
    let wholly = items(&container["envFrom"])
        .iter()
        .map(|it| name(&it["secretRef"]));
    if let Some(secret) = singly.chain(wholly).find(|it| secrets.contains(it)) {
        let problem = format!(
            "reads the sidecar's credentials: remove Secret {secret:?} from its environment"
        );
        return refuse(Reason::SidecarVolume, problem);
    }
    if container["targetContainerName"] == SIDECAR_CONTAINER {
        let problem = "would share the sidecar's processes: target another container";
        return refuse(Reason::SharedProcesses, problem.into());
    }
    Ok(())
}

fn check_volume(volume: &Value, secrets: &[&str]) -> Result<(), Refusal> {
    let refuse = |problem: String| {
        Reason::SidecarVolume.refuse(format!("volume {:?} {problem}: remove it", name(volume)))
    };
    let sources = items(&volume["projected"]["sources"]);
    let projected = sources.iter().map(|source| name(&source["secret"]));
    let mut held = projected.chain([text(&volume["secret"]["secretName"])]);
    if let Some(secret) = held.find(|it| secrets.contains(it)) {
        return refuse(format!(
            "holds the sidecar's credentials, Secret {secret:?}"
        ));
    }
    if sources
        .iter()
        .any(|it| it["serviceAccountToken"]["audience"] == TOKEN_AUDIENCE)
    {
        return refuse(format!(
            "holds a token with the sidecar's audience, {TOKEN_AUDIENCE}"
        ));
    }
    if let Some(mounted) = volume["hostPath"]["path"].as_str() {
        let mounted = Path::new("/").join(mounted);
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

/// `owner` is a container, or the pod's spec.
pub fn check_user(owner: &Value) -> Result<(), Refusal> {
    if owner["securityContext"]["runAsUser"] != SIDECAR_UID {
        return Ok(());
    }
    let who = owner["name"]
        .as_str()
        .map_or("the pod".into(), |it| format!("container {it:?}"));
    Reason::SidecarUser.refuse(format!(
        "{who} runs as {SIDECAR_UID}, the sidecar's user: choose another runAsUser"
    ))
}

/// A sidecar from a backup or an earlier pass is replaced; a different program by its name is
/// refused. Registries and tags may differ, since other webhooks rewrite them.
pub fn check_not_forged(pod: &Value, image: &str) -> Result<(), Refusal> {
    for container in items(&pod["spec"]["initContainers"])
        .iter()
        .filter(|it| has_our_name(it))
    {
        let command = if name(container) == SIDECAR_CONTAINER {
            "sidecar"
        } else {
            "capture"
        };
        if image_name(text(&container["image"])) != image_name(image)
            || !items(&container["command"]).is_empty()
            || container["args"] != json!([command])
        {
            return Reason::ForgedSidecar.refuse(format!(
                "container {:?} is not Topicveil's: remove or rename it, and the real one is added",
                name(container)
            ));
        }
    }
    Ok(())
}

fn image_name(image: &str) -> Option<&str> {
    image.rsplit('/').next()?.split([':', '@']).next()
}

/// Container runtimes grant NET_RAW unasked, and a raw socket is not subject to capture.
pub fn drop_raw_sockets(patch: &mut Patch, pointer: &str, container: &Value) {
    let dropped = items(&container["securityContext"]["capabilities"]["drop"]);
    if !dropped.iter().any(|it| it == "ALL" || it == "NET_RAW") {
        patch.append(
            &format!("{pointer}/securityContext/capabilities/drop"),
            json!("NET_RAW"),
        );
    }
}

#[cfg(test)]
mod tests {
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
