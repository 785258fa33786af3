"""Numbered streams and their reader. They run on the node, inside an injected pod's network."""

import io
import itertools
import json
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import fastavro
from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema

from harness import Process, Registry
from harness.settings import JAVA, classpath

PARTITIONS = 3
PATIENCE_MS = 600_000


class Place(NamedTuple):
    partition: int | None
    offset: int | None
    number: int


class Stream(ABC):
    topic: str
    marker: bytes
    """Text that every record holds as sent, and that must never be stored."""

    @abstractmethod
    def start(self, bootstrap: str) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Stops sending, and waits for every answer."""

    @abstractmethod
    def outcome(self) -> tuple[list[Place], list[str]]:
        """The acknowledged records, and the errors."""

    def number_of(self, value: bytes) -> int:
        """Raises unless the value is exactly what was sent under some number."""
        assert value.startswith(self.marker), value
        return int(value.removeprefix(self.marker))


class VerifiableStream(Stream):
    """Kafka's own VerifiableProducer, idempotent. Its values are encrypted whole."""

    topic = "chaos.numbers"
    marker = b"411111111."

    def __init__(self, folder: Path, rate: int) -> None:
        self._folder = folder
        self._rate = rate
        self._process = Process([], folder / "verifiable.log")

    def start(self, bootstrap: str) -> None:
        config = self._folder / "producer.properties"
        config.write_text(
            f"enable.idempotence=true\nretries={2**31 - 1}\n"
            f"delivery.timeout.ms={PATIENCE_MS}\nmax.block.ms={PATIENCE_MS}\nlinger.ms=50\n"
        )
        self._process.command = [
            *JAVA,
            f"-Dorg.slf4j.simpleLogger.logFile={self._folder / 'producer.log'}",
            *("-Xmx512m", "-cp", classpath("kafka"), "org.apache.kafka.tools.VerifiableProducer"),
            *("--bootstrap-server", bootstrap, "--command-config", config, "--topic", self.topic),
            *("--value-prefix", self.marker.decode().rstrip("."), "--repeating-keys", "30"),
            *("--throughput", str(self._rate)),
        ]
        self._process.start()

    def finish(self) -> None:
        try:
            self._process.stop()
        finally:
            self._process.kill()

    def outcome(self) -> tuple[list[Place], list[str]]:
        acknowledged, errors = [], []
        with self._process.log_path.open() as log:
            for event in (json.loads(line) for line in log if line.startswith("{")):
                if event["name"] == "producer_send_success":
                    number = self.number_of(event["value"].encode())
                    acknowledged.append(Place(event["partition"], event["offset"], number))
                elif event["name"] == "producer_send_error":
                    errors.append(str(event))
        return acknowledged, errors


class LibrdkafkaStream(Stream):
    """An idempotent producer that sends `burst` records at each `interval`."""

    burst = 1
    interval = 0.02
    batch_size = 1_000_000

    def __init__(self) -> None:
        self._acknowledged: list[Place] = []
        self._errors: list[str] = []
        self._stopping = threading.Event()

    @abstractmethod
    def value_of(self, number: int) -> bytes: ...

    def start(self, bootstrap: str) -> None:
        config = {"enable.idempotence": True, "message.timeout.ms": PATIENCE_MS, "linger.ms": 50}
        config |= {"batch.size": self.batch_size, "queue.buffering.max.messages": 0}
        self._producer = Producer({"bootstrap.servers": bootstrap, "log_level": 0, **config})
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._stopping.set()
        self._thread.join()
        if unsent := self._producer.flush(120):
            self._errors.append(f"{unsent} records got no answer")

    def outcome(self) -> tuple[list[Place], list[str]]:
        return self._acknowledged, self._errors

    def _send(self) -> None:
        numbers = itertools.count()
        try:
            while not self._stopping.wait(self.interval):
                for number in itertools.islice(numbers, self.burst):
                    value, partition = self.value_of(number), number % PARTITIONS
                    self._producer.produce(
                        self.topic, value, None, partition, on_delivery=self._note
                    )
                self._producer.poll(0)
        except Exception as error:
            self._errors.append(repr(error))

    def _note(self, error: KafkaError | None, sent: Message) -> None:
        if error is None:
            number = self.number_of(sent.value() or b"")
            self._acknowledged.append(Place(sent.partition(), sent.offset(), number))
        else:
            self._errors.append(str(error))


class SplitStream(LibrdkafkaStream):
    """Its batches fill their topic's limit before they are encrypted, so each is split."""

    topic = "chaos.split"
    marker = b"43333333."
    burst, interval, batch_size = 450, 1, 3000
    config = MappingProxyType({"max.message.bytes": "3100", "compression.type": "uncompressed"})

    def value_of(self, number: int) -> bytes:
        return self.marker + b"%d" % number


class AvroStream(LibrdkafkaStream):
    """One Avro field is encrypted, so it needs the registry."""

    topic = "chaos.payments"
    marker = b"42222222"
    _SCHEMA: Any = {
        "type": "record",
        "name": "Payment",
        "fields": [{"name": "n", "type": "long"}, {"name": "card", "type": "string"}],
    }

    def __init__(self, registry: Registry, schemas: int) -> None:
        super().__init__()
        variants = [json.dumps(self._SCHEMA | {"doc": str(n)}) for n in range(schemas)]
        self._unused_ids = [registry.client().register_schema("pay", Schema(v)) for v in variants]
        self._parsed = fastavro.parse_schema(self._SCHEMA)
        self.use_a_new_schema()

    def use_a_new_schema(self) -> None:
        """From now on, records carry an ID that no sidecar or operator has looked up."""
        self._prefix = b"\0" + self._unused_ids.pop().to_bytes(4)

    def value_of(self, number: int) -> bytes:
        return self._prefix + self._encode(number)

    def number_of(self, value: bytes) -> int:
        payment: Any = fastavro.schemaless_reader(io.BytesIO(value[5:]), self._parsed)
        assert value[5:] == self._encode(payment["n"]), value
        return int(payment["n"])

    def _encode(self, number: int) -> bytes:
        body = io.BytesIO()
        card = f"{self.marker.decode()}{number:08}"
        fastavro.schemaless_writer(body, self._parsed, {"n": number, "card": card})
        return body.getvalue()


class Reader:
    """Follows the streams throughout the faults."""

    def __init__(self, bootstrap: str, topics: list[str]) -> None:
        self.records: dict[tuple[str | None, int | None], list[tuple[int | None, bytes]]]
        self.records = defaultdict(list)
        self.errors: list[str] = []
        self._stopping = threading.Event()
        config = {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error"}
        self._consumer = Consumer({"bootstrap.servers": bootstrap, "log_level": 0, **config})
        self._consumer.assign([TopicPartition(t, p, 0) for t in topics for p in range(PARTITIONS)])
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def counts(self, topic: str) -> list[int]:
        return [len(self.records[topic, partition]) for partition in range(PARTITIONS)]

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._consumer.close()

    def _read(self) -> None:
        while not self._stopping.is_set():
            for message in self._consumer.consume(5000, 0.3):
                if message.error():
                    self.errors.append(str(message.error()))
                else:
                    record = (message.offset(), message.value() or b"")
                    self.records[message.topic(), message.partition()].append(record)
