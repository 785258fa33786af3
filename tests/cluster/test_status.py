"""What the resources' status and `topicveil status` say."""

import json
import os
import time

from confluent_kafka.schema_registry import Metadata, MetadataTags, Schema

from harness import ClientPod, binary, client_pod_spec, eventually, unique
from harness.admission import ENFORCE
from harness.cluster import NODE_IP
from harness.control import AUDIENCE, condition, resource
from harness.pods import INJECT

RULES = [{"field": "ssn", "action": "mask"}, {"field": "snn"}]
WRITES = "topicveil_operator_status_writes_total"


def test_sidecars_are_counted_across_replicas_and_kubectl_can_wait_for_all(
    cluster, operator, api, namespace
):
    def counts():
        status = rule().get("status", {})
        return status.get("currentSidecars"), status.get("sidecars")

    def rule():
        return cluster.get("piirule", "r", "-n", namespace)

    def next_with(client, generation):
        while True:
            policy = client.next_policy()
            if (f"{namespace}/r", generation) in [
                (it["name"], it["generation"]) for it in policy["ruleSets"]
            ]:
                return policy

    cluster.apply(resource("PiiRule", "r", rules=RULES), namespace=namespace)
    sidecars = [operator.client(api.token(namespace, f"app-{n}"), n % 2) for n in range(3)]
    for sidecar in sidecars:
        sidecar.hold(next_with(sidecar, 1))
    eventually(lambda: counts() == (3, 3))
    assert rule()["status"]["unseenRules"] == ["rules[0]: ssn", "rules[1]: snn"]

    cluster.apply(resource("PiiRule", "r", rules=RULES, dryRun=True), namespace=namespace)
    policies = [next_with(sidecar, 2) for sidecar in sidecars]
    sidecars[0].hold(policies[0])
    sidecars[1].hold(policies[1], seen=(0,))
    eventually(lambda: counts() == (2, 3))
    assert condition(rule(), "Propagated") == ("False", "Pending")
    title, row = cluster.kubectl("get", "piirules", "-n", namespace).splitlines()
    assert (row[title.index("CURRENT")], row[title.index("SIDECARS")]) == ("2", "3")

    sidecars[2].hold(policies[2])
    cluster.wait(namespace, "Propagated", "piirule/r")
    assert counts() == (3, 3)

    for sidecar in sidecars:
        sidecar.close()
    eventually(lambda: counts() == (0, 0))
    assert rule()["status"]["unseenRules"] == ["rules[1]: snn"]


def test_a_reference_to_a_missing_key_is_a_condition_that_clears(
    cluster, release, namespace, apply_for_cluster
):
    key = unique("key")
    rules = [{"in": "key", "action": "encrypt", "encrypt": {"key": key}}]
    cluster.apply(resource("PiiRule", "r", rules=rules), namespace=namespace)
    grant = {"serviceAccounts": [f"{namespace}/default"], "keys": [key]}
    apply_for_cluster(resource("AccessPolicy", key, grants=[grant]))

    def states():
        both = cluster.get("piirule/r", f"accesspolicy/{key}", "-n", namespace)["items"]
        return [condition(it) for it in both]

    eventually(lambda: states() == [("False", "KeyNotFound")] * 2)
    apply_for_cluster(resource("EncryptionKey", key, deterministic=True))
    eventually(lambda: states() == [("True", "InForce")] * 2)
    [warning] = cluster.get("piirule", "r", "-n", namespace)["status"]["warnings"]
    assert "compaction" in warning


def test_a_hundred_idle_resources_get_no_status_writes(
    cluster, operator, namespace, apply_for_cluster
):
    rules = [resource("PiiRule", f"r{n}", rules=RULES) for n in range(96)]
    monitors = [resource("TopicMonitor", f"m{n}", topics=["a"], replicas=0) for n in range(2)]
    cluster.apply(*rules, *monitors, namespace=namespace)
    apply_for_cluster(resource("EncryptionKey", namespace))
    apply_for_cluster(resource("AccessPolicy", namespace))
    kinds = "piirules,topicmonitors,encryptionkeys,accesspolicies,kafkaconnections,deployments"

    def versions():
        found = cluster.get(kinds, "-n", namespace)["items"]
        return {it["metadata"]["uid"]: it["metadata"]["resourceVersion"] for it in found}

    def all_ready():
        found = cluster.get("piirules,topicmonitors", "-n", namespace)["items"]
        return all((condition(it) or "?")[0] == "True" for it in found)

    def settled():
        before = operator.total(WRITES)
        time.sleep(3)
        return operator.total(WRITES) == before and before

    eventually(all_ready)
    writes, before = eventually(settled), versions()
    assert len(before) >= 100

    # Longer than the controllers' retry interval and the renewal of the replicas' statuses.
    time.sleep(22)

    assert versions() == before
    assert operator.total(WRITES) == writes


def test_status_lists_workloads_and_pods_that_should_have_a_sidecar(
    cluster, release, namespace, tmp_path
):
    labels = {"app": "billing"}
    template = {"metadata": {"labels": labels}, "spec": client_pod_spec()}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "billing", "annotations": INJECT},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
    cluster.apply(resource("PiiRule", "r", rules=RULES), deployment, namespace=namespace)
    ClientPod(cluster, namespace, "early").create(annotations={}, wait=False)
    ClientPod(cluster, namespace, "loop").create({**INJECT, "topicveil.dev/capture": "loopback"})
    cluster.roll_out(namespace, "deployment/billing")

    def status():
        done = cluster.run(binary(), "status", "-n", namespace, "-o", "json", check=False)
        assert done.returncode in (0, 1), done.stderr
        overview = json.loads(done.stdout)
        assert len(overview["operator"]["replicas"]) == 2
        return done.returncode, {f"{it['kind']}/{it['name']}": it for it in overview["workloads"]}

    def reasons(workload):
        return [warning["reason"] for warning in workload["warnings"]]

    eventually(lambda: [it["current"] for it in status()[1].values()] == [1, 1])
    code, workloads = status()
    billing, loop = workloads["Deployment/billing"], workloads["Pod/loop"]
    version = cluster.run(binary(), "--version").stdout.split()[1]
    assert (code, billing["captures"], billing["versions"]) == (0, ["redirect"], [version])
    assert (reasons(billing), reasons(loop), loop["captures"]) == ([], ["Bypassable"], ["loopback"])

    cluster.kubectl("label", "namespace", namespace, "topicveil.dev/enforce=true")
    code, workloads = status()
    assert (code, reasons(workloads["Pod/early"])) == (1, ["MissingSidecar"])

    (tmp_path / "kubectl-topicveil").symlink_to(binary())
    path = f"PATH={tmp_path}:{os.environ['PATH']}"
    table = cluster.run("env", path, "kubectl", "topicveil", "status", check=False).stdout
    assert [namespace, "Deployment/billing", "1/1", "redirect", version, "-"] in [
        line.split() for line in table.splitlines()
    ]
    assert f"warning: Pod {namespace}/early: MissingSidecar" in table
    assert f"warning: PiiRule {namespace}/r: UnseenRule: rules[1]: snn" in table


def warnings_of(cluster, namespace):
    done = cluster.run(binary(), "status", "-n", namespace, "-o", "json", check=False)
    workloads = json.loads(done.stdout)["workloads"]
    return {it["name"]: sorted(each["reason"] for each in it["warnings"]) for it in workloads}


def test_status_lists_an_annotated_workload_whose_old_pods_stay(cluster, release, namespace):
    labels = {"app": "ledger"}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": client_pod_spec()},
        "updateStrategy": {"type": "OnDelete"},
    }
    kind = {"apiVersion": "apps/v1", "kind": "StatefulSet"}
    cluster.apply({**kind, "metadata": {"name": "ledger"}, "spec": spec}, namespace=namespace)
    eventually(lambda: cluster.get("pods", "-n", namespace)["items"])
    assert warnings_of(cluster, namespace) == {}
    cluster.kubectl("annotate", "statefulset/ledger", "-n", namespace, "topicveil.dev/inject=true")
    assert warnings_of(cluster, namespace) == {"ledger": ["MissingSidecar"]}


def test_status_warns_of_traffic_that_a_running_sidecar_does_not_cover(
    cluster, release, new_namespace, apply_for_cluster
):
    namespace, name = new_namespace(ENFORCE), unique("second")
    apply_for_cluster(resource("KafkaConnection", name, bootstrap=["a.kafka.svc:9192"]))
    cluster.wait(namespace, "Ready", f"kafkaconnection/{name}")
    client = ClientPod(cluster, namespace).create()
    eventually(lambda: warnings_of(cluster, namespace) == {"client": []})

    client.exec("kcat", "-L", "-m", "60", "-b", f"{NODE_IP}:9092")
    apply_for_cluster(
        resource("KafkaConnection", name, bootstrap=["a.kafka.svc:9192"], ports=[9292])
    )
    apply_for_cluster(resource("KafkaConnection", unique("third"), bootstrap=["b.kafka.svc:9392"]))

    expected = ["ConnectionNotCovered", "PortsNotCaptured", "UnknownDestination"]
    eventually(lambda: warnings_of(cluster, namespace) == {"client": expected})


def test_status_adds_up_what_a_workload_passed_unread(cluster, release, namespace):
    topic = cluster.kafka.create_topic()
    rules = resource("PiiRule", "r", topics=[topic], onUnreadable="report", rules=RULES)
    cluster.apply(rules, namespace=namespace)
    ClientPod(cluster, namespace).create().produce(topic, '{"ssn":"1"}', '{"ssn":', '{"ssn":"2"')

    def counts():
        done = cluster.run(binary(), "status", "-n", namespace, "-o", "json")
        return [it for it in json.loads(done.stdout)["workloads"][0]["unread"] if it["records"] > 1]

    [count] = eventually(counts, "the count")
    assert (count["topic"], count["records"]) == (topic, 2)
    assert warnings_of(cluster, namespace) == {"client": ["UnreadRecords"]}
    table = cluster.run(binary(), "status", "-n", namespace).stdout.splitlines()
    assert [namespace, "Pod/client", topic, count["reason"], "2"] in map(str.split, table)


def test_status_names_a_sidecar_that_is_too_old_for_its_grant_and_its_registrys_tags(
    cluster, operator, namespace, apply_for_cluster
):
    # The pod is never scheduled. A client that declares no features speaks for its sidecar.
    ClientPod(cluster, namespace).create(spec={"nodeSelector": {"no": "node"}}, wait=False)
    bound = ["--bound-object-kind=Pod", "--bound-object-name=client", f"--audience={AUDIENCE}"]
    old = operator.client(
        cluster.kubectl("create", "token", "default", "-n", namespace, *bound).strip()
    )
    text = json.dumps(
        {"type": "record", "name": "P", "fields": [{"name": "ssn", "type": "string"}]}
    )
    tagged = Schema(text, metadata=Metadata(MetadataTags({"P.ssn": ["PII"]}), None, None))
    schema_id = cluster.registry.client().register_schema(namespace, tagged)
    schema = f"/v1/connections/default/schemas/id-{schema_id}"
    assert old.request("GET", schema).status == 200

    grant = {"serviceAccounts": [f"{namespace}/default"], "keys": ["default"]}
    grants = [{**grant, "streamsApplications": ["orders"]}]
    apply_for_cluster(resource("AccessPolicy", namespace, grants=grants))
    rules = [{"tag": "PII", "action": "mask"}]
    cluster.apply(resource("PiiRule", "r", rules=rules), namespace=namespace)
    expected = {f"{namespace}/r", "topicveil:streams-applications"}
    while not expected <= {it["name"] for it in old.next_policy()["ruleSets"]}:
        pass
    refusal = old.request("GET", schema)
    assert refusal.status == 503 and "restart its pods" in refusal.text

    eventually(lambda: warnings_of(cluster, namespace) == {"client": ["SidecarTooOld"] * 2})
    old.close()
