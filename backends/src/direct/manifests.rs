//! Manifests from files, with their rules checked by the engine.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use topicveil_crds::{Document, ManifestError, Manifests, Resource};

use super::key_names::{misused_keys, undeclared_keys};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Invalid(#[from] ManifestError),
    #[error("name the rules with -f")]
    NoFiles,
    #[error("-f holds no PiiRule, ClusterPiiRule or `rules:`")]
    NoRules,
    #[error("-f holds no Topicveil resource and no `rules:`")]
    NoResources,
}

/// Stops at the first mistake.
pub fn load_manifests(paths: &[PathBuf]) -> Result<Manifests, ManifestError> {
    let manifests = Manifests::load(paths)?;
    match check_rules(&manifests).into_iter().next() {
        Some(mistake) => Err(mistake),
        None => Ok(manifests),
    }
}

/// For a process that would let everything through if it had no rules.
pub fn load_rules(paths: &[PathBuf]) -> Result<Manifests, LoadError> {
    if paths.is_empty() {
        return Err(LoadError::NoFiles);
    }
    let manifests = load_manifests(paths)?;
    let mut documents = manifests.documents.iter();
    if !documents.any(|it| it.resource.rule_set().is_some()) {
        return Err(LoadError::NoRules);
    }
    Ok(manifests)
}

/// For a command that speaks for a cluster: it also stops at what only `validate` refuses.
pub fn load_checked(paths: &[PathBuf]) -> Result<Manifests, LoadError> {
    let manifests = load_manifests(paths)?;
    if manifests.documents.is_empty() {
        return Err(LoadError::NoResources);
    }
    let undeclared = undeclared_keys(&manifests.documents);
    let undeclared = undeclared.into_iter().map(|it| it.1);
    let misused = misused_keys(&manifests.documents, false);
    match undeclared
        .chain(misused)
        .chain(repeats(&manifests.documents))
        .next()
    {
        Some(mistake) => Err(mistake.into()),
        None => Ok(manifests),
    }
}

/// The resources that could be read, and the mistakes of all the files.
pub fn check_files(paths: &[PathBuf]) -> (Vec<Document>, Vec<ManifestError>) {
    let (mut documents, mut mistakes) = (Vec::new(), Vec::new());
    let mut is_whole = true;
    for path in paths {
        match Manifests::load(std::slice::from_ref(path)) {
            Ok(manifests) => {
                mistakes.extend(check_rules(&manifests));
                documents.extend(manifests.documents);
            }
            Err(mistake) => {
                is_whole = false;
                mistakes.push(mistake);
            }
        }
    }
    // A file that could not be read may be the one that declares the key.
    if is_whole {
        mistakes.extend(undeclared_keys(&documents).into_iter().map(|it| it.1));
        mistakes.extend(misused_keys(&documents, false));
    }
    mistakes.extend(repeats(&documents));
    (documents, mistakes)
}

/// What is allowed, and may not do what its author expects.
pub fn warnings_of(documents: &[Document]) -> Vec<ManifestError> {
    let mistakes = BTreeSet::from_iter(
        misused_keys(documents, false)
            .iter()
            .map(ToString::to_string),
    );
    let mut warnings = misused_keys(documents, true);
    warnings.retain(|it| !mistakes.contains(&it.to_string()));
    for document in documents {
        if let Resource::EncryptionKey(key) = &document.resource {
            let found = key.warnings(None);
            warnings.extend(found.iter().map(|it| document.error_at(&it.path, it)));
        }
        let rules = document.resource.rule_set().unwrap_or_default().rules;
        for (index, rule) in rules.iter().enumerate() {
            let path = format!("rules[{index}].pseudonym.format");
            let warning = rule.second_hop_warning().map(|it| format!("{path}: {it}"));
            warnings.extend(warning.map(|it| document.error_at(&path, it)));
        }
    }
    warnings
}

/// Every rule that the engine would refuse, each with its file and line.
pub fn check_rules(manifests: &Manifests) -> Vec<ManifestError> {
    let check = |document: &Document| {
        let error = topicveil_engine::validate(&document.resource.rule_set()?).err()?;
        Some(document.error_at(&error.path, &error))
    };
    manifests.documents.iter().filter_map(check).collect()
}

/// `kubectl apply` would let the later of two resources with one name replace the earlier.
fn repeats(documents: &[Document]) -> Vec<ManifestError> {
    let mut seen = HashMap::new();
    let repeats = documents.iter().filter_map(|document| {
        let name = document.full_name();
        let kind = std::mem::discriminant(&document.resource);
        let earlier = seen.insert((kind, name.clone()), &document.file)?;
        Some(document.error_at(
            "",
            format!("{name} is also defined in {earlier}: rename one"),
        ))
    });
    repeats.collect()
}
