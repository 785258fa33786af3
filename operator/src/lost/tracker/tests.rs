use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tokio::net::TcpListener;
use warp::Filter;
use warp::http::StatusCode;
use warp::path::FullPath;

use super::*;
use crate::kubernetes::example;

fn rule(uid: &str) -> Arc<Object> {
    let mut rule = example("shop/r", 1, json!({"spec": {}}));
    rule.metadata.uid = Some(uid.into());
    Arc::new(rule)
}

fn key(uid: &str, status: Value) -> Object {
    let mut key = example("cards", 1, json!({"spec": {}, "status": status}));
    key.metadata.uid = Some(uid.into());
    key
}

fn copy(uid: &str, is_lost: bool) -> Arc<Object> {
    Arc::new(ResourceCopy::of(Kind::PiiRule, &rule(uid), is_lost).config_map())
}

/// The UIDs in force.
fn merge(tracker: &mut Tracker, live: &[&str], copies: &[Arc<Object>]) -> (String, Vanished) {
    let live = live.iter().map(|it| rule(it)).collect();
    let (in_force, vanished) = tracker.merge([(Kind::PiiRule, live)].into(), copies);
    let uids = in_force[&Kind::PiiRule].iter().map(|it| it.uid());
    (uids.collect(), vanished)
}

#[test]
fn a_vanished_rule_is_in_force_until_it_is_known_to_be_deleted() {
    let (mut tracker, copies) = (Tracker::default(), [copy("a", false)]);
    merge(&mut tracker, &["a"], &copies);
    let (in_force, vanished) = merge(&mut tracker, &[], &copies);
    assert!(in_force == "a" && vanished == Vanished::default() && tracker.has_undecided());

    tracker.fates.insert("a".into(), Fate::Deleted);
    for _ in 0..2 {
        let (in_force, vanished) = merge(&mut tracker, &[], &copies);
        assert!(in_force.is_empty() && vanished.obsolete.contains("a"));
    }
    merge(&mut tracker, &[], &[]);
    assert!(tracker.seen.is_empty() && tracker.fates.is_empty());
}

#[test]
fn a_lost_rule_needs_no_copy_at_first_and_ends_when_its_marked_copy_is_deleted() {
    let mut tracker = Tracker::default();
    merge(&mut tracker, &["a"], &[]);
    tracker.fates.insert("a".into(), Fate::Lost);
    for _ in 0..2 {
        let (in_force, vanished) = merge(&mut tracker, &[], &[]);
        assert!(in_force == "a" && vanished.unreported.contains("a"));
    }
    let (in_force, vanished) = merge(&mut tracker, &[], &[copy("a", true)]);
    assert!(in_force == "a" && vanished.lost.len() == 1 && vanished.unreported.is_empty());
    assert_eq!(merge(&mut tracker, &[], &[]).0, "");
}

#[test]
fn a_new_replica_serves_a_copy_until_the_rule_is_applied_again() {
    for is_lost in [false, true] {
        let (mut tracker, copies) = (Tracker::default(), [copy("a", is_lost)]);
        assert_eq!(merge(&mut tracker, &[], &copies).0, "a");
        let (in_force, vanished) = merge(&mut tracker, &["b"], &copies);
        assert!(in_force == "b" && vanished.lost.is_empty() && vanished.obsolete.contains("a"));
    }
}

#[test]
fn a_lost_key_stays_in_force_until_its_successor_has_a_status() {
    let status = json!({"generations": ["a1"]});
    let copy = ResourceCopy::of(Kind::EncryptionKey, &key("old", status.clone()), true);
    let copies = [Arc::new(copy.config_map())];
    for (status, expected, lost) in [(Value::Null, "old", 1), (status, "new", 0)] {
        let live = [(Kind::EncryptionKey, vec![Arc::new(key("new", status))])];
        let (in_force, vanished) = Tracker::default().merge(live.into(), &copies);
        let uids = in_force[&Kind::EncryptionKey].iter().map(|it| it.uid());
        assert_eq!(uids.collect::<String>(), expected);
        assert_eq!(
            (vanished.lost.len(), vanished.obsolete.len()),
            (lost, 1 - lost)
        );
    }
}

#[test]
fn a_key_that_is_replaced_between_two_listings_keeps_its_successor_waiting_for_its_fate() {
    let listing = |key| [(Kind::EncryptionKey, vec![Arc::new(key)])].into();
    for (fate, lost, first) in [(Fate::Lost, 1, 0), (Fate::Deleted, 0, 1)] {
        let mut tracker = Tracker::default();
        tracker.merge(listing(key("old", json!({"generations": ["a1"]}))), &[]);
        let (_, vanished) = tracker.merge(listing(key("new", Value::Null)), &[]);
        assert!(tracker.has_undecided() && vanished.first_keys.is_empty());

        tracker.fates.insert("old".into(), fate);
        let (_, vanished) = tracker.merge(listing(key("new", Value::Null)), &[]);
        assert_eq!(
            (vanished.lost.len(), vanished.first_keys.len()),
            (lost, first)
        );
    }
}

/// An API server that lists the rule "0", and answers thus for a definition. It counts requests.
async fn api_server(for_definition: StatusCode) -> (kube::Client, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let routes = warp::path::full().map(move |path: FullPath| {
        counted.fetch_add(1, Ordering::Relaxed);
        let (status, body) = match path.as_str().contains("customresourcedefinitions") {
            true => (for_definition, json!({"metadata": {}})),
            false => (
                StatusCode::OK,
                json!({"metadata": {}, "items": [*rule("0")]}),
            ),
        };
        warp::reply::with_status(warp::reply::json(&body), status)
    });
    tokio::spawn(warp::serve(routes).incoming(listener).run());
    let config = kube::Config::new(url.parse().unwrap());
    (kube::Client::try_from(config).unwrap(), requests)
}

#[tokio::test]
async fn many_that_vanish_together_cost_two_requests() {
    let (client, requests) = api_server(StatusCode::OK).await;
    let rules: Vec<_> = (0..200).map(|it| rule(&it.to_string())).collect();
    let fates = fates(&client, Kind::PiiRule, &rules).await.unwrap();
    assert_eq!((fates.len(), requests.load(Ordering::Relaxed)), (199, 2));
    assert!(fates.iter().all(|it| it.0 != "0" && it.1 == Fate::Deleted));
}

#[tokio::test]
async fn a_deletion_is_unconfirmed_while_the_definition_cannot_be_read() {
    let mut tracker = Tracker::default();
    merge(&mut tracker, &["a"], &[]);
    merge(&mut tracker, &[], &[]);
    for (answer, expected) in [(StatusCode::FORBIDDEN, ("a", 1)), (StatusCode::OK, ("", 0))] {
        tracker.decide(&api_server(answer).await.0).await;
        let (in_force, vanished) = merge(&mut tracker, &[], &[]);
        assert_eq!((&*in_force, vanished.unconfirmed.len()), expected);
    }
}
