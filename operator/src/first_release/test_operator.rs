//! Today's HTTPS server on loopback, with a mock of the API server and the registries behind it.

use std::sync::Arc;
use std::time::Duration;

use base64_simd::{STANDARD, URL_SAFE_NO_PAD};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::runtime::watcher::Event;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use topicveil_backends::StoredGeneration;
use topicveil_rules::pod::TOKEN_AUDIENCE;
use warp::Filter;
use warp::http::StatusCode;
use warp::path::FullPath;

use crate::admission::Admission;
use crate::api::ControlApi;
use crate::kubernetes::{Kind, Object, example};
use crate::server::{self, Phase, Server};
use crate::services::Services;
use crate::store::Store;
use crate::{Settings, key_secret, model};

const MODULE: &[u8] = b"\0asm\x01\0\0\0";
const MODULE_SHA256: &str = "93a44bbb96c751218e4c00d479e4c14358122a389acca16205b1e4d0dc5f9476";

pub struct TestOperator {
    pub url: String,
    pub mock_url: String,
    /// Set up as the first release's is.
    pub client: reqwest::Client,
    _phase: watch::Sender<Phase>,
}

/// Of the pod `shop/app-0`.
pub fn token() -> String {
    let claims = json!({"exp": 4_102_444_800_u64}).to_string();
    format!(
        "header.{}.signature",
        URL_SAFE_NO_PAD.encode_to_string(claims)
    )
}

impl TestOperator {
    pub async fn start() -> Self {
        let mock_url = start_mock().await;
        let kubernetes =
            kube::Client::try_from(kube::Config::new(mock_url.parse().unwrap())).unwrap();
        let watches = objects(&mock_url).into_iter().map(|(kind, objects)| {
            let listing = objects.into_iter().map(Event::InitApply);
            let events = stream::iter(listing.chain([Event::InitDone]).map(Ok));
            (kind, events.chain(stream::pending()).boxed())
        });
        let store = Store::from_watches(watches.collect()).await;
        let models = model::start(kubernetes.clone(), store.clone()).await;
        let settings = Arc::new(Settings {
            namespace: "topicveil-system".into(),
            ..Default::default()
        });
        let services = Services::start(
            &kubernetes,
            &settings,
            store.clone(),
            models.clone(),
            Duration::from_secs(60),
        );
        let (phase_sender, phase) = watch::channel(Phase::Serving);
        let server = Server {
            control: ControlApi::new(
                &kubernetes,
                store,
                models,
                Arc::default(),
                phase.clone(),
                services,
            ),
            admission: Admission::new(
                kubernetes,
                settings,
                Default::default(),
                watch::channel(String::new()).1,
            ),
            phase,
        };

        let signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(signed.signing_key.serialize_der());
        let key = CertifiedKey::new(
            vec![signed.cert.der().clone()],
            any_supported_type(&key.into()).unwrap(),
        );
        let tls = server::tls(Arc::new(SingleCertAndKey::from(key))).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(server.serve(listener, tls));
        let client = reqwest::Client::builder()
            .tls_certs_only([reqwest::Certificate::from_der(signed.cert.der()).unwrap()])
            .no_proxy()
            .https_only(true)
            .http2_prior_knowledge()
            .read_timeout(Duration::from_secs(30));
        Self {
            url,
            mock_url,
            client: client.build().unwrap(),
            _phase: phase_sender,
        }
    }
}

fn objects(registry: &str) -> Vec<(Kind, Vec<Object>)> {
    let resource = |name, spec: Value| example(name, 1, json!({"spec": spec}));
    let labelled = |name, label: &str, value: &str| {
        let mut object = example(name, 1, json!({}));
        object.metadata.labels = Some([(label.into(), value.into())].into());
        vec![object]
    };
    let module = json!({"name": "modules", "key": "scrub.wasm"});
    let rules = json!({
        "topics": ["orders"],
        "rules": [
            {"field": "card", "action": "encrypt", "encrypt": {"key": "cards"}},
            {"in": "key", "action": "encrypt", "encrypt": {"key": "ids"}},
            {"field": "ssn", "action": "mask", "when": r#"!("payroll" in workload.roles)"#},
        ],
        "processors": [{"name": "scrub", "sha256": MODULE_SHA256, "configMap": module}],
    });
    let app = ["shop/app"];
    let access = json!({"topics": ["orders"], "ungranted": "mask", "grants": [
        {"serviceAccounts": app, "keys": ["cards", "ids", "gone", "lost"], "roles": ["payroll"]},
        {"serviceAccounts": app, "keys": ["notes"], "purposes": ["support"], "anyField": true},
    ]});
    let connections = [
        ("default", "confluent", "confluent", json!({})),
        ("v2", "apicurio2", "apis/registry/v2", Value::Null),
        ("v3", "apicurio3", "apis/registry/v3", Value::Null),
    ]
    .map(|(name, framing, path, tls)| {
        let registry = json!({"url": format!("{registry}/{path}"), "framing": framing});
        resource(
            name,
            json!({"bootstrap": ["kafka:9092"], "tls": tls, "schemaRegistry": registry}),
        )
    });
    let (mut keys, mut secrets) = (Vec::new(), Vec::new());
    for (key, id) in [
        ("gone", "a1"),
        ("lost", "b1"),
        ("cards", "c1"),
        ("ids", "d1"),
        ("notes", "e1"),
    ] {
        let (id, deterministic) = (format!("{id:0>16}"), key == "ids");
        let status = json!({"currentGeneration": id, "generations": [id]});
        keys.push(example(
            key,
            1,
            json!({"spec": {"deterministic": deterministic}, "status": status}),
        ));
        let secret = STANDARD.encode_to_string((0..32).collect::<Vec<u8>>());
        let plain = json!({"id": id, "secret": secret, "deterministic": deterministic});
        let stored = json!({"version": 1, "key": key, "id": id, "created": Timestamp::UNIX_EPOCH, "material": {"plain": plain}});
        let stored: StoredGeneration = serde_json::from_str(&stored.to_string()).unwrap();
        match key {
            "lost" => {}
            "gone" => secrets.push(key_secret::for_copy(
                &stored.tombstone("test", Timestamp::UNIX_EPOCH),
            )),
            _ => secrets.push(key_secret::for_copy(&stored)),
        }
    }
    vec![
        (Kind::PiiRule, vec![resource("shop/orders", rules)]),
        (Kind::AccessPolicy, vec![resource("orders", access)]),
        (Kind::KafkaConnection, connections.into()),
        (Kind::EncryptionKey, keys),
        (Kind::Secret, secrets),
        (Kind::Namespace, labelled("shop", "tier", "pci")),
        (
            Kind::ServiceAccount,
            labelled("shop/app", "team", "billing"),
        ),
    ]
}

/// Returns its URL.
async fn start_mock() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = warp::path::full().map(|path: FullPath| {
        let (status, body) = match mock_answer(path.as_str()) {
            Some(body) => (StatusCode::OK, body),
            None => (StatusCode::NOT_FOUND, json!({"error_code": 40403})),
        };
        warp::reply::with_status(warp::reply::json(&body), status)
    });
    tokio::spawn(warp::serve(routes).incoming(listener).run());
    url
}

fn mock_answer(path: &str) -> Option<Value> {
    Some(match path {
        "/apis/authentication.k8s.io/v1/tokenreviews" => {
            let extra = json!({"authentication.kubernetes.io/pod-name": ["app-0"]});
            let user = json!({"username": "system:serviceaccount:shop:app", "extra": extra});
            json!({"metadata": {}, "status": {"authenticated": true, "audiences": [TOKEN_AUDIENCE], "user": user}})
        }
        "/api/v1/namespaces/topicveil-system/secrets" => json!({"metadata": {}, "items": []}),
        "/api/v1/namespaces/shop/pods/app-0" => json!({"metadata": {}}),
        "/api/v1/namespaces/shop/configmaps/modules" => {
            json!({"metadata": {}, "binaryData": {"scrub.wasm": STANDARD.encode_to_string(MODULE)}})
        }
        "/confluent/schemas/ids/7" => {
            let reference = json!({"name": "common.proto", "subject": "common", "version": 1});
            json!({"schemaType": "PROTOBUF", "schema": r#"import "common.proto";"#, "references": [reference]})
        }
        "/confluent/subjects/common/versions/1" => {
            json!({"schemaType": "PROTOBUF", "schema": "message Common {}"})
        }
        "/confluent/schemas/guids/01234567-89ab-cdef-0123-456789abcdef" => {
            json!({"schemaType": "JSON", "schema": "{}"})
        }
        "/apis/registry/v2/ids/globalIds/9" => json!("string"),
        "/apis/registry/v3/ids/contentIds/9" => json!("long"),
        _ if path.ends_with("/9/references") => json!([]),
        _ => return None,
    })
}
