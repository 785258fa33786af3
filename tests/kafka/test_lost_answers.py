"""Unread records that a broker stored are counted even if its answer never comes."""

import contextlib
import json
import socket
import struct
import threading

import pytest

from clients.raw import PRODUCE, Connection, batch
from harness import eventually
from harness.process import free_port

from .test_unread import BROKEN, unread

RULES = {"onUnreadable": "report", "rules": [{"field": "ssn", "action": "encrypt"}]}


@pytest.fixture
def relay(kafka):
    """The address of a relay that hangs up in place of the first answer to a Produce."""
    has_hung_up = threading.Event()

    def serve(client):
        with client, client.makefile("rb") as requests, Connection(kafka.bootstrap) as broker:
            while size := requests.read(4):
                request = requests.read(int.from_bytes(size))
                broker.send_frame(request)
                answer = broker.receive_frame()
                if int.from_bytes(request[:2]) == PRODUCE and not has_hung_up.is_set():
                    return has_hung_up.set()
                client.sendall(struct.pack(">i", len(answer)) + answer)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(start_proxy, relay):
    port = free_port()
    return start_proxy(json.dumps(RULES), relay, "--admin", f"127.0.0.1:{port}").bootstrap, port


def test_an_idempotent_batch_is_counted_at_once_and_its_retry_is_not(kafka, proxy):
    topic, (address, port) = kafka.create_topic(), proxy
    with Connection(kafka.bootstrap) as direct:
        records = batch([BROKEN], direct.new_producer(), 0, 0)
    with Connection(address) as raw:
        raw.send_produce(topic, records)
        assert raw.is_closed()
    assert [record.value() for record in kafka.consume(topic)] == [BROKEN]
    eventually(lambda: unread(port, topic), "the count")
    with Connection(address) as raw:
        assert raw.produce(topic, records).offset == 0
    assert unread(port, topic) == {("produce", "malformed"): 1}


def test_the_first_part_of_a_split_batch_is_counted(kafka, proxy):
    topic, (address, port) = kafka.create_topic(config={"max.message.bytes": "3100"}), proxy
    with Connection(address) as raw:
        raw.send_produce(topic, batch([BROKEN, *[b'{"ssn":"1"}'] * 140]))
        assert raw.is_closed()
    stored = [record.value() for record in kafka.consume(topic)]
    assert stored[0] == BROKEN and len(stored) < 141
    assert eventually(lambda: unread(port, topic), "the count") == {("produce", "malformed"): 1}
