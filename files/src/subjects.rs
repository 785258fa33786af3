//! The people whose records are to be purged.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use topicveil_engine::{Filter, Need, Outcome, Unframed, canonical_id};
use topicveil_runtime::TopicPolicy;

use crate::partitions::Partition;
use crate::task::Choice;

pub struct Subjects {
    pub(crate) field: Filter,
    whole_record: Filter,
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
        Self::in_fields(&[field.into()], list)
    }

    /// A record's subject may be in any of `fields`, in which `*` and `**` mean what they do in a rule.
    pub fn in_fields(fields: &[String], list: &str) -> Result<Self, String> {
        let ids = read_ids(list)?.into_iter();
        let ids = ids.map(|id| (canonical_id(id).into(), AtomicBool::new(false)));
        Ok(Self {
            field: Filter::of_fields(fields)?,
            whole_record: Filter::of_fields(&["**".into()])?,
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

    /// Whether the field is one of these columns, even one that is null.
    pub(crate) fn is_among(&self, partitions: &[Partition]) -> bool {
        let is_column = |name: &String| partitions.iter().any(|it| it.0 == *name);
        (self.field.paths().iter()).any(|path| matches!(&path[..], [name] if is_column(name)))
    }

    pub(crate) fn choose(
        &self,
        record: Unframed,
        topic: &TopicPolicy,
        scratch: &mut Outcome,
    ) -> Result<Choice, Need> {
        let Some(values) = self.field.values_unframed(record, topic, scratch)? else {
            return Ok(Choice::Undecided(
                "its subject is encrypted or cannot be read",
            ));
        };
        let (mut has_listed, mut has_other) = (false, false);
        for id in texts(&values) {
            self.has_met_field.store(true, Ordering::Relaxed);
            let listed = self.ids.get(&*canonical_id(&id));
            if let Some(met) = listed {
                met.store(true, Ordering::Relaxed);
            }
            has_listed |= listed.is_some();
            has_other |= listed.is_none();
        }
        Ok(match (has_listed, has_other) {
            (true, false) => Choice::Chosen,
            (false, true) => Choice::Spared,
            (true, true) => Choice::Undecided("it names a subject who is not listed as well"),
            // As in the event of a deleted row, where the person is in `before` and not in `after`.
            (false, false) => match self.whole_record.values_unframed(record, topic, scratch)? {
                Some(all) if !texts(&all).any(|it| self.is_named_in(&it)) => Choice::Nobodys,
                Some(_) => Choice::Undecided(
                    "it has no --subject-field, and a listed ID is in another field: repeat the flag, or use `*`",
                ),
                None => Choice::Undecided(
                    "it has no --subject-field, and its other fields are encrypted or cannot be read",
                ),
            },
        })
    }

    /// Also where the text is JSON, as a document from MongoDB is.
    fn is_named_in(&self, text: &str) -> bool {
        let is_listed = |id: &str| self.ids.contains_key(&*canonical_id(id));
        let inner = text
            .starts_with(['{', '['])
            .then(|| serde_json::from_str(text).ok());
        is_listed(text)
            || inner
                .flatten()
                .is_some_and(|it| texts(&it).any(|it| is_listed(&it)))
    }
}

/// Every value that is not null, at any depth.
fn texts(tree: &Value) -> impl Iterator<Item = Cow<'_, str>> {
    let mut pending = vec![tree];
    std::iter::from_fn(move || {
        loop {
            match pending.pop()? {
                Value::Object(members) => pending.extend(members.values()),
                Value::Array(items) => pending.extend(items),
                Value::Null => {}
                Value::String(text) => return Some(text.into()),
                other => return Some(other.to_string().into()),
            }
        }
    })
}
