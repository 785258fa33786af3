//! The plans of one direction, for each way that its rules' conditions can come out.

use std::collections::BTreeSet;
use std::sync::Arc;

use topicveil_rules::{Action, Direction};

use super::{ConditionPlan, Plans, ValuesPlan};
use crate::cache::Cache;
use crate::condition::Condition;
use crate::need::Need;
use crate::rules::CompiledRule;

const MAX_CACHED_COMBINATIONS: usize = 256;

pub(crate) struct Conditional {
    /// As if every condition held.
    pub all: Plans,
    direction: Direction,
    /// Each rule, with the place of its condition in `conditions`.
    rules: Vec<(Arc<CompiledRule>, Option<usize>)>,
    pub conditions: Vec<ConditionPlan>,
    /// Finds in one walk the values of all conditions that can share them, if several can.
    pub shared_values: Option<ValuesPlan>,
    /// What these leave, a condition on a stored record must not trust.
    pub masks: Vec<Arc<CompiledRule>>,
    by_results: Cache<Vec<bool>, Arc<Plans>>,
}

impl Conditional {
    pub fn new(rules: &[Arc<CompiledRule>], direction: Direction) -> Self {
        let mut conditions: Vec<ConditionPlan> = Vec::new();
        let mut place = |condition: &Arc<Condition>| {
            conditions
                .iter()
                .position(|it| it.condition.text == condition.text)
                .unwrap_or_else(|| {
                    conditions.push(ConditionPlan::new(condition.clone()));
                    conditions.len() - 1
                })
        };
        let own = rules.iter().filter(|rule| rule.direction == direction);
        let own = own.map(|rule| (rule.clone(), rule.when.as_ref().map(&mut place)));
        let own: Vec<_> = own.collect();
        let masks = own.iter().map(|(rule, _)| rule).filter(|rule| {
            matches!(rule.action, Action::Mask | Action::Pseudonymize) && rule.enforces()
        });
        let sharing = || conditions.iter().filter(|it| it.can_share_values());
        let shared_values = (sharing().count() > 1).then(|| {
            let paths: BTreeSet<_> = sharing().flat_map(|it| &it.values.paths).collect();
            ValuesPlan::new(paths.into_iter().cloned().collect(), true)
        });
        Self {
            all: Plans::new(rules, direction),
            masks: masks.cloned().collect(),
            direction,
            rules: own,
            conditions,
            shared_values,
            by_results: Cache::new(MAX_CACHED_COMBINATIONS),
        }
    }

    pub fn rules(&self) -> impl Iterator<Item = &Arc<CompiledRule>> {
        self.rules.iter().map(|(rule, _)| rule)
    }

    pub fn rules_under(&self, plan: &ConditionPlan) -> impl Iterator<Item = &Arc<CompiledRule>> {
        let is_same = |it: &Arc<Condition>| it.text == plan.condition.text;
        self.rules()
            .filter(move |rule| rule.when.as_ref().is_some_and(is_same))
    }

    pub fn choose<'a>(
        &'a self,
        holds: impl FnMut(&'a ConditionPlan) -> Result<bool, Need>,
    ) -> Result<Arc<Plans>, Need> {
        let results: Vec<bool> = self
            .conditions
            .iter()
            .map(holds)
            .collect::<Result<_, _>>()?;
        Ok(self.by_results.get_or_make(&results, || {
            let applying = self
                .rules
                .iter()
                .filter(|(_, when)| when.is_none_or(|at| results[at]));
            let rules: Vec<_> = applying.map(|(rule, _)| rule.clone()).collect();
            Arc::new(Plans::new(&rules, self.direction))
        }))
    }
}
