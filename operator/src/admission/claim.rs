//! What a review says is about to happen, and what the audit makes of it once it has.
//!
//! Reviews are not authenticated. So a claim only says what to wait for and whom to name, and all
//! else comes from objects that the API server has stored.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use topicveil_api::{AuditEvent, AuditKind};
use topicveil_backends::Material;
use topicveil_crds::GROUP;

use crate::key_secret;
use crate::kubernetes::{Fields, Kind, Object};
use crate::lost::copy::{ResourceCopy, our_kind};
use crate::lost::{changes, resource_event};

/// One admitted request.
pub(super) struct Claim {
    pub kind: Kind,
    /// The new version, or the last if it is being deleted.
    object: Object,
    is_deletion: bool,
    user: String,
    audits: Vec<AuditKind>,
}

/// A claim that has come true.
pub(super) struct Change {
    pub kind: Kind,
    /// As it was stored: the new version, or the last if it was deleted.
    pub object: Arc<Object>,
    pub is_deletion: bool,
    pub events: Vec<AuditEvent>,
}

impl Claim {
    /// `None` if there is nothing to audit. An object is null if it does not exist.
    pub fn read(old: &Value, new: &Value, user: &str, operator_namespace: &str) -> Option<Self> {
        let (old, new) = (Object::deserialize(old).ok(), Object::deserialize(new).ok());
        let (old, new) = (old.as_ref(), new.as_ref());
        let (object, is_deletion) = (new.or(old)?, new.is_none());
        // Both become part of a URL.
        let names = [object.name(), object.namespace().unwrap_or_default()].concat();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
        let is_repeat = is_deletion && object.metadata.deletion_timestamp.is_some();
        if is_repeat || !names.chars().all(is_plain) {
            return None;
        }
        let is_at_home = object.namespace() == Some(operator_namespace);
        let kind = match object.types.as_ref()?.kind.as_str() {
            "Secret" if is_at_home => Kind::Secret,
            "ConfigMap" if is_at_home => Kind::CopyConfigMap,
            "CustomResourceDefinition" => Kind::CustomResourceDefinition,
            other => our_kind(other)?,
        };
        let events = events(kind, old, new, user)?;
        (!events.is_empty()).then(|| Self {
            kind,
            object: object.clone(),
            is_deletion,
            user: user.into(),
            audits: events.iter().map(|it| it.audit).collect(),
        })
    }

    pub fn namespace(&self) -> Option<&str> {
        self.object.namespace()
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn is_about(&self, kind: Kind, stored: &Object) -> bool {
        (kind, stored.namespace(), stored.name(), stored.uid())
            == (self.kind, self.namespace(), self.name(), self.object.uid())
    }

    /// `stored` is the object that it is about, if that exists.
    pub fn has_happened(&self, stored: Option<&Object>) -> bool {
        if self.is_deletion {
            return stored.is_none_or(|it| it.metadata.deletion_timestamp.is_some());
        }
        stored.is_some_and(|it| {
            it.generation() == self.object.generation()
                && changes(self.kind, Some(it), Some(&self.object)).is_empty()
        })
    }

    /// From what was stored when the claim came, and when it had happened.
    pub fn change(
        &self,
        before: Option<Arc<Object>>,
        after: Option<Arc<Object>>,
    ) -> Option<Change> {
        let after = after.filter(|_| !self.is_deletion);
        let mut events = events(self.kind, before.as_deref(), after.as_deref(), &self.user)?;
        // The others are of a request that came in between.
        events.retain(|it| self.audits.contains(&it.audit));
        for event in &mut events {
            event.by = Some(self.user.clone());
        }
        Some(Change {
            kind: self.kind,
            object: after.or(before).filter(|_| !events.is_empty())?,
            is_deletion: self.is_deletion,
            events,
        })
    }
}

impl Change {
    /// It holds the author, so that the first claim to a change does not hide the others.
    pub fn identity(&self) -> String {
        let events = self.events.iter().map(|it| (it.audit, &it.by));
        let (uid, generation) = (self.object.uid(), self.object.generation());
        let annotations = [
            key_secret::EXPORTED_ANNOTATION,
            key_secret::ROTATE_ANNOTATION,
        ];
        let annotations = annotations.map(|it| self.object.annotation(it));
        serde_json::json!([uid, generation, annotations, events.collect::<Vec<_>>()]).to_string()
    }
}

fn events(
    kind: Kind,
    old: Option<&Object>,
    new: Option<&Object>,
    user: &str,
) -> Option<Vec<AuditEvent>> {
    let (object, is_deletion) = (new.or(old)?, new.is_none());
    match kind {
        Kind::Secret if old.and(new).is_none() => Some(vec![key_event(object, is_deletion, user)?]),
        Kind::CopyConfigMap if is_deletion => {
            let copy = ResourceCopy::read(object).filter(|it| it.is_lost)?;
            let event = resource_event(AuditKind::ResourceDiscarded, copy.kind, &copy.resource);
            Some(vec![event])
        }
        Kind::CustomResourceDefinition if is_deletion && object.data["spec"]["group"] == GROUP => {
            Some(changes(kind, old, None))
        }
        _ => Kind::OURS.contains(&kind).then(|| changes(kind, old, new)),
    }
}

fn key_event(secret: &Object, is_deletion: bool, user: &str) -> Option<AuditEvent> {
    let stored = key_secret::read(secret)?;
    let audit = match &stored.material {
        _ if is_deletion => AuditKind::KeySecretDeleted,
        // The leader audits a marker under the name that it holds.
        Material::Destroyed { by, .. } | Material::Lost { by, .. } if by == user => return None,
        Material::Destroyed { .. } => AuditKind::KeyDestroyed,
        Material::Lost { .. } => AuditKind::KeyDeclaredLost,
        _ => AuditKind::KeyImported,
    };
    Some(AuditEvent::of_key(audit, &stored.key, Some(stored.id)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::example;

    fn rule(generation: i64, topic: &str) -> Arc<Object> {
        let spec = json!({"spec": {"topics": [topic]}});
        Arc::new(example("shop/r", generation, spec))
    }

    fn claim(old: Option<&Object>, new: Option<&Object>) -> Option<Claim> {
        Claim::read(&json!(old), &json!(new), "ann", "home")
    }

    #[test]
    fn an_edit_has_happened_only_if_its_own_spec_took_its_generation() {
        let claim = claim(Some(&rule(1, "a")), Some(&rule(2, "b"))).unwrap();
        assert!(claim.has_happened(Some(&rule(2, "b"))));
        for other in [rule(1, "a"), rule(2, "c"), rule(3, "b")] {
            assert!(!claim.has_happened(Some(&other)));
        }
        assert!(!claim.has_happened(None));
    }

    #[test]
    fn a_deletion_is_audited_with_the_spec_that_was_stored() {
        let claim = claim(Some(&rule(7, "invented")), None).unwrap();
        assert!(!claim.has_happened(Some(&rule(2, "b"))) && claim.has_happened(None));
        let events = claim.change(Some(rule(2, "b")), None).unwrap().events;
        assert_eq!(events[0].by.as_deref(), Some("ann"));
        assert_eq!(events[0].spec, Some(json!({"topics": ["b"]})));
    }

    #[test]
    fn a_claim_is_about_one_kind_namespace_name_and_uid() {
        let claim = claim(None, Some(&rule(1, "a"))).unwrap();
        assert!(claim.is_about(Kind::PiiRule, &rule(1, "a")));
        assert!(!claim.is_about(Kind::TopicMonitor, &rule(1, "a")));
        for field in ["namespace", "name", "uid"] {
            let mut other = json!(*rule(1, "a"));
            other["metadata"][field] = json!("other");
            assert!(!claim.is_about(Kind::PiiRule, &Object::deserialize(other).unwrap()));
        }
    }

    #[test]
    fn an_edit_cannot_pass_for_a_creation() {
        let claim = claim(None, Some(&rule(2, "b"))).unwrap();
        let (before, after) = (Some(rule(1, "a")), Some(rule(2, "b")));
        assert!(claim.change(before, after).is_none());
    }

    #[test]
    fn two_claims_to_one_change_are_both_audited() {
        let identity = |user| {
            let claim = Claim::read(&json!(*rule(1, "a")), &Value::Null, user, "home").unwrap();
            claim.change(Some(rule(1, "a")), None).unwrap().identity()
        };
        assert!(identity("ann") == identity("ann") && identity("ann") != identity("bob"));
    }

    #[test]
    fn only_a_stored_key_in_the_operators_namespace_makes_a_key_event() {
        let fixture = include_str!("../../tests/fixtures/key-secret-v1.json");
        let mut secret: Object = serde_json::from_str(fixture).unwrap();
        for elsewhere in ["shop", "home/../shop"] {
            secret.metadata.namespace = Some(elsewhere.into());
            assert!(claim(None, Some(&secret)).is_none());
        }
        secret.metadata.namespace = Some("home".into());
        let deletion = claim(Some(&secret), None).unwrap();
        let unrelated = Arc::new(secret.clone().data(json!({})));
        assert!(deletion.change(Some(unrelated), None).is_none());
        assert!(deletion.change(Some(Arc::new(secret)), None).is_some());
    }

    #[test]
    fn a_name_that_no_object_can_have_is_not_looked_up() {
        let named = example("shop/r?watch=true", 1, json!({"spec": {}}));
        assert!(claim(None, Some(&named)).is_none());
    }
}
