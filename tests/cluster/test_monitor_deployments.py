"""A TopicMonitor becomes a Deployment, which the operator keeps as it should be."""

import json

from confluent_kafka import TopicPartition

from harness import binary, eventually
from harness.control import condition, resource

DEPLOYMENT = "deployment/topicveil-monitor-m"
HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/topicveil"
STRICT = {"pod-security.kubernetes.io/enforce": "restricted", "topicveil.dev/enforce": "true"}


def test_a_monitor_runs_in_a_strict_namespace_scales_and_reports_plaintext_until_it_is_deleted(
    cluster, release, new_namespace
):
    namespace, topic = new_namespace(STRICT), cluster.kafka.create_topic(partitions=2)
    cluster.kafka.produce(topic, [json.dumps({"contact": "ann.lee@example.com"})] * 20, partition=1)
    cluster.kafka.produce(topic, ['{"too deep":' * 1000], partition=1)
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
    eventually(lambda: [it["state"] for it in status()["topics"]] == ["NoRules"], "the topic")

    cluster.kubectl("scale", "topicmonitor/m", "-n", namespace, "--replicas=2")
    cluster.wait(namespace, "Ready", "topicmonitor/m")
    scale = cluster.get("topicmonitor", "m", "-n", namespace, "--subresource=scale")
    assert scale["status"] == {"replicas": 2, "selector": "topicveil.dev/monitor=m"}
    assert first["metadata"]["uid"] in [pod["metadata"]["uid"] for pod in pods()]

    rule = resource("PiiRule", "r", topics=[topic], rules=[{"field": "contact", "action": "mask"}])
    cluster.apply(rule, namespace=namespace)
    counts = {"records": 21, "plaintext": 20, "unread": 1, "lag": 0, "skipped": 0}
    last = [{"partition": 1, "offset": 19}]
    in_clear = {"name": topic, "state": "Plaintext", **counts, "lastPlaintext": last}

    def holds(read_everything):
        monitor = cluster.get("topicmonitor", "m", "-n", namespace)
        now = monitor["status"]
        assert now["topics"] == [{**in_clear, "readEverything": read_everything}]
        assert now["unprotectedFields"] == found
        assert condition(monitor, "Clean") == ("False", "PlaintextStored")
        return True

    eventually(lambda: holds(True), "the history under the rule")
    groups = cluster.kafka.admin.list_consumer_groups().result().valid
    assert status()["group"] in [it.group_id for it in groups]
    said = cluster.run(binary(), "status", "-n", namespace, check=False).stdout
    assert "UnprotectedField" in said and "topicveil migrate" in said

    # With no pod, only the operator remembers the field.
    cluster.kubectl("scale", "topicmonitor/m", "-n", namespace, "--replicas=0")
    eventually(lambda: holds(False), "the findings to outlive the pods")
    cluster.kafka.produce(topic, ['{"contact": ""}'] * 1100, partition=1)
    in_clear["records"] += 1100
    cluster.kubectl("scale", "topicmonitor/m", "-n", namespace, "--replicas=1")
    eventually(lambda: holds(True), "a new pod to carry on")

    [deleted] = cluster.kafka.admin.delete_records([TopicPartition(topic, 1, 21)]).values()
    deleted.result()
    cluster.wait(namespace, "Clean", "topicmonitor/m")
    [clean] = status()["topics"]
    assert (clean["records"], clean["plaintext"], status()["unprotectedFields"]) == (1100, 0, [])


def test_a_field_with_no_rule_is_listed_until_its_last_record_is_deleted(
    cluster, release, namespace
):
    topic = cluster.kafka.create_topic()
    values = [json.dumps({field: "ann.lee@example.com"}) for field in ("first", "second")]
    cluster.kafka.produce(topic, [*values, "{}"])
    cluster.apply(resource("TopicMonitor", "m", topics=[topic], discover=True), namespace=namespace)

    def fields():
        status = cluster.get("topicmonitor", "m", "-n", namespace).get("status", {})
        return [it["field"] for it in status.get("unprotectedFields", [])]

    eventually(lambda: fields() == ["first", "second"], "both fields")
    [deleted] = cluster.kafka.admin.delete_records([TopicPartition(topic, 0, 1)]).values()
    deleted.result()
    eventually(lambda: fields() == ["second"], "the deleted one to go")


def test_no_monitor_is_clean_with_a_topic_unseen_and_an_invalid_edit_keeps_what_was_found(
    cluster, release, api, namespace
):
    topic = cluster.kafka.create_topic()
    cluster.kafka.produce(topic, ["{}"])
    rule = resource("PiiRule", "r", rules=[{"field": "ssn", "action": "mask"}])
    monitor = resource("TopicMonitor", "m", topics=[topic, f"{topic}.absent"])
    cluster.apply(rule, monitor, namespace=namespace)

    def seen():
        found = cluster.get("topicmonitor", "m", "-n", namespace)
        return condition(found, "Clean"), [it["state"] for it in found["status"]["topics"]]

    cluster.wait(namespace, "Ready", "topicmonitor/m")
    eventually(lambda: seen() == (("False", "NoTopics"), ["Clean"]))
    cluster.kafka.produce(topic, ['{"ssn":"1"}'])
    eventually(lambda: seen() == (("False", "PlaintextStored"), ["Plaintext"]))

    path = f"/apis/topicveil.dev/v1alpha1/namespaces/{namespace}/topicmonitors/m"
    webhooks = api.request("GET", HOOKS).json()["webhooks"]
    idle = {"objectSelector": {"matchLabels": {"matches": "nothing"}}}
    lax = [it | idle if it["name"] == "resources.topicveil.dev" else it for it in webhooks]
    try:
        api.request("PATCH", f"{HOOKS}?fieldManager=helm", {"webhooks": lax}).json()
        eventually(lambda: api.request("PATCH", path, {"spec": {"topics": ["a b"]}}).json())
    finally:
        api.request("PATCH", f"{HOOKS}?fieldManager=helm", {"webhooks": webhooks}).json()
    eventually(lambda: seen() == (("False", "Invalid"), ["Plaintext"]))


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
