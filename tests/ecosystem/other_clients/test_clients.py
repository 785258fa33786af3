"""KafkaJS and kafka-python, each driven by a script with the same commands.

produce BOOTSTRAP TOPIC CODEC    sends the lists of records on stdin, one list after another
transact BOOTSTRAP TOPIC CODEC   sends each in a transaction, and aborts every second one
consume BOOTSTRAP TOPIC          prints committed records, in a group named as the topic
"""

import json
import math
import random
import sys
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from harness import Process, eventually, segments, unique
from harness.process import run
from harness.settings import CACHE

HERE = Path(__file__).parent
NODE = ["env", f"NODE_PATH={CACHE}/kafkajs/lib/node_modules", CACHE / "kafkajs/bin/node"]
COMMANDS = {
    "KafkaJS": [*NODE, HERE / "kafkajs_client.js"],
    # Isolated, or `import kafka` finds tests/kafka.
    "kafka-python": [sys.executable, "-I", HERE / "kafka_python_client.py"],
}
# In the order of their numbers in a batch's attributes. KafkaJS comes with the first two.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
RULES = """
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: ids}
spec: {deterministic: true}
---
rules:
  - {field: card, action: encrypt}
  - {in: key, action: encrypt, encrypt: {key: ids}}
  - {in: headers, field: user, action: encrypt}
  - {field: hidden, action: block, direction: fetch}
"""


@pytest.fixture
def proxy(kafka, start_proxy):
    return start_proxy(RULES, kafka.bootstrap)


@pytest.fixture
def consume(kafka, proxy, tmp_path):
    """consume(client, topic) gives what it read by the time it had committed past every record."""

    def consume(client, topic):
        records = [it for it in segments.records(kafka, topic) if not is_marker(it)]
        ends = {it.partition: it.offset + 1 for it in records}
        command = [*COMMANDS[client], "consume", proxy.bootstrap, topic]
        consumer = Process(command, tmp_path / "consumer.log")
        observer = Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": topic})

        def committed_past_every_record():
            consumer.require_running()
            committed = observer.committed([TopicPartition(topic, it) for it in ends], 120)
            assert all(it.offset >= ends[it.partition] for it in committed), (committed, ends)
            return True

        consumer.start()
        try:
            eventually(committed_past_every_record)
        finally:
            consumer.kill()
            observer.close()
            print(consumer.log()[-2000:])
        return [json.loads(it[2:]) for it in consumer.log().splitlines() if it.startswith("> ")]

    return consume


def is_marker(record):
    return record.key in (b"\0\0\0\0", b"\0\0\0\1")


def purchases(planted, numbers, **fields):
    return [
        {
            "key": f"{planted}-key-{n}",
            "value": {"card": f"{planted}-{n}", "note": "café " * 50, **fields} if n % 10 else None,
            "headers": {"user": f"{planted}-user-{n}"},
        }
        for n in numbers
    ]


def write(client, command, proxy, topic, batches, codec="none"):
    run([*COMMANDS[client], command, proxy.bootstrap, topic, codec], json.dumps(batches))


@pytest.mark.parametrize(("client", "codecs"), [("KafkaJS", CODECS[:2]), ("kafka-python", CODECS)])
def test_it_reads_back_what_it_wrote_with_each_codec(kafka, proxy, consume, client, codecs):
    topic, planted = kafka.create_topic(), unique("pii")
    records = purchases(planted, range(200))
    for codec in codecs:
        write(client, "produce", proxy, topic, [records[:100], records[100:]], codec)

    assert consume(client, topic) == records * len(codecs)
    assert {CODECS[it.codec] for it in segments.records(kafka, topic)} == set(codecs)
    segments.assert_absent(kafka, planted, written=[topic])


@pytest.mark.parametrize("client", COMMANDS)
def test_it_reads_only_the_transactions_that_it_committed(kafka, proxy, consume, client):
    topic, planted = kafka.create_topic(), unique("pii")
    batches = [purchases(planted, range(first, first + 20)) for first in range(0, 100, 20)]
    write(client, "transact", proxy, topic, batches, "gzip")

    assert consume(client, topic) == batches[0] + batches[2] + batches[4]
    assert sum(not is_marker(it) for it in segments.records(kafka, topic)) == 100
    segments.assert_absent(kafka, planted, written=[topic])


@pytest.mark.parametrize("command", ["produce", "transact"])
@pytest.mark.parametrize("client", COMMANDS)
def test_its_full_batches_are_split_to_fit_a_small_limit(kafka, proxy, consume, client, command):
    config = {"max.message.bytes": "17000", "compression.type": "uncompressed"}
    topic, planted = kafka.create_topic(config=config), unique("pii")
    records = purchases(planted, range(150), note="")
    write(client, command, proxy, topic, [records])

    assert consume(client, topic) == records
    segments.assert_absent(kafka, planted, written=[topic])


def test_python_writes_nan_and_infinity(kafka, proxy, consume):
    topic, planted = kafka.create_topic(), unique("pii")
    records = purchases(planted, [1], score=math.nan, limits=[-math.inf, math.inf])
    records += purchases(planted, [2], card=math.nan) + purchases(planted, [3], card=-math.inf)
    write("kafka-python", "produce", proxy, topic, [records])

    # As text, since NaN does not equal itself.
    assert json.dumps(consume("kafka-python", topic)) == json.dumps(records)
    assert [it["card"][:4] for it in kafka.events(topic)] == ["tv1:"] * 3
    segments.assert_absent(kafka, planted, written=[topic])


# A partition's batches: H is a withheld record of 10 kB, and V one that is delivered. Both clients
# fetch 1 MiB of a partition at a time, and LONG is more than two such fetches.
LONG = ["H" * 40] * 8
PARTITIONS = [
    ({}, [*LONG, "V", "HVH", "H", "HH", "VV", *LONG]),
    ({}, ["V", "HVHH"]),
    ({}, ["H", "HH"]),
    ({"compression.type": "gzip"}, ["HH", "V", *LONG, "HVH", "HH"]),
    ({"transactional.id": unique("writer")}, ["HH", "V", *LONG, "HVH", "HH"]),
]


@pytest.mark.parametrize("client", COMMANDS)
def test_it_gets_past_withheld_records_and_commits_past_them(kafka, proxy, consume, client):
    topic, planted = kafka.create_topic(partitions=len(PARTITIONS)), unique("pii")
    hidden = [{"hidden": random.Random(seed).randbytes(5000).hex()} for seed in range(40)]
    visible = []
    # At its defaults KafkaJS commits only after a record that it has handed on.
    last = ["V"] if client == "KafkaJS" else []
    partitions = [(config, batches + last) for config, batches in PARTITIONS]
    for partition, (config, batches) in enumerate(partitions):
        producer = Producer({"bootstrap.servers": proxy.bootstrap, "linger.ms": 1000, **config})
        producer.list_topics(topic, 120)
        if transactional := "transactional.id" in config:
            producer.init_transactions(120)
        for batch in batches:
            if transactional:
                producer.begin_transaction()
            for kind, value in zip(batch, hidden, strict=False):
                if kind == "V":
                    visible.append(value := {"card": f"{planted}-{partition}-{len(visible)}"})
                producer.produce(topic, json.dumps(value), partition=partition)
            assert producer.flush(120) == 0
            if transactional:
                producer.commit_transaction(120)

    read = [record["value"] for record in consume(client, topic)]
    assert sorted(read, key=lambda it: it["card"].split("-")[-2]) == visible
    sent = sum(len(batch) for _, batches in partitions for batch in batches)
    assert sum(not is_marker(it) for it in segments.records(kafka, topic)) == sent
    segments.assert_absent(kafka, planted, written=[topic])
