"""`topicveil test`: it fails when it should, and cannot pass with nothing tested."""

import random
import re
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, binary, topicveil

POLICY = """\
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: orders, namespace: shop}
spec:
  topics: [orders]
  rules:
    - {field: card, action: encrypt, encrypt: {key: cards}}
    - {in: headers, field: email, action: mask}
---
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: cards}
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: billing}
spec:
  grants: [{serviceAccounts: [bank/billing], keys: [cards]}]
"""
TESTS = """\
tests:
  - name: cards
    topic: orders
    workload: shop/web
    record:
      key: k
      headers: {email: ann@example.com}
      value: {card: "4111111111111111", country: NO}
    stored: {card: {encryptedWith: cards}, $headers.email: masked, country: {equals: NO}}
    reads:
      - {workload: bank/billing, gets: {$key: clear, $value: clear}}
"""


def run(tests=TESTS, policy=POLICY, *arguments, exits=0):
    Path("ci").mkdir(exist_ok=True)
    Path("ci/policy.yaml").write_text(policy)
    Path("ci/orders.yaml").write_text(tests)
    done = topicveil("test", "ci", *arguments, exits=exits)
    return (done.stdout + done.stderr).decode()


def edited(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def test_the_examples_pass_and_so_does_the_manuals():
    assert topicveil("test", ROOT / "examples").stdout.endswith(b"5 passed, 0 failed\n")
    page = (ROOT / "docs/explain.md").read_text()
    shown = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    assert "1 passed" in run(shown, POLICY, "-f", ROOT / "examples/hr/policy.yaml")


def test_tests_run_against_the_manifests_beside_them_however_they_were_saved():
    assert "1 passed, 0 failed" in run()
    assert "1 passed, 0 failed" in run("\ufeff---\n" + TESTS.replace("\n", "\r\n"))
    assert b"1 passed" in topicveil("test", "ci/orders.yaml").stdout


@pytest.mark.parametrize(
    "old, new, failure",
    [
        ("field: card", "field: crad", "stored: card is clear, and was expected to be encrypted"),
        ("  topics:", "  dryRun: true\n  topics:", "stored: $headers.email is clear"),
        ("{key: cards}", "{key: default}", "card is encrypted with default"),
        ("bank/billing", "bank/biling", "read by bank/billing: card is encrypted with cards"),
        ("action: mask", "action: block", "the record is blocked (rule shop/orders[1]"),
        ("action: encrypt, encrypt: {key: cards}", "action: mask", 'card is masked as ""'),
    ],
)
def test_a_change_to_the_policy_fails_the_test_and_names_the_field(old, new, failure):
    said = run(TESTS, edited(POLICY, old, new), exits=1)
    assert failure in said and "ci/orders.yaml:2: " in said and "0 passed, 1 failed" in said


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("tests:", "test:", "neither `tests:` nor"),
        (TESTS, "tests: []", "`tests` are empty"),
        (TESTS, "rules: []", "no file in it has `tests:`"),
        (TESTS, "", "neither `tests:` nor"),
        (TESTS, TESTS + "---\n" + TESTS, "one YAML document"),
        (TESTS, TESTS + TESTS.removeprefix("tests:\n"), "an earlier test has this name"),
        ("reads:", "raeds:", "raeds"),
        ("headers: {", "header: {", "header"),
        ("gets:", "get:", "get"),
        ("{$key: clear, $value: clear}", "{}", "give fields with their outcomes"),
        ("{$key: clear, $value: clear}", "blocked", "one of withheld, denied, held"),
        ("$key: clear", "$key: ", "$key: write clear"),
        ("$key: clear", "$key: clear, $key: masked", "$key"),
        ("masked", "maksed", "write clear, encrypted"),
        ("country: {", "contry: {", "the record has no field contry"),
        ("$key: clear", "$key.id: clear", "the record has no field $key.id"),
        ("topic: orders", "topic: order", "no rule set covers shop/web on order"),
        ("shop/web", "shpo/web", "no rule set covers shpo/web"),
        ("shop/web", "web", "namespace/service-account"),
        ("    reads:", "    unread: [no-shema]\n    reads:", "no-shema"),
        ("tests:", "policy: [gone.yaml]\ntests:", "gone.yaml"),
    ],
    ids=lambda it: it[:20],
)
def test_a_test_that_might_test_nothing_is_an_error(old, new, cause):
    assert cause in run(edited(TESTS, old, new), exits=2)


def test_a_misspelt_key_in_the_policy_is_an_error():
    assert '"crads"' in run(TESTS, edited(POLICY, "{key: cards}", "{key: crads}"), exits=2)


def test_a_selector_is_never_guessed():
    policy = edited(POLICY, "kind: PiiRule", "kind: ClusterPiiRule")
    policy = edited(policy, "  topics:", "  namespaceSelector: {matchLabels: {a: b}}\n  topics:")
    tests = TESTS[: TESTS.index("    reads:")]
    assert "give `namespaceLabels` for shop/web" in run(tests, policy, exits=2)
    run(tests + "    namespaceLabels: {a: b}", policy)
    uncovered = tests[: tests.index("    stored:")] + "    stored: uncovered\n"
    run(uncovered + "    namespaceLabels: {}", policy)
    run(uncovered + "    namespaceLabels: {a: b}", policy, exits=1)


def test_what_passes_unread_fails_unless_it_is_expected():
    policy = edited(POLICY, "  topics:", "  onUnreadable: report\n  topics:")
    test = "name: n, topic: orders, workload: shop/web, record: {value: '{\"card'}"
    tests = f"tests: [{{{test}, stored: {{$value: clear}}"
    assert "malformed" in run(tests + "}]", policy, exits=1)
    run(tests + ", unread: [malformed]}]", policy)


def test_a_typo_in_the_record_cannot_stand_in_for_a_rule():
    test = "tests: [{name: n, topic: orders, workload: shop/web, record: {value: '{pw: 1}'}"
    assert "only because it is unreadable" in run(test + ", stored: blocked}]", exits=1)
    run(test + ", stored: blockedAsUnreadable}]")
    blocking = edited(POLICY, "action: mask", "action: block")
    tests = TESTS[: TESTS.index("    stored:")] + "    stored: blockedAsUnreadable"
    assert "not because it is unreadable" in run(tests, blocking, exits=1)


@pytest.mark.parametrize(("name", "text"), [("a.json", '{"Tests": []}'), ("a.tests.json", "[]")])
def test_json_that_was_meant_as_tests_is_not_passed_over(name, text):
    run()
    Path("ci", name).write_text(text)
    assert name in run(exits=2)


def test_no_field_passes_unseen():
    def test(value, stored):
        record = f"record: {{value: {value}}}"
        return (
            f"tests: [{{name: n, topic: orders, workload: shop/web, {record}, stored: {stored}}}]"
        )

    assert "b checks nothing" in run(test("{b: {c: 1}}", "{b: encrypted, b.c: clear}"), exits=2)
    assert "cannot be compared" in run(test("'{\"n\": 1e999}'", "{$value: masked}"), exits=2)
    keeping = edited(POLICY, "encrypt, encrypt: {key: cards}", "mask, mask: {keepLast: 12}")
    inner = '{card: \'{"a": "1", "b": "SECRET"}\'}'
    assert "card.b is clear" in run(test(inner, "{card.b: masked}"), keeping, exits=1)


def test_a_damaged_file_gets_an_answer_and_no_crash():
    chance = random.Random(15)
    run()
    for _ in range(40):
        at = chance.randrange(len(TESTS))
        piece = chance.choice(["", "{", "[" * 5000, "*a", "\\", ".", "\0", "é", ": ", "\n"])
        Path("ci/orders.yaml").write_text(TESTS[:at] + piece + TESTS[at + chance.randrange(4) :])
        done = subprocess.run([binary(), "test", "ci", "-f", "ci/policy.yaml"], capture_output=True)
        assert done.returncode in (0, 1, 2) and b"panic" not in done.stderr, done.stderr


def test_a_reader_can_be_a_person():
    policy = POLICY.replace("serviceAccounts: [bank/billing]", "groups: [finance]")
    member = TESTS.replace("workload: bank/billing", "user: ann, groups: [finance]")
    run(member, policy)
    assert "read by user:ann" in run(member.replace("[finance]", "[sales]"), policy, exits=1)
    assert "or a `user`" in run(member.replace("user: ann", "workload: a/b"), policy, exits=2)
