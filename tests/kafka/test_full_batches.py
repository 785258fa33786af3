"""Batches that ciphertext makes too long for their topic are split, and keep their guarantees."""

import itertools
import json
import random

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from clients.raw import Connection, batch
from harness import eventually, segments, unique
from harness.loads import (
    FIELD_RULES,
    MARKER,
    PAYLOAD_RULES,
    new_topics,
    small_records,
    write_to_each,
)
from harness.relay import RelayedKafka

TIMED_OUT, NOT_ENOUGH_REPLICAS, OUT_OF_ORDER, UNKNOWN, DESCRIBE_CONFIGS = 7, 19, 45, -1, 32
IDEMPOTENT = {"enable.idempotence": "true"}
ONE_FIELD = "rules: [{field: a, action: encrypt}]"
NO_RULE = "{topics: [other], rules: [{field: a, action: encrypt}]}"
SMALL = {"max.message.bytes": "20000"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with RelayedKafka(tmp_path_factory.mktemp("relayed")) as broker:
        yield broker


@pytest.fixture
def kafka(broker):
    yield broker
    broker.delay, broker.loses_answer = 0, lambda: False


def write_only_topic(kafka, config=SMALL):
    topic = kafka.create_topic(config=config)
    kafka.allow_only_writing(topic)
    return topic


def stored_numbers(kafka, topic):
    return [json.loads(it.value)["n"] for it in segments.records(kafka, topic)]


@pytest.mark.parametrize(
    ("name", "settings", "rules", "compression"),
    [
        ("librdkafka", IDEMPOTENT, FIELD_RULES, "producer"),
        ("librdkafka", IDEMPOTENT, PAYLOAD_RULES, "producer"),
        ("librdkafka", {}, FIELD_RULES, "uncompressed"),
        ("franz-go", {}, FIELD_RULES, "uncompressed"),
        ("franz-go", {}, PAYLOAD_RULES, "producer"),
        ("java-4", {"batch.size": "1000000", "linger.ms": "100"}, FIELD_RULES, "lz4"),
    ],
    ids=lambda it: {FIELD_RULES: "fields", PAYLOAD_RULES: "payload"}.get(str(it)),
)
def test_a_burst_of_small_records_arrives_whole(
    kafka, start_proxy, clients, name, settings, rules, compression
):
    topic = kafka.create_topic(config={"compression.type": compression})
    proxy, sent = start_proxy(rules, kafka.bootstrap), small_records(30_000)
    clients(name).produce(topic, sent, {"bootstrap.servers": proxy.bootstrap, **settings})

    same = [it.value().decode() for it in kafka.consume(topic, via=proxy.bootstrap)] == sent
    assert same
    assert not any(MARKER.encode() in it.value for it in segments.records(kafka, topic))


@pytest.mark.parametrize("name", ["java-4", "librdkafka", "franz-go"])
def test_a_transaction_of_split_batches_commits_or_aborts_whole(kafka, start_proxy, clients, name):
    topic, sent = kafka.create_topic(config={"max.message.bytes": "17000"}), small_records(420)
    proxy = start_proxy(FIELD_RULES, kafka.relayed)
    kafka.loses_answer = itertools.chain([False, True], itertools.repeat(False)).__next__
    settings = {"bootstrap.servers": proxy.bootstrap, "transactional.id": unique("writer")}
    clients(name).transact(topic, sent, 140, settings | {"linger.ms": "100"})

    def read(isolation):
        records = kafka.consume(topic, via=proxy.bootstrap, config={"isolation.level": isolation})
        return [it.value().decode() for it in records]

    eventually(lambda: read("read_committed") == sent[:140] + sent[280:], "the commits")
    assert read("read_uncommitted") == sent


@pytest.mark.parametrize("compression", ["producer", "uncompressed"])
@pytest.mark.parametrize("settings", [{}, IDEMPOTENT], ids=["plain", "idempotent"])
def test_a_writer_that_may_not_ask_for_the_limit_finds_it_and_sees_no_error(
    kafka, start_proxy, settings, compression
):
    topic = write_only_topic(kafka, {**SMALL, "compression.type": compression})
    proxy = start_proxy(FIELD_RULES, kafka.bootstrap)
    config = {"batch.size": 19_000, "retries": int(bool(settings)), **settings}
    reports = kafka.produce(topic, small_records(2000), proxy.bootstrap, config)
    assert [(it.error(), it.offset()) for it in reports] == [(None, n) for n in range(2000)]
    assert stored_numbers(kafka, topic) == list(range(2000))


def records(first, count, producer=-1):
    values = [it.encode() for it in small_records(first + count)[first:]]
    return batch(values, producer, *((0, first) if producer >= 0 else ()))


def test_a_client_that_never_asks_for_versions_gets_its_limit_looked_up(kafka, start_proxy):
    """As KafkaJS does on all connections but its first."""
    topic = kafka.create_topic(config=SMALL)
    with Connection(start_proxy(FIELD_RULES, kafka.relayed).bootstrap) as raw:
        lookups = kafka.requests[DESCRIBE_CONFIGS]
        assert raw.produce(topic, records(0, 150))[:2] == (0, 0)
        assert kafka.requests[DESCRIBE_CONFIGS] == lookups + 1


def test_a_producers_first_batch_is_not_overtaken_while_the_limit_is_found(kafka, start_proxy):
    """A broker takes any batch as the first of a producer that it does not know."""
    topic, proxy = write_only_topic(kafka), start_proxy(FIELD_RULES, kafka.relayed)
    padded = json.dumps({"n": -1, "a": "x", "pad": "y" * 100_000})
    assert not kafka.produce(topic, [padded], proxy.bootstrap, {"compression.type": "gzip"})[
        0
    ].error()
    kafka.delay, noise = 0.2, random.Random(1).randbytes
    sent = [json.dumps({"n": n, "a": noise(3000 if n < 3 else 5).hex()}) for n in range(6)]
    reports = kafka.produce(topic, sent, proxy.bootstrap, {**IDEMPOTENT, "batch.num.messages": 3})
    assert [it.error() for it in reports] == [None] * 6
    assert stored_numbers(kafka, topic) == list(range(-1, 6))


def test_java_is_told_in_its_own_way_that_an_interleaved_batch_has_no_offset(
    kafka, start_proxy, clients
):
    config = {"max.message.bytes": "17000", "compression.type": "uncompressed"}
    topic, proxy = kafka.create_topic(config=config), start_proxy(FIELD_RULES, kafka.relayed)

    def write_between_pieces():
        kafka.loses_answer = lambda: False
        return bool(kafka.produce(topic, ["{}"])[0].error())

    kafka.loses_answer = write_between_pieces
    settings = {"bootstrap.servers": proxy.bootstrap, "linger.ms": "1000"}
    assert clients("java-4").run("Outcomes", topic, settings, small_records(140)) == ["-1"] * 140


def test_a_limit_that_was_just_lowered_costs_one_retry(kafka, start_proxy):
    topic = kafka.create_topic()
    with Connection(start_proxy(FIELD_RULES, kafka.bootstrap).bootstrap) as raw:
        assert raw.produce(topic, records(0, 150)).error == 0
        entry = ConfigEntry(
            "max.message.bytes", "20000", incremental_operation=AlterConfigOpType.SET
        )
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        kafka.admin.incremental_alter_configs([resource])[resource].result()
        eventually(lambda: raw.produce(topic, records(0, 150)).error == NOT_ENOUGH_REPLICAS)
        assert raw.produce(topic, records(0, 150)).error == 0


def send_until_answered(address, topic, sent):
    with Connection(address) as raw:
        first = raw.produce(topic, sent)
        return raw.produce(topic, sent).error if first.error == TIMED_OUT else first.error


@pytest.mark.parametrize("rules", [FIELD_RULES, ONE_FIELD, NO_RULE], ids=["same", "fewer", "none"])
@pytest.mark.parametrize("cuts", [[150], [11, 70, 69]], ids=["whole", "as Java splits"])
def test_a_write_only_retry_resumes_in_a_proxy_that_knows_nothing_of_it(
    kafka, start_proxy, rules, cuts
):
    topic = write_only_topic(kafka, {**SMALL, "compression.type": "uncompressed"})
    first = start_proxy(FIELD_RULES, kafka.relayed)
    kafka.loses_answer = lambda: bool(stored_numbers(kafka, topic))
    with Connection(first.bootstrap) as raw:
        producer = raw.new_producer()
        raw.send_produce(topic, records(0, 150, producer))
        assert raw.is_closed()
    kafka.loses_answer = lambda: False
    stored = len(stored_numbers(kafka, topic))
    assert 11 < stored < 81

    # Only a proxy's own journal can tell that a batch lies wholly inside a stored piece.
    second = start_proxy(rules, kafka.relayed)
    starts = list(itertools.accumulate(cuts, initial=0))
    for start, count in [*zip(starts, cuts, strict=False), (150, 3)]:
        if start + count > stored:
            assert (
                send_until_answered(second.bootstrap, topic, records(start, count, producer)) == 0
            )
    assert stored_numbers(kafka, topic) == list(range(153))


@pytest.mark.parametrize("before", [NO_RULE, ONE_FIELD], ids=["no rule", "one rule"])
def test_a_batch_that_was_stored_whole_is_known_after_new_rules_have_made_it_too_long(
    kafka, start_proxy, before
):
    config = {"max.message.bytes": "100000", "compression.type": "uncompressed"}
    topic, proxy = write_only_topic(kafka, config), start_proxy(before, kafka.relayed)
    with Connection(proxy.bootstrap) as raw:
        producer = raw.new_producer()
        assert raw.produce(topic, records(0, 2, producer)).error == 0
        kafka.loses_answer = lambda: True
        raw.send_produce(topic, records(2, 500, producer))
        assert raw.is_closed()
    kafka.loses_answer = lambda: False
    assert stored_numbers(kafka, topic) == list(range(502))
    proxy.kill()
    proxy.write_rules(FIELD_RULES)
    proxy.start()

    with Connection(proxy.bootstrap) as raw:
        assert raw.produce(topic, records(2, 500, producer))[:2] == (0, 2)
    assert stored_numbers(kafka, topic) == list(range(502))


def test_batches_that_the_broker_has_forgotten_are_known_after_a_kill(kafka, start_proxy):
    topic, proxy = write_only_topic(kafka), start_proxy(FIELD_RULES, kafka.bootstrap)
    with Connection(proxy.bootstrap) as raw:
        producer = raw.new_producer()
        batches = [
            records(0, 2, producer),
            *(records(2 + 150 * n, 150, producer) for n in range(4)),
        ]
        assert [raw.produce(topic, it).error for it in batches] == [0] * 5
    proxy.kill()
    proxy.write_rules(ONE_FIELD)
    proxy.start()

    for again in [*batches, records(10, 7, producer)]:
        assert send_until_answered(proxy.bootstrap, topic, again) == 0
    assert send_until_answered(proxy.bootstrap, topic, records(700, 150, producer)) == OUT_OF_ORDER
    assert stored_numbers(kafka, topic) == list(range(602))
    [journal] = (proxy.rules.parent / "topicveil").iterdir()
    assert MARKER not in journal.read_text()


def test_a_refusal_after_a_stored_piece_does_not_say_that_nothing_was_written(kafka, start_proxy):
    config = {**SMALL, "compression.type": "uncompressed"}
    topic, values = write_only_topic(kafka, config), [it.encode() for it in small_records(40)]
    with Connection(start_proxy(FIELD_RULES, kafka.bootstrap).bootstrap) as raw:
        producer, too_long = raw.new_producer(), json.dumps({"a": "x" * 15_000}).encode()
        receipt = raw.produce(topic, batch([*values, too_long], producer, 0, 0))
        assert receipt.error == UNKNOWN
        assert "max.message.bytes" in receipt.message and "may be stored" in receipt.message
        # franz-go would go on so, and these are not the records that are stored.
        assert raw.produce(topic, batch(values[5:8], producer, 0, 0)).error == OUT_OF_ORDER
        assert raw.produce(topic, batch(values[5:8], producer, 1, 0)).error == 0


def test_the_settings_of_many_topics_are_asked_for_together(kafka, start_proxy):
    topics, proxy = new_topics(kafka, 200), start_proxy(FIELD_RULES, kafka.relayed)
    lookups = kafka.requests[DESCRIBE_CONFIGS]
    write_to_each(
        Producer({"bootstrap.servers": proxy.bootstrap, **IDEMPOTENT}), topics, padding=1000
    )
    assert 0 < kafka.requests[DESCRIBE_CONFIGS] - lookups < len(topics) / 10
