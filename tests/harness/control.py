"""The operator's replicas, and plain HTTPS clients for them and for the API server."""

import base64
import http.client
import json
import socket
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

from .cluster import NODE_IP, Cluster
from .process import eventually
from .release import NAMESPACE
from .settings import STATE

AUDIENCE = "topicveil.dev"
HOST = f"topicveil.{NAMESPACE}.svc"
SELECTOR = "app.kubernetes.io/name=topicveil,app.kubernetes.io/component=operator"


def resource(kind: str, name: str, **spec: Any) -> dict[str, Any]:
    """A manifest of one of our kinds."""
    identity = {"apiVersion": "topicveil.dev/v1alpha1", "kind": kind}
    return {**identity, "metadata": {"name": name}, "spec": spec}


def condition(found: Mapping[str, Any], kind: str = "Ready") -> tuple[str, str] | None:
    """The status and reason of a condition, if it describes the resource's latest version."""
    for it in found.get("status", {}).get("conditions", []):
        if it["type"] == kind and it["observedGeneration"] == found["metadata"]["generation"]:
            return it["status"], it["reason"]
    return None


def event(topic: str, **fields: Any) -> dict[str, Any]:
    """A violation as a sidecar sends it."""
    violation = {"record": None, "field": "ssn", "message": "Value is present", "in": "value"}
    fixed = {"partition": 0, "timestamp": "2026-01-01T00:00:00Z", "rule": "r[0]", "count": 1}
    kinds = {"action": "report", "direction": "produce"}
    return {"topic": topic, "violation": violation, **fixed, **kinds, **fields}


class Answer(NamedTuple):
    status: int
    text: str

    def json(self) -> Any:
        assert self.status < 300, self
        return json.loads(self.text)


def _ask(
    connection: http.client.HTTPConnection,
    method: str,
    path: str,
    body: object,
    headers: Mapping[str, str],
) -> Answer:
    connection.request(method, path, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    return Answer(response.status, response.read().decode())


class ApiServer:
    """For when kubectl would be too slow. It keeps one connection, so give each thread its own."""

    def __init__(self) -> None:
        context = ssl.create_default_context(cafile=STATE / "ca.crt")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(STATE / "node.crt", STATE / "node.key")
        self._connection = http.client.HTTPSConnection(NODE_IP, 6443, context=context, timeout=120)

    def request(self, method: str, path: str, body: object = None) -> Answer:
        kind = "merge-patch+json" if method == "PATCH" else "json"
        return _ask(self._connection, method, path, body, {"Content-Type": f"application/{kind}"})

    def token(self, namespace: str, account: str = "default", audience: str = AUDIENCE) -> str:
        """Creates the service account if need be."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self.request("POST", accounts, {"metadata": {"name": account}})
        answer = self.request(
            "POST", f"{accounts}/{account}/token", {"spec": {"audiences": [audience]}}
        )
        return str(answer.json()["status"]["token"])


class ControlClient:
    """What a sidecar can ask of one replica."""

    def __init__(self, address: str, authority: str, token: str | None) -> None:
        self._address = address
        self._context = ssl.create_default_context(cadata=authority)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._stream: http.client.HTTPResponse | None = None

    def _connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(HOST)
        plain = socket.create_connection((self._address, 8443), timeout=120)
        connection.sock = self._context.wrap_socket(plain, server_hostname=HOST)
        return connection

    def request(self, method: str, path: str, body: object = None) -> Answer:
        connection = self._connect()
        try:
            return _ask(connection, method, path, body, self._headers)
        finally:
            connection.close()

    def next_policy(self, connections: str = "default", changes: bool = False) -> Any:
        """The first call opens the stream, and the caller counts as a sidecar until `close`."""
        if self._stream is None:
            connection = self._connect()
            headers = {**self._headers, "Connection": "close"}
            headers |= {"topicveil-policy-changes": "1"} if changes else {}
            connection.request("GET", f"/v1/policy?connections={connections}", headers=headers)
            self._stream = connection.getresponse()
            assert self._stream.status == 200, self._stream.read()
        while (line := self._stream.readline()) == b"\n":
            pass
        return json.loads(line)

    def policy(self, connections: str = "default") -> Any:
        """The policy as of now."""
        self.close()
        try:
            return self.next_policy(connections)
        finally:
            self.close()

    def hold(self, policy: Mapping[str, Any], seen: tuple[int, ...] = ()) -> None:
        """Reports that this policy is in force."""
        held = [{**it, "spec": None, "seenRules": seen} for it in policy["ruleSets"]]
        answer = self.request("POST", "/v1/report", {"version": "test", "ruleSets": held})
        assert answer.status == 204, answer

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None


class Operator:
    """The release's operator Deployment."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def pods(self, count: int = 2) -> list[Any]:
        """Waits until there are exactly this many, all ready."""

        def settled() -> tuple[list[Any]]:
            pods = self._cluster.get("pods", "-n", NAMESPACE, "-l", SELECTOR)["items"]
            assert len(pods) == count
            for pod in pods:
                assert "deletionTimestamp" not in pod["metadata"]
                states = pod["status"].get("conditions", [])
                assert any(it["type"] == "Ready" and it["status"] == "True" for it in states)
            return (pods,)

        return eventually(settled, f"{count} ready operator pods", timeout=300, interval=1)[0]

    def authority(self) -> str:
        hook = self._cluster.get("mutatingwebhookconfiguration", "topicveil")["webhooks"][0]
        return base64.b64decode(hook["clientConfig"]["caBundle"]).decode()

    def client(self, token: str | None, replica: int = 0) -> ControlClient:
        return ControlClient(self.pods()[replica]["status"]["podIP"], self.authority(), token)

    def leader(self) -> str:
        lease = self._cluster.get("lease", "topicveil", "-n", NAMESPACE)
        return str(lease["spec"].get("holderIdentity", ""))

    def scale(self, replicas: int) -> None:
        self._cluster.kubectl(
            "scale", "deployment/topicveil", "-n", NAMESPACE, f"--replicas={replicas}"
        )
        self.pods(replicas)

    def total(self, metric: str) -> float:
        """The sum of every series that starts with this text, over both replicas."""
        total = 0.0
        for pod in self.pods():
            connection = http.client.HTTPConnection(pod["status"]["podIP"], 15093, timeout=60)
            lines = _ask(connection, "GET", "/metrics", None, {}).text.splitlines()
            connection.close()
            total += sum(float(it.split()[-1]) for it in lines if it.startswith(metric))
        return total
