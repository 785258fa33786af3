"""`proxy --workload` applies the rules that the workload's sidecar would."""

import json

from harness import eventually
from harness.control import resource


def policy(*sets, keys=()):
    manifests = [resource("EncryptionKey", it) for it in keys]
    for namespace, rule in sets:
        manifests.append(resource("PiiRule", "r", rules=[rule]))
        manifests[-1]["metadata"]["namespace"] = namespace
    return "\n---\n".join(map(json.dumps, manifests))


def test_other_namespaces_rules_and_an_edit_with_a_misspelt_key_are_not_applied(kafka, start_proxy):
    theirs, ours = ("shop", {"field": "a", "action": "mask"}), {"field": "b", "action": "mask"}
    proxy = start_proxy(policy(theirs, ("crm", ours)), kafka.bootstrap, "--workload=crm/sync")
    misspelt = {"field": "b", "action": "encrypt", "encrypt": {"key": "crads"}}
    proxy.write_rules(policy(theirs, ("crm", misspelt), keys=["cards"]))
    eventually(lambda: "the last valid rules stay in force" in proxy.log(), "the edit's refusal")

    topic = kafka.create_topic()
    kafka.produce(topic, ['{"a":"1","b":"1"}'], via=proxy.bootstrap)
    assert kafka.events(topic) == [{"a": "1", "b": ""}]
    assert proxy.log().count("PiiRule shop/r is left out") == 1
    assert "crads" in proxy.log() and not proxy.keyring.exists()
