use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use serde_json::value::RawValue;
use tokio::time::sleep;
use topicveil_api::{ControlError, GenerationAnswer, PolicyGrant, PolicyRuleSet, Violation};
use topicveil_engine::{
    Generation, GenerationId, Lookup, Need, Outcome, Record, SchemaFormat, SchemaId, SchemaSource,
    WriterMaterial,
};

use super::*;

const PLAIN: &[u8] = br#"{"ssn":"111-22-1212"}"#;
const FRAMED: &[u8] = b"\0\0\0\0\x01\x06abc";
const ENCRYPT: &str = r#"{"rules":[{"field":"ssn","action":"encrypt"}]}"#;

/// An operator that can be switched off.
struct Operator {
    policies: watch::Sender<Option<Arc<Policy>>>,
    generation: Generation,
    is_down: AtomicBool,
    refuses_writers: AtomicBool,
    lease_seconds: AtomicU64,
    events: Mutex<Vec<Violation>>,
    report: Mutex<Report>,
}

impl Operator {
    async fn serving(spec: &str, granted: bool) -> (Arc<Self>, Arc<Inspector>) {
        let operator = Arc::new(Self {
            policies: watch::Sender::new(None),
            generation: Generation::random(false).unwrap(),
            is_down: AtomicBool::new(false),
            refuses_writers: AtomicBool::new(false),
            lease_seconds: AtomicU64::new(3600),
            events: Mutex::default(),
            report: Mutex::default(),
        });
        operator.send(spec, granted);
        let inspector = Inspector::start(operator.clone()).await;
        eventually(async || !lock(&operator.report).version.is_empty()).await;
        (operator, inspector)
    }

    fn send(&self, spec: &str, granted: bool) {
        let spec = RawValue::from_string(spec.into()).unwrap().into();
        let grant = PolicyGrant {
            topics: vec!["people".into()],
            keys: vec!["default".into()],
            ..Default::default()
        };
        self.policies.send_replace(Some(Arc::new(Policy {
            rule_sets: vec![PolicyRuleSet {
                name: "shop/rules".into(),
                cluster: false,
                generation: 1,
                spec,
            }],
            grants: granted.then_some(grant).into_iter().collect(),
            connections: vec![Connection {
                name: "default".into(),
                ..Default::default()
            }],
            keys: [("default".into(), self.generation.id())].into(),
            ..Default::default()
        })));
    }

    fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }

    fn answer(&self) -> Result<(), ControlError> {
        match self.is_down.load(Ordering::Relaxed) {
            true => Err(ControlError::Unavailable("down".into())),
            false => Ok(()),
        }
    }
}

#[async_trait]
impl Control for Operator {
    async fn module(&self, _: &str) -> Result<Vec<u8>, ControlError> {
        self.answer().map(|()| Vec::new())
    }

    async fn audit(
        &self,
        _: &str,
        _: &[topicveil_api::Usage],
        _: bool,
    ) -> Result<(), ControlError> {
        self.answer()
    }

    fn policies(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policies.subscribe()
    }

    async fn schema(&self, _: &str, _: &SchemaId) -> Result<Option<SchemaSource>, ControlError> {
        let text =
            r#"{"type":"record","name":"P","fields":[{"name":"ssn","type":"string"}]}"#.into();
        self.answer().map(|()| {
            Some(SchemaSource {
                format: SchemaFormat::Avro,
                text,
                references: vec![],
                tags: Default::default(),
            })
        })
    }

    async fn writer_key(&self, _: &str) -> Result<WriterMaterial, ControlError> {
        if self.refuses_writers.load(Ordering::Relaxed) {
            return Err(ControlError::Refused("no grant".into()));
        }
        self.answer()
            .map(|()| self.generation.derive_writer().unwrap())
    }

    async fn generation(&self, _: &GenerationId) -> Result<GenerationAnswer, ControlError> {
        let (key, generation) = ("default".into(), self.generation.clone());
        self.answer().map(|()| GenerationAnswer::Granted {
            key,
            generation,
            lease_seconds: self.lease_seconds.load(Ordering::Relaxed),
        })
    }

    async fn publish(&self, _: &str, events: &[Violation]) -> Result<(), ControlError> {
        self.answer()
            .map(|()| lock(&self.events).extend_from_slice(events))
    }

    async fn report(&self, report: &Report) -> Result<(), ControlError> {
        self.answer().map(|()| *lock(&self.report) = report.clone())
    }
}

pub(super) async fn eventually(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap();
}

type Step = fn(&TopicPolicy, &Record, &mut Outcome) -> Result<(), Need>;

/// Runs one record as a data path does, and returns the value that would go on.
async fn run(
    inspector: &Arc<Inspector>,
    topic: &str,
    step: Step,
    value: &[u8],
) -> Result<Vec<u8>, ControlError> {
    let origin = Origin {
        connection: "default".into(),
        topic: topic.into(),
        ..Default::default()
    };
    let mut topic = inspector.topic("default", topic);
    let (record, mut outcome) = (
        Record {
            value: Some(value),
            ..Default::default()
        },
        Outcome::default(),
    );
    while let Err(need) = step(&topic, &record, &mut outcome) {
        topic.resolve(need).await?;
    }
    let mut tally = Tally::default();
    tally.add(0, &record, outcome.findings());
    inspector.report(&origin, None, &tally);
    Ok(outcome.value().unwrap_or(value).to_vec())
}

#[tokio::test]
async fn with_the_operator_down_keys_looked_up_in_advance_still_work() {
    let (operator, inspector) = Operator::serving(ENCRYPT, true).await;
    eventually(async || {
        let cache = inspector.cache();
        let id = operator.generation.id();
        matches!(
            (cache.writers.get("default"), cache.generations.get(&id)),
            (Lookup::Found(_), Lookup::Found(_))
        )
    })
    .await;
    operator.set_down(true);
    let sealed = run(&inspector, "people", TopicPolicy::produce, PLAIN)
        .await
        .unwrap();
    assert_ne!(sealed, PLAIN);
    assert_eq!(
        run(&inspector, "people", TopicPolicy::fetch, &sealed)
            .await
            .unwrap(),
        PLAIN
    );
}

#[tokio::test]
async fn a_lease_that_cannot_be_renewed_ends_in_an_error_not_in_ciphertext() {
    let (operator, inspector) = Operator::serving(ENCRYPT, false).await;
    let sealed = run(&inspector, "people", TopicPolicy::produce, PLAIN)
        .await
        .unwrap();
    let read = async || run(&inspector, "people", TopicPolicy::fetch, &sealed).await;
    operator.lease_seconds.store(2, Ordering::Relaxed);
    operator.send(ENCRYPT, true);
    eventually(async || read().await.as_deref() == Ok(PLAIN)).await;

    operator.set_down(true);
    eventually(async || {
        read()
            .await
            .inspect(|value| assert_eq!(value, PLAIN))
            .is_err()
    })
    .await;
    operator.set_down(false);
    eventually(async || read().await.as_deref() == Ok(PLAIN)).await;
}

#[tokio::test]
async fn decryption_follows_the_grant_and_its_topics() {
    let (operator, inspector) = Operator::serving(ENCRYPT, false).await;
    let sealed = run(&inspector, "people", TopicPolicy::produce, PLAIN)
        .await
        .unwrap();
    let mut policies = inspector.policies();
    for granted in [true, false] {
        operator.send(ENCRYPT, granted);
        policies.changed().await.unwrap();
        let read = run(&inspector, "people", TopicPolicy::fetch, &sealed)
            .await
            .unwrap();
        assert_eq!(read, if granted { PLAIN } else { &sealed });
        assert_eq!(
            run(&inspector, "other", TopicPolicy::fetch, &sealed)
                .await
                .unwrap(),
            sealed
        );
    }
}

#[tokio::test]
async fn an_outage_stops_enforcing_rules_and_observers_but_not_reporting_traffic() {
    let (operator, enforcing) = Operator::serving(ENCRYPT, false).await;
    operator.set_down(true);
    assert!(
        run(&enforcing, "people", TopicPolicy::produce, FRAMED)
            .await
            .is_err()
    );
    operator.set_down(false);
    let produce = async || run(&enforcing, "people", TopicPolicy::produce, FRAMED).await;
    eventually(async || {
        produce()
            .await
            .inspect(|value| assert_ne!(value, FRAMED))
            .is_ok()
    })
    .await;

    let (operator, reporting) = Operator::serving(r#"{"rules":[{"field":"ssn"}]}"#, false).await;
    operator.set_down(true);
    assert_eq!(
        run(&reporting, "people", TopicPolicy::produce, FRAMED)
            .await
            .unwrap(),
        FRAMED
    );
    assert!(
        run(&reporting, "people", TopicPolicy::observe, FRAMED)
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_rule_from_a_newer_release_holds_its_topics_and_says_so() {
    let newer = r#"{"topics":["people"],"rules":[{"field":"ssn","action":"shred"}]}"#;
    let (operator, inspector) = Operator::serving(newer, false).await;
    let error = run(&inspector, "people", TopicPolicy::produce, PLAIN)
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("shop/rules") && error.to_string().contains("shred"),
        "{error}"
    );
    assert!(inspector.topic("default", "people").enforces_produce());
    assert_eq!(
        run(&inspector, "people", TopicPolicy::fetch, PLAIN)
            .await
            .unwrap(),
        PLAIN
    );
    assert_eq!(
        run(&inspector, "other", TopicPolicy::produce, PLAIN)
            .await
            .unwrap(),
        PLAIN
    );
    let report = lock(&operator.report);
    assert_eq!(
        (report.rule_sets.len(), &*report.warnings[0].reason),
        (0, "RulesNotUnderstood")
    );
}

#[tokio::test]
async fn events_wait_out_an_outage() {
    let (operator, inspector) = Operator::serving(ENCRYPT, false).await;
    operator.set_down(true);
    for _ in 0..25 {
        run(&inspector, "people", TopicPolicy::produce, PLAIN)
            .await
            .unwrap();
    }
    eventually(async || lock(&inspector.warnings).contains_key("EventsNotPublished")).await;
    operator.set_down(false);
    inspector.flush().await;
    assert_eq!(
        lock(&operator.events)
            .iter()
            .map(|event| event.count)
            .sum::<u64>(),
        25
    );
}

#[tokio::test]
async fn a_deleted_connection_keeps_its_framing_and_its_schemas() {
    const APICURIO: &[u8] = b"\0\0\0\0\0\0\0\0\x01\x06abc";
    let mask = r#"{"rules":[{"field":"ssn","action":"mask"}]}"#;
    let (operator, inspector) = Operator::serving(mask, false).await;
    let connection = Connection {
        name: "default".into(),
        framing: topicveil_rules::Framing::Apicurio2,
        registry: Some("http://registry".into()),
        ..Default::default()
    };
    for connections in [vec![connection], vec![]] {
        let policy = Policy::clone(&inspector.policies().borrow());
        inspector.apply(Arc::new(Policy {
            connections,
            ..policy
        }));
        let masked = run(&inspector, "people", TopicPolicy::produce, APICURIO).await;
        assert_eq!(masked.unwrap(), [&APICURIO[..9], &[0]].concat());
        operator.set_down(true);
    }
}

#[tokio::test]
async fn a_need_for_rules_is_met_once_they_are_corrected() {
    let newer = r#"{"rules":[{"field":"ssn","action":"shred"}]}"#;
    let (operator, inspector) = Operator::serving(newer, false).await;
    let topic = || inspector.topic("default", "people");
    let observe = || topic().observe(&Record::default(), &mut Outcome::default());
    let need = observe().unwrap_err();
    assert!(topic().resolve(need.clone()).await.is_err());

    let mut policies = inspector.policies();
    operator.send(ENCRYPT, false);
    policies.changed().await.unwrap();
    assert_eq!(topic().resolve(need).await, Ok(()));
    assert!(observe().is_ok());
}

#[tokio::test]
async fn a_refused_writer_key_is_neither_warned_of_nor_asked_for_until_a_record_needs_it() {
    let (operator, inspector) = Operator::serving(r#"{"rules":[{"field":"a"}]}"#, false).await;
    operator.refuses_writers.store(true, Ordering::Relaxed);
    operator.send(ENCRYPT, false);
    eventually(async || inspector.cache().refused_writers.contains("default")).await;
    let (rules, key) = (
        inspector.rules.load_full(),
        Request::WriterKey("default".into()),
    );
    let wanted = inspector
        .cache()
        .wanted_keys(&rules.policy, &rules.engine, Instant::now());
    assert!(!wanted.contains(&key));
    assert_eq!(inspector.current_report().warnings, []);

    operator.refuses_writers.store(false, Ordering::Relaxed);
    let produce = async || run(&inspector, "people", TopicPolicy::produce, PLAIN).await;
    assert!(produce().await.is_err());
    assert_eq!(
        inspector.current_report().warnings[0].reason,
        WRITER_KEY_UNAVAILABLE
    );
    eventually(async || inspector.current_report().warnings.is_empty()).await;
    assert!(produce().await.is_ok());
}
