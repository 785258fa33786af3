//! Changes to a pod that already exists, under Enforce: updates and ephemeral containers.

use serde_json::Value;
use topicveil_rules::pod::{CAPTURE_CONTAINER, SIDECAR_CONTAINER, SIDECAR_LABEL};

use super::bypass;
use super::decision::DecisionContext;
use super::outline::Outline;
use super::patch::Patch;
use super::pod::Pod;
use super::refusal::{Reason, Refusal};
use super::reserved::is_our_container;

pub fn review(context: &DecisionContext, old: &Value, new: &Value) -> Result<Patch, Refusal> {
    let mut patch = Patch::new(new);
    if !context.enforces(&Outline::of(old)) {
        return Ok(patch);
    }
    let (old, new) = (&Pod::parse(old)?, &Pod::parse(new)?);
    if old.label(SIDECAR_LABEL) != new.label(SIDECAR_LABEL) {
        return Reason::ForgedSidecar.refuse(format!(
            "only Topicveil sets the label {SIDECAR_LABEL}: leave it as it is"
        ));
    }
    if old.init_container(SIDECAR_CONTAINER).is_none() {
        return check_runs_nothing_new(context, old, new).map(|()| patch);
    }
    for ours in [SIDECAR_CONTAINER, CAPTURE_CONTAINER] {
        let [before, after] = [old, new].map(|pod| pod.init_container(ours).map(|it| &it.image));
        if before != after {
            return Reason::ForgedSidecar.refuse(format!(
                "the image of container {ours:?} cannot be changed: recreate the pod to get the \
                 current sidecar"
            ));
        }
    }
    let existing = &old.ephemeral_containers;
    for (pointer, container) in &new.ephemeral_containers {
        if existing.iter().any(|(_, it)| it.name == container.name) {
            continue;
        }
        if is_our_container(&container.name) {
            return Reason::ReservedName.refuse("that name is the sidecar's: choose another");
        }
        bypass::check_container(container, &new.credentials_secrets())?;
        bypass::check_container_user(container)?;
        bypass::drop_raw_sockets(&mut patch, pointer, container);
    }
    Ok(patch)
}

/// For a monitor's pod, or one from before Enforce.
fn check_runs_nothing_new(context: &DecisionContext, old: &Pod, new: &Pod) -> Result<(), Refusal> {
    let [before, after] = [old, new].map(|pod| pod.app_containers().map(|(_, it)| &it.image));
    if before.eq(after) {
        Ok(())
    } else if context.is_monitor(&old.json) {
        Reason::MissingSidecar.refuse(
            "a monitor's pod has no sidecar, so it may run only the monitor: use another pod",
        )
    } else {
        Reason::MissingSidecar.refuse(
            "this pod has no sidecar, so it may run nothing new: recreate it, and it will get one",
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::fixtures::{TestCluster, applied, pod_with};
    use super::*;

    fn change(old: &Value, edit: impl FnOnce(&mut Patch)) -> Result<Value, Reason> {
        let mut new = Patch::new(old);
        edit(&mut new);
        let reviewed = review(&TestCluster::enforcing().context(), old, &new.document);
        reviewed
            .map(|patch| applied(&new.document, &patch))
            .map_err(|refusal| refusal.reason)
    }

    fn injected() -> Value {
        TestCluster::enforcing().inject(&pod_with(&[("credentials", "login")], json!({})))
    }

    fn debug(old: &Value, mut container: Value) -> Result<Value, Reason> {
        container["name"] = json!("debugger");
        change(old, |pod| {
            pod.append("/spec/ephemeralContainers", container)
        })
    }

    #[test]
    fn an_update_may_change_the_applications_image_but_not_ours_nor_our_label() {
        let image = |pointer| change(&injected(), |pod| pod.set(pointer, "image", json!("other")));
        assert!(image("/spec/containers/0").is_ok());
        assert_eq!(image("/spec/initContainers/0"), Err(Reason::ForgedSidecar));
        assert_eq!(image("/spec/initContainers/1"), Err(Reason::ForgedSidecar));
        let unlabelled = change(&injected(), |pod| {
            pod.unset("/metadata/labels", SIDECAR_LABEL)
        });
        assert_eq!(unlabelled, Err(Reason::ForgedSidecar));
    }

    #[test]
    fn an_ephemeral_container_is_held_to_the_same_rules() {
        for (container, reason) in [
            (
                json!({"securityContext": {"privileged": true}}),
                Reason::Privileged,
            ),
            (
                json!({"securityContext": {"runAsUser": 15092}}),
                Reason::SidecarUser,
            ),
            (
                json!({"targetContainerName": "topicveil"}),
                Reason::SharedProcesses,
            ),
            (
                json!({"envFrom": [{"secretRef": {"name": "login"}}]}),
                Reason::SidecarVolume,
            ),
        ] {
            assert_eq!(debug(&injected(), container), Err(reason));
        }
        let admitted = debug(&injected(), json!({"targetContainerName": "app"})).unwrap();
        let security = &admitted["spec"]["ephemeralContainers"][0]["securityContext"];
        assert_eq!(security["capabilities"]["drop"], json!(["NET_RAW"]));
    }

    #[test]
    fn a_pod_from_before_enforce_can_be_managed_but_runs_nothing_new() {
        let old = pod_with(&[], json!({}));
        assert!(
            change(&old, |pod| pod.set(
                "/spec",
                "activeDeadlineSeconds",
                json!(5)
            ))
            .is_ok()
        );
        let swapped = change(&old, |pod| {
            pod.set("/spec/containers/0", "image", json!("other"))
        });
        assert_eq!(swapped, Err(Reason::MissingSidecar));
        assert_eq!(
            debug(&old, json!({"image": "shell"})),
            Err(Reason::MissingSidecar)
        );
    }
}
