"""A broker gives up on a record after a few deliveries, so the proxy must not use them up."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.schema_registry import Schema

from harness import Kafka, Registry, eventually, unique
from harness.control import resource
from harness.process import CommandError

RULES = resource("PiiRule", "r", rules=[{"field": "card", "action": "encrypt"}])
CARDS = [f'{{"card":"4111{n:012}"}}' for n in range(10)]
SHORT_LOCKS = {
    "group.share.record.lock.duration.ms": 1000,
    "group.share.min.record.lock.duration.ms": 1000,
    "group.share.delivery.count.limit": 2,
}
# The broker looks for expired locks on a timer, and a member fetches twice a second.
TIME_TO_USE_UP_DELIVERIES = 6


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka"), config=SHORT_LOCKS) as kafka:
        yield kafka


def read(clients, topic, proxy, group):
    config = {"bootstrap.servers": proxy.bootstrap, "group.id": group}
    return clients("java-4").run("Share", topic, config, count=len(CARDS))


def test_a_share_group_loses_nothing_in_a_long_outage(impatient, start_proxy, clients, tmp_path):
    topic, upstream = impatient.create_topic(), impatient.bootstrap
    with Registry(tmp_path / "registry") as registry, ThreadPoolExecutor() as pool:
        schema = registry.client().register_schema("cards", Schema('{"type":"object"}', "JSON"))
        sent = [f"\0\0\0\0{schema:c}{card}" for card in CARDS]
        writer = start_proxy(json.dumps(RULES), upstream, registry=registry.url)
        impatient.produce(topic, sent, via=writer.bootstrap)
        registry.stop()
        reader = start_proxy(
            json.dumps(RULES), upstream, registry=registry.url, keyring=writer.keyring
        )
        reading = pool.submit(read, clients, topic, reader, unique("group"))
        eventually(lambda: "cannot inspect records" in reader.log())
        time.sleep(TIME_TO_USE_UP_DELIVERIES)
        registry.start()
        assert reading.result() == sent


def test_a_denied_member_is_told_so_and_costs_its_group_nothing(impatient, start_proxy, clients):
    topic, group = impatient.create_topic(), unique("group")
    granted = start_proxy(json.dumps(RULES), impatient.bootstrap)
    impatient.produce(topic, CARDS, via=granted.bootstrap)
    manifests = [RULES, resource("AccessPolicy", "none", ungranted="deny")]
    denied = start_proxy("\n---\n".join(map(json.dumps, manifests)), impatient.bootstrap)
    for _ in range(2):
        with pytest.raises(CommandError, match="TopicAuthorizationException"):
            read(clients, topic, denied, group)
    assert read(clients, topic, granted, group) == CARDS
