use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use serde_json::json;
use tokio::sync::Semaphore;
use topicveil_api::{
    ControlError, GenerationAnswer, PolicyGrant, PolicyRuleSet, SubjectControl, Violation,
};
use topicveil_engine::{
    Generation, GenerationId, Lookup, Outcome, Record, Resources, SchemaId, SchemaSource,
    WriterMaterial,
};
use topicveil_rules::Framing;

use super::tests::eventually;
use super::*;

const MASK: &str = r#"{"rules":[{"field":"ssn","action":"mask"}]}"#;
const DRY_RUN: &str = r#"{"dryRun":true,"rules":[{"field":"ssn","action":"mask"}]}"#;
const ENCRYPT: &str = r#"{"rules":[{"field":"**.ssn","action":"encrypt"}]}"#;
const PLAIN: &[u8] = br#"{"ssn":"111-22-1212"}"#;

/// A registry with contexts and a key store, which count the questions.
pub(super) struct Outside {
    policies: watch::Sender<Option<Arc<Policy>>>,
    /// The name of the one field, by subject and ID.
    schemas: Mutex<HashMap<(String, u32), &'static str>>,
    /// Each writer key is of a new one.
    generations: Mutex<HashMap<GenerationId, Generation>>,
    is_down: AtomicBool,
    /// Each answer about a schema takes a permit.
    answers: Semaphore,
    asked: Mutex<Vec<SchemaId>>,
    subjects_of_uuids: Mutex<Vec<Option<String>>>,
    generations_asked: AtomicUsize,
    usage: Mutex<Vec<Usage>>,
    people: people::tests::ErasedMeanwhile,
}

impl Outside {
    pub(super) async fn serving(spec: &str) -> (Arc<Self>, Arc<Inspector>) {
        let spec = serde_json::from_str(spec).unwrap();
        let policy = Policy {
            rule_sets: vec![PolicyRuleSet::new("shop/rules", false, 1, &spec)],
            grants: vec![PolicyGrant {
                keys: vec!["default".into()],
                ..Default::default()
            }],
            ..Default::default()
        };
        let outside = Arc::new(Self {
            policies: watch::Sender::new(Some(Arc::new(policy))),
            schemas: Mutex::default(),
            generations: Mutex::default(),
            is_down: AtomicBool::new(false),
            answers: Semaphore::new(1 << 20),
            asked: Mutex::default(),
            subjects_of_uuids: Mutex::default(),
            generations_asked: AtomicUsize::new(0),
            usage: Mutex::default(),
            people: Default::default(),
        });
        (outside.clone(), Inspector::start(outside).await)
    }

    fn register(&self, subject: &str, id: u32, field: &'static str) {
        lock(&self.schemas).insert((subject.into(), id), field);
    }

    fn questions(&self) -> usize {
        lock(&self.asked).len()
    }

    fn hold_answers(&self) {
        self.answers.forget_permits(usize::MAX);
    }
}

#[async_trait]
impl Control for Outside {
    fn policies(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policies.subscribe()
    }

    async fn schema(&self, _: &str, _: &SchemaId) -> Result<Option<SchemaSource>, ControlError> {
        Err(ControlError::Invalid("no subject was named".into()))
    }

    async fn schema_of_subject(
        &self,
        _: &str,
        id: &SchemaId,
        subject: Option<&str>,
    ) -> Result<Option<SchemaSource>, ControlError> {
        let SchemaId::Id(number) = *id else {
            lock(&self.subjects_of_uuids).push(subject.map(Into::into));
            return Ok(None);
        };
        let entry = (subject.unwrap().to_owned(), number);
        let field = lock(&self.schemas).get(&entry).copied();
        lock(&self.asked).push(*id);
        self.answers.acquire().await.unwrap().forget();
        if self.is_down.load(Relaxed) {
            return Err(ControlError::Unavailable("down".into()));
        }
        Ok(field.map(|name| {
            let fields = json!([{"name": name, "type": "string"}]);
            let text = json!({"type": "record", "name": "P", "fields": fields}).to_string();
            serde_json::from_value(json!({"format": "avro", "text": text})).unwrap()
        }))
    }

    async fn writer_key(&self, _: &str) -> Result<WriterMaterial, ControlError> {
        let generation = Generation::random(false).unwrap();
        lock(&self.generations).insert(generation.id(), generation.clone());
        Ok(generation.derive_writer().unwrap())
    }

    async fn generation(&self, id: &GenerationId) -> Result<GenerationAnswer, ControlError> {
        self.generations_asked.fetch_add(1, Relaxed);
        let generation = lock(&self.generations).get(id).cloned();
        Ok(generation.map_or(GenerationAnswer::Unknown, |generation| {
            GenerationAnswer::Granted {
                key: "default".into(),
                generation,
                lease_seconds: 3600,
            }
        }))
    }

    fn subjects(&self) -> Option<&dyn SubjectControl> {
        Some(&self.people)
    }

    async fn publish(&self, _: &str, _: &[Violation]) -> Result<(), ControlError> {
        Ok(())
    }

    async fn report(&self, _: &Report) -> Result<(), ControlError> {
        Ok(())
    }

    async fn module(&self, _: &str) -> Result<Vec<u8>, ControlError> {
        Ok(Vec::new())
    }

    async fn audit(&self, _: &str, usage: &[Usage], _: bool) -> Result<(), ControlError> {
        lock(&self.usage).extend_from_slice(usage);
        Ok(())
    }
}

struct Values {
    values: Vec<Vec<u8>>,
    direction: Direction,
    runs: usize,
}

impl Values {
    fn new(direction: Direction, values: &[Vec<u8>]) -> Self {
        Self {
            values: values.into(),
            direction,
            runs: 0,
        }
    }
}

impl Batch for Values {
    type Output = Vec<Vec<u8>>;

    async fn run(&mut self, topic: &TopicPolicy, needs: &mut Needs) -> Self::Output {
        self.runs += 1;
        let outcome = &mut Outcome::default();
        let run = |value: &Vec<u8>| {
            let record = Record {
                value: Some(value),
                ..Default::default()
            };
            needs.check(match self.direction {
                Direction::Produce => topic.produce(&record, outcome),
                Direction::Fetch => topic.fetch(&record, outcome),
            })?;
            Some(outcome.value().unwrap_or(value).to_vec())
        };
        self.values.iter().filter_map(run).collect()
    }
}

async fn produce(
    inspector: &Arc<Inspector>,
    topic: &str,
    values: &[Vec<u8>],
) -> Result<Vec<Vec<u8>>, Lack> {
    let batch = &mut Values::new(Direction::Produce, values);
    let mut topic = inspector.topic("default", topic);
    topic.drive(batch, BatchOptions::without_deadline()).await
}

fn framed(id: u32, text: &str) -> Vec<u8> {
    let length = [2 * text.len() as u8];
    [&[0][..], &id.to_be_bytes(), &length, text.as_bytes()].concat()
}

fn longs(digits: u32, count: usize, random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
    let range = 10_u64.pow(digits - 1)..10_u64.pow(digits);
    let long = |_| random.u64(range.clone()).to_be_bytes().into();
    (0..count).map(long).collect()
}

#[tokio::test]
async fn thousands_of_unknown_ids_are_each_asked_for_once_in_one_round() {
    let (outside, inspector) = Outside::serving(MASK).await;
    outside.register("people-value", 5000, "ssn");
    let mut sent: Vec<_> = (1..=5000).map(|id| framed(id, "secret")).collect();
    let mut batch = Values::new(Direction::Produce, &sent);
    let mut topic = inspector.topic("default", "people");
    let stored = topic.drive(&mut batch, BatchOptions::without_deadline());
    sent[4999] = framed(5000, "");
    assert_eq!(stored.await.unwrap(), sent);
    assert_eq!((batch.runs, outside.questions()), (2, 5000));
}

#[tokio::test]
async fn one_record_with_more_generations_than_the_cache_holds_opens_in_one_round() {
    let (outside, inspector) = Outside::serving(ENCRYPT).await;
    let mut sealed = Vec::new();
    for _ in 0..5000 {
        let request = Request::WriterKey("default".into());
        let writer = ask::ask(&*outside, &Policy::default(), &inspector.compiled, &request).await;
        inspector.change_cache(|cache| cache.store(&request, &writer, Instant::now()));
        sealed.extend(
            produce(&inspector, "people", &[PLAIN.into()])
                .await
                .unwrap(),
        );
    }
    let array = |items: &[Vec<u8>]| [b"[", &items.join(&b',')[..], b"]"].concat();
    let mut batch = Values::new(Direction::Fetch, &[array(&sealed)]);
    let mut topic = inspector.topic("default", "people");
    let read = topic.drive(&mut batch, BatchOptions::without_deadline());
    assert!(read.await.unwrap() == [array(&vec![PLAIN.into(); 5000])]);
    let asked = outside.generations_asked.load(Relaxed);
    assert_eq!((batch.runs, asked), (2, 5000));
}

#[tokio::test]
async fn longs_cost_a_few_lookups_and_hide_no_framed_record() {
    let random = &mut fastrand::Rng::with_seed(1);
    for (rules, digits) in [(MASK, 15), (DRY_RUN, 15), (MASK, 12), (MASK, 16)] {
        let (outside, inspector) = Outside::serving(rules).await;
        for _ in 0..5 {
            let sent = longs(digits, 2000, random);
            assert!(produce(&inspector, "people", &sent).await.unwrap() == sent);
        }
        assert!(outside.questions() <= 5 * numbers::SAMPLE, "{digits}");
    }

    let (outside, inspector) = Outside::serving(MASK).await;
    let mut sent = longs(15, 2000, random);
    produce(&inspector, "people", &sent).await.unwrap();
    let among_longs = u32::from_be_bytes(sent[0][1..5].try_into().unwrap());
    // Two of these are eight bytes long.
    for (id, text) in [(7, "ab"), (100_001, "ab"), (among_longs, "secret")] {
        outside.register("people-value", id, "ssn");
        sent.push(framed(id, text));
        let stored = produce(&inspector, "people", &sent).await.unwrap();
        assert_eq!(stored.last(), Some(&framed(id, "")));
    }
}

#[tokio::test]
async fn a_schema_is_read_from_the_first_batch_after_it_appears() {
    let (outside, inspector) = Outside::serving(MASK).await;
    for (id, text) in [(1, "secret"), (2, "ab"), (100_001, "ab")] {
        let sent = [framed(id, text)];
        for _ in 0..2 * numbers::SAMPLE {
            assert_eq!(produce(&inspector, "people", &sent).await.unwrap(), sent);
        }
        outside.register("people-value", id, "ssn");
        let stored = produce(&inspector, "people", &sent).await.unwrap();
        assert_eq!(stored, [framed(id, "")]);
    }
}

#[tokio::test]
async fn connections_share_a_lookup_but_not_a_denial_from_before_their_records() {
    let (outside, inspector) = Outside::serving(MASK).await;
    let sent = [framed(1, "secret")];
    outside.hold_answers();
    let mut early = Box::pin(produce(&inspector, "people", &sent));
    assert!(futures::poll!(&mut early).is_pending());
    eventually(async || outside.questions() == 1).await;

    outside.register("people-value", 1, "ssn");
    let late = (0..20).map(|_| produce(&inspector, "people", &sent));
    let mut late = Box::pin(futures::future::join_all(late));
    assert!(futures::poll!(&mut late).is_pending());
    outside.answers.add_permits(100);
    assert_eq!(early.await.unwrap(), sent);
    for stored in late.await {
        assert_eq!(stored.unwrap(), [framed(1, "")]);
    }
    assert_eq!(outside.questions(), 2);
}

#[tokio::test]
async fn a_batch_that_ran_out_of_time_goes_on_from_there_when_it_is_sent_again() {
    let (outside, inspector) = Outside::serving(MASK).await;
    let sent: Vec<_> = (1..=300).map(|id| framed(id, "secret")).collect();
    for attempt in 0.. {
        assert!(attempt < 500);
        let options = BatchOptions {
            deadline: Some(Instant::now() + Duration::from_millis(50)),
            fingerprint: Some(1),
            ..BatchOptions::without_deadline()
        };
        let mut topic = inspector.topic("default", "people");
        let batch = &mut Values::new(Direction::Produce, &sent);
        match topic.drive(batch, options).await {
            Ok(stored) => {
                assert!(attempt > 0 && stored == sent);
                break;
            }
            Err(lack) => assert!(lack.to_string().starts_with("timed out"), "{lack}"),
        }
    }
    assert_eq!(
        HashSet::<_>::from_iter(lock(&outside.asked).clone()).len(),
        300
    );
}

/// Records of one ID each, none of which is registered.
fn unknown_ids(count: usize) -> Values {
    let sent: Vec<_> = (1..=count as u32).map(|id| framed(id, "secret")).collect();
    Values::new(Direction::Produce, &sent)
}

/// As the sidecar drives a batch, with time enough for every lookup.
fn unhurried() -> BatchOptions {
    BatchOptions {
        deadline: Some(Instant::now() + Duration::from_secs(3600)),
        fingerprint: Some(1),
        ..BatchOptions::without_deadline()
    }
}

/// Stands in for lookups, which at their rate would take too long.
fn pin_denials(topic: &mut TopicPolicy, count: usize) {
    let denial = request::Answered {
        answer: Ok(None),
        asked_at: Instant::now(),
    };
    let part = topicveil_rules::Part::Value;
    let requests = (1..=count as u32).map(|id| topic.subjects.request(part, &SchemaId::Id(id)));
    topic.pins.add_all(requests, &denial);
}

/// Leaves `count` denials behind, as earlier tries of an [`unhurried`] batch would have.
fn run_out_of_time(inspector: &Arc<Inspector>, count: usize) {
    let mut topic = inspector.topic("default", "people");
    pin_denials(&mut topic, count);
    let batch = topic.identity(unhurried()).unwrap();
    inspector.unfinished.keep(batch, topic.pins);
}

#[tokio::test]
async fn a_batch_that_lacks_more_than_the_limit_is_too_large_and_not_retried() {
    let (outside, inspector) = Outside::serving(MASK).await;
    run_out_of_time(&inspector, Lack::MAX_PER_BATCH);
    let batch = &mut unknown_ids(Lack::MAX_PER_BATCH + 1);
    for _ in 0..2 {
        let mut topic = inspector.topic("default", "people");
        let lack = topic.drive(batch, unhurried()).await.err().unwrap();
        assert_eq!(lack.why, Uninspected::TooLarge);
        assert!(lack.to_string().contains("more than 32768"), "{lack}");
        let fallback = topic.fallback(Direction::Produce, lack.why);
        assert_eq!((fallback, outside.questions()), (Fallback::Block, 0));
    }
}

#[tokio::test]
async fn failures_that_fill_the_pins_are_an_outage_and_end_with_it() {
    let (outside, inspector) = Outside::serving(MASK).await;
    run_out_of_time(&inspector, Lack::MAX_PER_BATCH - 200);
    outside.is_down.store(true, Relaxed);
    let mut topic = inspector.topic("default", "people");
    let batch = &mut unknown_ids(Lack::MAX_PER_BATCH + 10_000);
    let lack = topic.drive(batch, unhurried()).await.err().unwrap();
    let fallback = topic.fallback(Direction::Produce, lack.why);
    assert_eq!(
        (lack.why, fallback),
        (Uninspected::OutOfReach, Fallback::Retry)
    );

    outside.is_down.store(false, Relaxed);
    let passes = async || {
        let mut topic = inspector.topic("default", "people");
        let batch = &mut unknown_ids(Lack::MAX_PER_BATCH);
        let driven = topic.drive(batch, unhurried()).await;
        driven
            .map_err(|lack| assert_eq!(lack.why, Uninspected::OutOfReach))
            .is_ok()
    };
    eventually(passes).await;
}

#[tokio::test]
async fn the_denials_of_earlier_batches_do_not_make_the_next_too_large() {
    let (outside, inspector) = Outside::serving(MASK).await;
    outside.register("people-value", 50_000, "ssn");
    let (mut topic, options) = (inspector.topic("default", "people"), unhurried());
    pin_denials(&mut topic, Lack::MAX_PER_BATCH);
    let batch = &mut Values::new(Direction::Produce, &[framed(50_000, "secret")]);
    assert_eq!(
        topic.drive(batch, options).await.unwrap(),
        [framed(50_000, "")]
    );
}

#[tokio::test]
async fn past_the_deadline_rules_that_only_report_let_the_batch_pass() {
    for (rules, passes) in [(DRY_RUN, true), (MASK, false)] {
        let (outside, inspector) = Outside::serving(rules).await;
        outside.hold_answers();
        let options = BatchOptions {
            deadline: Some(Instant::now()),
            ..BatchOptions::without_deadline()
        };
        let mut topic = inspector.topic("default", "people");
        let batch = &mut Values::new(Direction::Produce, &[framed(1, "secret")]);
        assert_eq!(topic.drive(batch, options).await.is_ok(), passes);
    }
}

#[tokio::test]
async fn an_id_is_looked_up_for_each_subject_and_equal_schemas_are_compiled_once() {
    let (outside, inspector) = Outside::serving(MASK).await;
    let sent = [framed(1, "secret")];
    for (topic, field, stored) in [("a", "ssn", ""), ("b", "note", "secret"), ("c", "ssn", "")] {
        outside.register(&format!("{topic}-value"), 1, field);
        let produced = produce(&inspector, topic, &sent).await.unwrap();
        assert_eq!(produced, [framed(1, stored)]);
    }
    let schema_of = |name| match inspector.topic("default", name).schema(&SchemaId::Id(1)) {
        Lookup::Found(schema) => std::ptr::from_ref(schema).addr(),
        _ => panic!("{name}'s schema is not cached"),
    };
    assert!(schema_of("a") == schema_of("c") && schema_of("a") != schema_of("b"));

    // In another context the ID may be of another schema, so a new topic waits.
    outside.is_down.store(true, Relaxed);
    assert!(produce(&inspector, "a", &sent).await.is_ok());
    assert!(produce(&inspector, "d", &sent).await.is_err());
}

#[tokio::test]
async fn a_key_is_read_with_the_schema_of_its_own_subject() {
    let rules = r#"{"rules":[{"field":"ssn","in":"key"},{"field":"ssn","action":"mask"}]}"#;
    let (outside, inspector) = Outside::serving(rules).await;
    outside.register("people-key", 1, "ssn");
    outside.register("people-value", 1, "note");
    let (bytes, mut outcome) = (framed(1, "secret"), Outcome::default());
    let record = Record {
        key: Some(&bytes),
        value: Some(&bytes),
        ..Default::default()
    };
    let mut topic = inspector.topic("default", "people");
    while let Err(need) = topic.produce(&record, &mut outcome) {
        topic.resolve(need).await.unwrap();
    }
    let parts: Vec<_> = outcome.findings().iter().map(|it| it.part).collect();
    assert_eq!(
        (parts, outcome.value()),
        (vec![topicveil_rules::Part::Key], None)
    );
}

#[tokio::test]
async fn unread_records_reach_the_audit_and_a_report_of_bounded_size() {
    let (outside, inspector) = Outside::serving(MASK).await;
    let unread = UnreadCounts::of_batch(Uninspected::TooLarge, 3);
    for topic in (0..1000).chain([0]) {
        let topic = inspector.topic("default", &format!("t{topic}"));
        topic.count_unread(Direction::Produce, &unread);
    }
    let reported = inspector.current_report().unread;
    assert_eq!(reported.len(), 65);
    assert_eq!(reported.iter().map(|it| it.records).sum::<u64>(), 3003);
    inspector.flush().await;
    let usage = lock(&outside.usage);
    let of_first = usage.iter().filter(|it| it.topic == "t0");
    assert_eq!(
        of_first.map(|it| it.unread["batch-too-large"]).sum::<u64>(),
        6
    );
}

#[tokio::test]
async fn a_guid_is_asked_for_under_its_topics_subject() {
    let (outside, inspector) = Outside::serving(MASK).await;
    produce(&inspector, "blobs", &[vec![1; 40]]).await.unwrap();
    assert_eq!(
        *lock(&outside.subjects_of_uuids),
        [Some("blobs-value".into())]
    );
}

#[tokio::test]
async fn a_change_of_framing_has_schemas_looked_up_again() {
    let (outside, inspector) = Outside::serving(MASK).await;
    let mut policies = inspector.policies();
    let id = SchemaId::ApicurioContent(1);
    for framing in [Framing::Apicurio3, Framing::ApicurioContentId] {
        let mut policy = Policy::clone(&policies.borrow_and_update());
        policy.connections = vec![Connection {
            name: "default".into(),
            framing,
            ..Default::default()
        }];
        outside.policies.send_replace(Some(Arc::new(policy)));
        policies.changed().await.unwrap();
        let topic = inspector.topic("default", "people");
        assert!(matches!(topic.schema(&id), Lookup::Missing), "{framing}");
        let source = json!({"format": "avro", "text": "\"string\""});
        let schema = topicveil_engine::Schema::compile(&serde_json::from_value(source).unwrap());
        let answer = Ok(Some(request::Found::Schema(Arc::new(schema))));
        let request = topic.subjects.request(topicveil_rules::Part::Value, &id);
        inspector.change_cache(|cache| cache.store(&request, &answer, Instant::now()));
        let topic = inspector.topic("default", "people");
        assert!(matches!(topic.schema(&id), Lookup::Found(_)));
    }
}

#[tokio::test]
async fn an_unknown_generation_is_not_asked_for_by_every_batch_and_is_read_once_imported() {
    let (elsewhere, writer) = Outside::serving(ENCRYPT).await;
    let sealed = produce(&writer, "people", &[PLAIN.into()]).await.unwrap();
    let (outside, inspector) = Outside::serving(ENCRYPT).await;
    let read = async || {
        let batch = &mut Values::new(Direction::Fetch, &sealed);
        let mut topic = inspector.topic("default", "people");
        topic
            .drive(batch, BatchOptions::without_deadline())
            .await
            .unwrap()
    };
    for _ in 0..100 {
        assert_eq!(read().await, sealed);
    }
    assert!(outside.generations_asked.load(Relaxed) < 10);
    *lock(&outside.generations) = lock(&elsewhere.generations).clone();
    eventually(async || read().await == [PLAIN]).await;
}
