"""Pods that produce and consume with kcat."""

import contextlib
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from .cluster import BOOTSTRAP, Cluster, network_of

TOOLS_IMAGE = "lab.local/tools:1"
INJECT = {"topicveil.dev/inject": "true"}


def client_pod_spec(script: str | None = None) -> dict[str, Any]:
    """A pod spec that Pod Security `restricted` admits. `app` runs a shell script, or idles."""
    container: dict[str, Any] = {
        "name": "app",
        "image": TOOLS_IMAGE,
        "imagePullPolicy": "Never",
        "securityContext": {
            "runAsUser": 1000,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if script:
        container["command"] = ["sh", "-c", script]
    return {"containers": [container], "terminationGracePeriodSeconds": 2}


class ClientPod:
    """A pod with busybox and kcat in its `app` container."""

    def __init__(self, cluster: Cluster, namespace: str, name: str = "client") -> None:
        self._cluster = cluster
        self.namespace = namespace
        self.name = name

    def create(
        self,
        annotations: Mapping[str, str] = INJECT,
        spec: Mapping[str, Any] | None = None,
        wait: bool = True,
    ) -> Self:
        """Asks for a sidecar unless given other annotations. `spec` overrides pod spec fields."""
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.name, "annotations": dict(annotations)},
            "spec": {**client_pod_spec(), **(spec or {})},
        }
        self._cluster.apply(pod, namespace=self.namespace)
        if wait:
            self._cluster.wait(self.namespace, "Ready", f"pod/{self.name}")
        return self

    def exec(
        self, *command: str, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        target = ["-n", self.namespace, self.name, "-c", "app"]
        return self._cluster.run(
            "kubectl", "exec", "-i", *target, "--", *command, stdin=stdin, check=check
        )

    def produce(
        self, topic: str, *lines: str, broker: str = BOOTSTRAP, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Sends each line as a record. A refusal is in `stderr` when `check` is off."""
        kcat = ["kcat", "-P", "-b", broker, "-t", topic, "-X", "message.timeout.ms=60000"]
        return self.exec(*kcat, stdin="\n".join(lines) + "\n", check=check)

    def consume(self, topic: str, broker: str = BOOTSTRAP) -> list[str]:
        """Every value in the topic."""
        kcat = ["timeout", "90", "kcat", "-C", "-b", broker, "-t", topic, "-e", "-q"]
        return self.exec(*kcat).stdout.splitlines()

    def logs(self, container: str = "app") -> str:
        return self._cluster.kubectl("logs", "-n", self.namespace, self.name, "-c", container)

    def network(self) -> contextlib.AbstractContextManager[None]:
        """Clients made inside this block are captured just as the pod's own are."""
        return network_of(self.pid())

    def pid(self) -> int:
        return self._pid(self._status()["containerStatuses"][0])

    def sidecar_pid(self) -> int:
        running = [c for c in self._status()["initContainerStatuses"] if "running" in c["state"]]
        assert running, "the sidecar is not running"
        return self._pid(running[0])

    def _status(self) -> Any:
        return self._cluster.get("pod", self.name, "-n", self.namespace)["status"]

    @staticmethod
    def _pid(container: Any) -> int:
        """The container's first process, as this machine numbers it."""
        container_id = container["containerID"].removeprefix("containerd://")
        below = f"topicveil-lab-*/kubepods/**/{container_id}/cgroup.procs"
        cgroups = Path("/sys/fs/cgroup")
        files = [*cgroups.glob(below), *cgroups.glob(f"pids/{below}")]
        pids = [int(pid) for file in files for pid in file.read_text().split()]
        assert pids, f"{container['name']} has no process"
        return min(pids)
