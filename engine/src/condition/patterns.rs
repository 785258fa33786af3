//! CEL compiles the pattern of `matches` for every record. Here a constant one is compiled once.

use std::sync::Arc;

use cel::common::ast::{Expr, LiteralValue};
use cel::{Context, IdedExpr};

use super::syntax::children_mut;
use crate::regexp::{MAX_COMPILED_BYTES, Regexp};

const FUNCTION: &str = "matchesCompiled";

pub(super) struct Patterns(Arc<[Regexp]>);

impl Patterns {
    /// Replaces calls of `matches` by the function that [`Self::define`] adds. One whose pattern is
    /// not constant, not valid or too large to keep is left to CEL.
    pub fn compile(expression: &mut Expr) -> Self {
        let mut compiled = Vec::new();
        replace_calls(expression, &mut compiled);
        Self(compiled.into())
    }

    pub fn define(&self, context: &mut Context) -> Option<()> {
        if self.0.is_empty() {
            return Some(());
        }
        let compiled = self.0.clone();
        let matches =
            move |text: Arc<String>, index: i64| compiled[index as usize].is_match(text.as_bytes());
        context.add_function(FUNCTION, matches).ok()
    }
}

fn replace_calls(expression: &mut Expr, compiled: &mut Vec<Regexp>) {
    if let Expr::Call(call) = expression
        && call.func_name == "matches"
        && call.target.iter().len() + call.args.len() == 2
        && let Some(IdedExpr { expr: pattern, .. }) = call.args.last_mut()
        && let Expr::Literal(LiteralValue::String(source)) = pattern
        && let Ok(regexp) = Regexp::anywhere(source.inner())
        && compiled.iter().map(Regexp::size).sum::<usize>() + regexp.size() <= MAX_COMPILED_BYTES
    {
        *pattern = Expr::Literal(LiteralValue::Int((compiled.len() as i64).into()));
        compiled.push(regexp);
        call.func_name = FUNCTION.into();
        call.args.splice(..0, call.target.take().map(|text| *text));
    }
    for child in children_mut(expression) {
        replace_calls(&mut child.expr, compiled);
    }
}
