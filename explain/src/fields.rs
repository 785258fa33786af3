//! What became of each field, judged by comparing the record that was sent with a later one.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use base64_simd::STANDARD;
use serde::Serialize;
use serde_json::{Map, Value};
use topicveil_backends::HeldKeys;
use topicveil_engine::envelope_generation;

use crate::sample::{HEADERS, KEY, OwnedRecord, Sample, VALUE};

/// Begins the name of a header that carries an `inHeader` envelope.
const CARRIER: &str = "topicveil:";
/// Of JSON inside JSON text.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Debug, Serialize)]
pub struct Field {
    /// As a rule's `field`. Those of the key begin with `$key`, and headers with `$headers`.
    pub path: String,
    pub sent: Value,
    #[serde(flatten)]
    pub outcome: FieldOutcome,
    /// The part, and then the names.
    #[serde(skip)]
    pub(crate) names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "outcome", rename_all = "camelCase")]
pub enum FieldOutcome {
    Clear,
    Encrypted {
        key: String,
    },
    Masked {
        value: Value,
    },
    /// By a processor.
    Changed {
        value: Value,
    },
}

impl fmt::Display for FieldOutcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clear => formatter.write_str("clear"),
            Self::Encrypted { key } => write!(formatter, "encrypted with {key}"),
            Self::Masked { value } => write!(formatter, "masked as {value}"),
            Self::Changed { value } => write!(formatter, "changed to {value}"),
        }
    }
}

/// The names in a dotted path, in which `\` escapes the next character.
pub(crate) fn split_path(path: &str) -> Vec<String> {
    let (mut names, mut name, mut characters) = (Vec::new(), String::new(), path.chars());
    if let Some(header) = path.strip_prefix("$headers.") {
        return vec![HEADERS.into(), header.into()];
    }
    while let Some(character) = characters.next() {
        match character {
            '.' => names.push(std::mem::take(&mut name)),
            '\\' => name.extend(characters.next()),
            other => name.push(other),
        }
    }
    names.push(name);
    if ![KEY, HEADERS, VALUE].contains(&names[0].as_str()) {
        names.insert(0, VALUE.into());
    }
    names
}

fn join_path(names: &[String]) -> String {
    let escape = |name: &String| name.replace('\\', "\\\\").replace('.', "\\.");
    let shown = match names {
        [part, ..] if part == HEADERS => return names.join("."),
        [part, first, ..] if part == VALUE && ![KEY, HEADERS, VALUE].contains(&first.as_str()) => {
            &names[1..]
        }
        _ => names,
    };
    Vec::from_iter(shown.iter().map(escape)).join(".")
}

/// `is_processed` means that a processor has had the last word on the value.
pub(crate) fn compare(
    sample: &Sample,
    later: &OwnedRecord,
    keys: &HeldKeys,
    is_processed: bool,
) -> Vec<Field> {
    let mut comparison = Comparison {
        keys,
        is_processed,
        carried: HashMap::new(),
        names: Vec::new(),
        pointer: String::new(),
        fields: Vec::new(),
    };
    for header in &later.headers {
        let name = String::from_utf8_lossy(&header.name);
        let envelope = header.value.as_deref().map(crate::schema::bytes_as_json);
        let key = envelope.and_then(|it| comparison.key_of(&it));
        if let Some((pointer, key)) = name.strip_prefix(CARRIER).zip(key) {
            comparison.carried.insert(pointer.into(), key);
        }
    }
    let parts = sample.decode(&sample.record).into_iter();
    for ((part, sent), (_, later)) in parts.zip(sample.decode(later)) {
        if part == VALUE || !is_empty(&sent) {
            comparison.names = vec![part.into()];
            comparison.walk(&sent, &later, None, 0);
        }
    }
    comparison.fields
}

pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.is_empty(),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    }
}

fn is_kept(sent: &Value, text: &str) -> bool {
    let spelt = sent.as_str().map_or_else(|| sent.to_string(), Into::into);
    !spelt.is_empty() && text.contains(&spelt)
}

struct Comparison<'a> {
    keys: &'a HeldKeys,
    is_processed: bool,
    /// By JSON pointer, the key of each envelope that a header carries.
    carried: HashMap<String, String>,
    names: Vec<String>,
    pointer: String,
    fields: Vec<Field>,
}

impl Comparison<'_> {
    /// Only the simulation's own generations count, so nothing that was sent can pass for one.
    fn key_of(&self, value: &Value) -> Option<String> {
        let text = value.as_str()?;
        // Bytes in Connect's JSON.
        let in_base64 = || envelope_generation(&STANDARD.decode_to_vec(text).ok()?);
        (self.keys).key_of(&envelope_generation(text.as_bytes()).or_else(in_base64)?)
    }

    fn altered(&self, value: &Value) -> FieldOutcome {
        let value = value.clone();
        match self.is_processed && self.names[0] == VALUE {
            true => FieldOutcome::Changed { value },
            false => FieldOutcome::Masked { value },
        }
    }

    /// `settled` is the outcome of something that holds this value.
    fn walk(&mut self, sent: &Value, later: &Value, settled: Option<&FieldOutcome>, depth: usize) {
        let carried = self.carried.get(&self.pointer).cloned();
        let key = carried.filter(|_| self.names[0] == VALUE);
        let encrypted = key.or_else(|| self.key_of(later));
        let encrypted = encrypted.map(|key| FieldOutcome::Encrypted { key });
        let settled = settled.or(encrypted.as_ref());
        let (inner, later_inner) = match depth < MAX_DEPTH && self.names[0] != HEADERS {
            true => (parse_inner(sent), parse_inner(later)),
            false => (Cow::Borrowed(sent), Cow::Borrowed(later)),
        };
        let is_alike = std::mem::discriminant(&*inner) == std::mem::discriminant(&*later_inner);
        let altered = (settled.is_none() && (!is_alike || is_empty(&later_inner)))
            .then(|| self.altered(later));
        let below = settled.or(altered.as_ref());
        match &*inner {
            Value::Object(members) if !members.is_empty() => {
                let later = counterparts(members, later_inner.as_object());
                for ((name, sent), later) in members.iter().zip(later) {
                    self.names.push(name.clone());
                    let step = name.replace('~', "~0").replace('/', "~1");
                    self.descend(&step, sent, later, below, depth);
                    self.names.pop();
                }
            }
            Value::Array(items) if !items.is_empty() => {
                for (index, sent) in items.iter().enumerate() {
                    let later = later_inner.get(index).unwrap_or(&Value::Null);
                    self.descend(&index.to_string(), sent, later, below, depth);
                }
            }
            _ => {
                let outcome = match settled {
                    // The mask of a string that holds JSON may keep some of its fields whole.
                    Some(FieldOutcome::Masked {
                        value: Value::String(kept),
                    }) if is_kept(sent, kept) => FieldOutcome::Clear,
                    Some(outcome) => outcome.clone(),
                    None if sent == later => FieldOutcome::Clear,
                    None => self.altered(later),
                };
                self.fields.push(Field {
                    path: join_path(&self.names),
                    sent: sent.clone(),
                    outcome,
                    names: self.names.clone(),
                });
            }
        }
    }

    fn descend(
        &mut self,
        step: &str,
        sent: &Value,
        later: &Value,
        settled: Option<&FieldOutcome>,
        depth: usize,
    ) {
        let length = self.pointer.len();
        self.pointer.extend(["/", step]);
        self.walk(sent, later, settled, depth + 1);
        self.pointer.truncate(length);
    }
}

/// The object or array that a text holds, if it does.
fn parse_inner(value: &Value) -> Cow<'_, Value> {
    let text = value.as_str().map(str::trim_start);
    let text = text.filter(|it| it.starts_with(['{', '[']));
    let parsed = text.and_then(|it| serde_json::from_str(it).ok());
    parsed.map_or(Cow::Borrowed(value), Cow::Owned)
}

/// For each member, its later value. One whose name was masked may still be in clear under the new name.
fn counterparts<'a>(
    sent: &Map<String, Value>,
    later: Option<&'a Map<String, Value>>,
) -> Vec<&'a Value> {
    let renamed = later.into_iter().flatten();
    let renamed =
        renamed.filter(|(name, _)| !sent.contains_key(*name) && !name.starts_with(CARRIER));
    let renamed = Vec::from_iter(renamed.map(|it| it.1));
    let by_value: HashMap<&Value, &'a Value> = renamed.iter().map(|&it| (it, it)).collect();
    let mut in_order = renamed.iter().copied();
    let find = |(name, value): (&String, &Value)| {
        later.and_then(|it| it.get(name)).or_else(|| {
            let next = in_order.next();
            by_value.get(value).copied().or(next)
        })
    };
    let found = sent.iter().map(find);
    found.map(|it| it.unwrap_or(&Value::Null)).collect()
}
