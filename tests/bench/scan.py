"""`topicveil scan` of thousands of topics, beside a consumer that only reads the same records."""

import json
import time
from collections.abc import Iterator, Sequence

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from harness import Kafka, binary, unique
from harness.kafka import TIMEOUT
from harness.loads import create_topics

from .figures import Figure, ratios
from .files import timed
from .stage import REPEATS, Stage

TOPICS = 3000
RECORDS_EACH = 10


def figures(stage: Stage) -> Iterator[Figure]:
    kafka, prefix, table = stage.kafka, unique("scanned"), stage.folder / "findings"
    topics = [f"{prefix}.{n:04}" for n in range(TOPICS)]
    create_topics(kafka, topics)
    fill(kafka, topics)
    expected = [
        [it, "to", "email", "100%", f"{RECORDS_EACH}/{RECORDS_EACH}", "high"] for it in topics
    ]
    bare, runs = [], []
    for _ in range(REPEATS):
        bare.append(seconds_to_consume(kafka, topics))
        arguments = ["--bootstrap", kafka.bootstrap, "--topic", f"{prefix}.*"]
        runs.append(timed([binary(), "scan", *arguments], table))
        assert [row.split() for row in table.read_text().splitlines()[1:]] == expected
    for deletion in kafka.admin.delete_topics(topics, request_timeout=TIMEOUT).values():
        deletion.result()
    seconds, memory = zip(*runs, strict=True)
    work = f"Scanning {TOPICS:,} topics of {RECORDS_EACH} records"
    yield Figure(work, ratios(seconds, bare), "× a bare consumer's time")
    yield Figure(f"{work}, time", seconds, "s", at_most=30)
    yield Figure(f"{work}, peak memory", memory, "MiB")


def fill(kafka: Kafka, topics: Sequence[str]) -> None:
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "enable.idempotence": True})
    producer.list_topics(timeout=TIMEOUT)
    for topic in topics:
        for n in range(RECORDS_EACH):
            producer.produce(topic, json.dumps({"to": f"ann{n}@example.com", "state": "open"}))
    assert producer.flush(TIMEOUT) == 0


def seconds_to_consume(kafka: Kafka, topics: Sequence[str]) -> float:
    started, left = time.monotonic(), len(topics) * RECORDS_EACH
    settings = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    consumer = Consumer({"bootstrap.servers": kafka.bootstrap, **settings})
    try:
        consumer.list_topics(timeout=TIMEOUT)
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in topics])
        while left:
            assert time.monotonic() < started + TIMEOUT, f"{left} records never came"
            left -= sum(not it.error() for it in consumer.consume(min(left, 1000), 0.1))
        return time.monotonic() - started
    finally:
        consumer.close()
