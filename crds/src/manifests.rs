//! Resources read from files, as `-f` takes them.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use topicveil_rules::{AccessPolicySpec, KafkaConnectionSpec, PiiRuleSpec, SpecError};

use crate::located::Located;
use crate::{API_VERSION, ClusterPiiRuleSpec, EncryptionKeySpec, Labels, Reach, TopicMonitorSpec};

const MAX_FILE_BYTES: u64 = 16 << 20;
const KINDS: [&str; 6] = [
    "PiiRule",
    "ClusterPiiRule",
    "KafkaConnection",
    "TopicMonitor",
    "EncryptionKey",
    "AccessPolicy",
];

/// Our resources in a set of files, in order. Other kinds, such as Deployments, are passed over.
#[derive(Clone, Debug, Default)]
pub struct Manifests {
    pub documents: Vec<Document>,
    /// The labels of the Namespaces among the files, which selectors and conditions see.
    pub namespaces: BTreeMap<String, Labels>,
    /// Likewise of the ServiceAccounts, by `namespace/name`. With no namespace, by `/name`.
    pub service_accounts: BTreeMap<String, Labels>,
}

/// One resource, and where it was written.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: String,
    /// `metadata.name`; for a bare file of rules, the file's stem.
    pub name: String,
    pub namespace: Option<String>,
    pub resource: Resource,
    spec: Located,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Resource {
    PiiRule(PiiRuleSpec),
    ClusterPiiRule(ClusterPiiRuleSpec),
    KafkaConnection(KafkaConnectionSpec),
    TopicMonitor(TopicMonitorSpec),
    EncryptionKey(EncryptionKeySpec),
    AccessPolicy(AccessPolicySpec),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {problem}", .line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct ManifestError {
    pub file: String,
    pub line: Option<u64>,
    pub problem: String,
}

impl ManifestError {
    fn new(file: &str, line: Option<u64>, problem: impl ToString) -> Self {
        Self {
            file: file.into(),
            line,
            problem: problem.to_string(),
        }
    }
}

impl Resource {
    /// Everything that can be checked without compiling rules, which is the engine's job.
    pub fn check(&self) -> Result<(), SpecError> {
        match self {
            Self::PiiRule(spec) => spec.check_topics(),
            Self::ClusterPiiRule(spec) => {
                Reach::of_selector(spec.namespace_selector.clone())?;
                spec.rule_set().check_topics()
            }
            Self::KafkaConnection(spec) => spec.check(),
            Self::TopicMonitor(spec) => spec.check(),
            Self::EncryptionKey(spec) => spec.check(),
            Self::AccessPolicy(spec) => spec.check(),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::PiiRule(_) => "PiiRule",
            Self::ClusterPiiRule(_) => "ClusterPiiRule",
            Self::KafkaConnection(_) => "KafkaConnection",
            Self::TopicMonitor(_) => "TopicMonitor",
            Self::EncryptionKey(_) => "EncryptionKey",
            Self::AccessPolicy(_) => "AccessPolicy",
        }
    }

    /// The rules of a PiiRule or ClusterPiiRule.
    pub fn rule_set(&self) -> Option<PiiRuleSpec> {
        match self {
            Self::PiiRule(spec) => Some(spec.clone()),
            Self::ClusterPiiRule(spec) => Some(spec.rule_set()),
            _ => None,
        }
    }
}

impl Document {
    /// A resource that comes from no file. `origin` stands for the file in errors.
    pub fn new(origin: &str, namespace: Option<&str>, name: &str, resource: Resource) -> Self {
        Self {
            file: origin.into(),
            name: name.into(),
            namespace: namespace.map(String::from),
            resource,
            spec: Located::empty_map(0),
        }
    }

    /// `namespace/name`, or the name alone.
    pub fn full_name(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }

    /// Places a problem on the line of `path`, which is relative to `spec`.
    pub fn error_at(&self, path: &str, problem: impl ToString) -> ManifestError {
        let line = Some(self.spec.line_of(path)).filter(|&line| line > 0);
        ManifestError::new(&self.file, line, problem)
    }
}

impl Manifests {
    /// Reads YAML or JSON files, and those directly inside folders.
    pub fn load(paths: &[PathBuf]) -> Result<Self, ManifestError> {
        let mut all = Self::default();
        for path in paths {
            let unreadable =
                |path: &Path, error| ManifestError::new(&path.to_string_lossy(), None, error);
            for file in files_at(path).map_err(|error| unreadable(path, error))? {
                let text = read(&file).map_err(|error| unreadable(&file, error))?;
                all.append(Self::parse(&file.to_string_lossy(), &text)?);
            }
        }
        Ok(all)
    }

    pub fn append(&mut self, other: Self) {
        self.documents.extend(other.documents);
        self.namespaces.extend(other.namespaces);
        self.service_accounts.extend(other.service_accounts);
    }

    /// Reads one file's text; `file` names it in errors.
    pub fn parse(file: &str, text: &str) -> Result<Self, ManifestError> {
        let roots: Vec<Located> = serde_saphyr::from_multiple(text).map_err(|error| {
            // The snippet could show a Secret that shares the file.
            let line = error.location().map(|location| location.line());
            ManifestError::new(
                file,
                line,
                format!("not valid YAML: {}", error.without_snippet()),
            )
        })?;
        let mut all = Self::default();
        for root in roots.iter().filter(|root| !root.is_null()) {
            let is_list = root.text("kind").is_some_and(|kind| kind.ends_with("List"));
            let items = root.get("items").filter(|_| is_list).map(Located::items);
            for item in items.unwrap_or(std::slice::from_ref(root)) {
                all.documents.extend(document(file, item)?);
                all.note_labels(item);
            }
        }
        Ok(all)
    }

    fn note_labels(&mut self, root: &Located) -> Option<()> {
        let metadata = root.get("metadata")?;
        let name = metadata.text("name")?;
        let (by_name, name) = match (root.text("apiVersion")?, root.text("kind")?) {
            ("v1", "Namespace") => (&mut self.namespaces, name.into()),
            ("v1", "ServiceAccount") => {
                let namespace = metadata.text("namespace").unwrap_or_default();
                (&mut self.service_accounts, format!("{namespace}/{name}"))
            }
            _ => return None,
        };
        let labels = metadata.get("labels").map(Located::to_json);
        let labels = labels.iter().filter_map(|it| it.as_object()).flatten();
        let text = |it: &serde_json::Value| it.as_str().map_or_else(|| it.to_string(), Into::into);
        let labels = labels.map(|(name, value)| (name.clone(), text(value)));
        by_name.insert(name, labels.collect());
        Some(())
    }
}

fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files: Vec<PathBuf> = path
        .read_dir()?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<_>>()?;
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default();
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    });
    files.sort();
    Ok(files)
}

fn read(file: &Path) -> std::io::Result<String> {
    let text = std::io::read_to_string(std::fs::File::open(file)?.take(MAX_FILE_BYTES + 1))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(std::io::Error::other(format!(
            "larger than {limit} MiB: split it into several files"
        )));
    }
    Ok(text)
}

fn document(file: &str, root: &Located) -> Result<Option<Document>, ManifestError> {
    let refuse =
        |path: &str, problem: String| ManifestError::new(file, Some(root.line_of(path)), problem);
    let Some(kind) = root.text("kind") else {
        if root.get("rules").or(root.get("processors")).is_none() {
            return Err(refuse(
                "",
                "neither a resource with `kind:` nor a bare list of `rules:`".into(),
            ));
        }
        let stem = Path::new(file)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        return typed(file, "PiiRule", &stem, None, root).map(Some);
    };
    // A misspelt resource of ours must not be passed over as somebody else's.
    let api_version = root.text("apiVersion").unwrap_or(API_VERSION);
    let mentions = |text: &str, word| text.to_ascii_lowercase().contains(word);
    if !mentions(api_version, "topicveil") && !mentions(kind, "piirule") {
        return Ok(None);
    }
    if api_version != API_VERSION {
        return Err(refuse(
            "apiVersion",
            format!("apiVersion must be {API_VERSION}"),
        ));
    }
    if !KINDS.contains(&kind) {
        return Err(refuse(
            "kind",
            format!("unknown kind {kind:?}: use one of {}", KINDS.join(", ")),
        ));
    }
    let is_stray =
        |name: &&str| !["apiVersion", "kind", "metadata", "spec", "status"].contains(name);
    if let Some(name) = root.names().find(is_stray) {
        return Err(refuse(
            name,
            format!("unknown field `{name}`: should it be indented under `spec`?"),
        ));
    }
    let metadata = root.get("metadata");
    let name = metadata.and_then(|metadata| metadata.text("name"));
    let name =
        name.ok_or_else(|| refuse("metadata", format!("the {kind} needs a metadata.name")))?;
    let namespace = metadata.and_then(|metadata| metadata.text("namespace"));
    let no_spec = Located::empty_map(root.line);
    typed(
        file,
        kind,
        name,
        namespace,
        root.get("spec").unwrap_or(&no_spec),
    )
    .map(Some)
}

fn typed(
    file: &str,
    kind: &str,
    name: &str,
    namespace: Option<&str>,
    spec: &Located,
) -> Result<Document, ManifestError> {
    let resource = match kind {
        "PiiRule" => decode(spec).map(Resource::PiiRule),
        "ClusterPiiRule" => decode(spec).map(Resource::ClusterPiiRule),
        "KafkaConnection" => decode(spec).map(Resource::KafkaConnection),
        "TopicMonitor" => decode(spec).map(Resource::TopicMonitor),
        "EncryptionKey" => decode(spec).map(Resource::EncryptionKey),
        _ => decode(spec).map(Resource::AccessPolicy),
    };
    let resource = resource
        .and_then(|resource| resource.check().map(|()| resource))
        .map_err(|error| ManifestError::new(file, Some(spec.line_of(&error.path)), error))?;
    let is_namespaced = matches!(resource, Resource::PiiRule(_) | Resource::TopicMonitor(_));
    Ok(Document {
        file: file.into(),
        name: name.into(),
        namespace: namespace.filter(|_| is_namespaced).map(String::from),
        resource,
        spec: spec.clone(),
    })
}

fn decode<T: DeserializeOwned>(spec: &Located) -> Result<T, SpecError> {
    serde_path_to_error::deserialize(spec.to_json()).map_err(|error| {
        let path = Some(error.path().to_string()).filter(|path| path != ".");
        SpecError::new(
            path.unwrap_or_else(|| "spec".into()),
            error.inner().to_string(),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str = "apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: customer, namespace: shop}
spec:
  topics: [demo.*]
  rules:
    - field: ssn
      action: mask
";

    fn problem(text: &str) -> String {
        Manifests::parse("rules.yaml", text)
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn a_file_saved_on_windows_among_other_kinds_reads_the_same() {
        let clean = Manifests::parse("a", RULE).unwrap().documents;
        let text = format!("\u{feff}---\n# title\n---\n{RULE}---\napiVersion: v1\nkind: Service\n");
        let messy = Manifests::parse("a", &text.replace('\n', "\r\n"))
            .unwrap()
            .documents;
        assert_eq!(messy.len(), 1);
        assert_eq!(messy[0].resource, clean[0].resource);
        assert_eq!(messy[0].full_name(), "shop/customer");
    }

    #[test]
    fn a_bare_file_is_named_after_itself() {
        let manifests = Manifests::parse("x/people.yaml", "rules: [{pointer: /ssn}]").unwrap();
        assert_eq!(manifests.documents[0].full_name(), "people");
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        for (right, wrong, expected) in [
            (
                "action: mask",
                "acton: mask",
                "rules.yaml:8: rules[0].acton: unknown field `acton`",
            ),
            (
                "action: mask",
                "action: hide",
                "rules.yaml:8: rules[0].action: unknown variant `hide`",
            ),
            ("demo.*", "'a,b'", "rules.yaml:5: topics[0]"),
            ("PiiRule", "PIIRule", "rules.yaml:2: unknown kind"),
            (
                "topicveil.dev/v1alpha1",
                "v1",
                "rules.yaml:1: apiVersion must be",
            ),
            (
                "  topics: [demo.*]\n  rules",
                "rules",
                "rules.yaml:5: unknown field `rules`",
            ),
            (
                "action: mask",
                "field: other",
                "rules.yaml:8: not valid YAML",
            ),
        ] {
            let message = problem(&RULE.replace(right, wrong));
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn deep_nesting_is_refused_without_a_crash() {
        assert!(problem(&format!("rules: {}", "[".repeat(100_000))).contains("not valid YAML"));
    }
}
