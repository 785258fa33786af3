//! Bounds the memory that rewriting one record can take.

use topicveil_crds::Action;

use super::{Pass, Place};
use crate::formats::{EditMark, Edits};
use crate::rules::CompiledRule;

/// How much one record may grow. Each replacement also counts for the memory that tracks it.
const MAX_GROWTH: usize = 32 << 20;
const COST_OF_EDIT: usize = 32;
const TOO_LARGE: &str =
    "Protecting its values would add over 32 MiB to the record: use `in: payload`";

impl Pass<'_> {
    pub(super) fn limit_growth(
        &mut self,
        rule: &CompiledRule,
        place: &Place,
        edits: &mut Edits,
        before: EditMark,
    ) {
        self.work.growth += COST_OF_EDIT + edits.growth_since(before).max(0).unsigned_abs();
        if self.work.growth > MAX_GROWTH {
            edits.rewind(before);
            self.report(rule, place, b"", Action::Block, [TOO_LARGE, ""]);
        }
    }

    /// Whether the record is past saving, so that no more memory should be spent on it.
    pub(super) fn has_outgrown(&self) -> bool {
        self.work.growth > MAX_GROWTH
    }
}
