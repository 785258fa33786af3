//! Whether a column of strings gets a type back. Its first values tell, as metadata seldom survives
//! another program.

use std::collections::HashMap;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use tokio::runtime::Handle;
use topicveil_engine::columns::{TYPE_KEY, each_string, is_string, leaf_arrays};
use topicveil_engine::{Effect, GenerationId, Resources, carried_type, envelope_generation};
use topicveil_runtime::{BatchOptions, TopicPolicy};

use super::leaves::{self, Leaf};
use crate::Task;
use crate::error::Problem;

pub(crate) const MAX_READ_AHEAD_ROWS: usize = 1 << 16;
/// Of one column.
const MAX_VALUES: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct Evidence {
    pub type_name: Option<String>,
    /// It has an ordinary string, or values of two types.
    pub is_text: bool,
    /// One of each generation.
    envelopes: HashMap<GenerationId, Vec<u8>>,
    values: usize,
}

impl Evidence {
    pub fn wants_more(&self) -> bool {
        !self.is_text && self.values < MAX_VALUES
    }

    pub fn add(&mut self, text: &[u8]) {
        // Under a null there may be an empty string, and a mask of an earlier release leaves one.
        if text.is_empty() || !self.wants_more() {
            return;
        }
        self.values += 1;
        match carried_type(text) {
            Some(name) => {
                self.is_text = *self.type_name.get_or_insert_with(|| name.clone()) != name
            }
            None => self.is_text = true,
        }
        self.add_envelope(text);
    }

    /// Notes only whether it opens.
    pub fn add_envelope(&mut self, text: &[u8]) {
        if text.starts_with(b"tv3:")
            && let Some(generation) = envelope_generation(text)
        {
            self.envelopes
                .entry(generation)
                .or_insert_with(|| text.into());
        }
    }

    /// Whether the reader will be left with no envelope, in a field of that name if one is given.
    pub fn allows_type(
        &self,
        topic: &TopicPolicy,
        field: Option<&str>,
        effect: Effect,
    ) -> Result<bool, Problem> {
        if self.is_text || effect.masks || !(topic.decrypts() || topic.masks_ungranted()) {
            return Ok(!self.is_text && effect.masks);
        }
        if self.envelopes.is_empty() {
            return Ok(true);
        }
        let (runtime, options) = (Handle::current(), BatchOptions::without_deadline());
        let driven = topic
            .clone()
            .drive_blocking(&runtime, options, |topic, needs| {
                let answers = self
                    .envelopes
                    .values()
                    .map(|it| needs.check(topic.would_replace(it, field)));
                answers.filter(|it| *it != Some(true)).count() == 0
            });
        driven.map_err(Problem::new)
    }
}

/// The evidence about each leaf of an Arrow schema.
pub(crate) struct Sample<'a> {
    topic: &'a TopicPolicy,
    pub leaves: Vec<(Leaf, Evidence)>,
}

impl<'a> Sample<'a> {
    pub fn new(schema: &Schema, task: &'a Task) -> Self {
        let start = |leaf: Leaf| {
            let is_text = !matches!(task, Task::Reveal(..)) || !is_string(leaf.field.data_type());
            (
                leaf,
                Evidence {
                    is_text,
                    ..Evidence::default()
                },
            )
        };
        let leaves = leaves::of(schema.fields()).into_iter().map(start).collect();
        Self {
            topic: task.topic(),
            leaves,
        }
    }

    pub fn lacks_values(&self) -> bool {
        self.leaves
            .iter()
            .any(|(_, it)| !it.is_text && it.values == 0)
    }

    pub fn add(&mut self, rows: &RecordBatch) {
        self.add_leaves(0.., rows);
    }

    /// For rows that have only the leaves of these indexes.
    pub fn add_leaves(&mut self, indexes: impl Iterator<Item = usize>, rows: &RecordBatch) {
        for (array, index) in rows.columns().iter().flat_map(leaf_arrays).zip(indexes) {
            if let Some((_, evidence)) = self.leaves.get_mut(index).filter(|it| it.1.wants_more()) {
                each_string(&array, |text| {
                    evidence.add(text);
                    evidence.wants_more()
                });
            }
        }
    }

    /// For each leaf, the name of the type that it gets back, if any.
    pub fn restored_types(&self, effects: &[Effect]) -> Result<Vec<Option<String>>, Problem> {
        let leaves = self.leaves.iter().zip(effects);
        let types = leaves.map(|((leaf, evidence), &effect)| {
            let name = evidence
                .type_name
                .as_ref()
                .or(leaf.field.metadata().get(TYPE_KEY));
            let is_allowed =
                name.is_some() && evidence.allows_type(self.topic, leaf.name.as_deref(), effect)?;
            Ok(name.filter(|_| is_allowed).cloned())
        });
        types.collect()
    }
}
