"""The HR example, and what conditions and the audit know of a workload."""

import hashlib
import json
import time

import pytest

from harness import ROOT, ClientPod, eventually, unique
from harness.control import condition, resource
from harness.pods import INJECT

EXAMPLE = ROOT / "examples/hr"
TOPIC = "hr.employees"
EMPLOYEES = (EXAMPLE / "employees.jsonl").read_text().splitlines()


def account(name, **labels):
    return {
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": {"name": name, "labels": labels},
    }


def pod_of(cluster, namespace, name, purpose=None):
    annotations = INJECT | ({"topicveil.dev/purpose": purpose} if purpose else {})
    return ClientPod(cluster, namespace, unique(name)).create(
        annotations, {"serviceAccountName": name}
    )


@pytest.fixture(scope="module")
def hr(cluster, release):
    """hr(account, purpose) gives a pod."""
    cluster.create_namespace("hr")
    cluster.kafka.create_topic(TOPIC)
    cluster.apply(EXAMPLE / "policy.yaml")
    cluster.apply(*map(account, ["intake", "payroll", "estates", "manager-north"]), namespace="hr")
    cluster.wait("hr", "Ready", "clusterpiirule/hr")
    pod_of(cluster, "hr", "intake").produce(TOPIC, *EMPLOYEES)
    yield lambda *who: pod_of(cluster, "hr", *who)
    cluster.kubectl("delete", "-f", EXAMPLE / "policy.yaml")
    cluster.delete_namespace("hr")
    cluster.kafka.delete_topics(TOPIC)


def view(pod):
    """Account, street, postcode and emergency contact, for each record."""
    records = map(json.loads, pod.consume(TOPIC))
    return [
        (*it["bank"].values(), *it["address"].values(), *it["emergencyContact"].values())
        for it in records
    ]


def test_each_reader_sees_what_its_purpose_needs(hr):
    assert view(hr("payroll", "salary")) == [(f"1000000{n}", "", "", "") for n in (1, 2, 3)]
    assert view(hr("payroll", "headcount")) == 2 * [("", "", "", "")]
    assert view(hr("estates")) == [("", "", "ZZ1****", ""), ("", "", "ZZ2****", "")]
    assert view(hr("manager-north", "duty-of-care")) == [
        ("", "", "", "07700 900001"),
        ("", "", "", ""),
    ]


@pytest.mark.parametrize(
    "who", [("intake",), ("payroll", "duty-of-care")], ids=["no grant", "other purpose"]
)
def test_anyone_else_is_refused_and_that_is_audited(hr, cluster, release, who):
    kcat = ["timeout", "20", "kcat", "-C", "-b", "kafka.kafka.svc:9092", "-t", TOPIC, "-e"]
    done = hr(*who).exec(*kcat, check=False)
    assert done.stdout == "" and "Topic authorization failed" in done.stderr

    def refusals():
        events = cluster.kafka.events(release.audit_topic)
        return [it["workload"]["serviceAccount"] for it in events if it["audit"] == "topic-refused"]

    eventually(lambda: who[0] in refusals())


def test_replicas_fold_into_one_story_with_their_counts(hr, cluster, release):
    cluster.apply(account("manager-south"), namespace="hr")
    for pod in [hr("manager-south", "duty-of-care") for _ in range(3)]:
        pod.consume(TOPIC)

    def story():
        events = cluster.kafka.events(release.audit_topic)
        ours = [
            it
            for it in events
            if it.get("workload") == {"namespace": "hr", "serviceAccount": "manager-south"}
        ]
        counts = [it["records"] for it in ours if it["audit"] == "usage"]
        totals = {
            name: sum(it[name] for it in counts) for name in ("read", "decrypted", "withheld")
        }
        assert totals == {"read": 6, "decrypted": 6, "withheld": 3}
        return ours

    events = eventually(story, "the counts")
    assert {it["purpose"] for it in events} == {"duty-of-care"}
    granted = [it["key"] for it in events if it["audit"] == "key-granted"]
    assert granted in (["hr-contact"], ["hr-contact"] * 2), "once for each operator replica"


def test_a_revoked_grant_stops_decryption_within_five_seconds(
    cluster, release, namespace, apply_for_cluster
):
    topic, record = cluster.kafka.create_topic(), '{"card":"4111111111111111"}'
    grants = [{"serviceAccounts": [f"{namespace}/default"], "keys": ["default"]}]
    policy = apply_for_cluster(resource("AccessPolicy", unique("grant"), grants=grants))
    cluster.apply(resource("PiiRule", "r", rules=[{"action": "encrypt"}]), namespace=namespace)
    pod = ClientPod(cluster, namespace).create()
    pod.produce(topic, record)
    assert pod.consume(topic) == [record]

    cluster.kubectl("delete", "accesspolicy", policy)
    time.sleep(4)
    assert "tv1:" in pod.consume(topic)[0]


def test_conditions_follow_the_labels_of_a_service_account_and_a_namespace(
    cluster, release, new_namespace
):
    namespace, topic = new_namespace({"region": "eu"}), cluster.kafka.create_topic()
    when = 'workload.namespaceLabels.region != "eu" || workload.labels.cleared != "yes"'
    rules = [{"field": "ssn", "direction": "fetch", "action": "mask", "when": when}]
    cluster.apply(resource("PiiRule", "r", rules=rules), account("app"), namespace=namespace)
    cluster.kafka.produce(topic, ['{"ssn":"1"}'])
    pod = pod_of(cluster, namespace, "app")
    assert pod.consume(topic) == ['{"ssn":""}']

    cluster.apply(account("app", cleared="yes"), namespace=namespace)
    eventually(lambda: pod.consume(topic) == ['{"ssn":"1"}'])
    cluster.kubectl("label", "--overwrite", "namespace", namespace, "region=us")
    eventually(lambda: pod.consume(topic) == ['{"ssn":""}'])


def test_a_processor_comes_from_a_config_map_and_is_replaced_with_no_restart(
    cluster, release, namespace
):
    example, topic = ROOT / "examples/caesar", cluster.kafka.create_topic(unique("caesar.text"))
    cluster.apply(example / "rule.yaml", namespace=namespace)
    pod = ClientPod(cluster, namespace).create()
    eventually(
        lambda: (
            condition(cluster.get("piirule", "caesar", "-n", namespace))
            == ("False", "ModuleUnavailable")
        )
    )

    def stored_as(text):
        kcat = ["kcat", "-P", "-b", "kafka.kafka.svc:9092", "-t", topic, "-H", "encryptionKey=1"]
        pod.exec(*kcat, stdin=text + "\n")
        return cluster.kafka.consume(topic)[-1].value().decode()

    def publish(source):
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "caesar"}}
        cluster.apply(config_map | {"data": {"caesar.wat": source}}, namespace=namespace)
        return hashlib.sha256(source.encode()).hexdigest()

    source = (example / "caesar.wat").read_text()
    pinned = publish(source)
    assert (stored_as("HAL"), pod.consume(topic)) == ("IBM", ["HAL"])

    doubled = publish(
        source.replace("(i32.const 1)))\n\n  (func (export", "(i32.const 2)))\n\n  (func (export")
    )
    cluster.apply((example / "rule.yaml").read_text().replace(pinned, doubled), namespace=namespace)
    eventually(lambda: stored_as("HAL") == "JCN")


def test_the_shipped_image_has_every_codec(cluster, release, namespace):
    topic, record = cluster.kafka.create_topic(), json.dumps({"ssn": "1", "text": "a" * 1000})
    cluster.apply(
        resource("PiiRule", "r", rules=[{"field": "ssn", "action": "mask"}]), namespace=namespace
    )
    pod = ClientPod(cluster, namespace).create()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        pod.exec("kcat", "-P", "-b", "kafka.kafka.svc:9092", "-t", topic, "-z", codec, stdin=record)
    assert [it["ssn"] for it in cluster.kafka.events(topic)] == [""] * 4
    assert b"a" * 100 not in cluster.kafka.segments(topic)[0].read_bytes()


def test_quarantined_records_reach_only_granted_readers_in_any_namespace(
    cluster, release, new_namespace, apply_for_cluster
):
    shop, bank, topic = new_namespace(), new_namespace(), cluster.kafka.create_topic()
    key = apply_for_cluster(resource("EncryptionKey", unique("held")))
    rules = [{"field": "ssn", "action": "quarantine"}]
    cluster.apply(
        resource("PiiRule", "r", topics=[topic], quarantineKey=key, rules=rules), namespace=shop
    )
    cluster.wait(shop, "Ready", "piirule/r")
    records = ['{"id":1}', '{"ssn":"078-05-1120"}', '{"id":3}']
    writer, reader = (ClientPod(cluster, it).create() for it in (shop, bank))
    writer.produce(topic, *records)
    stored = [it.value() for it in cluster.kafka.consume(topic)]
    assert len(stored) == 3 and b"078-05-1120" not in stored[1]
    assert reader.consume(topic) == [records[0], records[2]]

    grants = [{"serviceAccounts": [f"{bank}/default"], "keys": [key]}]
    apply_for_cluster(resource("AccessPolicy", key, grants=grants))
    eventually(lambda: reader.consume(topic) == records)


def test_a_streams_grant_alone_gives_the_key_that_its_state_is_written_with(
    cluster, operator, api, namespace, apply_for_cluster
):
    key = apply_for_cluster(resource("EncryptionKey", unique("state")))
    grant = {"serviceAccounts": [f"{namespace}/default"], "keys": [key]}
    plain = {**grant, "serviceAccounts": [f"{namespace}/plain"]}
    grants = [{**grant, "streamsApplications": [namespace]}, plain]
    apply_for_cluster(resource("AccessPolicy", key, topics=["elsewhere"], grants=grants))
    cluster.wait(namespace, "Ready", f"accesspolicy/{key}")
    topic = cluster.kafka.create_topic(f"{namespace}-my-store-changelog")
    pod = ClientPod(cluster, namespace).create()
    pod.produce(topic, "ann@example.com")
    assert b"ann@example.com" not in cluster.kafka.consume(topic)[0].value()
    assert pod.consume(topic) == ["ann@example.com"]
    reader = operator.client(api.token(namespace, "plain"))
    assert reader.request("POST", f"/v1/keys/{key}/writer").status == 403
