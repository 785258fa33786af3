"""Keys without Kubernetes, through real Kafka."""

import json

from harness import eventually, topicveil, unique

DETERMINISTIC = """
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: joins}
spec: {deterministic: true}
---
rules:
  - {in: key, action: encrypt, encrypt: {key: joins}}
  - {action: encrypt, encrypt: {key: joins}}
"""


def test_streams_joins_and_the_broker_compacts_on_ciphertext(kafka, start_proxy, clients, tmp_path):
    proxy, orders = start_proxy(DETERMINISTIC, kafka.bootstrap), kafka.create_topic()
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    table, joined = (
        kafka.create_topic(f"{orders}-table", config=eager),
        kafka.create_topic(f"{orders}-out"),
    )
    for key, value in [
        ("ann", "Oslo"),
        ("bob", "Lima"),
        ("ann", "Rome"),
        ("cy", "Bern"),
        ("cy", None),
    ]:
        kafka.produce(table, [value], proxy.bootstrap, key=key)
    kafka.produce(orders, ["bob", "cy", "ann"], proxy.bootstrap, key="order")

    no_sidecar = {"bootstrap.servers": kafka.bootstrap, "state.dir": str(tmp_path)}
    clients("java-4").run("Join", orders, no_sidecar | {"application.id": unique("join")}, count=2)

    assert all(it.value().startswith(b"tv1:") for it in kafka.consume(joined))
    assert [it.value() for it in kafka.consume(joined, via=proxy.bootstrap)] == [b"Lima", b"Rome"]

    def compacted():
        kafka.produce(table, ["rolls the segment"], proxy.bootstrap, key="last")
        left = [(it.key(), it.value()) for it in kafka.consume(table, via=proxy.bootstrap)]
        return left[:3] == [(b"bob", b"Lima"), (b"ann", b"Rome"), (b"cy", None)]

    eventually(compacted, interval=1)
    assert all(it.key().startswith(b"tv1:") for it in kafka.consume(table))


def test_a_running_proxy_follows_a_rotation_and_a_destruction(kafka, start_proxy):
    proxy, topic = start_proxy("rules: [{action: encrypt}]", kafka.bootstrap), kafka.create_topic()
    [first] = json.loads(proxy.keyring.read_text())["generations"]
    kafka.produce(topic, ["old"], proxy.bootstrap)

    topicveil("keys", "rotate", "default", "--keyring", proxy.keyring)
    topicveil("keys", "destroy", "default", first["id"], "--yes", "--keyring", proxy.keyring)
    eventually(lambda: kafka.consume(topic, via=proxy.bootstrap)[0].value().startswith(b"tv1:"))

    kafka.produce(topic, ["new"], proxy.bootstrap)
    assert kafka.consume(topic, via=proxy.bootstrap)[1].value() == b"new"
    eventually(lambda: "has been destroyed" in str(proxy.events()))


def test_envelopes_pass_between_kafka_and_files(kafka, start_proxy):
    proxy, record = (
        start_proxy("rules: [{field: ssn, action: encrypt}]", kafka.bootstrap),
        b'{"ssn":"111-22-1212"}',
    )
    topic, keys = kafka.create_topic(), ["--keyring", proxy.keyring]
    kafka.produce(topic, [record], proxy.bootstrap)
    sunk = "ssn\n" + kafka.events(topic)[0]["ssn"]
    assert (
        topicveil("cat", *keys, "--format=csv", "-", stdin=sunk.encode()).stdout
        == b"ssn\n111-22-1212"
    )

    protected = topicveil("protect", "-f", proxy.rules, *keys, "-", stdin=record, exits=1).stdout
    kafka.produce(topic, [protected.strip()])
    assert b"tv1:" in protected and kafka.consume(topic, via=proxy.bootstrap)[1].value() == record


def test_a_running_proxy_follows_a_loss_and_a_recovery(kafka, start_proxy, tmp_path):
    proxy, topic = start_proxy("rules: [{action: encrypt}]", kafka.bootstrap), kafka.create_topic()
    keyring, mislaid = ["--keyring", proxy.keyring], tmp_path / "mislaid"
    kafka.produce(topic, ["old"], proxy.bootstrap)
    topicveil("keys", "rotate", "default", *keyring)
    exported = topicveil("keys", "export", "--plaintext", mislaid, *keyring)
    assert json.loads(exported.stderr)["audit"] == "key-exported"

    held = json.loads(proxy.keyring.read_text())
    lost = held["generations"].pop(0)["id"]
    (tmp_path / "restored").write_text(json.dumps(held))
    (tmp_path / "restored").replace(proxy.keyring)
    topicveil("keys", "declare-lost", "default", lost, "--yes", *keyring)
    eventually(lambda: kafka.consume(topic, via=proxy.bootstrap)[0].value().startswith(b"tv1:"))

    topicveil("keys", "import", mislaid, *keyring)
    eventually(lambda: kafka.consume(topic, via=proxy.bootstrap)[0].value() == b"old")
