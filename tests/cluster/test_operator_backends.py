"""The operator's own connections: secured brokers and registries, and traces through it."""

import http.server
import json
import threading

import pytest
from confluent_kafka.schema_registry import Schema

from harness import ClientPod, Kafka, Pki, Registry, eventually, unique
from harness.cluster import BOOTSTRAP, NODE_IP
from harness.control import event, resource
from harness.pods import INJECT

NAME_FIELD = {"name": "name", "type": "string"}
SCHEMA = json.dumps({"type": "record", "name": "Person", "fields": [NAME_FIELD]})


class NodePki(Pki):
    def issue(self, name, hosts=f"IP:{NODE_IP},IP:127.0.0.1"):
        return super().issue(name, hosts)


class ReachableKafka(Kafka):
    """Pods can reach its SECURE listener."""

    def address(self, listener="PLAINTEXT", broker=1):
        address = super().address(listener, broker)
        return address.replace("127.0.0.1", NODE_IP) if listener == "SECURE" else address


@pytest.fixture
def set_secret(cluster, release):
    """Creates or replaces a Secret in the operator's namespace, and returns its name."""

    def apply(name, **data):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
        cluster.apply({**secret, "stringData": data}, namespace=release.namespace)
        return name

    return apply


def test_events_reach_a_tls_and_scram_broker_with_a_login_that_rotates(
    cluster, operator, api, namespace, apply_for_cluster, set_secret, tmp_path
):
    pki, name = NodePki(tmp_path / "pki"), unique("secure")
    users = {"alice": unique("first"), "bob": unique("second")}
    tls = {"ssl.keystore.type": "PEM", "ssl.keystore.location": pki.issue("broker").both}
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    tls["listener.name.secure.scram-sha-512.sasl.jaas.config"] = scram
    tls["sasl.enabled.mechanisms"] = "SCRAM-SHA-512"
    client = operator.client(api.token(namespace))
    restarts = [pod["status"]["containerStatuses"][0]["containerID"] for pod in operator.pods()]

    def publish_as(user, password):
        set_secret(name, mechanism="SCRAM-SHA-512", username=user, password=password)
        return lambda: client.request("POST", f"/v1/connections/{name}/events", [event(user)])

    with ReachableKafka(tmp_path, 1, {"SECURE": "SASL_SSL"}, tls, users) as kafka:
        topic = kafka.create_topic()
        spec = {"bootstrap": [kafka.address("SECURE")], "violationsTopic": topic}
        authority = {"caSecret": set_secret(f"{name}-ca", **{"ca.crt": pki.ca.read_text()})}
        apply_for_cluster(
            resource("KafkaConnection", name, **spec, tls=authority, credentialsSecret=name)
        )
        for user, password, status in [
            ("alice", users["alice"], 204),
            ("alice", "stale", 503),
            ("bob", users["bob"], 204),
        ]:
            publish = publish_as(user, password)
            eventually(lambda: publish().status == status, f"{status} for {user}")  # noqa: B023
        assert {it["topic"] for it in kafka.events(topic)} == {"alice", "bob"}

    assert client.policy(name)["connections"][0]["tls"]["ca"].strip() == pki.ca.read_text().strip()
    assert [
        it["status"]["containerStatuses"][0]["containerID"] for it in operator.pods()
    ] == restarts
    logs = "".join(path.read_text() for path in cluster.log_files("topicveil-system"))
    assert "cannot publish events" in logs
    assert not any(password in logs for password in users.values())


def test_schemas_come_from_a_registry_behind_tls_and_a_password(
    operator, api, namespace, apply_for_cluster, set_secret, tmp_path
):
    pki, name = NodePki(tmp_path / "pki"), unique("registry")
    client = operator.client(api.token(namespace))
    with Registry(tmp_path, pki, login="reader:right", host="0.0.0.0") as registry:
        schema_id = registry.client().register_schema("people-value", Schema(SCHEMA, "AVRO"))
        spec = {
            "url": f"https://{NODE_IP}:{registry.port}",
            "tls": {"ca": pki.ca.read_text()},
            "credentialsSecret": set_secret(name, username="reader", password="wrong"),
        }
        apply_for_cluster(
            resource("KafkaConnection", name, bootstrap=[BOOTSTRAP], schemaRegistry=spec)
        )

        def ask(number=schema_id):
            return client.request("GET", f"/v1/connections/{name}/schemas/id-{number}")

        eventually(lambda: "401" in ask().text, "the registry's refusal")
        assert ask().status == 503
        set_secret(name, username="reader", password="right")
        assert json.loads(eventually(lambda: ask().json())["text"]) == json.loads(SCHEMA)
        assert ask(schema_id + 1).json() is None


class Witness(http.server.BaseHTTPRequestHandler):
    """A registry with one schema and an OTLP collector, which keep what they are sent."""

    def do_GET(self):
        self.server.parents.append(self.headers["traceparent"])
        self.reply(json.dumps({"schema": SCHEMA}).encode())

    def do_POST(self):
        self.server.exports.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(b"")

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_one_trace_runs_from_sidecar_to_operator_to_registry(
    cluster, release, operator, namespace, apply_for_cluster
):
    server = http.server.ThreadingHTTPServer((NODE_IP, 0), Witness)
    server.parents, server.exports = [], []
    url, topic = f"http://{NODE_IP}:{server.server_port}", cluster.kafka.create_topic()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        release.upgrade({"telemetry": {"otlpEndpoint": url}})
        operator.pods()
        connection = {"bootstrap": [BOOTSTRAP], "schemaRegistry": {"url": url}}
        apply_for_cluster(resource("KafkaConnection", namespace, **connection))
        rule = resource("PiiRule", "r", rules=[{"field": "name", "action": "mask"}])
        cluster.apply(rule, namespace=namespace)
        pod = ClientPod(cluster, namespace).create(
            {**INJECT, "topicveil.dev/connection": namespace}
        )

        pod.produce(topic, "\0\0\0\0\x07\x06Ann")

        assert [it.value() for it in cluster.kafka.consume(topic)] == [b"\0\0\0\0\x07\0"]
        _, trace, parent, _ = server.parents[0].split("-")

        def exported(service, *ids):
            wanted = [service, *map(bytes.fromhex, ids)]
            return any(all(part in export for part in wanted) for export in server.exports)

        eventually(lambda: exported(b"topicveil-operator", trace, parent), "the operator's spans")
        eventually(lambda: exported(b"topicveil-sidecar", trace), "the sidecar's span")
    finally:
        release.upgrade()
        operator.pods()
        server.shutdown()
        server.server_close()
