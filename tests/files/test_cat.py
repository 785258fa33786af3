"""Reading with a policy, a filter and another format."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import ROOT, topicveil
from harness.control import resource
from harness.kms import Vault

KEYS = ["--keyring", "keys.json"]
FIXTURES = Path(__file__).with_name("fixtures")


def ids(*arguments, exits=0):
    return [
        json.loads(line)["id"]
        for line in topicveil("cat", *arguments, exits=exits).stdout.splitlines()
    ]


@pytest.fixture
def table():
    """Three row groups of ten."""
    columns = {"id": range(30), "ssn": [f"{n:09}" for n in range(30)], "note": ["text"] * 30}
    pq.write_table(pa.table(columns), "in.parquet", row_group_size=10)


def test_columns_and_row_groups_that_are_not_needed_are_not_read(table):
    data, index = bytearray(Path("in.parquet").read_bytes()), pq.read_metadata("in.parquet")
    for group, column in [(0, 0), (2, 0), (1, 2)]:
        chunk = index.row_group(group).column(column)
        start, size = chunk.dictionary_page_offset, chunk.total_compressed_size
        data[start : start + size] = b"\xff" * size
    Path("in.parquet").write_bytes(data)

    assert ids("in.parquet", "--columns=id", "--where=record.id >= 10 && record.id < 12") == [
        10,
        11,
    ]
    assert ids("in.parquet", "--columns=id", "--where=record.ssn == '000000015'") == [15]
    assert b"Parquet" in topicveil("cat", "in.parquet", exits=2).stderr


def test_columns_are_found_through_connects_wrapper():
    rows = [(None, {"id": 1, "payload": "x"}), (None, {"id": 2}), ("v2", {"id": 3}), (None, None)]
    lines = [json.dumps({"schema": schema, "payload": row}) for schema, row in rows]
    Path("wrapped.jsonl").write_text("\n".join(lines))
    shown = topicveil("cat", "wrapped.jsonl", "--columns=id,payload").stdout
    assert [json.loads(line) for line in shown.splitlines()] == [
        {"id": 1, "payload": "x"},
        {"id": 2, "payload": {"id": 2}},
        {"id": None, "payload": {"id": 3}},
        {"id": None, "payload": None},
    ]


def test_a_filter_sees_what_the_reader_sees_and_nothing_else(table):
    where = "--where=record.ssn == '000000015'"
    Path("reader.yaml").write_text("rules: [{field: ssn, direction: fetch, action: mask}]")
    assert ids("-f", "reader.yaml", "in.parquet", where) == []
    assert len(ids("-f", "reader.yaml", "in.parquet", "--where=record.ssn == ''", exits=1)) == 30

    topicveil("protect", "-f", "encrypt.yaml", *KEYS, "in.parquet", "--to", "sealed", exits=1)
    assert ids(*KEYS, "sealed", where) == [15]
    assert ids("sealed", where, exits=1) == []


def test_leaving_a_column_out_does_not_get_round_a_rule_on_it(table):
    rule = {"field": "ssn", "type": "pattern-match", "regex": "0*[12]?[1-9]", "action": "block"}
    Path("reader.yaml").write_text(json.dumps({"rules": [rule | {"direction": "fetch"}]}))
    assert ids("-f", "reader.yaml", "in.parquet", "--columns=id", exits=1) == [0, 10, 20]


@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl"])
def test_pandas_reads_the_arrow_stream_and_the_csv(table, name):
    original = pandas.read_parquet("in.parquet")
    original.to_json("in.jsonl", orient="records", lines=True)
    topicveil("protect", "-f", "encrypt.yaml", *KEYS, name, "--to", "sealed", exits=1)

    stream = topicveil("cat", *KEYS, "sealed", "-o", "arrow").stdout
    assert pa.ipc.open_stream(stream).read_pandas().to_dict() == original.to_dict()
    text = topicveil("cat", *KEYS, "sealed", "-o", "csv").stdout
    assert pandas.read_csv(io.BytesIO(text), dtype={"ssn": str}).to_dict() == original.to_dict()


def test_text_stays_text_in_a_spreadsheet():
    record = {
        "a": "=HYPERLINK(1)",
        "b": "-2+cmd|x",
        "phone": "+1 (555) 010",
        "n": -1,
        "o": {"k": 1},
    }
    done = topicveil("cat", "-o", "csv", "-", stdin=json.dumps(record).encode())
    assert (
        done.stdout.splitlines()[1] == b"""'=HYPERLINK(1),'-2+cmd|x,+1 (555) 010,-1,"{""k"": 1}\""""
    )


def test_a_stated_workload_gets_its_view_and_is_audited():
    example = ROOT / "examples/hr"
    policy = ["-f", example / "policy.yaml", *KEYS]
    Path("in.jsonl").write_bytes(
        topicveil("protect", *policy, example / "employees.jsonl", exits=1).stdout
    )

    def read(*who, exits):
        done = topicveil("cat", *policy, "--topic=hr.employees", *who, "in.jsonl", exits=exits)
        events = [json.loads(line) for line in done.stderr.splitlines() if line.startswith(b"{")]
        return done.stdout.decode(), {event["audit"]: event for event in events}

    records, audit = read("--workload=hr/payroll", "--purpose=salary", exits=0)
    assert "10000003" in records and "Example Road" not in records and "tv1:" not in records
    assert (audit["key-granted"]["key"], audit["usage"]["records"]["decrypted"]) == ("hr-bank", 3)
    records, audit = read("--workload=hr/payroll", "--purpose=marketing", exits=2)
    assert (records, audit["topic-refused"]["purpose"]) == ("", "marketing")


@pytest.mark.parametrize("keyring", ["keyring-v1.json", "export-v1.json"])
def test_envelopes_and_key_files_of_the_first_format_open(keyring):
    passphrase = {"TOPICVEIL_PASSPHRASE": "fixture passphrase"}
    done = topicveil(
        "cat", "--keyring", FIXTURES / keyring, FIXTURES / "envelopes-v1.jsonl", env=passphrase
    )
    assert json.loads(done.stdout) == {
        "text": "Zoë",
        "number": 41,
        "object": {"a": [1]},
        "joinable": "same",
    }


def test_the_example_script_decrypts_new_envelopes_and_the_first_formats():
    def decrypt(keyring, record):
        lines = "\n".join(json.loads(record).values()).encode()
        script = [sys.executable, ROOT / "examples/decrypt.py", keyring]
        return (
            subprocess.run(script, input=lines, capture_output=True, check=True)
            .stdout.decode()
            .splitlines()
        )

    new = topicveil(
        "protect", "-f", "encrypt.yaml", *KEYS, "-", stdin=b'{"ssn":"111-22-1212"}', exits=1
    )
    assert decrypt("keys.json", new.stdout) == ["111-22-1212"]
    old = (FIXTURES / "envelopes-v1.jsonl").read_text()
    assert decrypt(FIXTURES / "keyring-v1.json", old) == ["Zoë", "41", '{"a":[1]}', "same"]


def test_a_keyring_wrapped_by_vault_holds_no_key_and_opens_only_through_it(folder):
    with Vault.running(folder) as vault:
        key = resource(
            "EncryptionKey", "default", vault={"address": vault.url, "transitKey": "kafka"}
        )
        Path("key.json").write_text(json.dumps(key))
        login = {"VAULT_ADDR": vault.url, "VAULT_TOKEN": vault.token}
        rules = ["-f", "encrypt.yaml", "-f", "key.json", *KEYS]
        sealed = topicveil("protect", *rules, "-", stdin=b'{"ssn":"1"}', env=login, exits=1).stdout
        topicveil("keys", "rotate", "default", *KEYS, env=login)

        assert topicveil("keys", "list", *KEYS).stdout.count(b"Vault") == 2
        assert "secret" not in Path("keys.json").read_text()
        assert topicveil("cat", *KEYS, "-", stdin=sealed, env=login).stdout == b'{"ssn":"1"}\n'
        refused = topicveil(
            "cat", *KEYS, "-", stdin=sealed, env=login | {"VAULT_TOKEN": "x"}, exits=2
        )
        assert b"403" in refused.stderr
