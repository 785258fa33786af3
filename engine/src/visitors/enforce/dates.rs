//! A date mask that meets other masks on one value.

use topicveil_rules::Action;

use super::{Enforcer, Place};
use crate::actions::Masking;
use crate::walk::Value;

impl<'plan> Enforcer<'_, 'plan> {
    /// Adds the masks that had nothing left to do, if another is to be written. Otherwise a date on
    /// 1 January would come out unlike the rest, and each hop would undo the last.
    #[inline]
    pub(super) fn add_satisfied_masks(
        &mut self,
        place: &Place<'_, 'plan>,
        value: &Value,
        masking: &mut Masking<'plan>,
    ) {
        if masking.is_empty()
            || !self
                .selector
                .selected(place.state)
                .any(|it| it.mask.is_date())
        {
            return;
        }
        for rule in self.selector.selected(place.state) {
            if rule.action == Action::Mask
                && rule.enforces()
                && !rule.detects()
                && rule.mask.wrote(value)
                && self.matches(rule, place, value)
            {
                masking.add(&rule.mask, false, value);
            }
        }
    }
}
