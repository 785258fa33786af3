//! Reading Kubernetes objects as JSON, where absent, null and empty mean the same.

use serde_json::Value;
use topicveil_rules::pod::{CAPTURE_CONTAINER, SIDECAR_CONTAINER};

pub const TOKEN_VOLUME: &str = "topicveil-token";
pub const STATE_VOLUME: &str = "topicveil-state";
pub const HOSTS_VOLUME: &str = "topicveil-hosts";
pub const CREDENTIALS_VOLUME_PREFIX: &str = "topicveil-credentials-";
pub const HOSTS_PATH: &str = "/etc/hosts";

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(named: &Value) -> &str {
    text(&named["name"])
}

pub fn service_account(pod: &Value) -> &str {
    let spec = &pod["spec"];
    let given = [&spec["serviceAccountName"], &spec["serviceAccount"]].map(text);
    given
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or("default")
}

pub fn has_our_name(container: &Value) -> bool {
    [SIDECAR_CONTAINER, CAPTURE_CONTAINER].contains(&name(container))
}

pub fn is_our_volume(name: &str) -> bool {
    [TOKEN_VOLUME, STATE_VOLUME, HOSTS_VOLUME].contains(&name)
        || name.starts_with(CREDENTIALS_VOLUME_PREFIX)
}

/// The mount that gives an application the hosts file which the sidecar writes.
pub fn is_our_hosts_mount(mount: &Value) -> bool {
    name(mount) == HOSTS_VOLUME && mount["mountPath"] == HOSTS_PATH
}

pub fn init_container<'a>(pod: &'a Value, wanted: &str) -> Option<&'a Value> {
    items(&pod["spec"]["initContainers"])
        .iter()
        .find(|it| name(it) == wanted)
}

/// Every container that is not ours, with its JSON pointer.
pub fn app_containers(pod: &Value) -> impl Iterator<Item = (String, &Value)> {
    ["initContainers", "containers", "ephemeralContainers"]
        .into_iter()
        .flat_map(move |list| {
            let containers = items(&pod["spec"][list]).iter().enumerate();
            containers
                .filter(move |(_, container)| list != "initContainers" || !has_our_name(container))
                .map(move |(index, container)| (format!("/spec/{list}/{index}"), container))
        })
}

pub fn variable<'a>(container: &'a Value, wanted: &str) -> Option<&'a str> {
    items(&container["env"])
        .iter()
        .find(|it| name(it) == wanted)?["value"]
        .as_str()
}

/// The Secrets that hold the sidecar's credentials, in a pod that has a sidecar.
pub fn credentials_secrets(pod: &Value) -> Vec<&str> {
    let volumes = items(&pod["spec"]["volumes"]).iter();
    volumes
        .filter(|volume| name(volume).starts_with(CREDENTIALS_VOLUME_PREFIX))
        .map(|volume| text(&volume["secret"]["secretName"]))
        .collect()
}
