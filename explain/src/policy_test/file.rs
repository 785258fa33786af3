//! A file of tests, as it is written.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;
use topicveil_api::Workload;
use topicveil_crds::Labels;
use topicveil_rules::{Direction, check_topic_name, is_purpose};

use super::expectation::Expectation;
use crate::{InputError, RecordSchema, Sample};

pub struct TestFile {
    pub path: PathBuf,
    /// The manifests that it names or, with no `policy`, those beside it.
    pub policy: Vec<PathBuf>,
    pub tests: Vec<Test>,
}

pub struct Test {
    pub name: String,
    /// Its file and line.
    pub place: String,
    pub(super) topic: String,
    pub(super) is_compacted: bool,
    pub(super) writer: Client,
    pub(super) sample: Sample,
    pub(super) stored: Expectation,
    pub(super) reads: Vec<(Client, Expectation)>,
}

pub(super) struct Client {
    pub workload: Workload,
    pub purpose: Option<String>,
    pub labels: Labels,
    pub namespace_labels: Option<Labels>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenFile {
    #[serde(default)]
    policy: Vec<PathBuf>,
    tests: Vec<Spanned<WrittenTest>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenTest {
    name: String,
    topic: String,
    #[serde(default)]
    compacted: bool,
    workload: String,
    purpose: Option<String>,
    #[serde(default)]
    labels: Labels,
    namespace_labels: Option<Labels>,
    record: WrittenRecord,
    stored: Value,
    #[serde(default)]
    unread: Vec<String>,
    #[serde(default)]
    reads: Vec<WrittenRead>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenRecord {
    #[serde(default)]
    key: Value,
    key_schema: Option<String>,
    #[serde(default)]
    value: Value,
    schema: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenRead {
    workload: Option<String>,
    user: Option<String>,
    #[serde(default)]
    groups: Vec<String>,
    purpose: Option<String>,
    #[serde(default)]
    labels: Labels,
    namespace_labels: Option<Labels>,
    gets: Value,
    #[serde(default)]
    unread: Vec<String>,
}

/// Every document of a file. `NO`, the country, stays text.
pub(super) fn parse_yaml<T: serde::de::DeserializeOwned>(
    path: &Path,
    text: &str,
) -> Result<Vec<T>, InputError> {
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map(|it| format!(":{}", it.line()));
        let place = format!("{}{}", path.display(), line.unwrap_or_default());
        InputError::new(place, error.without_snippet())
    })
}

impl TestFile {
    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, InputError> {
        let refuse = |problem| InputError::new(path.display(), problem);
        let Ok([written]) = <[WrittenFile; 1]>::try_from(parse_yaml(path, text)?) else {
            return Err(refuse("put all its `tests` in one YAML document"));
        };
        if written.tests.is_empty() {
            return Err(refuse("its `tests` are empty"));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let (mut tests, mut names) = (Vec::new(), HashSet::new());
        for test in written.tests {
            let place = format!("{}:{}", path.display(), test.referenced.line());
            if !names.insert(test.value.name.clone()) {
                return Err(InputError::new(place, "an earlier test has this name"));
            }
            let test = test.value.check(folder, &place);
            tests.push(test.map_err(|problem| InputError::new(place, problem))?);
        }
        Ok(Self {
            path: path.into(),
            policy: written.policy.iter().map(|it| folder.join(it)).collect(),
            tests,
        })
    }

    /// Every writer and reader that is a service account.
    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.tests.iter().flat_map(|test| {
            let readers = test.reads.iter().map(|it| &it.0);
            let workloads = readers.chain([&test.writer]).map(|it| &it.workload);
            workloads.filter(|it| !it.is_person())
        })
    }
}

impl WrittenTest {
    fn check(self, folder: &Path, place: &str) -> Result<Test, String> {
        check_topic_name("topic", &self.topic).map_err(|error| error.to_string())?;
        let stored = Expectation::parse(Direction::Produce, self.stored, self.unread);
        let reads = self.reads.into_iter().map(|it| {
            let has_labels = !it.labels.is_empty() || it.namespace_labels.is_some();
            let reader = match (it.workload, it.user) {
                (Some(name), None) if it.groups.is_empty() => account(&name)?,
                (None, Some(user)) if !has_labels => Workload::person(user, it.groups)?,
                _ => return Err("a reader is a `workload`, which may have labels, or a `user`, who may have `groups`".into()),
            };
            let reader = Client::new(reader, it.purpose, it.labels, it.namespace_labels)?;
            let gets = Expectation::parse(Direction::Fetch, it.gets, it.unread);
            Ok((reader, gets.map_err(|problem| format!("gets: {problem}"))?))
        });
        Ok(Test {
            name: self.name,
            place: place.into(),
            topic: self.topic,
            is_compacted: self.compacted,
            writer: Client::new(
                account(&self.workload)?,
                self.purpose,
                self.labels,
                self.namespace_labels,
            )?,
            sample: self.record.sample(folder).map_err(|it| it.to_string())?,
            stored: stored.map_err(|problem| format!("stored: {problem}"))?,
            reads: reads.collect::<Result<_, String>>()?,
        })
    }
}

impl WrittenRecord {
    fn sample(self, folder: &Path) -> Result<Sample, InputError> {
        let load =
            |name: Option<String>| name.map(|it| RecordSchema::load(folder, &it)).transpose();
        let (key_schema, schema) = (load(self.key_schema)?, load(self.schema)?);
        // With no schema, a string is the bytes themselves.
        let bytes = |value: Value, has_schema: bool| match value {
            Value::Null => None,
            Value::String(text) if !has_schema => Some(text.into_bytes()),
            other => Some(other.to_string().into_bytes()),
        };
        let mut sample = Sample::default();
        if let Some(key) = bytes(self.key, key_schema.is_some()) {
            sample.set_key(key, key_schema)?;
        }
        if let Some(value) = bytes(self.value, schema.is_some()) {
            sample.set_value(value, schema)?;
        }
        for (name, value) in self.headers {
            sample.add_header(&name, bytes(value, false));
        }
        Ok(sample)
    }
}

fn account(workload: &str) -> Result<Workload, String> {
    let is_name = |text: &str| {
        let allowed = |it| matches!(it, 'a'..='z' | '0'..='9' | '-' | '.');
        !text.is_empty() && text.chars().all(allowed)
    };
    let (namespace, account) = workload
        .split_once('/')
        .filter(|(namespace, account)| is_name(namespace) && is_name(account))
        .ok_or_else(|| {
            format!("write the workload {workload:?} as namespace/service-account, in lower case")
        })?;
    Ok(Workload::account(namespace, account))
}

impl Client {
    fn new(
        workload: Workload,
        purpose: Option<String>,
        labels: Labels,
        namespace_labels: Option<Labels>,
    ) -> Result<Self, String> {
        if let Some(purpose) = purpose.as_ref().filter(|it| !is_purpose(it)) {
            return Err(format!(
                "write the purpose {purpose:?} in lower case with no spaces, as a grant lists it"
            ));
        }
        Ok(Self {
            workload,
            purpose,
            labels,
            namespace_labels,
        })
    }
}

impl fmt::Display for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.workload.fmt(formatter)?;
        (self.purpose.iter()).try_for_each(|purpose| write!(formatter, " for {purpose}"))
    }
}
