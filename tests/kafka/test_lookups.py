"""Batches that name many schemas or keys, and values that only look as if they named one."""

import base64
import json
import random
import struct

import pytest
from confluent_kafka.schema_registry import Schema

from clients.raw import Connection, batch
from harness import Registry, eventually, topicveil, unique
from harness.monitor import Monitor

RULES = [{"field": "ssn", "action": "encrypt"}]
PERSON = {"type": "record", "name": "P", "fields": [{"name": "ssn", "type": "string"}]}
SSN = b"111-22-1212"
RETRIABLE = 19


@pytest.fixture
def registry(tmp_path):
    """Empty, so that a test knows the next ID and can count the requests."""
    with Registry(tmp_path / "registry") as registry:
        yield registry


def framed(schema_id):
    return struct.pack(">bib", 0, schema_id, 2 * len(SSN)) + SSN


def register(registry, topic):
    return registry.client().register_schema(f"{topic}-value", Schema(json.dumps(PERSON), "AVRO"))


def longs(count):
    numbers = random.Random(1)
    return [struct.pack(">q", numbers.randrange(10**14, 10**15)) for _ in range(count)]


def lookups(registry):
    return registry.log().count("/schemas/ids/")


def values(records):
    return [record.value() for record in records]


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_topic_of_longs_flows_and_a_framed_record_among_them_is_read(
    kafka, start_proxy, registry, dry_run
):
    topic, rules = kafka.create_topic(), json.dumps({"dryRun": dry_run, "rules": RULES})
    writer = start_proxy(rules, kafka.bootstrap, registry=registry.url)
    reader = start_proxy(rules, kafka.bootstrap, registry=registry.url, keyring=writer.keyring)
    sent = longs(5000)
    assert not any(it.error() for it in kafka.produce(topic, sent, writer.bootstrap))
    later = [*sent[:1000], framed(register(registry, topic))]
    assert not any(it.error() for it in kafka.produce(topic, later, writer.bootstrap))

    assert values(kafka.consume(topic, via=reader.bootstrap)) == sent + later
    assert (SSN in kafka.consume(topic)[-1].value()) == dry_run
    eventually(lambda: [it for it in writer.events() if it["violation"]["field"] == "ssn"])
    assert 0 < lookups(registry) < 300


def test_a_batch_of_unknown_schema_ids_is_produced_and_fetched(kafka, start_proxy, registry):
    topic = kafka.create_topic()
    proxy = start_proxy(json.dumps({"rules": RULES}), kafka.bootstrap, registry=registry.url)
    sent = [framed(1000 + n) for n in range(300)] + [framed(register(registry, topic))]
    records = batch(sent)
    with Connection(proxy.bootstrap) as raw:
        errors = (raw.produce(topic, records).error for _ in range(10))
        assert next(error for error in errors if error != RETRIABLE) == 0

    assert b"tv1:" in kafka.consume(topic)[-1].value()
    assert values(kafka.consume(topic, via=proxy.bootstrap)) == sent
    assert lookups(registry) < 10 * len(sent)


def test_a_batch_of_unknown_generations_is_fetched(kafka, start_proxy):
    topic, numbers = kafka.create_topic(), random.Random(1)
    bodies = (base64.urlsafe_b64encode(b"\0" + numbers.randbytes(47)) for _ in range(1000))
    sent = [b'{"ssn":"tv1:%s"}' % body for body in bodies]
    with Connection(kafka.bootstrap) as direct:
        assert direct.produce(topic, batch(sent)).error == 0
    proxy = start_proxy(json.dumps({"rules": RULES}), kafka.bootstrap)
    assert values(kafka.consume(topic, via=proxy.bootstrap)) == sent
    eventually(lambda: "generation is unknown" in proxy.log())


def test_the_first_record_after_its_schema_appears_is_protected(kafka, start_proxy, registry):
    topic = kafka.create_topic()
    proxy = start_proxy(json.dumps({"rules": RULES}), kafka.bootstrap, registry=registry.url)
    with Connection(proxy.bootstrap) as raw:
        assert raw.produce(topic, batch([framed(1)])).error == 0
        assert register(registry, topic) == 1
        assert raw.produce(topic, batch([framed(1)])).error == 0
    assert [SSN in value for value in values(kafka.consume(topic))] == [True, False]


def test_a_monitor_and_a_scan_get_past_longs_and_unknown_ids(kafka, registry, tmp_path):
    topic, rules = kafka.create_topic(), tmp_path / "rules.yaml"
    rules.write_text("rules: [{field: ssn}]")
    sent = longs(3000) + [framed(1000 + n) for n in range(300)]
    kafka.produce(topic, [*sent, framed(register(registry, topic))])
    reach = ["--bootstrap", kafka.bootstrap, "--registry", registry.url, "--topic", topic]

    monitor = Monitor(tmp_path, "-f", rules, "--group", unique("monitor"), *reach)
    monitor.start()
    try:
        eventually(lambda: f'"offset":{len(sent)}' in monitor.log(), "the last record's event")
        assert monitor.metric("records_total", topic) == len(sent) + 1
    finally:
        monitor.kill()
    scan = topicveil("scan", "--sample=5000", *reach, exits=1)
    assert b"ssn" in scan.stdout
    assert f"({len(sent)} unreadable of {len(sent) + 1})".encode() in scan.stderr
    assert lookups(registry) < len(sent)
