"""Records near and past the proxy's own limit."""

import json

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition

from clients.raw import Connection, batch
from harness import eventually, segments, unique
from harness.control import resource
from harness.loads import (
    FIELD_RULES,
    LARGE_CLIENT,
    LARGE_TOPIC,
    exchange_large_records,
    large_record,
)
from harness.process import CommandError, free_port

from .test_unread import unread

TOO_LARGE = KafkaError.MSG_SIZE_TOO_LARGE
RULES = {
    "encrypted": {"field": "a", "action": "encrypt"},
    "filtered": {"field": "hidden", "action": "block", "direction": "fetch"},
    "reported": {"field": "a"},
}
MANIFESTS = "\n---\n".join(
    json.dumps(resource("PiiRule", name, topics=[f"{name}-*"], rules=[rule]))
    for name, rule in RULES.items()
)


@pytest.fixture(scope="module")
def huge():
    return large_record(30_000_000)


@pytest.fixture
def topic_named(kafka):
    made = []

    def create(prefix, partitions=1):
        made.append(kafka.create_topic(unique(prefix), partitions, config=LARGE_TOPIC))
        return made[-1]

    yield create
    kafka.delete_topics(*made)


@pytest.mark.parametrize("prefix", ["uncovered", "reported"])
def test_a_30_mb_record_that_no_rule_would_change_passes_in_little_memory(
    kafka, start_proxy, clients, topic_named, huge, prefix
):
    port, topic, sent = free_port(), topic_named(prefix), [b"{}", huge, b"[]"]
    proxy = start_proxy(MANIFESTS, kafka.bootstrap, "--admin", f"127.0.0.1:{port}")
    kafka.produce(topic, sent[:1], proxy.bootstrap)
    before = proxy.peak_data()

    config = {**LARGE_CLIENT, "enable.idempotence": True}
    assert [it.offset() for it in kafka.produce(topic, sent[1:], proxy.bootstrap, config)] == [1, 2]
    same = [it.value() for it in kafka.consume(topic, via=proxy.bootstrap)] == sent
    assert same
    for name in ("java-4", "franz-go"):
        group = {"bootstrap.servers": proxy.bootstrap, "group.id": unique("group")}
        assert list(map(len, clients(name).consume(topic, 3, group))) == list(map(len, sent))
    shared = {"bootstrap.servers": proxy.bootstrap, "group.id": unique("share")}
    assert len(huge) in map(len, clients("java-4").run("Share", topic, shared, count=3))
    with Connection(proxy.bootstrap) as raw:
        raw.send_fetch(topic, 1)
        same = huge in raw.fetched()[1]
        assert same

    assert proxy.peak_data() - before < 12 << 20
    counted = unread(port, topic)
    assert counted[("fetch", "batch-too-large")] >= 1
    assert (("produce", "batch-too-large") in counted) == (prefix == "reported")


def test_a_covered_batch_past_the_limit_is_refused_to_its_writer_by_name(
    kafka, start_proxy, topic_named, huge
):
    topic, proxy = topic_named("encrypted", 2), start_proxy(MANIFESTS, kafka.bootstrap)
    with Connection(proxy.bootstrap) as raw:
        raw.send_produce(topic, batch([huge]), batch([b'{"a":"1"}']))
        refused, accepted = raw.receipts()
    assert (refused.error, accepted.error) == (TOO_LARGE, 0)
    assert topic in refused.message and "--max-batch-size" in refused.message
    [report] = kafka.produce(topic, [huge], proxy.bootstrap, LARGE_CLIENT)
    assert report.error().code() == TOO_LARGE
    assert [it.value[:9] for it in segments.records(kafka, topic)] == [b'{"a":"tv1']
    assert f"{topic}: the batch holds more than 24 MiB" in proxy.log()


@pytest.mark.parametrize(("prefix", "codec"), [("encrypted", "none"), ("filtered", "zstd")])
def test_its_reader_gets_an_error_for_that_partition_until_the_limit_is_raised(
    kafka, start_proxy, clients, topic_named, huge, prefix, codec
):
    topic, other = topic_named(prefix), topic_named("uncovered")
    roomy = start_proxy(MANIFESTS, kafka.bootstrap, "--max-batch-size", "64Mi")
    config = {**LARGE_CLIENT, "compression.type": codec}
    assert kafka.produce(topic, [huge], roomy.bootstrap, config)[0].error() is None
    proxy = start_proxy(MANIFESTS, kafka.bootstrap, keyring=roomy.keyring)

    group = {"bootstrap.servers": proxy.bootstrap, "group.id": unique("group")}
    consumer = Consumer({**group, "log_level": 0})
    consumer.assign([TopicPartition(topic, 0, 0), TopicPartition(other, 0, 0)])
    failed = consumer.poll(120)
    assert (failed.topic(), failed.error().code()) == (topic, TOO_LARGE)
    kafka.produce(other, [b"later"])
    eventually(lambda: (message := consumer.poll(1)) and message.value() == b"later", interval=0)
    consumer.close()
    with pytest.raises(CommandError, match=f"{topic}-0"):
        clients("java-4").consume(topic, 1, group)
    assert f"{topic}: the batch holds more than 24 MiB" in proxy.log()
    eventually(lambda: any(it["topic"] == topic for it in proxy.events()))

    same = kafka.consume(topic, via=roomy.bootstrap)[0].value() == huge
    assert same


@pytest.mark.parametrize("acks", [-1, 0])
def test_a_request_of_many_ordinary_batches_may_be_of_any_size(
    kafka, start_proxy, topic_named, acks
):
    """franz-go puts up to 100 MiB in one."""
    topic, value = topic_named("encrypted", 14), large_record(500_000)
    proxy = start_proxy(MANIFESTS, kafka.bootstrap, "--max-batch-size", "1Mi")
    with Connection(proxy.bootstrap) as raw:
        raw.send_produce(topic, *[batch([value])] * 14, acks=acks)
        if acks:
            assert [it[:2] for it in raw.receipts()] == [(0, 0)] * 14
        assert raw.produce(topic, batch([value])).offset == 1
    same = [it.value() for it in kafka.consume(topic, via=proxy.bootstrap)] == [value] * 15
    assert same
    assert all(it.value.startswith(b'{"a": "tv1:') for it in segments.records(kafka, topic))


def test_many_clients_with_10_mb_records_stay_within_the_charts_memory(kafka, start_proxy):
    proxy = start_proxy(FIELD_RULES, kafka.bootstrap)
    exchange_large_records(kafka, proxy.bootstrap, clients=8, records=2)
    assert proxy.peak_data() < 128 << 20
