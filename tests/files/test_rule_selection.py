"""Which rule sets apply to a workload without Kubernetes, and which keys they may name."""

import json
from pathlib import Path

import pytest

from harness import topicveil
from harness.control import resource

RECORD = b'{"a":"1","b":"1","c":"1"}\n'


def masks(field, namespace=None, kind="PiiRule", **spec):
    made = resource(kind, field, rules=[{"field": field, "action": "mask"}], **spec)
    made["metadata"] |= {"namespace": namespace} if namespace else {}
    return made


def core(kind, name, **labels):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}}


def write(*manifests):
    Path("policy.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))


def protect(*arguments, exits=1):
    command = ["protect", "-f", "policy.yaml", "--topic=t", *arguments, "-"]
    done = topicveil(*command, stdin=RECORD, exits=exits)
    masked = [name for name, value in json.loads(done.stdout or "{}").items() if value != "1"]
    return "".join(masked), done.stderr.decode()


def test_a_workload_gets_its_own_namespaces_rules_and_hears_of_the_others():
    write(masks("a", "shop"), masks("b", "crm"), masks("c"))
    masked, said = protect("--workload=crm/sync")
    assert masked == "bc"
    assert "PiiRule shop/a is left out: it covers only the namespace shop" in said
    assert said.count("is left out") == 1
    assert protect()[0] == "abc"


def test_protect_fails_if_only_other_namespaces_have_rules():
    write(masks("a", "shop"))
    masked, said = protect("--workload=crm/sync", exits=2)
    assert masked == "" and "shop/a is left out" in said and "no rule applies" in said


def test_a_reader_is_not_under_another_namespaces_fetch_rules():
    rule = masks("a", "shop")
    rule["spec"]["rules"][0]["direction"] = "fetch"
    write(rule)
    cat = ["cat", "-f", "policy.yaml", "--topic=t", "-"]
    assert topicveil(*cat, "--workload=crm/sync", stdin=RECORD).stdout == RECORD
    assert topicveil(*cat, "--workload=shop/web", stdin=RECORD, exits=1).stdout != RECORD


@pytest.mark.parametrize(
    "namespaces, flags, expected",
    [
        ([core("Namespace", "crm", tier="pci")], [], "ab"),
        ([core("Namespace", "crm")], [], "b"),
        ([], ["--namespace-label=tier=pci"], "ab"),
        ([core("Namespace", "crm", tier="pci")], ["--namespace-label=tier=web"], "b"),
        ([core("Namespace", "shop")], [], "ab"),
    ],
)
def test_a_selector_sees_the_namespaces_labels_and_applies_in_doubt(namespaces, flags, expected):
    def selecting(field, labels):
        return masks(field, kind="ClusterPiiRule", namespaceSelector={"matchLabels": labels})

    name = "kubernetes.io/metadata.name"
    sets = [("a", {"tier": "pci"}), ("b", {name: "crm"}), ("c", {name: "shop"})]
    write(*(selecting(*it) for it in sets), *namespaces)
    masked, said = protect("--workload=crm/sync", *flags)
    assert masked == expected
    is_known = flags or namespaces[0]["metadata"]["name"] == "crm"
    assert ("the labels of crm are unknown" in said) != bool(is_known)


def test_conditions_see_the_labels_of_a_service_account_in_the_files():
    rule = masks("a")
    rule["spec"]["rules"][0]["when"] = 'workload.labels.cleared != "yes"'
    write(rule, core("ServiceAccount", "sync", cleared="yes"))
    assert protect("--workload=crm/sync", exits=0)[0] == ""
    assert protect("--workload=crm/other")[0] == "a"


def test_validate_refuses_a_selector_that_the_operator_would():
    selector = {"matchExpressions": [{"key": "tier", "operator": "Is"}]}
    write(masks("a", kind="ClusterPiiRule", namespaceSelector=selector))
    assert b"namespaceSelector" in topicveil("validate", "-f", "policy.yaml", exits=2).stderr


def encrypts(key):
    rules = [{"field": "a", "action": "encrypt", "encrypt": {"key": key}}]
    return resource("PiiRule", "r", rules=rules)


CARDS = resource("EncryptionKey", "cards")
QUARANTINES = resource(
    "PiiRule", "r", quarantineKey="crads", rules=[{"field": "a", "action": "quarantine"}]
)
GRANTS = resource("AccessPolicy", "p", grants=[{"serviceAccounts": ["a/b"], "keys": ["crads"]}])


@pytest.mark.parametrize("naming", [encrypts("crads"), QUARANTINES, GRANTS])
def test_validate_refuses_a_key_that_the_files_do_not_declare(naming):
    write(naming)
    Path("keys.yaml").write_text(json.dumps(CARDS))
    topicveil("validate", "-f", "policy.yaml")
    said = topicveil("validate", "-f", "policy.yaml", "-f", "keys.yaml", exits=2).stderr.decode()
    assert "policy.yaml:1: " in said and '"crads"' in said and "cards" in said


@pytest.mark.parametrize(
    "writer", [["protect", "-"], ["proxy", "--bootstrap=127.0.0.1:1", "--listen=127.0.0.1:0"]]
)
def test_a_writer_makes_no_key_that_the_files_do_not_declare(writer):
    write(CARDS, encrypts("crads"))
    done = topicveil(*writer, "-f", "policy.yaml", "--keyring=keys.json", stdin=RECORD, exits=2)
    assert b'"crads"' in done.stderr and not done.stdout and not Path("keys.json").exists()


def test_default_and_a_key_that_already_holds_data_need_no_declaration():
    write(CARDS, encrypts("default"))
    topicveil("validate", "-f", "policy.yaml")
    assert protect("--keyring=keys.json")[0] == "a"
    write(encrypts("older"))
    protect("--keyring=keys.json")
    write(CARDS, encrypts("older"))
    masked, said = protect("--keyring=keys.json")
    assert masked == "a" and 'no EncryptionKey is named "older"' in said
