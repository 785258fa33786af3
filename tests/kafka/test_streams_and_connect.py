"""Kafka's own frameworks through `topicveil proxy`, against three brokers."""

import json

from clients import StreamsApplication
from clients.streams import EXACTLY_ONCE, IN_MEMORY
from harness import Process, eventually, free_port, segments, unique
from harness.settings import JAVA, classpath

CARDS = [f"4111{n:012}" for n in range(6)]
STREAMS = """
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: ids}
spec: {deterministic: true}
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: joiner}
spec:
  grants: [{serviceAccounts: [shop/joiner], keys: [default, ids], streamsApplications: [APP]}]
---
topics: [APP.*]
rules:
  - {field: card, action: encrypt}
  - {in: key, action: encrypt, encrypt: {key: ids}}
"""


def test_streams_restores_exactly_once_state_from_encrypted_changelogs(
    kafka3, start_proxy, clients, tmp_path
):
    name, customer, first, second = map(unique, ("streams", "customer", "card", "card"))
    proxy = start_proxy(STREAMS.replace("APP", name), kafka3.bootstrap, "--workload", "shop/joiner")
    purchases, refunds, history, refunded = (
        kafka3.create_topic(f"{name}.{it}")
        for it in ("purchases", "refunds", "history", "refunded")
    )
    application = StreamsApplication(
        clients("java-4"), "Accumulate", name, proxy.bootstrap, tmp_path, EXACTLY_ONCE | IN_MEMORY
    )

    def send(topic, card):
        kafka3.produce(topic, [json.dumps({"card": card})], via=proxy.bootstrap, key=customer)

    def cards(topic):
        return [json.loads(it.value())["card"] for it in kafka3.consume(topic, via=proxy.bootstrap)]

    send(purchases, first)
    with application:
        application.until(lambda: cards(history) == [first])
    send(purchases, second)
    send(refunds, "any")
    with application:
        application.until(lambda: cards(history) == [first, f"{first}+{second}"])
        application.until(lambda: cards(refunded) == [first, second])
        changelogs = application.restored()

    assert any("OUTERSHARED" in changelog for changelog in changelogs)
    segments.assert_absent(kafka3, customer, first, second, written=[history, *changelogs])


def properties(path, settings):
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


def test_connect_is_masked_on_the_way_in_and_on_the_way_out(kafka3, start_proxy, tmp_path):
    rules = """
    rules:
      - {field: ssn, action: mask, mask: {string: "in"}}
      - {field: email, action: mask, mask: {string: "out"}, direction: fetch}
      - {field: card, action: encrypt}
    """
    proxy = start_proxy(rules, kafka3.bootstrap)
    topic = kafka3.create_topic()
    rows = [{"ssn": "111-22-1212", "email": "jon@example.com", "card": card} for card in CARDS]
    source, sink = tmp_path / "source.jsonl", tmp_path / "sink.jsonl"
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    sink.touch()

    text = "org.apache.kafka.connect.storage.StringConverter"
    files = {
        "worker": {
            "bootstrap.servers": proxy.bootstrap,
            "listeners": f"http://127.0.0.1:{free_port()}",
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": tmp_path / "offsets",
            "key.converter": text,
            "value.converter": text,
        },
        "in": {"name": "in", "connector.class": "LineSource", "file": source, "topic": topic},
        "out": {"name": topic, "connector.class": "LineSink", "file": sink, "topics": topic},
    }
    worker = Process(
        [
            *JAVA,
            *("-Xmx512m", "-cp", classpath("kafka", "clients")),
            "org.apache.kafka.connect.cli.ConnectStandalone",
            *(properties(tmp_path / f"{name}.properties", files[name]) for name in files),
        ],
        tmp_path / "connect.log",
    )

    def all_arrived():
        worker.require_running()
        return sink.read_text().count("\n") >= len(rows)

    worker.start()
    try:
        eventually(all_arrived, "the sink to get every row", timeout=240)
    finally:
        worker.kill()
        print(worker.log()[-4000:])

    received = [json.loads(line) for line in sink.read_text().splitlines()]
    assert received == [row | {"ssn": "in", "email": "out"} for row in rows]
    stored = [(row["ssn"], row["email"], row["card"][:4]) for row in kafka3.events(topic)]
    assert stored == [("in", "jon@example.com", "tv1:")] * len(rows)
