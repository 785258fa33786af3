"""Numbered streams through injected sidecars while everything around them fails.

`make test` runs the short form. `make chaos` sets CHAOS=full.
"""

import contextlib
import os
from itertools import pairwise

import pytest

from demo.narrator import Narrator
from harness import ClientPod, Cluster, Release, eventually

from .faults import TOPICS, Faults, rule
from .streams import PARTITIONS, AvroStream, Place, Reader, SplitStream, VerifiableStream

FULL = os.environ.get("CHAOS") == "full"
RECORDS, RATE, ROUNDS = (1_000_000, 3000, 3) if FULL else (20_000, 400, 1)
ACCESS = """
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: second}
spec: {}
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: chaos}
spec:
  topics: ["chaos.*"]
  grants: [{serviceAccounts: [chaos/reader], keys: [default, second]}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: reader}
"""


@pytest.fixture
def cluster():
    with Cluster.running(brokers=3, keep=False) as cluster:
        Release(cluster).install()
        yield cluster
        if not FULL:
            print(cluster.diagnose("chaos"))


def assert_intact(stream, reader):
    acknowledged, errors = stream.outcome()
    assert errors[:3] == []
    eventually(lambda: sum(reader.counts(stream.topic)) >= len(acknowledged), "the reader", 300)
    read = []
    for partition in range(PARTITIONS):
        records = reader.records[stream.topic, partition]
        places = [Place(partition, offset, stream.number_of(value)) for offset, value in records]
        assert [(a, b) for a, b in pairwise(places) if a.number >= b.number][:3] == []
        read += places
    exactly_once = sorted(place.number for place in read) == list(range(len(acknowledged)))
    assert exactly_once, f"{len(acknowledged)} acknowledged, {len(read)} read"
    # The answer to a retry of a batch that was already written may carry no offset.
    located = {place for place in acknowledged if place.offset is not None and place.offset >= 0}
    assert sorted(located - set(read))[:3] == []
    return len(read)


def assert_never_stored_in_clear(stream, kafka, count):
    def in_segments(topic):
        return any(stream.marker in path.read_bytes() for path in kafka.segments(topic))

    control = kafka.create_topic()
    kafka.produce(control, [stream.marker])
    assert in_segments(control), "the search is blind"
    assert kafka.segments(stream.topic) and not in_segments(stream.topic)
    # A compressed batch would hide its content from the search of the segments.
    stored = kafka.consume(stream.topic, timeout=600)
    assert len(stored) == count
    assert not any(stream.marker in record.value() for record in stored)


@pytest.mark.timeout(3600 if FULL else 1200)
def test_no_acknowledged_record_is_lost_repeated_reordered_or_left_in_clear(cluster, tmp_path):
    tell = Narrator()
    namespace = cluster.create_namespace("chaos")
    cluster.apply(ACCESS, rule("default"), namespace=namespace)
    for topic in TOPICS:
        config = SplitStream.config if topic == SplitStream.topic else {}
        cluster.kafka.create_topic(topic, PARTITIONS, 3, {"min.insync.replicas": "2", **config})
    writer_pod = ClientPod(cluster, namespace, "writer").create()
    reader_pod = ClientPod(cluster, namespace, "reader")
    reader_pod.create(spec={"serviceAccountName": "reader"})
    bootstrap = cluster.get("service", "kafka", "-n", "kafka")["spec"]["clusterIP"] + ":9092"
    numbers = VerifiableStream(tmp_path, RATE)
    payments = AvroStream(cluster.registry, schemas=1 + 2 * ROUNDS)
    streams = numbers, payments, SplitStream()

    with reader_pod.network():
        reader = Reader(bootstrap, TOPICS)
    with contextlib.closing(reader):
        with contextlib.ExitStack() as sending:
            for stream in streams:
                with writer_pod.network():
                    stream.start(bootstrap)
                sending.callback(stream.finish)
            faults = Faults(cluster, [writer_pod, reader_pod], payments, reader, tmp_path)
            faults.wait_for_flow()
            for fault in faults.all() * ROUNDS:
                so_far = sum(reader.counts(numbers.topic))
                tell.chapter(f"{fault.__name__.replace('_', ' ')}, at record {so_far:,}")
                fault()
                faults.wait_for_flow()
            tell.chapter(f"sending on to record {RECORDS:,}")
            while sum(reader.counts(numbers.topic)) < RECORDS:
                faults.wait_for_flow()

        for stream in streams:
            count = assert_intact(stream, reader)
            assert_never_stored_in_clear(stream, cluster.kafka, count)
            tell.say(f"{stream.topic}: {count:,} records once each, in order, none in clear")
        assert reader.errors == []
