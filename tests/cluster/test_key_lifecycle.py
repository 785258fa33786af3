"""Keys in Vault and AWS KMS, rotated and destroyed, with two operator replicas."""

import contextlib
import itertools
import json
import os
import signal
import threading
import time

import pytest
from confluent_kafka import Producer

from harness import eventually, topicveil
from harness.cluster import NODE_IP
from harness.kms import AWS_LOGIN, Moto, Vault
from harness.settings import STATE

from .key_scene import Scene, card, restart


@pytest.fixture
def scene(cluster, release, namespace, apply_for_cluster):
    return Scene(cluster, release, namespace, apply_for_cluster)


def allow(vault, *actions):
    paths = (f'path "transit/{it}/kafka" {{ capabilities = ["update"] }}' for it in actions)
    vault.write("sys/policies/acl/topicveil", policy="\n".join(paths))


@pytest.fixture(scope="module")
def vault(cluster, release, tmp_path_factory):
    with Vault.running(tmp_path_factory.mktemp("vault"), NODE_IP) as vault:
        account = ["topicveil", "-n", release.namespace]
        vault.write("sys/auth/kubernetes", type="kubernetes")
        vault.write(
            "auth/kubernetes/config",
            kubernetes_host=f"https://{NODE_IP}:6443",
            kubernetes_ca_cert=(STATE / "ca.crt").read_text(),
            token_reviewer_jwt=cluster.kubectl("create", "token", *account).strip(),
        )
        allow(vault, "encrypt", "decrypt")
        vault.write(
            "auth/kubernetes/role/topicveil",
            bound_service_account_names="topicveil",
            bound_service_account_namespaces=release.namespace,
            audience="vault",
            token_policies="topicveil",
            token_ttl="20s",
        )
        yield vault


def test_a_key_moves_into_vault_follows_it_and_an_outage_holds_only_those_without_it(
    scene, vault, cluster, release, operator, tmp_path
):
    first = scene.start()
    first.produce(scene.topic, card(1))
    assert scene.forms() == ["plain"]

    scene.declare(vault={"address": vault.url, "transitKey": "kafka"})
    eventually(lambda: scene.forms() == ["wrapped"] * 2, "the key to be rotated and rewrapped")
    was_in_clear, current = scene.status()["generations"]
    assert scene.status()["currentGeneration"] == current

    def versions():
        return [it.split(":")[1] for it in scene.ciphertexts()]

    # The earlier version still opens, so this is no rescue.
    vault.rotate("kafka")
    eventually(lambda: versions() == ["v2", "v2"], "the rotation to be followed unasked")
    vault.rotate("kafka")
    topicveil("keys", "rewrap", scene.key)
    assert versions() == ["v3", "v3"]
    topicveil("keys", "export", "--plaintext", tmp_path / "backup")
    cluster.wait(scene.namespace, "Exported", f"encryptionkey/{scene.key}")

    # Only the replicas' memory has the generations now. Nobody asks, and they are stored again.
    # A check between the rotation and the trimming must not follow, or none would need rescue.
    allow(vault, "decrypt")
    vault.trim("kafka", vault.rotate("kafka"))
    allow(vault, "encrypt", "decrypt")
    eventually(lambda: versions() == ["v4", "v4"], "the generations to be rescued")
    eventually(lambda: scene.condition("Exported") == ("False", "NotExported"))
    assert scene.status()["generations"] == [was_in_clear, current]

    def logins_are_renewed():
        logins = vault.tokens("auth/kubernetes/login")
        return len(logins) == 2 and all("last_renewal" in it for it in logins)

    eventually(logins_are_renewed, "one renewed login for each replica", timeout=30)

    os.kill(vault.pid, signal.SIGSTOP)
    try:
        restart(cluster, release, operator)
        first.produce(scene.topic, card(2))
        assert first.consume(scene.topic) == [card(1), card(2)]
        late = scene.pod()
        waiting = threading.Thread(target=late.produce, args=(scene.topic, card(3)))
        waiting.start()
        eventually(lambda: scene.condition() == ("False", "KmsUnavailable"))
        assert len(scene.written_with()) == 2
    finally:
        os.kill(vault.pid, signal.SIGCONT)
    waiting.join()
    assert late.consume(scene.topic) == [card(1), card(2), card(3)]
    for kind in ("key-rewrapped", "key-rescued"):
        assert set(scene.audited(kind)) == {was_in_clear, current}


def test_aws_kms_is_called_for_generations_and_not_for_pods_or_records(scene, tmp_path):
    with Moto.running(tmp_path, NODE_IP) as moto:
        began = time.monotonic()
        pods = [
            scene.start(awsKms=moto.new_key() | {"credentialsSecret": scene.secret(**AWS_LOGIN)})
        ]
        pods += [scene.pod() for _ in range(3)]
        for pod in pods:
            pod.produce(scene.topic, *map(card, range(100)))
        assert all(pod.consume(scene.topic) == 4 * [*map(card, range(100))] for pod in pods)
        # Making the KMS key; wrapping and checking; and opening, once for each replica.
        # Each replica then makes two calls for each check, which the lab has every five seconds.
        calls, checks = moto.log().count("POST /"), (time.monotonic() - began) // 5
        assert scene.forms() == ["wrapped"] and 5 <= calls <= 5 + 4 * checks


@contextlib.contextmanager
def traffic(cluster, pod, topic):
    """Sends until the block ends, and gives the error or None of each send."""
    address = cluster.get("service", "kafka", "-n", "kafka")["spec"]["clusterIP"] + ":9092"
    outcomes, stop = [], threading.Event()
    with pod.network():
        producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})

    def send():
        for number in itertools.takewhile(lambda _: not stop.wait(0.01), itertools.count()):
            producer.produce(
                topic, card(number), on_delivery=lambda error, _: outcomes.append(error)
            )
            producer.poll(0)
        outcomes.extend(["unsent"] * producer.flush(120))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield outcomes
    finally:
        stop.set()
        sender.join()


def test_rotation_under_traffic_and_a_dying_leader_loses_nothing(
    scene, vault, cluster, release, operator
):
    wrapped = {
        "address": vault.url,
        "transitKey": "kafka",
        "credentialsSecret": scene.secret(token=vault.token),
    }
    pod = scene.start(vault=wrapped)
    with traffic(cluster, pod, scene.topic) as outcomes:
        eventually(lambda: outcomes, "the first send")
        topicveil("keys", "rotate", scene.key)
        assert len(scene.status()["generations"]) == 2
        scene.declare(vault=wrapped, rotateEvery="1s")
        eventually(lambda: len(scene.status()["generations"]) > 4, "rotations")
        assert scene.condition("WithinLimits") == ("False", "RotatesTooOften")
        cluster.kubectl(
            "delete",
            "pod",
            operator.leader(),
            "-n",
            release.namespace,
            "--grace-period=0",
            "--force",
        )
        before = len(scene.status()["generations"])
        eventually(lambda: len(scene.status()["generations"]) > before + 1, "the next leader")
    operator.pods()
    scene.declare(vault=wrapped)

    assert set(outcomes) == {None} and len(set(scene.written_with())) > 3
    assert scene.pod().consume(scene.topic) == [card(number) for number in range(len(outcomes))]


def test_what_is_destroyed_stays_closed_and_readers_carry_on(scene, cluster, release, tmp_path):
    pod = scene.start()

    def write_and_rotate(number):
        generation = scene.status()["currentGeneration"]
        cluster.wait(scene.namespace, "Propagated", "piirule/r")
        scene.pod().produce(scene.topic, card(number))
        topicveil("keys", "rotate", scene.key)
        return generation

    def readable():
        return [not value.count("tv1:") for value in pod.consume(scene.topic)]

    first, second = write_and_rotate(1), write_and_rotate(2)
    scene.pod().produce(scene.topic, card(3))
    assert readable() == [True, True, True]
    assert scene.condition("Exported") == ("False", "NotExported")
    topicveil("keys", "export", "--plaintext", tmp_path / "backup")
    cluster.wait(scene.namespace, "Exported", f"encryptionkey/{scene.key}")

    assert b"--yes" in topicveil("keys", "destroy", scene.key, first, exits=2).stderr
    current = scene.status()["currentGeneration"]
    assert b"rotate" in topicveil("keys", "destroy", scene.key, current, "--yes", exits=2).stderr
    topicveil("keys", "destroy", scene.key, first, "--yes")
    eventually(lambda: readable() == [False, True, True])

    scene.declare(destroyAfter="1s")
    eventually(lambda: scene.forms() == ["destroyed", "destroyed", "plain"])
    assert b"imported 0" in topicveil("keys", "import", tmp_path / "backup").stdout
    eventually(lambda: readable() == [False, False, True])

    def destructions():
        events = cluster.kafka.events(release.audit_topic)
        ours = [
            it for it in events if it.get("key") == scene.key and it["audit"] == "key-destroyed"
        ]
        return {it["generation"]: it["by"] for it in ours}

    user = json.loads(cluster.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]
    eventually(
        lambda: destructions() == {first: user["username"], second: "destroyAfter"}, timeout=30
    )
