use std::ops::Range;

/// Replacements for parts of a message, which must not overlap. The rest is never copied.
#[derive(Default)]
pub struct Patch {
    edits: Vec<(Range<usize>, Vec<u8>)>,
}

impl Patch {
    pub fn replace(&mut self, range: Range<usize>, bytes: Vec<u8>) {
        self.edits.push((range, bytes));
    }

    /// Insertions at one position keep the order in which they were made.
    pub fn insert(&mut self, position: usize, bytes: Vec<u8>) {
        self.replace(position..position, bytes);
    }

    pub fn remove(&mut self, range: Range<usize>) {
        self.replace(range, Vec::new());
    }

    /// The patched message, as slices to be written in order.
    pub fn apply<'a>(&'a mut self, message: &'a [u8]) -> Vec<&'a [u8]> {
        self.edits
            .sort_by_key(|(range, _)| (range.start, range.end));
        let mut slices = Vec::with_capacity(self.edits.len() * 2 + 1);
        let mut position = 0;
        for (range, bytes) in &self.edits {
            slices.extend([&message[position..range.start], bytes]);
            position = range.end;
        }
        slices.push(&message[position..]);
        slices.retain(|slice| !slice.is_empty());
        slices
    }
}
