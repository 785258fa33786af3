//! Changes to a record's headers, including those that carry `inHeader` envelopes.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashSet;

use crate::condition::is_encrypted;
use crate::crypto::Envelope;
use crate::framing;
use crate::record::{Header, HeaderList, Headers};
use crate::walk::{Kind, Place, Step, Target, Value, Visitor, WalkResult};

/// Followed by a JSON pointer to the value's place.
pub(super) const PREFIX: &[u8] = b"topicveil:";

pub(super) fn owns(header: Header) -> bool {
    header.name.starts_with(PREFIX) && is_encrypted(header)
}

enum Change {
    Replace {
        index: usize,
        name: Range<usize>,
        value: Option<Range<usize>>,
    },
    /// Removes this header and the earlier carriers of the same name.
    RemoveCarriers { last: usize },
    /// Removes these of `HeaderEdits::carriers`.
    RemoveRun(Range<usize>),
    Add {
        name: Range<usize>,
        value: Range<usize>,
        spells_data: bool,
    },
}

#[derive(Clone)]
enum HeaderOutcome {
    Kept,
    Replaced(Range<usize>, Option<Range<usize>>),
    Removed,
}

#[derive(Default)]
pub(super) struct HeaderEdits {
    /// The indexes of the headers that carry values, by name and then position.
    carriers: Vec<usize>,
    /// Some carrier's value has left a pseudonym, and not a zero.
    pub has_stand_ins: bool,
    changes: Vec<Change>,
    bytes: Vec<u8>,
    fates: Vec<HeaderOutcome>,
    /// Hashes of the names given to values inside arrays.
    elements: HashSet<u64>,
}

impl HeaderEdits {
    #[inline]
    pub fn start(&mut self, headers: Headers) {
        self.changes.clear();
        self.bytes.clear();
        self.carriers.clear();
        self.elements.clear();
        self.has_stand_ins = false;
        if headers.iter().next().is_some() {
            self.find_carriers(headers);
        }
    }

    fn find_carriers(&mut self, headers: Headers) {
        let carriers = headers
            .iter()
            .enumerate()
            .filter(|&(_, header)| owns(header));
        self.carriers.extend(carriers.map(|(index, _)| index));
        self.carriers
            .sort_unstable_by_key(|&index| (headers.get(index).name, index));
        let carried = |&index: &usize| Envelope::parse(headers.get(index).value?);
        self.has_stand_ins = (self.carriers.iter().filter_map(carried)).any(|it| it.has_stand_in());
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    pub fn truncate(&mut self, length: usize) {
        self.changes.truncate(length);
    }

    #[inline]
    pub fn carries_any(&self) -> bool {
        !self.carriers.is_empty()
    }

    pub fn carriers(&self, headers: Headers, name: &[u8]) -> &[usize] {
        named(&self.carriers, headers, name)
    }

    pub fn replace(&mut self, index: usize, header: Header) {
        let (name, value) = (self.keep(header.name), header.value.map(|it| self.keep(it)));
        self.changes.push(Change::Replace { index, name, value });
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn remove_carriers(&mut self, last: usize) {
        self.changes.push(Change::RemoveCarriers { last });
    }

    /// Removes the carriers whose names start so.
    pub fn remove_carriers_from(&mut self, headers: Headers, prefix: &[u8]) {
        let name = |index: usize| headers.get(index).name;
        let start = self.carriers.partition_point(|&it| name(it) < prefix);
        let count = self.carriers[start..].partition_point(|&it| name(it).starts_with(prefix));
        if count > 0 {
            self.changes.push(Change::RemoveRun(start..start + count));
        }
    }

    /// Adds a carrier, in place of any that an earlier hop left for the same place.
    pub fn carry(&mut self, headers: Headers, name: &[u8], envelope: &[u8], spells_data: bool) {
        if let Some(&stale) = self.carriers(headers, name).last() {
            self.remove_carriers(stale);
        }
        let (name, value) = (self.keep(name), self.keep(envelope));
        self.changes.push(Change::Add {
            name,
            value,
            spells_data,
        });
    }

    /// The envelopes that have been added since there were so many changes.
    #[inline]
    pub fn carried_since(&self, length: usize) -> impl Iterator<Item = &[u8]> {
        self.changes.iter().skip(length).filter_map(|it| match it {
            Change::Add { value, .. } => Some(&self.bytes[value.clone()]),
            _ => None,
        })
    }

    /// False if this record has had that name for a value in an array already.
    pub fn claim_element(&mut self, name: &[u8]) -> bool {
        self.elements.insert(self.elements.hasher().hash_one(name))
    }

    /// Whether the name of an added carrier has a key in it that may be data.
    pub fn spells_data(&self) -> bool {
        let mut changes = self.changes.iter();
        changes.any(|it| {
            matches!(
                it,
                Change::Add {
                    spells_data: true,
                    ..
                }
            )
        })
    }

    #[inline]
    pub fn finish(&mut self, headers: Headers, out: &mut HeaderList) {
        if !self.changes.is_empty() {
            self.write(headers, out);
        }
    }

    fn write(&mut self, headers: Headers, out: &mut HeaderList) {
        self.fates.clear();
        self.fates
            .extend(headers.iter().map(|_| HeaderOutcome::Kept));
        let mut runs = HashSet::default();
        for change in &self.changes {
            match change {
                // Protobuf sends an array an element at a time, and each asks for the same run.
                Change::RemoveRun(run) if runs.insert(run) => {
                    for &index in &self.carriers[run.clone()] {
                        self.fates[index] = HeaderOutcome::Removed;
                    }
                }
                Change::Replace { index, name, value } => {
                    self.fates[*index] = HeaderOutcome::Replaced(name.clone(), value.clone())
                }
                Change::RemoveCarriers { last }
                    if matches!(self.fates[*last], HeaderOutcome::Kept) =>
                {
                    for &index in named(&self.carriers, headers, headers.get(*last).name) {
                        self.fates[index] = HeaderOutcome::Removed;
                    }
                }
                _ => {}
            }
        }
        let bytes = |range: &Range<usize>| &self.bytes[range.clone()];
        out.start();
        for (header, outcome) in headers.iter().zip(&self.fates) {
            match outcome {
                HeaderOutcome::Kept => out.push(header),
                HeaderOutcome::Replaced(name, value) => out.push(Header {
                    name: bytes(name),
                    value: value.as_ref().map(bytes),
                }),
                HeaderOutcome::Removed => {}
            }
        }
        for change in &self.changes {
            if let Change::Add { name, value, .. } = change {
                out.push(Header {
                    name: bytes(name),
                    value: Some(bytes(value)),
                });
            }
        }
    }
}

fn named<'a>(carriers: &'a [usize], headers: Headers, name: &[u8]) -> &'a [usize] {
    let start = carriers.partition_point(|&index| headers.get(index).name < name);
    let end = carriers.partition_point(|&index| headers.get(index).name <= name);
    &carriers[start..end]
}

/// Sends a visitor through the name and value of each header, and notes what it changes.
pub(super) fn walk<V: Visitor>(
    visitor: &mut V,
    headers: Headers,
    root: &Place<V::State>,
    state_of: impl Fn(&V, &[u8]) -> WalkResult<V::State>,
    changes: impl Fn(&mut V) -> &mut HeaderEdits,
) -> WalkResult {
    for (index, header) in headers.iter().enumerate() {
        let state = state_of(visitor, header.name)?;
        // Rewriting one of these would make the record itself unreadable.
        if !visitor.wants_text(state) || framing::owns(header.name) || owns(header) {
            continue;
        }
        let scratch = visitor.scratch();
        let (mut new_name, mut new_value, mut edits) = (
            scratch.take_buffer(),
            scratch.take_buffer(),
            scratch.take_edits(),
        );
        let place = root.child(Step::HeaderName(header.name), state);
        if visitor.wants_key(state, header.name) {
            let (name, target) = (
                Value::text(Kind::String, header.name),
                Target::verbatim(&mut edits, 0..header.name.len()),
            );
            visitor.key(&place, &name, target, &mut new_name)?;
            edits.clear();
        }
        let (place, mut value) = (place.renamed(&new_name), header.value);
        if let Some(bytes) = header.value {
            visitor.leaf(
                &place,
                &Value::opaque(bytes),
                Target::verbatim(&mut edits, 0..bytes.len()),
            )?;
            if !edits.is_empty() {
                edits.render(bytes, &mut new_value);
                value = Some(&new_value);
            }
        }
        if !edits.is_empty() || !new_name.is_empty() {
            changes(visitor).replace(
                index,
                Header {
                    name: place.new_name.unwrap_or(header.name),
                    value,
                },
            );
        }
        let scratch = visitor.scratch();
        scratch.keep_buffer(new_name);
        scratch.keep_buffer(new_value);
        scratch.keep_edits(edits);
    }
    Ok(())
}
