//! What a receipt calls a process that holds people's keys, and whether that still runs.

use jiff::Timestamp;
use serde_json::Value;
use topicveil_api::Workload;
use topicveil_backends::HolderName;
use topicveil_rules::pod::{CAPTURE_CONTAINER, TOKEN_FOLDER};

use crate::kubernetes::Object;

const POD: &str = "pod ";
const CONTAINERS: &[&str] = &["initContainers", "containers", "ephemeralContainers"];
const STATUSES: &[&str] = &[
    "initContainerStatuses",
    "containerStatuses",
    "ephemeralContainerStatuses",
];

pub(crate) fn holder_name(workload: &Workload) -> HolderName {
    let (namespace, account) = (&workload.namespace, &workload.service_account);
    match &workload.pod {
        Some(pod) => format!("{POD}{namespace}/{pod}"),
        None => format!("service account {namespace}/{account}"),
    }
}

/// The namespace and the name.
pub(crate) fn pod_of(holder: &str) -> Option<(&str, &str)> {
    holder.strip_prefix(POD)?.split_once('/')
}

/// Whether nothing that could have spoken for a pod of this name at that time still runs. A
/// container restarts in its pod, and a StatefulSet gives a new pod the name of the last.
pub(crate) fn has_ended_since(pod: &Object, heard: Timestamp) -> bool {
    let (spec, status) = (&pod.data["spec"], &pod.data["status"]);
    let created = pod.metadata.creation_timestamp.as_ref();
    if matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
        || created.is_some_and(|it| it.0 > heard)
    {
        return true;
    }
    let has_token = |container: &&Value| {
        container["name"] != CAPTURE_CONTAINER
            && items(container, &["volumeMounts"]).any(|it| it["mountPath"] == TOKEN_FOLDER)
    };
    let has_stopped = |container: &Value| {
        items(status, STATUSES)
            .any(|it| it["name"] == container["name"] && last_stopped(it) > Some(heard))
    };
    let ours = Vec::from_iter(items(spec, CONTAINERS).filter(has_token));
    !ours.is_empty() && ours.into_iter().all(has_stopped)
}

/// The latest time by which an earlier run of the container is known to have been over.
fn last_stopped(status: &Value) -> Option<Timestamp> {
    let time = |pointer| status.pointer(pointer)?.as_str()?.parse().ok();
    // Times are cut to the second, so the end of a run may seem to come before its last word.
    let restarted = time("/state/running/startedAt").filter(|_| status["restartCount"] != 0);
    restarted
        .or(time("/state/terminated/finishedAt"))
        .or(time("/lastState/terminated/finishedAt"))
}

fn items<'a>(object: &'a Value, lists: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    lists.iter().flat_map(|it| object[it].as_array()).flatten()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::*;
    use crate::kubernetes::example;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn running(name: &str, restarts: u32, since: i64) -> Value {
        json!({"name": name, "restartCount": restarts, "state": {"running": {"startedAt": at(since)}}})
    }

    /// Of a holder that was last heard at second 100. All containers but `app` have the token.
    fn has_ended(created: i64, statuses: &[Value]) -> bool {
        let container = |name: &Value| {
            let path = if name == "app" { "/data" } else { TOKEN_FOLDER };
            json!({"name": name, "volumeMounts": [{"mountPath": path}]})
        };
        let containers = Vec::from_iter(statuses.iter().map(|it| container(&it["name"])));
        let spec = json!({"initContainers": [container(&json!(CAPTURE_CONTAINER))], "containers": containers});
        let fields = json!({"spec": spec, "status": {"containerStatuses": statuses}});
        let mut pod = example("shop/app-0", 1, fields);
        pod.metadata.creation_timestamp = Some(Time(at(created)));
        has_ended_since(&pod, at(100))
    }

    #[test]
    fn a_holder_has_ended_with_its_pod_or_its_container() {
        assert!(has_ended(101, &[running("topicveil", 0, 102)]));
        let app = running("app", 0, 5);
        assert!(has_ended(1, &[running("topicveil", 1, 101), app]));
        for state in ["state", "lastState"] {
            let stopped =
                |second| json!({"name": "cat", state: {"terminated": {"finishedAt": at(second)}}});
            assert!(has_ended(1, &[stopped(101)]) && !has_ended(1, &[stopped(99)]));
        }
    }

    #[test]
    fn a_holder_is_waited_for_while_any_container_could_be_it() {
        for statuses in [
            vec![running("topicveil", 3, 99)],
            vec![running("topicveil", 0, 101)],
            vec![running("topicveil", 1, 101), running("cat", 0, 5)],
            vec![running("app", 1, 101)],
        ] {
            assert!(!has_ended(1, &statuses), "{statuses:?}");
        }
    }
}
