//! The people whose records are to be purged.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use topicveil_engine::{Filter, canonical_id};

pub struct Subjects {
    pub(crate) field: Filter,
    /// In their [`canonical_id`] spelling, with whether each has been met.
    ids: HashMap<String, AtomicBool>,
    has_met_field: AtomicBool,
}

/// The IDs of a list that has one on each line.
pub fn read_ids(list: &str) -> Result<Vec<&str>, String> {
    let mut ids = Vec::new();
    for line in list.trim_start_matches('\u{feff}').split(['\r', '\n']) {
        let line = line.trim().trim_end_matches([',', ';']);
        let quoted = line.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let id = quoted.unwrap_or(line);
        if id.contains(['\0', '"']) || (quoted.is_none() && id.contains([',', ';', '\t'])) {
            return Err("the list must be UTF-8 text with one ID on each line: remove other columns, and quote an ID that holds a separator".into());
        }
        ids.extend((!id.trim().is_empty()).then_some(id));
    }
    Ok(ids)
}

impl Subjects {
    /// `field` is a dotted path, and `list` has an ID on each line.
    pub fn new(field: &str, list: &str) -> Result<Self, String> {
        let path: String = field
            .split('.')
            .map(|name| format!("[{}]", Value::from(name)))
            .collect();
        let ids = read_ids(list)?.into_iter();
        let ids = ids.map(|id| (canonical_id(id).into(), AtomicBool::new(false)));
        Ok(Self {
            field: Filter::new(&format!("record{path}"))?,
            ids: ids.collect(),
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
                Value::String(text) => canonical_id(text).into_owned(),
                other => canonical_id(&other.to_string()).into_owned(),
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
