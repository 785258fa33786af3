use serde_json::json;

use super::super::changes;
use super::super::fixtures::{TestCluster, applied, asking_pod, pod_with};
use super::*;

/// Gives every object in a pod's spec a field that no Kubernetes has yet.
fn with_newer_fields(mut value: Value) -> Value {
    fn add(value: &mut Value) {
        match value {
            Value::Object(entries) => {
                entries.values_mut().for_each(add);
                entries.insert("fromTheFuture".into(), json!("1"));
            }
            Value::Array(items) => items.iter_mut().for_each(add),
            _ => {}
        }
    }
    add(&mut value["spec"]);
    value
}

fn numeric_password() -> Value {
    json!({"containers": [{"name": "app", "env": [{"name": "PASSWORD", "value": 73195}]}]})
}

#[test]
fn a_covered_pod_that_does_not_parse_is_refused_with_the_field_and_not_its_value() {
    for (cluster, pod) in [
        (TestCluster::new(), asking_pod(numeric_password())),
        (TestCluster::enforcing(), pod_with(&[], numeric_password())),
    ] {
        let refusal = cluster.context().decide(&pod).unwrap_err();
        assert_eq!(refusal.reason, Reason::UnreadablePod);
        let message = refusal.message;
        assert!(
            message.starts_with("spec.containers[0].env[0].value: expected a string"),
            "{message}"
        );
        assert!(!message.contains("73195"));
    }
}

#[test]
fn a_value_of_another_type_is_not_taken_for_an_absent_one() {
    for spec in [
        json!({"hostPID": "true"}),
        json!({"securityContext": {"runAsUser": "15092"}}),
        json!({"volumes": {"name": "v", "hostPath": {"path": "/"}}}),
        json!({"initContainers": [{"name": "setup", "securityContext": {"privileged": 1}}]}),
    ] {
        let refusal = TestCluster::enforcing().refusal(&pod_with(&[], spec));
        assert_eq!(refusal, Some(Reason::UnreadablePod));
    }
}

#[test]
fn a_pod_that_is_not_covered_need_not_parse() {
    let mut pod = pod_with(&[], numeric_password());
    pod["spec"]["serviceAccountName"] = json!("broker");
    let mut exempting = TestCluster::enforcing();
    exempting.options.enforce.exempt_service_accounts = vec!["shop/broker".into()];
    for cluster in [TestCluster::new(), exempting] {
        assert!(cluster.context().skips(&pod).is_some());
        assert_eq!(cluster.refusal(&pod), None);
        assert!(changes::review(&cluster.context(), &pod, &pod).is_ok());
    }
}

#[test]
fn under_enforce_an_update_that_does_not_parse_is_refused() {
    let cluster = TestCluster::enforcing();
    let old = cluster.inject(&pod_with(&[], json!({})));
    let mut new = old.clone();
    new["spec"]["ephemeralContainers"] = json!([{"name": "debugger", "securityContext": []}]);
    let refusal = changes::review(&cluster.context(), &old, &new).unwrap_err();
    assert_eq!(refusal.reason, Reason::UnreadablePod);
}

#[test]
fn what_kubernetes_accepts_and_the_types_would_not_is_admitted_and_kept() {
    let mut pod = asking_pod(json!({}));
    pod["metadata"]["labels"] = json!({"empty": null});
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": 1, "memory": null}});
    pod["status"] = json!({"conditions": "of a newer shape"});
    let injected = TestCluster::new().inject(&pod);
    assert_eq!(
        injected["metadata"]["labels"].get("empty"),
        Some(&Value::Null)
    );
    assert_eq!(injected["spec"]["containers"], pod["spec"]["containers"]);
    assert_eq!(injected["status"], pod["status"]);
}

#[test]
fn newer_fields_hide_nothing_from_the_checks() {
    let forged = json!({"name": "topicveil", "image": "topicveil:1", "args": ["sidecar"], "command": ["sh"]});
    for (spec, reason) in [
        (json!({"initContainers": [forged]}), Reason::ForgedSidecar),
        (
            json!({"volumes": [{"name": "v", "hostPath": {"path": "/proc"}}]}),
            Reason::SidecarVolume,
        ),
        // No Kubernetes has this on an ordinary container yet.
        (
            json!({"containers": [{"name": "app", "targetContainerName": "topicveil"}]}),
            Reason::SharedProcesses,
        ),
    ] {
        let pod = with_newer_fields(pod_with(&[], spec));
        assert_eq!(TestCluster::enforcing().refusal(&pod), Some(reason));
    }
}

#[test]
fn newer_fields_go_from_a_copied_sidecar_and_stay_everywhere_else() {
    let cluster = TestCluster::enforcing();
    let genuine = cluster.inject(&pod_with(&[("credentials", "login")], json!({})));
    let copy = with_newer_fields(genuine.clone());
    let again = cluster.inject(&copy);
    for ours in ["initContainers", "volumes"] {
        assert_eq!(again["spec"][ours], genuine["spec"][ours]);
    }
    for theirs in ["containers", "fromTheFuture"] {
        assert_eq!(again["spec"][theirs], copy["spec"][theirs]);
    }
}

#[test]
fn an_update_with_newer_fields_is_judged_and_keeps_them() {
    let cluster = TestCluster::enforcing();
    let old = with_newer_fields(cluster.inject(&pod_with(&[], json!({}))));
    let mut new = old.clone();
    new["spec"]["ephemeralContainers"] = json!([{"name": "debugger", "securityContext": {}}]);
    let mut new = with_newer_fields(new);
    let patch = changes::review(&cluster.context(), &old, &new).unwrap();
    let mut expected = new.clone();
    expected["spec"]["ephemeralContainers"][0]["securityContext"]["capabilities"] =
        json!({"drop": ["NET_RAW"]});
    assert_eq!(applied(&new, &patch), expected);

    new["spec"]["initContainers"][1]["image"] = json!("other");
    let refusal = changes::review(&cluster.context(), &old, &new).unwrap_err();
    assert_eq!(refusal.reason, Reason::ForgedSidecar);
}
