//! Rules, checked and made ready to run.

mod matcher;
mod path;
mod validate;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use topicveil_rules::{Action, Direction, OnUnreadable, Part, PiiRuleSpec, Pseudonym, Rule};

use crate::actions::CompiledMask;
use crate::condition::Condition;
use crate::crypto::{FieldHash, field_hash};
use crate::walk::Container;

pub(crate) use matcher::Matcher;
pub(crate) use matcher::name_for_detectors;
pub(crate) use path::{Path, Segment, push_escaped};

/// Why a rule set cannot be used, and what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct RuleError {
    /// Relative to `spec`, such as `rules[2].regex`.
    pub path: String,
    pub problem: String,
}

impl RuleError {
    pub(crate) fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            problem: problem.into(),
        }
    }
}

/// Succeeds exactly when [`Engine::new`](crate::Engine::new) would accept the spec.
pub fn validate(spec: &PiiRuleSpec) -> Result<(), RuleError> {
    CompiledSet::new("", false, spec).map(drop)
}

pub(crate) struct CompiledSet {
    pub topics: Vec<String>,
    pub rules: Vec<Arc<CompiledRule>>,
    pub processors: Vec<Processor>,
    pub cluster: bool,
    pub options: Arc<SetOptions>,
}

#[derive(Clone)]
pub(crate) struct Processor {
    /// `shop/customer[caesar]`
    pub name: String,
    pub sha256: String,
    pub cluster: bool,
}

/// What the rules of one set have in common.
pub(crate) struct SetOptions {
    pub name: String,
    pub dry_run: bool,
    pub on_unreadable: OnUnreadable,
    /// None in a dry run.
    pub quarantine_key: Option<String>,
    /// A set that names its topics expects every record in them to have fields.
    pub names_topics: bool,
}

impl CompiledSet {
    pub fn new(name: &str, cluster: bool, spec: &PiiRuleSpec) -> Result<Self, RuleError> {
        validate::check_set(spec)?;
        let set = Arc::new(SetOptions {
            name: name.into(),
            dry_run: spec.dry_run,
            on_unreadable: spec.unreadable_action(),
            quarantine_key: spec.quarantine_key.clone().filter(|_| !spec.dry_run),
            names_topics: !spec.topics.is_empty(),
        });
        let rules = spec.rules.iter().enumerate().map(|(index, rule)| {
            CompiledRule::new(&set, index, rule)
                .map(Arc::new)
                .map_err(|error| {
                    RuleError::new(format!("rules[{index}].{}", error.path), error.problem)
                })
        });
        Ok(Self {
            topics: spec.topics.clone(),
            // A processor can only be run or not, and a dry run changes nothing.
            processors: spec
                .processors
                .iter()
                .filter(|_| !spec.dry_run)
                .map(|it| Processor {
                    name: format!("{name}[{}]", it.name),
                    sha256: it.sha256.clone(),
                    cluster,
                })
                .collect(),
            cluster,
            rules: rules.collect::<Result<_, _>>()?,
            options: set,
        })
    }
}

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

pub(crate) struct CompiledRule {
    /// No other rule in this process has had it.
    pub serial: u64,
    pub set: Arc<SetOptions>,
    pub index: usize,
    /// `shop/customer[0]`
    pub name: String,
    pub part: Part,
    pub direction: Direction,
    pub path: Path,
    pub matcher: Matcher,
    pub action: Action,
    pub mask: CompiledMask,
    pub key: String,
    pub in_header: bool,
    /// As the rule spells it.
    pub subject: Option<String>,
    /// Its action's, or its stand-in.
    pub pseudonym: Option<Pseudonym>,
    /// The last name in its path, with the hash that binds an envelope to that.
    own_field: Option<(String, FieldHash)>,
    pub when: Option<Arc<Condition>>,
    seen: AtomicBool,
}

impl CompiledRule {
    fn new(set: &Arc<SetOptions>, index: usize, rule: &Rule) -> Result<Self, RuleError> {
        validate::check_rule(rule)?;
        let path = Path::new(rule)?;
        let last_name = path.names().last();
        let own_field = last_name.map(|it| (it.into(), field_hash(it.as_bytes())));
        Ok(Self {
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
            set: set.clone(),
            index,
            name: format!("{}[{index}]", set.name),
            part: rule.part,
            direction: rule.direction,
            path,
            own_field,
            matcher: Matcher::new(rule)?,
            action: rule.action,
            mask: CompiledMask::new(rule.mask.as_ref()),
            key: rule.key_name().into(),
            in_header: rule
                .encrypt
                .as_ref()
                .is_some_and(|encrypt| encrypt.in_header),
            subject: rule.subject().map(Into::into),
            pseudonym: rule.written_pseudonym().cloned(),
            when: rule
                .when
                .as_deref()
                .map(Condition::new)
                .transpose()
                .map_err(|problem| RuleError::new("when", problem))?
                .map(Arc::new),
            seen: AtomicBool::new(false),
        })
    }

    /// A rule that selects all that is at or below this path, and does nothing.
    pub fn selecting(names: &[String]) -> Self {
        let set = SetOptions {
            name: String::new(),
            dry_run: false,
            on_unreadable: OnUnreadable::Report,
            quarantine_key: None,
            names_topics: true,
        };
        Self {
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
            set: Arc::new(set),
            index: 0,
            name: String::new(),
            part: Part::Value,
            direction: Direction::Produce,
            path: Path::of_names(names),
            matcher: Matcher::Always,
            action: Action::Report,
            mask: CompiledMask::new(None),
            key: String::new(),
            in_header: false,
            subject: None,
            pseudonym: None,
            own_field: None,
            when: None,
            seen: AtomicBool::new(false),
        }
    }

    /// The hash of a name, if that is the last in its path.
    #[inline]
    pub fn hash_of(&self, name: &[u8]) -> Option<FieldHash> {
        let own = self.own_field.as_ref().filter(|it| it.0.as_bytes() == name);
        own.map(|it| it.1)
    }

    /// Whether a match changes or refuses the record.
    pub fn enforces(&self) -> bool {
        self.action != Action::Report && !self.set.dry_run
    }

    /// Whether what happens to the record depends on this rule being able to read it.
    pub fn must_read(&self) -> bool {
        self.enforces() || (self.set.on_unreadable != OnUnreadable::Report && !self.set.dry_run)
    }

    pub fn is_always(&self) -> bool {
        matches!(self.matcher, Matcher::Always)
    }

    /// Whether a match keeps the value from readers who hold the usual keys.
    pub fn removes(&self) -> bool {
        matches!(
            self.action,
            Action::Mask | Action::Pseudonymize | Action::Block | Action::Quarantine
        )
    }

    /// Whether a match leaves something else in the value's place.
    pub fn replaces(&self) -> bool {
        matches!(
            self.action,
            Action::Mask | Action::Encrypt | Action::Pseudonymize
        )
    }

    /// The pseudonym that is all that stays of a match.
    pub fn final_pseudonym(&self) -> Option<&Pseudonym> {
        (self.pseudonym.as_ref()).filter(|_| self.action == Action::Pseudonymize)
    }

    /// Whether both encrypt with one key, and for one person if any.
    pub fn has_key_of(&self, other: &Self) -> bool {
        self.key == other.key && self.subject == other.subject
    }

    pub fn stand_in(&self) -> Option<&Pseudonym> {
        (self.pseudonym.as_ref()).filter(|_| self.action == Action::Encrypt)
    }

    /// Whether it is meant to hide all of the field that it names, and does so value by value.
    pub fn hides_one_value(&self) -> bool {
        matches!(self.action, Action::Encrypt | Action::Pseudonymize)
            && self.is_always()
            && self.path.names_one_value
    }

    pub fn always_encrypts_in_place(&self) -> bool {
        self.action == Action::Encrypt && self.is_always() && self.enforces() && !self.in_header
    }

    pub fn detects(&self) -> bool {
        matches!(self.matcher, Matcher::Detect(..))
    }

    pub fn masks_spans(&self) -> bool {
        self.action == Action::Mask && self.detects()
    }

    /// Whether it tests each value as a whole, and so must be shown those of JSON in a string.
    pub fn tests_whole_values(&self) -> bool {
        !self.is_always() && !self.detects() && self.part != Part::Payload
    }

    /// Whether the rule acts on such a container as one value. Otherwise it acts on each value in it.
    pub fn takes_whole(&self, container: Container) -> bool {
        let is_free = matches!(container, Container::FreeObject | Container::FreeArray);
        let is_array = matches!(container, Container::FreeArray | Container::Array);
        let by_element = is_array && self.mask.is_custom && !self.path.has_pointer;
        let takes = match self.action {
            Action::Report | Action::Pseudonymize => false,
            Action::Encrypt if self.pseudonym.is_some() => false,
            Action::Mask => !by_element,
            Action::Encrypt | Action::Block | Action::Quarantine => is_free,
        };
        takes && self.is_always() && self.path.names_one_value
    }

    pub fn mark_seen(&self) {
        self.seen.store(true, Ordering::Relaxed);
    }

    pub fn was_seen(&self) -> bool {
        self.seen.load(Ordering::Relaxed)
    }
}
