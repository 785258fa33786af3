"""A client that stalls or waits holds up no other. The benchmark has the times."""

import gzip
import random
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients.raw import API_VERSIONS, Connection, batch, with_body
from harness import eventually
from harness.loads import (
    FIELD_RULES,
    ONE_CORE,
    PAYLOAD_RULES,
    admin_page,
    consumers_that_stop_reading,
    large_record,
    rules_with_a_slow_processor,
    writers_that_need_a_schema,
)
from harness.process import free_port

NOT_LEADER, NOT_ENOUGH_REPLICAS = 6, 19


@pytest.fixture
def hung_registry():
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def answered(connections):
    return select.select([it.socket for it in connections], [], [], 0)[0]


def round_trip(address, topic):
    value = large_record(500_000)
    with Connection(address) as raw:
        receipt = raw.produce(topic, batch([value]))
        raw.send_fetch(topic, receipt.offset)
        return receipt.error == 0 and value in raw.fetched()[1]


def test_consumers_that_stop_reading_make_way(kafka, start_proxy):
    full, topic = kafka.create_topic(), kafka.create_topic()
    port = free_port()
    proxy = start_proxy(FIELD_RULES, kafka.bootstrap, "--admin", f"127.0.0.1:{port}")
    kafka.produce(full, [b"x" * 900_000] * 5)

    def open_connections():
        return int(
            admin_page(port, "metrics").split("\ntopicveil_proxy_connections ")[1].split()[0]
        )

    with consumers_that_stop_reading(proxy.bootstrap, full, 100):
        eventually(lambda: "stalled while other connections waited" in proxy.log(), interval=0.02)
        assert round_trip(proxy.bootstrap, topic)
        # More are still open than the memory holds, so it did not wait for all before it.
        assert open_connections() > 20
    assert proxy.peak_data() < 88 << 20


def test_writers_that_wait_for_a_hung_registry_make_way(kafka, start_proxy, hung_registry):
    waiting, topic = kafka.create_topic(), kafka.create_topic()
    proxy = start_proxy(FIELD_RULES, kafka.bootstrap, registry=hung_registry)
    with writers_that_need_a_schema(proxy.bootstrap, waiting, 40) as writers:
        eventually(lambda: answered(writers), interval=0.02)
        assert round_trip(proxy.bootstrap, topic)
        assert len(answered(writers)) < 20
        assert {it.receipts()[0].error for it in writers} == {NOT_ENOUGH_REPLICAS}
    assert kafka.consume(waiting) == []


def test_many_writers_of_compressed_batches_do_not_block_one_another(kafka, start_proxy):
    topic, proxy = kafka.create_topic(), start_proxy(PAYLOAD_RULES, kafka.bootstrap)
    noise = random.Random(1).randbytes
    plain = batch([noise(12_000).hex().encode() + b"lorem ipsum " * 5000 for _ in range(8)])
    sent = with_body(plain, 1, gzip.compress(plain[61:]))

    def write(_):
        with Connection(proxy.bootstrap) as raw:
            return raw.produce(topic, sent).error

    with ThreadPoolExecutor(100) as pool:
        assert list(pool.map(write, range(100))) == [0] * 100


def test_a_slow_processor_on_one_core_holds_up_no_other_request(kafka, start_proxy, tmp_path):
    slow, topic, port = kafka.create_topic(), kafka.create_topic(), free_port()
    rules = rules_with_a_slow_processor(tmp_path, slow)
    proxy = start_proxy(rules, kafka.bootstrap, "--admin", f"127.0.0.1:{port}", wrapper=ONE_CORE)
    with Connection(proxy.bootstrap) as busy, Connection(proxy.bootstrap) as member:
        assert busy.produce(slow, batch([b"{}"])).error == 0
        busy.send_produce(slow, batch([b"{}"] * 3000))
        for _ in range(20):
            assert member.ask(API_VERSIONS, 0, b"").take("h") == 0
            admin_page(port, "live")
        assert round_trip(proxy.bootstrap, topic)
        assert not answered([busy])


def test_an_old_fetch_in_an_outage_gets_the_error_that_its_version_has(kafka, start_proxy):
    topic = kafka.create_topic()
    kafka.produce(topic, [b"\0\0\0\0\7\0"])
    rules = "rules: [{field: hidden, action: block, direction: fetch}]"
    proxy = start_proxy(rules, kafka.bootstrap, registry=f"http://127.0.0.1:{free_port()}")
    with Connection(proxy.bootstrap) as raw:
        raw.send_fetch(topic)
        assert raw.fetched() == (NOT_LEADER, b"")
