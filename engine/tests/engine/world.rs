//! Rules, schemas and keys, held in memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};
use topicveil_engine::*;
use topicveil_rules::Framing;

pub struct World {
    pub rules: TopicRules,
    pub framing: Framing,
    pub is_granted: bool,
    pub any_field: bool,
    pub masks_ungranted: bool,
    pub is_compacted: bool,
    pub circumstances: ConditionContext,
    pub modules: HashMap<String, Module>,
    schemas: HashMap<SchemaId, Schema>,
    writers: HashMap<&'static str, WriterKey>,
    readers: HashMap<GenerationId, ReaderKey>,
    /// For writing, and for recognising only.
    pseudonyms: HashMap<(&'static str, bool), PseudonymKey>,
    /// Each person's secret, under any key. None once it is erased.
    people: Mutex<HashMap<SubjectDigest, (SecretId, Option<SubjectSecret>)>>,
}

/// A record as the rules left it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<OwnedHeader>,
}

impl Message {
    pub fn of(value: impl AsRef<[u8]>) -> Self {
        let value = Some(value.as_ref().to_vec());
        Self {
            value,
            ..Self::default()
        }
    }

    pub fn with_header(mut self, name: &str, value: &[u8]) -> Self {
        self.headers.push(OwnedHeader {
            name: name.into(),
            value: Some(value.into()),
        });
        self
    }

    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(self.bytes()).unwrap()
    }
}

/// The record, or why it was blocked; and the findings.
pub type Passed = (Result<Message, String>, Vec<Finding>);

pub fn rule_set(name: &str, spec: Value) -> RuleSet {
    RuleSet {
        name: name.into(),
        cluster: !name.contains('/'),
        spec: serde_json::from_value(spec).unwrap(),
    }
}

/// Confluent's prefix for schema 1, then the body.
pub fn framed(body: &[u8]) -> Message {
    Message::of([&[0, 0, 0, 0, 1], body].concat())
}

impl World {
    pub fn new(rules: Value) -> Self {
        Self::of_sets(&[rule_set("shop/r", json!({"rules": rules}))])
    }

    /// It has the keys `default`, `other` and, deterministic, `joins`.
    pub fn of_sets(sets: &[RuleSet]) -> Self {
        let mut world = Self {
            rules: Engine::new(sets).unwrap().topic("topic"),
            framing: Framing::Confluent,
            is_granted: true,
            any_field: false,
            masks_ungranted: false,
            is_compacted: false,
            circumstances: ConditionContext::default(),
            modules: HashMap::new(),
            schemas: HashMap::new(),
            writers: HashMap::new(),
            readers: HashMap::new(),
            pseudonyms: HashMap::new(),
            people: Mutex::default(),
        };
        for name in ["default", "other", "joins"] {
            world.add_key(name, &Generation::random(name == "joins").unwrap());
        }
        world
    }

    pub fn add_key(&mut self, name: &'static str, generation: &Generation) {
        let writer = WriterKey::new(&generation.derive_writer().unwrap()).unwrap();
        self.writers.insert(name, writer);
        for writes in [false, true] {
            let key = PseudonymKey::new(&generation.derive_pseudonyms(writes).unwrap());
            self.pseudonyms.insert((name, writes), key);
        }
        self.readers
            .insert(generation.id(), ReaderKey::new(generation).unwrap());
    }

    /// What is then written for the person is emptied, as `migrate` would have it.
    pub fn erase(&self, id: &str) {
        let mut people = self.people.lock().unwrap();
        people.get_mut(&SubjectDigest::of(id).unwrap()).unwrap().1 = None;
    }

    pub fn people(&self) -> usize {
        self.people.lock().unwrap().len()
    }

    pub fn forget_key(&mut self, name: &str) {
        self.readers
            .remove(&self.writers.remove(name).unwrap().generation());
    }

    pub fn with_schema(self, format: SchemaFormat, text: impl ToString) -> Self {
        self.with_source(
            SchemaId::Id(1),
            SchemaSource {
                format,
                text: text.to_string(),
                references: vec![],
                tags: Default::default(),
            },
        )
    }

    pub fn with_source(mut self, id: SchemaId, source: SchemaSource) -> Self {
        self.schemas.insert(id, Schema::compile(&source));
        self
    }

    pub fn try_produce(&self, message: &Message) -> Result<Passed, Need> {
        pass(message, |record, outcome| {
            self.rules.produce(record, self, outcome)
        })
    }

    pub fn produce(&self, message: &Message) -> Passed {
        self.try_produce(message).unwrap()
    }

    pub fn try_fetch(&self, message: &Message) -> Result<Passed, Need> {
        pass(message, |record, outcome| {
            self.rules.fetch(record, self, outcome)
        })
    }

    pub fn fetch(&self, message: &Message) -> Passed {
        self.try_fetch(message).unwrap()
    }

    /// The names of the reasons for which part of a produced record passes unread.
    pub fn unread(&self, message: &Message) -> Vec<&'static str> {
        self.unread_by(message, TopicRules::produce)
    }

    pub fn unread_by(
        &self,
        message: &Message,
        run: fn(&TopicRules, &Record, &dyn Resources, &mut Outcome) -> Result<(), Need>,
    ) -> Vec<&'static str> {
        let reasons = RefCell::new(Vec::new());
        let step = |record: &Record, outcome: &mut Outcome| {
            run(&self.rules, record, self, outcome)?;
            reasons.replace(outcome.unread().map(UnreadReason::name).collect());
            Ok(())
        };
        drop(pass(message, step).unwrap());
        reasons.take()
    }

    pub fn observe(&self, message: &Message) -> Vec<Finding> {
        pass(message, |record, outcome| {
            self.rules.observe(record, self, outcome)
        })
        .unwrap()
        .1
    }

    pub fn written(&self, message: &Message) -> Message {
        self.produce(message).0.unwrap()
    }

    pub fn read(&self, message: &Message) -> Message {
        self.fetch(message).0.unwrap()
    }
}

fn pass(
    message: &Message,
    step: impl Fn(&Record, &mut Outcome) -> Result<(), Need>,
) -> Result<Passed, Need> {
    let headers: Vec<_> = message.headers.iter().map(OwnedHeader::as_header).collect();
    let record = Record {
        key: message.key.as_deref(),
        value: message.value.as_deref(),
        headers: &headers,
    };
    let mut outcome = Outcome::default();
    step(&record, &mut outcome)?;
    let after = Message {
        key: outcome.key().or(record.key).map(Vec::from),
        value: outcome.value().or(record.value).map(Vec::from),
        headers: outcome.headers().unwrap_or(&message.headers).to_vec(),
    };
    let findings = outcome.findings().iter().map(|it| Finding::clone(it));
    let withheld = (outcome.verdict() == Verdict::Blocked).then(|| "withheld".into());
    Ok((
        outcome.block_reason().or(withheld).map_or(Ok(after), Err),
        findings.collect(),
    ))
}

/// The bytes with a few of them changed, dropped or added.
pub fn damaged(random: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        match random.u8(..4) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, random.u8(..)),
            _ if at == bytes.len() => {}
            2 => bytes[at] = random.u8(..),
            _ => drop(bytes.remove(at)),
        }
    }
    bytes
}

pub fn random_text(random: &mut fastrand::Rng) -> String {
    let letters = [
        'a', 'Z', '7', ' ', '"', '\\', '\n', '/', 'é', '😀', '\u{d55c}',
    ];
    let length = if random.u8(..10) == 0 {
        200
    } else {
        random.usize(1..12)
    };
    (0..length)
        .map(|_| letters[random.usize(..letters.len())])
        .collect()
}

impl Resources for World {
    fn framing(&self) -> Framing {
        self.framing
    }

    fn schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        self.schemas.get(id).map_or(Lookup::Unknown, Lookup::Found)
    }

    fn writer_key(&self, name: &str) -> Lookup<&WriterKey> {
        self.writers
            .get(name)
            .map_or(Lookup::Missing, Lookup::Found)
    }

    fn generation(&self, id: &GenerationId) -> Lookup<Access<'_>> {
        match self.readers.get(id) {
            Some(key) if self.is_granted => Lookup::Found(Access::Granted {
                key,
                any_field: self.any_field,
            }),
            Some(_) => Lookup::Found(Access::Known),
            None => Lookup::Unknown,
        }
    }

    fn subject_writer(&self, key: &str, subject: &SubjectDigest) -> Lookup<Option<SubjectWriter>> {
        let new = || (SecretId::random().unwrap(), SubjectSecret::random().ok());
        let (id, secret) = self
            .people
            .lock()
            .unwrap()
            .entry(*subject)
            .or_insert_with(new)
            .clone();
        let (generation, salt) = (self.writers[key].generation(), [7; 8]);
        Lookup::Found(secret.map(|it| SubjectWriter {
            secret: SecretRef {
                generation,
                id,
                check: [0; 4],
            },
            salt,
            key: it.derive(&salt).unwrap(),
        }))
    }

    fn subject_secret(&self, secret: &SecretRef) -> Lookup<SubjectAccess> {
        let people = self.people.lock().unwrap();
        match people.values().find(|it| it.0 == secret.id).cloned() {
            Some((_, Some(secret))) => Lookup::Found(SubjectAccess::Granted {
                secret,
                any_field: self.any_field,
            }),
            Some((_, None)) => Lookup::Found(SubjectAccess::Erased),
            None => Lookup::Unknown,
        }
    }

    fn pseudonym_key(&self, name: &str, writes: bool) -> Lookup<&PseudonymKey> {
        let found = self.pseudonyms.iter().find(|it| *it.0 == (name, writes));
        found.map_or(Lookup::Missing, |it| Lookup::Found(it.1))
    }

    fn masks_ungranted(&self) -> bool {
        self.masks_ungranted
    }

    fn circumstances(&self) -> &ConditionContext {
        &self.circumstances
    }

    fn module(&self, sha256: &str) -> Lookup<&Module> {
        self.modules
            .get(sha256)
            .map_or(Lookup::Missing, Lookup::Found)
    }

    fn is_compacted(&self) -> bool {
        self.is_compacted
    }

    fn decrypts(&self) -> bool {
        self.is_granted
    }
}
