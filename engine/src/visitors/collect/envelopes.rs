//! Counts the envelopes in a value, to tell a reader what it was given unopened.

use crate::crypto::{Envelope, envelope_starts};
use crate::need::Need;
use crate::resources::Resources;
use crate::visitors::{Context, RecordState, View};
use crate::walk::{Edits, Place, Scratch, Target, Tracker, Untracked, Value, Visitor, WalkResult};

pub(crate) fn count(
    record: View,
    resources: &dyn Resources,
    work: &mut RecordState,
) -> Result<u64, Need> {
    let context = Context::new(resources, record, work);
    let Some(bytes) = record.value.filter(|it| context.may_hold_envelope(it)) else {
        return Ok(0);
    };
    let (payload, _) = context.identify(bytes)?;
    let mut counter = Counter { context, count: 0 };
    Ok(
        match payload.walk(&mut counter, (), bytes, &mut Edits::default()) {
            Ok(_) => counter.count,
            Err(_) => envelope_starts(bytes).count() as u64,
        },
    )
}

struct Counter<'a> {
    context: Context<'a>,
    count: u64,
}

impl Visitor for Counter<'_> {
    type State = ();

    const OPENS_ENVELOPES: bool = true;

    fn tracker(&self) -> &impl Tracker<State = ()> {
        &Untracked
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.context.work.scratch
    }

    fn enters(&self, (): ()) -> bool {
        true
    }

    fn wants_text(&self, (): ()) -> bool {
        true
    }

    fn wants_scalar(&self, (): ()) -> bool {
        false
    }

    /// A text may also be JSON with envelopes in it.
    fn leaf(&mut self, _: &Place<()>, value: &Value, _: Target) -> WalkResult {
        self.count += match Envelope::parse(value.stored) {
            Some(_) => 1,
            None => envelope_starts(value.stored).count() as u64,
        };
        Ok(())
    }

    fn wants_key(&self, (): (), key: &[u8]) -> bool {
        Envelope::parse(key).is_some()
    }

    fn key(&mut self, _: &Place<()>, _: &Value, _: Target, _: &mut Vec<u8>) -> WalkResult {
        self.count += 1;
        Ok(())
    }
}
