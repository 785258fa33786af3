//! The entry for values that come from files and tables, where the caller knows the format.

use serde_json::Map;
use topicveil_rules::{Action, Direction, OnUnreadable};

use super::{Outcome, TopicRules};
use crate::condition::Variable;
use crate::formats::Unframed;
use crate::need::Need;
use crate::plan::Conditional;
use crate::record::Headers;
use crate::resources::Resources;
use crate::visitors::survey::Leaf;

impl TopicRules {
    /// [`Self::produce`] for a value of a known format. Such a value has no headers, so its caller
    /// cannot store it if [`Outcome::headers`] or [`Outcome::is_quarantined`] is set.
    pub fn produce_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        self.produce_view(value.into(), resources, outcome)
    }

    /// [`Self::fetch`] for a value of a known format.
    pub fn fetch_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        self.fetch_view(value.into(), resources, outcome)
    }

    /// [`Self::observe`] for a value of a known format.
    pub fn observe_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        self.observe_view(value.into(), resources, outcome)
    }

    /// [`Self::survey`] for a value of a known format.
    pub fn survey_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        visit: &mut dyn FnMut(&Leaf),
    ) -> Result<Option<String>, Need> {
        self.survey_view(value.into(), resources, visit)
    }

    /// What becomes of a value with no schema that is too damaged to show to the rules: the
    /// strictest `onUnreadable` of the sets that would have read it. None if none would have.
    pub fn on_unreadable(
        &self,
        direction: Direction,
        resources: &dyn Resources,
    ) -> Option<OnUnreadable> {
        if self.has_processors() || self.is_streams_state() {
            return Some(OnUnreadable::Block);
        }
        let of_produce = |acts| strictest(self.conditional(Direction::Produce), acts, resources);
        match direction {
            Direction::Produce => of_produce(true),
            Direction::Fetch => strictest(self.conditional(Direction::Fetch), true, resources)
                .map(|it| match it {
                    OnUnreadable::Report => it,
                    _ => OnUnreadable::Block,
                })
                .or_else(|| of_produce(false)),
        }
    }
}

/// Unless the rules `act`, they only report, as produce rules do on fetch.
fn strictest(rules: &Conditional, acts: bool, resources: &dyn Resources) -> Option<OnUnreadable> {
    let applying = rules.choose(|condition_plan| {
        let (condition, headers) = (&condition_plan.condition, Headers::Borrowed(&[]));
        let record = Variable::of_tree(condition.paths.is_empty().then(|| Map::new().into()));
        let holds = condition.evaluate(&record, headers, resources.circumstances(), acts);
        Ok(holds.unwrap_or(true))
    });
    let Ok(plans) = applying else {
        return Some(OnUnreadable::Block);
    };
    let on_fields = plans.value.rules().iter();
    let on_fields = on_fields
        .filter(|rule| rule.set.names_topics || !rule.path.needs_schema())
        .map(|rule| match acts && !rule.set.dry_run {
            true => rule.set.on_unreadable,
            false => OnUnreadable::Report,
        });
    // These need no fields, and would not have let it pass as it is.
    let on_payload = plans.payload.rules().iter().filter_map(|rule| {
        match (acts && rule.enforces(), rule.action) {
            (true, Action::Quarantine) => Some(OnUnreadable::Quarantine),
            (true, _) => Some(OnUnreadable::Block),
            (false, _) => rule.is_always().then_some(OnUnreadable::Report),
        }
    });
    on_fields.chain(on_payload).max_by_key(|it| match it {
        OnUnreadable::Report => 0,
        OnUnreadable::Quarantine => 1,
        OnUnreadable::Block => 2,
    })
}
