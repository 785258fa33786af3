//! Protobuf records are unreadable for now.

use super::Edits;
use super::framing::{Frame, MessageChoice};
use crate::SchemaSource;
use crate::pass::{Pass, Place, Stop, Walked};
use crate::plan::Symbol;
use crate::schema::Labels;

const UNSUPPORTED: &str = "Protobuf is not supported";

pub(crate) struct Types;

pub(crate) fn compile(_: &SchemaSource, _: &mut Labels) -> Result<Types, String> {
    Err(UNSUPPORTED.into())
}

pub(crate) fn walk(
    _: &mut Pass,
    _: &Types,
    _: &[Symbol],
    frame: &Frame,
    _: &Place,
    _: &[u8],
    _: &mut Edits,
) -> Walked {
    if let MessageChoice::Indexes(_bytes) | MessageChoice::Name(Some(_bytes)) = frame.message {}
    Err(Stop::Malformed(UNSUPPORTED))
}
