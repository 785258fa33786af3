"""What runs in a pod, and how its policy and its records reach it."""

from pathlib import Path

import pytest

from clients.raw import Connection
from harness import ClientPod, eventually, unique
from harness.admission import resource
from harness.cluster import NODE_IP
from harness.process import Process, free_port
from harness.settings import binary

pytestmark = pytest.mark.usefixtures("release")

HIDE = [{"field": "ssn", "action": "mask", "direction": "fetch"}]
GZIP = 1


def test_a_pod_runs_the_slim_binary_which_has_no_other_commands_code(cluster, namespace):
    program = Path(f"/proc/{ClientPod(cluster, namespace).create().sidecar_pid()}/exe")
    assert program.readlink().name == "topicveil-sidecar"
    slim, whole = program.read_bytes(), binary().read_bytes()
    for library in (b"librdkafka", b"parquet-rs", b"aws-sdk-kms", b"Europe/Berlin"):
        assert library in whole and library not in slim


def test_a_change_brings_only_its_rule_set(cluster, operator, api, namespace):
    sets = [resource("PiiRule", name, rules=HIDE) for name in "abc"]
    cluster.apply(*sets, namespace=namespace)
    client = operator.client(api.token(namespace))

    def own(policy):
        return [it["name"][-1] for it in policy["ruleSets"] if it["name"].startswith(namespace)]

    eventually(lambda: own(client.policy()) == list("abc"))
    assert own(client.next_policy(changes=True)) == list("abc")
    cluster.apply(resource("PiiRule", "b", topics=["t"], rules=HIDE), namespace=namespace)
    while not own((change := client.next_policy())["policy"]):
        pass
    assert (own(change["policy"]), change["keptLast"]) == (["b"], 1)
    client.close()


def test_only_a_reader_beside_the_proxy_gets_its_batches_uncompressed(cluster, namespace, tmp_path):
    topic = cluster.kafka.create_topic(unique("packed"))
    values = [b'{"ssn":"111-22-1212","pad":"%s"}' % (b"x" * 500)] * 10
    cluster.kafka.produce(topic, values, config={"compression.type": "gzip", "linger.ms": 1000})

    def codec(pod, address):
        with pod.network(), Connection(address) as connection:
            connection.send_fetch(topic)
            error, records = connection.fetched()
        assert error == 0 and b"1212" not in records
        return records[22] & 7

    cluster.apply(resource("PiiRule", "r", topics=[topic], rules=HIDE), namespace=namespace)
    cluster.wait(namespace, "Ready", "piirule/r")
    assert codec(ClientPod(cluster, namespace).create(), f"{NODE_IP}:9092") == 0

    rules, port = tmp_path / "rules.yaml", free_port()
    rules.write_text(f"rules: {HIDE}")
    command = [binary(), "proxy", "-f", rules, "--bootstrap", cluster.kafka.bootstrap]
    command += ["--listen", f"{NODE_IP}:{port}", "--state-folder", tmp_path]
    proxy = Process(command, tmp_path / "proxy.log")
    remote = ClientPod(cluster, namespace, "remote").create({})
    proxy.start()
    try:
        eventually(lambda: "the proxy is listening" in proxy.log())
        assert codec(remote, f"{NODE_IP}:{port}") == GZIP
    finally:
        proxy.kill()
