"""The lab's Kubernetes cluster, with Kafka and a schema registry behind Services."""

import contextlib
import ctypes
import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from .kafka import Kafka
from .process import Command, run
from .registry import Registry
from .settings import KEEP, ROOT, STATE

NODE_IP = "10.200.0.1"
BOOTSTRAP = "kafka.kafka.svc:9092"
REGISTRY_URL = "http://registry.kafka.svc:8081"

_SCRIPT = ROOT / "lab/cluster"
_INSIDE: Command = [_SCRIPT, "run"]
_CLONE_NEWNET = 0x40000000

Manifest = str | Path | Mapping[str, Any]


class Cluster:
    """`kafka` and `registry` are the test's own way to the servers, past any sidecar."""

    def __init__(self, brokers: int) -> None:
        self.kafka = _NodeKafka(STATE / "kafka", brokers, listeners={"PODS": "PLAINTEXT"})
        self.registry = Registry(STATE / "registry", port=8081, host="0.0.0.0", wrapper=_INSIDE)

    @classmethod
    @contextlib.contextmanager
    def running(cls, brokers: int = 1, keep: bool = KEEP) -> Iterator["Cluster"]:
        """Starts it, and moves this thread and all it starts into the cluster's network."""
        reuse = keep and run([*_INSIDE, "true"], check=False).returncode == 0
        try:
            if not reuse:
                run([_SCRIPT, "down"])
                run([_SCRIPT, "up"], timeout=900)
            with network_of(int((STATE / "pid").read_text())):
                cluster = cls(brokers)
                cluster.registry.start()
                cluster.kafka.start()
                cluster.publish_servers()
                try:
                    yield cluster
                finally:
                    if not keep:
                        cluster.kafka.stop()
                        cluster.registry.stop()
        finally:
            if not keep:
                run([_SCRIPT, "down"])

    def run(
        self, *command: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program on the node, with KUBECONFIG set."""
        return run([*_INSIDE, *command], stdin, check)

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        return self.run("kubectl", *arguments, stdin=stdin).stdout

    def get(self, *arguments: str) -> Any:
        """`kubectl get`, parsed."""
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, *manifests: Manifest, namespace: str | None = None) -> None:
        """Applies YAML text, files or objects. A refusal raises CommandError with the reason."""
        where = ["-n", namespace] if namespace else []
        self.kubectl("apply", *where, "-f", "-", stdin="\n---\n".join(map(_as_yaml, manifests)))

    def wait(self, namespace: str, condition: str, *resources: str, timeout: int = 300) -> None:
        """`kubectl wait` for a condition. A timeout carries the state of the namespace."""
        command = ["kubectl", "wait", "-n", namespace, f"--for=condition={condition}", *resources]
        done = self.run(*command, f"--timeout={timeout}s", check=False)
        if done.returncode != 0:
            raise TimeoutError(f"{done.stderr}\n{self.diagnose(namespace)}")

    def roll_out(self, namespace: str, workload: str) -> None:
        command = ["kubectl", "rollout", "status", "-n", namespace, workload, "--timeout=300s"]
        done = self.run(*command, check=False)
        if done.returncode != 0:
            raise TimeoutError(f"{done.stderr}\n{self.diagnose(namespace)}")

    def create_namespace(self, name: str, labels: Mapping[str, str] | None = None) -> str:
        metadata = {"name": name, "labels": dict(labels or {})}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.kubectl("wait", "-n", name, "--for=create", "serviceaccount/default", "--timeout=120s")
        return name

    def delete_namespace(self, name: str) -> None:
        self.kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")

    def load_image(self, archive: Path) -> None:
        run([_SCRIPT, "load", archive])

    def has_image(self, name: str) -> bool:
        return name in self.run("ctr", "-n", "k8s.io", "images", "list", "-q").stdout.split()

    def log_files(self, namespace: str = "*") -> list[Path]:
        """The log of every container that the node still remembers, as NAMESPACE_POD_UID/NAME/N."""
        return sorted((STATE / "log/pods").glob(f"{namespace}_*/*/*.log*"))

    def diagnose(self, namespace: str) -> str:
        report = self.kubectl("get", "pods,events", "-n", namespace)[-5000:]
        for path in self.log_files(namespace):
            with contextlib.suppress(FileNotFoundError):
                tail = path.read_text(errors="replace")[-1500:]
                report += f"\n== {path.parent.parent.name}/{path.parent.name}\n{tail}"
        return report

    def publish_servers(self) -> None:
        """Makes the Services; call it again after adding a broker."""
        ports = {broker: self.kafka.port("PODS", broker) for broker in self.kafka.ids}
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kafka"}},
            *_service("registry", 8081, [8081]),
            *_service("kafka", 9092, list(ports.values())),
            *(m for id_, port in ports.items() for m in _service(f"kafka-{id_}", 9092, [port])),
        )

    def publish_broker(self, name: str, port: int) -> str:
        """Another name and port for the first broker."""
        self.apply(*_service(name, port, [self.kafka.port("PODS", 1)]))
        return f"{name}.kafka.svc:{port}"


class _NodeKafka(Kafka):
    """Brokers on the node. Pods know broker N as kafka-N.kafka.svc:9092."""

    def port(self, listener: str, broker: int) -> int:
        return 8992 + 100 * broker if listener == "PODS" else super().port(listener, broker)

    def _endpoints(self, listener: str, broker: int) -> tuple[str, str]:
        if listener == "PODS":
            return f"{NODE_IP}:{self.port(listener, broker)}", f"kafka-{broker}.kafka.svc:9092"
        return super()._endpoints(listener, broker)

    def _wrap(self, command: Command) -> Command:
        return [*_INSIDE, *command]


def _service(name: str, port: int, node_ports: list[int]) -> Iterator[dict[str, Any]]:
    metadata = {"name": name, "namespace": "kafka"}
    spec = {"ports": [{"port": port}]}
    yield {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
    labels = {"kubernetes.io/service-name": name}
    for node_port in node_ports:
        yield {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {**metadata, "name": f"{name}-{node_port}", "labels": labels},
            "addressType": "IPv4",
            "ports": [{"name": "", "port": node_port}],
            "endpoints": [{"addresses": [NODE_IP]}],
        }


def _as_yaml(manifest: Manifest) -> str:
    if isinstance(manifest, Path):
        return manifest.read_text()
    return manifest if isinstance(manifest, str) else yaml.safe_dump(dict(manifest))


@contextlib.contextmanager
def network_of(pid: int) -> Iterator[None]:
    """Moves this thread, and the threads and programs it starts, into a process's network."""

    def enter(namespace: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{pid}/ns/net") as theirs:
        enter(theirs.fileno())
        try:
            yield
        finally:
            enter(ours.fileno())
