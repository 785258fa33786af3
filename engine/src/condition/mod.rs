//! `when`: CEL over the few values of a record that it names, and over who is acting.

mod equality;
mod patterns;
mod syntax;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, IdedExpr, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::crypto::Envelope;
use crate::record::Headers;
use patterns::Patterns;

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
pub struct ConditionContext {
    topic: Option<Value>,
    of_actor: Vec<(&'static str, Value)>,
}

impl ConditionContext {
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
    patterns: Patterns,
    reads_headers: bool,
    /// Below `record`. An empty one is all of it.
    pub paths: Vec<Vec<String>>,
}

impl Condition {
    pub fn new(text: &str) -> Result<Self, String> {
        let (mut expression, reads) = syntax::parse(text)?;
        equality::make_strict(&mut expression.expr);
        Ok(Self {
            text: text.into(),
            patterns: Patterns::compile(&mut expression.expr),
            expression,
            reads_headers: reads.headers,
            paths: reads.paths.into_iter().collect(),
        })
    }

    pub fn bounds(&self) -> Vec<Bound> {
        syntax::bounds(&self.expression.expr)
    }

    /// None if it cannot be evaluated. `is_actor` is false for someone who looks at what another wrote.
    pub fn evaluate(
        &self,
        record: Option<Json>,
        headers: Headers,
        facts: &ConditionContext,
        is_actor: bool,
    ) -> Option<bool> {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        equality::define(&mut context)?;
        self.patterns.define(&mut context)?;
        if let Some(tree) = record {
            context.add_variable_from_value("record", to_cel(tree));
        }
        if self.reads_headers {
            context.add_variable_from_value("headers", by_name(headers));
        }
        let ConditionContext { topic, of_actor } = facts;
        if let Some(topic) = topic {
            context.add_variable_from_value("topic", topic.clone());
        }
        for (name, value) in of_actor.iter().filter(|_| is_actor) {
            context.add_variable_from_value(*name, value.clone());
        }
        // An error's text may quote the record, so it goes no further.
        match context.resolve(&self.expression) {
            Ok(Value::Bool(holds)) => Some(holds),
            _ => None,
        }
    }
}

/// `record.field` stands in one of `orderings` to `constant`.
pub struct Bound {
    pub field: String,
    pub orderings: &'static [std::cmp::Ordering],
    pub constant: Json,
}

/// A header is there with no known value if it is encrypted, or is repeated with another value.
fn by_name(headers: Headers) -> HashMap<String, Value> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut all = HashMap::new();
    for header in headers.iter() {
        let value = match header.value {
            None => Value::Null,
            Some(bytes) if Envelope::parse(bytes).is_some() => equality::unknown(),
            Some(bytes) => text(bytes).into(),
        };
        let known = all.entry(text(header.name)).or_insert(value.clone());
        if *known != value {
            *known = equality::unknown();
        }
    }
    all.retain(|_, value| *value != Value::Null);
    all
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
