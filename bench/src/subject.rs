//! The engine, with all that it asks for at hand.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use topicveil_engine::*;
use topicveil_rules::Framing;

use crate::orders::{AVRO, PROTOBUF};

pub struct Subject {
    rules: TopicRules,
    schemas: [Schema; 2],
    key: WriterKey,
    granted: Option<ReaderKey>,
    caesar: Module,
    context: ConditionContext,
}

impl Subject {
    pub fn new(spec: Value) -> Result<Self> {
        let set = RuleSet {
            name: "bench".into(),
            cluster: true,
            spec: serde_json::from_value(spec)?,
        };
        let schemas = [
            (SchemaFormat::Avro, AVRO),
            (SchemaFormat::Protobuf, PROTOBUF),
        ];
        Ok(Self {
            rules: Engine::new(&[set])?.topic("orders"),
            schemas: schemas.map(|(format, text)| {
                Schema::compile(&SchemaSource {
                    format,
                    text: text.into(),
                    references: Vec::new(),
                    tags: Default::default(),
                })
            }),
            key: WriterKey::new(&Generation::random(false)?.derive_writer()?)?,
            granted: None,
            caesar: Module::compile(include_bytes!("caesar.wat")),
            context: ConditionContext::default(),
        })
    }

    pub fn of_rules(rules: &[Value]) -> Result<Self> {
        Self::new(json!({ "rules": rules }))
    }

    /// With no rules, and a grant.
    pub fn reading(generation: &Generation) -> Result<Self> {
        Ok(Self {
            rules: Engine::default().topic("orders"),
            granted: Some(ReaderKey::new(generation)?),
            ..Self::of_rules(&[json!({"field": "name"})])?
        })
    }

    pub fn fetch(&self, value: Unframed, outcome: &mut Outcome) -> Result<()> {
        Ok(self.rules.fetch_unframed(value, self, outcome)?)
    }

    /// Fails unless the rules had an effect, so that no figure is of work left undone.
    pub fn produce(
        &self,
        value: &[u8],
        headers: &[Header],
        outcome: &mut Outcome,
    ) -> Result<usize> {
        self.rules.produce(
            &Record {
                key: None,
                value: Some(value),
                headers,
            },
            self,
            outcome,
        )?;
        match outcome.verdict() {
            Verdict::Changed => Ok(outcome.value().map_or(0, <[u8]>::len)),
            Verdict::Unchanged if outcome.findings().len() > 1 => Ok(outcome.findings().len()),
            _ => bail!("the rules did not apply: {:?}", outcome.findings()),
        }
    }
}

impl Resources for Subject {
    fn framing(&self) -> Framing {
        Framing::Confluent
    }

    fn schema(&self, id: &SchemaId) -> Lookup<&Schema> {
        Lookup::Found(&self.schemas[usize::from(*id == SchemaId::Id(2))])
    }

    fn writer_key(&self, _: &str) -> Lookup<&WriterKey> {
        Lookup::Found(&self.key)
    }

    fn generation(&self, _: &GenerationId) -> Lookup<Access<'_>> {
        let any_field = false;
        match &self.granted {
            Some(key) => Lookup::Found(Access::Granted { key, any_field }),
            None => Lookup::Unknown,
        }
    }

    fn decrypts(&self) -> bool {
        self.granted.is_some()
    }

    fn masks_ungranted(&self) -> bool {
        false
    }

    fn circumstances(&self) -> &ConditionContext {
        &self.context
    }

    fn module(&self, _: &str) -> Lookup<&Module> {
        Lookup::Found(&self.caesar)
    }
}
