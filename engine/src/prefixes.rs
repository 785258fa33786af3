//! How the messages of findings begin. `report` tells stored events apart by these, and old events
//! keep their text, so none may be reworded.

pub const DETECTED: &str = "Value contains PII of type ";
pub const PROPER_NAME: &str = "Value was recognized as a proper name";
pub const PATTERN: &str = "Value matches pattern";
pub const DECLARED: &str = "Value is in a field declared as PII";
pub const STREAMS_STATE: &str = "Value is state of a Streams application";
pub const PLAIN_STREAMS_STATE: &str =
    "State of a Streams application is stored without being encrypted whole";

macro_rules! unreadable {
    ($rest:literal) => {
        concat!("Record is unreadable", $rest)
    };
}

/// What all those below begin with.
pub const UNREADABLE: &str = unreadable!("");
pub(crate) const UNREADABLE_BECAUSE: &str = unreadable!(": ");
pub(crate) const UNREADABLE_UNDER_POINTER: &str = unreadable!(" under a pointer: ");
pub(crate) const UNREADABLE_IN_STRING: &str = unreadable!(" inside a string: ");
pub(crate) const UNREADABLE_NOT_DECRYPTED: &str = unreadable!(", so nothing in it was decrypted: ");
