"""A monitor checks history under the current rules, and says what each topic still holds."""

import json

import pytest
import yaml
from confluent_kafka import Consumer, TopicPartition

from harness import Kafka, eventually

from .test_monitor import BAD, CARD, CLEAN, RULES, Group

BOTH = json.dumps({"card": CARD, "ssn": "1"})


@pytest.fixture
def group(kafka, tmp_path):
    with Group(kafka, tmp_path) as group:
        yield group


def logged(monitor, message):
    lines = map(json.loads, monitor.log().splitlines())
    return [it for it in lines if it.get("message") == message]


def expect_state(monitor, topic, **expected):
    """Outside Kubernetes, the log has the status."""

    def matches():
        states = logged(monitor, "the state of a topic has changed")
        last = [it for it in states if it["topic"] == topic][-1:]
        assert [{name: it[name] for name in expected} for it in last] == [expected]
        return True

    eventually(matches, f"the state of {topic}")


def counts(group, field):
    return sum(it["count"] for it in group.events() if it["violation"]["field"] == field)


def delete_before(kafka, topic, offset):
    [deleted] = kafka.admin.delete_records([TopicPartition(topic, 0, offset)]).values()
    deleted.result()


def test_a_rule_applied_after_discovery_sees_the_history_until_it_is_deleted(group, kafka):
    topic = group.topic()
    sent = kafka.produce(topic, [BAD, "{", BAD, CLEAN])
    spec = {"topics": [topic], "discover": True}
    resource = {"apiVersion": "topicveil.dev/v1alpha1", "kind": "TopicMonitor", "spec": spec}
    manifest = group.folder / "monitor.yaml"
    manifest.write_text(yaml.safe_dump({**resource, "metadata": {"name": "m"}}))
    group.rules.write_text(f"topics: [other]\n{RULES}")
    monitor = group.start("-f", manifest)
    expect_state(monitor, topic, state="NoRules", readEverything=False)
    eventually(lambda: "some records could not" in monitor.log(), "discovery to read it")

    group.rules.write_text(RULES)
    group.expect(sent[:3])
    found = {"records": 4, "plaintext": 2, "unread": 1}
    expect_state(monitor, topic, state="Plaintext", readEverything=True, **found)

    delete_before(kafka, topic, 3)
    expect_state(monitor, topic, state="Clean", readEverything=True, records=1, plaintext=0)


def test_each_change_of_a_topic_s_rules_is_checked_once_across_replicas_and_restarts(group, kafka):
    topic = group.topic(partitions=4)
    for partition in range(4):
        kafka.produce(topic, [BOTH] * 50, partition=partition)
    # As an earlier release leaves a group that read the topic with no rule.
    earlier = Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": group.name})
    earlier.commit(offsets=[TopicPartition(topic, n, 50) for n in range(4)], asynchronous=False)
    earlier.close()
    replicas = [group.start(), group.start()]
    eventually(lambda: [it.metric("assigned_partitions") for it in replicas] == [2, 2])
    whole = {"state": "Plaintext", "readEverything": True, "records": 200, "plaintext": 200}
    for replica in replicas:
        expect_state(replica, topic, **whole)
    assert counts(group, "card") == 200

    group.rules.write_text("rules: [{field: ssn}]")
    eventually(lambda: counts(group, "ssn") >= 200, "the history under the new rule")
    for replica in replicas:
        replica.stop()

    # These find the same values, so they are counted again with no event.
    rules = [{"field": "x", "direction": "fetch"}, {"field": "ssn", "action": "block"}]
    group.rules.write_text(yaml.safe_dump_all([{"rules": rules}]))
    successor = group.start()
    expect_state(successor, topic, **whole)

    # And this changes nothing for the topic.
    group.rules.write_text(
        yaml.safe_dump_all([{"topics": ["hr"], "rules": [{"field": "a"}]}, {"rules": rules[1:]}])
    )
    eventually(lambda: logged(successor, "a new policy is in force"), "the edit")
    kafka.produce(topic, [BOTH], partition=0)
    eventually(lambda: group.committed(topic) == 51, "the new record")
    assert (counts(group, "card"), counts(group, "ssn")) == (200, 201)
    assert successor.metric("records_total", topic) == 201


def test_latest_goes_back_only_to_its_start_and_calls_no_topic_clean_that_it_skipped(group, kafka):
    topic = group.topic()
    kafka.produce(topic, [BOTH] * 3)
    monitor = group.start("--start-from", "latest")
    expect_state(monitor, topic, state="Skipped", readEverything=False, skipped=3)
    since = kafka.produce(topic, ['{"ssn":"1"}'])
    eventually(lambda: group.committed(topic) == 4, "the new record")
    monitor.stop()

    group.rules.write_text("rules: [{field: ssn}]")
    monitor = group.start("--start-from", "latest")
    group.expect(since)
    monitor.stop()

    expect_state(group.start(), topic, readEverything=True, plaintext=4, skipped=0)


def test_a_topic_is_clean_once_compaction_has_removed_its_plaintext(tmp_path):
    config = {"log.cleaner.backoff.ms": "200"}
    with Kafka(tmp_path / "kafka", config=config) as kafka, Group(kafka, tmp_path) as group:
        eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
        topic = kafka.create_topic(f"{group.name}.people", config=eager)
        sent = kafka.produce(topic, [BAD], key="ann")
        monitor = group.start()
        expect_state(monitor, topic, state="Plaintext", readEverything=True)

        for key in ("ann", "bob"):
            kafka.produce(topic, [CLEAN], key=key)
        expect_state(monitor, topic, state="Clean", readEverything=True, records=2)
        group.expect(sent)


def test_a_topic_made_anew_is_counted_anew(group, kafka):
    topic = group.topic()
    kafka.produce(topic, [BAD] * 5)
    monitor = group.start()
    expect_state(monitor, topic, state="Plaintext", readEverything=True)
    kafka.delete_topics(topic)
    kafka.create_topic(topic)
    kafka.produce(topic, [CLEAN])
    expect_state(monitor, topic, state="Clean", records=1)
