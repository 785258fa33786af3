"""What a Kafka proxy must get right, one behaviour at a time, against real brokers."""

import json
import random
import re
import struct

import pytest
from aiokafka.record.memory_records import MemoryRecords
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from clients.raw import API_VERSIONS, FETCH, METADATA, PRODUCE, Connection, batch, string, varint
from harness import Proxy, Registry, eventually, unique
from harness.control import resource

RULES = """
rules:
  - {field: card, action: encrypt}
  - {field: ssn, action: block}
  - {field: hidden, action: block, direction: fetch}
"""
CARD, SSN, HIDDEN = b'{"card":"4111111111111111"}', b'{"ssn":"111-22-1212"}', b'{"hidden":1}'
INVALID_RECORD, OUT_OF_ORDER, UNKNOWN_TOPIC_ID, NOT_LEADER = 87, 45, 100, 6


@pytest.fixture(scope="module")
def proxy(kafka, tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("proxy"), RULES, kafka.bootstrap) as proxy:
        yield proxy


@pytest.fixture
def raw(proxy):
    with Connection(proxy.bootstrap) as connection:
        yield connection


@pytest.fixture
def topic(kafka):
    return kafka.create_topic()


def values(records):
    return [record.value() for record in records]


def event_about(proxy, topic):
    return eventually(lambda: [it for it in proxy.events() if it["topic"] == topic])[0]


def topic_id(address, topic):
    with Connection(address) as direct:
        name = varint(len(topic) + 1) + topic.encode()
        answer = direct.ask(METADATA, 12, b"\0\2" + bytes(16) + name + bytes(4)).read()
    return answer.partition(name)[2][:16]


def produce_by_id(connection, id_, records):
    """Version 13. Returns the error code and the whole answer."""
    body = b"\0\0" + struct.pack(">hi", -1, 30_000) + b"\2" + id_ + b"\2" + bytes(4)
    answer = connection.ask(
        PRODUCE, 13, body + varint(len(records) + 1) + records + bytes(3)
    ).read()
    return struct.unpack_from(">h", answer, 23)[0], answer


def fetch_by_id(connection, id_):
    head = struct.pack(">iiibii", 0, 1, 1 << 20, 0, 0, -1)
    partition = struct.pack(">iiqiqi", 0, 0, 0, -1, -1, 1 << 20)
    return connection.ask(FETCH, 16, b"\0" + head + b"\2" + id_ + b"\2" + partition + b"\0\0\1\1\0")


def ports_in(answer):
    return {int.from_bytes(port) for port in re.findall(rb"127\.0\.0\.1(....)", answer, re.DOTALL)}


def test_a_broker_that_is_not_the_leader_points_to_a_local_port_that_works(kafka3, start_proxy):
    topic = kafka3.create_topic(replicas=3)
    follower = kafka3.address(broker=kafka3.leaders(topic)[0] % 3 + 1)
    id_ = topic_id(follower, topic)
    proxy = start_proxy(RULES, follower)

    with Connection(follower) as direct, Connection(proxy.bootstrap) as through:
        real = eventually(lambda: ports_in(produce_by_id(direct, id_, batch([b"x"]))[1]))
        error, answer = produce_by_id(through, id_, batch([CARD]))
        [local] = ports_in(answer)
        assert error == NOT_LEADER and {local} != real
    with Connection(f"127.0.0.1:{local}") as leader:
        assert produce_by_id(leader, id_, batch([CARD]))[0] == 0
        assert CARD in fetch_by_id(leader, id_).read()
    assert b"tv1:" in kafka3.consume(topic, 1)[0].value()


def offered(address):
    with Connection(address) as connection:
        answer = connection.ask(API_VERSIONS, 0, b"")
        assert answer.take("h") == 0
        return {key: rest for key, *rest in (answer.take("hhh") for _ in range(answer.take("i")))}


def test_only_versions_that_the_proxy_reads_are_offered_or_taken(kafka, proxy, raw):
    real, narrowed = offered(kafka.bootstrap), offered(proxy.bootstrap)
    assert narrowed[PRODUCE] == [0, 13]
    assert all(
        real[key][0] == low and high <= real[key][1] for key, (low, high) in narrowed.items()
    )

    assert raw.ask(API_VERSIONS, 99, b"").take("hih") == (35, 1, API_VERSIONS)
    assert b"metadata.version" in raw.ask(API_VERSIONS, 3, b"\0\2a\0021\0").read()
    raw.send(PRODUCE, 14, bytes(20))
    assert raw.is_closed()
    eventually(lambda: "request 0 in version 14" in proxy.log())


def test_a_topic_id_is_looked_up_and_an_unknown_one_is_refused(kafka, raw, topic):
    assert produce_by_id(raw, bytes(range(16)), batch([CARD]))[0] == UNKNOWN_TOPIC_ID
    assert produce_by_id(raw, topic_id(kafka.bootstrap, topic), batch([CARD]))[0] == 0
    assert b"tv1:" in kafka.consume(topic, 1)[0].value()


def test_a_block_names_its_records_and_spares_the_other_partitions(kafka, raw):
    topic = kafka.create_topic(partitions=2)
    raw.send_produce(topic, batch([CARD, SSN, CARD, SSN]), batch([CARD, CARD]))
    refused, accepted = raw.receipts()

    assert (refused.error, accepted.error) == (INVALID_RECORD, 0)
    assert [index for index, _ in refused.record_errors] == [1, 3]
    assert "rules[1] blocks field ssn" in refused.record_errors[0][1]
    assert "111-22" not in str(refused)
    assert [record.partition() for record in kafka.consume(topic)] == [1, 1]


def test_batches_behind_a_refused_one_fail_until_its_sequence_is_sent_again(kafka, raw, topic):
    producer = raw.new_producer()
    for sequence, value in enumerate([SSN, CARD, CARD, CARD, CARD]):
        raw.send_produce(topic, batch([value], producer, 0, sequence))
    assert [raw.receipts()[0].error for _ in range(5)] == [INVALID_RECORD] + 4 * [OUT_OF_ORDER]
    assert kafka.consume(topic) == []

    assert [raw.produce(topic, batch([CARD], producer, 0, n)).offset for n in (0, 1)] == [0, 1]


@pytest.mark.parametrize("name", ["java-4", "librdkafka"])
def test_a_blocked_batch_with_four_in_flight_behind_it_costs_only_itself(
    kafka, proxy, clients, topic, name
):
    blocked = {0, 12}
    sent = [json.dumps({"n": n, "ssn" if n in blocked else "card": "1"}) for n in range(25)]
    settings = {"enable.idempotence": "true", "linger.ms": "0"}
    if name == "java-4":
        settings |= {"bootstrap.servers": proxy.bootstrap, "batch.size": "0"}
        outcomes = clients(name).run("Outcomes", topic, settings, sent)
        offsets = {sent[n]: int(it) for n, it in enumerate(outcomes) if it.isdigit()}
        assert all("blocks field ssn" in outcomes[n] for n in blocked), outcomes
    else:
        settings |= {"batch.num.messages": "1", "log_level": "0"}
        reports = kafka.produce(topic, sent, proxy.bootstrap, settings)
        offsets = {it.value().decode(): it.offset() for it in reports if not it.error()}
        assert [it.error().code() for it in reports if it.error()] == 2 * [INVALID_RECORD]

    expected = [value for n, value in enumerate(sent) if n not in blocked]
    assert [it.decode() for it in values(kafka.consume(topic, via=proxy.bootstrap))] == expected
    assert offsets == {value: offset for offset, value in enumerate(expected)}


def test_a_block_aborts_a_transaction_just_as_the_brokers_own_refusal_does(kafka, proxy):
    def outcomes(bootstrap, refused):
        topic = kafka.create_topic(config={"cleanup.policy": "compact"})
        settings = {"transactional.id": unique("writer"), "log_level": 0}
        producer, seen = Producer({"bootstrap.servers": bootstrap, **settings}), []
        producer.init_transactions(60)
        for records in ([(CARD, "k"), refused], [(CARD, "k")], [(CARD, "k")]):
            producer.begin_transaction()
            for value, key in records:
                producer.produce(topic, value, key)
                producer.flush(60)
            try:
                seen.append(producer.commit_transaction(60))
            except KafkaException as failure:
                assert failure.args[0].txn_requires_abort()
                seen.append(failure.args[0].code())
                producer.abort_transaction(60)
        return seen

    blocked = outcomes(proxy.bootstrap, (SSN, "k"))
    assert (blocked[0], blocked[-1]) == (INVALID_RECORD, None)
    assert blocked == outcomes(kafka.bootstrap, (CARD, None))


def test_a_local_answer_waits_behind_a_slow_one(raw, topic):
    raw.send_fetch(topic, wait=500)
    raw.send_produce(topic, batch([SSN]))
    assert raw.fetched() == (0, b"")
    assert raw.receipts()[0].error == INVALID_RECORD


def test_an_outage_of_the_registry_is_retriable_and_lets_nothing_through(
    kafka, start_proxy, tmp_path, topic
):
    stopped = Registry(tmp_path / "registry")
    proxy = start_proxy(RULES, kafka.bootstrap, registry=stopped.url)
    with Connection(proxy.bootstrap) as raw:
        raw.send_produce(topic, batch([b"\0\0\0\0\7\x084111"]))
        raw.send_produce(topic, batch([CARD]))
        assert [raw.receipts()[0].error for _ in range(2)] == [19, 0]
    assert len(kafka.consume(topic)) == 1


def test_an_unknown_schema_that_no_rule_may_block_is_a_warning(kafka, start_proxy, registry, topic):
    proxy = start_proxy(RULES, kafka.bootstrap, registry=registry.url)
    kafka.produce(topic, [b"\0\0\7\7\7\x084111"], via=proxy.bootstrap)
    assert "UnknownSchema" in proxy.log()


def test_a_reader_that_writes_where_nothing_is_protected_is_warned_of(kafka, start_proxy, topic):
    proxy, changelog = start_proxy(RULES, kafka.bootstrap), kafka.create_topic()
    kafka.produce(topic, [CARD], via=proxy.bootstrap)
    assert values(kafka.consume(topic, via=proxy.bootstrap)) == [CARD]
    kafka.produce(topic, [b"{}"], via=proxy.bootstrap)
    assert "UnprotectedOutput" not in proxy.log()
    kafka.produce(changelog, [b"4111111111111111"], via=proxy.bootstrap)
    assert "UnprotectedOutput" in proxy.log() and changelog in proxy.log()


def test_a_reader_with_no_grant_gets_empty_values_where_the_policy_masks(
    kafka, proxy, start_proxy, topic
):
    kafka.produce(topic, [CARD], via=proxy.bootstrap)
    rule = resource("PiiRule", "r", rules=[{"field": "card", "action": "encrypt"}])
    manifests = [rule, resource("AccessPolicy", "none", ungranted="mask")]
    policy = "\n---\n".join(map(json.dumps, manifests))
    reader = start_proxy(policy, kafka.bootstrap, keyring=proxy.keyring)
    assert values(kafka.consume(topic, via=reader.bootstrap)) == [b'{"card":""}']


def test_a_block_under_acks_0_is_reported_and_the_connection_goes_on(kafka, proxy, raw, topic):
    raw.send_produce(topic, batch([SSN]), acks=0)
    raw.send_produce(topic, batch([CARD]), acks=0)
    assert raw.produce(topic, batch([CARD])).offset == 1
    assert event_about(proxy, topic)["action"] == "block"
    assert "offset" not in event_about(proxy, topic)


def batches(data):
    found = []
    while len(data) >= (size := 12 + int.from_bytes(data[8:12])):
        found, data = [*found, data[:size]], data[size:]
    return found, data


def test_fetched_batches_keep_their_headers_and_a_partial_one_is_cut_off(kafka, raw, topic):
    producer = raw.new_producer()
    for number, records in enumerate([[CARD, HIDDEN], [HIDDEN, HIDDEN], [CARD, CARD]]):
        assert raw.produce(topic, batch(records, producer, 0, 2 * number)).error == 0
    with Connection(kafka.bootstrap) as direct:
        direct.send_fetch(topic)
        stored, _ = batches(direct.fetched()[1])

    raw.send_fetch(topic, limit=sum(map(len, stored)) - 10)
    delivered, partial = batches(raw.fetched()[1])

    assert (len(delivered), partial) == (2, b"")
    for before, after in zip(stored, delivered, strict=False):
        assert (before[:8], before[21:57]) == (after[:8], after[21:57])
    decoded = MemoryRecords(b"".join(delivered))
    first, second = decoded.next_batch(), decoded.next_batch()
    assert first.validate_crc() and second.validate_crc()
    assert ([(it.offset, it.value) for it in first], list(second)) == ([(0, CARD)], [])


def test_a_group_commits_past_withheld_records(kafka, proxy, clients, topic):
    for part in ([HIDDEN] * 3, [CARD], [HIDDEN] * 3, [CARD]):
        kafka.produce(topic, part, proxy.bootstrap)
    for name in ("java-4", "librdkafka", "franz-go", "aiokafka"):
        group = {"bootstrap.servers": proxy.bootstrap, "group.id": unique("group")}
        assert clients(name).consume(topic, 2, group) == [CARD.decode()] * 2
        member = Consumer(group)
        assert member.committed([TopicPartition(topic, 0)], 60)[0].offset == 8, name
        member.close()


def test_a_client_that_goes_on_only_from_records_gets_past_withheld_ones(kafka, raw, topic):
    """As KafkaJS does. It steps over control records, and is blind to an empty batch."""
    parts = [[HIDDEN], [CARD] + [HIDDEN] * 50, [HIDDEN] * 3, [CARD], [HIDDEN] * 2]
    for part in parts:
        assert raw.produce(topic, batch(part)).error == 0

    offset, read = 0, []
    for _ in range(2 * len(parts)):
        raw.send_fetch(topic, offset, limit=1)
        batches = MemoryRecords(raw.fetched()[1])
        while fetched := batches.next_batch():
            assert fetched.validate_crc()
            for record in (it for it in fetched if it.offset >= offset):
                read += [] if fetched.is_control_batch else [(record.offset, record.value)]
                offset = record.offset + 1
    assert (read, offset) == ([(1, CARD), (55, CARD)], 58)


@pytest.mark.parametrize("isolation", ["read_committed", "read_uncommitted"])
def test_a_client_that_seeks_back_to_withheld_records_is_not_shown_the_marker(
    kafka, proxy, topic, isolation
):
    kafka.produce(topic, [CARD, HIDDEN, HIDDEN], proxy.bootstrap)
    settings = {"group.id": "unused", "isolation.level": isolation, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": proxy.bootstrap, "check.crcs": True, **settings})
    for _ in range(2):
        consumer.assign([TopicPartition(topic, 0, 0)])
        record, end = consumer.poll(60), consumer.poll(60)
        assert (record.value(), end.error().code()) == (CARD, KafkaError._PARTITION_EOF)
        assert end.offset() == 3
    consumer.close()


def test_an_envelope_that_will_not_open_is_delivered_and_reported(kafka, proxy, topic):
    source = kafka.create_topic()
    kafka.produce(source, [CARD], proxy.bootstrap)
    [sealed] = values(kafka.consume(source))
    altered = sealed[:-10] + (b"A" if sealed[-10:-9] != b"A" else b"B") + sealed[-9:]
    kafka.produce(topic, [altered, sealed])

    assert values(kafka.consume(topic, via=proxy.bootstrap)) == [altered, CARD]
    assert "altered" in event_about(proxy, topic)["violation"]["message"]


def test_a_record_that_cannot_fit_is_too_large_and_is_an_event(kafka, proxy):
    topic = kafka.create_topic(config={"max.message.bytes": "10000"})
    record = json.dumps({"card": random.Random(1).randbytes(4950).hex()})
    [report] = kafka.produce(topic, [record], proxy.bootstrap)

    assert report.error().code() == KafkaError.MSG_SIZE_TOO_LARGE
    eventually(lambda: any("max.message.bytes" in str(it) for it in proxy.events()))
    assert kafka.consume(topic) == []


def test_null_stays_apart_from_empty_and_headers_keep_their_order(kafka, proxy, topic):
    headers = [("b", b"1"), ("a", None), ("b", b""), ("b", b"1")]
    kafka.produce(topic, [None, b"", CARD], proxy.bootstrap, key=b"", headers=headers)
    read = kafka.consume(topic, via=proxy.bootstrap)
    assert [(it.key(), it.value(), it.headers()) for it in read] == [
        (b"", value, headers) for value in (None, b"", CARD)
    ]


def test_a_readers_event_has_its_group_and_the_records_offset(kafka, proxy, clients, topic):
    kafka.produce(topic, [b"{}", CARD])
    group = {"group.id": unique("group"), "client.id": unique("client")}
    clients("librdkafka").consume(topic, 2, {"bootstrap.servers": proxy.bootstrap, **group})
    event = event_about(proxy, topic)
    assert (event["groupId"], event["clientId"], event["offset"]) == (*group.values(), 1)


def test_a_login_with_a_version_0_handshake_passes_its_bare_tokens(secured_kafka, start_proxy):
    topic = secured_kafka.create_topic()
    with Connection(start_proxy(RULES, secured_kafka.address("SASL_CLEAR")).bootstrap) as raw:
        assert raw.ask(17, 0, string("PLAIN")).take("h") == 0
        raw.send_frame(b"\0alice\0alice-s3cret")
        assert raw.receive_frame() == b""
        assert raw.produce(topic, batch([CARD])).error == 0
    assert b"tv1:" in secured_kafka.consume(topic, 1)[0].value()
