//! Finds whose a record is, for the rules that encrypt with one key for each person.

use topicveil_rules::{KeySubject, Part};

use super::payload::Payload;
use super::{Context, Protection, RecordState, View, embedded};
use crate::actions::pseudonymize::{id_text, split_marked};
use crate::crypto::{Envelope, SubjectDigest};
use crate::formats::json::{self, Opening};
use crate::need::Need;
use crate::plan::{Selector, State, SubjectPlan};
use crate::resources::Resources;
use crate::unread::{UnreadCause, UnreadReason};
use crate::walk::{
    Edits, Kind, Place, Scratch, Target, Tracker, Value, Visitor, WalkResult, parse,
};

const ABSENT: UnreadCause = UnreadReason::NoSubject.because(
    "it has no `subject`, so its values could never be erased: have the writer set that field",
);
const SEVERAL: UnreadCause = UnreadReason::NoSubject
    .because("its `subject` names more than one person: name a field that holds one ID");
const HIDDEN: UnreadCause = UnreadReason::NoSubject
    .because("its `subject` is masked, encrypted, a pseudonym or unreadable, so nobody could be erased by it");
const OTHER_KEY: UnreadCause = UnreadReason::NoSubject.because(
    "its key is not what `subject` says: `$key` is for text and schemas, and `$key:int`, `$key:long` and `$key:uuid` for 4, 8 and 16 bytes",
);

pub(super) type Subject = Result<SubjectDigest, UnreadCause<'static>>;

pub(super) fn find(
    plan: &SubjectPlan,
    record: View,
    resources: &dyn Resources,
    work: &mut RecordState,
) -> Result<Subject, Need> {
    let mut finder = Finder {
        context: Context::new(resources, record, work),
        selector: Selector::literal(&plan.values.plan),
        plan,
        subject: Err(ABSENT),
        is_final: false,
    };
    let bytes = match plan.key.is_some() {
        true => record.key.inspect(|_| finder.context.part = Part::Key),
        false => record.value,
    };
    match bytes.filter(|it| !finder.context.is_blank(it)) {
        Some(bytes) if finder.context.as_envelope(bytes).is_some() => Ok(Err(HIDDEN)),
        Some(bytes) => match plan.key {
            None | Some(KeySubject::TextOrSchema) => finder.document(bytes),
            Some(_) if is_masked_key(plan, bytes) => Ok(Err(HIDDEN)),
            Some(kind) => Ok(binary_key(kind, bytes)),
        },
        None => Ok(Err(ABSENT)),
    }
}

struct Finder<'a, 'plan> {
    context: Context<'a>,
    selector: Selector<'plan>,
    plan: &'plan SubjectPlan,
    subject: Subject,
    /// Nothing further on could make it right.
    is_final: bool,
}

impl Finder<'_, '_> {
    fn document(&mut self, bytes: &[u8]) -> Result<Subject, Need> {
        let (payload, bytes) = self.context.identify(bytes)?;
        let plan = &self.plan.values.plan;
        let start = match (&payload, payload.schema()) {
            (Payload::Unavailable(id), _) => return Err(Need::Schema(*id)),
            _ if self.plan.key.is_some() && !payload.is_all_of(bytes) => return Ok(Err(OTHER_KEY)),
            (_, Some(schema)) => {
                let binding = self.selector.bind(schema);
                self.selector.start(&binding)
            }
            (Payload::Json(_) | Payload::Opaque, _) => self.selector.start(plan.schemaless()),
            _ => return Ok(Err(ABSENT)),
        };
        let walked = start.and_then(|it| payload.walk(self, it, bytes, &mut Edits::default()));
        Ok(match walked {
            Ok(()) => self.subject,
            Err(stop) => stop.cause().map(|_| Err(HIDDEN))?,
        })
    }

    fn settle(&mut self, cause: UnreadCause<'static>) {
        (self.subject, self.is_final) = (Err(cause), true);
    }

    fn is_hidden(&mut self, place: &Place<&State>, value: &Value) -> bool {
        let masks = &self.plan.masks;
        Envelope::parse(value.stored).is_some()
            || split_marked(value.stored).is_some()
            || self.context.carried(place, value).is_some()
            || Protection::of_part(self.context.part, place, value, masks).is_some()
    }
}

fn is_masked_key(plan: &SubjectPlan, bytes: &[u8]) -> bool {
    Protection::of_part(
        Part::Key,
        &Place::root(()),
        &Value::opaque(bytes),
        &plan.masks,
    )
    .is_some()
}

/// The bytes of a number can spell a text by chance, so the rule must say which it is.
fn binary_key(kind: KeySubject, bytes: &[u8]) -> Subject {
    let id = match kind {
        KeySubject::Int => bytes
            .try_into()
            .map(|it| i32::from_be_bytes(it).to_string()),
        KeySubject::Long => bytes
            .try_into()
            .map(|it| i64::from_be_bytes(it).to_string()),
        _ => (bytes.try_into()).map(|it| format!("{:032x}", u128::from_be_bytes(it))),
    };
    id.ok()
        .and_then(|it| SubjectDigest::of(&it))
        .ok_or(OTHER_KEY)
}

impl<'plan> Visitor for Finder<'_, 'plan> {
    type State = &'plan State;

    fn tracker(&self) -> &impl Tracker<State = Self::State> {
        &self.selector
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.context.work.scratch
    }

    #[inline]
    fn enters(&self, state: Self::State) -> bool {
        !state.is_dead()
    }

    #[inline]
    fn wants_text(&self, state: Self::State) -> bool {
        !state.selected.is_empty() || !state.naming.is_empty()
    }

    #[inline]
    fn wants_scalar(&self, state: Self::State) -> bool {
        !state.selected.is_empty()
    }

    fn leaf(&mut self, place: &Place<Self::State>, value: &Value, _: Target) -> WalkResult {
        if self.is_final {
            return Ok(());
        }
        if place.state.selected.is_empty() {
            // The path goes on into JSON that the string holds, as a rule's `field` does.
            if json::opening(value.text) != Opening::Other {
                let inside = self.selector.embedded(place.state)?;
                embedded::walk(self, place, inside, value.text, &mut Vec::new())?;
            }
            return Ok(());
        }
        if self.is_hidden(place, value) {
            self.settle(HIDDEN);
            return Ok(());
        }
        // pandas writes a missing number so.
        if matches!(value.kind, Kind::Float | Kind::Double)
            && !parse(value.text).is_some_and(f64::is_finite)
        {
            return Ok(());
        }
        let id = id_text(value.kind, value.text);
        match (SubjectDigest::of(&id), self.subject) {
            (Some(found), Ok(earlier)) if found != earlier => self.settle(SEVERAL),
            (Some(found), _) => self.subject = Ok(found),
            (None, _) => {}
        }
        Ok(())
    }
}
