"""Asking the API server what it would admit, and a second webhook to share pods with."""

import base64
import contextlib
import json
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .cluster import NODE_IP, Cluster
from .pki import Pki
from .pods import INJECT, client_pod_spec

ENFORCE = {"topicveil.dev/enforce": "true"}
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def container(name: str = "app", script: str | None = None, **fields: Any) -> dict[str, Any]:
    return {**client_pod_spec(script)["containers"][0], "name": name, **fields}


def pod(annotations: Mapping[str, str] = INJECT, **spec: Any) -> dict[str, Any]:
    metadata = {"name": "client", "annotations": dict(annotations)}
    spec = {**client_pod_spec(), **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def workload(kind: str, annotations: Mapping[str, str] = INJECT, **pod_spec: Any) -> dict[str, Any]:
    """The annotations go on the workload itself, which is named after its kind."""
    labels = {"app": kind.lower()}
    template: Any = {"metadata": {"labels": labels}, "spec": {**client_pod_spec(), **pod_spec}}
    spec: dict[str, Any] = {"selector": {"matchLabels": labels}, "template": template}
    if kind.endswith("Job"):
        template["spec"]["restartPolicy"] = "Never"
        spec = {"template": template}
    if kind == "CronJob":
        spec = {"schedule": "@yearly", "jobTemplate": {"spec": spec}}
    metadata = {"name": kind.lower(), "annotations": dict(annotations)}
    version = "batch/v1" if kind.endswith("Job") else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def resource(kind: str, name: str, **spec: Any) -> dict[str, Any]:
    version = "topicveil.dev/v1alpha1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def init_names(admitted: Mapping[str, Any]) -> list[str]:
    return [each["name"] for each in admitted["spec"].get("initContainers", [])]


class DryRun:
    """Server-side dry runs of `kubectl apply` in one namespace."""

    def __init__(self, cluster: Cluster, namespace: str, *flags: str) -> None:
        self._cluster = cluster
        self._command = ["kubectl", "apply", "-n", namespace, "--dry-run=server", *flags]

    def attempt(self, manifest: Mapping[str, Any]) -> subprocess.CompletedProcess[str]:
        stdin = json.dumps(manifest)
        return self._cluster.run(*self._command, "-ojson", "-f", "-", stdin=stdin, check=False)

    def admitted(self, manifest: Mapping[str, Any]) -> Any:
        done = self.attempt(manifest)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, manifest: Mapping[str, Any]) -> str:
        done = self.attempt(manifest)
        assert done.returncode != 0, "it was admitted"
        return done.stderr


def prepending_webhook(
    cluster: Cluster, pki: Pki, namespace: str, init_container: Mapping[str, Any]
) -> contextlib.AbstractContextManager[None]:
    """Puts a container first in the namespace's pods, and has that container's name."""

    def prepend(spec: dict[str, Any]) -> None:
        spec["initContainers"] = [init_container, *spec.get("initContainers", [])]

    return mutating_webhook(cluster, pki, namespace, init_container["name"], prepend)


@contextlib.contextmanager
def mutating_webhook(
    cluster: Cluster, pki: Pki, namespace: str, name: str, change: Callable[[dict[str, Any]], None]
) -> Iterator[None]:
    """Changes the spec of the namespace's pods. Webhooks run in the order of their names."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            spec = request["object"]["spec"]
            change(spec)
            patch = json.dumps([{"op": "replace", "path": "/spec", "value": spec}])
            review["response"] = {
                "uid": request["uid"],
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": base64.b64encode(patch.encode()).decode(),
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki.issue(name, f"IP:{NODE_IP}").both)
    with ThreadingHTTPServer((NODE_IP, 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        webhook = {
            "name": f"{name}.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{**pods, "operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://{NODE_IP}:{server.server_port}",
                "caBundle": base64.b64encode(pki.ca.read_bytes()).decode(),
            },
        }
        kind = "MutatingWebhookConfiguration"
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        try:
            cluster.apply({**header, "metadata": {"name": name}, "webhooks": [webhook]})
            yield
        finally:
            cluster.kubectl("delete", kind, name, "--ignore-not-found")
            server.shutdown()
