use crate::need::Need;
use crate::unread::{UnreadCause, UnreadReason};

pub(crate) const TOO_DEEP: &str = "it nests over 512 deep";

/// Why a walk ended early.
pub(crate) enum WalkError {
    Need(Box<Need>),
    /// The reason never quotes the record.
    Malformed(&'static str),
    TrailingBytes,
    TooDeep,
    TooManyEmbeddings,
    TooComplex,
}

pub(crate) type WalkResult<T = ()> = Result<T, WalkError>;

impl WalkError {
    /// What kept the bytes from being read, unless it can be looked up.
    pub fn cause(self) -> Result<UnreadCause<'static>, Need> {
        Ok(match self {
            Self::Need(need) => return Err(*need),
            Self::Malformed(message) => UnreadReason::Malformed.because(message),
            Self::TrailingBytes => UnreadReason::TrailingBytes
                .because("it goes on after its schema says it should end"),
            Self::TooDeep => UnreadReason::TooDeep.because(TOO_DEEP),
            Self::TooManyEmbeddings => {
                UnreadReason::TooDeep.because("it holds JSON in strings over 4 deep")
            }
            Self::TooComplex => UnreadReason::TooComplex.because(
                "the rules' wildcards combine into too many paths: use fewer `*` and `**`",
            ),
        })
    }
}

impl From<Need> for WalkError {
    fn from(need: Need) -> Self {
        Self::Need(Box::new(need))
    }
}
