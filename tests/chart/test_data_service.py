"""The chart's data service as Helm renders it, with no cluster."""

import base64
import json

import pytest
import yaml
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from .test_chart import template

SOURCES = [
    {"name": "hr/employees", "path": "/data/it's: {x}", "namespace": "hr"},
    {"topic": "hr.*", "namespace": "hr", "connection": "eu", "splitRecords": 1_000_000},
]
OWN_SECRETS = {"signingSecret": "signing", "tls": {"secret": "certificate"}}


def values(**service):
    return {"dataService": {"enabled": True, "sources": SOURCES, **service}}


def render(values):
    documents = yaml.safe_load_all(template(values).stdout)
    return {(it["kind"], it["metadata"]["name"]): it for it in documents if it}


def pod(objects, name="topicveil-service"):
    return objects["Deployment", name]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def plain():
    return render(values(tls={"names": ["data.example.com"]}))


@pytest.mark.parametrize("off", [{}, {"dataService": None}])
def test_it_is_off_by_default_and_nobody_may_then_ask_for_others(off):
    assert "topicveil-service" not in template(off).stdout


def test_the_operator_knows_its_account_which_has_no_role(plain):
    account = pod(plain)["serviceAccountName"]
    assert f"--data-service-account={account}" in pod(plain, "topicveil")["containers"][0]["args"]
    assert plain["ServiceAccount", account]["automountServiceAccountToken"] is False
    subjects = [each["name"] for it in plain.values() for each in it.get("subjects", [])]
    assert "topicveil" in subjects and account not in subjects


def test_its_pods_are_not_taken_for_the_operators(plain):
    labels = plain["Deployment", "topicveil-service"]["spec"]["template"]["metadata"]["labels"]
    for name, selects in [("topicveil", False), ("topicveil-service", True)]:
        assert (plain["Service", name]["spec"]["selector"].items() <= labels.items()) == selects


def test_the_sources_and_their_connections_reach_it_as_written(plain):
    text = plain["ConfigMap", "topicveil-service"]["data"]["sources.yaml"]
    assert json.loads(text) == {"sources": SOURCES} and "1000000" in text
    environment = {it["name"]: it.get("value") for it in pod(plain)["containers"][0]["env"]}
    assert environment["TOPICVEIL_CONNECTIONS"] == "default,eu"


@pytest.mark.parametrize("name", ["topicveil-service.default.svc", "data.example.com", "localhost"])
def test_the_published_authority_vouches_for_the_certificate(plain, name):
    authority = plain["ConfigMap", "topicveil-service-ca"]["data"]["ca.crt"].encode()
    leaf = base64.b64decode(plain["Secret", "topicveil-service-tls"]["data"]["tls.crt"])
    policy = PolicyBuilder().store(Store(x509.load_pem_x509_certificates(authority)))
    chain = policy.build_server_verifier(x509.DNSName(name)).verify(
        x509.load_pem_x509_certificate(leaf), []
    )
    assert len(chain) == 2


def test_the_authoritys_key_is_not_mounted(plain):
    secrets = [it["secret"] for it in pod(plain)["volumes"] if "secret" in it]
    mounted = {item["key"] for secret in secrets for item in secret["items"]}
    assert mounted == {"tls.crt", "tls.key", "secret"}


def test_with_secrets_of_ones_own_it_renders_the_same_text_each_time():
    first, second = (template(values(**OWN_SECRETS)).stdout for _ in range(2))
    assert first == second and "kind: Secret" not in first


def test_volumes_credentials_and_the_network_policy_are_passed_on():
    given = {
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "lake"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "envFrom": [{"secretRef": {"name": "s3"}}],
        "credentialsSecret": "login",
        "allowFrom": [{"namespaceSelector": {"matchLabels": {"team": "hr"}}}],
        "podSecurityContext": {"fsGroup": 2000},
        "replicas": 0,
    }
    objects = render(
        values(**given, **OWN_SECRETS) | {"telemetry": {"podMonitor": {"enabled": True}}}
    )
    spec = pod(objects)
    [container] = spec["containers"]
    assert spec["volumes"][-1:] == given["volumes"]
    assert container["volumeMounts"][-1:] == given["volumeMounts"]
    assert container["envFrom"] == given["envFrom"]
    secrets = {it["secret"]["secretName"] for it in spec["volumes"] if "secret" in it}
    assert secrets == {"login", "signing", "certificate"}
    assert "--credentials=/etc/topicveil/kafka" in container["args"]
    assert spec["securityContext"].items() > {("fsGroup", 2000), ("runAsNonRoot", True)}
    assert objects["Deployment", "topicveil-service"]["spec"]["replicas"] == 0
    policy = objects["NetworkPolicy", "topicveil-service"]["spec"]
    assert policy["ingress"][0]["from"] == given["allowFrom"]
    assert ("PodMonitor", "topicveil-service") in objects


@pytest.mark.parametrize(
    ("service", "named"),
    [
        ({"sources": []}, "sources"),
        ({"sources": [{"topic": "hr.*"}]}, "namespace"),
        ({"sources": [{"name": "hr", "namespace": "hr"}]}, "path"),
        ({"replica": 3}, "replica"),
        ({"tls": {"names": ["10.0.0.1"]}}, "names"),
    ],
)
def test_the_values_schema_names_a_mistake(service, named):
    done = template(values(**service), check=False)
    assert done.returncode != 0 and "schema" in done.stderr and named in done.stderr
