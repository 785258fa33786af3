//! Which columns and row groups of a Parquet file need not be read.

use topicveil_engine::{Filter, TopicRules};
#[cfg(feature = "parquet")]
use topicveil_rules::Direction;

/// What a reader has asked for. The default is everything.
#[derive(Default)]
#[cfg_attr(not(feature = "parquet"), expect(dead_code))]
pub(crate) struct Pushdown<'a> {
    pub columns: &'a [String],
    pub filter: Option<&'a Filter>,
    pub rules: Option<&'a TopicRules>,
    /// Its records are written back in its own format, so a column that no rule reads can be copied.
    pub is_rewritten: bool,
    /// None in a survey.
    pub task: Option<&'a crate::Task>,
}

#[cfg(feature = "parquet")]
impl Pushdown<'_> {
    pub(super) fn rules_read(&self, column: &str) -> bool {
        self.rules
            .is_some_and(|rules| rules.reads(Direction::Fetch, column))
    }

    pub(super) fn needs_column(&self, column: &str) -> bool {
        if self.is_rewritten && matches!(self.task, Some(crate::Task::Protect(_))) {
            return crate::batches::plan::reads(self.task, column);
        }
        let mut filtered = self.filter.iter().flat_map(|filter| filter.paths());
        self.columns.is_empty()
            || self.columns.iter().any(|it| it == column)
            || self.rules_read(column)
            || filtered.any(|path| path.first().is_none_or(|first| first == column))
    }
}
