"""Records with no Kafka framing around them: rows, cells and bare datums."""

import csv
import hashlib
import io
import json
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import topicveil

KEYS = ["--keyring", "keys.json"]
EMAIL = "ann@example.com"


def write_avro(schema, records):
    with open("in.avro", "wb") as file:
        fastavro.writer(file, schema, records)


@pytest.mark.parametrize("kind", [pa.dictionary(pa.int32(), pa.string()), pa.string_view()])
@pytest.mark.parametrize("action", ["mask", "block"])
def test_a_removed_value_does_not_come_out_with_the_other_rows_of_its_row_group(kind, action):
    harmless = ["nothing to see in this one"] * 2500
    notes = pa.array([*harmless, EMAIL, *harmless], kind)
    pq.write_table(pa.table({"note": notes}), "in.parquet", compression="none")
    for direction, command in [("produce", ["protect"]), ("fetch", ["cat", "-o", "arrow"])]:
        rule = {"field": "note", "type": "detect", "action": action, "direction": direction}
        Path("r.yaml").write_text(json.dumps({"rules": [rule]}))
        out = topicveil(*command, "-f", "r.yaml", "in.parquet", exits=1).stdout
        assert b"nothing to see" in out and EMAIL.encode() not in out


def test_an_avro_container_of_bare_bytes_is_encrypted_and_opened():
    records = [b"536-22-1001", b"\xff" * 100]
    write_avro("bytes", records)
    Path("all.yaml").write_text("rules: [{action: encrypt}]")
    sealed = topicveil("protect", "-f", "all.yaml", *KEYS, "in.avro", exits=1).stdout
    assert [it[:4] for it in fastavro.reader(io.BytesIO(sealed))] == [b"tv1\0"] * 2
    Path("sealed.avro").write_bytes(sealed)
    topicveil("cat", *KEYS, "sealed.avro", "--to", "out")
    assert list(fastavro.reader(io.BytesIO(Path("out/sealed.avro").read_bytes()))) == records


def test_a_condition_reads_one_of_several_csv_columns_under_one_name():
    Path("in.csv").write_text("user.id,user.city\n1,Oslo\n2,Rome\n")
    out = topicveil("cat", "in.csv", "--where", "record.user.id == '2'").stdout
    assert out == b"user.id,user.city\n2,Rome\n"


@pytest.mark.parametrize("name", ["in.avro", "in.parquet", "in.csv", "in.txt"])
def test_a_rule_on_the_payload_can_block_a_record_and_cannot_encrypt_it(name):
    values = [EMAIL, "harmless"]
    write_avro("string", values)
    pq.write_table(pa.table({"note": values}), "in.parquet", compression="none")
    Path("in.csv").write_text("\n".join(["note", *values]))
    Path("in.txt").write_text("\n".join(values))

    Path("r.yaml").write_text("rules: [{in: payload, type: detect, action: block}]")
    out = topicveil("protect", "-f", "r.yaml", name, exits=1).stdout
    assert b"harmless" in out and EMAIL.encode() not in out

    Path("r.yaml").write_text("rules: [{in: payload, action: encrypt}]")
    refused = topicveil("protect", "-f", "r.yaml", *KEYS, name, exits=2)
    assert b"the file cannot hold" in refused.stderr and EMAIL.encode() not in refused.stdout


def write_rows(rows):
    """As in.avro, in.parquet and in.csv."""
    fields = [{"name": name, "type": "string"} for name in rows[0]]
    write_avro({"type": "record", "name": "Row", "fields": fields}, rows)
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet", compression="none")
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    Path("in.csv").write_text("".join(",".join(line) + "\n" for line in lines))


def read_rows(name, content):
    if name.endswith(".avro"):
        return list(fastavro.reader(io.BytesIO(content)))
    if name.endswith(".parquet"):
        return pq.read_table(io.BytesIO(content)).to_pylist()
    return list(csv.DictReader(io.StringIO(content.decode())))


@pytest.mark.parametrize("name", ["in.avro", "in.parquet", "in.csv"])
def test_a_rule_on_the_payload_masks_what_it_detects_whatever_the_next_fields_length(name):
    notes = ["x" * length for length in range(1, 131)]
    write_rows([{"card": "4111111111111111", "note": note, "ssn": "1"} for note in notes])
    detecting = "{in: payload, type: detect, detectors: [credit-card], action: mask}"
    rules = f"[{{field: ssn, action: mask}}, {detecting}]"
    Path("r.yaml").write_text(f"rules: {rules}")
    out = topicveil("protect", "-f", "r.yaml", name, exits=1).stdout
    assert read_rows(name, out) == [{"card": "*" * 16, "note": note, "ssn": ""} for note in notes]


def test_a_rule_on_the_payload_masks_what_it_detects_in_a_line():
    Path("in.txt").write_text(f"mail {EMAIL} now\n")
    Path("r.yaml").write_text("rules: [{in: payload, type: detect, action: mask}]")
    assert topicveil("protect", "-f", "r.yaml", "in.txt", exits=1).stdout == b"mail [email] now\n"


# Both halves turn every x into Q, and every Q into x.
SWAP = """
(module
  (memory (export "memory") 1)
  (func (export "allocate") (param i32) (result i32) (i32.const 16))
  (func (export "writer") (export "reader")
    (param $start i32) (param $length i32) (param i32 i32) (result i64)
    (local $at i32) (local $byte i32)
    (local.set $at (i32.add (local.get $start) (local.get $length)))
    (loop $next
      (local.set $at (i32.sub (local.get $at) (i32.const 1)))
      (local.set $byte (i32.load8_u (local.get $at)))
      (if (i32.or (i32.eq (local.get $byte) (i32.const 120))
                  (i32.eq (local.get $byte) (i32.const 81)))
        (then (i32.store8 (local.get $at) (i32.sub (i32.const 201) (local.get $byte)))))
      (br_if $next (i32.gt_u (local.get $at) (local.get $start))))
    (i64.or (i64.shl (i64.extend_i32_u (local.get $start)) (i64.const 32))
            (i64.extend_i32_u (local.get $length)))))
"""


@pytest.mark.parametrize("name", ["in.avro", "in.parquet", "in.csv"])
def test_a_processor_that_keeps_lengths_changes_rows_and_turns_them_back(name):
    rows = [{"a": "box", "b": "six"}, {"a": "none", "b": "Q"}]
    write_rows(rows)
    Path("swap.wat").write_text(SWAP)
    digest = hashlib.sha256(SWAP.encode()).hexdigest()
    processor = {"name": "swap", "sha256": digest, "file": "swap.wat"}
    Path("r.yaml").write_text(json.dumps({"processors": [processor]}))

    topicveil("protect", "-f", "r.yaml", name, "--to", "written")
    written = read_rows(name, Path("written", name).read_bytes())
    assert written == [{"a": "boQ", "b": "siQ"}, {"a": "none", "b": "x"}]
    topicveil("cat", "-f", "r.yaml", f"written/{name}", "--to", "read")
    assert read_rows(name, Path("read", name).read_bytes()) == rows
