//! Why part of a record was not inspected.

/// A few fixed values, so that they can label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UnreadReason {
    /// The registry does not know its schema ID, or a rule needs a schema and it names none.
    NoSchema,
    /// It has no fields: it is neither JSON nor framed with a schema ID. To `detect`, also a value
    /// in it that is binary.
    UnknownFraming,
    InvalidSchema,
    Malformed,
    TrailingBytes,
    /// A Protobuf `Any` holds a type that the schema does not describe.
    UnknownType,
    /// A Protobuf field that the schema does not describe.
    UnknownField,
    /// It is an envelope already, which hides what a rule masks or blocks.
    Encrypted,
    /// A schema or key is out of reach, and no rule has to wait for it.
    Unavailable,
    TooDeep,
    TooLarge,
    /// The rules' wildcards combine into too many paths.
    TooComplex,
    /// A record key in a Streams application's state, with no deterministic key to encrypt it.
    StreamsKey,
    /// A key that may be data, in a map of which a rule encrypts only the values.
    MapKey,
    /// A value is to be encrypted for one person, and the record does not say for whom.
    NoSubject,
    /// It looks like a pseudonym, of a format in which plaintext could look the same.
    UnmarkedPseudonym,
}

impl UnreadReason {
    pub const ALL: &[Self] = &[
        Self::NoSchema,
        Self::UnknownFraming,
        Self::InvalidSchema,
        Self::Malformed,
        Self::TrailingBytes,
        Self::UnknownType,
        Self::UnknownField,
        Self::Encrypted,
        Self::Unavailable,
        Self::TooDeep,
        Self::TooLarge,
        Self::TooComplex,
        Self::StreamsKey,
        Self::MapKey,
        Self::NoSubject,
        Self::UnmarkedPseudonym,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoSchema => "no-schema",
            Self::UnknownFraming => "unknown-framing",
            Self::InvalidSchema => "invalid-schema",
            Self::Malformed => "malformed",
            Self::TrailingBytes => "trailing-bytes",
            Self::UnknownType => "unknown-type",
            Self::UnknownField => "unknown-field",
            Self::Encrypted => "encrypted",
            Self::Unavailable => "unavailable",
            Self::TooDeep => "too-deep",
            Self::TooLarge => "too-large",
            Self::TooComplex => "too-complex",
            Self::StreamsKey => "streams-key",
            Self::MapKey => "map-key",
            Self::NoSubject => "no-subject",
            Self::UnmarkedPseudonym => "unmarked-pseudonym",
        }
    }

    pub(crate) const fn because(self, message: &str) -> UnreadCause<'_> {
        UnreadCause {
            reason: self,
            message,
        }
    }
}

/// A reason, and the words that a finding gives for it. They never quote the record.
#[derive(Clone, Copy)]
pub(crate) struct UnreadCause<'a> {
    pub reason: UnreadReason,
    pub message: &'a str,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct UnreadReasons(u16);

impl UnreadReasons {
    pub fn add(&mut self, reason: UnreadReason) {
        self.0 |= 1 << reason as u16;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = UnreadReason> {
        let candidates = if self.0 == 0 { &[] } else { UnreadReason::ALL };
        let all = candidates.iter().copied();
        all.filter(move |&reason| self.0 & 1 << reason as u16 != 0)
    }
}
