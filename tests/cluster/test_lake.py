"""The Jobs of examples/lake, on a folder of the node."""

import os
import time

import pytest

from harness import ROOT, ClientPod, eventually, unique
from harness.control import resource
from harness.settings import STATE

RECORD = '{"ip":"192.0.2.1"}'


@pytest.fixture
def lake():
    folder = STATE / unique("lake")
    folder.mkdir()
    folder.chmod(0o777)
    return folder


@pytest.fixture
def apply(cluster, release, namespace, lake):
    def apply(name):
        text = (ROOT / "examples/lake" / name).read_text().replace("topicveil:0.1.0", release.image)
        text = text.replace(
            "persistentVolumeClaim: {claimName: lake}", f"hostPath: {{path: {lake}}}"
        )
        cluster.apply(text, namespace=namespace)

    return apply


def test_a_job_reads_with_the_operators_keys_and_is_audited(
    cluster, release, namespace, lake, apply, apply_for_cluster
):
    grants = [
        {
            "serviceAccounts": [f"{namespace}/default"],
            "purposes": ["analytics"],
            "keys": ["default"],
        }
    ]
    apply_for_cluster(resource("AccessPolicy", namespace, topics=["visits"], grants=grants))
    cluster.apply(
        resource("PiiRule", "r", rules=[{"field": "ip", "action": "encrypt"}]), namespace=namespace
    )
    topic = cluster.kafka.create_topic()
    ClientPod(cluster, namespace).create().produce(topic, RECORD)
    (lake / "visits.jsonl").write_bytes(cluster.kafka.consume(topic)[0].value())
    assert "tv1:" in (lake / "visits.jsonl").read_text()

    apply("read.yaml")
    cluster.wait(namespace, "Complete", "job/read", timeout=90)

    assert cluster.kubectl("logs", "-n", namespace, "job/read", "-c", "cat") == RECORD + "\n"

    def reads():
        events = cluster.kafka.events(release.audit_topic)
        ours = [
            it
            for it in events
            if it["audit"] == "usage" and it["workload"]["namespace"] == namespace
        ]
        return [
            (it["purpose"], it["records"]["decrypted"]) for it in ours if it["topic"] == "visits"
        ]

    assert eventually(reads) == [("analytics", 1)]


def test_the_cronjob_purges_by_age(cluster, namespace, lake, apply):
    for days in (1, 31, 401):
        (lake / f"{days}.jsonl").write_text(RECORD)
        os.utime(lake / f"{days}.jsonl", (time.time() - days * 86_400,) * 2)

    apply("purge.yaml")
    cluster.kubectl("create", "job", "now", "--from=cronjob/purge", "-n", namespace)
    cluster.wait(namespace, "Complete", "job/now", timeout=90)

    assert {it.name: it.read_text() for it in lake.iterdir()} == {
        "1.jsonl": RECORD,
        "31.jsonl": '{"ip":""}\n',
    }
