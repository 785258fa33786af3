"""`make bench-subjects`: a key for each person, with sidecars, the operator and PostgreSQL."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka.schema_registry import Schema

from harness import ROOT, ClientPod, Cluster, Release, eventually, topicveil, unique
from harness.cluster import BOOTSTRAP, NODE_IP
from harness.control import resource
from harness.postgres import SubjectsPostgres

from .figures import Figure, ratios
from .stage import FIELDS, REPEATS, measure, mebibytes, process_seconds

SIZES = (100_000, 1_000_000)
FEW = 1000
RECORDS = 300_000
# A connection's batches wait for the store one after another.
CONNECTIONS = {
    "four connections": ("--connections=4", "--no-idempotence"),
    "one idempotent connection": (),
}
# Every other setting is PostgreSQL's default, so each commit is flushed to the disk.
DATABASE = {"shared_buffers": "512MB"}


class Side:
    """A pod whose clients go through its sidecar."""

    def __init__(self, cluster: Cluster, namespace: str, name: str) -> None:
        self._pod = ClientPod(cluster, namespace, name).create()
        self.pid = self._pod.sidecar_pid()
        services = cluster.get("services", "-n", "kafka")["items"]
        self._hosts = "".join(
            f"{it['spec']['clusterIP']} {it['metadata']['name']}.kafka.svc\n" for it in services
        )

    def run(self, way: str, topic: str, count: int, *options: str) -> tuple[float, float]:
        """The sidecar's nanoseconds of CPU for each record, and the records for each second."""
        before = process_seconds(self.pid)
        with tempfile.NamedTemporaryFile("w") as hosts, self._pod.network():
            hosts.write(self._hosts)
            hosts.flush()
            # The node cannot resolve Services.
            script = f'mount --bind {hosts.name} /etc/hosts && exec "$@"'
            wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
            seconds = measure(way, BOOTSTRAP, topic, count, *options, wrapper=wrapper)["seconds"]
        return (process_seconds(self.pid) - before) * 1e9 / count, count / seconds


class Shop:
    """Topics `people-*` are encrypted by person, and `ordinary-*` under the default key."""

    def __init__(self, cluster: Cluster, postgres: SubjectsPostgres) -> None:
        self.kafka, self.key = cluster.kafka, unique("people")
        self.database = postgres.create_database()
        metadata = {"name": self.key, "namespace": Release.namespace}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        namespace = cluster.create_namespace(unique("shop"))
        grants = [{"serviceAccounts": [f"{namespace}/*"], "keys": [self.key, "default"]}]
        store = {"postgres": {"credentialsSecret": self.key}}
        cluster.apply(
            {**secret, "stringData": postgres.credentials(self.database)},
            resource("EncryptionKey", self.key, subjects=store),
            resource("AccessPolicy", self.key, grants=grants),
        )
        for name, how in (("ordinary", {}), ("people", {"key": self.key, "subject": "id"})):
            rules = [{"field": it, "action": "encrypt", "encrypt": how} for it in FIELDS]
            manifest = resource("PiiRule", name, topics=[f"{name}-*"], rules=rules)
            cluster.apply(manifest, namespace=namespace)
        cluster.wait(namespace, "Ready", "piirule/ordinary", "piirule/people")
        self.writer, self.reader = (Side(cluster, namespace, it) for it in ("writer", "reader"))

    @contextlib.contextmanager
    def topic(self, prefix: str) -> Iterator[str]:
        name = self.kafka.create_topic(unique(prefix))
        yield name
        self.kafka.delete_topics(name)

    def round_trip(self, prefix: str, count: int, people: int) -> list[tuple[float, float]]:
        with self.topic(prefix) as topic:
            written = self.writer.run("produce", topic, count, f"--people={people}")
            return [written, self.reader.run("consume", topic, count)]

    def erase(self, people: range) -> list[float]:
        """Seconds for each, until both sidecars have confirmed."""
        seconds = []
        for person in people:
            started = time.monotonic()
            topicveil("subjects", "erase", "--key", self.key, str(person), "--yes")
            seconds.append(time.monotonic() - started)
        return seconds


def figures(cluster: Cluster, postgres: SubjectsPostgres) -> Iterator[Figure]:
    shop = Shop(cluster, postgres)
    for _ in range(2):
        shop.round_trip("ordinary", RECORDS, FEW)
    shop.round_trip("people", FEW, FEW)
    among_few, known = shop.erase(range(REPEATS)), FEW
    for size in SIZES:
        step, opened = (size - known) // REPEATS // len(CONNECTIONS), []
        made: dict[str, list[float]] = {it: [] for it in CONNECTIONS}
        for first, over in zip(range(known, size, step), itertools.cycle(CONNECTIONS)):
            with shop.topic("people") as topic:
                new = (f"--people={step}", f"--first-person={first}", *CONNECTIONS[over])
                made[over].append(shop.writer.run("produce", topic, step, *new)[1])
                opened.append(shop.reader.run("consume", topic, step)[1])
        known = size
        for over, rates in made.items():
            name = f"New people written, up to {size:,}, {over}"
            yield Figure(name, rates, "a second", at_least=20_000)
        yield Figure(f"New people read, up to {size:,}", opened, "a second")
        # Those who were erased get new secrets.
        shop.round_trip("people", RECORDS, size)
        trips = [
            [shop.round_trip(it, RECORDS, size) for it in ("people", "ordinary")]
            for _ in range(REPEATS)
        ]
        for at, (way, side) in enumerate((("produce", shop.writer), ("consume", shop.reader))):
            ours, theirs = ([trip[rule][at][0] for trip in trips] for rule in (0, 1))
            unit = f"× ordinary encryption's ({statistics.median(ours):.0f} ns)"
            yield Figure(f"CPU, {size:,} in hand, {way}", ratios(ours, theirs), unit, at_most=2)
            peak = [mebibytes(side.pid, "VmHWM")]
            yield Figure(f"Sidecar's peak, {size:,}, {way}", peak, "MiB", at_most=96)
        seconds = shop.erase(range(size - REPEATS, size))
        unit = f"× among {FEW:,} ({statistics.median(seconds):.2f} s)"
        yield Figure(f"Time to erase among {size:,}", ratios(seconds, among_few), unit, at_most=2)
    stored = postgres.sql("SELECT pg_total_relation_size('topicveil_secrets')", shop.database)
    yield Figure("Size of the store", [int(stored) / known], "bytes for each person")

    def is_rewrapped() -> bool:
        return bool(cluster.get("encryptionkey", shop.key)["status"]["subjects"].get("released"))

    started = time.monotonic()
    topicveil("keys", "rotate", shop.key)
    eventually(is_rewrapped, timeout=1200)
    yield Figure("Secrets rewrapped", [known / (time.monotonic() - started)], "a second")


def main() -> None:
    print("| Work | Median | Least–most | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Cluster.running() as cluster:
        Release(cluster).install()
        order = Schema((ROOT / "bench/order.avsc").read_text(), "AVRO")
        cluster.registry.client().register_schema("order", order)
        with SubjectsPostgres(Path(folder), NODE_IP, DATABASE) as postgres:
            for figure in figures(cluster, postgres):
                print(figure.row(), flush=True)


if __name__ == "__main__":
    main()
