"""The monitor reads and publishes with each kind of credentials, and follows their rotation."""

import json

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from clients.raw import Connection, batch, string
from harness import Pki, eventually, topicveil, unique
from harness.aws_roles import AwsRoles, key_of
from harness.process import run
from harness.secured import EXTENSIONS, PASSWORDS, unsigned_token, write_secret

from .test_monitor import BAD, Group


@pytest.fixture
def group(secured_kafka, tmp_path):
    with Group(secured_kafka, tmp_path) as group:
        yield group
    for monitor in group.monitors:
        assert "s3cret" not in monitor.log() and "PRIVATE KEY" not in monitor.log()


def start(group, listener, ca, secret, env=None):
    folder = write_secret(group.folder / "secret", secret)
    return group.start(
        "--tls-ca", ca, "--credentials", folder, bootstrap=group.kafka.address(listener), env=env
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


@pytest.mark.parametrize("kind", ["mTLS", "PLAIN", "SCRAM-SHA-256", "token", "extensions"])
def test_a_refused_monitor_starts_reading_once_its_secret_is_corrected(group, pki, tmp_path, kind):
    if kind == "mTLS":
        wrong, right = certificate(Pki(tmp_path / "other")), certificate(pki)
    elif kind == "token":
        wrong, right = ({"token": unsigned_token("alice", life)} for life in (-0.5, 600))
    elif kind == "extensions":
        wrong = {"token": unsigned_token("pooled", 600), "extensions": "logicalCluster=lkc-1"}
        right = {**wrong, "extensions": EXTENSIONS}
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


def test_msk_iam_with_the_pods_role_outlives_its_keys(group, pki):
    topic = group.topic()
    with AwsRoles(group.folder, lifetime=5) as aws:
        iam = {"mechanism": "AWS_MSK_IAM"}
        start(group, "SASL", pki.ca, iam, aws.environment("IRSA")).wait_until_ready()
        eventually(lambda: len(aws.sessions) >= 4, "the consumer and the publisher to renew")
        group.expect(group.kafka.produce(topic, [BAD]))
    assert key_of(group.kafka.signed_urls()[-1]) == "ASIAIRSA"


def test_a_relayed_login_is_renewed_and_serves_no_other_process(group, pki):
    kafka, topic, user = group.kafka, group.topic(), unique("monitor")
    monitor = start(group, "KERBEROS", pki.ca, kafka.kdc.login(user, "-maxlife", "4s"))
    monitor.wait_until_ready()
    tickets = kafka.kdc.issued("AS_REQ", user)

    sockets = run(["ss", "-Hltnp"]).stdout.splitlines()
    relays = {it.split()[3] for it in sockets if f"pid={monitor.pid}," in it}
    relays.remove(f"127.0.0.1:{monitor.port}")
    assert relays and all(it.startswith("127.0.0.1:") for it in relays)
    for relay in relays:
        with Connection(relay) as raw:
            raw.send_produce(topic, batch([BAD.encode()]))
            assert raw.is_closed()
        with Connection(relay) as raw:
            assert raw.ask(17, 1, string("PLAIN")).take("h") == 0
            guess = b"\0topicveil\0guess"
            raw.send(36, 1, len(guess).to_bytes(4) + guess)
            assert raw.is_closed()

    eventually(lambda: kafka.kdc.issued("AS_REQ", user) > tickets + 1, "new tickets")
    group.expect(kafka.produce(topic, [BAD]))
    assert not monitor.metric("kafka_errors_total")


def test_a_relayed_login_that_fails_says_why(group, pki, tmp_path):
    stale = group.kafka.kdc.login(user := unique("monitor"))
    group.kafka.kdc.export(user)
    untrusted = f"broker {group.kafka.address('KERBEROS')}: invalid peer certificate"
    for ca, cause in [(Pki(tmp_path / "other").ca, untrusted), (pki.ca, "is not the keytab's")]:
        monitor = start(group, "KERBEROS", ca, stale)
        eventually(lambda: cause in monitor.log(), cause, 30, 0.1)  # noqa: B023
        assert not monitor.is_ready()


def test_the_commands_log_in_with_kerberos(group, pki):
    kafka, topic = group.kafka, group.topic()
    kafka.produce(topic, [BAD])
    secret = write_secret(group.folder / "secret", kafka.kdc.login(unique("auditor")))
    where = "--bootstrap", kafka.address("KERBEROS"), "--tls-ca", pki.ca, "--credentials", secret
    options = "-f", group.rules, "--topic", topic, "-o", "json"
    (found,) = json.loads(topicveil("verify", *where, *options, exits=1).stdout)["topics"]
    # librdkafka found the record, and the sidecar's own client read the topic's retention.
    assert found["partitions"][0]["removal"]["by"] == "age"
