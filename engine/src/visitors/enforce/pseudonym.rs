//! Writes pseudonyms, and knows those that an earlier hop wrote.

use topicveil_rules::{Action, Pseudonym};

use super::{Enforcer, Place};
use crate::actions::pseudonymize::{self, Refusal};
use crate::crypto::Content;
use crate::need::{Lookup, Need};
use crate::rules::CompiledRule;
use crate::unread::UnreadReason;
use crate::walk::{Value, WalkResult};

impl<'plan> Enforcer<'_, 'plan> {
    /// Writes the pseudonym of `text` to `out`. None means that the record is blocked instead.
    pub(super) fn pseudonym(
        &mut self,
        (rule, pseudonym): (&CompiledRule, &Pseudonym),
        place: &Place,
        (value, text): (&Value, &[u8]),
        out: &mut Vec<u8>,
    ) -> WalkResult<Option<Content>> {
        let written = match self.context.resources.pseudonym_key(&pseudonym.key, true) {
            Lookup::Found(key) => pseudonymize::write((key, pseudonym.format), value, text, out),
            _ => Err(Refusal::NoHashKey),
        };
        match written {
            Ok(content) => Ok(Some(content)),
            Err(Refusal::NoHashKey) => Err(Need::PseudonymKey(pseudonym.key.clone()).into()),
            Err(Refusal::Invalid(problem)) => {
                self.report(rule, place, value.text, Action::Block, [problem, ""]);
                Ok(None)
            }
        }
    }

    /// Whether a rule that selects this place has made the value, as far as that can be told.
    pub(super) fn holds_pseudonym(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
    ) -> Result<bool, Need> {
        let rules = self.selector.selected(place.state);
        let enforcing = rules.filter(|rule| rule.enforces());
        for pseudonym in enforcing.filter_map(CompiledRule::final_pseudonym) {
            if !pseudonymize::has_form(pseudonym.format, value) {
                continue;
            }
            if pseudonym.format.is_marked() {
                if self.has_marker_of(&pseudonym.key, value)? {
                    return Ok(true);
                }
            } else if !self.mode.acts() {
                self.count_unread(UnreadReason::UnmarkedPseudonym);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_marker_of(&mut self, name: &str, value: &Value) -> Result<bool, Need> {
        let Some((hash, marker)) = pseudonymize::split_marked(value.stored) else {
            return Ok(false);
        };
        match self.context.resources.pseudonym_key(name, self.mode.acts()) {
            Lookup::Found(key) => Ok(key.marker(&hash).is_none_or(|it| it == marker)),
            Lookup::Unavailable if !self.mode.waits(true) => {
                self.count_unread(UnreadReason::Unavailable);
                Ok(true)
            }
            _ if self.mode.acts() => Err(Need::PseudonymKey(name.into())),
            _ => Err(Need::PseudonymMarker(name.into())),
        }
    }
}
