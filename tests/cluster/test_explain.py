"""`explain` from the cluster: the same answer as from files, and the one that sidecars give."""

import json

import pytest
import yaml

from harness import ROOT, ClientPod, eventually, topicveil, unique
from harness.control import resource

RECORD = {"card": "4111111111111111", "ssn": "078-05-1120", "city": "Leeds", "id": "7"}


class World:
    """A shop with a rule of its own, a CRM with none, and a cluster rule for what is labelled."""

    def __init__(self, cluster, folder):
        self.topic, self.name = cluster.kafka.create_topic(), unique("explain")
        labels = {"shop": {"tier": self.name}, "crm": {}}
        self.shop, self.crm = (cluster.create_namespace(unique(it), labels[it]) for it in labels)
        encrypts = {"field": "card", "action": "encrypt", "encrypt": {"key": self.name}}
        own = resource("PiiRule", self.name, topics=[self.topic], rules=[encrypts])
        own["metadata"]["namespace"] = self.shop
        coarsens = {"field": "city", "action": "mask", "mask": {"keepFirst": 1}}
        rules = [{"field": "ssn", "action": "mask"}, {**coarsens, "direction": "fetch"}]
        selector = {"matchLabels": labels["shop"]}
        grant = {"serviceAccounts": [f"{self.crm}/default"], "keys": [self.name]}
        manifests = [
            resource("EncryptionKey", self.name),
            own,
            resource(
                "ClusterPiiRule",
                self.name,
                topics=[self.topic],
                namespaceSelector=selector,
                rules=rules,
            ),
            resource("AccessPolicy", self.name, topics=[self.topic], grants=[grant]),
        ]
        self.policy, namespaces = folder / "policy.yaml", folder / "namespaces.yaml"
        self.policy.write_text(yaml.safe_dump_all(manifests))
        namespaces.write_text(cluster.kubectl("get", "namespaces", "-o", "yaml"))
        self.files = ["-f", self.policy, "-f", namespaces]
        cluster.apply(self.policy)
        cluster.wait(self.shop, "Ready", f"piirule/{self.name}", f"clusterpiirule/{self.name}")

    def explain(self, *arguments):
        """Without the resources of other tests."""
        done = topicveil("explain", "--topic", self.topic, "-o", "json", *arguments)
        answer = json.loads(done.stdout)
        for part in ("ruleSets", "grants", "keys"):
            answer[part] = [it for it in answer[part] if self.name in it["name"]]
        return answer


@pytest.fixture(scope="module")
def world(cluster, release, tmp_path_factory):
    def earlier_rules_are_gone():
        namespaces = [it["metadata"] for it in cluster.get("namespaces")["items"]]
        going = {it["name"] for it in namespaces if "deletionTimestamp" in it}
        rules = cluster.get("piirules", "-A")["items"]
        return not any(it["metadata"]["namespace"] in going for it in rules)

    # With no workload named, a rule for all topics in any namespace is part of the answer.
    eventually(earlier_rules_are_gone)
    world = World(cluster, tmp_path_factory.mktemp("explain"))
    yield world
    cluster.kubectl("delete", "-f", world.policy)
    for namespace in (world.shop, world.crm):
        cluster.delete_namespace(namespace)


def test_files_and_the_cluster_give_the_same_answer(world):
    workloads = [[f"--workload={it}/default"] for it in (world.shop, world.crm)]
    for who in [[], ["-n", world.crm], *workloads]:
        for record in ([], [json.dumps(RECORD)]):
            assert world.explain(*who, *record) == world.explain(*world.files, *who, *record)
    applying = [[it["applies"] for it in world.explain(*who)["ruleSets"]] for who in workloads]
    assert applying == [[True, True], [False, False]]


def predicted(stage):
    values = {"encrypted": "tv1:"}
    return {
        it["path"]: it.get("value", values.get(it["outcome"], it["sent"])) for it in stage["fields"]
    }


def observed(text):
    return {name: "tv1:" if it.startswith("tv1:") else it for name, it in json.loads(text).items()}


def test_sidecars_store_and_deliver_what_it_says(world, cluster):
    pods = {it: ClientPod(cluster, it).create(wait=False) for it in (world.shop, world.crm)}
    for namespace, pod in pods.items():
        cluster.wait(namespace, "Ready", f"pod/{pod.name}")
        pod.produce(world.topic, json.dumps(RECORD))
    stored = [observed(it.value()) for it in cluster.kafka.consume(world.topic)]
    assert stored == [{**RECORD, "card": "tv1:", "ssn": ""}, RECORD]
    for reader, pod in pods.items():
        for writer, kept, read in zip(pods, stored, pod.consume(world.topic), strict=True):
            who = [f"--writer={writer}/default", f"--workload={reader}/default"]
            answer = world.explain(*who, json.dumps(RECORD))
            assert predicted(answer["stored"]) == kept, who
            assert predicted(answer["read"]) == observed(read), who


def test_policy_tests_run_against_the_cluster(world, tmp_path):
    test = {
        "name": "cards",
        "topic": world.topic,
        "workload": f"{world.shop}/default",
        "record": {"value": RECORD},
        "stored": {"card": {"encryptedWith": world.name}, "ssn": "masked"},
        "reads": [{"workload": f"{world.crm}/default", "gets": {"card": "clear", "city": "clear"}}],
    }
    (tmp_path / "cards.json").write_text(json.dumps({"policy": ["gone.yaml"], "tests": [test]}))
    assert b"1 passed" in topicveil("test", "--cluster", tmp_path).stdout


def test_a_processors_module_comes_from_its_config_map(cluster, release, namespace):
    example = ROOT / "examples/caesar"
    cluster.apply(example / "rule.yaml", namespace=namespace)

    def stored():
        who = ["--topic=caesar.text", "-n", namespace, "--header=encryptionKey=1"]
        return json.loads(topicveil("explain", *who, "-ojson", "-", stdin=b"HAL").stdout)["stored"]

    held = stored()
    assert held["verdict"] == "held" and "create the ConfigMap caesar" in held["reason"]
    module = f"--from-file={example / 'caesar.wat'}"
    cluster.kubectl("create", "configmap", "caesar", "-n", namespace, module)
    assert predicted(stored())["$value"] == "IBM"


def test_a_tenant_needs_no_secret_and_gets_no_answer_from_half_the_rules(
    world, cluster, apply_for_cluster, tmp_path
):
    def allow(kind, rules, namespace=None):
        head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": world.name}}
        account = {"kind": "ServiceAccount", "name": "default", "namespace": world.shop}
        role = {"kind": kind, "name": world.name}
        binding = {**head, "kind": f"{kind}Binding", "roleRef": role, "subjects": [account]}
        for it in ({**head, "kind": kind, "rules": rules}, binding):
            cluster.apply(it, namespace=namespace) if namespace else apply_for_cluster(it)

    def lists(*kinds):
        return {"apiGroups": ["topicveil.dev"], "resources": kinds, "verbs": ["list"]}

    config = yaml.safe_load(cluster.kubectl("config", "view", "--flatten"))
    token = cluster.kubectl("create", "token", "default", "-n", world.shop).strip()
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    who = [f"--workload={world.shop}/default", json.dumps(RECORD)]
    tenant = ["--kubeconfig", tmp_path / "kubeconfig", *who]

    gets = {"apiGroups": [""], "resources": ["namespaces", "serviceaccounts"], "verbs": ["get"]}
    allow("Role", [lists("piirules"), gets], world.shop)
    refused = topicveil("explain", "--topic", world.topic, *tenant, exits=2)
    assert b"clusterpiirules" in refused.stderr and not refused.stdout

    kinds = ["clusterpiirules", "encryptionkeys", "kafkaconnections", "accesspolicies"]
    allow("ClusterRole", [lists(*kinds)])
    answer = eventually(lambda: world.explain(*tenant), timeout=30)
    assert {**answer, "notes": []} == {**world.explain(*who), "notes": []}
