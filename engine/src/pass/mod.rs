//! One trip over one part of a record. Walkers find the values; a pass decides what becomes of them.

mod act;
mod carried;
mod collect;
mod container;
mod decrypt;
mod document;
mod embedded;
mod encrypt;
mod growth;
mod place;
mod protected;
mod report;
mod stage;
mod value;

use foldhash::HashMap;
use topicveil_crds::Part;

use carried::HeaderEdits;
use collect::Collected;
pub(crate) use place::{Place, Step};
pub(crate) use stage::Stage;
pub(crate) use value::{Kind, Target, Value, Whole};

use crate::crypto::{FieldHash, field_hash, hashed_part};
use crate::detect::Span;
use crate::findings::Findings;
use crate::formats::Edits;
use crate::plan::{Plan, State, Symbol, TooComplex};
use crate::record::Headers;
use crate::rules::{Container, MaskedSpan};
use crate::schema::LabelId;
use crate::{Leaf, Need, Resources};

/// Larger scratch buffers are freed after use, so that one big record does not pin memory.
const MAX_KEPT_BUFFER: usize = 1 << 20;
const MAX_CACHED_NAMES: usize = 512;
const TOO_COMPLEX: &str =
    "the rules' wildcards combine into too many paths: use fewer `*` and `**`";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Act on produce rules.
    Produce,
    /// Act on fetch rules.
    Fetch,
    /// Report stored plaintext, waiting out any outage.
    Observe,
    /// Report stored plaintext on its way to a reader, who must not be kept waiting.
    Notice,
    Decrypt,
    Survey,
    /// Decode the values that a condition names.
    Collect,
}

impl Mode {
    fn acts(self) -> bool {
        matches!(self, Self::Produce | Self::Fetch)
    }
}

/// Why a walk ended early.
pub(crate) enum Stop {
    Need(Box<Need>),
    /// The reason never quotes the record.
    Malformed(&'static str),
}

impl Stop {
    pub fn is_too_deep(&self) -> bool {
        matches!(self, Self::Malformed(place::TOO_DEEP))
    }
}

impl From<Need> for Stop {
    fn from(need: Need) -> Self {
        Self::Need(Box::new(need))
    }
}

impl From<TooComplex> for Stop {
    fn from(_: TooComplex) -> Self {
        Self::Malformed(TOO_COMPLEX)
    }
}

pub(crate) type Walked<T = ()> = Result<T, Stop>;

/// Results so far, and memory that is reused from record to record.
#[derive(Default)]
pub(crate) struct Work {
    pub findings: Findings,
    pub decrypted: usize,
    /// An opened envelope held another.
    pub uncovered_more: bool,
    /// Why a survey could not read some part.
    pub unsurveyed: Option<String>,
    /// What a condition names of the record.
    pub collected: Collected,
    /// A stack of counters for walkers.
    pub counts: Vec<usize>,
    /// Some rule has been told that the current part is unreadable.
    was_unreadable: bool,
    /// Bytes that this stage has added to the record.
    growth: usize,
    headers: HeaderEdits,
    buffers: Vec<Vec<u8>>,
    edits: Vec<Edits>,
    spans: Vec<Span>,
    masked_spans: Vec<MaskedSpan>,
    path: String,
    name_hashes: HashMap<Box<[u8]>, FieldHash>,
}

impl Work {
    pub fn take_buffer(&mut self) -> Vec<u8> {
        self.buffers.pop().unwrap_or_default()
    }

    pub fn keep_buffer(&mut self, mut buffer: Vec<u8>) {
        if (1..=MAX_KEPT_BUFFER).contains(&buffer.capacity()) {
            buffer.clear();
            self.buffers.push(buffer);
        }
    }

    fn take_edits(&mut self) -> Edits {
        self.edits.pop().unwrap_or_default()
    }

    fn keep_edits(&mut self, mut edits: Edits) {
        if edits.capacity() <= MAX_KEPT_BUFFER {
            edits.clear();
            self.edits.push(edits);
        }
    }

    fn name_hash(&mut self, name: &[u8]) -> FieldHash {
        let name = hashed_part(name);
        if let Some(&hash) = self.name_hashes.get(name) {
            return hash;
        }
        if self.name_hashes.len() >= MAX_CACHED_NAMES {
            self.name_hashes.clear();
        }
        *self
            .name_hashes
            .entry(name.into())
            .or_insert(field_hash(name))
    }
}

/// How far a pass had come, so that a walk which fails halfway leaves no trace.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    findings: usize,
    decrypted: usize,
    header_edits: usize,
}

pub(crate) struct Pass<'a> {
    mode: Mode,
    part: Part,
    pub plan: &'a Plan,
    resources: &'a dyn Resources,
    headers: Headers<'a>,
    pub work: &'a mut Work,
    visit: &'a mut dyn FnMut(&Leaf),
    /// An enforcing `in: payload` rule covers this part.
    is_covered: bool,
}

impl<'a> Pass<'a> {
    /// Whether values matter even where no rule looks.
    #[inline]
    fn visits_all(&self) -> bool {
        matches!(self.mode, Mode::Decrypt | Mode::Survey)
    }

    /// Whether anything at or below a place in this state can matter.
    #[inline]
    pub fn enters(&self, state: &State) -> bool {
        !state.is_dead() || self.visits_all()
    }

    /// Whether a string or bytes in this state must be handed to [`Self::leaf`].
    #[inline]
    pub fn wants_text(&self, state: &State) -> bool {
        !state.selected.is_empty() || !state.pointing.is_empty() || self.visits_all()
    }

    /// Likewise for any other scalar.
    #[inline]
    pub fn wants_scalar(&self, state: &State) -> bool {
        !state.selected.is_empty() || self.mode == Mode::Survey || self.restores()
    }

    /// Whether headers carry values that belong back in this part.
    #[inline]
    pub fn restores(&self) -> bool {
        self.mode == Mode::Decrypt && self.part == Part::Value && self.work.headers.carries_any()
    }

    /// Whether bytes that mention no envelope can be passed over.
    #[inline]
    pub fn seeks_only_envelopes(&self) -> bool {
        self.mode == Mode::Decrypt && !self.restores()
    }

    /// The state once a schema's record names or tags are noted.
    #[inline]
    pub fn marked(
        &self,
        mut state: &'a State,
        marks: &[LabelId],
        symbols: &[Symbol],
    ) -> Walked<&'a State> {
        for &mark in marks {
            state = self.plan.automaton.mark(state, symbols[mark])?;
        }
        Ok(state)
    }

    /// The state for a container's contents. If it is not `state` itself, some rule takes the
    /// container whole, and the walker must call [`Self::whole`] after the contents.
    pub fn inside(&self, state: &'a State, container: Container) -> Walked<&'a State> {
        if state.selected.is_empty() || self.mode == Mode::Survey {
            return Ok(state);
        }
        Ok(self.plan.automaton.inside(state, container)?)
    }

    /// Decides about one non-null scalar.
    pub fn leaf(&mut self, place: &Place<'_, 'a>, value: &Value, target: Target) -> Walked {
        match self.mode {
            Mode::Decrypt => self.decrypt(place, value, target),
            Mode::Survey => {
                self.survey(place, value);
                Ok(())
            }
            Mode::Collect => self.collect(place, value),
            _ => self.act(place, value, None, target),
        }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            findings: self.work.findings.list.len(),
            decrypted: self.work.decrypted,
            header_edits: self.work.headers.len(),
        }
    }

    fn rewind(&mut self, checkpoint: Checkpoint) {
        self.work.findings.list.truncate(checkpoint.findings);
        self.work.decrypted = checkpoint.decrypted;
        self.work.headers.truncate(checkpoint.header_edits);
    }

    /// Whether the record must wait for something unavailable, rather than go on with a finding.
    fn waits(&self, enforces: bool) -> bool {
        match self.mode {
            Mode::Produce | Mode::Fetch => enforces,
            Mode::Notice => false,
            Mode::Observe | Mode::Decrypt | Mode::Survey | Mode::Collect => true,
        }
    }
}
