"""Each way into a secured broker. The broker wants a fresh login every five seconds."""

import json
import os
import time
from unittest.mock import patch

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from confluent_kafka import Producer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from clients.raw import Connection, batch, string
from harness import Pki, Registry, eventually, unique
from harness.aws_roles import (
    REGION,
    ROLE,
    AwsRoles,
    key_of,
    parameters,
    secret_of,
    signed_by_aws,
)
from harness.kdc import REALM, STAFF_REALM
from harness.process import free_port
from harness.secured import EXTENSIONS, PASSWORDS, unsigned_token, write_secret

RULES = "rules: [{field: card, action: encrypt}]"
CARD = b'{"card":"4111111111111111"}'
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
LONGER_THAN_A_LOGIN = 6
UNSUPPORTED_SASL_MECHANISM = 33


def login(mechanism, user="alice", password=None):
    return {"mechanism": mechanism, "username": user, "password": password or PASSWORDS[user]}


@pytest.fixture
def secret(tmp_path):
    return lambda data: write_secret(tmp_path / "secret", data)


@pytest.fixture
def proxy_to(secured_kafka, start_proxy, pki, secret):
    def start(listener, credentials=None, authority=pki.ca, env=None):
        arguments = ["--credentials", secret(credentials)] if credentials else []
        return start_proxy(
            RULES, secured_kafka.address(listener), "--tls-ca", authority, *arguments, env=env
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
    assert "s3cret" not in proxy.log()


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
    pool = {"logicalCluster": "lkc-1", "identityPoolId": "pool-1,pool-2"}
    token = {"oauth_cb": lambda _: (unsigned_token("pooled", 600), time.time() + 600, "", pool)}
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


def test_extensions_go_with_the_token(secured_kafka, proxy_to, secret):
    token = {"token": unsigned_token("pooled", 600)}
    proxy = proxy_to("SASL", {**token, "extensions": "logicalCluster=lkc-1"})
    assert_refused(proxy, "identityPoolId")
    secret({**token, "extensions": EXTENSIONS + "\r\n"})
    assert_protected(secured_kafka, proxy)


def assert_signed_as_aws_does(kafka, proxy, key_id):
    topic, earlier = kafka.create_topic(), len(kafka.signed_urls())
    with Connection(proxy.bootstrap) as raw:
        assert raw.produce(topic, batch([CARD])).offset == 0
    assert b"tv1:" in kafka.consume(topic, 1)[0].value()
    ours = kafka.signed_urls()[earlier:][-1]
    theirs = signed_by_aws(ours)
    assert key_of(ours) == key_id and ours.split("?")[0] == theirs.split("?")[0]
    agent = {"User-Agent": parameters(ours)["User-Agent"]}
    assert parameters(ours) == parameters(theirs) | agent


def test_msk_iam_with_keys_in_the_secret(secured_kafka, proxy_to, secret):
    iam = {"mechanism": "aws_msk_iam\n"}
    proxy = proxy_to("SASL", iam)
    assert_refused(proxy, "add `region`")
    secret(iam := {**iam, "region": f"{REGION}\n"})
    assert_refused(proxy, "IRSA or EKS Pod Identity")
    secret(iam := {**iam, "accessKeyId": "AKIA1\n", "secretAccessKey": "s3cret/stale"})
    assert_refused(proxy, "refused the login")
    secret({**iam, "secretAccessKey": secret_of("AKIA1") + "\r\n"})
    assert_signed_as_aws_does(secured_kafka, proxy, "AKIA1")


@pytest.mark.parametrize("kind", ["IRSA", "AGENT"])
def test_msk_iam_with_the_pods_role(secured_kafka, proxy_to, secret, tmp_path, kind):
    iam = {"mechanism": "AWS_MSK_IAM"}
    with AwsRoles(tmp_path) as aws:
        proxy = proxy_to("SASL", iam, env=aws.environment(kind))
        assert_signed_as_aws_does(secured_kafka, proxy, f"ASIA{kind}")

        aws.token_file.write_text("s3cret-from-the-kubelet")
        secret({**iam, "roleArn": f"{ROLE}-of-another"})
        assert_refused(proxy, "AccessDenied")
        secret({**iam, "roleArn": ROLE})
        assert_signed_as_aws_does(secured_kafka, proxy, "ASIAASSUMED")
    assert set(aws.sessions) == {"topicveil"}


def test_an_apps_own_iam_token_passes_through(secured_kafka, proxy_to, tmp_path):
    """AWS's own code, so this also holds the stand-ins for STS, the agent and MSK to it."""
    proxy, topic = proxy_to("SASL"), secured_kafka.create_topic()
    for kind in ("IRSA", "AGENT"):
        with AwsRoles(tmp_path) as aws, patch.dict(os.environ, aws.environment(kind)):
            token, _ = MSKAuthTokenProvider.generate_auth_token(REGION)
        message = f"n,,\x01auth=Bearer {token}\x01\x01".encode()
        with Connection(proxy.bootstrap) as raw:
            assert raw.ask(17, 1, string("OAUTHBEARER")).take("h") == 0
            assert raw.ask(36, 1, len(message).to_bytes(4) + message).take("h") == 0
            assert raw.produce(topic, batch([CARD])).error == 0
        assert key_of(secured_kafka.signed_urls()[-1]) == f"ASIA{kind}"
    assert all(b"tv1:" in it.value() for it in secured_kafka.consume(topic, 2))


@pytest.mark.parametrize("mechanism", ["GSSAPI", "AWS_MSK_IAM"])
def test_an_apps_own_login_for_a_host_name_is_refused_with_the_cure(proxy_to, mechanism):
    proxy = proxy_to("KERBEROS")
    with Connection(proxy.bootstrap) as raw:
        assert raw.ask(17, 1, string(mechanism)).take("h") == UNSUPPORTED_SASL_MECHANISM
    eventually(lambda: f"logs in with {mechanism}" in proxy.log(), "the warning", 10)
    assert "give the proxy credentials" in proxy.log()


def test_kerberos_tickets_are_shared_by_connections(secured_kafka, proxy_to):
    kdc, user = secured_kafka.kdc, unique("shop") + "/eu"
    assert_protected(secured_kafka, proxy_to("KERBEROS", kdc.login(user)))
    assert (kdc.issued("AS_REQ", user), kdc.issued("TGS_REQ", user)) == (1, 1)


def test_each_mistake_with_kerberos_is_named_and_mended_with_no_restart(
    secured_kafka, proxy_to, secret
):
    kdc, user = secured_kafka.kdc, unique("shop")
    login = kdc.login(user)
    closed = f"127.0.0.1:{free_port()}"
    proxy = proxy_to("KERBEROS", {**login, "kdc": closed})
    assert_refused(proxy, "cannot reach a KDC")
    secret({**login, "serviceName": "other"})
    assert_refused(proxy, f"does not know other/localhost@{REALM}")
    secret({**login, "keytab": kdc.export(user, "-e", "aes256-sha2").read_bytes()})
    assert_refused(proxy, "export one with aes256-cts-hmac-sha1-96")
    newest = kdc.export(user, "-e", "aes128-cts").read_bytes()
    secret(login)
    assert_refused(proxy, "is not the keytab's")
    secret({"mechanism": "gssapi\n", "shop.keytab": newest, "kdc": f"{closed},{kdc.address}\n"})
    assert_protected(secured_kafka, proxy)


def test_a_principal_of_a_trusted_realm_logs_in(secured_kafka, proxy_to):
    kdc = secured_kafka.kdc
    login = kdc.login(unique("staff"), "-requires_preauth", realm=STAFF_REALM)
    del login["kdc"]
    login["krb5.conf"] = f"{kdc.realms}[domain_realm]\nlocalhost = {REALM}\n"
    assert_protected(secured_kafka, proxy_to("KERBEROS", login))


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
