"""Records with no Kafka framing around them: rows, cells and bare datums."""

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
def test_a_masked_value_does_not_come_out_with_the_later_rows_of_its_row_group(kind):
    notes = pa.array([EMAIL] + ["nothing to see in this one"] * 4999, kind)
    pq.write_table(pa.table({"ssn": ["1"] * 5000, "note": notes}), "in.parquet", compression="none")
    for direction, command in [("produce", ["protect"]), ("fetch", ["cat", "-o", "arrow"])]:
        mask = {"action": "mask", "direction": direction}
        rules = [{"field": "ssn", **mask}, {"field": "note", "type": "detect", **mask}]
        Path("r.yaml").write_text(json.dumps({"rules": rules}))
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
def test_a_rule_on_the_payload_can_block_a_record_and_cannot_replace_it(name):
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
