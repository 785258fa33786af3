"""A quarantined record is stored encrypted whole, and reaches only readers who hold its key."""

import json

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from clients.raw import Connection, batch
from harness import Kafka, Proxy, eventually, unique
from harness.control import resource

RULES = resource(
    "PiiRule",
    "r",
    quarantineKey="held",
    onUnreadable="quarantine",
    rules=[{"field": "ssn", "action": "quarantine"}],
)
GOOD, BAD, BROKEN = b'{"id":1}', b'{"ssn":"111-22-1212"}', b'{"ssn":"111-22-1212'
INVALID_RECORD = 87


@pytest.fixture(scope="module")
def writer(kafka, tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("proxy"), json.dumps(RULES), kafka.bootstrap) as proxy:
        yield proxy


@pytest.fixture
def topic(kafka, writer):
    topic = kafka.create_topic()
    with Connection(writer.bootstrap) as raw:
        assert raw.produce(topic, batch([GOOD, BAD, BROKEN, GOOD])).error == 0
    return topic


@pytest.fixture
def start_reader(kafka, start_proxy, writer):
    def start(*keys):
        grants = [{"serviceAccounts": ["shop/reader"], "keys": keys}] if keys else []
        manifests = [RULES, resource("AccessPolicy", "a", grants=grants)]
        text, who = "\n---\n".join(map(json.dumps, manifests)), ["--workload", "shop/reader"]
        return start_proxy(text, kafka.bootstrap, *who, keyring=writer.keyring)

    return start


def test_a_bad_record_is_stored_encrypted_and_spares_its_batch(kafka, topic):
    stored = kafka.consume(topic)
    assert [stored[0].value(), stored[3].value()] == [GOOD, GOOD]
    for record in stored[1:3]:
        assert record.value().startswith(b"tv1") and b"111-22" not in record.value()
        assert "topicveil-quarantine" in dict(record.headers())


def test_a_granted_reader_gets_it(kafka, topic, start_reader):
    read = kafka.consume(topic, via=start_reader("held").bootstrap)
    assert [record.value() for record in read] == [GOOD, BAD, BROKEN, GOOD]


@pytest.mark.parametrize("keys", [(), ("default",)])
def test_any_other_reader_commits_past_it(clients, topic, start_reader, keys):
    group = {"bootstrap.servers": start_reader(*keys).bootstrap, "group.id": unique("group")}
    assert clients("librdkafka").consume(topic, 2, group) == [GOOD.decode()] * 2
    member = Consumer(group)
    assert member.committed([TopicPartition(topic, 0)], 60)[0].offset == 4
    member.close()


@pytest.mark.parametrize("policy", ["compact", "compact,delete"])
def test_a_compacted_topic_blocks_instead(kafka, writer, policy):
    topic = kafka.create_topic(config={"cleanup.policy": policy})
    [good], [bad] = (kafka.produce(topic, [it], writer.bootstrap, key=b"k") for it in (GOOD, BAD))
    assert (good.error(), bad.error().code()) == (None, INVALID_RECORD)
    assert [record.value() for record in kafka.consume(topic)] == [GOOD]


def test_a_login_that_may_not_read_the_cleanup_policy_is_told_the_cure(start_proxy, tmp_path):
    acls = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with Kafka(tmp_path / "kafka", config=acls) as kafka:
        topic = kafka.create_topic()

        def allow(operation):
            place = (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL)
            acl = AclBinding(*place, "User:*", "*", operation, AclPermissionType.ALLOW)
            kafka.admin.create_acls([acl])[acl].result()

        allow(AclOperation.WRITE)
        # From its first ACL on, a topic is closed to all that is not allowed.
        with Connection(kafka.bootstrap) as direct:
            eventually(lambda: direct.send_fetch(topic) or direct.fetched()[0] == 29)
        proxy = start_proxy(json.dumps(RULES), kafka.bootstrap)
        with Connection(proxy.bootstrap) as raw:
            receipt = raw.produce(topic, batch([BAD]))
            assert receipt.error == INVALID_RECORD and "DescribeConfigs" in receipt.message
            assert raw.produce(topic, batch([GOOD])).error == 0
            allow(AclOperation.DESCRIBE_CONFIGS)
            eventually(lambda: raw.produce(topic, batch([BAD])).error == 0, interval=1)
