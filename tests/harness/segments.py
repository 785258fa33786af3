"""What brokers hold on disk, decoded and decompressed by aiokafka.

Unlike a consumer, this sees aborted transactions, Kafka's own topics, and segments that await
removal.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aiokafka.record.memory_records import MemoryRecords

from .kafka import Kafka

PARTITION_FOLDER = re.compile(r"(.+)-(\d+)(\.[0-9a-f]{32}-[a-z]+)?")
# A shorter value would turn up in ciphertext by chance.
SHORTEST_PLANTED = 8


@dataclass(frozen=True)
class Record:
    topic: str
    partition: int
    offset: int
    codec: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


@dataclass(frozen=True, order=True)
class Found:
    """`part` is key, value or header."""

    planted: bytes
    topic: str
    part: str


def records(kafka: Kafka, topic: str | None = None) -> Iterator[Record]:
    """Every record of one topic, or of all, once for each replica."""
    for path in sorted(kafka.folder.glob("data-*/*/*.log*")):
        folder = PARTITION_FOLDER.fullmatch(path.parent.name)
        assert folder, f"{path.parent} is not a partition's folder"
        if topic in (None, folder[1]):
            yield from _read(path, folder[1], int(folder[2]))


def find(kafka: Kafka, *planted: str | bytes) -> list[Found]:
    """Where any topic holds one of these values, as it is, in hexadecimal or within Base64."""
    values = [value.encode() if isinstance(value, str) else value for value in planted]
    if not values or min(map(len, values)) < SHORTEST_PLANTED:
        raise ValueError(f"give one or more values, of at least {SHORTEST_PLANTED} bytes each")
    spellings = [(value, spelling) for value in values for spelling in _spellings(value)]
    found: set[Found] = set()
    for record in records(kafka):
        parts = [("key", record.key), ("value", record.value)]
        for name, content in record.headers:
            parts += [("header", name.encode()), ("header", content)]
        found.update(
            Found(value, record.topic, part)
            for part, content in parts
            for value, spelling in spellings
            if content and spelling in content
        )
    return sorted(found)


def assert_absent(kafka: Kafka, *planted: str | bytes, written: list[str]) -> None:
    """No topic holds these values, though each topic in `written` has records."""
    stored = {record.topic for record in records(kafka)}
    assert written and stored >= set(written), f"no record in {sorted(set(written) - stored)}"
    found = find(kafka, *planted)
    assert not found, "plaintext on disk:\n" + "\n".join(map(str, found))


def _spellings(value: bytes) -> Iterator[bytes]:
    yield from (value, value.hex().encode(), value.hex().upper().encode())
    # Base64 has three alignments. The characters at each end depend on the neighbouring bytes.
    for lead in range(3):
        encoded = base64.b64encode(bytes(lead) + value)
        inner = encoded[(lead * 8 + 5) // 6 : (lead + len(value)) * 8 // 6]
        yield inner
        yield inner.replace(b"+", b"-").replace(b"/", b"_")


def _read(path: Path, topic: str, partition: int) -> Iterator[Record]:
    contents = _contents(path)
    batches = MemoryRecords(contents)
    while batches.has_next():
        batch = batches.next_batch()
        assert batch.validate_crc(), f"{path} holds a damaged batch"
        try:
            for record in batch:
                content = record.key, record.value, list(record.headers)
                yield Record(topic, partition, record.offset, batch.compression_type, *content)
        except UnicodeDecodeError:
            # Brokers store a header name that is not UTF-8, so the segment is searched as it is.
            assert batch.compression_type == 0, f"{path} holds a batch that cannot be searched"
            yield Record(topic, partition, batch.base_offset, 0, None, contents, [])


def _contents(path: Path) -> bytes:
    """The broker renames a segment when it cleans it, and again before it removes it."""
    segment = path.name.partition(".")[0]
    for suffix in (path.name.removeprefix(segment), ".log.deleted", ".log.swap", ".log"):
        try:
            return path.with_name(segment + suffix).read_bytes()
        except FileNotFoundError:
            continue
    return b""
