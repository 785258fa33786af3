//! What a task does to each column of a table. It is settled before the first row, so that all
//! batches come out with one schema.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};
use topicveil_engine::columns::{
    awaiting_restoration, is_string, may_hold_envelope, restored, widened,
};
use topicveil_engine::{Effect, Schema as Compiled, TopicRules};
use topicveil_rules::Direction;

use super::leaves::{self, with_wide_keys};
use super::metadata::{self, Fate, without_values};
use crate::Task;
use crate::error::Problem;

const MAX_CACHED_SCHEMAS: usize = 64;

pub(crate) struct Plan {
    pub input: SchemaRef,
    /// As the engine sees them.
    pub shown: Fields,
    /// As a file of the same kind has them.
    pub rendered: SchemaRef,
    /// With no value left in its metadata that the task may take out of the rows.
    pub exported: SchemaRef,
    pub columns: Vec<Column>,
    /// For each leaf, the most that may become of it.
    pub fates: Vec<Fate>,
    pub reveals: bool,
    /// The fields that a purge goes by.
    pub searched_names: Vec<String>,
    /// By the top-level columns that they have.
    compiled: Mutex<HashMap<Vec<usize>, Arc<Compiled>>>,
}

/// A top-level one.
pub(crate) struct Column {
    /// Some rule or condition may read it.
    is_read: bool,
    /// The task may take values out of it, which its dictionaries and views would keep.
    pub may_lose_values: bool,
}

/// The rules that may change what a task writes.
fn acting_rules(task: &Task) -> Option<(&TopicRules, Direction)> {
    match task {
        Task::Purge { eraser, .. } => Some((eraser.as_ref()?.rules(), Direction::Fetch)),
        _ => Some((task.topic().rules(), task.direction())),
    }
}

pub(crate) fn reads(task: Option<&Task>, column: &str) -> bool {
    match task {
        Some(Task::Protect(topic)) => topic.rules().reads(Direction::Produce, column),
        Some(Task::Reveal(topic, filter)) => {
            let mut paths = filter.iter().flat_map(|it| it.paths());
            [Direction::Produce, Direction::Fetch]
                .into_iter()
                .any(|it| topic.rules().reads(it, column))
                || paths.any(|path| path.first().is_none_or(|first| first == column))
        }
        _ => true,
    }
}

impl Plan {
    /// There is no `task` in a survey. `restored_types` gets the rules' effect on each leaf, and gives
    /// the name of the type that each gets back, if any.
    pub fn new(
        input: SchemaRef,
        task: Option<&Task>,
        restored_types: impl FnOnce(&[Effect]) -> Result<Vec<Option<String>>, Problem>,
    ) -> Result<Self, Problem> {
        let (fields, rules) = (input.fields(), task.and_then(acting_rules));
        let (whole, all) = (
            Compiled::of_arrow(fields).map_err(Problem::new)?,
            leaves::of(fields),
        );
        let effects = match rules {
            Some((rules, direction)) => rules.effects_on_columns(direction, &whole),
            None => vec![Effect::default(); all.len()],
        };
        let (protects, reveals) = (
            matches!(task, Some(Task::Protect(_))),
            matches!(task, Some(Task::Reveal(..))),
        );
        let withholds = matches!(task, Some(Task::Reveal(_, Some(_)) | Task::Purge { .. }))
            || rules.is_some_and(|(rules, direction)| rules.withholds(direction));
        let types = if reveals {
            restored_types(&effects)?
        } else {
            Vec::new()
        };

        let mut fates = Vec::new();
        let rendered = leaves::replaced(fields, |leaf, field| {
            let type_name = types
                .get(leaf)
                .and_then(Option::as_deref)
                .filter(|_| is_string(field.data_type()));
            let (fate, new) = if let Some(new) = type_name.and_then(|it| restored(field, it)) {
                (Fate::Restored, Some(new))
            } else if let Some(new) = widened(field).filter(|_| protects && effects[leaf].encrypts)
            {
                (Fate::Widened, Some(new))
            } else if effects[leaf].replaces {
                (Fate::Changed, with_wide_keys(field))
            } else {
                (if withholds { Fate::Thinned } else { Fate::Kept }, None)
            };
            fates.push(fate);
            new
        });
        let shown = leaves::replaced(&rendered, |leaf, _| {
            (fates[leaf] == Fate::Restored).then(|| awaiting_restoration(&all[leaf].field))
        });
        let changes =
            |name: &str| rules.is_some_and(|(rules, direction)| rules.changes(direction, name));
        let exported = leaves::replaced(&rendered, |leaf, field| {
            without_values(field).filter(|_| fates[leaf] != Fate::Kept)
        });
        let metadata = metadata::updated(input.metadata(), &fates_of_roots(fields, &fates));
        let columns = fields.iter().map(|it| Column {
            is_read: reads(task, it.name()),
            may_lose_values: withholds || changes(it.name()),
        });
        let plan = Self {
            shown,
            rendered: Arc::new(Schema::new(rendered)),
            exported: Arc::new(Schema::new_with_metadata(exported, metadata)),
            columns: columns.collect(),
            fates,
            reveals,
            searched_names: match task {
                Some(task @ Task::Purge { .. }) => {
                    task.names().into_iter().map(Into::into).collect()
                }
                _ => Vec::new(),
            },
            compiled: Mutex::default(),
            input,
        };
        plan.check_indexes(&plan.input)?;
        Ok(plan)
    }

    /// pandas stores an index that has a column's name as `__index_level_0__`, which a rule for that
    /// name does not select. `stored` also has the columns that are copied without being read.
    pub fn check_indexes(&self, stored: &Schema) -> Result<(), Problem> {
        let fates = fates_of_roots(self.input.fields(), &self.fates);
        let fate = |name: &str| {
            let found = fates.iter().find(|it| it.0 == name);
            found.map_or(Fate::Kept, |it| it.1)
        };
        let written = if self.reveals { &*self.input } else { stored };
        for (name, column) in metadata::renamed_indexes(stored.metadata()) {
            if matches!(fate(&name), Fate::Changed | Fate::Widened)
                && fate(&column) < Fate::Changed
                && written.fields().find(&column).is_some()
            {
                return Err(Problem::new(format!(
                    "pandas stored the index {name:?} as the column {column:?}, which would stay as it is: name that column too, or save it with index=False"
                )));
            }
        }
        Ok(())
    }

    /// The engine steps over every column of every row, so it is shown only those that can matter.
    pub fn columns_to_show(&self, rows: &RecordBatch) -> Vec<usize> {
        let all = self.columns.iter().zip(rows.columns()).enumerate();
        let shown =
            all.filter(|(_, (it, array))| it.is_read || (self.reveals && may_hold_envelope(array)));
        shown.map(|it| it.0).collect()
    }

    /// `fields` are those of [`Self::shown`] at `columns`.
    pub fn compiled(&self, columns: &[usize], fields: &Fields) -> Result<Arc<Compiled>, Problem> {
        let mut cache = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = cache.get(columns) {
            return Ok(found.clone());
        }
        if cache.len() >= MAX_CACHED_SCHEMAS {
            cache.clear();
        }
        let compiled = Arc::new(Compiled::of_arrow(fields).map_err(Problem::new)?);
        Ok(cache.entry(columns.into()).or_insert(compiled).clone())
    }
}

/// Each top-level column's name, with the most that has become of one of its leaves.
pub(crate) fn fates_of_roots<'a>(fields: &'a Fields, fates: &[Fate]) -> Vec<(&'a str, Fate)> {
    let mut roots: Vec<_> = fields
        .iter()
        .map(|it| (it.name().as_str(), Fate::Kept))
        .collect();
    for (leaf, &fate) in leaves::of(fields).iter().zip(fates) {
        roots[leaf.root].1 = fate.max(roots[leaf.root].1);
    }
    roots
}
