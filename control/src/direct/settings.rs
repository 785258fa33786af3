//! From manifests and flags to the policy and the connection of a process without Kubernetes.

use std::path::PathBuf;

use topicveil_crds::{
    ConnectionTls, DEFAULT_CONNECTION, KafkaConnectionSpec, ManifestError, Manifests, Resource,
};

use crate::{BrokerTls, Connection, ControlError, Policy, PolicyGrant, PolicyRuleSet, Workload};

#[derive(Clone, Debug, Default)]
pub struct DirectOptions {
    pub manifests: Manifests,
    /// This and the next three override the manifests' KafkaConnection.
    pub bootstrap: Vec<String>,
    pub registry: Option<String>,
    pub tls: Option<BrokerTls>,
    pub violations_topic: Option<String>,
    pub keyring: Option<PathBuf>,
    /// A folder laid out like a mounted Secret.
    pub credentials: Option<PathBuf>,
    /// Likewise, with `username` and `password` or `token`, and perhaps `ca.crt`.
    pub registry_credentials: Option<PathBuf>,
    /// Whose grants apply, if the manifests hold an AccessPolicy.
    pub workload: Option<Workload>,
    /// Open envelopes under any field name.
    pub any_field: bool,
}

/// Every rule that the engine would refuse, each with its file and line.
pub fn check_rules(manifests: &Manifests) -> Vec<ManifestError> {
    let check = |document: &topicveil_crds::Document| {
        let error = topicveil_engine::validate(&document.resource.rule_set()?).err()?;
        Some(document.error_at(&error.path, &error))
    };
    manifests.documents.iter().filter_map(check).collect()
}

impl DirectOptions {
    /// The manifests' only KafkaConnection or the one named `default`, under the flags.
    pub(super) fn connection_spec(&self) -> Result<KafkaConnectionSpec, ControlError> {
        let mut candidates: Vec<_> = self
            .manifests
            .documents
            .iter()
            .filter_map(|document| match &document.resource {
                Resource::KafkaConnection(spec) => Some((&document.name, spec)),
                _ => None,
            })
            .collect();
        if candidates.len() > 1 {
            candidates.retain(|(name, _)| *name == DEFAULT_CONNECTION);
            if candidates.len() != 1 {
                return Err(ControlError::Invalid(
                    "the manifests hold several KafkaConnections: pass one, or name one `default`"
                        .into(),
                ));
            }
        }
        let mut spec = candidates
            .first()
            .map(|&(_, spec)| spec.clone())
            .unwrap_or_default();
        if !self.bootstrap.is_empty() {
            spec.bootstrap.clone_from(&self.bootstrap);
        }
        if let Some(url) = &self.registry {
            spec.schema_registry
                .get_or_insert_default()
                .url
                .clone_from(url);
        }
        if let Some(tls) = &self.tls {
            spec.tls = Some(ConnectionTls {
                ca: tls.ca.clone(),
                ca_secret: None,
            });
        }
        spec.violations_topic = self.violations_topic.clone().or(spec.violations_topic);
        Ok(spec)
    }

    /// Every rule in `manifests` applies, whatever its namespace: there are none here.
    pub(super) fn policy(
        &self,
        manifests: &Manifests,
        connection: &Connection,
    ) -> Result<Policy, ControlError> {
        if let Some(error) = check_rules(manifests).first() {
            return Err(ControlError::Invalid(error.to_string()));
        }
        let rule_sets = manifests.documents.iter().filter_map(|document| {
            let cluster = matches!(document.resource, Resource::ClusterPiiRule(_));
            Some(PolicyRuleSet::new(
                document.full_name(),
                cluster,
                1,
                &document.resource.rule_set()?,
            ))
        });
        Ok(Policy {
            rule_sets: rule_sets.collect(),
            grants: self.grants(manifests),
            connections: vec![connection.clone()],
            ..Default::default()
        })
    }

    /// The keyring's holder may decrypt, unless an AccessPolicy is given.
    fn grants(&self, manifests: &Manifests) -> Vec<PolicyGrant> {
        let mut policies = manifests
            .documents
            .iter()
            .filter_map(|document| match &document.resource {
                Resource::AccessPolicy(spec) => Some(spec),
                _ => None,
            })
            .peekable();
        if self.keyring.is_none() {
            return Vec::new();
        }
        if policies.peek().is_none() {
            return vec![PolicyGrant {
                topics: Vec::new(),
                keys: vec!["*".into()],
                any_field: self.any_field,
            }];
        }
        let Some(Workload {
            namespace,
            service_account,
            ..
        }) = &self.workload
        else {
            return Vec::new();
        };
        policies
            .flat_map(|policy| policy.grants.iter().map(move |grant| (policy, grant)))
            .filter(|(_, grant)| grant.covers(namespace, service_account))
            .map(|(policy, grant)| PolicyGrant {
                topics: policy.topics.clone(),
                keys: grant.keys.clone(),
                any_field: grant.any_field || self.any_field,
            })
            .collect()
    }
}
