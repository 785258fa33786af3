//! One record batch on its way through a [`Plan`].

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Schema, SchemaRef};
use arrow_select::filter::FilterBuilder;
use topicveil_engine::columns::{compact_column, detach_column, retype, trim_column};
use topicveil_engine::{Table, TableError};

use super::plan::Plan;
use crate::chunk::{Decision, Encoding, Entry, Records, Results, State};
use crate::error::Problem;

pub(crate) struct Rows {
    plan: Arc<Plan>,
    input: RecordBatch,
    first_number: u64,
    /// The top-level columns that the engine sees.
    shown: Vec<usize>,
    is_slice: bool,
}

/// Arrow's own text could quote a value.
fn inconsistent(_: ArrowError) -> Problem {
    Problem::new("a batch does not have the columns of its schema")
}

fn batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, Problem> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(inconsistent)
}

fn table<'a>(results: Results<'a>) -> Result<&'a Table, Problem> {
    match &results.0.encoding {
        Encoding::Table(table) => Ok(table),
        _ => Err(Problem::new("its records are not rows")),
    }
}

/// Which rows stay. None if all do.
pub(crate) fn kept_rows(results: Results) -> Option<BooleanArray> {
    let is_kept = || results.1.iter().map(|it| !matches!(it, Decision::Dropped));
    is_kept()
        .any(|it| !it)
        .then(|| is_kept().collect::<Vec<_>>().into())
}

impl Rows {
    pub fn new(plan: Arc<Plan>, input: RecordBatch, first_number: u64) -> Self {
        Self {
            plan,
            input,
            first_number,
            shown: Vec::new(),
            is_slice: false,
        }
    }

    /// For a part of a batch, of which the plan has chosen these columns to show.
    pub fn sliced(self, shown: Vec<usize>) -> Self {
        Self {
            shown,
            is_slice: true,
            ..self
        }
    }

    pub fn records(&mut self) -> Result<Records, Problem> {
        let plan = &self.plan;
        if !self.is_slice {
            self.shown = plan.columns_to_show(&self.input);
        }
        let columns = self.shown.iter().map(|&at| {
            let mut column = self.input.column(at).clone();
            if column.data_type() != plan.input.field(at).data_type() {
                return Err(Problem::new(
                    "a batch does not have the columns of its schema",
                ));
            }
            // It shares its lists' items and its dictionaries with rows that the engine will not see.
            if self.is_slice && plan.columns[at].may_lose_values {
                column = detach_column(&column, plan.input.field(at)).map_err(inconsistent)?;
            } else if self.is_slice {
                column = trim_column(&column)
                    .and_then(|it| compact_column(&it))
                    .map_err(inconsistent)?;
            }
            retype(&column, [plan.input.field(at), &plan.shown[at]], false).map_err(Problem::new)
        });
        let schema = Arc::new(Schema::new(
            self.shown
                .iter()
                .map(|&at| plan.shown[at].clone())
                .collect::<Vec<_>>(),
        ));
        let compiled = plan.compiled(&self.shown, schema.fields())?;
        let rows = batch(
            schema,
            columns.collect::<Result<_, _>>()?,
            self.input.num_rows(),
        )?;
        let entries = (self.first_number..).map(|number| Entry {
            number,
            range: 0..0,
            state: State::Value,
        });
        Ok(Records {
            entries: entries.take(rows.num_rows()).collect(),
            encoding: Encoding::Table(Arc::new(Table::new(compiled, rows).map_err(Problem::new)?)),
            ..Records::default()
        })
    }

    /// For a reader. Nothing that the task takes out stays behind in a dictionary or a view.
    pub fn export(&self, results: Results) -> Result<RecordBatch, Problem> {
        self.rebuild(results, true)
    }

    /// For a writer that stores only what the rows hold. Also says, for each leaf, whether it has changed.
    #[cfg(feature = "parquet")]
    pub fn render(&self, results: Results) -> Result<(RecordBatch, Vec<bool>), Problem> {
        let changes = results.kept().filter(|it| it.is_changed).map(|it| it.bytes);
        let mut of_shown = table(results)?.changed_leaves(changes).into_iter();
        let leaves = super::leaves::of(self.plan.input.fields());
        let changed = leaves.iter().map(|leaf| {
            self.shown.binary_search(&leaf.root).is_ok() && of_shown.next() == Some(true)
        });
        Ok((self.rebuild(results, false)?, changed.collect()))
    }

    fn rebuild(&self, results: Results, exports: bool) -> Result<RecordBatch, Problem> {
        let (plan, kept) = (
            &self.plan,
            results.kept().map(|record| (record.index, record.bytes)),
        );
        let rebuilt = table(results)?.rebuild(kept).map_err(|error| match error {
            TableError::Misfit(row) => Problem::at(self.first_number + row as u64, error),
            _ => Problem::new(error),
        })?;
        let filter = kept_rows(results).map(|it| FilterBuilder::new(&it).optimize().build());
        let schema = if exports {
            &plan.exported
        } else {
            &plan.rendered
        };
        let columns = self.input.columns().iter().enumerate().map(|(at, input)| {
            let shown = self.shown.binary_search(&at).ok();
            let (mut column, field) = match (shown, &filter) {
                (Some(position), _) => (rebuilt.column(position).clone(), &*plan.shown[at]),
                (None, Some(filter)) => (
                    filter.filter(input).map_err(inconsistent)?,
                    plan.input.field(at),
                ),
                (None, None) => (input.clone(), plan.input.field(at)),
            };
            if self.is_slice && shown.is_none() && plan.columns[at].may_lose_values {
                column = detach_column(&column, field).map_err(inconsistent)?;
            } else if exports && (filter.is_some() || plan.columns[at].may_lose_values) {
                column = compact_column(&column).map_err(inconsistent)?;
            }
            let spells_cells = exports && plan.reveals && shown.is_some();
            retype(&column, [field, schema.field(at)], spells_cells).map_err(Problem::new)
        });
        batch(
            schema.clone(),
            columns.collect::<Result<_, _>>()?,
            rebuilt.num_rows(),
        )
    }
}
