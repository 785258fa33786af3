//! JSON that a string holds.

use super::{Pass, Place, Step, Value, Walked};
use crate::formats::json::{self, Opening};
use crate::rules::Segment;

impl<'a> Pass<'a> {
    /// Walks the JSON that a string holds. If that changes it, writes the new text to `out`.
    pub(super) fn embedded(
        &mut self,
        holder: &Place<'_, 'a>,
        text: &[u8],
        out: &mut Vec<u8>,
    ) -> Walked<bool> {
        let place = holder.child(Step::Embedded, self.plan.automaton.embedded(holder.state)?);
        let (before, mut edits) = (self.checkpoint(), self.work.take_edits());
        json::walk(self, None, &place, text, 0, &mut edits).inspect_err(|_| self.rewind(before))?;
        let changed = !edits.is_empty();
        if changed {
            edits.render(text, out);
        }
        self.work.keep_edits(edits);
        Ok(changed)
    }

    pub(super) fn bad_json_under_pointer(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
        reason: &str,
    ) {
        let looks_like_json = json::opening(value.stored) == Opening::Object;
        for &rule in &place.state.pointing {
            let rule = &self.plan.rules()[rule];
            let names_field = rule.path.segments.contains(&Segment::FieldJson);
            if names_field || looks_like_json || rule.set.names_topics {
                self.unreadable_field(rule, place, reason);
            }
        }
    }
}
