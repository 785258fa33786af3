//! From manifests and flags to the policy and the connection of a process without Kubernetes.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use topicveil_api::{
    BrokerTls, Connection, ControlError, Policy, PolicyGrant, PolicyRuleSet, Workload, grants_of,
    restrictions_of,
};
use topicveil_crds::{Manifests, Resource};
use topicveil_engine::{Actor, SchemaId, SchemaSource};
use topicveil_rules::{AccessPolicySpec, ConnectionTls, DEFAULT_CONNECTION, KafkaConnectionSpec};

use super::{HeldKeys, check_rules};

#[derive(Clone, Debug, Default)]
pub struct DirectOptions {
    pub manifests: Manifests,
    /// This and the next three override the manifests' KafkaConnection.
    pub bootstrap: Vec<String>,
    pub registry: Option<String>,
    pub tls: Option<BrokerTls>,
    pub violations_topic: Option<String>,
    pub keyring: Option<PathBuf>,
    /// The keyring may be one copy of several, so a key that it lacks is an error and is not made.
    pub makes_no_keys: bool,
    /// Used in place of a keyring.
    pub held_keys: Option<Arc<HeldKeys>>,
    /// A folder laid out like a mounted Secret.
    pub credentials: Option<PathBuf>,
    /// Likewise, with `username` and `password` or `token`, and perhaps `ca.crt`.
    pub registry_credentials: Option<PathBuf>,
    /// Whose rules apply, and whose grants if the manifests hold an AccessPolicy.
    pub workload: Option<Workload>,
    /// A namespace whose rules apply, besides the workload's own. With neither, all rules do.
    pub namespace: Option<String>,
    /// All rules apply, whatever the workload's namespace.
    pub all_namespaces: bool,
    /// Do not warn of the rule sets that are left out.
    pub is_quiet: bool,
    /// Open envelopes under any field name.
    pub any_field: bool,
    pub purpose: Option<String>,
    /// What conditions see as the labels of the workload, and of its namespace.
    pub labels: BTreeMap<String, String>,
    pub namespace_labels: BTreeMap<String, String>,
    /// Whether to record what the workload is given and uses.
    pub audits: bool,
    /// Overrides the KafkaConnection's.
    pub audit_topic: Option<String>,
    /// Known without a registry.
    pub schemas: HashMap<SchemaId, SchemaSource>,
    /// By SHA-256, processors' modules that come from no file, or why they could not be read.
    pub modules: HashMap<String, Result<Vec<u8>, String>>,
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
        spec.audit_topic = self.audit_topic.clone().or(spec.audit_topic);
        Ok(spec)
    }

    pub(super) fn policy(
        &self,
        manifests: &Manifests,
        connection: &Connection,
    ) -> Result<Policy, ControlError> {
        if let Some(error) = check_rules(manifests).first() {
            return Err(ControlError::Invalid(error.to_string()));
        }
        let rule_sets = self.select(manifests).into_iter().filter(|it| it.applies);
        let rule_sets = rule_sets.map(|it| it.document).filter_map(|document| {
            let cluster = matches!(document.resource, Resource::ClusterPiiRule(_));
            Some(PolicyRuleSet::new(
                document.full_name(),
                cluster,
                1,
                &document.resource.rule_set()?,
            ))
        });
        let access: Vec<_> = manifests
            .documents
            .iter()
            .filter_map(|document| match &document.resource {
                Resource::AccessPolicy(spec) => Some(spec.clone()),
                _ => None,
            })
            .collect();
        let specs = manifests
            .documents
            .iter()
            .filter_map(|it| it.resource.rule_set());
        let quarantining = specs.filter(|spec| spec.quarantine_key.is_some());
        let quarantine_topics = quarantining.flat_map(|spec| match spec.topics {
            topics if topics.is_empty() => vec!["*".into()],
            topics => topics,
        });
        Ok(Policy {
            quarantine_topics: quarantine_topics.collect(),
            rule_sets: rule_sets.collect(),
            grants: self.grants(&access),
            restrictions: restrictions_of(&access),
            actor: self.workload.clone().map(|it| match it.is_person() {
                true => it.actor(),
                false => Actor {
                    labels: self.labels_of_account(&it, manifests),
                    namespace_labels: self.labels_of_namespace(Some(&it.namespace), manifests),
                    ..it.actor()
                },
            }),
            connections: vec![connection.clone()],
            ..Default::default()
        })
    }

    /// The keyring's holder may decrypt, unless an AccessPolicy is given.
    fn grants(&self, access: &[AccessPolicySpec]) -> Vec<PolicyGrant> {
        let mut grants = match (&self.workload, access) {
            (_, []) if self.keyring.is_some() => vec![PolicyGrant {
                keys: vec!["*".into()],
                ..PolicyGrant::default()
            }],
            (Some(workload), _) => grants_of(access, workload, self.purpose.as_deref()),
            (None, _) => Vec::new(),
        };
        for grant in &mut grants {
            grant.any_field |= self.any_field;
            // Streams state must fail for want of a keyring, not be stored in clear.
            let has_material = self.held_keys.as_ref().map(|it| it.has_material());
            if has_material == Some(false) {
                grant.streams_applications.clear();
            }
            if !has_material.unwrap_or(self.keyring.is_some())
                && grant.streams_applications.is_empty()
            {
                grant.keys.clear();
            }
        }
        grants
    }
}
