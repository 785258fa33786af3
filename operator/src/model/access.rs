//! AccessPolicies. An invalid one grants nothing, and goes on restricting.

use serde::Deserialize;
use serde_json::json;
use topicveil_api::Restriction;
use topicveil_crds::Status;
use topicveil_rules::{AccessPolicySpec, Grant, Ungranted};

use super::NotReady;
use crate::kubernetes::{Fields, Object};

pub fn access_policy(object: &Object) -> Result<AccessPolicySpec, NotReady> {
    let spec: AccessPolicySpec = object.spec().map_err(NotReady::invalid)?;
    spec.check().map_err(NotReady::invalid)?;
    Ok(spec)
}

/// Of an invalid policy: what it seems to restrict, and what its last valid version did.
pub fn access_in_force(object: &Object) -> Vec<AccessPolicySpec> {
    if let Ok(spec) = access_policy(object) {
        return vec![spec];
    }
    let spec = &object.data["spec"];
    let apparent = Restriction {
        topics: Vec::deserialize(&spec["topics"]).unwrap_or_default(),
        // A value of a later release is taken for the strictest.
        ungranted: spec.get("ungranted").map_or(Ungranted::Ciphertext, |it| {
            Ungranted::deserialize(it).unwrap_or(Ungranted::Deny)
        }),
    };
    let stored = object.status::<Status>().last_valid_restriction;
    let last_valid = stored.and_then(|it| serde_json::from_str(&it).ok());
    let mut restrictions: Vec<Restriction> = last_valid.into_iter().chain([apparent]).collect();
    restrictions.dedup();
    restrictions.retain(|it| it.ungranted != Ungranted::Ciphertext);
    let specs = restrictions.into_iter().map(|it| AccessPolicySpec {
        topics: it.topics,
        grants: Vec::new(),
        ungranted: it.ungranted,
    });
    specs.collect()
}

/// Of an invalid policy: who runs which Kafka Streams applications. With no grant their state would
/// be written in clear, so their internal topics are held.
pub fn suspended_streams(object: &Object) -> Vec<Grant> {
    let grants = object.data["spec"]["grants"].as_array();
    let grants = grants.filter(|_| access_policy(object).is_err());
    let read = grants.into_iter().flatten().filter_map(|it| {
        Some(Grant {
            service_accounts: Vec::deserialize(&it["serviceAccounts"]).ok()?,
            streams_applications: Vec::deserialize(&it["streamsApplications"]).ok()?,
            ..Grant::default()
        })
    });
    read.collect()
}

/// For the status, where it outlasts an invalid edit and a restart.
pub fn last_valid_restriction(object: &Object) -> Option<String> {
    let Ok(spec) = access_policy(object) else {
        return object.status::<Status>().last_valid_restriction;
    };
    let (topics, ungranted) = (spec.topics, spec.ungranted);
    (ungranted != Ungranted::Ciphertext)
        .then(|| json!(Restriction { topics, ungranted }).to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::kubernetes::example;

    fn in_force(spec: Value, last_valid: Value) -> Value {
        let last_valid = last_valid_restriction(&example("p", 1, json!({"spec": last_valid})));
        let status = json!({"lastValidRestriction": last_valid});
        let edited = example("p", 2, json!({"spec": spec, "status": status}));
        assert_eq!(last_valid_restriction(&edited), last_valid);
        json!(access_in_force(&edited))
    }

    #[test]
    fn an_invalid_policy_grants_nothing_and_restricts_what_either_version_does() {
        let grants = json!([
            {"serviceAccounts": ["shop/app"], "keys": ["default"]},
            {"serviceAccounts": ["no-namespace"], "keys": ["default"]},
        ]);
        let deny = json!({"topics": ["hr"], "grants": [], "ungranted": "deny"});
        for spec in [
            json!({"topics": ["hr"], "grants": grants, "ungranted": "deny"}),
            json!({"topics": ["hr"], "ungranted": "of-a-later-release"}),
            json!({"topics": ["hr"], "ungranted": "deny", "laterField": 1}),
        ] {
            assert_eq!(in_force(spec.clone(), json!({})), json!([deny]));
            assert_eq!(in_force(spec, deny.clone()), json!([deny]));
        }
        let relaxed = json!({"topics": ["hr,other"], "grants": grants});
        assert_eq!(in_force(relaxed.clone(), deny.clone()), json!([deny]));
        assert_eq!(in_force(relaxed, json!({})), json!([]));
    }
}
