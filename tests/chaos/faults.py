"""Things that go wrong. Each fault checks that it really happened, and then mends it."""

import json
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from confluent_kafka import ElectionType, KafkaException

from harness import ClientPod, Cluster, Release, eventually
from harness.process import run
from harness.settings import JAVA, classpath

from .streams import PARTITIONS, AvroStream, Reader, SplitStream, VerifiableStream

TOPICS = [VerifiableStream.topic, AvroStream.topic, SplitStream.topic]
OUTAGE_SECONDS = 5


def rule(key: str) -> dict[str, Any]:
    """Every stream, encrypted under this key."""
    action = {"action": "encrypt", "encrypt": {"key": key}}
    specs = {
        VerifiableStream.topic: {"in": "payload", **action},
        SplitStream.topic: {"in": "payload", **action},
        AvroStream.topic: {"record": "Payment", "field": "card", **action},
    }
    items = [
        {
            "apiVersion": "topicveil.dev/v1alpha1",
            "kind": "PiiRule",
            "metadata": {"name": topic.replace(".", "-")},
            "spec": {"topics": [topic], "rules": [spec]},
        }
        for topic, spec in specs.items()
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


class Faults:
    def __init__(
        self, cluster: Cluster, pods: list[ClientPod], avro: AvroStream, reader: Reader, work: Path
    ) -> None:
        self._cluster = cluster
        self._kafka = cluster.kafka
        self._pods = pods
        self._avro = avro
        self._reader = reader
        self._work = work
        self._key = "default"
        self._moves = 0

    def all(self) -> list[Callable[[], None]]:
        return [
            self.kill_a_leader,
            self.kill_the_sidecars,
            self.stop_the_registry,
            self.edit_the_rules,
            self.add_a_broker_and_move_leaders,
            self.stop_the_operator,
        ]

    def wait_for_flow(self, *topics: str) -> None:
        """Until new records have been read from every partition."""
        before = {topic: self._reader.counts(topic) for topic in topics or TOPICS}

        def flowing() -> bool:
            now = {topic: self._reader.counts(topic) for topic in before}
            grown = all(a < b for t in now for a, b in zip(before[t], now[t], strict=True))
            assert grown, f"from {before} to {now}; the reader's errors: {self._reader.errors[:3]}"
            return True

        # Twice, since the first records may have been on their way before the fault.
        for _ in range(2):
            eventually(flowing, "records to flow", timeout=240)
            before = {topic: self._reader.counts(topic) for topic in before}

    def kill_a_leader(self) -> None:
        broker = self._kafka.leaders(VerifiableStream.topic)[0]
        self._kafka.kill(broker)
        eventually(lambda: all(broker not in self._kafka.leaders(t) for t in TOPICS), "elections")
        self.wait_for_flow()
        self._kafka.start(broker)
        self._wait_for_replicas()

    def kill_the_sidecars(self) -> None:
        killed = {pod: pod.sidecar_pid() for pod in self._pods}
        for pid in killed.values():
            os.kill(pid, signal.SIGKILL)
        eventually(
            lambda: all(pod.sidecar_pid() != pid for pod, pid in killed.items()), "new sidecars"
        )

    def stop_the_registry(self) -> None:
        self._cluster.registry.stop()
        self._stall_on_a_new_schema()
        self._cluster.registry.start()

    def edit_the_rules(self) -> None:
        self._key = "second" if self._key == "default" else "default"
        self._cluster.apply(rule(self._key), namespace=self._pods[0].namespace)

    def add_a_broker_and_move_leaders(self) -> None:
        if len(self._kafka.ids) == 3:
            self._kafka.add_broker()
            self._cluster.publish_servers()
        self._moves += 1
        ring = self._kafka.ids * 3
        replicas = [ring[(self._moves + p) % 4 :][:3] for p in range(PARTITIONS)]
        moves = [
            {"topic": topic, "partition": partition, "replicas": brokers}
            for topic in TOPICS
            for partition, brokers in enumerate(replicas)
        ]
        plan = self._work / "moves.json"
        plan.write_text(json.dumps({"version": 1, "partitions": moves}))
        tool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
        options = ["--bootstrap-server", self._kafka.bootstrap_all, "--execute"]
        run([*JAVA, "-cp", classpath("kafka"), tool, *options, "--reassignment-json-file", plan])

        def moved() -> bool:
            try:
                self._kafka.admin.elect_leaders(ElectionType.PREFERRED, None).result()
            except KafkaException:
                return False
            return all(self._kafka.leaders(t) == [r[0] for r in replicas] for t in TOPICS)

        eventually(moved, "leaders to move", timeout=240, interval=1)
        self._wait_for_replicas()

    def stop_the_operator(self) -> None:
        operator = ["-n", Release.namespace, "deployment/topicveil"]
        replicas = self._cluster.get(*operator)["spec"]["replicas"]
        self._cluster.kubectl("scale", *operator, "--replicas=0")
        eventually(lambda: not self._cluster.get("pods", *operator[:2])["items"], "no operator")
        self.wait_for_flow()
        self._stall_on_a_new_schema()
        self._cluster.kubectl("scale", *operator, f"--replicas={replicas}")

    def _stall_on_a_new_schema(self) -> None:
        """What cannot be inspected must wait, and must not hold up what can."""
        self._avro.use_a_new_schema()
        time.sleep(OUTAGE_SECONDS)
        self.wait_for_flow(VerifiableStream.topic)
        stored = len(self._kafka.consume(AvroStream.topic))
        self.wait_for_flow(VerifiableStream.topic)
        assert len(self._kafka.consume(AvroStream.topic)) == stored, "passed with no schema"

    def _wait_for_replicas(self) -> None:
        def in_sync() -> bool:
            topics = self._kafka.metadata().topics
            partitions = [p for topic in TOPICS for p in topics[topic].partitions.values()]
            return all(len(p.isrs) == len(p.replicas) == 3 for p in partitions)

        eventually(in_sync, "replicas to catch up", timeout=240)
