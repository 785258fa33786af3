"""From plaintext in Kafka to none, one kubectl command at a time."""

import json
import shlex
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from harness import ClientPod, Cluster, binary, eventually
from harness.release import VIOLATIONS

from .apps import CARD, COPIES, CUSTOMERS, NAMES, Apps, Stored, card_of, card_rule_patch, rule_patch
from .database import Database
from .narrator import Narrator

NAMESPACE = "demo"
MONITOR_VIOLATIONS = "demo.data.violation.monitor"
SUPPORT = "demo.support"
ORDERS = "demo.orders"
MESSAGES = {
    CARD: 'Value matches pattern "^4[0-9]{12}(?:[0-9]{3})?$"',
    "firstName": 'Value matches pattern "^M.*$"',
    "lastName": "Value was recognized as a proper name",
}
RULE_CHANGE_SECONDS = 2
STRAY_CARD = "4111111111111111"


class Story:
    """The public methods are its chapters, in order."""

    def __init__(self, cluster: Cluster, narrator: Narrator) -> None:
        self.apps = Apps(cluster, NAMESPACE)
        self.encrypting_since: float | None = None
        self.cluster = cluster
        self._tell = narrator

    def start_the_applications(self) -> None:
        self._tell.chapter("Three ordinary Java applications, with the broker's address hard-coded")
        self.clean_up()
        for topic in (CUSTOMERS, COPIES):
            self.cluster.kafka.create_topic(topic, partitions=2)
        self.cluster.kafka.create_topic(MONITOR_VIOLATIONS)
        self._tell.command("kubectl apply -f apps.yaml")
        self.apps.deploy()
        first = eventually(lambda: self.apps.stored(CUSTOMERS), "the first customer", 300, 1)[0]
        assert first.card == card_of(first.id)
        self._tell.say(f"Anyone who can read {CUSTOMERS} sees {CARD} = {first.card}")

    def inject_the_sidecars(self) -> None:
        self._tell.chapter("Three rules, a monitor, a grant, and one annotation")
        self._tell.command("kubectl apply -f rules.yaml -f monitor.yaml -f access.yaml")
        self.apps.apply("rules.yaml", "monitor.yaml", "access.yaml")
        self._kubectl("annotate", "deployment", *NAMES, "topicveil.dev/inject=true")
        for name in NAMES:
            self.cluster.roll_out(NAMESPACE, f"deployment/{name}")
        eventually(lambda: len(self.apps.pods()) == len(NAMES), "the old pods to go", interval=1)
        for pod in self.apps.pods():
            added = pod["spec"].get("initContainers", [])
            assert [c["args"] for c in added if c.get("restartPolicy") == "Always"] == [["sidecar"]]
        self.cluster.wait(NAMESPACE, "Ready", "piirule/customer", "topicmonitor/demo")
        self._tell.say(self._kubectl("get", "pods,piirules,topicmonitors"))

    def report_violations(self) -> None:
        self._tell.chapter("The sidecars and the monitor report violations on both topics")
        expected = {(topic, *rule) for topic in (CUSTOMERS, COPIES) for rule in MESSAGES.items()}
        for source in (VIOLATIONS, MONITOR_VIOLATIONS):

            def complete(source: str = source) -> list[Any]:
                events = self._events(source)
                seen = {(e["topic"], _field(e), e["violation"]["message"]) for e in events}
                assert seen == expected, f"{source} differs by {seen ^ expected}"
                return events

            events = eventually(complete, f"violations in {source}", 240, 1)
            self._tell.say(f"{source} has all three rules on both topics. For example:")
            self._tell.say("  " + json.dumps(events[-1]))

    def switch_to_encryption(self) -> None:
        self._tell.chapter("The card rule changes to encrypt, and no pod restarts")
        before = self._containers()
        changed = self._set_card_action("encrypt")
        self.encrypting_since = changed + RULE_CHANGE_SECONDS

        def enough_written() -> list[Stored]:
            later = [c for c in self.apps.stored(CUSTOMERS) if c.created >= changed]
            return later if later and later[-1].created > changed + 4 else []

        later = eventually(enough_written, "more customers", interval=1)
        late = [c for c in later if c.created >= self.encrypting_since and not c.encrypted]
        assert not late, f"still plaintext {late[-1].created - changed:.1f} s after the change"
        assert self._containers() == before
        first = next(customer for customer in later if customer.encrypted)
        self._tell.say(f"Encrypted from the customer sent {first.created - changed:.1f} s later.")

    def decrypt_only_for_the_grant(self) -> None:
        self._tell.chapter("Only the granted consumer sees the card")
        stored = [customer for customer in self.apps.stored(CUSTOMERS) if customer.encrypted][-1]

        def seen_by(app: str) -> str:
            return eventually(lambda: self.apps.cards_seen_by(app).get(stored.id), app, interval=1)

        streams, consumer = seen_by("streams"), seen_by("consumer")
        assert streams == stored.card
        assert consumer == card_of(stored.id)
        assert [c.card for c in self.apps.stored(COPIES) if c.id == stored.id] == [stored.card]
        self._tell.say(f"an outside reader  {stored.card}")
        self._tell.say(f"the Streams app    {streams}")
        self._tell.say(f"the consumer       {consumer}")

    def block_a_send(self) -> None:
        self._tell.chapter("A block rule fails the send, and says why")
        self._set_card_action("block")

        def failures() -> list[str]:
            return [line for line in self.apps.output("producer") if line.startswith("failed")]

        failure = eventually(failures, "a send to fail", interval=1)[0]
        assert "InvalidRecordException" in failure, failure
        assert f"{NAMESPACE}/customer" in failure and CARD in failure, failure
        self._tell.say(f"The producer: {failure}")

        resumed = self._set_card_action("encrypt")
        eventually(lambda: self.apps.stored(CUSTOMERS)[-1].created > resumed, "sends", interval=1)
        refused = {int(line.split()[1].rstrip(":")) for line in failures()}
        assert refused.isdisjoint(customer.id for customer in self.apps.stored(CUSTOMERS))
        self._tell.say("No refused customer reached Kafka, and the producer carries on.")

    def catch_a_writer_with_no_sidecar(self) -> None:
        self._tell.chapter("The monitor catches a writer that has no sidecar")
        written = self.apps.write_with_no_sidecar(1, STRAY_CARD, partition=1)
        place = [CUSTOMERS, written.partition(), written.offset()]
        self._tell.say("A script writes a card to {}, partition {}, offset {}.".format(*place))

        def caught() -> list[Any]:
            events = self._events(MONITOR_VIOLATIONS)
            return [e for e in events if [e["topic"], e["partition"], e["offset"]] == place]

        (event,) = eventually(caught, "the monitor's event", interval=1)
        assert _field(event) == CARD
        self._tell.say(f"{MONITOR_VIOLATIONS}: {json.dumps(event)}")

    def discover_undeclared_fields(self) -> None:
        self._tell.chapter("Finding PII that nobody declared")
        tickets = [
            {"ticket": n, "contact": f"user{n}@example.com", "note": f"Charged {card_of(n)} twice"}
            for n in range(1, 21)
        ]
        self.cluster.kafka.produce(
            self.cluster.kafka.create_topic(SUPPORT), map(json.dumps, tickets)
        )
        self._tell.command("kubectl apply -f discover.yaml")
        self.apps.apply("discover.yaml")

        def discovered() -> list[Any]:
            monitor = self.cluster.get("-n", NAMESPACE, "topicmonitor/discover")
            fields = monitor.get("status", {}).get("unprotectedFields", [])
            assert {field["field"] for field in fields} == {"contact", "note"}
            return list(fields)

        fields = eventually(discovered, "the monitor to discover both fields", 240, 1)
        self._tell.say(yaml.safe_dump({"status": {"unprotectedFields": fields}}, sort_keys=False))

        table, suggested = self._scan(), self._scan("--suggest")
        assert "email" in table and "credit-card" in table, table
        assert "example.com" not in table + suggested and card_of(1) not in table + suggested
        rule = yaml.safe_load(suggested)
        assert {entry["field"] for entry in rule["spec"]["rules"]} == {"contact", "note"}
        self._tell.command("kubectl apply -f suggested.yaml")
        self.cluster.apply(suggested, namespace=NAMESPACE)
        self.cluster.wait(NAMESPACE, "Ready", f"piirule/{rule['metadata']['name']}")
        self._tell.say("The suggested rule is accepted as it is.")

    def clean_the_history(self) -> None:
        self._tell.chapter("Every rule now encrypts, but verify finds the history in clear")
        self._kubectl(*rule_patch("encrypt", 0, 1, 2))
        self._kubectl("scale", "deployment", *NAMES, "--replicas=0")
        self._kubectl("delete", "topicmonitors", "--all")
        eventually(
            lambda: not self.cluster.get("pods", "-n", NAMESPACE)["items"], "pods to go", 120, 1
        )
        # Kafka Streams does not leave its group, so the brokers must miss it first.
        eventually(lambda: not self._members("streams"), "the Streams group to empty", 120, 1)
        self.cluster.wait(NAMESPACE, "Ready", "piirule/customer")
        topics = (CUSTOMERS, COPIES, SUPPORT)
        assert "plaintext: " in self._topicveil("verify", "--topic", ",".join(topics), exits=1)

        self._tell.chapter("migrate rewrites it in place, and verify comes back clean")
        ids = [customer.id for customer in self.apps.stored(CUSTOMERS)]
        for topic in topics:
            self._topicveil("migrate", "--topic", topic, "--in-place", "--yes")
        stored = self.apps.stored(CUSTOMERS)
        assert [customer.id for customer in stored] == ids and all(it.encrypted for it in stored)
        assert "clean: " in self._topicveil("verify", "--topic", ",".join(topics))

    def erase_a_customer(self) -> None:
        self._tell.chapter("Each customer gets a key of their own, and one asks to be forgotten")
        kafka = self.cluster.kafka
        ann = {"customer": 4711, "email": "ann@example.com"}
        bob = {"customer": 4712, "email": "bob@example.com"}
        kafka.create_topic(ORDERS)
        with (
            tempfile.TemporaryDirectory() as folder,
            Database.running(self.cluster, "customers", Path(folder)),
        ):
            self._tell.command("kubectl apply -f erasure.yaml")
            self.apps.apply("erasure.yaml")
            self.cluster.wait(NAMESPACE, "Ready", "piirule/orders")
            pod = ClientPod(self.cluster, NAMESPACE, "orders")
            pod.create(spec={"serviceAccountName": "consumer"})
            pod.produce(ORDERS, *map(json.dumps, (ann, bob, ann)))
            stored = kafka.events(ORDERS)
            assert "example.com" not in json.dumps(stored)

            def read() -> list[Any]:
                lines = pod.consume(ORDERS)
                self._tell.say("A granted reader gets:\n  " + "\n  ".join(lines))
                return [json.loads(line) for line in lines]

            assert read() == [ann, bob, ann]
            erase = ["subjects", "erase", "--key", "customers", "4711", "--yes"]
            self._tell.command(shlex.join(["topicveil", *erase]))
            self._tell.say(self.cluster.run(binary(), *erase).stdout)
            erased = {**ann, "email": ""}
            assert read() == [erased, bob, erased] and kafka.events(ORDERS) == stored
            self._tell.say("No record was rewritten, and no copy of them can be opened either.")
            self.apps.kubectl("delete", "pod/orders", "piirule/orders", "accesspolicy/demo-orders")

    def clean_up(self) -> None:
        self.apps.remove()
        self.cluster.kubectl("delete", "accesspolicy", "demo", "demo-orders", "--ignore-not-found")
        self.cluster.kafka.delete_topics(CUSTOMERS, COPIES, SUPPORT, ORDERS, MONITOR_VIOLATIONS)

    def _members(self, group: str) -> int:
        return len(
            self.cluster.kafka.admin.describe_consumer_groups([group])[group].result().members
        )

    def _scan(self, *options: str) -> str:
        scan = ["scan", "--bootstrap", self.cluster.kafka.bootstrap, "--topic", SUPPORT, *options]
        self._tell.command(shlex.join(["topicveil", *scan]))
        done = self.cluster.run(binary(), *scan, check=False)
        assert done.returncode in (0, 1), done.stderr
        self._tell.say(done.stdout)
        return done.stdout

    def _topicveil(self, *arguments: str, exits: int = 0) -> str:
        """With the cluster's rules and keys. Its Services have no names outside pods."""
        kafka = [
            "--bootstrap",
            self.cluster.kafka.bootstrap,
            "--registry",
            self.cluster.registry.url,
        ]
        self._tell.command(shlex.join(["topicveil", *arguments]))
        done = self.cluster.run(binary(), *arguments, *kafka, check=False)
        assert done.returncode == exits, done.stdout + done.stderr
        self._tell.say(done.stdout)
        return done.stdout

    def _kubectl(self, *arguments: str) -> str:
        self._tell.command(shlex.join(["kubectl", *arguments]))
        return self.apps.kubectl(*arguments)

    def _set_card_action(self, action: str) -> float:
        self._kubectl(*card_rule_patch(action))
        return time.time()

    def _events(self, source: str) -> list[Any]:
        return [e for e in self.cluster.kafka.events(source) if e["topic"] in (CUSTOMERS, COPIES)]

    def _containers(self) -> set[str]:
        statuses = [pod["status"] for pod in self.apps.pods()]
        kinds = ("initContainerStatuses", "containerStatuses")
        return {c["containerID"] for status in statuses for kind in kinds for c in status[kind]}


def _field(event: Any) -> str:
    return str(event["violation"]["field"])
