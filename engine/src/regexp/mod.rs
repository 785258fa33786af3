//! A user's regular expression, matched as the `regex` crate would, in a small part of the memory.
//!
//! That crate spells out Unicode's `\w` as an automaton over UTF-8 once for each repeat, at some
//! 50 KB a time. But an expression tells few kinds of character apart. So an `alphabet` picks one
//! character to represent each kind, and the expression is compiled for those alone. Most then fit
//! a `table`, which is built once and never grows. The others are run by the `general` matcher.

mod alphabet;
mod general;
mod table;

use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Dot, Hir, Look, Repetition};

use alphabet::Alphabet;
use general::General;
use table::Table;

pub(crate) const MAX_COMPILED_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RegexpError {
    #[error("{source_text:?} is not a valid regular expression: {cause}")]
    Syntax { source_text: String, cause: String },

    #[error(
        "the regular expression is too large, at over {} MiB compiled: use smaller repeat counts, or `+` or `*`",
        MAX_COMPILED_BYTES >> 20
    )]
    TooLarge,
}

pub(crate) struct Regexp(Compiled);

enum Compiled {
    Table(Box<Table>),
    General(Box<General>),
}

impl Regexp {
    /// Matches a text from its start to its end. It may name bytes that are not UTF-8.
    pub fn whole(source: &str) -> Result<Self, RegexpError> {
        Self::anchored(parse(ParserBuilder::new().utf8(false), source)?)
    }

    /// Matches a text that has a match anywhere in it.
    pub fn anywhere(source: &str) -> Result<Self, RegexpError> {
        let anything = Hir::repetition(Repetition {
            min: 0,
            max: None,
            greedy: false,
            sub: Box::new(Hir::dot(Dot::AnyChar)),
        });
        let wanted = parse(&ParserBuilder::new(), source)?;
        Self::anchored(Hir::concat(vec![anything.clone(), wanted, anything]))
    }

    fn anchored(hir: Hir) -> Result<Self, RegexpError> {
        let hir = Hir::concat(vec![Hir::look(Look::Start), hir, Hir::look(Look::End)]);
        let compiled = reduced(&hir).or_else(|| General::new(&hir, None).map(Compiled::General));
        compiled.map(Self).ok_or(RegexpError::TooLarge)
    }

    /// In bytes, without what it shares with others.
    pub fn size(&self) -> usize {
        match &self.0 {
            Compiled::Table(table) => table.size(),
            Compiled::General(general) => general.size(),
        }
    }

    /// Consumers show a replacement character for a stray byte, so one matches as that too.
    pub fn is_match(&self, text: &[u8]) -> bool {
        match &self.0 {
            Compiled::Table(table) => table.is_match(text),
            Compiled::General(general) => general.is_match(text),
        }
    }
}

/// None if it is too large, or can match a part of a character.
fn reduced(hir: &Hir) -> Option<Compiled> {
    let alphabet = Alphabet::of(hir)?;
    let smaller = alphabet.reduce(hir);
    let config = thompson::Config::new()
        .which_captures(WhichCaptures::None)
        .nfa_size_limit(Some(MAX_COMPILED_BYTES));
    let nfa = thompson::Compiler::new()
        .configure(config)
        .build_from_hir(&smaller)
        .ok()?;
    if let Some(table) = Table::new(&nfa, &alphabet) {
        return Some(Compiled::Table(table));
    }
    // Transliterating each text takes time, and with few runs it saves little.
    let as_written = alphabet.has_few_runs().then(|| General::new(hir, None));
    let general = (as_written.flatten()).or_else(|| General::new(&smaller, Some(alphabet)));
    general.map(Compiled::General)
}

fn parse(parser: &ParserBuilder, source: &str) -> Result<Hir, RegexpError> {
    parser.build().parse(source).map_err(|error| {
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default();
        RegexpError::Syntax {
            source_text: source.into(),
            cause: cause.trim_start_matches("error: ").into(),
        }
    })
}
