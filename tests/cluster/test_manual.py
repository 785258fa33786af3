"""Runs the manual's commands as written. tests/manual/commands.yaml says which, and how."""

import json
import os
import pty
import shutil
import signal
import subprocess

import pytest
import yaml

from demo.database import Database
from harness import ROOT, ClientPod, binary, client_pod_spec, eventually
from harness.cluster import NODE_IP
from harness.control import Operator, event, resource
from harness.pods import INJECT
from harness.release import CONNECTION
from manual.pages import PAGES, blocks, commands

CARD = "4111111111111111"
HOSTS = "kafka kafka.kafka.svc kafka-1.kafka.svc registry registry.kafka.svc"
EXAMPLES = [ROOT / f"examples/{it}/policy.yaml" for it in ("connect", "debezium")]
FILLED = ["shop.orders", "demo.manual"]
EMPTY = ["violations", "audit", "demo.data.violation.monitor"]
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "shop"},
    "spec": {
        "replicas": 0,
        "selector": {"matchLabels": {"app": "shop"}},
        "template": {"metadata": {"labels": {"app": "shop"}}, "spec": client_pod_spec()},
    },
}


def first_yaml(page):
    return next(it.body for it in blocks(ROOT / page) if it.language == "yaml")


def fill(kafka, topic):
    kafka.produce(kafka.create_topic(topic), [json.dumps({"id": n, "card": CARD}) for n in (1, 2)])


@pytest.fixture(scope="module")
def people(cluster, release, tmp_path_factory):
    """Declares the key of docs/erasure.md, and gives that page's rules."""
    with Database.running(cluster, "people", tmp_path_factory.mktemp("people")):
        key, rules = yaml.safe_load_all(first_yaml("docs/erasure.md"))
        cluster.apply(key)
        yield resource("PiiRule", "people", topics=["shop.*"], **rules)


@pytest.fixture(scope="module")
def shop(cluster, people):
    """The manual's namespace and topics. Gives an envelope of the cluster's key `default`."""
    cluster.create_namespace("shop")
    unlogged = resource("KafkaConnection", "manual", bootstrap=["kafka.kafka.svc:9092"])
    try:
        monitor = resource("TopicMonitor", "shop", topics=["shop.*"])
        rules = first_yaml("README.md")
        cluster.apply(rules, people, DEPLOYMENT, monitor, unlogged, namespace="shop")
        for topic in EMPTY:
            cluster.kafka.create_topic(topic)
        for topic in FILLED:
            fill(cluster.kafka, topic)
        token = cluster.kubectl("create", "token", "default", "-nshop", "--audience=topicveil.dev")
        for replica in (0, 1):
            log_event(Operator(cluster).client(token.strip(), replica), f"logged-by-{replica}")
        eventually(lambda: len(cluster.get("deployments", "-n", "shop")["items"]) == 2, "a monitor")
        yield ordinary_envelope(cluster)
    finally:
        cluster.delete_namespace("shop")
        cluster.kubectl("delete", "--ignore-not-found", "kafkaconnection/manual")
        cluster.kubectl("delete", "--ignore-not-found", *(f"--filename={it}" for it in EXAMPLES))
        orders = [it for it in cluster.kafka.metadata().topics if it.startswith("orders")]
        cluster.kafka.delete_topics(*FILLED, *EMPTY, *orders)


def ordinary_envelope(cluster):
    """An export of the keys opens it with no store."""
    topic, rules = cluster.kafka.create_topic(), [{"field": "card", "action": "encrypt"}]
    cluster.apply(resource("PiiRule", "once", topics=[topic], rules=rules), namespace="shop")
    cluster.wait("shop", "Ready", "piirule/once", "piirule/customer", "piirule/people")
    ClientPod(cluster, "shop").create().produce(topic, json.dumps({"card": CARD}))
    cluster.kubectl("delete", "piirule/once", "-n", "shop")
    [stored] = cluster.kafka.consume(topic)
    assert CARD.encode() not in stored.value()
    return stored.value().decode()


def log_event(client, topic):
    path, found = "/v1/connections/manual/events", event(topic)
    found["violation"]["message"] = "Value is in a field declared as PII"
    eventually(lambda: client.request("POST", path, [found]).status < 300, "an event")


def write_files(folder, page, exported, kubeconfig):
    """Those that the manual leaves to its reader, from its own examples where it has one."""
    rules = first_yaml("docs/cli.md")
    if "kubectl apply -f rules.yaml" in page.read_text():
        rules = json.dumps(resource("PiiRule", "rules", **yaml.safe_load(rules)))
    mistaken = resource("PiiRule", "customer", rules=[{"type": "pattern-match", "regex": "4[0-9"}])
    head = "".join(f"{name}: {json.dumps(it)}\n" for name, it in mistaken.items() if name != "spec")
    config = yaml.safe_load(kubeconfig)
    config["contexts"][0]["context"]["namespace"] = "shop"
    files = {
        "rule.yaml": first_yaml("README.md"),
        "rules.yaml": rules,
        "streams.yaml": first_yaml("docs/streams.md"),
        "policies/customer.yaml": f"{head}spec:\n  rules:\n  - {mistaken['spec']['rules'][0]}\n",
        "connection.yaml": CONNECTION.read_text(),
        "connections.yaml": CONNECTION.read_text(),
        "deployment.yaml": json.dumps(
            DEPLOYMENT | {"metadata": {"name": "shop", "annotations": INJECT}}
        ),
        "people.jsonl": json.dumps({"card": CARD, "name": "Maria Garcia", "ssn": "111-22-1212"}),
        "export.jsonl": exported,
        "password": "secret",
        ".kubeconfig": json.dumps(config),
        ".hosts": f"127.0.0.1 localhost\n{NODE_IP} {HOSTS}\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name in ("examples", "charts"):
        (folder / name).symlink_to(ROOT / name)
    (folder / ".tmp").mkdir()
    if page.is_relative_to(ROOT / "examples"):
        shutil.copytree(page.parent, folder, dirs_exist_ok=True)


class Shell:
    """Its commands find the lab's Kafka and registry by name, in a hosts file of their own."""

    def __init__(self, folder):
        self._folder, self._exports = folder, ""
        self._environment = {
            **os.environ,
            "PATH": f"{binary().parent}:{os.environ['PATH']}",
            "KUBECONFIG": str(folder / ".kubeconfig"),
            "XDG_STATE_HOME": str(folder),
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def run(self, text, settings):
        """Returns the exit status, and all that was printed."""
        for placeholder, value in {**settings.get("fills", {}), "/tmp/": ".tmp/"}.items():
            text = text.replace(placeholder, value)
        if text.startswith("export "):
            self._exports += text + "\n"
        # A server takes the shell's place, so that it is what gets the signal.
        script = f"mount --bind .hosts /etc/hosts\n{self._exports}"
        script += f"exec {text}" if "lasts" in settings else text
        log, (keyboard, terminal) = self._folder / ".output", pty.openpty()
        os.write(keyboard, f"{settings.get('types', '')}\n".encode())
        with log.open("w") as output:
            process = subprocess.Popen(
                ["unshare", "--mount", "bash", "-e", "-o", "pipefail", "-c", script],
                cwd=self._folder,
                env=self._environment,
                stdin=terminal,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            if sign := settings.get("lasts"):
                eventually(lambda: process.poll() is not None or sign in self.printed(), sign)
                assert process.poll() is None, log.read_text()
                process.terminate()
            return process.wait(timeout=300), log.read_text()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            os.close(keyboard)
            os.close(terminal)

    def printed(self):
        return (self._folder / ".output").read_text()


RUN = [page for page in PAGES if any(it.settings() is not None for it in commands(page))]


@pytest.mark.parametrize("page", RUN, ids=lambda it: str(it.relative_to(ROOT)))
def test_the_commands_of_a_page_work_as_written(cluster, shop, page, tmp_path):
    write_files(tmp_path, page, shop, cluster.kubectl("config", "view", "--flatten"))
    if any(f"topicveil {it}" in page.read_text() for it in ("verify -", "migrate -")):
        cluster.kafka.delete_topics("orders")
        fill(cluster.kafka, "orders")
    if page.name == "migrate.md":
        rules = resource("PiiRule", "rules", **yaml.safe_load(first_yaml("docs/cli.md")))
        cluster.apply(rules, namespace="shop")
    if any(it.text.startswith("topicveil subjects") for it in commands(page)):
        record = {"customer": {"id": 4711}, "email": "ann@example.com"}
        ClientPod(cluster, "shop").produce(FILLED[0], json.dumps(record))
    shell = Shell(tmp_path)
    for command in commands(page):
        if (settings := command.settings()) is None:
            continue
        status, printed = shell.run(command.text, settings)
        context = f"{command.place}: {command.text}\n{printed[-3000:]}"
        assert status in settings.get("exits", [0]), context
        assert all(it in printed for it in settings.get("prints", [])), context
        if command.output and settings.get("output") != "varies":
            assert printed.splitlines() == command.output, context
