"""Messages of many batches: inspected on several cores, and uncompressed for a local reader."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.record.memory_records import MemoryRecords

from clients.raw import Connection, batch
from harness import Proxy, eventually
from harness.loads import admin_page
from harness.process import free_port
from harness.segments import assert_absent

RULES = """
rules:
  - {field: card, action: encrypt}
  - {field: ssn, action: block}
  - {field: hidden, action: block, direction: fetch}
"""
CARD = "4111111111111111"
CODECS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
INVALID_RECORD = 87
MIB = 1 << 20


@pytest.fixture(scope="module")
def admin():
    return free_port()


@pytest.fixture(scope="module")
def proxy(kafka, admin, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("proxy"), ("--admin", f"127.0.0.1:{admin}")
    with Proxy(folder, RULES, kafka.bootstrap, *options) as proxy:
        yield proxy


def orders(count, start=0, padding=2000):
    numbers = range(start, start + count)
    return [json.dumps({"n": n, "card": CARD, "pad": "x" * padding}).encode() for n in numbers]


def fetch(via, topic, **limits):
    """Each batch's codec, all the values, and the size of the partition's records."""
    with Connection(via) as connection:
        connection.send_fetch(topic, version=10, **limits)
        error, data = connection.fetched(version=10)
    assert error == 0
    batches, codecs, values = MemoryRecords(data), [], []
    while batches.has_next():
        one = batches.next_batch()
        assert one.validate_crc()
        codecs.append(one.compression_type)
        values += [record.value for record in one]
    return codecs, values, len(data)


def compressed_topic(kafka, proxy, values, codec="gzip", records_in_batch=50):
    topic = kafka.create_topic()
    config = {"compression.type": codec, "batch.num.messages": records_in_batch, "linger.ms": 1000}
    assert not any(it.error() for it in kafka.produce(topic, values, proxy.bootstrap, config))
    return topic


@pytest.mark.parametrize("codec", CODECS)
def test_a_local_reader_gets_decrypted_batches_uncompressed(kafka, proxy, codec):
    values = orders(1000)
    topic = compressed_topic(kafka, proxy, values, codec)
    codecs, read, size = fetch(proxy.bootstrap, topic, limit=50 * MIB, partition_limit=MIB)
    assert (set(codecs), read) == ({0}, values) and size > MIB
    assert [it.value() for it in kafka.consume(topic, via=proxy.bootstrap)] == values


@pytest.mark.parametrize(
    "limits",
    [
        {"limit": 600_000, "partition_limit": MIB},
        {"limit": 50 * MIB, "partition_limit": 600_000},
    ],
)
def test_batches_that_would_pass_the_readers_limit_stay_compressed(kafka, proxy, limits):
    values = orders(1000)
    codecs, read, size = fetch(proxy.bootstrap, compressed_topic(kafka, proxy, values), **limits)
    assert (set(codecs), read) == ({0, CODECS["gzip"]}, values) and size <= 600_000


def test_librdkafka_is_never_sent_more_than_it_would_hang_up_on(kafka, proxy):
    values = orders(3000)
    topic = compressed_topic(kafka, proxy, values, "zstd")
    config = {
        "message.max.bytes": 200_000,
        "fetch.max.bytes": 200_000,
        "receive.message.max.bytes": 200_512,
    }
    read = kafka.consume(topic, via=proxy.bootstrap, config=config)
    assert [it.value() for it in read] == values


def test_a_response_grows_by_8_mib_at_most(kafka, proxy):
    values = orders(1000, padding=15_000)
    topic = compressed_topic(kafka, proxy, values)
    codecs, read, size = fetch(proxy.bootstrap, topic, limit=50 * MIB, partition_limit=MIB)
    assert (set(codecs), read) == ({0, CODECS["gzip"]}, values) and size < 9 * MIB


def test_readers_that_come_together_never_wait_for_each_others_memory(kafka, start_proxy):
    proxy, values = start_proxy(RULES, kafka.bootstrap), orders(1200, padding=10_000)
    topic = compressed_topic(kafka, proxy, values, "zstd", records_in_batch=10)
    limits = {"limit": 50 * MIB, "partition_limit": MIB, "version": 10}
    assert fetch(proxy.bootstrap, topic, limit=50 * MIB)[1] == values
    with contextlib.ExitStack() as open_:
        readers = [open_.enter_context(Connection(proxy.bootstrap)) for _ in range(12)]
        for reader in readers:
            reader.send_fetch(topic, **limits)
        with ThreadPoolExecutor(len(readers)) as threads:
            assert all(error == 0 for error, _ in threads.map(lambda it: it.fetched(10), readers))
    assert "short of memory" not in proxy.log()


def test_a_batch_that_no_rule_changes_keeps_its_codec(kafka, proxy):
    values = [b'{"pad":"%s"}' % (b"x" * 2000)] * 100
    topic = compressed_topic(kafka, proxy, values)
    codecs, read, _ = fetch(proxy.bootstrap, topic, limit=50 * MIB)
    assert (set(codecs), read) == ({CODECS["gzip"]}, values)


def records_counted(admin, direction):
    prefix = f'topicveil_proxy_records_total{{direction="{direction}"'
    lines = admin_page(admin, "metrics").splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith(prefix))


def test_each_batch_of_a_large_request_has_its_own_fate_and_counts_once(kafka, proxy, admin):
    topic, sent = kafka.create_topic(partitions=12), [[] for _ in range(12)]
    before = records_counted(admin, "produce")
    with Connection(proxy.bootstrap) as connection:
        producer = connection.new_producer()
        # The first request finds nothing looked up, and the last has a record that is blocked.
        for turn, blocked in enumerate([None, None, 7]):
            values = [orders(20, 1000 * it + 20 * turn) for it in range(12)]
            if blocked:
                values[blocked][3] = b'{"ssn":"111-22-1212"}'
            connection.send_produce(topic, *(batch(it, producer, 0, 20 * turn) for it in values))
            for partition, receipt in enumerate(connection.receipts()):
                if partition == blocked:
                    assert (receipt.error, receipt.record_errors[0][0]) == (INVALID_RECORD, 3)
                else:
                    assert (receipt.error, receipt.offset) == (0, 20 * turn)
                    sent[partition] += values[partition]
    assert records_counted(admin, "produce") - before == 3 * 12 * 20
    assert_absent(kafka, f'"card": "{CARD}", "pad"', written=[topic])
    read = kafka.consume(topic, via=proxy.bootstrap)
    assert [[it.value() for it in read if it.partition() == n] for n in range(12)] == sent


def test_a_large_response_keeps_its_order_and_reports_each_record_once(kafka, proxy, admin):
    topic, values = kafka.create_topic(), orders(400)
    with Connection(proxy.bootstrap) as through, Connection(kafka.bootstrap) as direct:
        for start in range(0, 400, 20):
            assert through.produce(topic, batch(values[start : start + 20])).error == 0
            assert direct.produce(topic, batch([b'{"hidden":1}'])).error == 0
    # The first fetch stops to look its key up, and the second does not.
    for _ in range(2):
        before = records_counted(admin, "fetch")
        assert fetch(proxy.bootstrap, topic, limit=50 * MIB)[1] == values
        assert records_counted(admin, "fetch") - before == 420

    def withheld():
        events = [it for it in proxy.events() if it["topic"] == topic and it["action"] == "block"]
        return sum(it["count"] for it in events)

    eventually(lambda: withheld() == 40, "an event for each withheld record")
