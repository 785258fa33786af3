"""What the tests of keys and KMSs share."""

import base64
import json

from harness import ClientPod, unique
from harness.control import condition, resource


def card(number):
    return json.dumps({"card": f"4111{number:012}"})


class Scene:
    """A key, a topic that it protects, and a pod that may read it."""

    def __init__(self, cluster, release, namespace, apply):
        self.cluster, self.home, self.namespace = cluster, release.namespace, namespace
        self._apply, self._audit_topic = apply, release.audit_topic
        self.key, self.topic = unique("key"), cluster.kafka.create_topic()

    def start(self, **spec):
        self.declare(**spec)
        rules = [{"field": "card", "action": "encrypt", "encrypt": {"key": self.key}}]
        grants = [{"serviceAccounts": [f"{self.namespace}/default"], "keys": [self.key]}]
        self._apply(resource("AccessPolicy", self.key, grants=grants))
        self.cluster.apply(resource("PiiRule", "r", rules=rules), namespace=self.namespace)
        self.cluster.wait(self.namespace, "Ready", f"encryptionkey/{self.key}", "piirule/r")
        return self.pod()

    def pod(self):
        return ClientPod(self.cluster, self.namespace, unique("client")).create()

    def declare(self, **spec):
        self._apply(resource("EncryptionKey", self.key, **spec))

    def status(self):
        return self.cluster.get("encryptionkey", self.key)["status"]

    def condition(self, kind="Ready"):
        return condition(self.cluster.get("encryptionkey", self.key), kind)

    def stored(self):
        """What each of the key's Secrets holds."""
        found = self.cluster.get("secrets", "-n", self.home, "-l", "topicveil.dev/generation")
        stored = [
            json.loads(base64.b64decode(it["data"]["generation.json"])) for it in found["items"]
        ]
        return [it for it in stored if it["key"] == self.key]

    def forms(self):
        return sorted(next(iter(it["material"])) for it in self.stored())

    def ciphertexts(self):
        return [it["material"]["wrapped"]["ciphertext"] for it in self.stored()]

    def audited(self, kind):
        """The generation of each such event."""
        events = self.cluster.kafka.events(self._audit_topic)
        return [
            it["generation"] for it in events if (it.get("key"), it["audit"]) == (self.key, kind)
        ]

    def secret(self, **data):
        literals = [f"--from-literal={name}={value}" for name, value in data.items()]
        self.cluster.kubectl("create", "secret", "generic", self.key, "-n", self.home, *literals)
        return self.key

    def written_with(self):
        values = (json.loads(it.value())["card"] for it in self.cluster.kafka.consume(self.topic))
        return [base64.urlsafe_b64decode(it[4:16])[1:].hex() for it in values]


def restart(cluster, release, operator):
    names = [pod["metadata"]["name"] for pod in operator.pods()]
    cluster.kubectl("delete", "pod", "-n", release.namespace, *names)
    operator.pods()
