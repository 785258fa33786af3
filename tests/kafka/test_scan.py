"""`topicveil scan` against Apache Kafka."""

import json
import os
import pty
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import Kafka, Registry, binary, eventually, free_port, unique
from harness.loads import create_topics
from harness.monitor import Monitor

CARD = "4012888888881881"
EMAIL = "ann@example.com"
PHONE = 4155550132
ORDER = {
    "type": "record",
    "name": "Order",
    "namespace": "shop",
    "fields": [
        {"name": "order_id", "type": "long"},
        {"name": "phone", "type": "long"},
        {"name": "note", "type": ["null", "string"]},
        {"name": "contacts", "type": {"type": "map", "values": "string"}},
    ],
}


def scan(kafka, *arguments):
    command = [binary(), "scan", "--bootstrap", kafka.bootstrap, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    printed = done.stdout + done.stderr
    assert not [value for value in (CARD, EMAIL, str(PHONE)) if value in printed]
    return done


def rows(table):
    return [" ".join(line.split()) for line in table.splitlines()[1:]]


def orders(registry, topic):
    encode = AvroSerializer(registry.client(), json.dumps(ORDER))
    records = [
        {"order_id": 4155550100 + n, "phone": PHONE, "note": note, "contacts": {"home": EMAIL}}
        for n, note in enumerate([f"charged {CARD} twice", "left at the door", None, None])
    ]
    return records, [encode(r, SerializationContext(topic, MessageField.VALUE)) for r in records]


def test_a_suggested_rule_protects_every_field_found_in_avro_and_headers(
    kafka, registry, start_proxy
):
    topic = kafka.create_topic(partitions=3)
    records, values = orders(registry, topic)
    headers = {"reply-to": EMAIL}
    kafka.produce(topic, values, headers=headers)

    found = scan(kafka, "--topic", topic, "--registry", registry.url, "--suggest=cluster")
    assert found.returncode == 1
    assert rows(found.stderr) == [
        f"{topic} contacts.* email 100% 4/4 high",
        f"{topic} note credit-card 25% 1/4 medium",
        f"{topic} phone phone 100% 4/4 high",
        f"{topic} (header) reply-to email 100% 4/4 high",
    ]

    proxy = start_proxy(found.stdout, kafka.bootstrap, registry=registry.url)
    kafka.delete_topics(topic)
    kafka.create_topic(topic)
    sent = kafka.produce(topic, values, via=proxy.bootstrap, headers=headers)
    assert [report.error() for report in sent] == [None] * 4
    again = scan(kafka, "--topic", topic, "--registry", registry.url)
    assert (again.returncode, again.stderr) == (0, "no PII was found in 4 readable records\n")

    decode = AvroDeserializer(registry.client())
    context = SerializationContext(topic, MessageField.VALUE)
    stored = repr([(decode(r.value(), context), r.headers()) for r in kafka.consume(topic)])
    assert "left at the door" in stored
    assert not [value for value in (CARD, EMAIL, str(PHONE)) if value in stored]
    granted = kafka.consume(topic, via=proxy.bootstrap)
    assert [decode(record.value(), context) for record in granted] == records


def test_plain_text_is_encrypted_and_keys_are_reported_with_a_warning(kafka, start_proxy):
    topic = kafka.create_topic()
    values = [f"charged {CARD} twice", json.dumps({"to": EMAIL}), "all quiet"]
    kafka.produce(topic, values, key=EMAIL)

    found = scan(kafka, "--topic", topic, "--suggest")
    assert "only reports PII in record keys" in found.stderr
    rules = yaml.safe_load(found.stdout)["spec"]["rules"]
    assert [rule["action"] for rule in rules if rule.get("in") == "key"] == ["report"]

    proxy = start_proxy(found.stdout, kafka.bootstrap)
    kafka.produce(topic, values, via=proxy.bootstrap, key=EMAIL)
    text, fields, quiet = (record.value().decode() for record in kafka.consume(topic)[3:])
    assert text.startswith("tv1:") and json.loads(fields)["to"].startswith("tv1:")
    assert quiet == "all quiet"


def test_every_matching_topic_is_sampled_and_nothing_is_committed(kafka):
    prefix = unique("shop")
    busy, _, aborted = (kafka.create_topic(f"{prefix}.{n}", 2) for n in ("a", "empty", "txn"))
    kafka.produce(busy, [json.dumps({"new": EMAIL})] * 68, partition=0)
    kafka.produce(busy, [json.dumps({"new": "none"}), None], partition=1)
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": prefix})
    producer.init_transactions(120)
    producer.begin_transaction()
    producer.produce(aborted, json.dumps({"card": CARD}))
    producer.flush(120)
    producer.abort_transaction(120)

    found = scan(kafka, "--topic", f"{prefix}.*", "--sample", "20")
    assert rows(found.stdout) == [
        f"{busy} new email 90% 18/20 high",
        f"{aborted} card credit-card 100% 1/1 high",
    ]
    groups = kafka.admin.list_consumer_groups().result().valid
    assert "topicveil-scan" not in [group.group_id for group in groups]


def found_in(kafka, topic, *arguments):
    """The records read, the fields with PII, and the offsets not sampled."""
    report = json.loads(scan(kafka, "--topic", topic, "-o", "json", *arguments).stdout)
    [seen] = report["topics"]
    return seen["records"], {it["field"] for it in seen["findings"]}, report["offsetsNotSampled"]


def test_a_sample_is_spread_over_the_whole_history_and_all_reads_every_record(kafka):
    topic = kafka.create_topic(partitions=2)
    fields = {0: "oldest", 7: "early", 100: "rare", 9999: "newest"}
    fields |= dict.fromkeys(range(3000, 4200), "era")
    values = [json.dumps({fields[n]: EMAIL} if n in fields else {"n": n}) for n in range(10_000)]
    # Batches both smaller and larger than what a sampler fetches at once.
    kafka.produce(topic, values, partition=0, config={"batch.num.messages": 100})
    kafka.produce(topic, ["{}" + " " * 200] * 10_000, partition=1)

    assert found_in(kafka, topic) == (1000, {"oldest", "early", "era", "newest"}, 19_000)
    assert found_in(kafka, topic, "--sample", "1") == (4, {"oldest", "newest"}, 19_996)
    assert found_in(kafka, topic, "--sample", "all") == (20_000, set(fields.values()), 0)
    refused = scan(kafka, "--topic", topic, "--sample", "0")
    assert refused.returncode == 2 and "or `all`" in refused.stderr


def test_neither_compaction_nor_markers_of_transactions_use_up_a_sample(kafka):
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = kafka.create_topic(config=config)
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": topic})
    producer.init_transactions(120)
    fields = {499: "oldest", 2499: "middle", 5000: "newest"}
    for numbers in (range(5000), [5000]):
        producer.begin_transaction()
        for n in numbers:
            value = {fields[n]: EMAIL} if n in fields else {}
            producer.produce(topic, json.dumps(value), key=str(n // 500))
        producer.commit_transaction(120)

    eventually(lambda: len(kafka.consume(topic)) == 11, "compaction")
    assert found_in(kafka, topic, "--sample", "50") == (11, set(fields.values()), 0)
    assert found_in(kafka, topic, "--sample", "2")[1] == {"oldest", "newest"}


def test_neither_a_rule_nor_a_clean_sample_vouches_for_the_history(kafka, tmp_path):
    topic = kafka.create_topic()
    kafka.produce(topic, ["{}", json.dumps({"to": EMAIL}), "{}"])
    rules = tmp_path / "rules.yaml"
    rules.write_text("rules: [{field: to, action: encrypt}]")

    found = scan(kafka, "--topic", topic, "-f", rules)
    assert (found.returncode, rows(found.stdout)) == (
        1,
        [f"{topic} to email 33% 1/3 no covered high"],
    )
    assert "topicveil migrate" in found.stderr
    sampled = scan(kafka, "--topic", topic, "-f", rules, "--sample", "2")
    assert sampled.returncode == 0 and "1 offsets were not sampled" in sampled.stderr
    assert "--sample all" in sampled.stderr


def test_a_terminal_gets_a_progress_bar(kafka):
    topic = kafka.create_topic()
    kafka.produce(topic, ["{}"] * 30)
    terminal, stderr = pty.openpty()
    command = [binary(), "scan", "--bootstrap", kafka.bootstrap, "--topic", topic]
    subprocess.run(command, stderr=stderr, env={"TERM": "xterm"}, timeout=120, check=True)
    drawn = os.read(terminal, 1 << 16).decode()
    os.close(stderr)
    os.close(terminal)
    assert "/30 records" in drawn


def test_records_that_cannot_be_read_are_never_called_clean(kafka, registry):
    topic = kafka.create_topic()
    kafka.produce(topic, orders(registry, topic)[1])

    without = scan(kafka, "--topic", topic)
    assert without.returncode != 0 and "--registry" in without.stderr
    down = scan(kafka, "--topic", topic, "--registry", f"http://127.0.0.1:{free_port()}")
    assert down.returncode == 2 and topic in down.stderr


def test_a_topic_that_does_not_exist_is_an_error_and_is_not_created(kafka):
    topic = unique("absent")
    found = scan(kafka, "--topic", topic)
    assert found.returncode == 2 and "no topic matches" in found.stderr
    assert not kafka.leaders(topic)


@pytest.fixture(scope="module")
def own_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    """It checks ACLs, and keeps hundreds of topics out of the other tests' metadata."""
    config = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Kafka(tmp_path_factory.mktemp("own"), config=config) as kafka:
        yield kafka


def test_each_of_hundreds_of_topics_gets_its_own_findings(
    own_kafka: Kafka, registry: Registry
) -> None:
    topics = [f"many.{n:03}" for n in range(300)]
    create_topics(own_kafka, topics, partitions=2)
    address = {"bootstrap.servers": own_kafka.bootstrap}
    plain, committing = Producer(address), Producer({**address, "transactional.id": "many"})
    committing.init_transactions(120)
    committing.begin_transaction()
    avro, expected = orders(registry, unique("orders"))[1], []
    for n, topic in enumerate(topics):
        if n % 5 == 0:
            for _ in range(40):
                plain.produce(topic, json.dumps({f"to{n}": EMAIL}), partition=1)
            expected.append(f"{topic} to{n} email 100% 10/10 high")
        elif n % 5 == 1:
            for partition in (0, 1):
                committing.produce(topic, json.dumps({f"card{n}": CARD}), partition=partition)
            expected.append(f"{topic} card{n} credit-card 100% 2/2 high")
        elif n % 5 == 2:
            for value in avro:
                plain.produce(topic, value)
            expected.append(f"{topic} contacts.* email 100% 4/4 high")
            expected.append(f"{topic} note credit-card 25% 1/4 medium")
            expected.append(f"{topic} phone phone 100% 4/4 high")
        elif n % 5 == 3:
            plain.produce(topic, json.dumps({"state": "open"}))
    committing.commit_transaction(120)
    assert plain.flush(120) == 0

    found = scan(own_kafka, "--topic", "many.*", "--sample", "10", "--registry", registry.url)
    assert (found.returncode, found.stderr) == (1, "")
    assert rows(found.stdout) == expected


def test_the_one_topic_among_others_that_may_not_be_read_is_named(own_kafka: Kafka) -> None:
    topics = [f"guarded.{name}" for name in "abc"]
    create_topics(own_kafka, topics)
    for topic in topics:
        own_kafka.produce(topic, ["{}"])
    resource = (ResourceType.TOPIC, "guarded.b", ResourcePatternType.LITERAL)
    only_describe = AclBinding(
        *resource, "User:ANONYMOUS", "*", AclOperation.DESCRIBE, AclPermissionType.ALLOW
    )
    own_kafka.admin.create_acls([only_describe])[only_describe].result()

    def refusal() -> str | None:
        found = scan(own_kafka, "--topic", "guarded.*")
        return found.stderr if found.returncode == 2 else None

    said = eventually(refusal, "the ACL to apply")
    assert "cannot read guarded.b" in said and "authorization" in said.lower()


def test_a_monitor_s_discovery_reads_each_topic_and_then_what_is_new(
    own_kafka: Kafka, tmp_path: Path
) -> None:
    topics = [f"watched.{n:02}" for n in range(20)]
    create_topics(own_kafka, topics)
    for topic in topics:
        # Older than the newest thousand.
        own_kafka.produce(topic, ['{"cut": ', *["{}"] * 3000] if topic == "watched.12" else ["{}"])
    kind = {"apiVersion": "topicveil.dev/v1alpha1", "metadata": {"name": "m"}}
    documents = [
        {**kind, "kind": "PiiRule", "spec": {"topics": ["other"], "rules": [{"field": "ssn"}]}},
        {**kind, "kind": "TopicMonitor", "spec": {"topics": ["watched.*"], "discover": True}},
    ]
    manifests = tmp_path / "monitor.yaml"
    manifests.write_text(yaml.safe_dump_all(documents))
    monitor = Monitor(tmp_path, "-f", manifests, "--bootstrap", own_kafka.bootstrap)
    monitor.start()
    try:
        # Outside Kubernetes, only what it could not read shows.
        eventually(lambda: "watched.12: some records could not" in monitor.log(), "a round")
        assert " more)" not in monitor.log()
        own_kafka.produce("watched.03", ['{"cut": '])
        eventually(lambda: "watched.03: some records could not" in monitor.log(), "another")
        assert "(and 1 more)" in monitor.log()
    finally:
        monitor.kill()
