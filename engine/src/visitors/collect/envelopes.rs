//! Counts the envelopes in a value, to tell a reader what it was given unopened.

use crate::crypto::{Envelope, envelope_starts};
use crate::formats::connect::PAYLOAD;
use crate::need::Need;
use crate::resources::Resources;
use crate::visitors::{Context, RecordState, View};
use crate::walk::{
    Edits, Place, Scratch, Step, Target, Tracker, Untracked, Value, Visitor, WalkResult,
};

pub(crate) fn count(
    record: View,
    columns: &[String],
    resources: &dyn Resources,
    work: &mut RecordState,
) -> Result<u64, Need> {
    let context = Context::new(resources, record, work);
    let Some(bytes) = record.value.filter(|it| context.may_hold_envelope(it)) else {
        return Ok(0);
    };
    let (payload, _) = context.identify(bytes)?;
    let mut counter = Counter {
        context,
        columns,
        count: 0,
    };
    Ok(
        match payload.walk(&mut counter, (), bytes, &mut Edits::default()) {
            Ok(_) => counter.count,
            Err(_) => envelope_starts(bytes).count() as u64,
        },
    )
}

struct Counter<'a> {
    context: Context<'a>,
    /// Empty for all.
    columns: &'a [String],
    count: u64,
}

impl Counter<'_> {
    /// A row may be Connect's payload, and CSV's column `a.b` is `b` inside `a`.
    fn is_in_a_column(&self, place: &Place<()>) -> bool {
        if self.columns.is_empty() {
            return true;
        }
        let names = place.ancestry().filter_map(|it| match it.step {
            Step::Field(name)
            | Step::MapKey(name)
            | Step::FreeKey(name)
            | Step::Unwrapped(name) => Some(name),
            _ => None,
        });
        let is_column = |name: &[u8]| {
            let mut spellings =
                (self.columns.iter()).flat_map(|it| it.split('.').take(1).chain([it.as_str()]));
            spellings.any(|it| it.as_bytes().eq_ignore_ascii_case(name))
        };
        match names.collect::<Vec<_>>()[..] {
            [] => true,
            [.., inner, outer] if outer == PAYLOAD.as_bytes() => {
                is_column(inner) || is_column(outer)
            }
            [.., outer] => is_column(outer),
        }
    }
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
    fn leaf(&mut self, place: &Place<()>, value: &Value, _: Target) -> WalkResult {
        let count = match Envelope::parse(value.stored) {
            Some(_) => 1,
            None => envelope_starts(value.stored).count() as u64,
        };
        if count > 0 && self.is_in_a_column(place) {
            self.count += count;
        }
        Ok(())
    }

    fn wants_key(&self, (): (), key: &[u8]) -> bool {
        Envelope::parse(key).is_some()
    }

    fn key(&mut self, place: &Place<()>, _: &Value, _: Target, _: &mut Vec<u8>) -> WalkResult {
        self.count += u64::from(self.is_in_a_column(place));
        Ok(())
    }
}
