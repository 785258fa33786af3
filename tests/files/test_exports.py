"""JSON Lines as Connect, MongoDB and Python write them."""

import json
import math
from pathlib import Path

import pytest

from harness import topicveil

KEYS = ["--keyring", "keys.json"]
FIELDS = [{"type": "int64", "field": "id"}, {"type": "string", "field": "ssn"}]
WRAPPED = [
    {"schema": {"type": "struct", "fields": FIELDS}, "payload": {"id": id, "ssn": f"A-{id}"}}
    for id in (1, 2)
]


def save(records):
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return "in.jsonl"


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("path", ["id", "payload.id"])
def test_where_and_purge_take_both_spellings_of_a_wrapped_field(path):
    name = save(WRAPPED)
    assert lines(topicveil("cat", name, "--where", f"record.{path} == 2")) == WRAPPED[1:]

    Path("ids.txt").write_text("2\n")
    topicveil("purge", "--subjects", "ids.txt", "--subject-field", path, name)
    assert lines(topicveil("cat", name)) == WRAPPED[:1]


def test_where_sees_null_and_empty_elements():
    records = [{"consents": [{"ok": True}, last]} for last in ({"ok": True}, {"ok": None}, {})]
    name = save(records)
    agreed = topicveil("cat", name, "--where", "record.consents.all(c, c.ok)", exits=1)
    assert lines(agreed) == records[:1] and b"not be evaluated on 2 records" in agreed.stderr
    unanswered = "record.consents.exists(c, !has(c.ok))"
    assert lines(topicveil("cat", name, "--where", unanswered)) == records[1:]


def test_nan_and_infinity_are_kept_and_are_null_in_columns():
    name = save([{"ssn": "A-1", "a": math.nan, "b": -math.inf, "c": 'a "NaN"'}])
    written = topicveil("protect", "-f", "encrypt.yaml", *KEYS, name, exits=1).stdout
    assert b"A-1" not in written
    assert topicveil("cat", *KEYS, "-", stdin=written).stdout == Path(name).read_bytes()
    assert topicveil("cat", name, "-o", "csv").stdout == b'ssn,a,b,c\nA-1,,,"a ""NaN"""\n'


def test_scan_finds_pii_in_keys_and_suggests_a_rule_that_refuses_nothing():
    name = save([{"seen": {"ann@example.com": 3}}])
    listed = topicveil("scan", name, exits=1).stdout.decode()
    assert "seen.*" in listed and "email" in listed and "ann@" not in listed

    suggested = topicveil("scan", name, "--suggest", exits=1).stdout
    assert b"NOT PROTECTED" in suggested
    Path("found.yaml").write_bytes(suggested.replace(b"action: report", b"action: mask"))
    masked = topicveil("protect", "-f", "found.yaml", name, exits=1)
    assert lines(masked) == [{"seen": {"[email]": 3}}]
