"""A namespace whose rules encrypt each person's email with a key of their own."""

import contextlib
import json
import secrets

import yaml
from confluent_kafka import Producer

from demo.database import Database
from harness import ClientPod, eventually, topicveil, unique
from harness.cluster import network_of
from harness.control import condition, resource

# Begins every ID, so that one search finds any of them.
ID_PREFIX = "customer-no-"


def people(count):
    return [ID_PREFIX + secrets.token_hex(6) for _ in range(count)]


def order(person):
    return {"customer": {"id": person}, "email": f"{person.removeprefix(ID_PREFIX)}@example.com"}


def emptied(person):
    return {**order(person), "email": ""}


def refusals(reports):
    return [it.error() for it in reports if it.error()]


class App:
    """Kafka clients of the test's own process, which a pod's sidecar captures."""

    def __init__(self, shop, pod):
        self._kafka, self._address = shop.cluster.kafka, shop.address
        self.pod, self.name, self.pid = pod, f"pod {pod.namespace}/{pod.name}", pod.sidecar_pid()

    def send(self, topic, records, config=None):
        """Returns the errors."""
        with network_of(self.pid):
            values = map(json.dumps, records)
            return refusals(self._kafka.produce(topic, values, self._address, config))

    def write(self, topic, people):
        assert self.send(topic, map(order, people)) == []

    def read(self, topic, **options):
        with network_of(self.pid):
            records = self._kafka.consume(topic, via=self._address, **options)
        return [json.loads(it.value()) for it in records]

    def producer(self):
        with network_of(self.pid):
            return Producer({"bootstrap.servers": self._address, "enable.idempotence": True})


class Shop:
    """The service account `app` may write and read. `default` may do neither."""

    def __init__(self, cluster, name, database, folder):
        self.cluster, self.database, self._folder = cluster, database, folder
        self.key = self.namespace = name
        self.address = cluster.get("service", "kafka", "-n", "kafka")["spec"]["clusterIP"] + ":9092"

    @classmethod
    @contextlib.contextmanager
    def open(cls, cluster, folder):
        name = unique("shop")
        with Database.running(cluster, name, folder) as database:
            try:
                shop = cls(cluster, cluster.create_namespace(name), database, folder)
                shop._start()
                yield shop
            finally:
                ours = "accesspolicies,encryptionkeys,clusterroles,clusterrolebindings"
                cluster.delete_namespace(name)
                cluster.kubectl("delete", ours, "-l", f"shop={name}")

    def _start(self):
        self.declare()
        rule = {"field": "email", "action": "encrypt"}
        rule["encrypt"] = {"key": self.key, "subject": "customer.id"}
        grants = [{"serviceAccounts": [f"{self.namespace}/app"], "keys": [self.key]}]
        self.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "app"}},
            resource("AccessPolicy", self.key, grants=grants),
            resource("PiiRule", "orders", topics=[f"{self.key}.orders-*"], rules=[rule]),
        )
        ready = [f"encryptionkey/{self.key}", "piirule/orders"]
        self.cluster.wait(self.namespace, "Ready", *ready, timeout=60)

    def apply(self, *manifests):
        """They are deleted with the shop."""
        for it in manifests:
            it["metadata"]["labels"] = {"shop": self.key}
        self.cluster.apply(*manifests, namespace=self.namespace)

    def declare(self, **spec):
        spec["subjects"] = {"postgres": {"credentialsSecret": self.database.secret}}
        self.apply(resource("EncryptionKey", self.key, writers=[f"{self.namespace}/app"], **spec))

    def topic(self):
        return self.cluster.kafka.create_topic(unique(f"{self.key}.orders"))

    def apps(self, count, account="app"):
        pods = [ClientPod(self.cluster, self.namespace, unique(account)) for _ in range(count)]
        for pod in pods:
            pod.create(spec={"serviceAccountName": account}, wait=False)
        self.cluster.wait(self.namespace, "Ready", *(f"pod/{it.name}" for it in pods))
        return [App(self, it) for it in pods]

    def get(self, name, namespace=None):
        return self.cluster.get(name, "-n", namespace or self.namespace)

    def status(self):
        return self.get(f"encryptionkey/{self.key}")["status"]

    def wait_for(self, name, reason, namespace=None):
        """Until that is the reason of its condition Ready. Returns the message."""

        def message():
            found = self.get(name, namespace)
            assert reason in (condition(found) or ()), found.get("status")
            return [it["message"] for it in found["status"]["conditions"] if it["type"] == "Ready"]

        return eventually(message, f"{name} to be {reason}", 60, 0.2)[0]

    def user(self, role, binding="ClusterRoleBinding"):
        """One who has only this ClusterRole. Returns the name, and the options of a command."""
        account, kubectl = unique("user"), self.cluster.kubectl
        kubectl("create", "serviceaccount", account, "-n", self.namespace)
        bound = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": binding,
            "metadata": {"name": account},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": self.namespace}],
        }
        self.apply(bound)
        config = yaml.safe_load(kubectl("config", "view", "--minify", "--flatten"))
        token = kubectl("create", "token", account, "-n", self.namespace).strip()
        config["users"][0]["user"] = {"token": token}
        (self._folder / account).write_text(yaml.safe_dump(config))
        name = f"system:serviceaccount:{self.namespace}:{account}"
        return name, ("--kubeconfig", self._folder / account)

    def erase(self, *arguments, exits=0):
        """Returns the receipt."""
        done = topicveil("subjects", "erase", "--key", self.key, "--yes", *arguments, exits=exits)
        return json.loads(done.stdout)

    def erase_fails(self, person):
        done = topicveil("subjects", "erase", "--key", self.key, "--yes", person, exits=2)
        assert b"not confirmed" in done.stderr and b"PostgreSQL" in done.stderr
        assert done.stdout == b""

    def export(self, person, topic, *options, exits=0):
        where = ["--bootstrap", self.cluster.kafka.bootstrap, "--topic", topic]
        command = ["subjects", "export", "--key", self.key, person, *where, *options]
        return topicveil(*command, exits=exits)
