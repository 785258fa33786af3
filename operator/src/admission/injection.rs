//! The patch that carries out a [`Plan`].

use std::collections::BTreeSet;

use serde_json::{Value, json};
use topicveil_rules::KafkaConnectionSpec;
use topicveil_rules::pod::{self, Capture};

use super::annotations::quantity;
use super::bypass;
use super::decision::Plan;
use super::json::{items, name};
use super::patch::Patch;
use super::pod::{Located, Pod, list};
use super::reinvocation::with_others_changes;
use super::reserved::{
    CREDENTIALS_VOLUME_PREFIX, HOSTS_PATH, HOSTS_VOLUME, STATE_VOLUME, TOKEN_VOLUME, is_our_alias,
    is_our_container, is_our_hosts_mount, is_our_volume,
};

const HOSTS_FOLDER: &str = "/var/run/topicveil/hosts";
/// Within the 65,536 IDs that a user namespace maps.
const GROUPS: std::ops::Range<u64> = 20_000..60_000;

/// What every sidecar of one installation has in common.
#[derive(Clone, Debug, Default)]
pub struct SidecarTemplate {
    pub image: String,
    pub pull_policy: Option<String>,
    pub pull_secrets: Vec<String>,
    /// How to reach the operator, and where to send traces.
    pub variables: Vec<(String, String)>,
    pub resources: Value,
}

impl SidecarTemplate {
    /// `random` picks the sidecar's group.
    pub fn inject(&self, plan: &Plan, random: u64) -> Patch {
        let pod = &plan.pod;
        let mut patch = Patch::new(&pod.json);
        remove_earlier_volumes_and_aliases(&mut patch, pod);
        if plan.enforced {
            for (pointer, container) in pod.app_containers() {
                bypass::drop_raw_sockets(&mut patch, pointer, container);
            }
        }

        let group = unused_group(pod, random);
        let shared = self.container(plan);
        self.connect_commands(&mut patch, &shared, plan);
        let mut sidecar = sidecar(&shared, plan.user, group);
        patch.append("/spec/volumes", token_volume());
        add_credentials(&mut patch, &mut sidecar, plan);
        add_folder(&mut patch, &mut sidecar, STATE_VOLUME, pod::STATE_FOLDER);
        if plan.capture == Capture::Loopback {
            add_host_aliases(&mut patch, plan);
            // Under Kata the sidecar's file is in the guest, where the kubelet cannot find it to mount.
            if pod.spec.runtime_class_name.is_none() || plan.specs.is_none() {
                share_hosts_file(&mut patch, &mut sidecar, pod);
            }
        }
        // Last, since from here on the pointers of the pod's own init containers are out of date.
        let is_ours = |(_, container): &Located| is_our_container(&container.name);
        patch.remove_items("/spec/initContainers", &pod.init_containers, is_ours);
        let mut prepend = |it| patch.prepend("/spec/initContainers", with_others_changes(it, plan));
        prepend(sidecar.document);
        if plan.capture == Capture::Redirect {
            prepend(capture(&shared, plan, group));
        }

        for secret in &self.pull_secrets {
            if list(&pod.spec.image_pull_secrets)
                .iter()
                .all(|it| it.name != *secret)
            {
                patch.append("/spec/imagePullSecrets", json!({"name": secret}));
            }
        }
        patch.set(
            "/metadata/labels",
            pod::SIDECAR_LABEL,
            json!(plan.capture.name()),
        );
        patch
    }

    /// Lets containers of our own image, such as a Job's `topicveil cat`, ask the operator. Under
    /// Enforce they get no token, since an image can be swapped later.
    fn connect_commands(&self, patch: &mut Patch, shared: &Value, plan: &Plan) {
        let containers = plan.pod.app_containers();
        for (pointer, _) in containers.filter(|(_, it)| it.image.as_ref() == Some(&self.image)) {
            for list in ["env", "volumeMounts"]
                .into_iter()
                .filter(|&it| it == "env" || !plan.enforced)
            {
                let (place, ours) = (format!("{pointer}/{list}"), items(&shared[list]));
                let present = patch.document.pointer(&place).cloned().unwrap_or_default();
                patch.remove_items(&place, items(&present), |item| {
                    ours.iter().any(|it| name(it) == name(item))
                });
                ours.iter()
                    .for_each(|item| patch.append(&place, item.clone()));
            }
        }
    }

    /// What the sidecar and the capture step share.
    fn container(&self, plan: &Plan) -> Value {
        let mut variables = self.variables.clone();
        variables.push((pod::CONNECTIONS_VARIABLE.into(), plan.connections.join(",")));
        variables.push((pod::IMAGE_VARIABLE.into(), self.image.clone()));
        variables.push((pod::CAPTURE_VARIABLE.into(), plan.capture.to_string()));
        variables.extend(
            plan.annotations
                .purpose
                .clone()
                .map(|it| (pod::PURPOSE_VARIABLE.into(), it)),
        );
        if let Some(size) = plan.annotations.max_batch_size {
            variables.push((pod::MAX_BATCH_SIZE_VARIABLE.into(), size.to_string()));
        }
        if let (Capture::Redirect, Some(specs)) = (plan.capture, &plan.specs) {
            let ports: BTreeSet<_> = specs
                .iter()
                .flat_map(KafkaConnectionSpec::all_ports)
                .collect();
            let ports: Vec<_> = ports.iter().map(u16::to_string).collect();
            variables.push((pod::PORTS_VARIABLE.into(), ports.join(",")));
        }
        let variables: Vec<_> = variables
            .iter()
            .map(|(name, value)| variable(name, value))
            .collect();
        let mut container = json!({
            "name": "",
            "image": self.image,
            "args": [],
            "env": variables,
            "resources": self.resources(plan),
            "volumeMounts": [{"name": TOKEN_VOLUME, "mountPath": pod::TOKEN_FOLDER, "readOnly": true}],
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        });
        if let Some(policy) = &self.pull_policy {
            container["imagePullPolicy"] = json!(policy);
        }
        container
    }

    fn resources(&self, plan: &Plan) -> Value {
        // A budget for the whole pod is shared, and a container's must not exceed it. One in
        // the fields of a newer Kubernetes counts too, so this reads the JSON.
        let has_budget = plan.pod.json["spec"]["resources"]
            .as_object()
            .is_some_and(|it| !it.is_empty());
        let defaults = if has_budget || !self.resources.is_object() {
            &json!({})
        } else {
            &self.resources
        };
        let mut resources = Patch::new(defaults);
        for (section, resource, text) in &plan.annotations.resources {
            resources.set(&format!("/{section}"), resource, json!(text));
            // A default gives way, so that one annotation is enough.
            let size = |section: &str| match &resources.document[section][resource] {
                Value::String(text) => quantity(text),
                other => other.as_f64(),
            };
            let other = if *section == "limits" {
                "requests"
            } else {
                "limits"
            };
            let is_default = !plan
                .annotations
                .resources
                .iter()
                .any(|it| (it.0, it.1) == (other, *resource));
            if is_default
                && size("requests")
                    .zip(size("limits"))
                    .is_some_and(|(low, high)| low > high)
            {
                resources.set(&format!("/{other}"), resource, json!(text));
            }
        }
        resources.document
    }
}

/// What an earlier injection added, but for its containers.
fn remove_earlier_volumes_and_aliases(patch: &mut Patch, pod: &Pod) {
    for (pointer, container) in pod.app_containers() {
        let mounts = list(&container.volume_mounts);
        patch.remove_items(
            &format!("{pointer}/volumeMounts"),
            mounts,
            is_our_hosts_mount,
        );
    }
    patch.remove_items("/spec/volumes", pod.volumes(), |it| is_our_volume(&it.name));
    patch.remove_items(
        "/spec/hostAliases",
        list(&pod.spec.host_aliases),
        is_our_alias,
    );
}

/// Capture lets through only the sidecar's user together with this group. An image may name that
/// user, unseen by admission, but it was built before the group was drawn.
fn unused_group(pod: &Pod, random: u64) -> u64 {
    let of_pod = pod
        .spec
        .security_context
        .as_ref()
        .and_then(|it| it.run_as_group);
    let used: BTreeSet<_> = pod
        .app_containers()
        .filter_map(|(_, it)| it.security_context.as_ref()?.run_as_group)
        .chain(of_pod)
        .filter_map(|group| u64::try_from(group).ok())
        .collect();
    let mut group = GROUPS.start + random % (GROUPS.end - GROUPS.start);
    while used.contains(&group) {
        group += 1;
    }
    group
}

fn sidecar(shared: &Value, user: u32, group: u64) -> Patch {
    // A service mesh takes over or rewrites any other kind of probe, and its proxy starts after us.
    let probe = |check: &str, period: u32, failures: u32| {
        json!({
            "exec": {"command": ["topicveil-sidecar", "--probe", check]},
            "periodSeconds": period,
            "timeoutSeconds": 10,
            "failureThreshold": failures,
        })
    };
    let mut container = Patch::new(shared);
    let own = json!({
        "name": pod::SIDECAR_CONTAINER,
        "args": ["sidecar"],
        "securityContext": {"runAsNonRoot": true, "runAsUser": user, "runAsGroup": group},
        "restartPolicy": "Always",
        "ports": [{"name": "topicveil-admin", "containerPort": pod::ADMIN_PORT}],
        // It holds the application back, for as long as the operator or a connection is missing.
        "startupProbe": probe("ready", 1, 86_400),
        "livenessProbe": probe("live", 30, 3),
    });
    json_patch::merge(&mut container.document, &own);
    container
}

fn capture(shared: &Value, plan: &Plan, group: u64) -> Value {
    let mut container = Patch::new(shared);
    if plan.specs.is_some() {
        let addresses = bootstrap(plan).join(",");
        container.append("/env", variable(pod::BOOTSTRAP_VARIABLE, &addresses));
    }
    container.append(
        "/env",
        variable(pod::SIDECAR_GROUP_VARIABLE, &group.to_string()),
    );
    let own = json!({
        "name": pod::CAPTURE_CONTAINER,
        "args": ["capture"],
        "securityContext": {
            "runAsNonRoot": false,
            "runAsUser": 0,
            "runAsGroup": group,
            "capabilities": {"add": ["NET_ADMIN"]},
        },
    });
    json_patch::merge(&mut container.document, &own);
    container.document
}

fn token_volume() -> Value {
    let token = json!({"audience": pod::TOKEN_AUDIENCE, "path": pod::TOKEN_FILE, "expirationSeconds": 3600});
    json!({"name": TOKEN_VOLUME, "projected": {"sources": [{"serviceAccountToken": token}]}})
}

fn add_credentials(patch: &mut Patch, sidecar: &mut Patch, plan: &Plan) {
    for (index, (connection, secret)) in plan.annotations.credentials.iter().enumerate() {
        let volume = format!("{CREDENTIALS_VOLUME_PREFIX}{index}");
        let folder = format!("{}/{connection}", pod::CREDENTIALS_FOLDER);
        patch.append(
            "/spec/volumes",
            json!({"name": volume, "secret": {"secretName": secret}}),
        );
        sidecar.append(
            "/volumeMounts",
            json!({"name": volume, "mountPath": folder, "readOnly": true}),
        );
    }
}

/// In memory, since the cluster autoscaler will not evict a pod that has an emptyDir on disk.
fn add_folder(patch: &mut Patch, sidecar: &mut Patch, volume: &str, folder: &str) {
    let memory = json!({"medium": "Memory", "sizeLimit": "4Mi"});
    patch.append("/spec/volumes", json!({"name": volume, "emptyDir": memory}));
    sidecar.append(
        "/volumeMounts",
        json!({"name": volume, "mountPath": folder}),
    );
}

/// Empty until every connection exists.
fn bootstrap(plan: &Plan) -> Vec<String> {
    let specs = plan.specs.iter().flatten();
    specs.flat_map(|spec| spec.bootstrap.clone()).collect()
}

/// For containers that cannot mount the sidecar's hosts file, such as ephemeral ones.
fn add_host_aliases(patch: &mut Patch, plan: &Plan) {
    for (address, names) in pod::loopback_aliases(&bootstrap(plan)) {
        patch.append(
            "/spec/hostAliases",
            json!({"ip": address, "hostnames": names}),
        );
    }
}

/// `hostAliases` are fixed at admission, and take neither a name with a final dot nor an IPv4-mapped
/// address. So the application gets a hosts file that the sidecar writes before it starts.
fn share_hosts_file(patch: &mut Patch, sidecar: &mut Patch, app: &Pod) {
    add_folder(patch, sidecar, HOSTS_VOLUME, HOSTS_FOLDER);
    sidecar.append(
        "/env",
        variable(pod::HOSTS_FILE_VARIABLE, &format!("{HOSTS_FOLDER}/hosts")),
    );
    let mount = json!({"name": HOSTS_VOLUME, "mountPath": HOSTS_PATH, "subPath": "hosts"});
    for (pointer, _) in app.app_containers() {
        patch.append(&format!("{pointer}/volumeMounts"), mount.clone());
    }
}

fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

#[cfg(test)]
mod tests;
