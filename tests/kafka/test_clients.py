"""Five clients through `topicveil proxy`, with encryption on, against three brokers."""

import json
import random

import pytest
from confluent_kafka import Producer

from harness import Proxy, eventually, unique

FIELDS = ("card", "email", "ssn")
RULES = "rules:\n" + "".join(f"  - {{field: {field}, action: encrypt}}\n" for field in FIELDS)
CLIENTS = ["java-4", "java-3", "librdkafka", "franz-go", "aiokafka"]
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def people(count, **more):
    return [
        json.dumps(
            {"n": n, "card": f"4111{n:012}", "email": f"u{n}@example.com", "ssn": f"{n:09}", **more}
        )
        for n in range(count)
    ]


def in_order(values):
    return sorted(values, key=lambda value: json.loads(value)["n"])


def assert_only_ciphertext_is_stored(kafka, topic, count):
    records = kafka.consume(topic, count, config={"isolation.level": "read_uncommitted"})
    for record in records:
        stored = json.loads(record.value())
        assert all(stored[field].startswith("tv1:") for field in FIELDS), record.offset()


@pytest.fixture(scope="module")
def proxy(kafka3, tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("proxy"), RULES, kafka3.bootstrap) as proxy:
        yield proxy


@pytest.fixture
def through(proxy):
    """Client settings that lead through the proxy."""
    yield {"bootstrap.servers": proxy.bootstrap}
    print(proxy.log()[-4000:])


@pytest.fixture
def in_group(through):
    return through | {"group.id": unique("group")}


@pytest.mark.parametrize("name", CLIENTS)
def test_every_codec_and_acks_is_stored_encrypted_and_read_back(
    kafka3, clients, through, in_group, name
):
    topic = kafka3.create_topic(partitions=3, replicas=3)
    sent = []
    for codec in CODECS:
        for acks in ("0", "1", "all"):
            batch = people(40, codec=codec, acks=acks)
            clients(name).produce(topic, batch, through | {"compression.type": codec, "acks": acks})
            sent += batch
    assert sorted(clients(name).consume(topic, len(sent), in_group)) == sorted(sent)
    assert_only_ciphertext_is_stored(kafka3, topic, len(sent))


@pytest.mark.parametrize("name", CLIENTS)
def test_read_committed_sees_commits_and_no_aborts(kafka3, clients, through, in_group, name):
    topic = kafka3.create_topic(replicas=3)
    sent = people(50)
    clients(name).transact(topic, sent, 10, through | {"transactional.id": unique("writer")})
    read = clients(name).consume(topic, 30, in_group | {"isolation.level": "read_committed"})
    assert read == sent[:10] + sent[20:30] + sent[40:]
    assert_only_ciphertext_is_stored(kafka3, topic, len(sent))


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
@pytest.mark.parametrize("name", ["java-4", "librdkafka"])
def test_a_group_resumes_where_it_committed(kafka3, clients, through, in_group, name, protocol):
    topic = kafka3.create_topic(partitions=3)
    sent = people(60)
    for half in (sent[:30], sent[30:]):
        clients(name).produce(topic, half, through)
        read = clients(name).consume(topic, 30, in_group | {"group.protocol": protocol})
        assert in_order(read) == half


def test_a_share_group_reads_decrypted_records(kafka3, clients, through, in_group):
    topic = kafka3.create_topic(partitions=3)
    sent = people(30)
    clients("java-4").produce(topic, sent, through)
    assert in_order(clients("java-4").run("Share", topic, in_group, count=30)) == sent
    assert_only_ciphertext_is_stored(kafka3, topic, 30)


def test_the_admin_client_works_and_learns_no_real_address(kafka3, clients, through, in_group):
    java, topic = clients("java-4"), kafka3.create_topic(replicas=3)
    java.produce(topic, people(10), through)
    java.consume(topic, 10, in_group)
    learned = dict(line.split() for line in java.run("Administer", topic, in_group, count=4))
    assert (learned["committed"], learned["earliest"]) == ("10", "4")
    brokers = {learned[f"broker-{broker}"] for broker in kafka3.ids}
    assert len(brokers) == len(kafka3.ids)
    assert brokers.isdisjoint(kafka3.bootstrap_all.split(","))
    assert {learned["leader"], learned["coordinator"]} <= brokers


def test_clients_carry_on_when_a_topic_is_deleted_and_recreated(kafka3, clients, in_group):
    topic = kafka3.create_topic()
    sent = people(20)
    assert clients("java-4").run("Recreate", topic, in_group, sent) == sent
    assert_only_ciphertext_is_stored(kafka3, topic, 10)


@pytest.mark.parametrize("name", ["java-4", "librdkafka"])
def test_a_10_mb_record_passes_where_the_broker_allows_it(kafka3, clients, through, in_group, name):
    limit = str(16 << 20)
    topic = kafka3.create_topic(config={"max.message.bytes": limit})
    sent = people(1, card=random.Random(1).randbytes(5_000_000).hex())
    setting = "max.request.size" if name == "java-4" else "message.max.bytes"
    clients(name).produce(topic, sent, through | {setting: limit})
    same = clients(name).consume(topic, 1, in_group) == sent
    assert same
    assert_only_ciphertext_is_stored(kafka3, topic, 1)


@pytest.mark.parametrize("name", ["java-4", "librdkafka"])
def test_a_default_producer_flat_out_never_outgrows_the_limit(
    kafka3, clients, through, in_group, name
):
    topic = kafka3.create_topic()
    sent = people(40_000)
    clients(name).produce(topic, sent, through)
    same = in_order(clients(name).consume(topic, len(sent), in_group)) == sent
    assert same
    assert_only_ciphertext_is_stored(kafka3, topic, len(sent))


@pytest.fixture(scope="module")
def compacted(kafka3, proxy):
    """A topic that compaction left with gaps, an empty batch and a tombstone; and what it holds."""
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = kafka3.create_topic(config=eager)
    values = people(12)

    def send(records):
        # The broker keeps an idempotent producer's last batch, even once it is empty.
        producer = Producer({"bootstrap.servers": proxy.bootstrap, "enable.idempotence": True})
        for key, value in records:
            producer.produce(topic, value, key)
        assert producer.flush(120) == 0

    send([("replaced", values[0])])
    send([("a", values[1]), ("b", values[2]), ("c", values[3]), ("gone", values[4])])
    send([("replaced", values[5]), ("b", values[6]), ("gone", None)])

    def cleaned():
        # The segment being written is never compacted, so close it.
        send([("last", values[7])])
        return kafka3.consume(topic)[0].offset() == 1 and kafka3.consume(topic)[2].offset() == 5

    eventually(cleaned, "compaction", interval=1)
    assert record_counts(kafka3.segments(topic)[0])[:2] == [0, 2]
    return topic, [values[1], values[3], values[5], values[6], None]


def record_counts(segment):
    """The number of records in each batch of a log segment."""
    data, counts = segment.read_bytes(), []
    while data:
        counts.append(int.from_bytes(data[57:61]))
        data = data[12 + int.from_bytes(data[8:12]) :]
    return counts


def test_a_compacted_topic_keeps_its_offsets_and_tombstones(kafka3, proxy, compacted):
    topic, expected = compacted
    read = kafka3.consume(topic, len(expected), via=proxy.bootstrap)
    assert [record.offset() for record in read] == [1, 3, 5, 6, 7]
    assert [record.value() and record.value().decode() for record in read] == expected


@pytest.mark.parametrize("name", ["java-4", "java-3"])
def test_java_reads_a_compacted_topic(clients, in_group, compacted, name):
    topic, expected = compacted
    read = clients(name).consume(topic, len(expected), in_group)
    assert read[: len(expected)] == [value or "null" for value in expected]
