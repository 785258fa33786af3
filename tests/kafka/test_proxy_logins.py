"""Each way into a secured broker. The broker wants a fresh login every five seconds."""

import json
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from clients.raw import Connection, batch
from harness import Pki, Registry, eventually
from harness.secured import PASSWORDS, unsigned_token, write_secret

RULES = "rules: [{field: card, action: encrypt}]"
CARD = b'{"card":"4111111111111111"}'
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
LONGER_THAN_A_LOGIN = 6


def login(mechanism, user="alice", password=None):
    return {"mechanism": mechanism, "username": user, "password": password or PASSWORDS[user]}


@pytest.fixture
def secret(tmp_path):
    return lambda data: write_secret(tmp_path / "secret", data)


@pytest.fixture
def proxy_to(secured_kafka, start_proxy, pki, secret):
    def start(listener, credentials=None, authority=pki.ca):
        arguments = ["--credentials", secret(credentials)] if credentials else []
        return start_proxy(
            RULES, secured_kafka.address(listener), "--tls-ca", authority, *arguments
        )

    return start


def assert_protected(kafka, proxy, config=None):
    topic = kafka.create_topic()
    assert kafka.produce(topic, [CARD], proxy.bootstrap, config)[0].error() is None
    assert kafka.consume(topic, 1, proxy.bootstrap, config)[0].value() == CARD
    assert b"tv1:" in kafka.consume(topic, 1)[0].value()


def assert_refused(proxy, cause):
    with Connection(proxy.bootstrap) as raw:
        raw.send_produce("refused", batch([CARD]))
        assert raw.is_closed()
    eventually(lambda: cause in proxy.log(), cause, 10)
    assert not any(password in proxy.log() for password in PASSWORDS.values())


def test_tls_is_originated_and_an_untrusted_broker_is_refused(secured_kafka, proxy_to, tmp_path):
    assert_protected(secured_kafka, proxy_to("TLS"))
    assert_refused(proxy_to("TLS", authority=Pki(tmp_path / "other").ca), "certificate")


def test_a_broker_that_wants_tls_is_named_as_such(secured_kafka, start_proxy):
    assert_refused(start_proxy(RULES, secured_kafka.address("TLS")), "pass --tls")


def test_an_app_that_speaks_tls_is_served_or_told_what_to_change(secured_kafka, proxy_to, pki):
    tls = {"security.protocol": "SSL", "ssl.ca.location": str(pki.ca), "log_level": 0}
    own = pki.issue("listener")
    files = {"listener.crt": own.cert.read_text(), "listener.key": own.key.read_text()}
    assert_protected(secured_kafka, proxy_to("TLS", files), tls)

    proxy = proxy_to("TLS")
    impatient = {**tls, "message.timeout.ms": 1000}
    assert secured_kafka.produce("refused", [CARD], proxy.bootstrap, impatient)[0].error()
    assert "PLAINTEXT" in proxy.log()


@pytest.mark.parametrize("name", ["tls", "user"], ids=["cert-manager", "strimzi"])
def test_the_proxy_presents_a_client_certificate(secured_kafka, proxy_to, pki, name):
    own = pki.issue("client")
    files = {f"{name}.crt": own.cert.read_text(), f"{name}.key": own.key.read_text()}
    assert_protected(secured_kafka, proxy_to("MUTUAL", files))


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_proxy_logs_in_for_the_app(secured_kafka, proxy_to, mechanism):
    assert_protected(secured_kafka, proxy_to("SASL", login(mechanism)))


def test_a_strimzi_user_secret_works_as_it_is(secured_kafka, proxy_to):
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    jaas = f'{module} required username="alice" password="{PASSWORDS["alice"]}";'
    files = {"password": PASSWORDS["alice"], "sasl.jaas.config": jaas}
    assert_protected(secured_kafka, proxy_to("SASL", files))


def test_an_apps_own_login_and_its_renewal_pass_through(secured_kafka, proxy_to):
    proxy, topic = proxy_to("SASL"), secured_kafka.create_topic()
    sasl = {"security.protocol": "SASL_PLAINTEXT"}
    alice = {"sasl.username": "alice", "sasl.password": PASSWORDS["alice"]}
    token = {"oauth_cb": lambda _: (unsigned_token("alice", 600), time.time() + 600)}
    logins = [{"sasl.mechanism": name, **alice} for name in MECHANISMS]
    logins.append({"sasl.mechanism": "OAUTHBEARER", **token})
    failures = []
    shared = {"bootstrap.servers": proxy.bootstrap, "error_cb": failures.append, **sasl}
    producers = [Producer(shared | settings) for settings in logins]

    for _ in range(LONGER_THAN_A_LOGIN + 1):
        for producer in producers:
            producer.produce(topic, CARD)
            assert producer.flush(60) == 0
        time.sleep(1)

    stored = secured_kafka.consume(topic)
    assert len(stored) == 4 * 7 and all(b"tv1:" in it.value() for it in stored)
    assert [it for it in failures if "AUTHENTICATION" in it.name()] == []


def test_the_proxy_logs_in_again_on_the_same_connection(secured_kafka, proxy_to, token_endpoint):
    token_endpoint.lifetime = 4
    grant = {"tokenEndpoint": token_endpoint.url, "clientId": "bob"}
    proxy = proxy_to("SASL", {**grant, "clientSecret": PASSWORDS["bob"]})
    topic = secured_kafka.create_topic()
    with Connection(proxy.bootstrap) as raw:
        for offset in range(LONGER_THAN_A_LOGIN + 1):
            assert raw.produce(topic, batch([CARD])).offset == offset
            time.sleep(1)
    assert token_endpoint.issued > 1


def test_a_corrected_secret_is_used_with_no_restart(secured_kafka, proxy_to, secret):
    proxy = proxy_to("SASL", login("SCRAM-SHA-512", password="stale"))
    assert_refused(proxy, "refused the login")
    secret(login("SCRAM-SHA-512", "bob"))
    assert_protected(secured_kafka, proxy)


def test_schemas_come_from_a_registry_behind_tls_and_a_password(
    kafka, start_proxy, pki, secret, tmp_path
):
    topic = kafka.create_topic()
    where = SerializationContext(topic, "value")
    schema = {"type": "record", "name": "R", "fields": [{"name": "card", "type": "string"}]}
    folder = secret({"username": "user", "password": "pass", "ca.crt": pki.ca.read_text()})
    with Registry(tmp_path / "registry", pki, login="user:pass") as registry:
        arguments = ["--registry-credentials", folder]
        proxy = start_proxy(RULES, kafka.bootstrap, *arguments, registry=registry.url)
        written = AvroSerializer(registry.client(), json.dumps(schema))({"card": "4111"}, where)
        kafka.produce(topic, [written], proxy.bootstrap)
        stored = AvroDeserializer(registry.client())(kafka.consume(topic, 1)[0].value(), where)
    assert stored["card"].startswith("tv1:")
