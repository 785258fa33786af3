//! The keys that manifests name, held against those that they declare.

use std::collections::{BTreeMap, BTreeSet};

use topicveil_crds::{Document, ManifestError, Resource};
use topicveil_rules::{DEFAULT_KEY, KeyUse};

pub(super) struct NamedKey {
    pub name: String,
    /// None in a grant that only reads.
    pub usage: Option<KeyUse>,
    /// Relative to `spec`.
    path: String,
}

pub(super) fn named_keys(document: &Document) -> Vec<NamedKey> {
    let mut keys = Vec::new();
    let mut add = |name: &str, usage, path| {
        let name = name.into();
        keys.push(NamedKey { name, usage, path });
    };
    if let Some(spec) = document.resource.rule_set() {
        for (index, rule) in spec.rules.iter().enumerate() {
            for (key, usage) in rule.key_uses() {
                let field = match usage {
                    KeyUse::Pseudonyms if rule.pseudonym.is_some() => "pseudonym",
                    KeyUse::Pseudonyms => "encrypt.standIn",
                    _ => "encrypt",
                };
                add(key, Some(usage), format!("rules[{index}].{field}.key"));
            }
        }
        if let Some(key) = &spec.quarantine_key {
            add(key, Some(KeyUse::Encryption), "quarantineKey".into());
        }
    }
    if let Resource::AccessPolicy(spec) = &document.resource {
        for (index, grant) in spec.grants.iter().enumerate() {
            for (place, key) in grant.keys.iter().enumerate() {
                let writes = place == 0 && !grant.streams_applications.is_empty();
                add(
                    key,
                    writes.then_some(KeyUse::Encryption),
                    format!("grants[{index}].keys[{place}]"),
                );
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
        for NamedKey { name, path, .. } in named_keys(document) {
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

/// Each use of a key that its declaration does not allow. What only a cluster refuses is among them
/// if they are `for_cluster`.
pub fn misused_keys(documents: &[Document], for_cluster: bool) -> Vec<ManifestError> {
    let declared = documents.iter().filter_map(|it| match &it.resource {
        Resource::EncryptionKey(spec) => Some((&it.name, spec)),
        _ => None,
    });
    let declared: BTreeMap<_, _> = declared.collect();
    let hashing = pseudonym_keys(documents);
    let mut mistakes = Vec::new();
    for document in documents {
        for NamedKey { name, usage, path } in named_keys(document) {
            let problem = usage.and_then(|usage| match declared.get(&name) {
                Some(spec) => spec.misuse(usage, for_cluster),
                None => (usage != KeyUse::Pseudonyms && hashing.contains(&name)).then_some(
                    "also makes pseudonyms, so it is deterministic: name another key, or declare it so",
                ),
            });
            let problem = problem.map(|it| format!("{path}: the EncryptionKey {name} {it}"));
            mistakes.extend(problem.map(|it| document.error_at(&path, it)));
        }
    }
    mistakes
}

pub(super) fn pseudonym_keys(documents: &[Document]) -> BTreeSet<String> {
    let named = documents.iter().flat_map(named_keys);
    let hashing = named.filter(|it| it.usage == Some(KeyUse::Pseudonyms));
    hashing.map(|it| it.name).collect()
}
