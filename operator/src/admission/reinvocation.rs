//! Keeps what other admission steps did to our containers, which each invocation builds afresh.

use k8s_openapi::api::core::v1::Volume;
use serde_json::{Value, json};
use topicveil_rules::pod::{CAPTURE_CONTAINER, IMAGE_VARIABLE, SIDECAR_CONTAINER, SIDECAR_LABEL};

use super::decision::Plan;
use super::json::{items, name, text};
use super::patch::Patch;
use super::pod::{Pod, list, variable};
use super::reserved::is_our_volume;

/// What EKS's webhook sets for a service account's role.
const ROLE_VARIABLES: [&str; 8] = [
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_STS_REGIONAL_ENDPOINTS",
];
/// Where webhooks put the token of a cloud role.
const TOKENS_FOLDER: &str = "/var/run/secrets/";
const API_TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// `fresh` is one of our containers as the template makes it.
pub fn with_others_changes(fresh: Value, plan: &Plan) -> Value {
    let mut containers = plan.pod.init_containers.iter();
    let Some((pointer, typed)) = containers.find(|(_, it)| it.name == name(&fresh)) else {
        return fresh;
    };
    let earlier = plan.pod.json.pointer(pointer).unwrap_or(&Value::Null);
    let mut container = Patch::new(&fresh);
    // LimitRanger and AlwaysPullImages check these again at the end, and they harm nobody.
    for section in ["requests", "limits"] {
        for resource in ["cpu", "memory", "ephemeral-storage"] {
            let [own, theirs] = [&fresh, earlier].map(|it| &it["resources"][section][resource]);
            if own.is_null() && !theirs.is_null() {
                container.set(&format!("/resources/{section}"), resource, theirs.clone());
            }
        }
    }
    if earlier["imagePullPolicy"] == "Always" {
        container.set("", "imagePullPolicy", json!("Always"));
    }
    // During an upgrade, the earlier invocation may have been another release's.
    let is_this_release = variable(typed, IMAGE_VARIABLE) == Some(text(&fresh["image"]));
    if is_this_release && was_injected_in_this_request(&plan.pod) {
        keep_settings(&mut container, earlier);
        keep_additions(&mut container, earlier, plan);
    }
    container.document
}

/// Before any webhook runs, the API server notes in `managedFields` each field that the pod's author
/// sent. An author can add to those notes, but cannot keep a field out of them.
fn was_injected_in_this_request(pod: &Pod) -> bool {
    let is_noted = |pointer: &str| {
        let notes = list(&pod.metadata.managed_fields).iter();
        let mut fields = notes.filter_map(|it| it.fields_v1.as_ref());
        fields.any(|it| it.0.pointer(pointer).is_some())
    };
    let label = format!(
        "/f:metadata/f:labels/f:{}",
        SIDECAR_LABEL.replace('/', "~1")
    );
    let container = |name| format!("/f:spec/f:initContainers/k:{}", json!({"name": name}));
    let ours = [
        label,
        container(SIDECAR_CONTAINER),
        container(CAPTURE_CONTAINER),
    ];
    is_noted("/f:spec/f:containers")
        && pod.label(SIDECAR_LABEL).is_some()
        && !ours.iter().any(|it| is_noted(it))
}

fn keep_settings(container: &mut Patch, earlier: &Value) {
    for (object, field) in [
        ("", "image"),
        ("", "imagePullPolicy"),
        ("", "resources"),
        ("/securityContext", "seLinuxOptions"),
        ("/securityContext", "appArmorProfile"),
    ] {
        if let Some(value) = earlier.pointer(&format!("{object}/{field}")) {
            container.set(object, field, value.clone());
        }
    }
    // OpenShift adds to these, and refuses a pod that would need it again.
    let dropped = &earlier["securityContext"]["capabilities"]["drop"];
    if items(dropped).contains(&json!("ALL")) {
        container.set("/securityContext/capabilities", "drop", dropped.clone());
    }
}

/// Some webhooks add whatever a pod's annotations ask for, which could be a library to load. So under
/// Enforce only the variables and the token of an AWS role stay.
fn keep_additions(container: &mut Patch, earlier: &Value, plan: &Plan) {
    let own = container.document["env"].clone();
    for variable in items(&earlier["env"]) {
        let name = name(variable);
        let is_ours =
            name.starts_with("TOPICVEIL_") || items(&own).iter().any(|it| it["name"] == name);
        if !is_ours && (!plan.enforced || ROLE_VARIABLES.contains(&name)) {
            container.append("/env", variable.clone());
        }
    }
    for mount in items(&earlier["volumeMounts"]) {
        let (volume, path) = (name(mount), text(&mount["mountPath"]));
        let mut volumes = plan.pod.volumes().iter();
        let is_token = volumes.any(|it| it.name == volume && holds_only_tokens(it))
            && path.starts_with(TOKENS_FOLDER)
            && !path.contains("..");
        if !is_our_volume(volume) && path != API_TOKEN_FOLDER && (!plan.enforced || is_token) {
            container.append("/volumeMounts", mount.clone());
        }
    }
    if let (Some(sources), false) = (earlier.get("envFrom"), plan.enforced) {
        container.set("", "envFrom", sources.clone());
    }
}

fn holds_only_tokens(volume: &Volume) -> bool {
    volume.projected.as_ref().is_some_and(|projected| {
        let mut sources = list(&projected.sources).iter();
        sources.all(|it| it.service_account_token.is_some())
    })
}
