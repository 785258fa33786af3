//! Changes to a record's headers, including those that carry `inHeader` envelopes.

use std::ops::Range;

use super::Place;
use crate::Header;
use crate::crypto::Envelope;
use crate::outcome::HeaderList;
use crate::record::Headers;

/// Followed by a JSON pointer to the value's place.
const PREFIX: &[u8] = b"topicveil:";

pub(super) fn name(place: &Place, out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(PREFIX);
    place.pointer(out)
}

pub(super) fn owns(header: Header) -> bool {
    header.name.starts_with(PREFIX) && header.value.and_then(Envelope::parse).is_some()
}

enum Change {
    Replace {
        index: usize,
        value: Range<usize>,
    },
    /// Removes this header and the earlier carriers of the same name.
    RemoveCarriers {
        last: usize,
    },
    Add {
        name: Range<usize>,
        value: Range<usize>,
    },
}

#[derive(Clone)]
enum Fate {
    Kept,
    Replaced(Range<usize>),
    Removed,
}

#[derive(Default)]
pub(super) struct HeaderEdits {
    /// The indexes of the headers that carry values, by name and then position.
    carriers: Vec<usize>,
    changes: Vec<Change>,
    bytes: Vec<u8>,
    fates: Vec<Fate>,
}

impl HeaderEdits {
    pub fn start(&mut self, headers: Headers) {
        self.changes.clear();
        self.bytes.clear();
        self.carriers.clear();
        let carriers = headers
            .iter()
            .enumerate()
            .filter(|&(_, header)| owns(header));
        self.carriers.extend(carriers.map(|(index, _)| index));
        self.carriers
            .sort_unstable_by_key(|&index| (headers.get(index).name, index));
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

    pub fn replace(&mut self, index: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.changes.push(Change::Replace {
            index,
            value: start..self.bytes.len(),
        });
    }

    pub fn remove_carriers(&mut self, last: usize) {
        self.changes.push(Change::RemoveCarriers { last });
    }

    /// Adds a carrier, in place of any that an earlier hop left for the same place.
    pub fn carry(&mut self, headers: Headers, name: &[u8], envelope: &[u8]) {
        if let Some(&stale) = self.carriers(headers, name).last() {
            self.remove_carriers(stale);
        }
        let [name, value] = [name, envelope].map(|bytes| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        });
        self.changes.push(Change::Add { name, value });
    }

    pub fn finish(&mut self, headers: Headers, out: &mut HeaderList) {
        if self.changes.is_empty() {
            return;
        }
        self.fates.clear();
        self.fates.extend(headers.iter().map(|_| Fate::Kept));
        for change in &self.changes {
            match change {
                Change::Replace { index, value } => {
                    self.fates[*index] = Fate::Replaced(value.clone())
                }
                Change::RemoveCarriers { last } if matches!(self.fates[*last], Fate::Kept) => {
                    for &index in named(&self.carriers, headers, headers.get(*last).name) {
                        self.fates[index] = Fate::Removed;
                    }
                }
                _ => {}
            }
        }
        let bytes = |range: &Range<usize>| &self.bytes[range.clone()];
        out.start();
        for (header, fate) in headers.iter().zip(&self.fates) {
            match fate {
                Fate::Kept => out.push(header),
                Fate::Replaced(value) => out.push(Header {
                    value: Some(bytes(value)),
                    ..header
                }),
                Fate::Removed => {}
            }
        }
        for change in &self.changes {
            if let Change::Add { name, value } = change {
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
