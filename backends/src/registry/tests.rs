use std::sync::Arc;

use reqwest::StatusCode;
use serde_json::{Value, json};
use warp::Filter;
use warp::filters::path::FullPath;
use warp::http::HeaderMap;

use super::misses::MAX_FRUITLESS_WAITS;
use super::*;

type Reply = (u16, Value);

#[derive(Clone)]
struct Request {
    /// The path and the query.
    target: String,
    headers: HeaderMap,
    body: Value,
    /// How often this target was asked for before.
    repeats: usize,
}

type Requests = Arc<Mutex<Vec<Request>>>;

async fn serve(
    spec: SchemaRegistry,
    login: &[(&str, &str)],
    answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> (Registry, Requests) {
    let (requests, answer) = (Requests::default(), Arc::new(answer));
    let log = requests.clone();
    let reply = move |path: FullPath, query: Vec<(String, String)>, headers, body: bytes::Bytes| {
        let query = query.iter().map(|(name, value)| format!("?{name}={value}"));
        let target = format!("{}{}", path.as_str(), query.collect::<String>());
        let mut log = lock(&log);
        let request = Request {
            repeats: log.iter().filter(|it| it.target == target).count(),
            target,
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        };
        let (status, body) = answer(&request);
        log.push(request);
        let status = StatusCode::from_u16(status).unwrap();
        warp::reply::with_status(warp::reply::json(&body), status)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spec = SchemaRegistry {
        url: format!("http://{}/{}", listener.local_addr().unwrap(), spec.url),
        ..spec
    };
    let routes = warp::path::full()
        .and(warp::query())
        .and(warp::header::headers_cloned())
        .and(warp::body::bytes());
    tokio::spawn(warp::serve(routes.map(reply)).incoming(listener).run());
    let login = login.iter().map(|&(name, text)| (name.into(), text.into()));
    let registry = Registry::new(&spec, None, &login.collect()).unwrap();
    (registry, requests)
}

/// Answers these targets, and anything else as a server with no such route does.
fn routes(routes: Vec<(&'static str, u16, Value)>) -> impl Fn(&Request) -> Reply {
    move |request| {
        let target = request.target.trim_end_matches("?deleted=true");
        match routes.iter().find(|route| route.0 == target) {
            Some((_, status, body)) => (*status, body.clone()),
            None => (
                404,
                json!({"error_code": 404, "message": "HTTP 404 Not Found"}),
            ),
        }
    }
}

async fn registry(table: Vec<(&'static str, u16, Value)>) -> Registry {
    serve(SchemaRegistry::default(), &[], routes(table)).await.0
}

fn absent() -> Value {
    json!({"error_code": 40403, "message": "Schema 7 not found"})
}

fn of_subject(subject: &str, mut schema: Value) -> Value {
    schema["subject"] = subject.into();
    schema
}

async fn of_orders(registry: &Registry, id: SchemaId) -> SchemaSource {
    let source = registry.schema_of_subject(&id, Some("orders-value")).await;
    source.unwrap().unwrap()
}

fn referenced(source: &SchemaSource) -> Vec<&str> {
    source.references.iter().map(|it| &*it.text).collect()
}

fn assert_outage(answer: Result<Option<SchemaSource>, ControlError>, cure: &str) {
    assert!(
        matches!(&answer, Err(ControlError::Unavailable(text)) if text.contains(cure)),
        "{answer:?}"
    );
}

fn schema(text: &str, subjects: &[&str]) -> Value {
    let reference = |subject: &&str| json!({"name": subject, "subject": subject, "version": 1});
    json!({"schema": text, "references": subjects.iter().map(reference).collect::<Value>()})
}

#[tokio::test]
async fn references_come_once_each_and_after_what_they_need_even_in_a_cycle() {
    let registry = registry(vec![
        ("/schemas/ids/7", 200, schema("root", &["a", "dir/b?"])),
        ("/subjects/a/versions/1", 200, schema("A", &["dir/b?"])),
        ("/subjects/dir%2Fb%3F/versions/1", 200, schema("B", &["a"])),
    ])
    .await;
    let source = registry.schema(&SchemaId::Id(7)).await.unwrap().unwrap();
    assert_eq!(
        source
            .references
            .iter()
            .map(|it| &it.text)
            .collect::<Vec<_>>(),
        ["B", "A"]
    );
}

#[tokio::test]
async fn only_the_registry_saying_so_makes_a_schema_unknown() {
    let registry = registry(vec![
        ("/schemas/ids/1", 404, json!({"error_code": 40403})),
        ("/schemas/ids/3", 401, json!({})),
        ("/schemas/ids/4", 200, json!({"status": "a login page"})),
    ])
    .await;
    assert!(registry.schema(&SchemaId::Id(1)).await.unwrap().is_none());
    for (id, cure) in [
        (2, "base of its API"),
        (3, "credentials"),
        (4, "check its URL"),
    ] {
        let error = registry.schema(&SchemaId::Id(id)).await.unwrap_err();
        assert!(
            matches!(&error, ControlError::Unavailable(text) if text.contains(cure)),
            "{error}"
        );
    }
}

#[tokio::test]
async fn one_id_means_the_schema_and_the_references_of_its_subjects_context() {
    let root = of_subject(":.x:orders-value", schema("X", &["a", ":.y:b"]));
    let registry = registry(vec![
        ("/schemas/ids/1?subject=orders-value", 200, root),
        (
            "/schemas/ids/1?subject=people-value",
            200,
            of_subject("people-value", schema("P", &[])),
        ),
        ("/subjects/a/versions/1", 200, schema("wrong", &[])),
        ("/subjects/:.x:a/versions/1", 200, schema("A", &[])),
        (
            "/subjects/:.y:b/versions/1",
            200,
            of_subject(":.y:b", schema("B", &["c"])),
        ),
        ("/subjects/:.y:c/versions/1", 200, schema("C", &[])),
    ])
    .await;
    let orders = of_orders(&registry, SchemaId::Id(1)).await;
    assert_eq!(
        (&*orders.text, referenced(&orders)),
        ("X", vec!["A", "C", "B"])
    );
    let people = registry.schema_of_subject(&SchemaId::Id(1), Some("people-value"));
    assert_eq!(people.await.unwrap().unwrap().text, "P");
}

#[tokio::test]
async fn a_referenced_schemas_tags_count_where_they_cannot_reach_other_records() {
    let tagged = |mut schema: Value, tags| {
        schema["metadata"] = json!({"tags": tags});
        schema
    };
    let root = json!({"**.ssn": ["PII"], "a.Card.number": ["PII"]});
    let card =
        json!({"a.Card.number": ["PCI"], "a.Card.*": ["CARD"], "**": ["ALL"], "a.**": ["ALL"]});
    let registry = registry(vec![
        (
            "/schemas/ids/1?subject=orders-value",
            200,
            tagged(schema("root", &["card"]), root),
        ),
        (
            "/subjects/card/versions/1",
            200,
            tagged(schema("card", &[]), card),
        ),
    ])
    .await;
    assert_eq!(
        json!(of_orders(&registry, SchemaId::Id(1)).await.tags),
        json!({"**.ssn": ["PII"], "a.Card.*": ["CARD"], "a.Card.number": ["PCI", "PII"]})
    );
}

#[tokio::test]
async fn a_lagging_replica_is_asked_again_whether_it_has_nothing_or_another_contexts_schema() {
    for early in [
        (404, absent()),
        (200, of_subject("other-value", schema("wrong", &[]))),
    ] {
        let answer = move |request: &Request| match request.repeats {
            0 | 1 => early.clone(),
            _ => (200, of_subject(":.x:orders-value", schema("right", &[]))),
        };
        let (registry, _) = serve(SchemaRegistry::default(), &[], answer).await;
        assert_eq!(of_orders(&registry, SchemaId::Id(7)).await.text, "right");
    }
}

#[tokio::test]
async fn look_alike_ids_soon_cost_one_request_each_and_other_subjects_are_still_asked_again() {
    let (registry, requests) = serve(SchemaRegistry::default(), &[], |_| (404, absent())).await;
    let ask = async |id, subject| {
        let answer = registry
            .schema_of_subject(&SchemaId::Id(id), Some(subject))
            .await;
        assert_eq!(answer, Ok(None));
    };
    futures::future::join_all((0..MAX_FRUITLESS_WAITS).map(|n| ask(900 + n, "longs-value"))).await;
    lock(&requests).clear();
    for id in 1000..1300 {
        ask(id, "longs-value").await;
    }
    assert_eq!(std::mem::take(&mut *lock(&requests)).len(), 300);
    ask(1000, "orders-value").await;
    assert!(lock(&requests).iter().any(|it| it.repeats == PAUSES.len()));
}

#[tokio::test]
async fn karapace_hiding_a_schema_from_a_login_is_an_outage() {
    let hidden = json!({"error_code": 40403, "message": "Schema not found"});
    let login = [("username", "u"), ("password", "p")];
    for (status, code) in [(404, 40401), (403, 403), (422, 42202)] {
        let table = routes(vec![
            ("/schemas/ids/7", 404, hidden.clone()),
            (
                "/subjects/*/versions/-2",
                status,
                json!({"error_code": code}),
            ),
        ]);
        let (registry, _) = serve(SchemaRegistry::default(), &login, table).await;
        match (status, registry.schema(&SchemaId::Id(7)).await) {
            (422, answer) => assert_eq!(answer, Ok(None)),
            (_, answer) => assert_outage(answer, "Subject:.*"),
        }
    }
}

#[tokio::test]
async fn a_registry_without_guids_has_no_such_schema_but_a_wrong_url_is_an_outage() {
    let id = SchemaId::Guid([7; 16]);
    let old = registry(vec![("/schemas/ids/2147483647", 404, absent())]).await;
    assert_eq!(old.schema(&id).await, Ok(None));
    assert_outage(registry(vec![]).await.schema(&id).await, "base of its API");
    let page = registry(vec![("/schemas/ids/2147483647", 200, json!({}))]).await;
    assert_outage(page.schema(&id).await, "check its URL");
}

#[tokio::test]
async fn a_guids_references_are_those_of_its_context() {
    let registry = registry(vec![
        (
            "/schemas/guids/00000000-0000-0000-0000-000000000000",
            200,
            schema("root", &["a"]),
        ),
        (
            "/schemas/guids/00000000-0000-0000-0000-000000000000/ids",
            200,
            json!([{"context": ".x", "id": 1}]),
        ),
        ("/subjects/:.x:a/versions/1", 200, schema("A", &[])),
    ])
    .await;
    assert_eq!(
        referenced(&of_orders(&registry, SchemaId::Guid([0; 16])).await),
        ["A"]
    );
}

#[tokio::test]
async fn apicurio_gives_both_readings_of_a_number_unless_the_kind_is_settled() {
    let serve_as = async |framing| {
        let spec = SchemaRegistry {
            url: "v3".into(),
            framing,
            ..Default::default()
        };
        let artifact = |name| json!({"artifacts": [{"artifactId": name}]});
        let table = routes(vec![
            (
                "/v3/ids/contentIds/2?returnArtifactType=true",
                200,
                json!("string"),
            ),
            (
                "/v3/ids/globalIds/2?returnArtifactType=true",
                200,
                json!("bytes"),
            ),
            ("/v3/ids/contentIds/2/references", 200, json!([])),
            ("/v3/ids/globalIds/2/references", 200, json!([])),
            (
                "/v3/search/artifacts?contentId=2?limit=1000",
                200,
                artifact("other-value"),
            ),
            (
                "/v3/search/artifacts?globalId=2?limit=1000",
                200,
                artifact("orders-value"),
            ),
        ]);
        serve(spec, &[], table).await.0
    };
    let id = SchemaId::ApicurioContent(2);
    let plain = serve_as(Framing::Apicurio3).await;
    let candidates: Vec<SchemaCandidate> =
        serde_json::from_str(&of_orders(&plain, id).await.text).unwrap();
    let facts = candidates
        .iter()
        .map(|it| (&*it.source.text, it.is_default_kind, it.is_of_topic));
    assert_eq!(
        facts.collect::<Vec<_>>(),
        [("\"string\"", true, false), ("\"bytes\"", false, true)]
    );
    assert_eq!(plain.schema(&id).await.unwrap().unwrap().text, "\"string\"");
    let settled = serve_as(Framing::ApicurioContentId).await;
    assert_eq!(of_orders(&settled, id).await.text, "\"string\"");
}

#[tokio::test]
async fn only_glue_saying_so_makes_a_schema_unknown() {
    let spec = SchemaRegistry {
        framing: Framing::Glue,
        region: Some("eu-west-1".into()),
        ..Default::default()
    };
    let login = [("accessKeyId", "AKID"), ("secretAccessKey", "secret")];
    let answer = |request: &Request| {
        let error = |name| (400, json!({"__type": name}));
        match &request.body["SchemaVersionId"].as_str().unwrap()[..2] {
            "01" => (200, json!({"SchemaDefinition": "{}", "DataFormat": "JSON"})),
            "02" => error("com.amazonaws.glue#EntityNotFoundException"),
            "03" => error("AccessDeniedException"),
            _ => (404, json!({})),
        }
    };
    let (registry, requests) = serve(spec, &login, answer).await;
    let ask = async |byte| registry.schema(&SchemaId::Glue([byte; 16])).await;
    assert_eq!(ask(1).await.unwrap().unwrap().text, "{}");
    assert_eq!(ask(2).await, Ok(None));
    assert_outage(ask(3).await, "glue:GetSchemaVersion");
    assert_outage(ask(4).await, "check its URL");
    let signature = lock(&requests)[0].headers["authorization"].clone();
    assert!(
        signature
            .to_str()
            .unwrap()
            .contains("/eu-west-1/glue/aws4_request")
    );
}
