//! What is done to each record.

use std::sync::Arc;

use topicveil_engine::{Filter, Need, Outcome, Unframed};
use topicveil_rules::Direction;
use topicveil_runtime::TopicPolicy;

use crate::Subjects;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for each thread")]
pub enum Task {
    /// Applies produce rules.
    Protect(TopicPolicy),
    /// Decrypts, applies fetch rules, and then the filter.
    Reveal(TopicPolicy, Option<Arc<Filter>>),
    /// Drops the selected records or, with an `eraser`, applies its fetch rules to them. The `opener`
    /// decrypts for the selection alone: what is written is never decrypted.
    Purge {
        opener: TopicPolicy,
        selection: Arc<Selection>,
        eraser: Option<TopicPolicy>,
    },
}

/// A record is selected if it meets all that is given.
#[derive(Default)]
pub struct Selection {
    pub condition: Option<Filter>,
    pub subjects: Option<Subjects>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Choice {
    Chosen,
    Spared,
    /// It has no subject, and no listed ID is anywhere in it.
    Nobodys,
    /// Why it cannot be told.
    Undecided(&'static str),
}

impl Selection {
    pub(crate) fn choose(
        &self,
        record: Unframed,
        topic: &TopicPolicy,
        scratch: &mut Outcome,
    ) -> Result<Choice, Need> {
        let holds = self.condition.as_ref().map_or(Ok(Some(true)), |it| {
            it.test_unframed(record, topic, scratch)
        })?;
        let by_condition = match holds {
            Some(false) => return Ok(Choice::Spared),
            Some(true) => Choice::Chosen,
            None => Choice::Undecided("--where cannot be evaluated on it"),
        };
        let subjects = self.subjects.as_ref();
        Ok(
            match subjects
                .map(|it| it.choose(record, topic, scratch))
                .transpose()?
            {
                None | Some(Choice::Chosen) => by_condition,
                Some(other) => other,
            },
        )
    }
}

impl Task {
    pub(crate) fn topic(&self) -> &TopicPolicy {
        let (Self::Protect(topic) | Self::Reveal(topic, _) | Self::Purge { opener: topic, .. }) =
            self;
        topic
    }

    pub(crate) fn direction(&self) -> Direction {
        match self {
            Self::Protect(_) => Direction::Produce,
            Self::Reveal(..) | Self::Purge { .. } => Direction::Fetch,
        }
    }

    /// Every field name that it spells.
    pub(crate) fn names(&self) -> Vec<&str> {
        let (mut names, filters) = (
            self.topic().rules().names(),
            match self {
                Self::Protect(_) => [None, None],
                // Columns are found and spelled by these names, so a reader's own could turn a mask off.
                Self::Reveal(topic, _) if topic.filters_fetch() => [None, None],
                Self::Reveal(_, filter) => [filter.as_deref(), None],
                Self::Purge { selection, .. } => [
                    selection.condition.as_ref(),
                    selection.subjects.as_ref().map(|it| &it.field),
                ],
            },
        );
        names.extend(
            filters
                .into_iter()
                .flatten()
                .flat_map(Filter::paths)
                .flatten()
                .map(String::as_str),
        );
        if let Self::Purge {
            eraser: Some(eraser),
            ..
        } = self
        {
            names.extend(eraser.rules().names());
        }
        names.into_iter().collect()
    }
}
