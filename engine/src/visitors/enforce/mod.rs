//! Applies rules to a record, or reports what they find in it.

mod act;
mod binary;
mod container;
mod dates;
mod document;
mod embedded;
mod encrypt;
mod keys;
mod payload;
mod protected;
mod pseudonym;
mod report;
mod subject;

use topicveil_detect::Span;
use topicveil_rules::{Action, Part};

use super::subject::{Subject, find as find_subject};
use super::{Context, RecordState, View, decrypt, headers, names};
use crate::actions::MaskedSpan;
use crate::crypto::{Envelope, WriterKey, may_be_envelope};
use crate::need::Need;
use crate::plan::{Plan, Plans, Selector, State, SubjectPlan};
use crate::record::{QUARANTINE_MARK, Rewritten};
use crate::resources::Resources;
use crate::rules::CompiledRule;
use crate::unread::UnreadCause;
use crate::walk::{
    self, Container, Edits, Inside, Nesting, Scratch, Target, Tracker, Value, Visitor, WalkResult,
    Whole,
};

const INVALID_TOGETHER: &str = "The protected values would not be valid together under the schema \
    (a map's keys, uniqueItems, contains, oneOf, if and the like): change the `mask`, name the whole array or map, or use `in: payload`";

type Place<'a, 'plan> = walk::Place<'a, &'plan State>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Act on produce rules.
    Produce,
    /// Act on fetch rules.
    Fetch,
    /// Report stored plaintext, waiting out any outage.
    Observe,
    /// Report stored plaintext on its way to a reader, who must not be kept waiting. Some envelopes
    /// may be opened on the way.
    Notice,
}

impl Mode {
    pub fn acts(self) -> bool {
        matches!(self, Self::Produce | Self::Fetch)
    }

    /// Whether the record must wait for something unavailable, rather than go on with a finding.
    fn waits(self, enforces: bool) -> bool {
        self == Self::Observe || (self.acts() && enforces)
    }
}

/// Memory that is reused from value to value.
#[derive(Default)]
pub(super) struct Matching {
    /// What the last `detect` rule found.
    spans: Vec<Span>,
    /// One of `spans` takes in what seems to be a tag or a length.
    covers_length: bool,
    masked_spans: Vec<MaskedSpan>,
    masked_keys: keys::MaskedKeys,
    /// For each of the plans' subjects.
    subjects: Vec<Subject>,
}

pub(crate) fn run(
    mode: Mode,
    plans: &Plans,
    record: View,
    resources: &dyn Resources,
    work: &mut RecordState,
    out: &mut Rewritten,
) -> Result<(), Need> {
    out.unset();
    work.matching.masked_keys.clear();
    work.matching.subjects.clear();
    for plan in plans.subjects.iter().filter(|_| mode.acts()) {
        let subject = find_subject(plan, record, resources, work)?;
        work.matching.subjects.push(subject);
    }
    let mut edits = work.scratch.take_edits();
    let mut enforcer = Enforcer {
        mode,
        context: Context::new(resources, record, work),
        selector: Selector::new(&plans.key),
        payload_rules: &plans.payload,
        was_unreadable: false,
        is_lone_value: false,
        keeps_sizes: false,
        opens_envelopes: false,
        skips_mark: false,
        growth: 0,
        last_editor: None,
        last_key: None,
        subject_plans: &plans.subjects,
        subject_key: None,
    };
    if enforcer.turn_to(Part::Key, &plans.key)
        && let Some(key) = record.key.filter(|it| !it.is_empty())
    {
        enforcer.record_key(key, &mut edits)?;
        edits.finish(key, &mut out.key);
    }
    if enforcer.turn_to(Part::Headers, &plans.headers) {
        enforcer.guarded(0..plans.headers.rules().len(), &mut edits, |enforcer, _| {
            let start = enforcer.selector.start(plans.headers.schemaless())?;
            let state_of =
                |_: &_, name: &[u8]| Selector::new(&plans.headers).exact_name(start, name);
            enforcer.skips_mark = !mode.acts() && record.value.and_then(Envelope::parse).is_some();
            headers::walk(
                enforcer,
                record.headers,
                &Place::root(start),
                state_of,
                |it| &mut it.context.work.headers,
            )
        })?;
    }
    enforcer.skips_mark = false;
    let opens = mode == Mode::Notice
        && !enforcer.context.work.headers.carries_any()
        && resources.decrypts();
    if let Some(value) = record.value.filter(|_| opens && !record.has_schema())
        && decrypt::open_whole_in_passing(&mut enforcer.context, value, &mut edits)
    {
        edits.finish(value, &mut out.value);
    } else if let Some(value) = record.value.filter(|it| !enforcer.context.is_blank(it)) {
        if enforcer.turn_to(Part::Value, &plans.value) {
            // Rules on the payload come next, and must see it as it is stored.
            enforcer.opens_envelopes = opens && plans.payload.rules().is_empty();
            enforcer.document(value, &mut edits)?;
            edits.finish(value, &mut out.value);
        }
        if enforcer.turn_to(Part::Payload, &plans.payload) {
            enforcer.context.work.has_met_a_rule = true;
            enforcer.payload(plans, record, &mut out.value, &mut edits)?;
            edits.finish(value, &mut out.value);
        }
    }
    work.scratch.keep_edits(edits);
    work.headers.finish(record.headers, &mut out.headers);
    Ok(())
}

struct Enforcer<'a, 'plan> {
    mode: Mode,
    context: Context<'a>,
    selector: Selector<'plan>,
    payload_rules: &'plan Plan,
    /// Some rule has been told that the current part is unreadable.
    was_unreadable: bool,
    /// The walk has met no record, map, array or null, not even in JSON that a string holds.
    is_lone_value: bool,
    /// The walk masks spans for rules on a binary payload, which keep their size there.
    keeps_sizes: bool,
    /// The walk opens the envelopes that it meets, as it is on its way to a reader with a grant.
    opens_envelopes: bool,
    /// The walk is of a stored envelope's headers, where the mark of quarantine is no plaintext.
    skips_mark: bool,
    /// Bytes that have been added to the record.
    growth: usize,
    /// The rule that made the latest edit.
    last_editor: Option<&'plan CompiledRule>,
    last_key: Option<(&'a WriterKey, &'plan str)>,
    subject_plans: &'plan [SubjectPlan],
    subject_key: Option<Box<subject::SubjectKey<'plan>>>,
}

impl<'plan> Enforcer<'_, 'plan> {
    /// Says whether the part has any rule.
    fn turn_to(&mut self, part: Part, plan: &'plan Plan) -> bool {
        (self.context.part, self.selector) = (part, Selector::new(plan));
        !plan.rules().is_empty()
    }
}

impl<'plan> Visitor for Enforcer<'_, 'plan> {
    type State = &'plan State;

    #[inline]
    fn tracker(&self) -> &impl Tracker<State = Self::State> {
        &self.selector
    }

    #[inline]
    fn scratch(&mut self) -> &mut Scratch {
        &mut self.context.work.scratch
    }

    #[inline]
    fn enters(&self, state: Self::State) -> bool {
        !state.is_dead()
    }

    #[inline]
    fn wants_text(&self, state: Self::State) -> bool {
        !state.selected.is_empty() || !state.pointing.is_empty() || !state.naming.is_empty()
    }

    #[inline]
    fn wants_scalar(&self, state: Self::State) -> bool {
        !state.selected.is_empty()
    }

    fn leaf(&mut self, place: &Place<'_, 'plan>, value: &Value, mut target: Target) -> WalkResult {
        self.context.work.has_met_a_rule |= !place.state.selected.is_empty();
        if self.skips_mark && place.name == QUARANTINE_MARK {
            return Ok(());
        }
        if self.opens_envelopes && may_be_envelope(value.stored) {
            let hash = self
                .selector
                .selected(place.state)
                .next()
                .and_then(|it| it.hash_of(place.name));
            if decrypt::open_in_passing(&mut self.context, (place, hash), value, &mut target) {
                return Ok(());
            }
        } else if self.encrypt_plainly(place, value, &mut target)? {
            return Ok(());
        }
        self.act(place, value, None, target)
    }

    #[inline]
    fn restores(&self) -> bool {
        self.context.has_carriers()
    }

    /// A granted reader would get what the header carries, whether or not its zero is there.
    fn wants_omitted(&mut self, place: &Place<'_, 'plan>) -> bool {
        let mut selected = self.selector.selected(place.state);
        selected.any(CompiledRule::removes) && self.context.carrier_of(place).is_some()
    }

    #[inline]
    fn null(&mut self, place: &Place<'_, 'plan>) {
        self.context.work.has_met_a_rule |= !place.state.selected.is_empty();
        self.is_lone_value = false;
    }

    #[inline]
    fn begin(&mut self, _: &Place<'_, 'plan>, _: Nesting, _: bool) {
        self.is_lone_value = false;
    }

    #[inline]
    fn wants_key(&self, entry: Self::State, key: &[u8]) -> bool {
        entry.concerns_key && names::may_be_data(key)
    }

    fn key(
        &mut self,
        entry: &Place<'_, 'plan>,
        key: &Value,
        target: Target,
        new_name: &mut Vec<u8>,
    ) -> WalkResult {
        self.act_on_key(entry, key, target, new_name)
    }

    fn inside(&self, state: Self::State, container: Container) -> WalkResult<Inside<Self::State>> {
        let inside = match state.selected.is_empty() {
            true => state,
            false => self.selector.inside(state, container)?,
        };
        let taken = (!std::ptr::eq(inside, state)).then(|| self.context.work.headers.len());
        Ok(Inside {
            state: inside,
            taken,
        })
    }

    fn whole(&mut self, place: &Place<'_, 'plan>, whole: Whole, edits: &mut Edits) -> WalkResult {
        self.context.work.has_met_a_rule = true;
        self.act_on_container(place, whole, edits)
    }

    fn validate(&mut self, place: &Place<'_, 'plan>, is_valid: impl FnOnce() -> bool) {
        if let Some(rule) = self.last_editor.filter(|_| !is_valid()) {
            self.report(rule, place, b"", Action::Block, [INVALID_TOGETHER, ""]);
        }
    }

    fn is_encrypted(&mut self, place: &Place<'_, 'plan>, bytes: &[u8]) -> WalkResult<bool> {
        self.holds_encrypted_message(place, bytes)
    }

    fn unread(&mut self, place: &Place<'_, 'plan>, unread: UnreadCause) {
        self.unread_at(place, unread);
    }
}
