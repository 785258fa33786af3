"""The monitor reads and publishes with each kind of credentials, and follows their rotation."""

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from harness import Pki, eventually, unique
from harness.secured import PASSWORDS, unsigned_token, write_secret

from .test_monitor import BAD, Group


@pytest.fixture
def group(secured_kafka, tmp_path):
    with Group(secured_kafka, tmp_path) as group:
        yield group
    for monitor in group.monitors:
        assert "s3cret" not in monitor.log() and "PRIVATE KEY" not in monitor.log()


def start(group, listener, ca, secret):
    folder = write_secret(group.folder / "secret", secret)
    return group.start(
        "--tls-ca", ca, "--credentials", folder, bootstrap=group.kafka.address(listener)
    )


def login(mechanism, password=PASSWORDS["alice"], user="alice"):
    return {"mechanism": mechanism, "username": user, "password": password}


def certificate(pki):
    identity = pki.issue(unique("monitor"))
    return {"tls.crt": identity.cert.read_text(), "tls.key": identity.key.read_text()}


def test_a_broker_is_read_only_if_its_certificate_is_trusted(group, pki, tmp_path):
    sent = group.kafka.produce(group.topic(), [BAD])
    wary = start(group, "TLS", Pki(tmp_path / "other").ca, {})
    eventually(lambda: "certificate verify failed" in wary.log(), "the refusal")
    assert not wary.is_ready() and not group.events()

    start(group, "TLS", pki.ca, {})
    group.expect(sent)


@pytest.mark.parametrize("kind", ["mTLS", "PLAIN", "SCRAM-SHA-256", "token"])
def test_a_refused_monitor_starts_reading_once_its_secret_is_corrected(group, pki, tmp_path, kind):
    if kind == "mTLS":
        wrong, right = certificate(Pki(tmp_path / "other")), certificate(pki)
    elif kind == "token":
        wrong, right = ({"token": unsigned_token("alice", life)} for life in (-0.5, 600))
    else:
        wrong, right = login(kind, "wrong-s3cret"), login(kind)
    sent = group.kafka.produce(group.topic(), [BAD])
    monitor = start(group, "MUTUAL" if kind == "mTLS" else "SASL", pki.ca, wrong)
    eventually(lambda: monitor.metric("kafka_errors_total"), "the refusal")
    assert not monitor.is_ready() and not group.events()

    write_secret(group.folder / "secret", right)
    group.expect(sent)
    monitor.wait_until_ready()


def test_a_password_is_rotated_while_it_reads_and_a_broken_secret_changes_nothing(group, pki):
    kafka, topic, user = group.kafka, group.topic(), unique("user")

    def set_password(password):
        info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion(user, info, password.encode())
        kafka.admin.alter_user_scram_credentials([change])[user].result()
        return login("SCRAM-SHA-512", password, user)

    monitor = start(group, "SASL", pki.ca, set_password("first-s3cret"))
    monitor.wait_until_ready()
    write_secret(group.folder / "secret", {"username": user})
    eventually(lambda: "last valid credentials stay in use" in monitor.log(), "the warning")
    before = kafka.produce(topic, [BAD])
    group.expect(before)

    errors = monitor.metric("kafka_errors_total")
    rotated = set_password("second-s3cret")
    eventually(lambda: monitor.metric("kafka_errors_total") > errors, "the old login to fail")
    during = kafka.produce(topic, [BAD])
    write_secret(group.folder / "secret", rotated)
    group.expect(before, during)


def test_oauth_tokens_are_renewed_before_they_expire(group, pki, token_endpoint):
    client = {"clientId": "alice", "clientSecret": PASSWORDS["alice"]}
    topic = group.topic()
    monitor = start(group, "SASL", pki.ca, {"tokenEndpoint": token_endpoint.url, **client})
    monitor.wait_until_ready()
    # The consumer and the publisher each hold a token of their own.
    eventually(lambda: token_endpoint.issued >= 4, "both to renew")
    group.expect(group.kafka.produce(topic, [BAD]))
