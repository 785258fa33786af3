//! A JSON Schema's `pattern`: whether a text matches it, and texts that do.
//!
//! These are ECMA-262 expressions, and common ones look ahead (`^(?!000)\d{3}`), which the `regex`
//! crate cannot do. So only its parser is used.

mod dialect;
mod example;
mod search;

use std::sync::OnceLock;

use regex_syntax::hir::Hir;

pub(super) use example::MAX_LENGTH;

const MAX_SOURCE_BYTES: usize = 4096;
const MAX_NESTING: u32 = 64;

pub(super) struct Pattern {
    source: Box<str>,
    /// Parsed on first use: most patterns are of fields that no rule changes.
    parsed: OnceLock<Option<Hir>>,
}

impl Pattern {
    pub fn new(source: &str) -> Self {
        Self {
            source: source.into(),
            parsed: OnceLock::new(),
        }
    }

    /// None if there is no telling: it has a backreference, is malformed or takes too long.
    pub fn matches(&self, text: &str) -> Option<bool> {
        search::is_match(self.hir()?, text)
    }

    /// A text that is likely to match, of at least `length` characters if the pattern can stretch.
    /// Each attempt gives another, the plainest first.
    pub fn example(&self, length: usize, attempt: usize) -> Option<String> {
        example::write(self.hir()?, length, attempt)
    }

    fn hir(&self) -> Option<&Hir> {
        let parse = || {
            let source = Some(&self.source).filter(|source| source.len() <= MAX_SOURCE_BYTES)?;
            let mut parser = regex_syntax::ParserBuilder::new()
                .nest_limit(MAX_NESTING)
                .build();
            parser.parse(&dialect::translate(source)?).ok()
        };
        self.parsed.get_or_init(parse).as_ref()
    }
}
