//! CEL calls `"200" == 200` false and `"200" != 200` true, so a field of an unexpected type would
//! switch a rule off, or have `purge` delete a record. Here such a comparison cannot be evaluated.
//! Nor can one of a null with anything but `null` itself, and a member that is null is not had.

use std::mem::discriminant;
use std::sync::Arc;

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::objects::{Key, Opaque};
use cel::{Context, ExecutionError, IdedExpr, Value};

use super::syntax::children_mut;

const OPERATORS: [(&str, &str); 3] = [("_==_", "equals"), ("_!=_", "differs"), ("@in", "isIn")];

#[derive(Debug, PartialEq, Eq)]
struct Unknown;

impl Opaque for Unknown {
    fn runtime_type_name(&self) -> &str {
        "unknown"
    }
}

/// A value that is there, and that no comparison or function can be evaluated on.
pub(super) fn unknown() -> Value {
    Value::Opaque(Arc::new(Unknown))
}

/// Replaces the operators by the functions that [`define`] adds.
pub(super) fn make_strict(expression: &mut Expr) {
    if let Expr::Select(select) = expression
        && select.test
    {
        let name = Expr::Literal(LiteralValue::String(select.field.clone().into()));
        let name = IdedExpr {
            id: select.operand.id,
            expr: name,
        };
        *expression = Expr::Call(CallExpr {
            func_name: "hasMember".into(),
            target: None,
            args: vec![IdedExpr::clone(&select.operand), name],
        });
    }
    let is_null = |it: &IdedExpr| it.expr == Expr::Literal(LiteralValue::Null);
    if let Expr::Call(call) = expression
        && let Some((_, strict)) = OPERATORS.iter().find(|it| it.0 == call.func_name)
        && !call.args.iter().any(is_null)
    {
        call.func_name = (*strict).into();
    }
    for child in children_mut(expression) {
        make_strict(&mut child.expr);
    }
}

pub(super) fn define(context: &mut Context) -> Option<()> {
    context
        .add_function("equals", |a: Value, b: Value| equals(&a, &b))
        .ok()?;
    context
        .add_function("differs", |a: Value, b: Value| equals(&a, &b).map(|it| !it))
        .ok()?;
    context.add_function("hasMember", has_member).ok()?;
    context.add_function("isIn", is_in).ok()
}

fn mismatch() -> ExecutionError {
    ExecutionError::function_error("==", "the types differ")
}

fn equals(left: &Value, right: &Value) -> Result<bool, ExecutionError> {
    let is_number = |it: &Value| matches!(it, Value::Int(_) | Value::UInt(_) | Value::Float(_));
    let is_known = !matches!(left, Value::Null | Value::Opaque(_));
    let are_alike = (discriminant(left) == discriminant(right) && is_known)
        || (is_number(left) && is_number(right));
    are_alike.then(|| left == right).ok_or_else(mismatch)
}

fn has_member(holder: Value, name: Value) -> Result<bool, ExecutionError> {
    match (holder, name) {
        (Value::Map(map), Value::String(name)) => {
            let member = map.map.get(&Key::String(name));
            Ok(member.is_some_and(|it| *it != Value::Null))
        }
        _ => Err(mismatch()),
    }
}

fn is_in(wanted: Value, container: Value) -> Result<bool, ExecutionError> {
    let answers: Vec<_> = match &container {
        // A null beside other items may be the condition's own, as in `x in [null, ""]`.
        Value::List(items) if wanted == Value::Null && items.contains(&wanted) => return Ok(true),
        Value::List(items) => {
            let present = items.iter().filter(|it| **it != Value::Null);
            present.map(|it| equals(&wanted, it)).collect()
        }
        Value::Map(map) => map
            .map
            .iter()
            .filter(|(_, member)| **member != Value::Null)
            .map(|(key, _)| equals(&wanted, &key.into()))
            .collect(),
        _ => return Err(mismatch()),
    };
    if answers.iter().any(|it| matches!(it, Ok(true))) {
        return Ok(true);
    }
    answers
        .into_iter()
        .find(Result::is_err)
        .unwrap_or(Ok(false))
}
