//! The keys that manifests name, held against those that they declare.

use std::collections::BTreeSet;

use topicveil_crds::{Document, ManifestError, Resource};
use topicveil_rules::{Action, DEFAULT_KEY};

pub(super) struct NamedKey {
    pub name: String,
    /// Relative to `spec`.
    path: String,
}

pub(super) fn named_keys(document: &Document) -> Vec<NamedKey> {
    let mut keys = Vec::new();
    let mut add = |name: &str, path| {
        let name = name.into();
        keys.push(NamedKey { name, path });
    };
    if let Some(spec) = document.resource.rule_set() {
        for (index, rule) in spec.rules.iter().enumerate() {
            if rule.action == Action::Encrypt {
                add(rule.key_name(), format!("rules[{index}].encrypt.key"));
            }
        }
        if let Some(key) = &spec.quarantine_key {
            add(key, "quarantineKey".into());
        }
    }
    if let Resource::AccessPolicy(spec) = &document.resource {
        for (index, grant) in spec.grants.iter().enumerate() {
            for (place, key) in grant.keys.iter().enumerate() {
                add(key, format!("grants[{index}].keys[{place}]"));
            }
        }
    }
    keys
}

/// Each use of a key that is not declared, with the key's name. Files that declare no key at all
/// leave that to other files, and `default` needs no declaration.
pub fn undeclared_keys(documents: &[Document]) -> Vec<(String, ManifestError)> {
    let is_key = |it: &&Document| matches!(it.resource, Resource::EncryptionKey(_));
    let declared = documents.iter().filter(is_key);
    let declared: BTreeSet<&str> = declared.map(|it| it.name.as_str()).collect();
    if declared.is_empty() {
        return Vec::new();
    }
    let listed = Vec::from_iter(declared.iter().copied().take(20)).join(", ");
    let mut mistakes = Vec::new();
    for document in documents {
        for NamedKey { name, path } in named_keys(document) {
            if name != DEFAULT_KEY && !declared.contains(name.as_str()) {
                let problem = format!(
                    "{path}: no EncryptionKey is named {name:?}: correct it, or declare it beside {listed}"
                );
                mistakes.push((name, document.error_at(&path, problem)));
            }
        }
    }
    mistakes
}
