"""The example applications in one namespace, and the customers they leave in Kafka."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml
from confluent_kafka import Message
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import ROOT, Cluster
from harness.settings import CACHE

EXAMPLE = ROOT / "examples/customers"
CUSTOMERS = "demo.customer"
COPIES = "demo.transform.customer"
NAMES = ("producer", "streams", "consumer")
CARD = "creditCardNumber"


def card_of(customer_id: int) -> str:
    """The card number that the example producer gives this customer."""
    digits = f"4{customer_id * 7919 % 10**14:014d}"
    total = sum(sum(divmod(int(digit) * (2 - i % 2), 10)) for i, digit in enumerate(digits))
    return f"{digits}{-total % 10}"


def card_rule_patch(action: str) -> list[str]:
    return rule_patch(action, 0)


def rule_patch(action: str, *rules: int) -> list[str]:
    """The kubectl arguments that change what some rules do."""
    patch = [{"op": "add", "path": f"/spec/rules/{it}/action", "value": action} for it in rules]
    return ["patch", "piirule", "customer", "--type=json", "-p", json.dumps(patch)]


@dataclass(frozen=True)
class Stored:
    """A customer as Confluent's deserializer reads it straight from the broker."""

    id: int
    card: str
    partition: int | None
    offset: int | None

    @property
    def encrypted(self) -> bool:
        return self.card.startswith("tv1:")

    @property
    def created(self) -> float:
        return self.id / 1000


class Apps:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self.namespace = namespace
        self._decode = AvroDeserializer(cluster.registry.client())

    def deploy(self, labels: Mapping[str, str] | None = None, start: bool = True) -> None:
        if not self._cluster.has_image("lab.local/customers:1"):
            self._cluster.load_image(CACHE / "images/customers.tar")
        self._cluster.create_namespace(self.namespace, labels)
        manifests = list(yaml.safe_load_all((EXAMPLE / "apps.yaml").read_text()))
        for manifest in manifests:
            if manifest["kind"] == "Deployment" and not start:
                manifest["spec"]["replicas"] = 0
        self._cluster.apply(*manifests, namespace=self.namespace)

    def remove(self) -> None:
        self.kubectl("delete", "namespace", self.namespace, "--ignore-not-found")

    def apply(self, *files: str) -> None:
        self._cluster.apply(*(EXAMPLE / file for file in files), namespace=self.namespace)

    def kubectl(self, *arguments: str) -> str:
        return self._cluster.kubectl("-n", self.namespace, *arguments)

    def pods(self) -> list[Any]:
        selector = f"app in ({','.join(NAMES)})"
        return list(self._cluster.get("pods", "-n", self.namespace, "-l", selector)["items"])

    def output(self, app: str) -> list[str]:
        """What the application's own container has printed."""
        return self.kubectl("logs", f"deployment/{app}", "-c", "app").splitlines()

    def cards_seen_by(self, app: str) -> dict[int, str]:
        printed = [json.loads(line) for line in self.output(app) if line.startswith("{")]
        return {customer["id"]: customer[CARD] for customer in printed}

    def stored(self, topic: str) -> list[Stored]:
        found = []
        for record in self._cluster.kafka.consume(topic):
            customer: Any = self._decode(
                record.value(), SerializationContext(topic, MessageField.VALUE)
            )
            found.append(
                Stored(customer["id"], customer[CARD], record.partition(), record.offset())
            )
        return sorted(found, key=lambda customer: customer.id)

    def write_with_no_sidecar(self, customer_id: int, card: str, partition: int) -> Message:
        schema = (EXAMPLE / "src/main/resources/customer.avsc").read_text()
        encode = AvroSerializer(self._cluster.registry.client(), schema)
        value = encode(
            {"id": customer_id, CARD: card}, SerializationContext(CUSTOMERS, MessageField.VALUE)
        )
        key = customer_id.to_bytes(8)
        return self._cluster.kafka.produce(CUSTOMERS, [value], key=key, partition=partition)[0]
