"""`explain -f`. tests/cluster/test_explain.py holds it against the cluster and real sidecars."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, topicveil
from harness.control import resource

HR = ["-f", ROOT / "examples/hr/policy.yaml", "--topic=hr.employees"]
CARD = "4111111111111111"


def explain(*arguments, stdin=b""):
    return json.loads(topicveil("explain", "-o", "json", *arguments, stdin=stdin).stdout)


def under(*manifests):
    Path("policy.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))
    return ["-f", "policy.yaml", "--topic=t", "--workload=shop/web"]


def rules(*listed, **spec):
    return resource("PiiRule", "r", topics=["t"], rules=listed, **spec)


def outcomes(stage):
    return {it["path"]: it.get("key", it.get("value", it["outcome"])) for it in stage["fields"]}


READS = resource("AccessPolicy", "p", grants=[{"serviceAccounts": ["shop/*"], "keys": ["default"]}])


def test_each_rule_set_and_grant_that_does_not_apply_has_its_reason():
    ours, theirs = (rules({"field": "a"}) for _ in range(2))
    ours["metadata"]["namespace"], theirs["metadata"]["namespace"] = "hr", "shop"
    ours["spec"]["topics"], theirs["spec"]["topics"] = ["other"], ["hr.*"]
    under(ours, theirs)
    answer = explain(*HR, "-f", "policy.yaml", "--workload=hr/payroll", "--purpose=headcount")
    assert [(it["name"], it["applies"], it["reason"]) for it in answer["ruleSets"]] == [
        ("hr", True, "it covers every namespace"),
        ("hr/r", False, "its topics are other"),
        ("shop/r", False, "it covers only the namespace shop"),
    ]
    assert [(it["applies"], it["reason"]) for it in answer["grants"]] == [
        (False, "it takes the purpose salary"),
        (True, "it is for hr/payroll, with the purpose headcount"),
        (False, "it is for hr/estates"),
        (False, "it is for hr/manager-*"),
    ]
    assert answer["ungranted"] == "deny"


def test_who_can_decrypt_includes_a_holder_of_the_key_for_other_topics():
    grants = [{"serviceAccounts": ["bank/etl"], "keys": ["hr-bank"]}]
    under(resource("AccessPolicy", "etl", topics=["bank.*"], grants=grants))
    keys = {it["name"]: it["decrypters"] for it in explain(*HR, "-f", "policy.yaml")["keys"]}
    assert [(it["serviceAccount"], it["coversTopic"]) for it in keys["hr-bank"]] == [
        ("bank/etl", False),
        ("hr/payroll", True),
    ]


def test_a_person_is_under_the_sources_rules_and_is_not_a_service_account_of_the_same_name():
    spared = '!("payroll" in workload.groups) && workload.user != "boss"'
    mask = {"direction": "fetch", "field": "phone", "action": "mask", "when": spared}
    ours, theirs = rules({"field": "card", "action": "encrypt"}, mask), rules({"field": "x"})
    ours["metadata"]["namespace"], theirs["metadata"]["namespace"] = "shop", "ads"
    people = [{"users": ["ann", "boss", "crm/sync"], "groups": ["payroll"], "keys": ["default"]}]
    policy = under(ours, theirs, READS, resource("AccessPolicy", "people", grants=people))[:-1]

    def gets(*who):
        record = json.dumps({"card": CARD, "phone": "555"})
        read = explain(*policy, "--writer=shop/web", *who, record)["read"]
        return tuple(it["outcome"] for it in read["fields"])

    assert gets("--user=ann", "-n", "shop") == gets("--user=ann") == ("clear", "masked")
    assert gets("--user=bob", "--group=payroll") == gets("--user=boss") == ("clear", "clear")
    assert gets("--user=shop/web")[0] == gets("--workload=crm/sync")[0] == "encrypted"
    answer = explain(*policy, "--user=ann", "-n", "shop")
    assert answer["workload"] == "user:ann"
    assert [it["name"] for it in answer["ruleSets"] if it["applies"]] == ["shop/r"]
    listed = topicveil("explain", *policy).stdout.decode()
    assert all(it in listed for it in ("shop/*", "user:ann", "group:payroll"))
    refused = topicveil("explain", *policy, "--user=system:serviceaccount:shop:web", exits=2)
    assert b"is no person" in refused.stderr


def test_a_writer_in_another_namespace_is_not_said_to_be_protected():
    rule = rules({"field": "card", "action": "encrypt"})
    rule["metadata"]["namespace"] = "shop"
    arguments = [*under(rule, READS), json.dumps({"card": CARD})]
    assert outcomes(explain(*arguments)["stored"]) == {"card": "default"}
    stored = explain(*arguments, "--writer=crm/sync")["stored"]
    assert (stored["verdict"], outcomes(stored)) == ("uncovered", {"card": "clear"})
    assert "only writers in shop" in explain("-f", "policy.yaml", "--topic=t")["notes"][0]


def test_a_dry_run_matches_and_protects_nothing():
    arguments = under(rules({"field": "card", "action": "encrypt"}, dryRun=True))
    answer = explain(*arguments, json.dumps({"card": CARD}))
    assert outcomes(answer["stored"]) == {"card": "clear"}
    assert answer["stored"]["findings"][0]["dryRun"] and "as it is sent" in answer["notes"][0]


def test_a_value_is_in_clear_although_its_name_is_masked_or_it_looks_like_an_envelope():
    arguments = under(rules({"type": "detect", "detectors": ["email"], "action": "mask"}))
    record = {"by": {"ann@example.com": "secret"}, "fake": "tv1:" + "A" * 80}
    assert set(outcomes(explain(*arguments, json.dumps(record))["stored"]).values()) == {"clear"}


def test_quarantine_depends_on_compaction_and_on_the_readers_key():
    arguments = under(rules({"field": "ssn", "action": "quarantine"}, quarantineKey="held"), READS)
    answer = explain(*arguments, '{"id": 1, "ssn": "1"}')
    assert (answer["stored"]["verdict"], answer["read"]["verdict"]) == ("quarantined", "withheld")
    assert outcomes(answer["stored"]) == {"id": "held", "ssn": "held"}
    assert explain(*arguments, "--compacted", '{"ssn": "1"}')["stored"]["verdict"] == "blocked"


def test_a_processor_and_streams_state_are_run_as_a_sidecar_runs_them():
    caesar = ["-f", ROOT / "examples/caesar/rule.yaml", "--topic=caesar.text"]
    answer = explain(*caesar, "--header=encryptionKey=1", "-", stdin=b"HAL\n")
    assert (outcomes(answer["stored"])["$value"], outcomes(answer["read"])["$value"]) == (
        "IBM",
        "clear",
    )
    grant = {**READS["spec"]["grants"][0], "streamsApplications": ["app"]}
    under(resource("AccessPolicy", "p", grants=[grant]))
    answer = explain("-f", "policy.yaml", "--topic=app-s-changelog", "--workload=shop/web", "[1]")
    assert outcomes(answer["stored"]) == {"$value": "default"}
    assert outcomes(answer["read"]) == {"$value": "clear"}


def avro_schema():
    fields = [
        {"name": "card", "type": ["null", "string"]},
        {"name": "photo", "type": "bytes"},
        {"name": "pins", "type": {"type": "array", "items": "long"}},
        {"name": "note", "type": "string"},
    ]
    schema = {"type": "record", "name": "shop.Order", "fields": fields}
    Path("order.avsc").write_text(json.dumps(schema))
    return "order.avsc"


def protobuf_schema():
    Path("order.proto").write_text("""syntax = "proto3"; package shop;
        import "google/protobuf/timestamp.proto";
        message Other {}
        message Order { string card = 1; bytes photo = 2; repeated int64 pins = 3;
                        string note = 4; google.protobuf.Timestamp at = 5; }""")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
    subprocess.run([*protoc, "-oorder.binpb", "order.proto"], check=True)
    return "order.binpb#shop.Order"


@pytest.mark.parametrize("schema", [avro_schema, protobuf_schema])
def test_under_a_schema_record_rules_match_and_numbers_ride_in_headers(schema):
    encrypt = {"record": "shop.Order", "action": "encrypt"}
    listed = [{**encrypt, "field": it} for it in ("card", "photo")]
    listed.append({**encrypt, "field": "pins", "encrypt": {"inHeader": True}})
    arguments = [*under(rules(*listed), READS), "--schema", schema()]
    record = {"card": CARD, "photo": "png", "pins": [0, 1234], "note": "hi"}
    answer = explain(*arguments, json.dumps(record))
    expected = {"card": "default", "photo": "default", "pins": "default", "note": "clear"}
    assert outcomes(answer["stored"]).items() >= expected.items()
    assert set(outcomes(answer["read"]).values()) == {"clear"}
    misspelt = topicveil("explain", *arguments, json.dumps({**record, "crad": ""}), exits=2)
    assert b'no field "crad"' in misspelt.stderr


def test_connects_wrapper_is_passed_through():
    fields = [{"field": "photo", "type": "bytes"}, {"field": "pin", "type": "int32"}]
    record = {
        "schema": {"type": "struct", "fields": fields},
        "payload": {"photo": "AAEC", "pin": 7},
    }
    encrypt = {"action": "encrypt", "encrypt": {"inHeader": True}}
    arguments = under(rules({"field": "photo", "action": "encrypt"}, {"field": "pin", **encrypt}))
    stored = explain(*arguments, json.dumps(record))["stored"]
    assert outcomes(stored) == {"photo": "default", "pin": "default"}


@pytest.mark.parametrize("seed", range(12))
def test_a_field_is_called_clear_exactly_if_protect_leaves_its_value(seed):
    chance, names = random.Random(seed), ["a", "b", "c", "d.e", "f/g"]

    def tree(depth):
        kind = chance.choice(["object", "object", "array", "text", "leaf"]) if depth else "leaf"
        if kind == "leaf":
            return f"v{chance.getrandbits(64):x}"
        if kind == "array":
            return [tree(depth - 1) for _ in range(2)]
        members = {name: tree(depth - 1) for name in chance.sample(names, 3)}
        return json.dumps(members) if kind == "text" else members

    def rule():
        path = ".".join(chance.choices(["a", "b", "c", "*"], k=chance.randint(1, 3)))
        return {"field": path, "action": chance.choice(["mask", "encrypt"])}

    record = json.dumps({name: tree(3) for name in names}).encode()
    arguments = under(rules({"field": "a", "action": "mask"}, rule(), rule(), rule()))
    stored = topicveil("protect", *arguments, "--keyring=k", "-", stdin=record, exits=1).stdout
    fields = explain(*arguments, "-", stdin=record)["stored"]["fields"]
    assert len(fields) >= len(names)
    for field in fields:
        assert (field["outcome"] == "clear") == (field["sent"].encode() in stored), field


@pytest.mark.parametrize(
    "content, cause",
    [
        (b'{"a":1}\n{"a":2}\n', b"several records"),
        ('{"a":1}'.encode("utf-16"), b"UTF-16"),
        (b"", b"it is empty"),
        (b" " * (5 << 20), b"4 MiB"),
    ],
    ids=["lines", "utf-16", "empty", "large"],
)
def test_a_file_that_is_not_one_record_is_refused(content, cause):
    assert cause in topicveil("explain", *HR, "-", stdin=content, exits=2).stderr


def test_a_record_saved_on_windows_is_explained_and_one_too_deep_is_refused():
    record = b'{"bank": {"account": "1"}}'
    saved = explain(*HR, "-", stdin=b"\xef\xbb\xbf" + record + b"\r\n")
    assert saved == explain(*HR, record.decode())
    deep = b'{"bank":' * 50_000 + b"1" + b"}" * 50_000
    assert b"cannot be compared" in topicveil("explain", *HR, "-", stdin=deep, exits=2).stderr
