use std::sync::Arc;

use serde_json::Value as Json;
use topicveil_rules::{Direction, Part, Rule};

use super::Outcome;
use crate::condition::{Bound, Condition, Variable};
use crate::formats::Unframed;
use crate::need::Need;
use crate::plan::{ConditionPlan, Plans, ValuesPlan};
use crate::record::Record;
use crate::resources::Resources;
use crate::rules::{CompiledRule, Path, push_escaped};
use crate::visitors::{View, collect};

/// A condition by itself, to choose records with.
pub struct Filter {
    plan: ConditionPlan,
    takes_everything: bool,
}

impl Filter {
    pub fn new(text: &str) -> Result<Self, String> {
        Ok(Self::of(ConditionPlan::new(Arc::new(Condition::new(
            text,
        )?))))
    }

    /// One that holds for every record, at no cost.
    pub fn everything() -> Result<Self, String> {
        Ok(Self {
            takes_everything: true,
            ..Self::new("true")?
        })
    }

    fn of(plan: ConditionPlan) -> Self {
        Self {
            plan,
            takes_everything: false,
        }
    }

    /// One that always holds, and whose [`Self::values`] are all that is at or below these dotted
    /// paths. A path with a `*` or a `\` in it is read as a rule's `field` is.
    pub fn of_fields(fields: &[String]) -> Result<Self, String> {
        let (mut rules, mut condition) = (Vec::new(), Condition::new("true")?);
        for field in fields {
            let mut names: Vec<_> = field.split('.').map(String::from).collect();
            let mut rule = CompiledRule::selecting(&names);
            if field.contains(['*', '\\']) {
                let spec = Rule {
                    field: Some(field.clone()),
                    ..Rule::default()
                };
                rule.path = Path::new(&spec).map_err(|error| error.problem)?;
                names = rule.path.names().map(String::from).collect();
            }
            rules.push(Arc::new(rule));
            condition.paths.push(names);
        }
        let values = ValuesPlan {
            paths: condition.paths.clone(),
            plan: Plans::new(&rules, Direction::Produce).value,
            is_shared: false,
        };
        let condition = Arc::new(condition);
        Ok(Self::of(ConditionPlan { condition, values }))
    }

    /// [`Self::of_fields`] for every field, at any depth, that has the last name of one of its paths.
    pub fn namesakes(&self) -> Result<Self, String> {
        let names = self.paths().iter().filter_map(|path| path.last());
        let fields = names.filter(|name| !name.is_empty()).map(|name| {
            let mut field = String::from("**.");
            push_escaped(name, &mut field);
            field
        });
        Self::of_fields(&fields.collect::<Vec<_>>())
    }

    /// None if it cannot be evaluated. `scratch` is only lent for its memory.
    pub fn test(
        &self,
        record: &Record,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        self.test_view(record.into(), resources, scratch)
    }

    pub fn test_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        self.test_view(value.into(), resources, scratch)
    }

    fn test_view(
        &self,
        record: View,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        if self.takes_everything {
            return Ok(Some(true));
        }
        let values = collect::run(
            &self.plan.values,
            record,
            resources,
            true,
            &mut scratch.work,
        )?;
        let (condition, values) = (&self.plan.condition, Variable::of_tree(values));
        Ok(condition.evaluate(&values, record.headers, resources.circumstances(), true))
    }

    /// The values that it names, as a tree of the record. None if they cannot be told.
    pub fn values(
        &self,
        record: &Record,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<Json>, Need> {
        collect::run(
            &self.plan.values,
            record.into(),
            resources,
            true,
            &mut scratch.work,
        )
    }

    pub fn values_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<Json>, Need> {
        collect::run(
            &self.plan.values,
            value.into(),
            resources,
            true,
            &mut scratch.work,
        )
    }

    /// [`Self::values_unframed`], where an envelope is a text like any other and casts no doubt.
    pub fn stored_values_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<Json>, Need> {
        let work = &mut scratch.work;
        collect::decode(
            &self.plan.values,
            Part::Value,
            value.into(),
            resources,
            work,
        )
    }

    /// The paths below `record` that it reads. An empty one is the whole record.
    pub fn paths(&self) -> &[Vec<String>] {
        &self.plan.condition.paths
    }

    /// Comparisons of a top-level field with a constant that must all hold for it to be true.
    pub fn bounds(&self) -> Vec<Bound> {
        self.plan.condition.bounds()
    }
}

impl Unframed<'_> {
    /// How many of its values and keys are envelopes. `scratch` is only lent for its memory.
    pub fn count_envelopes(
        self,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<u64, Need> {
        self.count_envelopes_in(&[], resources, scratch)
    }

    /// [`Self::count_envelopes`] in these top-level fields, in any letter case. None means all.
    pub fn count_envelopes_in(
        self,
        columns: &[String],
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<u64, Need> {
        collect::envelopes::count(self.into(), columns, resources, &mut scratch.work)
    }
}
