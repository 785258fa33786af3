//! The terms in which a walker and a tracker speak of a Protobuf `Any`.

/// A rule reaches an `Any` through the message in it, or else through its bytes as one value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AnyPart {
    TypeUrl,
    Bytes(Packed),
    Message(Packed),
}

/// What its bytes are known to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Packed {
    /// A message whose every value has room for an envelope.
    Text,
    /// A message that may hold numbers and the like.
    Mixed,
    Unknown,
}

impl AnyPart {
    pub const ALL: [Self; 7] = [
        Self::TypeUrl,
        Self::Bytes(Packed::Text),
        Self::Bytes(Packed::Mixed),
        Self::Bytes(Packed::Unknown),
        Self::Message(Packed::Text),
        Self::Message(Packed::Mixed),
        Self::Message(Packed::Unknown),
    ];

    /// Its place in [`Self::ALL`].
    pub fn index(self) -> usize {
        match self {
            Self::TypeUrl => 0,
            Self::Bytes(packed) => 1 + packed as usize,
            Self::Message(packed) => 4 + packed as usize,
        }
    }
}
