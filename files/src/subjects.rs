//! The people whose records are to be purged.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use topicveil_engine::Filter;

pub struct Subjects {
    pub(crate) field: Filter,
    /// In their [`canonical`] spelling, with whether each has been met.
    ids: HashMap<String, AtomicBool>,
    has_met_field: AtomicBool,
}

/// Letter case matters, but not in an email address or a UUID. pandas writes 42 as `42.0`.
fn canonical(id: &str) -> String {
    let id = id.trim();
    let bare = id.replace('-', "");
    match id.split_once('.') {
        _ if id.contains('@') => id.to_lowercase(),
        _ if bare.len() == 32 && bare.bytes().all(|it| it.is_ascii_hexdigit()) => {
            bare.to_lowercase()
        }
        Some((whole, zeros))
            if whole.parse::<i128>().is_ok() && zeros.bytes().all(|it| it == b'0') =>
        {
            whole.into()
        }
        _ => id.into(),
    }
}

impl Subjects {
    /// `field` is a dotted path, and `list` has an ID on each line.
    pub fn new(field: &str, list: &str) -> Result<Self, String> {
        let path: String = field
            .split('.')
            .map(|name| format!("[{}]", Value::from(name)))
            .collect();
        let mut ids = HashMap::new();
        for line in list.trim_start_matches('\u{feff}').split(['\r', '\n']) {
            let line = line.trim().trim_end_matches([',', ';']);
            let quoted = line.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            let id = quoted.unwrap_or(line);
            if id.contains(['\0', '"']) || (quoted.is_none() && id.contains([',', ';', '\t'])) {
                return Err("the list must be UTF-8 text with one ID on each line: remove other columns, and quote an ID that holds a separator".into());
            }
            ids.extend((!id.is_empty()).then(|| (canonical(id), AtomicBool::new(false))));
        }
        Ok(Self {
            field: Filter::new(&format!("record{path}"))?,
            ids,
            has_met_field: AtomicBool::new(false),
        })
    }

    /// How many IDs were in no record, and how many there are.
    pub fn unmet(&self) -> (usize, usize) {
        let unmet = self.ids.values().filter(|met| !met.load(Ordering::Relaxed));
        (unmet.count(), self.ids.len())
    }

    /// Whether some record has had the field since the last call.
    pub fn take_has_met_field(&self) -> bool {
        self.has_met_field.swap(false, Ordering::Relaxed)
    }

    /// Whether a record with these values is a subject's. None if it is somebody else's as well.
    pub(crate) fn own(&self, values: &Value) -> Option<bool> {
        let (mut has_listed, mut has_other, mut pending) = (false, false, vec![values]);
        while let Some(value) = pending.pop() {
            let id = match value {
                Value::Object(members) => {
                    pending.extend(members.values());
                    continue;
                }
                Value::Array(items) => {
                    pending.extend(items);
                    continue;
                }
                Value::Null => continue,
                Value::String(text) => canonical(text),
                other => canonical(&other.to_string()),
            };
            self.has_met_field.store(true, Ordering::Relaxed);
            let listed = self
                .ids
                .get(&id)
                .inspect(|met| met.store(true, Ordering::Relaxed));
            has_listed |= listed.is_some();
            has_other |= listed.is_none();
        }
        (!has_listed || !has_other).then_some(has_listed)
    }
}
