//! Parses a condition, finds what it reads, and refuses what could not work or could run for long.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue};
use cel::parser::Parser;

use super::Bound;

const MAX_BYTES: usize = 1024;
const MAX_NESTING: u16 = 24;
const PARSER_STACK: usize = 64 << 20;
const VARIABLES: [&str; 5] = ["record", "headers", "topic", "workload", "purpose"];
const WORKLOAD: [&str; 7] = [
    "user",
    "groups",
    "namespace",
    "serviceAccount",
    "labels",
    "namespaceLabels",
    "roles",
];
const FUNCTIONS: [&str; 9] = [
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "int",
    "uint",
    "double",
    "string",
];

#[derive(Default)]
pub(super) struct Reads {
    /// Below `record`. An empty path is all of it.
    pub paths: BTreeSet<Vec<String>>,
    /// The others.
    pub variables: BTreeSet<String>,
}

pub(super) fn parse(text: &str) -> Result<(IdedExpr, Reads), String> {
    if text.len() > MAX_BYTES {
        return Err(format!(
            "it is longer than {MAX_BYTES} bytes: split it between rules"
        ));
    }
    // The parser recurses in large frames, and a tenant's text must not overflow the operator's stack.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK);
        let parsing = thread.spawn_scoped(scope, || parse_here(text)).ok();
        parsing
            .and_then(|it| it.join().ok())
            .unwrap_or_else(|| Err("the CEL parser failed on it".into()))
    })
}

fn parse_here(text: &str) -> Result<(IdedExpr, Reads), String> {
    let parsed = Parser::new().max_recursion_depth(MAX_NESTING).parse(text);
    let expression = parsed.map_err(|errors| {
        let first = errors.errors.first();
        format!(
            "it is not valid CEL: {}",
            first.map_or("", |error| &error.msg)
        )
    })?;
    let mut reads = Reads::default();
    reads.visit(&expression.expr, &[], 0)?;
    Ok((expression, reads))
}

/// `a.b["c"]` as its names.
fn chain(expression: &Expr) -> Option<Vec<String>> {
    let (operand, name) = match expression {
        Expr::Ident(name) => return Some(vec![name.clone()]),
        Expr::Select(select) => (&select.operand.expr, select.field.as_str()),
        Expr::Call(call) if call.func_name == "_[_]" => match &call.args[..] {
            [
                operand,
                IdedExpr {
                    expr: Expr::Literal(LiteralValue::String(name)),
                    ..
                },
            ] => (&operand.expr, name.inner()),
            _ => return None,
        },
        _ => return None,
    };
    Some([chain(operand)?, vec![name.into()]].concat())
}

/// The parts that the condition's author wrote.
pub(super) fn children_mut(expression: &mut Expr) -> Vec<&mut IdedExpr> {
    match expression {
        Expr::Call(call) => {
            let target = call.target.as_deref_mut();
            target.into_iter().chain(&mut call.args).collect()
        }
        Expr::Comprehension(each) => vec![&mut each.loop_step, &mut each.iter_range],
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => map
            .entries
            .iter_mut()
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        _ => Vec::new(),
    }
}

pub(super) fn bounds(expression: &Expr) -> Vec<Bound> {
    let Expr::Call(call) = expression else {
        return Vec::new();
    };
    let [left, right] = &call.args[..] else {
        return Vec::new();
    };
    let orderings: &[Ordering] = match call.func_name.as_str() {
        "_&&_" => {
            return bounds(&left.expr)
                .into_iter()
                .chain(bounds(&right.expr))
                .collect();
        }
        "equals" => &[Equal],
        "_<_" => &[Less],
        "_<=_" => &[Less, Equal],
        "_>_" => &[Greater],
        "_>=_" => &[Greater, Equal],
        _ => return Vec::new(),
    };
    let constant = match &right.expr {
        Expr::Literal(LiteralValue::String(text)) => text.inner().into(),
        Expr::Literal(LiteralValue::Int(number)) => (*number.inner()).into(),
        _ => return Vec::new(),
    };
    match chain(&left.expr).as_deref() {
        Some([variable, field]) if variable == "record" => vec![Bound {
            field: field.clone(),
            orderings,
            constant,
        }],
        _ => Vec::new(),
    }
}

impl Reads {
    /// `bound` holds the variables of the macro that it is inside.
    fn visit(&mut self, expression: &Expr, bound: &[&str], depth: usize) -> Result<(), String> {
        let names = chain(expression);
        if depth + names.as_ref().map_or(0, Vec::len) > MAX_NESTING.into() {
            return Err(format!(
                "it nests over {MAX_NESTING} deep: split it between rules"
            ));
        }
        if let Some([variable, names @ ..]) = names.as_deref() {
            return if bound.contains(&variable.as_str()) {
                Ok(())
            } else {
                self.note(variable, names)
            };
        }
        let children: Vec<&IdedExpr> = match expression {
            Expr::Call(call) => {
                let name = call.func_name.as_str();
                if name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(&name) {
                    return Err(format!(
                        "there is no function {name}: use one of {}",
                        FUNCTIONS.join(", ")
                    ));
                }
                call.target
                    .as_deref()
                    .into_iter()
                    .chain(&call.args)
                    .collect()
            }
            // CEL has no limit on cost, so these keep it linear in the record.
            Expr::Comprehension(each) => {
                if !bound.is_empty() || matches!(each.accu_init.expr, Expr::List(_)) {
                    return Err(
                        "use `all` or `exists`, not one inside another, and no `map` or `filter`"
                            .into(),
                    );
                }
                self.visit(
                    &each.loop_step.expr,
                    &[&each.iter_var, &each.accu_var],
                    depth + 1,
                )?;
                vec![&each.iter_range]
            }
            Expr::Select(select) => vec![&select.operand],
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => map
                .entries
                .iter()
                .flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                })
                .collect(),
            Expr::Struct(_) => return Err("it names a message type: compare fields instead".into()),
            _ => Vec::new(),
        };
        children
            .iter()
            .try_for_each(|child| self.visit(&child.expr, bound, depth + 1))
    }

    fn note(&mut self, variable: &str, names: &[String]) -> Result<(), String> {
        match (variable, names) {
            ("record", _) => drop(self.paths.insert(names.to_vec())),
            ("workload", [name, ..]) if !WORKLOAD.contains(&name.as_str()) => {
                return Err(format!(
                    "`workload` has no {name}: use one of {}",
                    WORKLOAD.join(", ")
                ));
            }
            _ if VARIABLES.contains(&variable) => drop(self.variables.insert(variable.into())),
            _ => {
                return Err(format!(
                    "{variable} is not known: write record.{variable} for a field, quote a text, or use one of {}",
                    VARIABLES.join(", ")
                ));
            }
        }
        Ok(())
    }
}
