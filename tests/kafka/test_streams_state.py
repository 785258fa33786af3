"""What the proxy does on the internal topics of Kafka Streams, whoever the client is."""

import json

import pytest

from clients.raw import Connection, batch
from harness import unique
from harness.control import resource

STATE = b"\0\0\1\x9b\x76\xda\xa8\0ann@example.com"
# What Fetch has in place of KAFKA_STORAGE_ERROR before version 6.
NOT_LEADER = 6


@pytest.fixture
def application():
    return unique("orders")


@pytest.fixture
def start(kafka, start_proxy):
    def start(*applications):
        grant = {"serviceAccounts": ["shop/app"], "keys": ["state"]}
        grant |= {"streamsApplications": applications} if applications else {}
        manifests = [
            resource("PiiRule", "r", rules=[{"field": "ssn", "action": "block"}]),
            resource("AccessPolicy", "own", topics=["people"], grants=[grant]),
            resource("AccessPolicy", "rest", topics=["*-changelog"], ungranted="deny"),
        ]
        text = "\n---\n".join(map(json.dumps, manifests))
        return start_proxy(text, kafka.bootstrap, "--workload", "shop/app")

    return start


def test_state_is_stored_encrypted_and_read_back_whatever_else_covers_its_topic(
    kafka, start, application
):
    topic, proxy = kafka.create_topic(f"{application}-store-changelog"), start(application)
    sent = [STATE, None, b'{"ssn":"111-22-1212"}']
    assert not any(it.error() for it in kafka.produce(topic, sent, proxy.bootstrap))
    stored = [record.value() for record in kafka.consume(topic)]
    assert [value and value[:3] for value in stored] == [b"tv1", None, b"tv1"]
    assert [record.value() for record in kafka.consume(topic, via=proxy.bootstrap)] == sent


def test_state_that_will_not_open_is_an_error_and_never_a_record(kafka, start, application):
    topic, proxy = kafka.create_topic(f"{application}-store-changelog"), start(application)
    kafka.produce(topic, [STATE], proxy.bootstrap)
    sealed = kafka.consume(topic)[0].value()
    altered = sealed[:-10] + (b"A" if sealed[-10:-9] != b"A" else b"B") + sealed[-9:]
    kafka.produce(topic, [altered])
    kafka.produce(topic, [STATE], proxy.bootstrap)
    with Connection(proxy.bootstrap) as raw:
        raw.send_fetch(topic)
        error, records = raw.fetched()
        assert (error, records.count(STATE), b"tv1" in records) == (0, 1, False)
        raw.send_fetch(topic, 1)
        assert raw.fetched() == (NOT_LEADER, b"")


def test_an_application_that_no_grant_lists_is_given_the_line_to_add(
    kafka, start, clients, application
):
    source, proxy = kafka.create_topic(), start()
    topic = kafka.create_topic(f"{application}-my-store-changelog")
    kafka.produce(source, [b"{}"])
    group = {"bootstrap.servers": proxy.bootstrap, "group.id": application}
    clients("librdkafka").consume(source, 1, group)
    with Connection(proxy.bootstrap) as raw:
        assert raw.produce(topic, batch([STATE])).error == 0
        refusal = raw.produce(topic, batch([b'{"ssn":"1"}']))
    assert f"add `streamsApplications: [{application}]`" in refusal.message
    assert f"add `streamsApplications: [{application}]`" in proxy.log()
