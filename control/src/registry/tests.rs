use serde_json::{Value, json};
use warp::Filter;
use warp::filters::path::FullPath;

use super::*;

/// A registry that answers these paths, and anything else as a server with no such route does.
async fn registry(routes: Vec<(&'static str, u16, Value)>) -> Registry {
    let answer = move |path: FullPath| {
        let unknown = (
            "",
            404,
            json!({"error_code": 404, "message": "HTTP 404 Not Found"}),
        );
        let (_, status, body) = routes
            .iter()
            .find(|route| route.0 == path.as_str())
            .unwrap_or(&unknown);
        warp::reply::with_status(
            warp::reply::json(body),
            StatusCode::from_u16(*status).unwrap(),
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spec = SchemaRegistry {
        url: format!("http://{}/", listener.local_addr().unwrap()),
        ..Default::default()
    };
    tokio::spawn(
        warp::serve(warp::path::full().map(answer))
            .incoming(listener)
            .run(),
    );
    Registry::new(&spec, None, &SecretData::default()).unwrap()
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
