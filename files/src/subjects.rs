//! The people whose records are to be purged.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use topicveil_engine::{Filter, Need, Outcome, Unframed, canonical_id};
use topicveil_runtime::TopicPolicy;

use crate::partitions::Partition;
use crate::task::Choice;

/// What change events call a row's two states.
const ROW_IMAGES: [&str; 4] = ["before", "after", "old", "new"];
/// A shorter number is as likely to be a quantity, a date, or the ID of something else.
const MIN_DISTINCT_DIGITS: usize = 9;

pub struct Subjects {
    pub(crate) field: Filter,
    namesakes: Filter,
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
        let field = Filter::of_fields(fields)?;
        Ok(Self {
            namesakes: field.namesakes()?,
            field,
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
            // As in the event of an update that changed the person's address.
            (false, true) => match self
                .namesakes
                .stored_values_unframed(record, topic, scratch)?
            {
                Some(others) if self.is_named_in(&others, &mut Vec::new()) => Choice::Undecided(
                    "a listed ID is in another field of the same name as --subject-field",
                ),
                _ => Choice::Spared,
            },
            (true, true) => Choice::Undecided("it names a subject who is not listed as well"),
            // As in the event of a deleted row, where the person is in `before` and not in `after`.
            (false, false) => match self.whole_record.values_unframed(record, topic, scratch)? {
                Some(all) if !self.is_named_in(&all, &mut Vec::new()) => Choice::Nobodys,
                Some(_) => Choice::Undecided(
                    "it has no --subject-field, and a listed ID is in another field: repeat the flag, or use `*`",
                ),
                None => Choice::Undecided(
                    "it has no --subject-field, and its other fields are encrypted or cannot be read",
                ),
            },
        })
    }

    /// Also where a text is JSON, as a document from MongoDB is. `path` leads to `tree`.
    fn is_named_in(&self, tree: &Value, path: &mut Vec<String>) -> bool {
        match tree {
            Value::Object(members) => members.iter().any(|(name, member)| {
                path.push(name.clone());
                let is_named = self.is_named_in(member, path);
                path.pop();
                is_named
            }),
            Value::Array(items) => items.iter().any(|it| self.is_named_in(it, path)),
            leaf => texts(leaf).any(|text| {
                let id = canonical_id(&text);
                let is_distinct = id.len() >= MIN_DISTINCT_DIGITS || id.parse::<i64>().is_err();
                (self.ids.contains_key(&*id) && (is_distinct || self.is_in_other_image(path)))
                    || (text.starts_with(['{', '['])
                        && serde_json::from_str(&text).is_ok_and(|it| self.is_named_in(&it, path)))
            }),
        }
    }

    /// Whether `path` is to a subject field what `before.id` is to `after.id`.
    fn is_in_other_image(&self, path: &[String]) -> bool {
        fn in_row(path: &[String]) -> Option<&[String]> {
            let image = path
                .iter()
                .position(|it| ROW_IMAGES.contains(&it.as_str()))?;
            Some(&path[image + 1..])
        }
        let mut fields = self.field.paths().iter().filter_map(|it| in_row(it));
        in_row(path).is_some_and(|path| fields.any(|field| path.starts_with(field)))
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
