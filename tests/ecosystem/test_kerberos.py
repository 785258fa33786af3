"""Kerberos on three brokers, while a broker, the KDC and keys fail or change."""

import json
import time

import pytest

from clients.raw import Connection, batch
from harness import Pki, eventually, unique
from harness.secured import SecuredKafka, write_secret
from kafka.test_monitor import BAD, Group

RULES = "rules: [{field: card, action: encrypt}]"


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def secured(pki, tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("secured"), pki, brokers=3) as kafka:
        yield kafka


@pytest.fixture
def options(secured, pki, tmp_path):
    secret = write_secret(tmp_path / "secret", secured.kdc.login(unique("shop")))
    return "--tls-ca", pki.ca, "--credentials", secret


def assert_protected(kafka, proxy):
    topic = kafka.create_topic()
    assert kafka.produce(topic, [BAD], proxy.bootstrap)[0].error() is None
    assert json.loads(kafka.consume(topic, 1)[0].value())["card"].startswith("tv1:")


def test_a_connection_outlives_its_tickets(secured, pki, start_proxy, tmp_path):
    user, topic = unique("brief"), secured.create_topic()
    secret = write_secret(tmp_path / "secret", secured.kdc.login(user, "-maxlife", "4s"))
    leader = secured.address("KERBEROS", secured.leaders(topic)[0])
    proxy = start_proxy(RULES, leader, "--tls-ca", pki.ca, "--credentials", secret)
    with Connection(proxy.bootstrap) as raw:
        for offset in range(10):
            assert raw.produce(topic, batch([BAD.encode()])).offset == offset
            time.sleep(1)
    assert secured.kdc.issued("AS_REQ", user) > 1


def test_a_proxy_outlasts_the_kdc_and_follows_the_brokers_new_key(secured, start_proxy, options):
    proxy = start_proxy(RULES, secured.address("KERBEROS"), *options)
    assert_protected(secured, proxy)
    secured.kdc.kill()
    try:
        assert_protected(secured, proxy)
    finally:
        secured.kdc.start()

    secured.kdc.export("kafka/localhost").replace(secured.keytab)
    assert_protected(secured, proxy)
    assert "refused the login" in proxy.log()


def test_a_monitor_misses_nothing_when_a_leader_dies(secured, options, tmp_path):
    with Group(secured, tmp_path) as group:
        group.events_topic = secured.create_topic(replicas=3)
        topic = secured.create_topic(f"{group.name}.data", partitions=3, replicas=3)

        def send():
            return [secured.produce(topic, [BAD] * 2000, partition=it) for it in range(3)]

        group.start(*options, bootstrap=secured.address("KERBEROS"))
        before = send()
        group.expect(*before)
        secured.kill(1)
        eventually(lambda: 1 not in secured.leaders(topic), "new leaders")
        group.expect(*before, *send())
