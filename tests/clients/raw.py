"""Kafka's protocol by hand, for requests that no client library would send."""

import io
import socket
import struct
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

PRODUCE, FETCH, METADATA, API_VERSIONS, INIT_PRODUCER_ID = 0, 1, 3, 18, 22


class Receipt(NamedTuple):
    error: int
    offset: int
    record_errors: list[tuple[int, str]]
    message: str


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def batch(
    values: Sequence[bytes],
    producer: int = -1,
    epoch: int = -1,
    sequence: int = -1,
    headers: Sequence[tuple[str, bytes | None]] = (),
) -> bytes:
    builder = DefaultRecordBatchBuilder(2, 0, False, producer, epoch, sequence, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, None, None, value, list(headers))
    return bytes(builder.build())


def with_body(template: bytes, codec: int, body: bytes) -> bytes:
    """A batch with a valid length and CRC around any bytes."""
    checked = struct.pack(">h", codec) + template[23:61] + body
    rest = template[12:17] + struct.pack(">I", calc_crc32c(checked)) + checked
    return template[:8] + struct.pack(">i", len(rest)) + rest


class Answer(io.BytesIO):
    def take(self, layout: str) -> Any:
        fields = struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))
        return fields[0] if len(fields) == 1 else fields

    def string(self) -> str:
        return self.read(max(self.take("h"), 0)).decode()


class Connection:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self._reader = self.socket.makefile("rb")
        self._sent = self._received = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self.socket.close()

    def send(self, key: int, version: int, body: bytes, answered: bool = True) -> None:
        """The body of a flexible request starts with the header's tags."""
        self._sent += answered
        request = struct.pack(">hhi", key, version, self._sent if answered else -1)
        self.send_frame(request + string("raw") + body)

    def send_frame(self, frame: bytes) -> None:
        self.socket.sendall(struct.pack(">i", len(frame)) + frame)

    def receive_frame(self) -> bytes:
        return self._reader.read(struct.unpack(">i", self._reader.read(4))[0])

    def receive(self) -> Answer:
        answer = Answer(self.receive_frame())
        self._received += 1
        assert answer.take("i") == self._received, "an answer came out of turn"
        return answer

    def ask(self, key: int, version: int, body: bytes) -> Answer:
        self.send(key, version, body)
        return self.receive()

    def is_closed(self) -> bool:
        try:
            return self._reader.read(1) == b""
        except ConnectionResetError:
            return True

    def send_produce(self, topic: str, *batches: bytes, acks: int = -1) -> None:
        """Version 8, with one batch for each partition from 0."""
        body = struct.pack(">hhii", -1, acks, 30_000, 1) + string(topic)
        body += struct.pack(">i", len(batches))
        for partition, records in enumerate(batches):
            body += struct.pack(">ii", partition, len(records)) + records
        self.send(PRODUCE, 8, body, answered=acks != 0)

    def receipts(self) -> list[Receipt]:
        answer, found = self.receive(), {}
        for _ in range(answer.take("i")):
            answer.string()
            for _ in range(answer.take("i")):
                partition, error, offset, _, _, count = answer.take("ihqqqi")
                records = [(answer.take("i"), answer.string()) for _ in range(count)]
                found[partition] = Receipt(error, offset, records, answer.string())
        return [found[partition] for partition in sorted(found)]

    def produce(self, topic: str, records: bytes) -> Receipt:
        self.send_produce(topic, records)
        return self.receipts()[0]

    def send_fetch(
        self,
        topic: str,
        offset: int = 0,
        wait: int = 0,
        limit: int = 1 << 20,
        partition_limit: int | None = None,
        version: Literal[4, 10] = 4,
    ) -> None:
        """For partition 0. A broker gives zstd only from version 10."""
        body, most = struct.pack(">iiiib", -1, wait, 1, limit, 0), partition_limit or limit
        if version == 4:
            body += struct.pack(">i", 1) + string(topic) + struct.pack(">iiqi", 1, 0, offset, most)
        else:
            body += struct.pack(">iii", 0, -1, 1) + string(topic)
            body += struct.pack(">iiiqqii", 1, 0, -1, offset, -1, most, 0)
        self.send(FETCH, version, body)

    def fetched(self, version: Literal[4, 10] = 4) -> tuple[int, bytes]:
        """The partition's error code and its batches."""
        answer = self.receive()
        answer.take("ii" if version == 4 else "ihii")
        answer.string()
        _, _, error, *_, aborted = answer.take("iihqqi" if version == 4 else "iihqqqi")
        answer.read(16 * max(aborted, 0))
        return error, answer.read(max(answer.take("i"), 0))

    def new_producer(self) -> int:
        # A broker that has just started has no block of IDs yet.
        while True:
            _, error, producer = self.ask(INIT_PRODUCER_ID, 0, struct.pack(">hi", -1, 0)).take(
                "ihq"
            )
            if error != 14:
                assert error == 0
                return int(producer)
