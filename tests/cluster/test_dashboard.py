"""The chart's PodMonitors, alerts and dashboard against what real pods expose."""

import json
import re
import urllib.request

import yaml

from harness import ROOT, ClientPod, eventually
from harness.admission import resource
from harness.process import run

CHART = ROOT / "charts/topicveil"
# Prometheus adds these to what it scrapes.
TARGET_LABELS = {"namespace", "pod"}


def expressions():
    [group] = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    return [each["expr"] for each in group["rules"] + [panel["targets"][0] for panel in panels]]


def targets(cluster, namespaces):
    """The addresses that each PodMonitor selects."""
    helm = ["helm", "template", CHART, "--kube-version=1.34.0", "-s", "templates/telemetry.yaml"]
    for monitor in yaml.safe_load_all(
        run([*helm, "--set=telemetry.podMonitor.enabled=true"]).stdout
    ):
        selector, [endpoint] = monitor["spec"]["selector"], monitor["spec"]["podMetricsEndpoints"]
        terms = [f"{name}={value}" for name, value in selector.get("matchLabels", {}).items()]
        terms += [each["key"] for each in selector.get("matchExpressions", [])]
        yield [
            f"{pod['status']['podIP']}:{port['containerPort']}"
            for pod in cluster.get("pods", "-A", "-l", ",".join(terms))["items"]
            if pod["metadata"]["namespace"] in namespaces
            for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
            for port in container.get("ports", [])
            if port["name"] == endpoint["port"]
        ]


def scrape(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/metrics"
    ) as page:
        return page.read().decode()


def test_every_metric_and_label_that_the_chart_names_is_exposed(cluster, release, namespace):
    topic = cluster.kafka.create_topic()
    rules = [{"field": "ssn", "action": "encrypt"}, {"field": "pin", "action": "block"}]
    rule = resource("PiiRule", "r", topics=[topic], rules=rules)
    no_key = [{"action": "encrypt", "encrypt": {"key": "absent"}}]
    failing = resource("PiiRule", "failing", topics=["unused"], rules=no_key)
    monitor = resource("TopicMonitor", "m", topics=[topic])
    cluster.apply(rule, failing, monitor, namespace=namespace)
    cluster.kafka.produce(topic, ['{"ssn":"1"}'])
    client = ClientPod(cluster, namespace).create()
    client.produce(topic, '{"ssn":"2"}')
    assert client.produce(topic, '{"pin":"3"}', check=False).returncode != 0
    cluster.wait(namespace, "Ready", "topicmonitor/m")
    selected = list(targets(cluster, {namespace, release.namespace}))
    assert sorted(map(len, selected)) == [1, 1, 2]

    def all_exposed():
        exposed = "".join(scrape(address) for addresses in selected for address in addresses)
        for expression in expressions():
            [metric] = set(re.findall(r"topicveil_\w+", expression))
            series = "\n".join(re.findall(rf"^{metric}[ {{].*", exposed, re.MULTILINE))
            assert series, metric
            grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression)))
            for label in set(grouped) - TARGET_LABELS:
                assert f'{label}="' in series, (metric, label)
            for label, value in re.findall(r'(\w+)!?="(\w+)"', expression):
                assert f'{label}="{value}"' in series, (metric, label, value)
        return True

    eventually(all_exposed, "every metric", interval=2)
