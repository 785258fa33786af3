"""The sidecar under the chart's memory limit, as the kernel enforces it."""

from pathlib import Path

import pytest

from harness import ClientPod, unique
from harness.admission import resource
from harness.loads import LARGE_CLIENT, LARGE_TOPIC, exchange_large_records, large_record
from harness.pods import INJECT

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture
def bootstrap(cluster, namespace, apply_for_cluster):
    grants = [{"serviceAccounts": [f"{namespace}/default"], "keys": ["default"]}]
    apply_for_cluster(resource("AccessPolicy", unique("large"), grants=grants))
    rule = resource("PiiRule", "r", rules=[{"field": "a", "action": "encrypt"}])
    cluster.apply(rule, namespace=namespace)
    cluster.wait(namespace, "Ready", "piirule/r")
    return cluster.get("service", "kafka", "-n", "kafka")["spec"]["clusterIP"] + ":9092"


def memory_limit(pid):
    groups = dict(it.split(":")[1:] for it in Path(f"/proc/{pid}/cgroup").read_text().split())
    if "memory" in groups:
        return int(
            Path(f"/sys/fs/cgroup/memory{groups['memory']}/memory.limit_in_bytes").read_text()
        )
    return int(Path(f"/sys/fs/cgroup{groups['']}/memory.max").read_text())


def test_it_outlives_8_producers_and_8_consumers_of_10_mb_records(cluster, namespace, bootstrap):
    pod = ClientPod(cluster, namespace).create()
    pid = pod.sidecar_pid()
    assert memory_limit(pid) == 256 << 20
    exchange_large_records(cluster.kafka, bootstrap, clients=8, records=1, network=pod.network)
    assert pod.sidecar_pid() == pid


def test_an_annotation_sets_the_largest_batch(cluster, namespace, bootstrap):
    pod = ClientPod(cluster, namespace).create({**INJECT, "topicveil.dev/max-batch-size": "1Mi"})
    topic = cluster.kafka.create_topic(config=LARGE_TOPIC)
    with pod.network():
        [report] = cluster.kafka.produce(topic, [large_record(2_000_000)], bootstrap, LARGE_CLIENT)
    assert report.error() and f"{topic}: the batch holds more than 1 MiB" in pod.logs("topicveil")
