"""Kerberos, MSK's IAM and SASL extensions from the real image: operator, sidecar and monitor."""

import base64
import json

import pytest

from cluster.test_operator_backends import NodePki
from harness import ClientPod, eventually, unique
from harness.aws_roles import REGION, secret_of
from harness.cluster import NODE_IP
from harness.control import resource
from harness.pods import INJECT
from harness.secured import EXTENSIONS, SecuredKafka, unsigned_token

RECORD = json.dumps({"ssn": "111-22-1212"})


class NodeKafka(SecuredKafka):
    host = kerberos_host = NODE_IP


@pytest.fixture(scope="module")
def node_pki(tmp_path_factory):
    return NodePki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def secured(cluster, node_pki, tmp_path_factory):
    kafka = NodeKafka(tmp_path_factory.mktemp("secured"), node_pki)
    # Java looks its own address up for each Kerberos login, and no DNS server answers here.
    kafka.java_options.append("-Djdk.net.hosts.file=/etc/hosts")
    with kafka:
        yield kafka


def secret(name, data):
    raw = {key: it.encode() if isinstance(it, str) else it for key, it in data.items()}
    encoded = {key: base64.b64encode(it).decode() for key, it in raw.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


# Kerberos runs twice, so that one operator takes a second identity in the same realm.
@pytest.mark.parametrize("kind", ["kerberos", "kerberos-again", "iam", "extensions"])
def test_the_operator_a_sidecar_and_a_monitor_log_in(
    cluster, release, secured, node_pki, namespace, apply_for_cluster, kind
):
    name, is_kerberos = unique(kind), kind.startswith("kerberos")
    address = secured.address("KERBEROS" if is_kerberos else "SASL")
    topic, events = secured.create_topic(), secured.create_topic()

    def login(who):
        if is_kerberos:
            return secret(name, secured.kdc.login(f"{name}-{who}"))
        if kind == "iam":
            keys = {"accessKeyId": f"AKIA{who}", "secretAccessKey": secret_of(f"AKIA{who}")}
            return secret(name, {"mechanism": "AWS_MSK_IAM", "region": REGION, **keys})
        return secret(name, {"token": unsigned_token("pooled", 1800), "extensions": EXTENSIONS})

    cluster.apply(login("operator"), namespace=release.namespace)
    spec = {"bootstrap": [address], "tls": {"ca": node_pki.ca.read_text()}}
    spec |= {"credentialsSecret": name, "violationsTopic": events}
    apply_for_cluster(resource("KafkaConnection", name, **spec))
    rules = [{"field": "ssn", "action": "mask"}]
    rule = resource("PiiRule", "ssn", topics=[topic], rules=rules)
    reading = {"connection": name, "credentialsSecret": name, "violationsTopic": events}
    monitor = resource("TopicMonitor", "m", topics=[topic], **reading)
    cluster.apply(login("app"), rule, monitor, namespace=namespace)
    annotations = {**INJECT, "topicveil.dev/connection": name, "topicveil.dev/credentials": name}
    pod = ClientPod(cluster, namespace).create(annotations)
    cluster.wait(namespace, "Ready", "piirule/ssn", "topicmonitor/m", timeout=90)

    pod.produce(topic, RECORD, broker=address)
    assert secured.events(topic) == [{"ssn": ""}]
    (bypassed,) = secured.produce(topic, [RECORD])

    def reported():
        return {(it["offset"], it["action"]) for it in secured.events(events)}

    # The operator publishes the sidecar's event, and the monitor its own.
    eventually(lambda: reported() >= {(0, "mask"), (bypassed.offset(), "report")}, "events", 60)
    if is_kerberos:
        assert all(secured.kdc.issued("TGS_REQ", f"{name}-{who}") for who in ("operator", "app"))
