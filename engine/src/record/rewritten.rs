//! The parts of a record that a stage has replaced, in buffers that serve the next record too.

use std::mem::swap;

use super::{Header, OwnedHeader};

#[derive(Default)]
pub(crate) struct Rewritten {
    pub key: Slot,
    pub value: Slot,
    pub headers: HeaderList,
}

impl Rewritten {
    pub fn unset(&mut self) {
        (self.key.is_set, self.value.is_set, self.headers.is_set) = (false, false, false);
    }

    pub fn is_changed(&self) -> bool {
        self.key.is_set || self.value.is_set || self.headers.is_set
    }

    /// Takes over the parts that a later stage has replaced.
    pub fn absorb(&mut self, later: &mut Self) {
        if later.key.is_set {
            swap(&mut self.key, &mut later.key);
        }
        if later.value.is_set {
            swap(&mut self.value, &mut later.value);
        }
        if later.headers.is_set {
            swap(&mut self.headers, &mut later.headers);
        }
    }
}

#[derive(Default)]
pub(crate) struct Slot {
    bytes: Vec<u8>,
    is_set: bool,
}

impl Slot {
    pub fn get(&self) -> Option<&[u8]> {
        self.is_set.then_some(&self.bytes)
    }

    pub fn start(&mut self) -> &mut Vec<u8> {
        self.is_set = true;
        self.bytes.clear();
        &mut self.bytes
    }
}

/// Headers past `count` are kept for their memory.
#[derive(Default)]
pub(crate) struct HeaderList {
    headers: Vec<OwnedHeader>,
    count: usize,
    is_set: bool,
}

impl HeaderList {
    pub fn get(&self) -> Option<&[OwnedHeader]> {
        self.is_set.then(|| &self.headers[..self.count])
    }

    pub fn start(&mut self) {
        (self.is_set, self.count) = (true, 0);
    }

    pub fn push(&mut self, header: Header) {
        if self.count == self.headers.len() {
            self.headers.push(OwnedHeader::default());
        }
        let owned = &mut self.headers[self.count];
        header.name.clone_into(&mut owned.name);
        match header.value {
            Some(value) => value.clone_into(owned.value.get_or_insert_default()),
            None => owned.value = None,
        }
        self.count += 1;
    }
}
