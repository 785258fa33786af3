"""Kafka's own frameworks through `topicveil proxy`, against three brokers."""

import contextlib
import json

from clients import Runner
from harness import Process, eventually, free_port, unique
from harness.settings import JAVA, classpath

CARDS = [f"4111{n:012}" for n in range(6)]


def test_streams_restores_exactly_once_state_from_an_encrypted_changelog(
    kafka3, start_proxy, tmp_path
):
    proxy = start_proxy("rules: [{in: payload, action: encrypt}]", kafka3.bootstrap)
    topic, application = kafka3.create_topic(), unique("streams")
    output = kafka3.create_topic(f"{topic}-out")
    config = {
        "bootstrap.servers": proxy.bootstrap,
        "application.id": application,
        "state.dir": str(tmp_path),
    }
    with contextlib.closing(Runner("java-4", tmp_path)) as java:
        for half in (CARDS[:3], CARDS[3:]):
            kafka3.produce(topic, half, via=proxy.bootstrap, key="customer")
            java.run("Accumulate", topic, config, count=len(half))

    committed = {"isolation.level": "read_committed"}
    totals = kafka3.consume(output, len(CARDS), via=proxy.bootstrap, config=committed)
    assert [total.value().decode().split() for total in totals] == [CARDS[:n] for n in range(1, 7)]
    assert len(kafka3.consume(output, config=committed)) == len(CARDS)
    for written in (topic, output, f"{application}-history-changelog"):
        values = [record.value() for record in kafka3.consume(written)]
        assert values and not any(b"411100" in value for value in values), written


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
