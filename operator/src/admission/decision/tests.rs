use serde_json::json;

use super::super::fixtures::{TestCluster, asking_pod, pod_with};
use super::*;

fn plan(cluster: &TestCluster, pod: &Value) -> Plan {
    match cluster.context().decide(pod).unwrap() {
        Decision::Inject(plan) => *plan,
        Decision::Skip(skip) => panic!("skipped: {skip}"),
    }
}

#[test]
fn outside_enforce_only_a_pod_that_asks_is_injected() {
    let cluster = TestCluster::new();
    for annotations in [
        &[][..],
        &[("inject", "false")],
        &[("connection", "not valid")],
    ] {
        assert_eq!(
            cluster.context().skips(&pod_with(annotations, json!({}))),
            Some(Skip::NotAsked)
        );
    }
    let plan = plan(&cluster, &asking_pod(json!({})));
    assert_eq!(
        (plan.capture, plan.connections),
        (Capture::Redirect, vec!["default".into()])
    );
}

#[test]
fn enforce_overrules_the_pod_and_covers_every_connection() {
    let cluster = TestCluster::enforcing().with_connection("audit", "audit.svc:9093");
    let plan = plan(
        &cluster,
        &pod_with(&[("inject", "false"), ("capture", "loopback")], json!({})),
    );
    assert_eq!(plan.capture, Capture::Redirect);
    assert_eq!(plan.connections, ["default", "audit"]);
    assert_eq!(plan.warnings.len(), 2);
}

#[test]
fn the_helm_value_enforces_everywhere_but_in_listed_namespaces_and_the_operators() {
    let mut cluster = TestCluster::new();
    cluster.options.enforce.all_namespaces = true;
    cluster.options.enforce.except_namespaces = vec!["kube-system".into()];
    for (namespace, enforced) in [
        ("shop", true),
        ("kube-system", false),
        ("topicveil-system", false),
    ] {
        cluster.namespace.metadata.name = Some(namespace.into());
        assert_eq!(
            cluster
                .context()
                .enforces(&Outline::of(&pod_with(&[], json!({})))),
            enforced,
            "{namespace}"
        );
    }
}

#[test]
fn an_exemption_holds_for_one_account_of_one_namespace_and_it_may_still_ask() {
    let mut cluster = TestCluster::enforcing();
    cluster.options.enforce.exempt_service_accounts = vec!["shop/broker".into(), "other/*".into()];
    let account = |name: &str| json!({"serviceAccountName": name});
    assert_eq!(
        cluster.context().skips(&pod_with(&[], account("broker"))),
        Some(Skip::Exempt)
    );
    assert_eq!(
        cluster.context().skips(&pod_with(&[], account("app"))),
        None
    );
    assert!(!plan(&cluster, &asking_pod(account("broker"))).enforced);
}

#[test]
fn the_monitor_label_alone_is_no_exemption() {
    let mut pod = pod_with(&[], json!({}));
    pod["metadata"]["labels"] = json!({MONITOR_LABEL: "demo"});
    assert_eq!(TestCluster::enforcing().context().skips(&pod), None);
}

#[test]
fn capture_comes_from_the_pod_then_the_namespace_then_pod_security() {
    let asking = asking_pod(json!({}));
    let redirect = pod_with(&[("inject", "true"), ("capture", "redirect")], json!({}));
    let chosen = TestCluster::new().with_label(CAPTURE_ANNOTATION, "loopback");
    assert_eq!(plan(&chosen, &asking).capture, Capture::Loopback);
    assert_eq!(plan(&chosen, &redirect).capture, Capture::Redirect);
    for level in ["baseline", "restricted"] {
        let cluster = TestCluster::new().with_label(POD_SECURITY_LABEL, level);
        assert_eq!(plan(&cluster, &asking).capture, Capture::Loopback);
        assert_eq!(cluster.refusal(&redirect), Some(Reason::CannotCapture));
    }
    let open = TestCluster::new().with_label(POD_SECURITY_LABEL, "privileged");
    assert_eq!(plan(&open, &asking).capture, Capture::Redirect);
}

#[test]
fn a_connection_that_is_not_applied_yet_is_a_warning() {
    let plan = plan(
        &TestCluster::new(),
        &pod_with(
            &[("inject", "true"), ("connection", "default,later")],
            json!({}),
        ),
    );
    assert!(plan.specs.is_none());
    assert!(plan.warnings[0].contains("KafkaConnection later"));
}

#[test]
fn a_pod_that_cannot_hold_a_sidecar_is_refused() {
    for (spec, reason) in [
        (json!({"hostNetwork": true}), Reason::HostNetwork),
        (json!({"os": {"name": "windows"}}), Reason::Windows),
        (
            json!({"containers": [{"name": "topicveil"}]}),
            Reason::ReservedName,
        ),
    ] {
        assert_eq!(TestCluster::new().refusal(&asking_pod(spec)), Some(reason));
    }
}

#[test]
fn loopback_is_refused_where_it_would_capture_nothing() {
    let alias = json!({"hostAliases": [{"ip": "10.0.0.7", "hostnames": ["x", "kafka.kafka"]}]});
    let mounts = json!([{"name": "own", "mountPath": "/etc/hosts"}]);
    for spec in [
        alias,
        json!({"containers": [{"name": "app", "volumeMounts": mounts}]}),
    ] {
        assert_eq!(
            TestCluster::loopback().refusal(&asking_pod(spec)),
            Some(Reason::CannotCapture)
        );
    }
    let by_address = TestCluster::loopback().with_connection("default", "10.0.0.7:9092");
    assert_eq!(
        by_address.refusal(&asking_pod(json!({}))),
        Some(Reason::CannotCapture)
    );
}

#[test]
fn another_teams_connection_by_address_does_not_stop_an_enforced_loopback_pod() {
    let cluster = TestCluster::enforcing()
        .with_label(CAPTURE_ANNOTATION, "loopback")
        .with_connection("theirs", "[fd00::1]:9092");
    let plan = plan(&cluster, &pod_with(&[], json!({})));
    assert_eq!(plan.connections, ["default"]);
    assert!(plan.warnings[0].contains("theirs is not captured"));
}

#[test]
fn loopback_with_a_runtime_class_needs_names_that_aliases_can_hold() {
    let sandboxed = asking_pod(json!({"runtimeClassName": "kata"}));
    let with = |bootstrap| TestCluster::loopback().with_connection("default", bootstrap);
    let dotted = with("kafka.example.:9092");
    let refusal = dotted.context().decide(&sandboxed).unwrap_err();
    assert_eq!(refusal.reason, Reason::CannotCapture);
    assert!(refusal.message.contains("drop the final dot"));
    assert!(plan(&dotted, &asking_pod(json!({}))).warnings.is_empty());
    let mixed = with("a.example:9092,b.example.:9092");
    assert!(plan(&mixed, &sandboxed).warnings[0].contains("b.example. of"));

    let early = pod_with(
        &[("inject", "true"), ("connection", "default,later")],
        json!({"runtimeClassName": "kata"}),
    );
    assert!(plan(&TestCluster::loopback(), &early).warnings[1].contains("Kata cannot mount"));
    assert_eq!(plan(&TestCluster::new(), &early).warnings.len(), 1);
}

#[test]
fn a_monitor_that_another_webhook_altered_is_refused_with_the_cause() {
    let cluster = TestCluster::enforcing();
    let settings = crate::Settings {
        image: cluster.context().image.into(),
        ..Default::default()
    };
    let mut deployment =
        crate::monitors::deployment("shop", "m", &Default::default(), &settings, "");
    let monitor = deployment["template"].take();
    assert_eq!(cluster.context().skips(&monitor), Some(Skip::Monitor));

    let mut mirrored = monitor.clone();
    mirrored["spec"]["containers"][0]["image"] = json!("mirror.example/topicveil:2");
    let mut meshed = monitor;
    meshed["spec"]["initContainers"] = json!([{"name": "proxy"}]);
    for (pod, cure) in [(mirrored, "image.repository"), (meshed, "skip pods")] {
        let refusal = cluster.context().decide(&pod).unwrap_err();
        assert_eq!(refusal.reason, Reason::AlteredMonitor);
        assert!(refusal.message.contains(cure), "{refusal}");
        assert_eq!(TestCluster::new().refusal(&pod), None);
    }
}
