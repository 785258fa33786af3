"""Protection outlasts deleted definitions and invalid edits, and every change is audited."""

import json

import pytest
import yaml

from harness import ROOT, ClientPod, eventually, topicveil, unique
from harness.admission import ENFORCE
from harness.cluster import BOOTSTRAP
from harness.control import condition, resource
from harness.settings import binary

API = "/apis/topicveil.dev/v1alpha1"
HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/topicveil"
MASK = [{"field": "pin", "action": "mask"}]


@pytest.fixture
def admin(cluster):
    whoami = json.loads(cluster.kubectl("auth", "whoami", "-o", "json"))
    return whoami["status"]["userInfo"]["username"]


@pytest.fixture
def changes(cluster, release):
    """changes(name) gives the audit's events about resources of that name."""

    def read(name):
        events = cluster.kafka.events(release.audit_topic)
        ours = [it for it in events if it.get("resource", {}).get("name") == name]
        return sorted(ours, key=lambda it: it["timestamp"])

    return read


def authors(events):
    return [(it["audit"], it.get("by")) for it in events]


def test_each_stored_change_is_audited_with_its_author_and_nothing_else_is(
    cluster, release, namespace, changes
):
    name = unique("rule")
    cluster.kubectl(
        "create", "rolebinding", "ann", "--clusterrole=edit", "--user=ann", "-n", namespace
    )

    def as_ann(*arguments, stdin=None):
        return cluster.run(
            "kubectl", "--as=ann", "-n", namespace, *arguments, stdin=stdin, check=False
        )

    def patch(spec, *options):
        return as_ann(
            "patch", "piirule", name, "--type=merge", "-p", json.dumps({"spec": spec}), *options
        )

    manifest = json.dumps(resource("PiiRule", name, rules=MASK))
    eventually(lambda: as_ann("create", "-f", "-", stdin=manifest).returncode == 0)
    cluster.wait(namespace, "Ready", f"piirule/{name}")
    assert patch({"topics": ["dry"]}, "--dry-run=server").returncode == 0
    assert as_ann("delete", "piirule", name, "--dry-run=server").returncode == 0
    assert as_ann("label", "piirule", name, "team=a").returncode == 0
    # The audit's webhook admits this, and another refuses it.
    assert patch({"topics": ["not a topic"]}).returncode != 0
    assert patch({"dryRun": True}).returncode == 0
    assert patch({"dryRun": None}).returncode == 0
    assert as_ann("delete", "piirule", name).returncode == 0

    def history():
        # Delivery is at least once.
        found = {(it["audit"], it["resource"]["generation"]): it for it in changes(name)}
        return [(it["audit"], it["by"], it["spec"]) for it in found.values()]

    expected = [
        ("resource-created", "ann", {"rules": MASK}),
        ("resource-changed", "ann", {"rules": MASK, "dryRun": True}),
        ("resource-changed", "ann", {"rules": MASK}),
        ("resource-deleted", "ann", {"rules": MASK}),
    ]
    eventually(lambda: len(history()) >= len(expected))
    assert history() == expected


@pytest.mark.parametrize(
    ("kind", "spec", "edit"),
    [
        ("AccessPolicy", {"topics": ["audited"], "grants": []}, {"ungranted": "deny"}),
        ("EncryptionKey", {}, {"rotateEvery": "30d"}),
    ],
)
def test_grants_and_keys_are_audited_with_their_author(
    cluster, apply_for_cluster, changes, admin, kind, spec, edit
):
    name = apply_for_cluster(resource(kind, unique("audited"), **spec))
    cluster.apply(resource(kind, name, **spec, **edit))
    cluster.kubectl("delete", kind, name)
    expected = {(f"resource-{it}", admin) for it in ("created", "changed", "deleted")}
    eventually(lambda: set(authors(changes(name))) == expected)


def test_a_review_that_names_one_object_with_the_uid_of_another_has_no_effect(
    cluster, release, operator, api, namespace, changes, admin
):
    name, other = unique("rule"), unique("other")
    path = f"{API}/namespaces/{namespace}/piirules"
    stored = api.request("POST", path, resource("PiiRule", name, rules=MASK)).json()
    uid, spec = stored["metadata"]["uid"], {"rules": MASK, "dryRun": True}
    mixed = resource("ClusterPiiRule", other, **spec)
    mixed["metadata"] |= {"uid": uid, "generation": 2}
    misquoted = {**stored, "spec": {"topics": ["never-stored"]}}

    def review(**objects):
        request = {"uid": "1", "userInfo": {"username": "bob"}, **objects}
        answer = operator.client(None).request("POST", "/admission/audit", {"request": request})
        assert answer.json()["response"]["allowed"]

    def copy():
        found = cluster.get("configmap", f"topicveil-copy-{uid}", "-n", release.namespace)
        return json.loads(found["data"]["resource.json"])

    review(object=mixed)
    api.request("PATCH", f"{path}/{name}", {"spec": spec}).json()
    eventually(lambda: ("resource-changed", admin) in authors(changes(name)))
    eventually(lambda: (copy()["kind"], copy()["spec"]) == ("PiiRule", spec), timeout=30)

    review(oldObject=misquoted)
    api.request("DELETE", f"{path}/{name}").json()
    both = {("resource-deleted", admin), ("resource-deleted", "bob")}
    eventually(lambda: both <= set(authors(changes(name))))
    assert changes(other) == []
    assert all(it["spec"] == spec for it in changes(name) if it["audit"] == "resource-deleted")


def test_the_end_of_an_audit_topic_is_its_last_entry(cluster, release, apply_for_cluster, admin):
    topic = cluster.kafka.create_topic()
    spec = {"bootstrap": ["kafka.kafka.svc:9092"]}
    name = apply_for_cluster(resource("KafkaConnection", unique("kafka"), **spec, auditTopic=topic))
    cluster.wait(release.namespace, "Ready", f"kafkaconnection/{name}")
    cluster.apply(resource("KafkaConnection", name, **spec))

    def ended():
        return [it["by"] for it in cluster.kafka.events(topic) if it.get("spec") == spec]

    assert set(eventually(ended)) == {admin}


def test_an_invalid_access_policy_restricts_and_a_deletion_is_audited_after_an_outage(
    cluster, operator, api, namespace, apply_for_cluster, changes
):
    topic, account = cluster.kafka.create_topic(), f"{namespace}/default"
    grants = [{"serviceAccounts": [account], "keys": ["default"]}]
    spec = {"topics": [topic], "grants": grants, "ungranted": "deny"}
    name, rule = apply_for_cluster(resource("AccessPolicy", unique("hr"), **spec)), unique("rule")
    cluster.apply(resource("PiiRule", rule, rules=MASK), namespace=namespace)
    cluster.wait(namespace, "Ready", f"accesspolicy/{name}", f"piirule/{rule}")
    changelog = cluster.kafka.create_topic(f"{name}-store-changelog")

    webhooks = api.request("GET", HOOKS).json()["webhooks"]
    mistaken = [
        {
            "serviceAccounts": [account, "no-namespace"],
            "keys": ["default"],
            "streamsApplications": [name],
        }
    ]
    invalid = {"spec": {"grants": mistaken, "ungranted": None}}
    try:
        operator.scale(0)
        cluster.kubectl("delete", "piirule", rule, "-n", namespace)
        lax = [{**it, "failurePolicy": "Ignore"} for it in webhooks]
        api.request("PATCH", f"{HOOKS}?fieldManager=helm", {"webhooks": lax}).json()
        eventually(lambda: api.request("PATCH", f"{API}/accesspolicies/{name}", invalid).json())
    finally:
        api.request("PATCH", f"{HOOKS}?fieldManager=helm", {"webhooks": webhooks}).json()
        operator.scale(2)

    pod = ClientPod(cluster, namespace).create()
    pod.produce(topic, "written")
    kcat = ["timeout", "20", "kcat", "-b", BOOTSTRAP]
    assert "authorization failed" in pod.exec(*kcat, "-Ce", "-t", topic, check=False).stderr
    send = ["-P", "-t", changelog, "-X", "message.timeout.ms=2000"]
    assert pod.exec(*kcat, *send, stdin="state\n", check=False).returncode != 0
    assert cluster.kafka.consume(changelog) == []

    policy = operator.client(api.token(namespace)).policy()
    assert {"topics": [topic], "ungranted": "deny"} in policy["restrictions"]
    assert policy["grants"] == []
    assert f"{namespace}/{rule}" not in [it["name"] for it in policy["ruleSets"]]
    eventually(lambda: condition(cluster.get("accesspolicy", name)) == ("False", "Invalid"))
    eventually(lambda: ("resource-deleted", None) in authors(changes(rule)))
    eventually(lambda: ("resource-changed", None) in authors(changes(name)))


def test_a_deleted_grant_that_is_still_in_force_is_reported_until_it_ends(
    cluster, release, operator, api, namespace, apply_for_cluster
):
    grants = [{"serviceAccounts": [f"{namespace}/default"], "keys": ["default"]}]
    name = apply_for_cluster(resource("AccessPolicy", unique("hr"), grants=grants))
    cluster.wait(namespace, "Ready", f"accesspolicy/{name}")
    role = cluster.get("clusterrole", "topicveil")
    role["rules"] = [it for it in role["rules"] if it["resources"] != ["customresourcedefinitions"]]

    def state():
        granted = operator.client(api.token(namespace)).policy()["grants"]
        said = cluster.run(binary(), "status", check=False).stdout
        counted = operator.total('topicveil_operator_deletions_unconfirmed{kind="AccessPolicy"}')
        return len(granted), f"AccessPolicy/{name} is deleted and still in force" in said, counted

    def events():
        about = f"--field-selector=involvedObject.name={name}"
        return {it["reason"] for it in cluster.get("events", "-n", "default", about)["items"]}

    try:
        # As Helm applies it, so that Helm still owns the rules.
        as_helm = ["apply", "--server-side", "--field-manager=helm", "-f", "-"]
        cluster.run("kubectl", *as_helm, stdin=json.dumps(role))
        cluster.kubectl("delete", "accesspolicy", name)
        eventually(lambda: state() == (1, True, 2))
        eventually(lambda: events() == {"DeletionUnconfirmed"})
    finally:
        release.upgrade()
    eventually(lambda: state() == (0, False, 0))
    eventually(lambda: events() == {"DeletionUnconfirmed", "NoLongerKept"})


def lost():
    return set(topicveil("lost", "list", exits=1).stdout.decode().split())


def test_resources_that_go_with_their_definitions_stay_in_force_until_someone_decides(
    cluster, release, operator, api, new_namespace, apply_for_cluster, changes, admin, tenant
):
    namespace, topic, name = new_namespace(ENFORCE), cluster.kafka.create_topic(), unique("hr")
    encrypt = [{"field": "ssn", "action": "encrypt", "encrypt": {"key": name}}]
    grants = [{"serviceAccounts": [f"{namespace}/default"], "keys": [name]}]
    rule = resource("PiiRule", name, topics=[topic], rules=encrypt)
    apply_for_cluster(resource("EncryptionKey", name))
    apply_for_cluster(resource("ClusterPiiRule", name, topics=[topic], rules=MASK))
    apply_for_cluster(
        resource("AccessPolicy", name, topics=[topic], grants=grants, ungranted="deny")
    )
    monitor = resource("TopicMonitor", name, topics=[topic], replicas=0)
    cluster.apply(rule, monitor, resource("PiiRule", "unwanted", rules=MASK), namespace=namespace)
    cluster.wait(namespace, "Ready", f"piirule/{name}", f"clusterpiirule/{name}")
    old_pod = ClientPod(cluster, namespace, "old").create()
    cluster.kubectl("delete", "piirule", "unwanted", "-n", namespace)

    viewer = tenant(namespace, "view")

    def lost_to_tenant():
        command = [binary(), "status", "-n", namespace, "-o", "json", *viewer]
        shown = json.loads(cluster.run(*command, check=False).stdout)["resources"]
        return [it["kind"] for it in shown if "ResourceLost" in json.dumps(it["warnings"])]

    def check_protected(pod):
        pod.produce(topic, '{"ssn":"1","pin":"2"}')
        stored = cluster.kafka.events(topic)[-1]
        assert stored["ssn"].startswith("tv1:") and stored["pin"] == ""
        assert pod.consume(topic)[-1] == '{"ssn":"1","pin":""}'

    def rule_sets():
        policy = operator.client(api.token(namespace)).policy()
        return [it["name"] for it in policy["ruleSets"] if name in it["name"]]

    ours = {f"{kind}/{name}" for kind in ("ClusterPiiRule", "AccessPolicy", "EncryptionKey")}
    ours |= {f"{kind}/{namespace}/{name}" for kind in ("PiiRule", "TopicMonitor")}
    try:
        cluster.kubectl("delete", "crd", "piirules.topicveil.dev")
        eventually(lambda: operator.total('topicveil_operator_resources_lost{kind="PiiRule"}') >= 2)
        check_protected(old_pod)
        assert {it for it in lost() if namespace in it} == {f"PiiRule/{namespace}/{name}"}
        eventually(lambda: lost_to_tenant() == ["PiiRule"])
        eventually(lambda: ("resource-lost", None) in authors(changes(name)))
        eventually(
            lambda: ("resource-deleted", admin) in authors(changes("piirules.topicveil.dev"))
        )

        # The rest go while no replica runs, and the replicas start with no definition at all.
        operator.scale(0)
        cluster.kubectl("delete", "--ignore-not-found", "-f", ROOT / "manifests/definitions.yaml")
        assert ours <= lost()
        operator.scale(2)
        check_protected(ClientPod(cluster, namespace, "new").create())
        assert "ResourceLost" in cluster.run(binary(), "status", check=False).stdout
        assert b"helm upgrade" in topicveil("lost", "restore", "--all", exits=2).stderr

        release.upgrade()
        check_protected(old_pod)
        assert ours <= lost() and rule_sets() == [name, f"{namespace}/{name}"]
        assert "ResourceLost" in cluster.run(binary(), "status", check=False).stdout
        listed = topicveil("lost", "list", "--manifests", exits=1).stdout
        assert rule["spec"] in [it["spec"] for it in yaml.safe_load_all(listed)]

        rule["spec"]["dryRun"] = True
        cluster.apply(rule, namespace=namespace)
        cluster.wait(namespace, "Propagated", f"piirule/{name}")
        assert b"--yes" in topicveil("lost", "discard", f"ClusterPiiRule/{name}", exits=2).stderr
        topicveil("lost", "discard", f"ClusterPiiRule/{name}", "--yes")
        eventually(lambda: rule_sets() == [f"{namespace}/{name}"])
        [served] = [
            it
            for it in operator.client(api.token(namespace)).policy()["ruleSets"]
            if name in it["name"]
        ]
        assert served["spec"] == rule["spec"]
        eventually(lambda: ("resource-discarded", admin) in authors(changes(name)))
    finally:
        operator.scale(2)
        release.upgrade()
        # Rules of earlier tests' namespaces, which are being deleted, cannot be restored.
        cluster.run(binary(), "lost", "restore", "--all", check=False)
        topicveil("lost", "discard", "--all", "--yes")
        release.install()

    cluster.wait(
        namespace, "Ready", f"encryptionkey/{name}", f"accesspolicy/{name}", f"topicmonitor/{name}"
    )
    eventually(lambda: operator.total("topicveil_operator_resources_lost") == 0)
    assert lost_to_tenant() == []
    assert old_pod.consume(topic)[0] == '{"ssn":"1","pin":""}'


def test_a_restored_key_keeps_its_record_of_generations(
    cluster, release, apply_for_cluster, tmp_path
):
    name = apply_for_cluster(resource("EncryptionKey", unique("cards")))
    cluster.wait(release.namespace, "Ready", f"encryptionkey/{name}")
    topicveil("keys", "rotate", name)
    topicveil("keys", "export", "--plaintext", tmp_path / "backup")
    cluster.wait(release.namespace, "Exported", f"encryptionkey/{name}")

    def record():
        status = cluster.get("encryptionkey", name)["status"]
        return {field: it for field, it in status.items() if field != "conditions"}

    before = record()
    newest = f"topicveil.dev/generation={before['currentGeneration']}"
    try:
        cluster.kubectl("delete", "secrets", "-n", release.namespace, "-l", newest)
        cluster.kubectl("delete", "crd", "encryptionkeys.topicveil.dev")
        eventually(lambda: f"EncryptionKey/{name}" in lost())
    finally:
        release.upgrade()
        eventually(lambda: cluster.run(binary(), "lost", "restore", "--all"))
    eventually(lambda: condition(cluster.get("encryptionkey", name)))
    assert condition(cluster.get("encryptionkey", name)) == ("False", "MaterialMissing")
    assert record() == before

    topicveil("keys", "import", tmp_path / "backup")
    cluster.wait(release.namespace, "Ready", f"encryptionkey/{name}", "encryptionkey/default")
    assert record() == before
