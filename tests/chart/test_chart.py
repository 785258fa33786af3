"""The chart as Helm renders it, with no cluster."""

import json
import tomllib

import pytest
import yaml

from harness import ROOT
from harness.process import run

CHART = ROOT / "charts/topicveil"
EVERYTHING = {
    "image": {"repository": "example.com:5000/topicveil", "tag": "1", "pullSecrets": ["pull"]},
    "defaultConnection": {"bootstrap": ["[::1]:9092"], "tls": {}},
    "enforce": {"allNamespaces": True, "exemptServiceAccounts": ["kafka/*"]},
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/a"}},
    "operator": {
        "tolerations": [{"operator": "Exists"}],
        "podLabels": {"team": "it's: {x}"},
        "hostNetwork": True,
        "port": 10260,
        "adminPort": 10261,
        "extraContainers": [{"name": "kms", "image": "kms", "args": ["it's: {x}"]}],
        "extraVolumes": [{"name": "kms", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "kms", "mountPath": "/kms"}],
    },
    "telemetry": {
        extra: {"enabled": True, "labels": {"release": "metrics"}}
        for extra in ("podMonitor", "alerts", "dashboard")
    },
}


def template(values, chart=CHART, check=True):
    command = ["helm", "template", "t", chart, "--kube-version=1.34.0", "--values=-"]
    return run(command, json.dumps(values), check)


def objects(values, kind):
    documents = yaml.safe_load_all(template(values).stdout)
    return [document for document in documents if document and document["kind"] == kind]


def test_generated_files_are_not_stale():
    run([ROOT / "charts/generate", "--check"])


def test_the_chart_has_the_version_of_the_binary():
    cargo = tomllib.loads((ROOT / "Cargo.toml").read_text())
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == cargo["workspace"]["package"]["version"]


def test_rendering_twice_and_from_the_package_gives_the_same_text_with_no_certificate(tmp_path):
    run(["helm", "lint", "--strict", "--kube-version=1.34.0", CHART])
    run(["helm", "package", CHART, "--destination", tmp_path])
    [package] = tmp_path.glob("*.tgz")
    first, second, packaged = (template(EVERYTHING, it).stdout for it in (CHART, CHART, package))
    assert first == second == packaged
    assert "caBundle:" not in first and "kind: Secret" not in first


def test_every_definition_is_a_template_that_is_kept():
    definitions = objects({}, "CustomResourceDefinition")
    policies = [each["metadata"]["annotations"]["helm.sh/resource-policy"] for each in definitions]
    assert policies == ["keep"] * 6


def test_neither_argo_cd_nor_flux_may_prune_the_keys_namespace_or_a_definition():
    for file in ("namespace.yaml", "definitions.yaml"):
        for each in yaml.safe_load_all((ROOT / "manifests" / file).read_text()):
            notes = each["metadata"]["annotations"]
            assert notes["argocd.argoproj.io/sync-options"] == "Delete=false,Prune=false"
            assert notes["kustomize.toolkit.fluxcd.io/prune"] == "disabled"


@pytest.mark.parametrize("kind", ["Mutating", "Validating"])
def test_aks_is_told_to_leave_the_webhooks_alone(kind):
    [webhooks] = objects({}, f"{kind}WebhookConfiguration")
    assert webhooks["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}


def test_the_operators_service_has_an_address_in_each_family():
    [service] = objects({}, "Service")
    assert service["spec"]["ipFamilyPolicy"] == "PreferDualStack"


def test_the_operator_can_have_a_role_the_nodes_network_and_a_neighbour():
    [account], [deployment] = (objects(EVERYTHING, it) for it in ("ServiceAccount", "Deployment"))
    assert account["metadata"]["annotations"] == EVERYTHING["serviceAccount"]["annotations"]
    pod, values = deployment["spec"]["template"]["spec"], EVERYTHING["operator"]
    assert (pod["hostNetwork"], pod["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    operator, *others = pod["containers"]
    assert [it["containerPort"] for it in operator["ports"]] == [10260, 10261]
    assert {"--listen=[::]:10260", "--admin-port=10261"} < set(operator["args"])
    assert others == values["extraContainers"]
    assert pod["volumes"][1:] == values["extraVolumes"]
    assert operator["volumeMounts"][1:] == values["extraVolumeMounts"]


def test_values_reach_the_operator_as_written():
    [deployment] = objects(EVERYTHING, "Deployment")
    pod = deployment["spec"]["template"]
    assert pod["metadata"]["labels"]["team"] == "it's: {x}"
    assert pod["spec"]["tolerations"] == [{"operator": "Exists"}]
    environment = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
    injection = json.loads(environment["TOPICVEIL_INJECTION"])
    assert injection["defaultConnection"] == EVERYTHING["defaultConnection"]


@pytest.mark.parametrize(
    ("kind", "count"), [("PodMonitor", 3), ("PrometheusRule", 1), ("ConfigMap", 1)]
)
def test_telemetry_objects_are_optional_and_carry_their_labels(kind, count):
    assert objects({}, kind) == []
    labels = [each["metadata"]["labels"]["release"] for each in objects(EVERYTHING, kind)]
    assert labels == ["metrics"] * count


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"enforce": {"allNamespace": True}}, "allNamespace"),
        ({"enforce": {"allNamespaces": "false"}}, "allNamespaces"),
        ({"enforce": {"exemptServiceAccounts": ["broker"]}}, "exemptServiceAccounts"),
        ({"enforce": {"exceptNamespaces": ["a' || true"]}}, "exceptNamespaces"),
        ({"sidecar": {"capture": "iptables"}}, "capture"),
        ({"sidecar": {"resources": {"limits": {"memory": "1GB"}}}}, "memory"),
        ({"defaultConnection": {"bootstrap": ["kafka"]}}, "bootstrap"),
        ({"defaultConnection": {"violationsTopic": "v"}}, "bootstrap"),
    ],
)
def test_the_values_schema_names_a_mistake(values, named):
    done = template(values, check=False)
    assert done.returncode != 0 and "schema" in done.stderr and named in done.stderr


def test_the_values_schema_knows_every_field_of_a_connection():
    def fields(schema):
        if reference := schema.get("$ref"):
            schema = values["definitions"][reference.rpartition("/")[2]]
        if choices := schema.get("enum"):
            return set(choices) - {None}
        return {name: fields(field) for name, field in schema.get("properties", {}).items()}

    values = json.loads((CHART / "values.schema.json").read_text())
    definitions = objects({}, "CustomResourceDefinition")
    [ours] = (
        each["spec"] for each in definitions if each["spec"]["names"]["kind"] == "KafkaConnection"
    )
    spec = ours["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert fields(values["properties"]["defaultConnection"]) == fields(spec)
