//! `when`: CEL over the few values of a record that it names, and over who is acting.

mod equality;
mod patterns;
mod syntax;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Env, IdedExpr, Value};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::crypto::Envelope;
use crate::record::{Header, Headers};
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
    /// A person has these two, and none of the others.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

/// What is the same for every record of a topic. A condition that needs what is absent here cannot
/// be evaluated.
#[derive(Clone, Default)]
pub struct ConditionContext {
    topic: Variable,
    workload: Variable,
    purpose: Variable,
}

impl ConditionContext {
    pub fn new(topic: Option<&str>, actor: Option<&Actor>, roles: &[&str], purpose: &str) -> Self {
        let workload = actor.map(|actor| {
            let mut facts = serde_json::json!(actor);
            facts["roles"] = roles.into();
            facts["user"] = actor.user.as_str().into();
            facts["groups"] = actor.groups.as_slice().into();
            facts
        });
        Self {
            topic: Variable::of(topic.map(Value::from)),
            workload: Variable::of_tree(workload),
            purpose: Variable::of(Some(purpose.into())),
        }
    }
}

/// A value in the form that CEL works on, or none if it is not known.
#[derive(Clone, Default)]
pub(crate) struct Variable(Option<Arc<dyn Val>>);

impl Variable {
    fn of(value: Option<Value>) -> Self {
        let converted = value.and_then(|it| Box::<dyn Val>::try_from(it).ok());
        Self(converted.map(Arc::from))
    }

    pub fn of_tree(tree: Option<Json>) -> Self {
        Self::of(tree.map(to_cel))
    }
}

/// Lends one evaluation its variables, so that none is copied.
struct Variables<'a> {
    record: &'a Variable,
    headers: Variable,
    facts: &'a ConditionContext,
    is_actor: bool,
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let variable = match name {
            "record" => self.record,
            "headers" => &self.headers,
            "topic" => &self.facts.topic,
            "workload" if self.is_actor => &self.facts.workload,
            "purpose" if self.is_actor => &self.facts.purpose,
            _ => return None,
        };
        Some(CowVal::Borrowed(variable.0.as_deref()?))
    }
}

pub(crate) struct Condition {
    pub text: String,
    expression: IdedExpr,
    functions: Context<'static, 'static>,
    reads_headers: bool,
    /// Those that it reads besides `record`.
    pub variables: Vec<String>,
    /// Below `record`. An empty one is all of it.
    pub paths: Vec<Vec<String>>,
}

impl Condition {
    pub fn new(text: &str) -> Result<Self, String> {
        let (mut expression, reads) = syntax::parse(text)?;
        equality::make_strict(&mut expression.expr);
        let mut functions = Context::with_env(ENVIRONMENT.clone());
        equality::define(&mut functions)
            .and_then(|()| Patterns::compile(&mut expression.expr).define(&mut functions))
            .ok_or("the CEL library refused a function of ours")?;
        Ok(Self {
            text: text.into(),
            functions,
            expression,
            reads_headers: reads.variables.contains("headers"),
            variables: reads.variables.into_iter().collect(),
            paths: reads.paths.into_iter().collect(),
        })
    }

    pub fn bounds(&self) -> Vec<Bound> {
        syntax::bounds(&self.expression.expr)
    }

    /// None if it cannot be evaluated. `is_actor` is false for someone who looks at what another wrote.
    pub fn evaluate(
        &self,
        record: &Variable,
        headers: Headers,
        facts: &ConditionContext,
        is_actor: bool,
    ) -> Option<bool> {
        self.evaluate_hiding(record, headers, &mut is_encrypted, facts, is_actor)
    }

    /// [`Self::evaluate`], where a header that `is_hidden` is there with no known value.
    pub fn evaluate_hiding(
        &self,
        record: &Variable,
        headers: Headers,
        is_hidden: &mut dyn FnMut(Header) -> bool,
        facts: &ConditionContext,
        is_actor: bool,
    ) -> Option<bool> {
        let headers = (self.reads_headers).then(|| by_name(headers, is_hidden).into());
        let variables = Variables {
            record,
            headers: Variable::of(headers),
            facts,
            is_actor,
        };
        let mut context = self.functions.new_inner_scope();
        context.set_variable_resolver(&variables);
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

pub(crate) fn is_encrypted(header: Header) -> bool {
    header.value.and_then(Envelope::parse).is_some()
}

/// A header that is repeated with another value has no known value either.
fn by_name(headers: Headers, is_hidden: &mut dyn FnMut(Header) -> bool) -> HashMap<String, Value> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut all = HashMap::new();
    for header in headers.iter() {
        let value = match header.value {
            None => Value::Null,
            Some(_) if is_hidden(header) => equality::unknown(),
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
