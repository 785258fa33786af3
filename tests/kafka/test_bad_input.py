"""Broken input costs its own connection or batch, and never much memory."""

import contextlib
import gzip
import socket
import struct
import threading

import pytest
from aiokafka.codec import lz4_encode, snappy_encode, zstd_encode

from clients.raw import PRODUCE, Connection, batch, string, with_body

CARD = b'{"card":"4111111111111111"}'
MEMORY_CAP = 88 << 20


@pytest.fixture
def proxy(kafka, start_proxy):
    """A new one, so that its peak memory is that of one test."""
    return start_proxy("rules: [{field: '**.card', action: encrypt}]", kafka.bootstrap)


@pytest.fixture
def topic(kafka, proxy):
    """After the test, a connection from before it still works, and memory is under the cap."""
    topic, other = kafka.create_topic(), kafka.create_topic()
    with Connection(proxy.bootstrap) as bystander:
        assert bystander.produce(other, batch([CARD])).error == 0
        yield topic
        assert bystander.produce(other, batch([CARD])).error == 0
    assert proxy.peak_data() < MEMORY_CAP
    assert "panicked" not in proxy.log() and "4111111111111111" not in proxy.log()


def framed(body):
    request = struct.pack(">hhi", PRODUCE, 8, 1) + string("raw") + struct.pack(">hhi", -1, 1, 1)
    return struct.pack(">i", len(request + body)) + request + body


@pytest.mark.parametrize(
    "sent",
    [
        struct.pack(">i", 1000) + b"short",
        struct.pack(">i", 2**31 - 1),
        struct.pack(">i", -1),
        b"GET / HTTP/1.1\r\n\r\n",
        framed(struct.pack(">i", 2**31 - 1)),
        framed(struct.pack(">i", 1) + string("t") + struct.pack(">iii", 1, 0, 2**31 - 1)),
    ],
    ids=["truncated", "huge", "negative", "http", "huge count", "huge batch"],
)
def test_a_broken_frame_closes_its_connection(proxy, topic, sent):
    with Connection(proxy.bootstrap) as raw:
        raw.socket.sendall(sent)
        if sent.endswith(b"short"):
            raw.socket.shutdown(socket.SHUT_WR)
        assert raw.is_closed()


def bomb(codec, compress):
    return lambda: with_body(batch([CARD]), codec, compress(bytes(200 << 20)))


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: batch([CARD])[:-2] + b"!\0", 2, "CRC"),
        (lambda: with_body(batch([CARD]), 1, b"not gzip"), 87, "decompress"),
        (lambda: with_body(batch([CARD]), 0, b"\xfe\xff\xff\xff\x0f"), 87, "malformed"),
        (lambda: batch([b'{"a":' * 100_000]), 87, "512 deep"),
        (bomb(1, lambda zeros: gzip.compress(zeros, 1)), 10, "24 MiB"),
        (bomb(2, snappy_encode), 10, "24 MiB"),
        (bomb(3, lz4_encode), 10, "24 MiB"),
        (bomb(4, zstd_encode), 10, "24 MiB"),
    ],
    ids=["crc", "codec", "length", "nesting", "gzip", "snappy", "lz4", "zstd"],
)
def test_a_broken_batch_is_refused_alone(kafka, proxy, topic, make, error, cause):
    with Connection(proxy.bootstrap) as raw:
        receipt = raw.produce(topic, make())
        assert receipt.error == error and cause in receipt.message
        assert raw.produce(topic, batch([CARD])).offset == 0


def test_a_client_that_never_reads_gets_backpressure(kafka, proxy, topic):
    kafka.produce(topic, [bytes(900_000)])
    with contextlib.ExitStack() as stalled:
        for _ in range(4):
            raw = stalled.enter_context(Connection(proxy.bootstrap))
            for _ in range(100):
                raw.send_fetch(topic)
        assert len(kafka.consume(topic, via=proxy.bootstrap)) == 1
        assert all(len(raw.fetched()[1]) > 900_000 for _ in range(100))


def test_a_broker_that_never_reads_gives_backpressure(start_proxy):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        held = []

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    held.append(broker.accept()[0])

        threading.Thread(target=accept, daemon=True).start()
        proxy = start_proxy("rules: [{field: card}]", f"127.0.0.1:{broker.getsockname()[1]}")
        records = batch([b"x" * 900_000])
        with Connection(proxy.bootstrap) as raw, pytest.raises(TimeoutError):
            raw.socket.settimeout(3)
            for _ in range(300):
                raw.send_produce("stalled", records, acks=0)
        assert proxy.peak_data() < MEMORY_CAP
        for connection in held:
            connection.close()
