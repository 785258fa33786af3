"""MirrorMaker 2 between the shared broker, which is protected, and another."""

import contextlib
import json

import pytest

from harness import Kafka, Process, eventually, segments, unique
from harness.connect import write_properties
from harness.settings import JAVA, classpath

# A mirrored topic's name begins with its cluster's.
RULES = """
topics: ["*customers-*"]
rules:
  - {field: ssn, action: encrypt}
  - {field: phone, action: encrypt, encrypt: {inHeader: true}}
  - {in: headers, field: agent, action: encrypt}
"""


@pytest.fixture(scope="module")
def other_kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("other")) as kafka:
        yield kafka


def send(kafka, topic, via=None):
    """Writes some customers, and returns the values planted."""
    rows = [{"id": n, "ssn": unique("ssn"), "phone": unique("phone")} for n in range(5)]
    agent = unique("agent")
    record = {"key": "id", "headers": {"agent": agent}, "config": {"compression.type": "lz4"}}
    kafka.produce(topic, map(json.dumps, rows), via=via, **record)
    return [agent, *(row[name] for row in rows for name in ("ssn", "phone"))]


def contents(records):
    return [(r.key(), r.value(), r.headers(), r.timestamp()) for r in records]


@contextlib.contextmanager
def mirror_maker(folder, source, target, topic):
    """Gives a function that waits until a cluster has so many records of the topic."""
    settings = {
        "clusters": "east, west",
        "east.bootstrap.servers": source,
        "west.bootstrap.servers": target,
        "east->west.enabled": "true",
        "east->west.topics": topic,
        "plugin.discovery": "service_load",
        "replication.factor": 1,
    }
    for store in ("config", "offset", "status"):
        settings[f"{store}.storage.replication.factor"] = 1
    for internal in ("checkpoints", "heartbeats", "offset-syncs"):
        settings[f"{internal}.topic.replication.factor"] = 1
    java = [*JAVA, "-Xmx512m", "-cp", classpath("mirrormaker")]
    main = "org.apache.kafka.connect.mirror.MirrorMaker"
    properties = write_properties(folder / "mirror.properties", settings)
    process = Process([*java, main, properties, "--clusters", "west"], folder / "mirror.log")

    def wait_for(kafka, count):
        def mirrored():
            process.require_running()
            return kafka.leaders(f"east.{topic}") and len(kafka.consume(f"east.{topic}")) >= count

        eventually(mirrored, timeout=300)
        return f"east.{topic}"

    process.start()
    try:
        yield wait_for
    finally:
        process.kill()
        print(process.log()[-8000:])


def test_plaintext_is_protected_on_its_way_to_the_target(kafka, other_kafka, start_proxy, tmp_path):
    topic = other_kafka.create_topic(unique("customers"))
    planted = send(other_kafka, topic)
    proxy = start_proxy(RULES, kafka.bootstrap)
    with mirror_maker(tmp_path, other_kafka.bootstrap, proxy.bootstrap, topic) as wait_for:
        copy = wait_for(kafka, 5)

    assert len(segments.find(other_kafka, *planted)) == len(planted)
    segments.assert_absent(kafka, *planted, written=[copy])
    assert contents(kafka.consume(copy, via=proxy.bootstrap)) == contents(
        other_kafka.consume(topic)
    )


def test_ciphertext_is_mirrored_as_it_is_and_opens_at_the_target(
    kafka, other_kafka, start_proxy, tmp_path
):
    topic = kafka.create_topic(unique("customers"))
    east = start_proxy(RULES, kafka.bootstrap)
    west = start_proxy(RULES, other_kafka.bootstrap, keyring=east.keyring)
    planted = send(kafka, topic, via=east.bootstrap)
    # It writes through a proxy with the same rules, which must not encrypt a second time.
    with mirror_maker(tmp_path, kafka.bootstrap, west.bootstrap, topic) as wait_for:
        copy = wait_for(other_kafka, 5)

    segments.assert_absent(kafka, *planted, written=[topic])
    segments.assert_absent(other_kafka, *planted, written=[copy])
    assert contents(other_kafka.consume(copy)) == contents(kafka.consume(topic))
    opened = contents(other_kafka.consume(copy, via=west.bootstrap))
    assert opened == contents(kafka.consume(topic, via=east.bootstrap))
    assert all(value in repr(opened) for value in planted)
