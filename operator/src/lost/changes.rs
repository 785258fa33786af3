//! What the audit says of two versions of a resource.

use topicveil_api::{AuditEvent, AuditKind};

use crate::key_secret::{EXPORTED_ANNOTATION, ROTATE_ANNOTATION};
use crate::kubernetes::{Fields, Kind, Object};

/// An event that the brokers find too large would hold up all later ones.
const MAX_SPEC_BYTES: usize = 64 << 10;

/// Empty if nothing that is audited differs. The events name nobody yet.
pub fn changes(kind: Kind, before: Option<&Object>, after: Option<&Object>) -> Vec<AuditEvent> {
    let (before, after) = match (before, after) {
        (None, None) => return Vec::new(),
        (None, Some(it)) => return vec![resource_event(AuditKind::ResourceCreated, kind, it)],
        (Some(it), None) => return vec![resource_event(AuditKind::ResourceDeleted, kind, it)],
        (Some(before), Some(after)) => (before, after),
    };
    let mut events = Vec::new();
    if before.data["spec"] != after.data["spec"] {
        events.push(resource_event(AuditKind::ResourceChanged, kind, after));
    }
    for (annotation, audit) in [
        (EXPORTED_ANNOTATION, AuditKind::KeyExported),
        (ROTATE_ANNOTATION, AuditKind::KeyRotationRequested),
    ] {
        if kind == Kind::EncryptionKey
            && let Some(value) = after.annotation(annotation)
            && before.annotation(annotation) != Some(value)
        {
            events.push(AuditEvent::of_key(audit, after.name(), value.parse().ok()));
        }
    }
    events
}

pub fn resource_event(audit: AuditKind, kind: Kind, resource: &Object) -> AuditEvent {
    let spec = &resource.data["spec"];
    let has_spec = Kind::OURS.contains(&kind) && spec.to_string().len() <= MAX_SPEC_BYTES;
    let (namespace, name) = (resource.namespace(), resource.name());
    let kind = kind.resource().kind;
    AuditEvent {
        spec: has_spec.then(|| spec.clone()),
        ..AuditEvent::of_resource(audit, &kind, namespace, name, resource.generation())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::example;

    #[test]
    fn a_status_is_no_change_and_a_huge_spec_is_left_out() {
        let before = example("a", 1, json!({"spec": {"topics": ["a"]}}));
        let mut after = before.clone();
        after.data["status"] = json!({"sidecars": 1});
        assert_eq!(changes(Kind::PiiRule, Some(&before), Some(&after)), []);

        after.data["spec"]["topics"] = json!(vec!["topic"; 20_000]);
        let [event] = &changes(Kind::PiiRule, Some(&before), Some(&after))[..] else {
            panic!("expected one event")
        };
        assert_eq!(event.spec, None);
    }
}
