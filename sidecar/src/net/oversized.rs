//! Reads a message that is too large to hold, a part at a time.

use super::{FrameError, Incoming};
use crate::memory::{Held, Lease, Memory};

/// More than the fields between two batches can take: names are under 32 KiB each.
const PART_SIZE: usize = 128 << 10;

pub struct Oversized<'a> {
    incoming: &'a mut Incoming,
    memory: &'a Memory,
    pub size: usize,
    /// Still on the connection.
    unread: usize,
    buffer: Vec<u8>,
    /// How much of `buffer` has been taken.
    taken: usize,
    lease: Option<Lease>,
}

impl<'a> Oversized<'a> {
    pub fn new(incoming: &'a mut Incoming, memory: &'a Memory, size: usize) -> Self {
        Self {
            incoming,
            memory,
            size,
            unread: size,
            buffer: Vec::new(),
            taken: 0,
            lease: None,
        }
    }

    /// Leases room for what the caller is about to keep, in place of any that it had.
    pub async fn make_room(&mut self, bytes: usize) {
        self.lease = None;
        self.lease = self.memory.lease(self.incoming.peer.pool(), bytes).await;
    }

    pub fn held(&self) -> Held {
        let bytes = self.lease.as_ref().map_or(0, Lease::bytes);
        (self.incoming.peer.pool(), bytes)
    }

    /// The bytes that have not been taken.
    pub fn left(&self) -> usize {
        self.unread + self.buffer.len() - self.taken
    }

    /// The next bytes, which stay untaken: at least [`PART_SIZE`] of them, or all that are left.
    pub async fn peek(&mut self) -> Result<&[u8], FrameError> {
        if self.buffer.len() - self.taken < PART_SIZE && self.unread > 0 {
            self.buffer.drain(..std::mem::take(&mut self.taken));
            let mut buffer = std::mem::take(&mut self.buffer);
            self.read(&mut buffer, PART_SIZE.min(self.unread)).await?;
            self.buffer = buffer;
        }
        Ok(&self.buffer[self.taken..])
    }

    /// Takes the next few bytes, up to `most`.
    pub async fn next_part(&mut self, most: usize) -> Result<&[u8], FrameError> {
        let count = match self.peek().await?.len() {
            0 => return Err(FrameError::Truncated),
            at_hand => at_hand.min(most),
        };
        self.taken += count;
        Ok(&self.buffer[self.taken - count..self.taken])
    }

    /// Takes exactly `count` bytes, and appends them to `bytes`.
    pub async fn take(&mut self, bytes: &mut Vec<u8>, count: usize) -> Result<(), FrameError> {
        if count > self.left() {
            return Err(FrameError::Truncated);
        }
        let at_hand = count.min(self.buffer.len() - self.taken);
        bytes.extend_from_slice(&self.buffer[self.taken..][..at_hand]);
        self.taken += at_hand;
        self.read(bytes, count - at_hand).await
    }

    pub async fn skip(&mut self, mut count: usize) -> Result<(), FrameError> {
        while count > 0 {
            count -= self.next_part(count).await?.len();
        }
        Ok(())
    }

    async fn read(&mut self, bytes: &mut Vec<u8>, count: usize) -> Result<(), FrameError> {
        let (_, leased) = self.held();
        self.unread -= count;
        let read = self.incoming.append(bytes, count, self.memory, leased);
        read.await
    }
}
