//! A value as its texts between zero bytes: the keys of its maps, and whatever is stored as its bytes.

use super::payload::Payload;
use crate::crypto::Content;
use crate::walk::{
    Edits, Kind, Place, Scratch, Target, Tracker, Untracked, Value, Visitor, WalkError, WalkResult,
};

const MISFIT: WalkError = WalkError::Malformed("a text does not fit its place");

pub(super) fn join(payload: &Payload, bytes: &[u8], out: &mut Vec<u8>) -> WalkResult {
    out.push(0);
    let append = |value: &Value, _: Target| {
        out.extend(value.stored.iter().chain(&[0]));
        Ok(())
    };
    let visitor = &mut EachText(append, Scratch::default());
    payload.walk(visitor, (), bytes, &mut Edits::default())
}

/// Puts each text back. None unless each has kept its length, and is still of its type.
pub(super) fn split(payload: &Payload, bytes: &[u8], joined: &[u8]) -> Option<Vec<u8>> {
    let mut rest = joined.strip_prefix(&[0])?;
    let replace = |value: &Value, mut target: Target| {
        let (text, after) = rest.split_at_checked(value.stored.len()).ok_or(MISFIT)?;
        rest = after.strip_prefix(&[0]).ok_or(MISFIT)?;
        let is_valid = || {
            (value.kind != Kind::String || str::from_utf8(text).is_ok())
                && value.admits(text, Content::Raw)
        };
        let fits = text == value.stored || (is_valid() && target.write(text, Content::Raw));
        fits.then_some(()).ok_or(MISFIT)
    };
    let (mut edits, mut out) = (Edits::default(), Vec::new());
    let walked = payload.walk(
        &mut EachText(replace, Scratch::default()),
        (),
        bytes,
        &mut edits,
    );
    edits.render(bytes, &mut out);
    (walked.is_ok() && rest.is_empty()).then_some(out)
}

struct EachText<F>(F, Scratch);

impl<F: FnMut(&Value, Target) -> WalkResult> Visitor for EachText<F> {
    type State = ();

    fn tracker(&self) -> &impl Tracker<State = ()> {
        &Untracked
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.1
    }

    fn enters(&self, (): ()) -> bool {
        true
    }

    fn wants_text(&self, (): ()) -> bool {
        true
    }

    fn wants_scalar(&self, (): ()) -> bool {
        true
    }

    fn leaf(&mut self, _: &Place<()>, value: &Value, target: Target) -> WalkResult {
        match value.content {
            Content::Raw => (self.0)(value, target),
            _ => Ok(()),
        }
    }

    fn wants_key(&self, (): (), _: &[u8]) -> bool {
        true
    }

    fn key(
        &mut self,
        entry: &Place<()>,
        key: &Value,
        target: Target,
        _: &mut Vec<u8>,
    ) -> WalkResult {
        self.leaf(entry, key, target)
    }
}
