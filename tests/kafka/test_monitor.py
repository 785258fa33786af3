"""`topicveil monitor` against Apache Kafka."""

import json
import signal
import threading
import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema

from clients.raw import Connection, batch, with_body
from harness import Registry, eventually, unique
from harness.monitor import Monitor

CARD = "4111111111111111"
BAD = json.dumps({"card": CARD})
CLEAN = json.dumps({"card": "none"})
RULES = "rules: [{field: card, type: pattern-match, regex: '4[0-9]{15}'}]"


class Group:
    """Monitors that share rules, a consumer group and a topic for events."""

    def __init__(self, kafka, folder):
        self.kafka = kafka
        self.folder = folder
        self.name = unique("monitor")
        self.events_topic = kafka.create_topic(f"{self.name}.events")
        self.rules = folder / "rules.yaml"
        self.rules.write_text(RULES)
        self.monitors = []

    def topic(self, suffix="data", partitions=1):
        return self.kafka.create_topic(f"{self.name}.{suffix}", partitions)

    def start(self, *arguments, bootstrap=None, env=None):
        monitor = Monitor(
            self.folder / unique("replica"),
            *("-f", self.rules, "--bootstrap", bootstrap or self.kafka.bootstrap),
            *("--topic", f"{self.name}.*", "--group", self.name),
            *("--violations-topic", self.events_topic, *arguments),
            env=env,
        )
        self.monitors.append(monitor)
        monitor.start()
        return monitor

    def events(self):
        return self.kafka.events(self.events_topic)

    def reported(self):
        return {
            (event["topic"], event["partition"], offset)
            for event in self.events()
            for offset in range(event["offset"], event.get("lastOffset", event["offset"]) + 1)
        }

    def expect(self, *deliveries):
        """Waits until exactly these records have been reported."""
        places = {(m.topic(), m.partition(), m.offset()) for sent in deliveries for m in sent}
        eventually(lambda: self.reported() >= places, "the violations")
        assert self.reported() == places

    def committed(self, topic):
        consumer = Consumer({"bootstrap.servers": self.kafka.bootstrap, "group.id": self.name})
        offset = consumer.committed([TopicPartition(topic, 0)], timeout=60)[0].offset
        consumer.close()
        return max(offset, 0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for monitor in self.monitors:
            monitor.kill()
            print(monitor.log()[-4000:])
        for monitor in self.monitors:
            assert CARD not in monitor.log()
            assert all(json.loads(line) for line in monitor.log().splitlines())


@pytest.fixture
def group(kafka, tmp_path):
    with Group(kafka, tmp_path) as group:
        yield group


def test_an_event_names_the_place_of_the_plaintext_and_not_its_value(group, kafka):
    topic = group.topic(partitions=3)
    sent = kafka.produce(topic, [CLEAN, None, BAD, CLEAN], partition=2)
    monitor = group.start()

    group.expect(sent[2:3])
    [event] = group.events()
    assert event["violation"]["field"] == "card"
    assert (event["rule"], event["action"], event["count"]) == ("rules[0]", "report", 1)
    assert CARD not in json.dumps(event)
    assert monitor.metric("records_total", topic) == 4
    monitor.wait_until_ready()


def test_open_and_aborted_transactions_are_read_and_leave_no_lag(group, kafka):
    topic = group.topic()
    monitor = group.start()
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": unique("tx")})
    producer.init_transactions(120)
    producer.begin_transaction()
    producer.produce(topic, BAD)
    producer.flush(120)
    eventually(lambda: group.reported() == {(topic, 0, 0)}, "the uncommitted record")

    producer.abort_transaction(120)
    eventually(lambda: group.committed(topic) == 2, "a commit past the marker")
    eventually(lambda: monitor.metric("lag_records", topic) == 0, "no lag")


def test_new_topics_and_rules_are_picked_up_and_its_own_output_is_not_read(group, kafka):
    first = group.topic("first")
    group.rules.write_text(f"topics: ['*.first', '*.second']\n{RULES}")
    monitor = group.start()
    monitor.wait_until_ready()
    before_its_rule = kafka.produce(group.topic("third"), [BAD])
    in_a_new_topic = kafka.produce(group.topic("second"), [BAD])
    group.expect(in_a_new_topic)

    group.rules.write_text("rules: [{field: card, type: pattern-match, regex: '('}]")
    eventually(lambda: "last valid rules stay in force" in monitor.log(), "the edit's refusal")
    under_the_old_rules = kafka.produce(first, [BAD])
    group.expect(in_a_new_topic, under_the_old_rules)

    # Every event has a `topic`, so a monitor that read its own would never stop.
    group.rules.write_text("rules: [{field: card}, {field: topic}]")
    group.expect(in_a_new_topic, under_the_old_rules, before_its_rule)
    under_the_new_rules = kafka.produce(first, [CLEAN])
    group.expect(in_a_new_topic, under_the_old_rules, before_its_rule, under_the_new_rules)
    assert monitor.metric("records_total", group.events_topic) is None


def test_latest_skips_history_but_nothing_written_since_the_first_start(group, kafka):
    topic = group.topic()
    kafka.produce(topic, [BAD])
    monitor = group.start("--start-from", "latest")
    monitor.wait_until_ready()
    monitor.stop()
    while_stopped = kafka.produce(topic, [BAD])

    group.start("--start-from", "latest").wait_until_ready()
    group.expect(while_stopped, kafka.produce(group.topic("new"), [BAD]))


def test_a_registry_outage_holds_one_partition_and_skips_nothing(group, kafka, tmp_path):
    avro, plain = group.topic("avro"), group.topic("plain")
    fields = [{"name": "card", "type": "string"}]
    schema = Schema(json.dumps({"type": "record", "name": "Payment", "fields": fields}), "AVRO")
    with Registry(tmp_path / "registry") as registry:
        schema_id = registry.client().register_schema("payments", schema)
        registry.stop()
        framed = b"\0" + schema_id.to_bytes(4) + bytes([2 * len(CARD)]) + CARD.encode()
        sent = kafka.produce(avro, [BAD, framed, framed, BAD])
        monitor = group.start("--registry", registry.url)

        eventually(lambda: monitor.metric("waiting_partitions") == 1, "the hold")
        elsewhere = kafka.produce(plain, [BAD])
        group.expect(sent[:1], elsewhere)
        eventually(lambda: monitor.metric("lag_records", avro) == 3, "the lag to show")
        assert group.committed(avro) == 1
        assert not monitor.is_ready()

        # A rebalance in the middle must not leave the partition paused, nor move it on.
        late = kafka.produce(group.topic("late"), [BAD])
        group.expect(sent[:1], elsewhere, late)

        registry.start()
        group.expect(sent, elsewhere, late)
    assert [event["violation"]["field"] for event in group.events()] == ["card"] * 6
    monitor.wait_until_ready()


def test_offsets_wait_until_events_are_acknowledged(group, kafka):
    topic = group.topic()
    group.events_topic = kafka.create_topic(config={"max.message.bytes": "100"})
    first = kafka.produce(topic, [BAD])
    monitor = group.start()
    eventually(lambda: monitor.metric("publish_failures_total"), "a refused event")
    eventually(monitor.is_ready)
    eventually(lambda: not monitor.is_ready(), "the backlog to show")
    second = kafka.produce(topic, [BAD])
    eventually(lambda: monitor.metric("waiting_partitions") == 1, "reading to stop")
    assert group.committed(topic) == 0

    kafka.admin.delete_topics([group.events_topic])[group.events_topic].result()
    kafka.create_topic(group.events_topic)
    group.expect(first, second)
    eventually(lambda: group.committed(topic) == 2, "the commit")


def test_three_replicas_killed_and_rebalanced_miss_no_violation(group, kafka):
    topic = group.topic(partitions=6)
    sent, done = [], threading.Event()

    def write():
        producer = Producer({"bootstrap.servers": kafka.bootstrap, "enable.idempotence": True})
        while not done.wait(0.02):
            for partition in range(6):
                producer.produce(topic, BAD, partition=partition, on_delivery=record)
            producer.poll(0)
        producer.flush(120)

    def record(_, message):
        sent.append(message)

    def reading(*monitors):
        def shared():
            return all(it.metric("assigned_partitions") == 6 / len(monitors) for it in monitors)

        eventually(shared)
        time.sleep(0.5)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        a, b, c = (group.start() for _ in range(3))
        reading(a, b, c)
        a.kill()
        b.stop()
        d = group.start()
        reading(c, d)
        c.kill()
        d.kill()
        group.start()
    finally:
        done.set()
        writer.join()

    assert len(sent) > 100
    group.expect(sent)
    for event in group.events():
        assert event["count"] == event.get("lastOffset", event["offset"]) - event["offset"] + 1


def test_a_clean_stop_repeats_no_event(group, kafka):
    topic = group.topic()
    monitor = group.start()
    monitor.wait_until_ready()
    first = kafka.produce(topic, [BAD] * 2000)
    eventually(lambda: monitor.metric("records_total", topic), "reading to begin", interval=0.02)
    monitor.stop(signal.SIGTERM)

    group.start()
    group.expect(first, kafka.produce(topic, [BAD]))
    assert sum(event["count"] for event in group.events()) == 2001


def test_large_records_and_odd_headers_do_not_stop_it(group, kafka):
    limit = {"max.message.bytes": str(30 << 20)}
    topic = kafka.create_topic(f"{group.name}.large", config=limit)
    large = json.dumps({"padding": "x" * (20 << 20), "card": CARD})
    sent = kafka.produce(topic, [large], config={"message.max.bytes": 30 << 20})
    odd = batch([b"{}"], headers=[("~", b"1"), ("empty", None)])
    with Connection(kafka.bootstrap) as raw:
        assert raw.produce(topic, with_body(odd, 0, odd[61:].replace(b"~", b"\xff"))).error == 0
    sent += kafka.produce(topic, [BAD])
    group.start()

    eventually(lambda: len(group.events()) == 3, "an event for each record")
    assert {it.offset() for it in sent} < {event["offset"] for event in group.events()}
    assert sum("not UTF-8" in event["violation"]["message"] for event in group.events()) == 1
