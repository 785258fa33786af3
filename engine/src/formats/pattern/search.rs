//! Matches by following the set of places that each part of an expression can end at.

use std::cmp::Ordering;

use foldhash::HashSet;
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use super::dialect::Lookaround;

const BASE_STEPS: usize = 100_000;
const STEPS_PER_BYTE: usize = 256;

/// Offsets into the text, in order.
type Places = Vec<usize>;

pub(super) fn is_match(hir: &Hir, text: &str) -> Option<bool> {
    let steps = BASE_STEPS + STEPS_PER_BYTE * text.len();
    let mut search = Search { text, steps };
    Some(!search.ends(hir, search.everywhere())?.is_empty())
}

pub(super) fn contains(class: &Class, character: char) -> bool {
    match class {
        Class::Unicode(class) => {
            let found = class.ranges().binary_search_by(|range| {
                match (range.start()..=range.end()).contains(&character) {
                    true => Ordering::Equal,
                    false => range.start().cmp(&character),
                }
            });
            found.is_ok()
        }
        Class::Bytes(class) => class
            .iter()
            .any(|range| (char::from(range.start())..=range.end().into()).contains(&character)),
    }
}

struct Search<'a> {
    text: &'a str,
    steps: usize,
}

impl Search<'_> {
    fn everywhere(&self) -> Places {
        let starts = self.text.char_indices().map(|(at, _)| at);
        starts.chain([self.text.len()]).collect()
    }

    /// None when the steps have run out.
    fn ends(&mut self, hir: &Hir, mut places: Places) -> Option<Places> {
        if places.is_empty() {
            return Some(places);
        }
        self.steps = self.steps.checked_sub(places.len())?;
        let text = self.text;
        match hir.kind() {
            HirKind::Empty => {}
            HirKind::Literal(literal) => places.retain_mut(|at| {
                let is_next = text.as_bytes()[*at..].starts_with(&literal.0);
                *at += literal.0.len();
                is_next
            }),
            HirKind::Class(class) => places.retain_mut(|at| {
                let next = text.get(*at..).and_then(|rest| rest.chars().next());
                *at += next.map_or(0, char::len_utf8);
                next.is_some_and(|next| contains(class, next))
            }),
            HirKind::Look(look) => places.retain(|&at| holds(*look, text.as_bytes(), at)),
            HirKind::Repetition(repetition) => return self.repeat(repetition, places),
            HirKind::Capture(group) => {
                return match Lookaround::of(group) {
                    Some(lookaround) => self.look_around(&lookaround, &group.sub, places),
                    None => self.ends(&group.sub, places),
                };
            }
            HirKind::Concat(parts) => {
                return parts
                    .iter()
                    .try_fold(places, |at, part| self.ends(part, at));
            }
            HirKind::Alternation(options) => {
                let starts = std::mem::take(&mut places);
                for option in options {
                    places.extend(self.ends(option, starts.clone())?);
                }
                places.sort_unstable();
                places.dedup();
            }
        }
        Some(places)
    }

    fn repeat(&mut self, repetition: &Repetition, mut places: Places) -> Option<Places> {
        let (mut reached, mut count) = (HashSet::default(), 0);
        while !places.is_empty() {
            if count >= repetition.min {
                places.retain(|&at| reached.insert(at));
            }
            if Some(count) == repetition.max {
                break;
            }
            places = self.ends(&repetition.sub, places)?;
            count = count.checked_add(1)?;
        }
        places.clear();
        places.extend(reached);
        places.sort_unstable();
        Some(places)
    }

    fn look_around(&mut self, around: &Lookaround, hir: &Hir, places: Places) -> Option<Places> {
        let behind = match around.is_ahead {
            true => Vec::new(),
            false => self.ends(hir, self.everywhere())?,
        };
        let mut kept = Vec::new();
        for at in places {
            let is_found = match around.is_ahead {
                true => !self.ends(hir, vec![at])?.is_empty(),
                false => behind.binary_search(&at).is_ok(),
            };
            kept.extend((is_found != around.is_negated).then_some(at));
        }
        Some(kept)
    }
}

fn holds(look: Look, text: &[u8], at: usize) -> bool {
    let (before, after) = (text[..at].last(), text.get(at));
    let is_word =
        |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_');
    match look {
        Look::Start => before.is_none(),
        Look::End => after.is_none(),
        Look::StartLF | Look::StartCRLF => before.is_none_or(|&byte| byte == b'\n'),
        Look::EndLF | Look::EndCRLF => after.is_none_or(|&byte| byte == b'\n'),
        Look::WordAsciiNegate | Look::WordUnicodeNegate => is_word(before) == is_word(after),
        _ => is_word(before) != is_word(after),
    }
}
