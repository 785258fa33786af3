use super::Edits;

/// Larger buffers are freed after use, so that one big record does not pin memory.
const MAX_KEPT_BUFFER: usize = 1 << 20;

/// Memory that is reused from record to record.
#[derive(Default)]
pub(crate) struct Scratch {
    /// A stack of counters for walkers.
    pub counts: Vec<usize>,
    buffers: Vec<Vec<u8>>,
    edits: Vec<Edits>,
}

impl Scratch {
    pub fn take_buffer(&mut self) -> Vec<u8> {
        self.buffers.pop().unwrap_or_default()
    }

    pub fn keep_buffer(&mut self, mut buffer: Vec<u8>) {
        if (1..=MAX_KEPT_BUFFER).contains(&buffer.capacity()) {
            buffer.clear();
            self.buffers.push(buffer);
        }
    }

    pub fn take_edits(&mut self) -> Edits {
        self.edits.pop().unwrap_or_default()
    }

    pub fn keep_edits(&mut self, mut edits: Edits) {
        if edits.capacity() <= MAX_KEPT_BUFFER {
            edits.clear();
            self.edits.push(edits);
        }
    }
}
