//! Where in a record a walker is: a list linked through the call stack.

use std::io::Write;

use serde_json::Value as Json;

use super::collect::MAX_COLLECTED;
use super::{Stop, Walked};
use crate::detect::is_proper_name;
use crate::plan::State;
use crate::rules::{Path, Segment, push_escaped};

/// Records, arrays and maps within each other.
const MAX_DEPTH: usize = 512;
pub(super) const TOO_DEEP: &str = "it nests over 512 deep";
const MAX_PRINTED_NAMES: usize = 32;
const MAX_PRINTED_NAME: usize = 64;
const MAX_POINTER_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    /// Entering a record of this name.
    Record(&'a str),
    /// A name that a schema declares.
    Field(&'a [u8]),
    MapKey(&'a [u8]),
    /// A name that may be a field's or may be data.
    FreeKey(&'a [u8]),
    HeaderName(&'a [u8]),
    Index(usize),
    /// From a string into the JSON that it holds.
    Embedded,
    Root,
}

#[derive(Clone, Copy)]
pub(crate) struct Place<'a, 'plan> {
    parent: Option<&'a Place<'a, 'plan>>,
    step: Step<'a>,
    pub state: &'plan State,
    /// The last name on the path, which an envelope is bound to.
    pub name: &'a [u8],
    /// The outermost record's name.
    pub record: Option<&'a str>,
    pub depth: usize,
}

impl<'a, 'plan> Place<'a, 'plan> {
    pub fn root(state: &'plan State) -> Self {
        Self {
            parent: None,
            step: Step::Root,
            state,
            name: b"",
            record: None,
            depth: 0,
        }
    }

    #[inline]
    pub fn child(&'a self, step: Step<'a>, state: &'plan State) -> Self {
        let mut child = Self {
            parent: Some(self),
            step,
            state,
            ..*self
        };
        match step {
            Step::Record(name) if self.depth == 0 => child.record = Some(name),
            Step::Record(_) => {}
            Step::Field(name) | Step::MapKey(name) | Step::FreeKey(name) => {
                (child.name, child.depth) = (name, self.depth + 1);
            }
            Step::HeaderName(name) => child.name = name,
            _ => child.depth += 1,
        }
        child
    }

    /// Walkers call this on entering a container.
    #[inline]
    pub fn check_depth(depth: usize) -> Walked {
        if depth < MAX_DEPTH {
            Ok(())
        } else {
            Err(Stop::Malformed(TOO_DEEP))
        }
    }

    fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |place| place.parent)
    }

    pub fn embeddings(&self) -> usize {
        self.ancestry()
            .filter(|place| matches!(place.step, Step::Embedded))
            .count()
    }

    /// The node for this place in a tree of the record, made if need be. None if the tree already
    /// has something of another shape there.
    pub fn node<'t>(&self, root: &'t mut Json) -> Option<&'t mut Json> {
        let parent = match self.parent {
            Some(parent) => parent.node(root)?,
            None => root,
        };
        match self.step {
            Step::Field(name) | Step::MapKey(name) | Step::FreeKey(name) => {
                if parent.is_null() {
                    *parent = Json::Object(Default::default());
                }
                Some(
                    parent
                        .as_object_mut()?
                        .entry(String::from_utf8_lossy(name))
                        .or_insert(Json::Null),
                )
            }
            Step::Index(index) if index < MAX_COLLECTED => {
                if parent.is_null() {
                    *parent = Json::Array(Vec::new());
                }
                let items = parent.as_array_mut()?;
                items.resize(items.len().max(index + 1), Json::Null);
                items.get_mut(index)
            }
            Step::Index(_) => None,
            _ => Some(parent),
        }
    }

    /// Writes a dotted path that shows no data, relative to the rule's record if it names one.
    pub fn print(&self, rule: Option<&Path>, value: &[u8], out: &mut String) {
        let anchor = rule.and_then(|path| path.record.as_deref());
        let inside =
            |place: &&Self| !matches!(place.step, Step::Record(name) if Some(name) == anchor);
        let steps = self.ancestry().take_while(inside).map(|place| &place.step);
        let mut named = steps.filter(|step| {
            !matches!(
                step,
                Step::Record(_) | Step::Index(_) | Step::Embedded | Step::Root
            )
        });
        let names: [_; MAX_PRINTED_NAMES] = std::array::from_fn(|_| named.next());
        out.clear();
        if named.next().is_some() {
            out.push_str("**");
        }
        // A rule that says `*` tells us that names vary there, and so are data.
        let guesses = !rule.is_some_and(|path| path.segments.contains(&Segment::AnyName));
        for step in names.into_iter().rev().flatten() {
            let shown = match *step {
                Step::Field(name) => Some(name),
                Step::MapKey(name) | Step::FreeKey(name)
                    if rule.is_some_and(|r| r.spells(name)) =>
                {
                    Some(name)
                }
                Step::FreeKey(name) if guesses && name != value => Some(name).filter(is_identifier),
                Step::HeaderName(name) => Some(name).filter(|name| {
                    name.len() <= MAX_PRINTED_NAME
                        && name
                            .split(|&byte| byte == b'.')
                            .all(|word| is_identifier(&word))
                }),
                _ => None,
            };
            if !out.is_empty() {
                out.push('.');
            }
            match shown.and_then(|name| str::from_utf8(name).ok()) {
                Some(name) if matches!(step, Step::HeaderName(_)) => out.push_str(name),
                Some(name) if !name.is_empty() => push_escaped(name, out),
                _ => out.push('*'),
            }
        }
    }

    /// Appends the exact place as an RFC 6901 pointer, unless that is unreasonably long.
    pub fn pointer(&self, out: &mut Vec<u8>) -> Option<()> {
        if let Some(parent) = self.parent {
            parent.pointer(out)?;
        }
        match self.step {
            Step::Field(name) | Step::MapKey(name) | Step::FreeKey(name) => {
                out.push(b'/');
                for &byte in name.iter().take(MAX_POINTER_BYTES) {
                    match byte {
                        b'~' => out.extend_from_slice(b"~0"),
                        b'/' => out.extend_from_slice(b"~1"),
                        _ => out.push(byte),
                    }
                }
            }
            Step::Index(index) => write!(out, "/{index}").ok()?,
            _ => {}
        }
        (out.len() <= MAX_POINTER_BYTES).then_some(())
    }
}

/// Whether a key looks like a programmer's word rather than an address, a number, an ID or a name.
fn is_identifier(name: &&[u8]) -> bool {
    let word = name
        .strip_prefix(b"@")
        .or(name.strip_prefix(b"$"))
        .unwrap_or(name);
    name.len() <= MAX_PRINTED_NAME
        && word
            .first()
            .is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')
        && word
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
        && word.iter().filter(|byte| byte.is_ascii_digit()).count() <= 3
        && !(word[0].is_ascii_uppercase() && is_proper_name(word))
}
