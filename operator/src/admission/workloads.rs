//! Keeps our annotations on a workload's pod template in step with those on the workload.

use serde_json::{Value, json};
use topicveil_rules::pod::INJECT_ANNOTATION;

use super::annotations::{self, COPIED_ANNOTATION, PodAnnotations, known_names, short_name};
use super::json::{items, text};
use super::outline::Metadata;
use super::patch::Patch;
use super::refusal::{Reason, Refusal};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The JSON pointer of the pod template, if this is one of the five kinds of workload.
pub fn template_pointer(object: &Value) -> Option<&'static str> {
    match (text(&object["apiVersion"]), text(&object["kind"])) {
        ("apps/v1", "Deployment" | "StatefulSet" | "DaemonSet") | ("batch/v1", "Job") => {
            Some("/spec/template")
        }
        ("batch/v1", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

pub fn template(workload: &Value) -> &Value {
    template_pointer(workload)
        .and_then(|it| workload.pointer(it))
        .unwrap_or(&Value::Null)
}

/// The patch, and warnings. `old` is null for a new workload.
pub fn review(old: &Value, new: &Value) -> Result<(Patch, Vec<String>), Refusal> {
    let is_edit = old.is_null() || our_annotations(old) != our_annotations(new);
    if new["kind"] == "Job" && !old.is_null() {
        let asks = |job: &Value| annotations::asks_for_sidecar(&Metadata::of(job));
        if asks(new) && !asks(old) && !asks(template(new)) {
            return Reason::ImmutableJob.refuse(
                "a Job's pods are fixed when it is created: create it again with the annotation",
            );
        }
        return Ok((Patch::new(new), Vec::new()));
    }
    let mut warnings = annotations::misspelt(&Metadata::of(new));
    warnings.extend(annotations::misspelt(&Metadata::of(template(new))));
    let patch = match copy_annotations(old, new) {
        Ok(patch) => patch,
        Err(refusal) if is_edit => return Err(refusal),
        // An old mistake must not stand in the way of scaling or a new image.
        Err(refusal) => {
            warnings.push(refusal.message);
            Patch::new(new)
        }
    };
    let asks = |workload| annotations::asks_for_sidecar(&Metadata::of(template(workload)));
    if asks(old) && !asks(&patch.document) {
        warnings.push(format!(
            "without {INJECT_ANNOTATION}, new pods get a sidecar only under Enforce"
        ));
    }
    Ok((patch, warnings))
}

fn copy_annotations(old: &Value, workload: &Value) -> Result<Patch, Refusal> {
    annotations::check_not_a_label(&Metadata::of(workload))?;
    let target = format!(
        "{}/metadata/annotations",
        template_pointer(workload).unwrap_or_default()
    );
    let (outer, inner) = (
        &workload["metadata"]["annotations"],
        &template(workload)["metadata"]["annotations"],
    );
    let mut patch = Patch::new(workload);
    let mut copied = Vec::new();
    for name in known_names() {
        let is_copy = text(&inner[COPIED_ANNOTATION])
            .split(',')
            .any(|it| it == short_name(name))
            && !author_wrote(workload, &target, name);
        if is_copy || inner[name].is_null() {
            if !outer[name].is_null() {
                patch.set(&target, name, outer[name].clone());
                copied.push(short_name(name));
            } else if !old["metadata"]["annotations"][name].is_null() {
                patch.unset(&target, name);
            }
        } else if !outer[name].is_null() && outer[name] != inner[name] {
            return Reason::InvalidAnnotation.refuse(format!(
                "{name} differs between the {} and its pod template: keep only one of them",
                text(&workload["kind"])
            ));
        }
    }
    if copied.is_empty() {
        patch.unset(&target, COPIED_ANNOTATION);
    } else {
        patch.set(&target, COPIED_ANNOTATION, json!(copied.join(",")));
    }
    PodAnnotations::read(&Metadata::of(template(&patch.document)))?;
    Ok(patch)
}

/// Whether the applied manifest has the annotation on the template. Moving it there from the
/// workload leaves the template as it was, and must not look like a removal.
fn author_wrote(workload: &Value, annotations: &str, name: &str) -> bool {
    let has = |root: &Value, pointer: &str, key: &str| {
        root.pointer(pointer).is_some_and(|it| !it[key].is_null())
    };
    let metadata = &workload["metadata"];
    let applied: Value = text(&metadata["annotations"][LAST_APPLIED])
        .parse()
        .unwrap_or_default();
    let managed = annotations.replace('/', "/f:");
    let mut appliers = items(&metadata["managedFields"])
        .iter()
        .filter(|it| it["operation"] == "Apply");
    has(&applied, annotations, name)
        || appliers.any(|it| has(&it["fieldsV1"], &managed, &format!("f:{name}")))
}

fn our_annotations(workload: &Value) -> Vec<&Value> {
    let holders = [&workload["metadata"], &template(workload)["metadata"]];
    let maps = holders
        .into_iter()
        .flat_map(|it| [&it["annotations"], &it["labels"]]);
    maps.flat_map(|map| known_names().map(move |name| &map[name]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{annotations, applied};
    use super::*;

    const INJECT: &[(&str, &str)] = &[("inject", "true")];

    fn workload(kind: &str, outer: &[(&str, &str)], inner: &[(&str, &str)]) -> Value {
        let group = if kind.ends_with("Job") {
            "batch/v1"
        } else {
            "apps/v1"
        };
        let mut object = Patch::new(&json!({"apiVersion": group, "kind": kind}));
        let pointer = template_pointer(&object.document).unwrap();
        object.set("/metadata", "annotations", annotations(outer));
        object.set(
            &format!("{pointer}/metadata"),
            "annotations",
            annotations(inner),
        );
        object.document
    }

    fn admit(old: &Value, new: &Value) -> Value {
        applied(new, &review(old, new).unwrap().0)
    }

    fn reannotated(old: &Value, outer: &[(&str, &str)]) -> Value {
        let mut new = old.clone();
        new["metadata"]["annotations"] = annotations(outer);
        new
    }

    fn on_template(workload: &Value) -> &Value {
        &template(workload)["metadata"]["annotations"]
    }

    #[test]
    fn annotations_are_copied_changed_and_removed_with_the_workloads() {
        for kind in ["Deployment", "StatefulSet", "DaemonSet", "CronJob"] {
            let first = admit(
                &Value::Null,
                &workload(kind, &[("inject", "true"), ("connection", "a")], &[]),
            );
            assert_eq!(on_template(&first)["topicveil.dev/connection"], "a");
            assert!(review(&first, &first).unwrap().0.operations.is_empty());
            let second = admit(&first, &reannotated(&first, &[("connection", "b")]));
            assert_eq!(
                *on_template(&second),
                annotations(&[("connection", "b"), ("copied", "connection")])
            );
            assert_eq!(
                *on_template(&admit(&second, &reannotated(&second, &[]))),
                json!({})
            );
        }
    }

    #[test]
    fn the_templates_own_annotation_outlives_the_workloads() {
        let both = admit(&Value::Null, &workload("Deployment", INJECT, INJECT));
        assert_eq!(
            *on_template(&admit(&both, &reannotated(&both, &[]))),
            annotations(INJECT)
        );
    }

    #[test]
    fn moving_the_annotation_to_the_template_keeps_the_sidecar() {
        let old = admit(&Value::Null, &workload("Deployment", INJECT, &[]));
        let mut moved = reannotated(&old, &[]);
        moved["metadata"]["annotations"][LAST_APPLIED] =
            json!(workload("Deployment", &[], INJECT).to_string());
        assert_eq!(*on_template(&admit(&old, &moved)), annotations(INJECT));
    }

    #[test]
    fn a_job_keeps_what_its_cronjob_put_on_the_template() {
        let job = workload(
            "Job",
            &[("connection", "a")],
            &[("inject", "true"), ("copied", "inject")],
        );
        assert_eq!(
            on_template(&admit(&Value::Null, &job))[INJECT_ANNOTATION],
            "true"
        );
    }

    #[test]
    fn a_contradiction_is_refused_when_made_and_a_warning_afterwards() {
        let conflicting = workload("Deployment", INJECT, &[("inject", "false")]);
        assert!(
            review(&Value::Null, &conflicting)
                .unwrap_err()
                .message
                .contains("keep only one")
        );
        assert!(review(&conflicting, &conflicting).unwrap().1[0].contains("keep only one"));
    }

    #[test]
    fn a_job_takes_the_annotation_only_when_it_is_created() {
        let created = admit(&Value::Null, &workload("Job", INJECT, &[]));
        assert_eq!(on_template(&created)[INJECT_ANNOTATION], "true");
        assert_eq!(
            template(&admit(&created, &reannotated(&created, &[]))),
            template(&created)
        );
        let plain = workload("Job", &[], &[]);
        assert_eq!(
            review(&plain, &reannotated(&plain, INJECT))
                .unwrap_err()
                .reason,
            Reason::ImmutableJob
        );
    }
}
