"""Mistakes that break nothing at once, and what `topicveil status` says of them."""

import json

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness import ClientPod, binary, eventually, unique
from harness.cluster import NODE_IP
from harness.control import condition, resource
from harness.kafka import Kafka
from harness.pki import Pki
from harness.pods import INJECT

SSN = "111-22-3333"
RECORD = json.dumps({"ssn": SSN})
ENCRYPT = [{"field": "ssn", "action": "encrypt"}]


def status(cluster, namespace, *options):
    return cluster.run(binary(), "status", "-n", namespace, *options, check=False)


def warnings(cluster, namespace, *options):
    """Messages by the name of a resource or workload, and by reason."""
    overview = json.loads(status(cluster, namespace, "-o", "json", *options).stdout)
    return {
        it["name"]: {each["reason"]: each["message"] for each in it["warnings"]}
        for it in overview["resources"] + overview["workloads"]
    }


def account(name):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}


def test_a_name_that_matches_nothing_is_warned_of_until_it_does(
    cluster, release, namespace, apply_for_cluster
):
    real, typo, events = cluster.kafka.create_topic(), unique("typo"), unique("events")
    cluster.apply(
        resource("PiiRule", "right", topics=[real, f"{real}*"], rules=ENCRYPT),
        resource("PiiRule", "wrong", topics=[real, typo], rules=ENCRYPT),
        resource("TopicMonitor", "m", topics=[f"{typo}*"], violationsTopic=events, replicas=0),
        namespace=namespace,
    )
    accounts = [f"{namespace}/{name}" for name in ("default", "d*", "biling", "b*")]
    grants = [{"serviceAccounts": accounts, "keys": ["default"]}]
    selector = {"matchLabels": {"tier": namespace}}
    access, selective = [
        apply_for_cluster(resource(kind, unique("named"), **spec))
        for kind, spec in {
            "AccessPolicy": {"topics": [typo], "grants": grants},
            "ClusterPiiRule": {"topics": [real], "namespaceSelector": selector, "rules": ENCRYPT},
        }.items()
    ]
    expected = {
        "right": set(),
        "wrong": {"TopicNotFound"},
        "m": {"TopicNotFound"},
        access: {"TopicNotFound", "ServiceAccountNotFound"},
        selective: {"SelectorMatchesNothing"},
    }

    def shown():
        found = warnings(cluster, namespace)
        assert {name: set(found[name]) - {"UnseenRule"} for name in expected} == expected
        return found

    found = eventually(shown)
    assert typo in found["wrong"]["TopicNotFound"] and real not in found["wrong"]["TopicNotFound"]
    assert f"{typo}* (`topics`), {events} (`violationsTopic`)" in found["m"]["TopicNotFound"]
    missing = f"matches {accounts[2]} (grants[0]), {accounts[3]} (grants[0]):"
    assert missing in found[access]["ServiceAccountNotFound"]
    assert [status(cluster, namespace, *it).returncode for it in ([], ["--strict"])] == [0, 1]
    assert not {typo, events} & set(cluster.kafka.metadata().topics), "asking made a topic"

    cluster.kafka.create_topic(typo)
    cluster.kafka.create_topic(events)
    cluster.apply(account("biling"), namespace=namespace)
    cluster.kubectl("label", "namespace", namespace, f"tier={namespace}")
    expected = {name: set() for name in expected}
    eventually(shown)


class GuardedKafka(Kafka):
    """A broker with ACLs that pods can reach."""

    def _endpoints(self, listener, broker):
        address = f"{NODE_IP}:{self.port(listener, broker)}"
        return (address, address) if listener == "PODS" else super()._endpoints(listener, broker)


def test_a_topic_that_the_operator_cannot_see_is_not_called_missing(
    cluster, release, namespace, apply_for_cluster, tmp_path
):
    config = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        # Or the operator's first audit event would make the `auditTopic`.
        "auto.create.topics.enable": "false",
    }

    def topics_found(name):
        return condition(cluster.get("topicmonitor", name, "-n", namespace), "TopicsFound")

    def monitor(name, topic):
        return resource("TopicMonitor", name, topics=[topic], connection=namespace, replicas=0)

    with GuardedKafka(tmp_path, 1, {"PODS": "PLAINTEXT"}, config) as kafka:
        kafka.create_topic("secret.people")
        who = "User:other", "*", AclOperation.ALL, AclPermissionType.ALLOW
        acl = AclBinding(ResourceType.TOPIC, "secret.", ResourcePatternType.PREFIXED, *who)
        kafka.admin.create_acls([acl])[acl].result(60)
        eventually(lambda: "secret.people" not in kafka.metadata().topics)
        bootstrap = [f"{NODE_IP}:{kafka.port('PODS', 1)}"]
        connection = resource("KafkaConnection", namespace, bootstrap=bootstrap, auditTopic="audit")
        apply_for_cluster(connection)
        topics = {"named": "secret.people", "glob": "secret.*", "absent": "open.*"}
        cluster.apply(*(monitor(*it) for it in topics.items()), namespace=namespace)
        expected = [("Unknown", "TopicsNotChecked")] * 2 + [("False", "TopicNotFound")]
        eventually(lambda: [topics_found(name) for name in topics] == expected)
        line = f"not checked: TopicMonitor {namespace}/glob: secret.* may not exist: allow"
        assert line in status(cluster, namespace).stdout
        eventually(lambda: "audit (`auditTopic`)" in str(warnings(cluster, namespace)[namespace]))

    cluster.apply(monitor("later", "other"), namespace=namespace)
    eventually(lambda: topics_found("later") == ("Unknown", "TopicsNotChecked"))
    assert "cannot list the topics" in status(cluster, namespace).stdout


def test_a_tenant_is_told_of_its_pods_mistakes_and_of_what_it_cannot_see(
    cluster, release, new_namespace, apply_for_cluster, tenant
):
    shop, crm = new_namespace(), new_namespace()
    people, notes = cluster.kafka.create_topic(), cluster.kafka.create_topic()
    viewer, editor = tenant(crm, "view"), tenant(crm, "edit")
    for options in (viewer, editor):
        done = status(cluster, crm, "--strict", *options)
        assert done.returncode == 3, done.stdout + done.stderr
        assert "not checked: you may not read resources of the kinds ClusterPiiRule" in done.stdout
        assert "No warnings" not in done.stdout
    everywhere = cluster.run(binary(), "status", *viewer, check=False)
    assert everywhere.returncode == 2 and "name it with -n" in everywhere.stderr
    assert status(cluster, shop, *viewer).returncode == 2

    cluster.apply(resource("PiiRule", "theirs", topics=[people], rules=ENCRYPT), namespace=shop)
    grant = {"serviceAccounts": [f"{crm}/default"], "keys": ["default"], "purposes": ["billing"]}
    apply_for_cluster(resource("AccessPolicy", crm, grants=[grant]))
    purposes = {"sync": {}, "billing": {"topicveil.dev/purpose": "billing"}}
    owner = ClientPod(cluster, shop).create(wait=False)
    sync, billing = [
        ClientPod(cluster, crm, name).create({**INJECT, **purpose}, wait=False)
        for name, purpose in purposes.items()
    ]
    for namespace in (shop, crm):
        cluster.wait(namespace, "Ready", "pod", "--all")
    owner.produce(people, RECORD)
    billing.produce(notes, RECORD)
    assert billing.consume(people) == [RECORD]
    assert "tv1:" in sync.consume(people)[0]
    sync.produce(people, RECORD)

    def reasons(*options):
        found = warnings(cluster, crm, *options)
        return set(found["sync"]), set(found["billing"]) - {"UnprotectedOutput"}

    expected = ({"ProtectedElsewhere", "PurposeMissing"}, set())
    eventually(lambda: reasons() == reasons(*viewer) == expected)
    assert warnings(cluster, shop)["client"] == {}
    done = status(cluster, crm, "--strict", *viewer)
    assert done.returncode == 1
    assert f"it writes to {people}," in done.stdout and "granted (billing)" in done.stdout
    assert [crm, "Pod/sync", "?/1"] in [line.split()[:3] for line in done.stdout.splitlines()]
    seen = done.stdout + cluster.kubectl("get", "events", "-n", crm, "-o", "yaml")
    assert shop not in seen and "theirs" not in seen and "ssn" not in seen

    cluster.apply(resource("PiiRule", "own", topics=[people], rules=ENCRYPT), namespace=crm)
    eventually(lambda: reasons(*viewer) == ({"PurposeMissing"}, set()))


def test_a_blocked_send_is_in_the_log_and_an_event_without_its_data(cluster, release, namespace):
    topics = [cluster.kafka.create_topic() for _ in range(2)]
    rules = [{"field": "**.ssn", "action": "block"}]
    cluster.apply(resource("PiiRule", "r", topics=topics, rules=rules), namespace=namespace)
    client = ClientPod(cluster, namespace).create()
    records = [json.dumps({f"alice{n}": {"ssn": SSN}}) for n in range(50)]
    for topic in topics:
        kcat = ["kcat", "-P", "-b", "kafka.kafka.svc:9092", "-t", topic]
        one_by_one = [*kcat, "-X", "batch.num.messages=1"]
        assert client.exec(*one_by_one, stdin="\n".join(records), check=False).returncode != 0
    messages = [f"a send to {topic} was blocked by rule {namespace}/r[0]" for topic in topics]

    def described():
        text = cluster.kubectl("describe", "pod", "client", "-n", namespace)
        return all(it in text for it in messages) and text

    text, log = eventually(described), client.logs("topicveil")
    assert text.count("SendBlocked") == 2
    assert all(1 <= log.count(it) <= 5 for it in messages), log
    assert SSN not in text + log and "alice" not in text + log


def test_loopback_is_bypassable_unless_the_secret_holds_a_login(
    cluster, release, namespace, tmp_path
):
    issued = Pki(tmp_path).issue("kafka")
    certificate = {"crt": issued.cert.read_text(), "key": issued.key.read_text()}
    secrets = {
        "listener": {f"listener.{kind}": pem for kind, pem in certificate.items()},
        # The connection has no TLS, so no broker asks for it.
        "unused": {f"tls.{kind}": pem for kind, pem in certificate.items()},
        "login": {"mechanism": "PLAIN", "username": "shop", "password": "secret"},
    }
    for name, data in secrets.items():
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        cluster.apply({**secret, "stringData": data}, namespace=namespace)
        annotations = {"topicveil.dev/capture": "loopback", "topicveil.dev/credentials": name}
        ClientPod(cluster, namespace, name).create({**INJECT, **annotations}, wait=False)

    def reasons():
        found = warnings(cluster, namespace)
        return [list(found[name]) for name in secrets]

    eventually(lambda: reasons() == [["Bypassable"], ["Bypassable"], []])


def test_only_a_writer_that_waits_for_a_key_is_told_to_get_a_grant(
    cluster, release, namespace, apply_for_cluster
):
    topic = cluster.kafka.create_topic()
    key = apply_for_cluster(resource("EncryptionKey", namespace, deterministic=True))
    rules = [{"field": "ssn", "action": "encrypt", "encrypt": {"key": key}}]
    monitor = resource("TopicMonitor", "m", topics=[topic])
    cluster.apply(resource("PiiRule", "r", topics=[topic], rules=rules), namespace=namespace)
    cluster.wait(namespace, "Ready", "piirule/r")
    cluster.apply(monitor, namespace=namespace)
    cluster.kafka.produce(topic, [RECORD])
    reader = ClientPod(cluster, namespace, "reader").create(wait=False)
    writer = ClientPod(cluster, namespace, "writer").create()
    cluster.wait(namespace, "Ready", "pod/reader", "topicmonitor/m")
    assert reader.consume(topic) == [RECORD]
    kcat = ["kcat", "-P", "-b", "kafka.kafka.svc:9092", "-t", topic]
    writer.exec(*kcat, "-X", "message.timeout.ms=3000", stdin=RECORD, check=False)

    message = eventually(lambda: warnings(cluster, namespace)["writer"].get("WriterKeyUnavailable"))
    assert "a service account of its own" in message and f"{namespace}/default" not in message
    assert status(cluster, namespace).stdout.count("WriterKeyUnavailable:") == 1

    grant = {"serviceAccounts": [f"{namespace}/default"], "keys": [key]}
    apply_for_cluster(resource("AccessPolicy", namespace, grants=[grant]))
    writer.produce(topic, RECORD)
    eventually(lambda: "WriterKeyUnavailable" not in status(cluster, namespace).stdout)


def test_the_preview_of_enforce_leaves_a_monitor_alone(cluster, release, namespace):
    cluster.apply(resource("TopicMonitor", "m", topics=["a"], replicas=0), namespace=namespace)
    cluster.wait(namespace, "Ready", "topicmonitor/m")
    kinds = "namespaces,kafkaconnections,deployments,statefulsets,daemonsets,cronjobs"
    manifests = cluster.kubectl("get", kinds, "-n", namespace, "-o", "yaml")
    enforce = ["--namespace-label", "topicveil.dev/enforce=true"]
    preview = cluster.run(binary(), "inject", *enforce, "-", stdin=manifests)
    assert "Deployment topicveil-monitor-m: not injected: Monitor" in preview.stderr
