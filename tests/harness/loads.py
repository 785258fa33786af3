"""Heavy and awkward traffic, which the tests check and the benchmark times."""

import contextlib
import hashlib
import json
import random
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka import KafkaError, Producer
from confluent_kafka.cimpl import NewTopic

from clients.raw import Connection, batch

from .kafka import TIMEOUT, Kafka
from .process import eventually, unique

FIELD_RULES = json.dumps({"rules": [{"field": it, "action": "encrypt"} for it in "abc"]})
PAYLOAD_RULES = "rules: [{in: payload, action: encrypt}]"
MARKER = "pii-mark"
LARGE_TOPIC = {"max.message.bytes": str(64 << 20)}
LARGE_CLIENT = {"message.max.bytes": 64 << 20, "receive.message.max.bytes": 128 << 20}
ONE_CORE = ("taskset", "--cpu-list", "0")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Counts to 400,000, and returns its input.
SLOW_MODULE = """(module
  (memory (export "memory") 1)
  (func (export "allocate") (param i32) (result i32) (i32.const 1024))
  (func (export "writer") (param $at i32) (param $size i32) (param i32 i32) (result i64)
    (local $n i32)
    (loop $again
      (local.set $n (i32.add (local.get $n) (i32.const 1)))
      (br_if $again (i32.lt_u (local.get $n) (i32.const 400000))))
    (i64.or (i64.shl (i64.extend_i32_u (local.get $at)) (i64.const 32))
            (i64.extend_i32_u (local.get $size)))))"""


def admin_page(port: int, name: str) -> str:
    with DIRECT.open(f"http://127.0.0.1:{port}/{name}") as page:
        return str(page.read().decode())


def rules_with_a_slow_processor(folder: Path, topic: str) -> str:
    (folder / "slow.wat").write_text(SLOW_MODULE)
    digest = hashlib.sha256(SLOW_MODULE.encode()).hexdigest()
    processor = {"name": "slow", "file": str(folder / "slow.wat"), "sha256": digest}
    return f"{FIELD_RULES}\n---\n" + json.dumps({"topics": [topic], "processors": [processor]})


def small_records(count: int) -> list[str]:
    """JSON of about 100 bytes, with a number `n` and short random fields `a`, `b` and `c`."""
    bits = random.Random(1).getrandbits
    return [
        f'{{"n":{n},"a":"{MARKER}{bits(48):012x}","b":"{bits(80):020x}","c":"{bits(80):020x}"}}'
        for n in range(count)
    ]


def large_record(size: int) -> bytes:
    return json.dumps({"a": random.Random(size).randbytes(size // 2).hex()}).encode()


def create_topics(kafka: Kafka, names: Sequence[str], partitions: int = 1) -> None:
    """Far quicker than one `Kafka.create_topic` for each."""
    for first in range(0, len(names), 500):
        new = [NewTopic(name, partitions, 1) for name in names[first : first + 500]]
        for creation in kafka.admin.create_topics(new, request_timeout=TIMEOUT).values():
            creation.result()

    eventually(lambda: kafka.metadata().topics.keys() >= set(names), "the topics")
    # A broker names itself as the leader a moment before it serves as one.
    kafka.consume(names[-1])


def new_topics(kafka: Kafka, count: int) -> list[str]:
    prefix = unique("many")
    names = [f"{prefix}-{number}" for number in range(count)]
    create_topics(kafka, names)
    return names


def write_to_each(producer: Producer, topics: Sequence[str], padding: int = 0) -> None:
    errors: list[KafkaError | None] = []
    for topic, value in zip(topics, small_records(len(topics)), strict=True):
        producer.produce(
            topic, value + " " * padding, on_delivery=lambda error, _: errors.append(error)
        )
    producer.flush(600)
    assert errors == [None] * len(topics)


def exchange_large_records(
    kafka: Kafka,
    via: str,
    clients: int,
    records: int,
    network: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
) -> None:
    """Producers and as many consumers at once, with 10 MB records and a topic for each pair."""
    value = large_record(10_000_000)
    topics = [kafka.create_topic(config=LARGE_TOPIC) for _ in range(clients)]
    patient = {**LARGE_CLIENT, "enable.idempotence": True}

    def write(topic: str) -> bool:
        return not any(it.error() for it in kafka.produce(topic, [value] * records, via, patient))

    def read(topic: str) -> bool:
        return all(
            it.value() == value for it in kafka.consume(topic, records, via, LARGE_CLIENT, 300)
        )

    with network(), ThreadPoolExecutor(2 * clients) as pool:
        jobs = [pool.submit(job, topic) for topic in topics for job in (write, read)]
        assert all(job.result() for job in jobs)
    [stored] = kafka.consume(topics[0], 1, config=LARGE_CLIENT)
    assert b"tv1:" in (stored.value() or b"")[:20]
    kafka.delete_topics(*topics)


@contextlib.contextmanager
def consumers_that_stop_reading(via: str, topic: str, count: int) -> Iterator[list[Connection]]:
    """Each asks for more than a socket's buffers hold."""
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(via)) for _ in range(count)]
        for connection in connections * 3:
            connection.send_fetch(topic, limit=4 << 20)
        yield connections


@contextlib.contextmanager
def writers_that_need_a_schema(via: str, topic: str, count: int) -> Iterator[list[Connection]]:
    """Each has sent a full batch that names a schema which the proxy has not seen."""
    records = batch([b"\0\0\0\0\7" + bytes(900_000)])
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        connections = [stack.enter_context(Connection(via)) for _ in range(count)]
        sends = [pool.submit(it.send_produce, topic, records) for it in connections]
        yield connections
        for send in sends:
            send.result()
