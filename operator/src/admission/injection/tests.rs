use super::super::fixtures::{TestCluster, asking_pod, pod_with};
use super::*;

fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(name).collect()
}

fn init_container<'a>(pod: &'a Value, wanted: &str) -> Option<&'a Value> {
    items(&pod["spec"]["initContainers"])
        .iter()
        .find(|it| name(it) == wanted)
}

fn variable<'a>(container: &'a Value, wanted: &str) -> Option<&'a str> {
    items(&container["env"])
        .iter()
        .find(|it| name(it) == wanted)?["value"]
        .as_str()
}

fn sidecar_of(pod: &Value) -> &Value {
    init_container(pod, pod::SIDECAR_CONTAINER).unwrap()
}

#[test]
fn the_patch_only_adds_and_keeps_fields_of_a_newer_kubernetes() {
    let setup = json!({"name": "setup", "fromTheFuture": {"x": [1, null]}});
    let pod = asking_pod(json!({"initContainers": [setup], "alsoNew": true, "volumes": []}));
    for cluster in [
        TestCluster::new(),
        TestCluster::enforcing(),
        TestCluster::loopback(),
    ] {
        let patch = cluster.patch(&pod);
        assert!(
            patch
                .operations
                .iter()
                .all(|operation| operation["op"] == "add")
        );
        let last = items(&patch.document["spec"]["initContainers"])
            .last()
            .unwrap();
        assert_eq!(last["fromTheFuture"], setup["fromTheFuture"]);
        assert_eq!(patch.document["spec"]["alsoNew"], true);
    }
}

#[test]
fn injecting_twice_is_injecting_once() {
    for connection in ["default", "later"] {
        let annotations = [
            ("inject", "true"),
            ("connection", connection),
            ("credentials", "login"),
        ];
        let pod = pod_with(&annotations, json!({"initContainers": [{"name": "setup"}]}));
        let both = TestCluster::enforcing().with_label(pod::CAPTURE_ANNOTATION, "loopback");
        for cluster in [
            TestCluster::new(),
            TestCluster::enforcing(),
            TestCluster::loopback(),
            both,
        ] {
            let once = cluster.inject(&pod);
            assert_eq!(cluster.inject(&once), once);
        }
    }
}

#[test]
fn a_tampered_sidecar_is_replaced_and_put_ahead_of_what_another_webhook_prepended() {
    let cluster = TestCluster::enforcing();
    let genuine = cluster.inject(&asking_pod(json!({})));
    let mut copy = Patch::new(&genuine);
    copy.set(
        "/spec/initContainers/1",
        "env",
        json!([{"name": "LD_PRELOAD", "value": "/x"}]),
    );
    copy.set("/spec/volumes/0", "projected", json!({}));
    copy.prepend("/spec/initContainers", json!({"name": "theirs"}));
    let again = cluster.inject(&copy.document);
    assert_eq!(
        names(&again["spec"]["initContainers"]),
        ["topicveil-capture", "topicveil", "theirs"]
    );
    assert_eq!(sidecar_of(&again), sidecar_of(&genuine));
    assert_eq!(again["spec"]["volumes"], genuine["spec"]["volumes"]);
}

#[test]
fn capture_is_told_every_port_and_a_group_that_the_application_does_not_have() {
    let cluster = TestCluster::enforcing().with_connection("audit", "audit.svc:9094");
    let injected = cluster.inject(&asking_pod(
        json!({"securityContext": {"runAsGroup": GROUPS.start}}),
    ));
    let capture = init_container(&injected, pod::CAPTURE_CONTAINER).unwrap();
    let group = &sidecar_of(&injected)["securityContext"]["runAsGroup"];
    assert_eq!(*group, GROUPS.start + 1);
    assert_eq!(
        variable(capture, pod::SIDECAR_GROUP_VARIABLE),
        Some(&*group.to_string())
    );
    assert_eq!(variable(capture, pod::PORTS_VARIABLE), Some("9092,9094"));
}

#[test]
fn enforce_takes_raw_sockets_from_the_application() {
    let dropped = "/spec/containers/0/securityContext/capabilities/drop";
    let pod = asking_pod(json!({}));
    assert_eq!(
        TestCluster::enforcing().inject(&pod).pointer(dropped),
        Some(&json!(["NET_RAW"]))
    );
    assert_eq!(TestCluster::new().inject(&pod).pointer(dropped), None);
}

#[test]
fn loopback_adds_aliases_beside_the_pods_own_and_no_privileged_step() {
    let own = json!({"ip": "10.0.0.7", "hostnames": ["db"]});
    let injected = TestCluster::loopback().inject(&asking_pod(json!({"hostAliases": [own]})));
    assert_eq!(names(&injected["spec"]["initContainers"]), ["topicveil"]);
    let aliases = &injected["spec"]["hostAliases"];
    assert_eq!(aliases[0], own);
    assert!(items(&aliases[1]["hostnames"]).contains(&json!("kafka.kafka.svc")));
}

#[test]
fn credentials_are_mounted_in_the_sidecar_only() {
    let annotations = [
        ("inject", "true"),
        ("connection", "default,b"),
        ("credentials", "b=login"),
    ];
    let injected = TestCluster::new().inject(&pod_with(&annotations, json!({})));
    let mount = &sidecar_of(&injected)["volumeMounts"][1];
    assert_eq!(mount["mountPath"], "/var/run/topicveil/credentials/b");
    assert_eq!(
        injected.to_string().matches(name(mount)).count(),
        2,
        "one volume and one mount"
    );
}

#[test]
fn one_resource_annotation_is_enough_and_a_pod_budget_replaces_the_defaults() {
    let annotations = [
        ("inject", "true"),
        ("memory-request", "1Gi"),
        ("cpu-limit", "20m"),
    ];
    let injected = TestCluster::new().inject(&pod_with(&annotations, json!({})));
    let both = json!({"cpu": "20m", "memory": "1Gi"});
    assert_eq!(
        sidecar_of(&injected)["resources"],
        json!({"requests": both, "limits": both})
    );

    let injected = TestCluster::new().inject(&asking_pod(
        json!({"resources": {"limits": {"cpu": "200m"}}}),
    ));
    assert_eq!(sidecar_of(&injected)["resources"], json!({}));
}

#[test]
fn a_pod_budget_in_newer_fields_replaces_the_defaults_too() {
    let pod = asking_pod(json!({"resources": {"fromTheFuture": {"cpu": "200m"}}}));
    let injected = TestCluster::new().inject(&pod);
    assert_eq!(sidecar_of(&injected)["resources"], json!({}));
}

#[test]
fn loopback_takes_its_user_from_openshifts_range_and_redirect_does_not() {
    let user = |mut cluster: TestCluster, range: &str, spec| {
        let notes = [("openshift.io/sa.scc.uid-range".into(), range.into())];
        cluster.namespace.metadata.annotations = Some(notes.into());
        sidecar_of(&cluster.inject(&asking_pod(spec)))["securityContext"]["runAsUser"].clone()
    };
    for (range, expected) in [
        ("1000/100", 1098),
        ("1000-1099", 1098),
        ("1000/1", 1000),
        ("4294967295/2", pod::SIDECAR_UID),
        ("many", pod::SIDECAR_UID),
    ] {
        assert_eq!(user(TestCluster::loopback(), range, json!({})), expected);
    }
    assert_eq!(
        user(TestCluster::new(), "1000/100", json!({})),
        pod::SIDECAR_UID
    );
    let own_users = json!({"hostUsers": false});
    assert_eq!(
        user(TestCluster::loopback(), "1000/100", own_users),
        pod::SIDECAR_UID
    );
}

#[test]
fn outside_enforce_other_webhooks_additions_stay_unless_another_release_injected() {
    let cluster = TestCluster::new();
    let mut changed = Patch::new(&cluster.inject(&asking_pod(json!({}))));
    let notes = json!([{"fieldsV1": {"f:spec": {"f:containers": {}}}}]);
    changed.set("/metadata", "managedFields", notes);
    let sidecar = "/spec/initContainers/1";
    changed.append(
        &format!("{sidecar}/env"),
        json!({"name": "TZ", "value": "UTC"}),
    );
    changed.append(
        &format!("{sidecar}/securityContext/capabilities/drop"),
        json!("MKNOD"),
    );
    changed.set(sidecar, "image", json!("mirror/topicveil:2"));
    let again = cluster.inject(&changed.document);
    assert_eq!(sidecar_of(&again), sidecar_of(&changed.document));

    let is_image = |it: &Value| name(it) == pod::IMAGE_VARIABLE;
    let variables = items(&sidecar_of(&again)["env"]);
    changed.remove_items(&format!("{sidecar}/env"), variables, is_image);
    let replaced = cluster.inject(&changed.document);
    assert_eq!(sidecar_of(&replaced)["image"], "example.com/topicveil:2");
}

#[test]
fn a_pod_of_another_runtime_gets_aliases_and_no_hosts_file() {
    let has_file = |spec| {
        let injected = TestCluster::loopback().inject(&asking_pod(spec));
        assert!(injected["spec"]["hostAliases"].is_array());
        names(&injected["spec"]["volumes"]).contains(&HOSTS_VOLUME)
    };
    assert!(has_file(json!({})));
    assert!(!has_file(json!({"runtimeClassName": "kata"})));
}
