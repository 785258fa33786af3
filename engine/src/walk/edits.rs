//! Replacements in input order, applied in one copy at the end.

use std::ops::Range;

use crate::record::Slot;

struct Edit {
    old: Range<usize>,
    /// In `Edits::bytes`.
    new: Range<usize>,
}

#[derive(Default)]
pub(crate) struct Edits {
    list: Vec<Edit>,
    bytes: Vec<u8>,
    growth: isize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct EditMark {
    count: usize,
    bytes: usize,
    growth: isize,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.list.capacity() * size_of::<Edit>()
    }

    pub fn clear(&mut self) {
        self.rewind(EditMark::default());
    }

    #[inline]
    pub fn mark(&self) -> EditMark {
        EditMark {
            count: self.list.len(),
            bytes: self.bytes.len(),
            growth: self.growth,
        }
    }

    pub fn rewind(&mut self, mark: EditMark) {
        self.list.truncate(mark.count);
        self.bytes.truncate(mark.bytes);
        self.growth = mark.growth;
    }

    pub fn growth_since(&self, mark: EditMark) -> isize {
        self.growth - mark.growth
    }

    /// Does nothing, and says so, if `write` gives up.
    pub fn replace(
        &mut self,
        old: Range<usize>,
        write: impl FnOnce(&mut Vec<u8>) -> Option<()>,
    ) -> bool {
        let start = self.bytes.len();
        if write(&mut self.bytes).is_none() {
            self.bytes.truncate(start);
            return false;
        }
        let new = start..self.bytes.len();
        self.growth += new.len().cast_signed() - old.len().cast_signed();
        self.list.push(Edit { old, new });
        true
    }

    pub fn replace_with(&mut self, old: Range<usize>, new: &[u8]) {
        self.replace(old, |out| {
            out.extend_from_slice(new);
            Some(())
        });
    }

    /// Holds a place for the length that precedes some contents. Pair with `close_length`.
    pub fn open_length(&mut self) -> EditMark {
        self.list.push(Edit {
            old: 0..0,
            new: 0..0,
        });
        self.mark()
    }

    /// Rewrites the length at `prefix` if the contents, once `length` long, have been edited.
    pub fn close_length(
        &mut self,
        opened: EditMark,
        prefix: Range<usize>,
        length: usize,
        write: impl FnOnce(usize, &mut Vec<u8>),
    ) {
        if self.list.len() == opened.count {
            self.list.pop();
            return;
        }
        let length = length.saturating_add_signed(self.growth_since(opened));
        self.replace(prefix, |out| {
            write(length, out);
            Some(())
        });
        self.list.swap_remove(opened.count - 1);
    }

    pub fn render(&self, input: &[u8], out: &mut Vec<u8>) {
        self.render_since(EditMark::default(), input, 0..input.len(), out);
    }

    /// Appends `input[span]` with the edits made since `mark`, which all lie inside it.
    pub fn render_since(
        &self,
        mark: EditMark,
        input: &[u8],
        span: Range<usize>,
        out: &mut Vec<u8>,
    ) {
        out.reserve(span.len().saturating_add_signed(self.growth_since(mark)));
        let mut copied = span.start;
        for Edit { old, new } in &self.list[mark.count..] {
            out.extend_from_slice(&input[copied..old.start]);
            out.extend_from_slice(&self.bytes[new.clone()]);
            copied = old.end;
        }
        out.extend_from_slice(&input[copied..span.end]);
    }

    /// Writes the edited input to `slot` if there is any edit, and starts afresh.
    pub fn finish(&mut self, input: &[u8], slot: &mut Slot) {
        match &self.list[..] {
            [] => return,
            [Edit { old, new }] if old.len() == input.len() && new.len() == self.bytes.len() => {
                std::mem::swap(&mut self.bytes, slot.start());
            }
            _ => self.render(input, slot.start()),
        }
        self.clear();
    }
}
