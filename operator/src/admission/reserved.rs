//! The parts of a pod that injection adds, known by their names.

use k8s_openapi::api::core::v1::{HostAlias, VolumeMount};
use topicveil_rules::pod::{CAPTURE_CONTAINER, SIDECAR_CONTAINER, loopback_address};

pub const TOKEN_VOLUME: &str = "topicveil-token";
pub const STATE_VOLUME: &str = "topicveil-state";
pub const HOSTS_VOLUME: &str = "topicveil-hosts";
pub const CREDENTIALS_VOLUME_PREFIX: &str = "topicveil-credentials-";
pub const HOSTS_PATH: &str = "/etc/hosts";

pub fn is_our_container(name: &str) -> bool {
    [SIDECAR_CONTAINER, CAPTURE_CONTAINER].contains(&name)
}

pub fn is_our_volume(name: &str) -> bool {
    [TOKEN_VOLUME, STATE_VOLUME, HOSTS_VOLUME].contains(&name)
        || name.starts_with(CREDENTIALS_VOLUME_PREFIX)
}

/// The mount that gives an application the hosts file which the sidecar writes.
pub fn is_our_hosts_mount(mount: &VolumeMount) -> bool {
    mount.name == HOSTS_VOLUME && mount.mount_path == HOSTS_PATH
}

pub fn is_our_alias(alias: &HostAlias) -> bool {
    let first = alias.hostnames.iter().flatten().next();
    alias.ip == loopback_address(first.map_or("", String::as_str)).to_string()
}
