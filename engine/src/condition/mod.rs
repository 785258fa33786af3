//! `when`: CEL over the few values of a record that it names, and over who is acting.

mod equality;
mod syntax;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, IdedExpr, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use topicveil_crds::Direction;

use crate::crypto::Envelope;
use crate::outcome::Rewritten;
use crate::pass::{Mode, Stage, Work};
use crate::plan::Plans;
use crate::record::View;
use crate::rules::{CompiledRule, push_escaped};
use crate::{Need, Outcome, Record, Resources, RuleError};

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// A workload, as conditions see it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Actor {
    pub namespace: String,
    pub service_account: String,
    /// Its service account's.
    pub labels: BTreeMap<String, String>,
    pub namespace_labels: BTreeMap<String, String>,
}

/// What is the same for every record of a topic. A condition that needs what is absent here cannot
/// be evaluated.
#[derive(Clone, Default)]
pub struct Circumstances {
    topic: Option<Value>,
    of_actor: Vec<(&'static str, Value)>,
}

impl Circumstances {
    pub fn new(topic: Option<&str>, actor: Option<&Actor>, roles: &[&str], purpose: &str) -> Self {
        let workload = actor.map(|actor| {
            let mut facts = serde_json::json!(actor);
            facts["roles"] = roles.into();
            ("workload", to_cel(facts))
        });
        Self {
            topic: topic.map(Value::from),
            of_actor: workload
                .into_iter()
                .chain([("purpose", purpose.into())])
                .collect(),
        }
    }
}

pub(crate) struct Condition {
    pub text: String,
    expression: IdedExpr,
    probes: Plans,
    reads_headers: bool,
    pub paths: Vec<Vec<String>>,
}

impl Condition {
    pub fn new(text: &str) -> Result<Self, RuleError> {
        let refuse = |problem| RuleError::new("when", problem);
        let (mut expression, reads) = syntax::parse(text).map_err(refuse)?;
        equality::make_strict(&mut expression.expr);
        let probes = reads.paths.iter().map(|names| {
            let mut field = String::new();
            for name in names {
                push_escaped(name, &mut field);
                field.push('.');
            }
            CompiledRule::selecting(field + "**").map_err(|error| refuse(error.problem))
        });
        Ok(Self {
            text: text.into(),
            expression,
            probes: Plans::new(&probes.collect::<Result<Vec<_>, _>>()?, Direction::Produce),
            reads_headers: reads.headers,
            paths: reads.paths.into_iter().collect(),
        })
    }

    /// The values that it names, unless a consumer might see others.
    fn collect(
        &self,
        record: View,
        resources: &dyn Resources,
        (work, out): (&mut Work, &mut Rewritten),
    ) -> Result<Option<Json>, Need> {
        work.collected = Default::default();
        Stage {
            mode: Mode::Collect,
            plans: &self.probes,
            resources,
            record,
        }
        .run(work, out, &mut |_| {})?;
        let collected = std::mem::take(&mut work.collected);
        let is_sure =
            !collected.is_doubtful && record.value.is_some_and(|it| Envelope::parse(it).is_none());
        Ok(is_sure.then(|| {
            if collected.tree.is_null() {
                serde_json::json!({})
            } else {
                collected.tree
            }
        }))
    }

    /// None if it cannot be evaluated. `is_actor` is false for someone who looks at what another wrote.
    pub fn evaluate(
        &self,
        record: View,
        resources: &dyn Resources,
        is_actor: bool,
        (work, out): (&mut Work, &mut Rewritten),
    ) -> Result<Option<bool>, Need> {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        if equality::define(&mut context).is_none() {
            return Ok(None);
        }
        if !self.probes.is_empty
            && let Some(tree) = self.collect(record, resources, (work, out))?
        {
            context.add_variable_from_value("record", to_cel(tree));
        }
        if self.reads_headers {
            let values = record
                .headers
                .iter()
                .filter_map(|it| Some((it.name, it.value?)));
            let clear = values.filter(|(_, value)| Envelope::parse(value).is_none());
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            let headers: HashMap<_, _> = clear
                .map(|(name, value)| (text(name), text(value)))
                .collect();
            context.add_variable_from_value("headers", headers);
        }
        let Circumstances { topic, of_actor } = resources.circumstances();
        if let Some(topic) = topic {
            context.add_variable_from_value("topic", topic.clone());
        }
        for (name, value) in of_actor.iter().filter(|_| is_actor) {
            context.add_variable_from_value(*name, value.clone());
        }
        // An error's text may quote the record, so it goes no further.
        Ok(match context.resolve(&self.expression) {
            Ok(Value::Bool(holds)) => Some(holds),
            _ => None,
        })
    }
}

/// A condition by itself, to choose records with.
pub struct Filter(Condition);

impl Filter {
    pub fn new(text: &str) -> Result<Self, String> {
        Condition::new(text)
            .map(Self)
            .map_err(|error| error.problem)
    }

    /// None if it cannot be evaluated. `scratch` is only lent for its memory.
    pub fn test(
        &self,
        record: &Record,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        self.0.evaluate(
            record.into(),
            resources,
            true,
            (&mut scratch.work, &mut scratch.next),
        )
    }

    /// The values that it names, as a tree of the record. None if they cannot be told.
    pub fn values(
        &self,
        record: &Record,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<Json>, Need> {
        self.0.collect(
            record.into(),
            resources,
            (&mut scratch.work, &mut scratch.next),
        )
    }

    /// The paths below `record` that it reads. An empty one is the whole record.
    pub fn paths(&self) -> &[Vec<String>] {
        &self.0.paths
    }

    /// Comparisons of a top-level field with a constant that must all hold for it to be true.
    pub fn bounds(&self) -> Vec<Bound> {
        syntax::bounds(&self.0.expression.expr)
    }
}

/// `record.field` stands in one of `orderings` to `constant`.
pub struct Bound {
    pub field: String,
    pub orderings: &'static [std::cmp::Ordering],
    pub constant: Json,
}

fn to_cel(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Value::Int(int),
            (_, Some(large)) => Value::UInt(large),
            _ => number.as_f64().map_or(Value::Null, Value::Float),
        },
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(to_cel).collect::<Vec<_>>().into(),
        Json::Object(members) => members
            .into_iter()
            .map(|(name, it)| (name, to_cel(it)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}
