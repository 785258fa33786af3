//! Sends the first release's requests to today's server.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use topicveil_api::{Report, Usage, Violation};

use super::Policy;
use super::answers::{GenerationAnswer, SchemaSource, WriterMaterial};
use super::test_operator::{TestOperator, token};

const EXCHANGES: &str = include_str!("../../tests/fixtures/v1-exchanges.json");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exchange {
    about: String,
    method: String,
    path: String,
    headers: BTreeMap<String, String>,
    body: Option<Value>,
    /// It tells the client whether to try again.
    status: u16,
    /// The least that a 200 holds.
    #[serde(default)]
    answer: Value,
}

/// Whether `actual` has all of `expected`. Objects may have more fields.
fn contains(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(name, it)| actual.get(name).is_some_and(|found| contains(found, it))),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(a, b)| contains(a, b))
        }
        _ => actual == expected,
    }
}

/// The answer as JSON, once the first release's type for that route has parsed it.
async fn read_answer(path: &str, mut response: reqwest::Response) -> serde_json::Result<Value> {
    let route = path.split(['/', '?']).nth(2).unwrap();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.unwrap() {
        body.extend(chunk);
        if route == "policy" && body.ends_with(b"\n") {
            break;
        }
    }
    match route {
        "policy" => {
            assert_eq!(
                body.iter().position(|&byte| byte == b'\n'),
                Some(body.len() - 1)
            );
            let policy: Policy = serde_json::from_slice(&body)?;
            assert!(policy.rule_sets.iter().all(|set| set.is_readable()));
        }
        "connections" => _ = serde_json::from_slice::<Option<SchemaSource>>(&body)?,
        "keys" => {
            let material: WriterMaterial = serde_json::from_slice(&body)?;
            assert_eq!(material.salt.is_none(), path.contains("/ids/"));
        }
        "generations" => _ = serde_json::from_slice::<GenerationAnswer>(&body)?,
        "modules" => return Ok(json!(String::from_utf8(body).unwrap())),
        other => panic!("the first release reads no answer of {other}"),
    }
    serde_json::from_slice(&body)
}

#[tokio::test]
async fn every_request_of_the_first_release_gets_an_answer_that_it_can_read() {
    let operator = TestOperator::start().await;
    let text = EXCHANGES
        .replace("$TOKEN", &token())
        .replace("$REGISTRY", &operator.mock_url);
    for exchange in serde_json::from_str::<Vec<Exchange>>(&text).unwrap() {
        let Exchange { about, path, .. } = &exchange;
        let url = format!("{}{path}", operator.url);
        let mut request = operator
            .client
            .request(exchange.method.parse().unwrap(), url);
        for (name, value) in &exchange.headers {
            request = request.header(name, value);
        }
        if let Some(body) = &exchange.body {
            request = request.body(body.to_string());
        }
        let response = request.send().await.unwrap();
        let status = response.status();
        assert!(
            status == exchange.status,
            "{about}: {status}: {:?}",
            response.text().await
        );
        if status == 200 {
            let answer = read_answer(path, response).await;
            let answer = answer.unwrap_or_else(|error| panic!("{about}: {error}"));
            assert!(contains(&answer, &exchange.answer), "{about}: {answer}");
        }
    }
}

/// A 204 does not show this: a field that had been renamed would be ignored.
#[test]
fn no_field_that_the_first_release_sends_is_ignored() {
    fn parsed<T: Serialize + DeserializeOwned>(body: &Value) -> Value {
        json!(T::deserialize(body).unwrap())
    }
    for exchange in serde_json::from_str::<Vec<Exchange>>(EXCHANGES).unwrap() {
        let Some(body) = &exchange.body else { continue };
        let kept = match exchange.path.rsplit('/').next().unwrap() {
            "events" => parsed::<Vec<Violation>>(body),
            "usage" => parsed::<Vec<Usage>>(body),
            "report" => parsed::<Report>(body),
            other => panic!("the first release sends no body to {other}"),
        };
        assert!(contains(&kept, body), "{}: {kept}", exchange.about);
    }
}
