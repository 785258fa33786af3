//! Where in a record a walker is: a list linked through the call stack.

use std::io::Write;

use super::{WalkError, WalkResult};

/// Records, arrays and maps within each other.
const MAX_DEPTH: usize = 512;
/// The stack that a thread needs to run the engine on the deepest record, even unoptimised. A main
/// thread has this much, and a spawned one by default does not.
pub const STACK_SIZE: usize = 8 << 20;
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
    /// Into a wrapper's member of this name, which paths need not mention.
    Unwrapped(&'a [u8]),
    /// Into a field of one of Protobuf's own types. Only a header's pointer mentions it.
    Implied(&'a [u8]),
    Root,
}

/// `S` is what the visitor's [`Tracker`](super::Tracker) knows of the path.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a, S> {
    pub parent: Option<&'a Place<'a, S>>,
    pub step: Step<'a>,
    pub state: S,
    /// The last name on the path, which an envelope is bound to.
    pub name: &'a [u8],
    /// What a visitor has put in the place of that name.
    pub new_name: Option<&'a [u8]>,
    /// The outermost record's name.
    pub record: Option<&'a str>,
    pub depth: usize,
}

/// Walkers call this on entering a container.
#[inline]
pub(crate) fn check_depth(depth: usize) -> WalkResult {
    if depth < MAX_DEPTH {
        Ok(())
    } else {
        Err(WalkError::TooDeep)
    }
}

impl<'a, S: Copy> Place<'a, S> {
    pub fn root(state: S) -> Self {
        Self {
            parent: None,
            step: Step::Root,
            state,
            name: b"",
            new_name: None,
            record: None,
            depth: 0,
        }
    }

    #[inline]
    pub fn child(&'a self, step: Step<'a>, state: S) -> Self {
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
                (child.name, child.new_name, child.depth) = (name, None, self.depth + 1);
            }
            Step::HeaderName(name) | Step::Unwrapped(name) => child.name = name,
            _ => child.depth += 1,
        }
        child
    }

    /// Takes what [`Visitor::key`](super::Visitor::key) has left.
    pub fn renamed(self, new_name: &'a [u8]) -> Self {
        Self {
            new_name: Some(new_name).filter(|it| !it.is_empty()),
            ..self
        }
    }

    /// This place, then those around it.
    pub fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |place| place.parent)
    }

    pub fn embeddings(&self) -> usize {
        self.ancestry()
            .filter(|place| matches!(place.step, Step::Embedded))
            .count()
    }

    /// Appends the exact place as an RFC 6901 pointer, unless that is unreasonably long. With
    /// `renamed` it is the place in the rewritten record.
    pub fn pointer(&self, renamed: bool, out: &mut Vec<u8>) -> Option<()> {
        if let Some(parent) = self.parent {
            parent.pointer(renamed, out)?;
        }
        match self.step {
            Step::Field(name) | Step::MapKey(name) | Step::FreeKey(name) => {
                let name = self.new_name.filter(|_| renamed).unwrap_or(name);
                out.push(b'/');
                for &byte in name.iter().take(MAX_POINTER_BYTES) {
                    match byte {
                        b'~' => out.extend_from_slice(b"~0"),
                        b'/' => out.extend_from_slice(b"~1"),
                        _ => out.push(byte),
                    }
                }
            }
            Step::Implied(name) => out.extend(b"/".iter().chain(name)),
            Step::Index(index) => write!(out, "/{index}").ok()?,
            _ => {}
        }
        (out.len() <= MAX_POINTER_BYTES).then_some(())
    }
}
