//! The administrator's list of what may be read and written.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::{DataType, Field};
use serde::Deserialize;
use topicveil_files::{Dialect, Format, ReadOptions};
use topicveil_rules::{Grant, check_topic_globs, check_topic_name, glob_matches, is_account};

use crate::folder::Folder;
use crate::reloaded::parse_yaml;
use crate::topic::Topics;
use crate::{Code, Failure};

const DEFAULT_SPLIT_SIZE: u64 = 128 << 20;
const DEFAULT_SPLIT_RECORDS: u32 = 100_000;
const MAX_PATH_BYTES: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SourcesFile {
    sources: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    name: Option<String>,
    path: Option<PathBuf>,
    topic: Option<String>,
    namespace: Option<String>,
    #[serde(default)]
    columns: BTreeMap<String, String>,
    writers: Option<Writers>,
    format: Option<String>,
    delimiter: Option<String>,
    header_line: Option<u64>,
    #[serde(default)]
    no_header: bool,
    split_size: Option<Size>,
    connection: Option<String>,
    split_records: Option<u32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Size {
    Bytes(u64),
    Text(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Writers {
    service_accounts: Vec<String>,
    users: Vec<String>,
    groups: Vec<String>,
}

pub struct Sources(pub Vec<Arc<Source>>);

pub struct Source {
    /// For topics, a glob.
    pub name: String,
    /// Whose rules apply, besides the caller's own.
    pub namespace: Option<String>,
    /// These take the place of those that the samples suggest.
    pub columns: Vec<Field>,
    pub writers: Grant,
    pub kind: Kind,
}

pub enum Kind {
    Files(Folder),
    Topics(Topics),
}

/// What a caller's text names.
#[derive(Clone)]
pub struct Target {
    pub source: Arc<Source>,
    /// The source's, or the topic's.
    pub name: String,
    /// A path below a folder, or empty.
    pub below: String,
}

/// Bytes, as `4096`, `128Mi` or `5Gi`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let units = [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("", 0)];
    let scaled = |(unit, shift): (&str, u32)| {
        let number: u64 = text.strip_suffix(unit)?.parse().ok()?;
        number.checked_mul(1 << shift).filter(|&it| it > 0)
    };
    let size = units.into_iter().find_map(scaled);
    size.ok_or("write a whole number of bytes, Ki, Mi, Gi or Ti, such as 128Mi")
}

/// No topic's name holds a `/`, and so no rule's `topics` can.
fn as_topic(name: &str) -> String {
    name.replace('/', ".")
}

impl Entry {
    fn folder(&self, root: PathBuf) -> Result<Folder, String> {
        let format = self.format.as_deref().map(|name| {
            Format::named(name).ok_or("format: write jsonl, json, csv, text, avro or parquet")
        });
        let delimiter = self.delimiter.as_deref().map(|it| match it.as_bytes() {
            b"tab" => Ok(b'\t'),
            &[byte] if !b"\"\r\n ".contains(&byte) => Ok(byte),
            _ => {
                Err("delimiter: give one ASCII character that is not a quote or a space, or `tab`")
            }
        });
        let split_size = match &self.split_size {
            Some(Size::Text(text)) => parse_size(text).map_err(|it| format!("splitSize: {it}"))?,
            Some(Size::Bytes(bytes)) => *bytes,
            None => DEFAULT_SPLIT_SIZE,
        };
        let dialect = Dialect {
            delimiter: delimiter.transpose()?,
            header_line: self.header_line,
            has_no_header: self.no_header,
        };
        let format = format.transpose()?;
        Ok(Folder {
            root,
            options: ReadOptions { format, dialect },
            split_size,
        })
    }

    fn source(self) -> Result<Source, String> {
        let is_for_topics = self.connection.is_some() || self.split_records.is_some();
        let is_for_files = self.writers.is_some()
            || self.split_size.is_some()
            || self.header_line.is_some()
            || self.no_header
            || self.format.as_ref().or(self.delimiter.as_ref()).is_some();
        let (name, kind) = match (&self.name, &self.path, &self.topic) {
            (Some(name), Some(path), None) if !is_for_topics && path != "-" && path != "" => {
                if check_topic_name("", &as_topic(name)).is_err() || !is_plain_path(name) {
                    return Err("name: write up to 249 letters, digits, `.`, `_` and `-`, with `/` between parts".into());
                }
                (name.clone(), Kind::Files(self.folder(path.clone())?))
            }
            (None, None, Some(topic)) if !is_for_files => {
                check_topic_globs(std::slice::from_ref(topic))
                    .map_err(|_| "topic: write one topic's name, with `*` and `?` as wildcards")?;
                let topics = Topics {
                    connection: self.connection.clone(),
                    split_records: self.split_records.unwrap_or(DEFAULT_SPLIT_RECORDS).max(1),
                };
                (topic.clone(), Kind::Topics(topics))
            }
            _ => return Err("give either a `name` and a `path`, or a `topic`. Only the first takes `writers` and the settings of files, and only the second `connection` and `splitRecords`".into()),
        };
        let column = |(name, kind): (String, String)| match kind.parse::<DataType>() {
            Ok(kind) => Ok(Field::new(name, kind, true)),
            Err(_) => Err(format!(
                "columns.{name}: write an Arrow type, such as Utf8, Int64, Float64, Boolean or Date32"
            )),
        };
        let writers = self.writers.unwrap_or_default();
        if let Some(entry) = writers.service_accounts.iter().find(|it| !is_account(it)) {
            return Err(format!("writers: write {entry:?} as namespace/name"));
        }
        Ok(Source {
            name,
            namespace: self.namespace,
            columns: (self.columns.into_iter().map(column)).collect::<Result<_, _>>()?,
            writers: Grant {
                service_accounts: writers.service_accounts,
                users: writers.users,
                groups: writers.groups,
                ..Grant::default()
            },
            kind,
        })
    }
}

/// It stays below where it starts, and meets nothing hidden. A store would decode a `%`.
fn is_plain_path(path: &str) -> bool {
    let is_odd = |c: char| c.is_control() || "\\%?#*".contains(c);
    let is_plain = |part: &str| !part.is_empty() && !part.starts_with('.');
    path.len() <= MAX_PATH_BYTES && !path.contains(is_odd) && path.split('/').all(is_plain)
}

impl Sources {
    pub fn parse(files: &[Vec<u8>]) -> Result<Self, String> {
        let file: SourcesFile = parse_yaml(&files.concat())?;
        let mut names = HashSet::new();
        let source = |(index, entry): (usize, Entry)| {
            let source = entry
                .source()
                .and_then(|it| match names.insert(it.name.clone()) {
                    true => Ok(Arc::new(it)),
                    false => Err("an earlier source has the same name: rename one".into()),
                });
            source.map_err(|problem| format!("sources[{index}]: {problem}"))
        };
        let entries = file.sources.into_iter().flatten().enumerate();
        entries.map(source).collect::<Result<_, _>>().map(Self)
    }

    /// The folder with the longest name that begins it, or else the first topic that matches.
    pub fn find(&self, text: &str) -> Result<Target, Failure> {
        let text = text.strip_suffix('/').unwrap_or(text);
        if !is_plain_path(text) {
            return Err(Code::Invalid.because(
                "give a source's name, and perhaps a path below it, with no part that is empty, begins with a dot, or holds one of \\ % ? # *",
            ));
        }
        let target = |source: &Arc<Source>| {
            let (name, below) = match (&source.kind, text.strip_prefix(&source.name)) {
                (Kind::Files(_), Some("")) => (text.into(), ""),
                (Kind::Files(_), rest) => (source.name.clone(), rest?.strip_prefix('/')?),
                (Kind::Topics(_), _) => {
                    let is_listed = |it: &String| {
                        check_topic_name("", it).is_ok() && glob_matches(&source.name, it)
                    };
                    (Some(as_topic(text)).filter(is_listed)?, "")
                }
            };
            Some(Target {
                source: source.clone(),
                name,
                below: below.into(),
            })
        };
        let rank = |it: &Target| match it.source.kind {
            Kind::Files(_) => it.name.len(),
            Kind::Topics(_) => 0,
        };
        let found = self.0.iter().rev().filter_map(target).max_by_key(rank);
        found.ok_or_else(|| {
            Code::NotFound.because("no source has this name: GET /v1/sources lists yours")
        })
    }
}

impl Target {
    pub fn whole(source: &Arc<Source>) -> Self {
        Self {
            source: source.clone(),
            name: source.name.clone(),
            below: String::new(),
        }
    }

    /// What the `topics` of rules and grants are matched against.
    pub fn topic(&self) -> String {
        as_topic(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_the_longest_folder_and_then_a_topic() {
        let text = "sources: [{topic: 'hr*'}, {name: hr, path: a}, {name: hr/pay, path: b}]";
        let sources = Sources::parse(&[text.into()]).unwrap();
        let find = |text| {
            sources
                .find(text)
                .map(|it| format!("{} {}", it.name, it.below))
        };
        assert_eq!(find("hr/pay/2026/").unwrap(), "hr/pay 2026");
        assert_eq!(find("hr/payroll").unwrap(), "hr payroll");
        assert_eq!(find("hr.events").unwrap(), "hr.events ");
        assert_eq!(find("sales").unwrap_err().code, Code::NotFound);
        for outside in [
            "hr/..",
            "hr//etc",
            "/etc",
            "hr/%2e%2e",
            "hr/.keys",
            "hr/a\0",
            "",
        ] {
            assert_eq!(find(outside).unwrap_err().code, Code::Invalid, "{outside}");
        }
    }
}
