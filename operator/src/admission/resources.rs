//! Validation of our own resources, so that `kubectl apply` says what is wrong.

use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::Value;
use topicveil_crds::{EncryptionKeySpec, Resource};

use super::json::text;
use super::refusal::{Reason, Refusal};

/// `old` is null for a new resource.
pub fn validate(old: &Value, new: &Value) -> Result<Resource, Refusal> {
    let resource = match text(&new["kind"]) {
        "PiiRule" => Resource::PiiRule(spec(new)?),
        "ClusterPiiRule" => Resource::ClusterPiiRule(spec(new)?),
        "KafkaConnection" => Resource::KafkaConnection(spec(new)?),
        "TopicMonitor" => Resource::TopicMonitor(spec(new)?),
        "EncryptionKey" => Resource::EncryptionKey(spec(new)?),
        "AccessPolicy" => Resource::AccessPolicy(spec(new)?),
        other => {
            return Err(invalid(format!(
                "this operator does not know {other}: upgrade it"
            )));
        }
    };
    resource.check().map_err(invalid)?;
    if let Some(rules) = resource.rule_set() {
        topicveil_engine::validate(&rules).map_err(invalid)?;
        if let Some(index) = rules
            .processors
            .iter()
            .position(|it| it.config_map.is_none())
        {
            return Err(invalid(format!(
                "processors[{index}].configMap: sidecars cannot read a `file`: put the module in a ConfigMap"
            )));
        }
    }
    if let Resource::EncryptionKey(key) = &resource
        && spec::<EncryptionKeySpec>(old).is_ok_and(|old| old.deterministic != key.deterministic)
    {
        return Err(invalid(
            "deterministic: it cannot be changed, so create a key with another name",
        ));
    }
    Ok(resource)
}

/// The operator mounts the Secret with its own rights, so the author must have them too.
pub async fn check_may_read_secret(
    client: &Client,
    user: &UserInfo,
    namespace: &str,
    secret: &str,
) -> Result<(), Refusal> {
    let spec = SubjectAccessReviewSpec {
        user: user.username.clone(),
        uid: user.uid.clone(),
        groups: user.groups.clone(),
        extra: user.extra.clone(),
        resource_attributes: Some(ResourceAttributes {
            verb: Some("get".into()),
            resource: Some("secrets".into()),
            namespace: Some(namespace.into()),
            name: Some(secret.into()),
            ..Default::default()
        }),
        ..Default::default()
    };
    let question = SubjectAccessReview {
        spec,
        ..Default::default()
    };
    let answer = Api::all(client.clone())
        .create(&Default::default(), &question)
        .await?;
    if answer.status.is_some_and(|status| status.allowed) {
        return Ok(());
    }
    Reason::SecretNotReadable.refuse(format!(
        "credentialsSecret: {} may not read Secret {secret:?} in {namespace}: name another, or \
         ask for `get` on it",
        user.username.as_deref().unwrap_or("this user")
    ))
}

fn spec<T: DeserializeOwned>(object: &Value) -> Result<T, Refusal> {
    T::deserialize(&object["spec"]).map_err(|error| invalid(format!("spec: {error}")))
}

fn invalid(problem: impl ToString) -> Refusal {
    Reason::InvalidResource.because(problem.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str, spec: Value) -> Value {
        json!({"kind": kind, "spec": spec})
    }

    #[test]
    fn a_refusal_names_the_field() {
        let bad_regex = json!({"rules": [{"field": "a"}, {"type": "pattern-match", "regex": "("}]});
        for (kind, spec, field) in [
            ("PiiRule", bad_regex.clone(), "rules[1].regex"),
            ("ClusterPiiRule", bad_regex, "rules[1].regex"),
            (
                "KafkaConnection",
                json!({"bootstrap": ["kafka"]}),
                "bootstrap[0]",
            ),
            ("TopicMonitor", json!({"topics": []}), "topics"),
            (
                "AccessPolicy",
                json!({"grants": [{"serviceAccounts": ["x"], "keys": ["k"]}]}),
                "serviceAccounts",
            ),
        ] {
            let message = validate(&Value::Null, &object(kind, spec))
                .unwrap_err()
                .message;
            assert!(message.contains(field), "{message}");
        }
    }

    #[test]
    fn a_key_cannot_become_deterministic_or_cease_to_be() {
        let random = object("EncryptionKey", json!({}));
        let deterministic = object("EncryptionKey", json!({"deterministic": true}));
        assert!(validate(&Value::Null, &deterministic).is_ok());
        assert!(validate(&deterministic, &deterministic).is_ok());
        assert!(validate(&random, &deterministic).is_err());
        assert!(validate(&deterministic, &random).is_err());
    }
}
