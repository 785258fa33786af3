"""Files nested up to a limit are read to the bottom, and past it are refused with the cause."""

import io
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import topicveil

SSN = "536-22-1847"
PROTECT = ["protect", "-f", "encrypt.yaml", "--keyring", "keys.json"]
NODE = {
    "type": "record",
    "name": "Node",
    "fields": [{"name": "ssn", "type": "string"}, {"name": "a", "type": ["null", "Node"]}],
}


def write_jsonl(path, depth):
    path.write_text('{"a":' * (depth - 1) + f'{{"ssn":"{SSN}"}}' + "}" * (depth - 1) + "\n")


def write_avro(path, depth):
    """fastavro writes the header only, as it would recurse too deeply for Python."""
    out, marker = io.BytesIO(), b"M" * 16
    fastavro.writer(out, NODE, [], sync_marker=marker)
    datum = b"\0\2" * (depth - 1) + bytes([2 * len(SSN)]) + SSN.encode() + b"\0"
    fastavro.schemaless_writer(out, "long", 1)
    fastavro.schemaless_writer(out, "bytes", datum)
    path.write_bytes(out.getvalue() + marker)


def write_parquet(path, depth):
    column = pa.array([SSN])
    for name in ["ssn"] + ["a"] * (depth - 2):
        column = pa.StructArray.from_arrays([column], [name])
    pq.write_table(pa.table({"a": column}), path, compression="none", store_schema=False)


@pytest.mark.parametrize(
    ("name", "write", "limit", "exits_past_it"),
    [
        ("deep.jsonl", write_jsonl, 512, 1),
        ("deep.avro", write_avro, 512, 2),
        ("deep.parquet", write_parquet, 61, 2),
    ],
)
def test_nesting_is_read_up_to_the_limit(name, write, limit, exits_past_it):
    write(Path(name), limit)
    assert b"ssn" in topicveil("scan", name, exits=1).stdout
    protected = topicveil(*PROTECT, name, exits=1).stdout
    assert protected and SSN.encode() not in protected
    Path(name).write_bytes(protected)
    topicveil("cat", "--keyring", "keys.json", name, "--to", "out")
    assert SSN.encode() in Path("out", name).read_bytes()

    for depth in [limit + 1, 10 * limit]:
        write(Path(name), depth)
        for command in [PROTECT, ["scan"]]:
            refused = topicveil(*command, name, exits=exits_past_it)
            assert f"nests over {limit} deep".encode() in refused.stderr
            assert SSN.encode() not in refused.stdout
