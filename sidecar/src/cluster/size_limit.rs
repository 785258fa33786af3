//! What is known of the size of batch that a topic takes.

use crate::wire::compression::Codec;

/// The default of a broker's `message.max.bytes`.
const DEFAULT_BYTES: usize = 1_048_588;
/// No topic in real use has a lower limit.
const ASSUMED_SAFE_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Basis {
    Broker,
    Default,
    Refusal,
}

/// A topic's `max.message.bytes`. Sizes called plain are those of a batch without compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeLimit {
    pub bytes: usize,
    basis: Basis,
    /// The number of the codec to which the broker converts batches, before it measures them again.
    stored_codec: Option<u8>,
    /// The largest plain size that the broker is known to take.
    accepted: usize,
}

impl Default for SizeLimit {
    fn default() -> Self {
        Self {
            bytes: DEFAULT_BYTES,
            basis: Basis::Default,
            stored_codec: None,
            accepted: ASSUMED_SAFE_BYTES,
        }
    }
}

impl SizeLimit {
    pub fn known(bytes: usize, stored_codec: Option<u8>) -> Self {
        Self {
            bytes,
            basis: Basis::Broker,
            stored_codec,
            accepted: usize::MAX,
        }
    }

    pub fn is_known(self) -> bool {
        self.basis == Basis::Broker
    }

    /// A client that sends more than the default has reason to think that the broker takes it.
    pub fn for_batch(mut self, sent_size: usize) -> Self {
        if self.basis == Basis::Default {
            self.bytes = self.bytes.max(sent_size);
        }
        self
    }

    /// Whether a batch that fits can be sent without waiting to hear that it did.
    pub fn is_sure_of(self, plain_size: usize) -> bool {
        plain_size <= self.accepted
    }

    /// For a batch that must not be refused once others may be on their way behind it.
    pub fn without_experience(mut self) -> Self {
        if !self.is_known() {
            self.accepted = self.accepted.min(ASSUMED_SAFE_BYTES);
        }
        self
    }

    pub fn keeps(self, codec: Codec) -> bool {
        self.stored_codec.is_none_or(|it| it == codec.bits())
    }

    /// The most that the broker may find a batch to measure.
    pub fn most_size(self, size: usize, plain_size: usize, codec: Codec) -> usize {
        match self.keeps(codec) {
            true => size,
            false => size.max(plain_size),
        }
    }

    /// The least that it may.
    pub fn least_size(self, size: usize, plain_size: usize) -> usize {
        match self.stored_codec == Some(Codec::None.bits()) {
            true => plain_size,
            false => size,
        }
    }

    pub fn on_accepted(&mut self, plain_size: usize) {
        self.accepted = self.accepted.max(plain_size);
    }

    /// The cause may be that the broker undoes compression, so plain sizes count from here on.
    pub fn on_refused(&mut self, plain_size: usize) {
        *self = Self {
            bytes: self.bytes.min(plain_size / 2),
            basis: Basis::Refusal,
            stored_codec: Some(Codec::None.bits()),
            accepted: 0,
        };
    }
}
