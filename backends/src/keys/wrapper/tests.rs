use serde_json::{Value, json};
use topicveil_crds::Vault;
use warp::Filter;
use warp::http::StatusCode;

use super::*;

/// A transit engine whose ciphertext is the plaintext, after the version.
#[derive(Default)]
struct Transit {
    /// The version that it gives when asked, and the one that it wraps a generation with.
    names: u8,
    wraps: u8,
    opens: Vec<u8>,
    deleted_key: Option<&'static str>,
}

struct Scene {
    transit: Arc<Mutex<Transit>>,
    address: String,
}

fn replica() -> KeyWrapper {
    KeyWrapper::new(|_| {
        let entry = ("VAULT_TOKEN".to_owned(), b"token".to_vec());
        Ok([entry].into_iter().collect())
    })
}

impl Scene {
    async fn new() -> Self {
        let transit = Arc::new(Mutex::new(Transit::default()));
        let shared = transit.clone();
        let answer = move |path: warp::path::FullPath, body: Value| {
            let transit = lock(&shared);
            let data = match (body["plaintext"].as_str(), body["ciphertext"].as_str()) {
                _ if path.as_str().rsplit('/').next() == transit.deleted_key => None,
                (Some(text), _) => {
                    let is_probe = text.len() < 20;
                    let version = if is_probe {
                        transit.names
                    } else {
                        transit.wraps
                    };
                    Some(json!({"ciphertext": format!("vault:v{version}:{text}")}))
                }
                (_, text) => transit.opens.iter().find_map(|version| {
                    let text = text?.strip_prefix(&format!("vault:v{version}:"))?;
                    Some(json!({"plaintext": text}))
                }),
            };
            let status = (data.as_ref()).map_or(StatusCode::BAD_REQUEST, |_| StatusCode::OK);
            warp::reply::with_status(warp::reply::json(&json!({"data": data})), status)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let route = warp::path::full().and(warp::body::json()).map(answer);
        tokio::spawn(warp::serve(route).incoming(listener).run());
        let scene = Self { transit, address };
        scene.set(1, &[1]);
        scene
    }

    fn set(&self, version: u8, opens: &[u8]) {
        let mut transit = lock(&self.transit);
        (transit.names, transit.wraps, transit.opens) = (version, version, opens.into());
    }

    fn kms(&self, transit_key: &str) -> KmsSpec {
        KmsSpec::Vault(Vault {
            address: self.address.clone(),
            transit_key: transit_key.into(),
            ..Vault::default()
        })
    }

    /// A copy under version 1, and a later one under version 2.
    async fn copies(&self) -> (StoredGeneration, StoredGeneration) {
        let (leader, kms) = (replica(), self.kms("first"));
        let generation = Generation::random(false).unwrap();
        let first = leader.seal("key", &generation, Timestamp::now(), Some(&kms));
        let first = first.await.unwrap();
        self.set(2, &[1, 2]);
        let Ok(Wrapping::Followed(second)) = leader.check(&first, &[], "v2", true).await else {
            panic!("not followed");
        };
        (first, second)
    }
}

#[tokio::test]
async fn a_refused_copy_is_rescued_from_an_earlier_one_that_opens() {
    let scene = Scene::new().await;
    let (good, bad) = scene.copies().await;
    scene.set(1, &[1]);
    let (leader, standby, others) = (replica(), replica(), [good]);
    let alone = leader.check(&bad, &[], "v1", true).await;
    assert!(matches!(alone, Ok(Wrapping::Unreadable(_))));
    let Ok(Wrapping::Rescued(copy)) = leader.check(&bad, &others, "v1", true).await else {
        panic!("not rescued");
    };
    assert!(copy.rank(None) > bad.rank(None) && replica().prove(&copy).await.is_ok());
    assert!(standby.check(&bad, &others, "v1", false).await.is_ok());
    assert!(standby.open(&bad, None).await.is_ok());
}

#[tokio::test]
async fn a_standby_rescues_no_copy_back_to_the_version_that_it_replaced() {
    let scene = Scene::new().await;
    let (first, second) = scene.copies().await;
    let standby = replica();
    standby.open(&first, None).await.unwrap();
    scene.set(1, &[1]);
    let behind = standby.check(&second, &[], "v1", false).await;
    assert!(matches!(behind, Ok(Wrapping::Outdated)));
    scene.set(3, &[3]);
    for copy in [&first, &second] {
        let trimmed = standby.check(copy, &[], "v3", false).await;
        assert!(matches!(trimmed, Ok(Wrapping::Rescued(_))));
    }
}

#[tokio::test]
async fn a_kms_is_followed_only_forwards_and_to_the_version_that_it_names() {
    let scene = Scene::new().await;
    let (first, second) = scene.copies().await;
    lock(&scene.transit).wraps = 1;
    let early = replica().check(&first, &[], "v2", true).await;
    assert!(matches!(early, Err(ControlError::Unavailable(_))));
    let lagging = replica().check(&second, &[], "v1", true).await;
    assert!(matches!(lagging, Ok(Wrapping::Current)));
}

#[tokio::test]
async fn a_kms_that_decrypts_nothing_is_unavailable_and_has_refused_no_copy() {
    let scene = Scene::new().await;
    let (_, stored) = scene.copies().await;
    scene.set(2, &[]);
    assert!(replica().check(&stored, &[], "v2", true).await.is_err());
}

#[tokio::test]
async fn a_generation_whose_kms_key_is_deleted_moves_to_another_from_memory() {
    let scene = Scene::new().await;
    let (_, stored) = scene.copies().await;
    let (running, other) = (replica(), scene.kms("second"));
    running.open(&stored, None).await.unwrap();
    lock(&scene.transit).deleted_key = Some("first");
    assert!(running.check(&stored, &[], "v2", true).await.is_err());
    lock(&scene.transit).opens = vec![3];
    lock(&scene.transit).wraps = 3;
    assert!(replica().move_to(&stored, &other).await.is_err());
    let moved = running.move_to(&stored, &other).await.unwrap();
    assert!(replica().prove(&moved).await.is_ok());
}
