"""A TopicMonitor becomes a Deployment, which the operator keeps as it should be."""

import json

from harness import eventually
from harness.control import condition, resource

DEPLOYMENT = "deployment/topicveil-monitor-m"
STRICT = {"pod-security.kubernetes.io/enforce": "restricted", "topicveil.dev/enforce": "true"}


def test_a_monitor_runs_in_a_strict_namespace_scales_and_reports_unprotected_fields(
    cluster, release, new_namespace
):
    namespace, topic = new_namespace(STRICT), cluster.kafka.create_topic(partitions=2)
    cluster.kafka.produce(topic, [json.dumps({"contact": "ann.lee@example.com"})] * 20)
    cluster.kafka.produce(topic, ['{"too deep":' * 1000])
    cluster.apply(resource("TopicMonitor", "m", topics=[topic], discover=True), namespace=namespace)

    def status():
        return cluster.get("topicmonitor", "m", "-n", namespace)["status"]

    def pods():
        return cluster.get("pods", "-n", namespace, "-l", status()["selector"])["items"]

    cluster.wait(namespace, "Ready", "topicmonitor/m")
    [first] = pods()
    assert "initContainers" not in first["spec"]
    found = eventually(lambda: status()["unprotectedFields"])
    assert found == [{"topic": topic, "field": "contact", "kind": "email"}]

    cluster.kubectl("scale", "topicmonitor/m", "-n", namespace, "--replicas=2")
    cluster.wait(namespace, "Ready", "topicmonitor/m")
    scale = cluster.get("topicmonitor", "m", "-n", namespace, "--subresource=scale")
    assert scale["status"] == {"replicas": 2, "selector": "topicveil.dev/monitor=m"}
    assert first["metadata"]["uid"] in [pod["metadata"]["uid"] for pod in pods()]

    rule = resource("PiiRule", "r", topics=[topic], rules=[{"field": "contact", "action": "mask"}])
    cluster.apply(rule, namespace=namespace)
    eventually(lambda: status()["unprotectedFields"] == [], "the finding to go")


def test_drift_is_repaired_and_the_deployment_goes_with_its_monitor(cluster, release, namespace):
    monitor = resource("TopicMonitor", "m", topics=["a"], connection="later", replicas=0)
    cluster.apply(monitor, namespace=namespace)

    def deployments():
        return cluster.get("deployments", "-n", namespace)["items"]

    def shape():
        [it] = deployments() or [None]
        return it and (
            it["spec"],
            it["metadata"].get("labels"),
            it["metadata"].get("ownerReferences"),
        )

    def ready():
        return condition(cluster.get("topicmonitor", "m", "-n", namespace))

    wanted = eventually(shape)
    eventually(lambda: ready() == ("False", "ConnectionNotFound"))
    for change in [
        {"op": "add", "path": "/spec/template/spec/containers/0/command", "value": ["true"]},
        {"op": "replace", "path": "/spec/replicas", "value": 1},
        {"op": "remove", "path": "/metadata/labels"},
        {"op": "remove", "path": "/metadata/ownerReferences"},
    ]:
        patch = json.dumps([change])
        cluster.kubectl("patch", DEPLOYMENT, "-n", namespace, "--type=json", "-p", patch)
        eventually(lambda: shape() == wanted, f"the repair of {change}")
    cluster.kubectl("delete", DEPLOYMENT, "-n", namespace)
    eventually(lambda: shape() == wanted, "a new Deployment")

    cluster.kubectl("delete", "topicmonitor", "m", "-n", namespace)
    eventually(lambda: not deployments(), "the Deployment to go")


def test_a_deployment_that_is_someone_elses_is_left_alone(cluster, release, namespace):
    theirs = ["deployment", "topicveil-monitor-m", "-n", namespace]
    cluster.kubectl("create", *theirs, "--image=lab.local/tools:1", "--replicas=0")
    cluster.apply(resource("TopicMonitor", "m", topics=["a"]), namespace=namespace)

    def ready():
        return condition(cluster.get("topicmonitor", "m", "-n", namespace))

    eventually(lambda: ready() == ("False", "NameTaken"))
    assert cluster.get(*theirs)["spec"]["replicas"] == 0
