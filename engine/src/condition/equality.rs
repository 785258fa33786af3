//! CEL calls `"200" == 200` false and `"200" != 200` true, so a field of an unexpected type would
//! switch a rule off, or have `purge` delete a record. Here such a comparison cannot be evaluated.

use std::mem::discriminant;

use cel::common::ast::Expr;
use cel::{Context, ExecutionError, Value};

const OPERATORS: [(&str, &str); 3] = [("_==_", "equals"), ("_!=_", "differs"), ("@in", "isIn")];

/// Replaces the operators by the functions that [`define`] adds.
pub(super) fn make_strict(expression: &mut Expr) {
    let children: Vec<_> = match expression {
        Expr::Call(call) => {
            if let Some((_, strict)) = OPERATORS.iter().find(|it| it.0 == call.func_name) {
                call.func_name = (*strict).into();
            }
            call.target
                .as_deref_mut()
                .into_iter()
                .chain(&mut call.args)
                .collect()
        }
        Expr::Comprehension(each) => vec![&mut each.loop_step, &mut each.iter_range],
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        _ => Vec::new(),
    };
    children
        .into_iter()
        .for_each(|child| make_strict(&mut child.expr));
}

pub(super) fn define(context: &mut Context) -> Option<()> {
    context
        .add_function("equals", |a: Value, b: Value| equals(&a, &b))
        .ok()?;
    context
        .add_function("differs", |a: Value, b: Value| equals(&a, &b).map(|it| !it))
        .ok()?;
    context.add_function("isIn", is_in).ok()
}

fn mismatch() -> ExecutionError {
    ExecutionError::function_error("==", "the types differ")
}

fn equals(left: &Value, right: &Value) -> Result<bool, ExecutionError> {
    let is_number = |it: &Value| matches!(it, Value::Int(_) | Value::UInt(_) | Value::Float(_));
    let are_alike = discriminant(left) == discriminant(right)
        || (is_number(left) && is_number(right))
        || [left, right].contains(&&Value::Null);
    are_alike.then(|| left == right).ok_or_else(mismatch)
}

fn is_in(wanted: Value, container: Value) -> Result<bool, ExecutionError> {
    let answers: Vec<_> = match &container {
        Value::List(items) => items.iter().map(|it| equals(&wanted, it)).collect(),
        Value::Map(map) => map
            .map
            .keys()
            .map(|it| equals(&wanted, &it.into()))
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
