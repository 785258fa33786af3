"""Avro containers and Parquet, judged by fastavro and pyarrow."""

import datetime
import io
import random
import subprocess
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import binary, topicveil

KEYS = ["--keyring", "keys.json"]
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
SCHEMA = {
    "type": "record",
    "name": "Person",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "ssn", "type": ["null", "string"]},
        {"name": "price", "type": PRICE},
        {"name": "children", "type": {"type": "array", "items": "Person"}},
    ],
}


def person(number, *children):
    ssn = None if number % 5 == 0 else f"536-22-{number % 9000 + 1000}"
    return {"id": number, "ssn": ssn, "price": Decimal("1.25"), "children": list(children)}


def write_avro(codec="null", count=2000):
    records = [person(n, person(n + 1)) for n in range(count)]
    with open("in.avro", "wb") as file:
        fastavro.writer(file, SCHEMA, records, codec, metadata={"origin": "crm"})
    return records


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_avro_keeps_its_schema_codec_and_metadata(codec):
    records = write_avro(codec)
    assert b"children.ssn" in topicveil("scan", "in.avro", exits=1).stdout

    sealed = topicveil(
        "protect", "-f", "encrypt.yaml", *KEYS, "-", stdin=Path("in.avro").read_bytes(), exits=1
    ).stdout

    stored = fastavro.reader(io.BytesIO(sealed))
    assert (stored.codec, stored.metadata["origin"]) == (codec, "crm")
    assert "536-22" not in str(list(stored))
    Path("sealed.avro").write_bytes(sealed)
    topicveil("cat", *KEYS, "sealed.avro", "--to", "out")
    with open("out/sealed.avro", "rb") as file:
        assert list(fastavro.reader(file)) == records
    line = topicveil("cat", *KEYS, "sealed.avro", "--columns=ssn,price").stdout.splitlines()[1]
    assert line == b'{"ssn":"536-22-1001","price":"1.25"}'


def every_type():
    """Three rows: a value, null, and another value."""
    card = pa.struct([("ssn", pa.string()), ("pin", pa.int16())])
    day = datetime.datetime(1969, 1, 2, 3, 4, 5, 6)
    columns = {
        "ssn": (pa.large_string(), "é😀", ""),
        "e mail": (pa.dictionary(pa.int32(), pa.string()), "a", "b"),
        "flag": (pa.bool_(), True, False),
        "tiny": (pa.int8(), -128, 127),
        "small": (pa.uint16(), 65535, 1),
        "huge": (pa.uint64(), 2**64 - 1, 1),
        "ratio": (pa.float32(), float("inf"), -0.5),
        "price": (pa.decimal128(20, 2), Decimal("-1.25"), Decimal("3.00")),
        "day": (pa.date32(), day.date(), day.date()),
        "time": (pa.timestamp("us", "UTC"), day, day),
        "blob": (pa.binary(), b"\xff\0", b""),
        "hash": (pa.binary(2), b"ab", b"cd"),
        "nothing": (pa.null(), None, None),
        "card": (card, {"ssn": "1", "pin": 2}, {"ssn": None, "pin": None}),
        "cards": (pa.list_(card), [{"ssn": "1", "pin": 2}, None], []),
        "named": (pa.map_(pa.string(), pa.string()), [("ssn", "1"), ("other", None)], []),
        "numbered": (pa.map_(pa.int32(), card), [(1, {"ssn": "1", "pin": 2})], []),
    }
    arrays = {
        name: pa.array([one, None, other] * 1500, kind)
        for name, (kind, one, other) in columns.items()
    }
    return pa.table(arrays, metadata={"origin": "crm"})


def test_parquet_keeps_every_type_its_metadata_and_its_codec():
    pq.write_table(every_type(), "in.parquet", compression="zstd", row_group_size=3000)
    original = pq.read_table("in.parquet")

    topicveil("protect", "-f", "encrypt.yaml", *KEYS, "in.parquet", "--to", "sealed", exits=1)

    stored = pq.read_table("sealed/in.parquet")
    assert stored.schema.equals(original.schema) and stored.schema.metadata[b"origin"] == b"crm"
    assert pq.read_metadata("sealed/in.parquet").row_group(1).column(0).compression == "ZSTD"
    first = stored.slice(0, 1).to_pylist()[0]
    secrets = [
        first["ssn"],
        first["card"]["ssn"],
        first["cards"][0]["ssn"],
        first["named"][0][1],
        first["numbered"][0][1]["ssn"],
    ]
    assert all(secret.startswith("tv1:") for secret in secrets)
    topicveil("cat", *KEYS, "sealed", "--to", "opened")
    assert pq.read_table("opened/in.parquet").to_pylist() == original.to_pylist()
    as_json = topicveil("cat", "in.parquet", "--columns=time,named,blob").stdout
    assert b'"time":"1969-01-02T03:04:05.000006Z"' in as_json
    assert b"leave it out with --columns" in topicveil("cat", "in.parquet", exits=2).stderr


def test_every_parquet_type_can_be_masked():
    pq.write_table(every_type(), "in.parquet")
    Path("all.yaml").write_text("rules: [{action: mask}]")
    masked = topicveil("protect", "-f", "all.yaml", "in.parquet", exits=1).stdout
    first = pq.read_table(io.BytesIO(masked)).to_pylist()[0]
    assert [first[name] for name in ("e mail", "tiny", "huge", "price", "flag")] == [
        "",
        0,
        0,
        0,
        False,
    ]


@pytest.mark.parametrize("name", ["in.avro", "in.parquet"])
def test_a_damaged_file_is_an_error_or_a_result_and_never_a_crash(name):
    write_avro("deflate", 20)
    pq.write_table(every_type().slice(0, 6), "in.parquet", compression="none", store_schema=False)
    whole, rng = Path(name).read_bytes(), random.Random(1)
    for attempt in range(60):
        broken = bytearray(whole[: rng.randrange(4, len(whole))] if attempt < 10 else whole)
        broken[rng.randrange(len(broken))] = rng.randrange(256)
        Path(name).write_bytes(broken)
        done = subprocess.run([binary(), "protect", "-f", "mask.yaml", name], capture_output=True)
        assert done.returncode in (0, 1, 2), done.stderr


@pytest.mark.parametrize(
    ("unit", "times"),
    [
        ("us", [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1, microsecond=7)]),
        ("ns", [1_700_000_000_123_456_789, 0]),
    ],
)
def test_sparks_int96_timestamps_keep_their_values(unit, times):
    lists = pa.array([times, None], pa.list_(pa.timestamp(unit)))
    table = pa.table({"ssn": ["1", "2"], "at": pa.array(times, pa.timestamp(unit)), "all": lists})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    sealed = topicveil("protect", "-f", "encrypt.yaml", *KEYS, "in.parquet", exits=1).stdout
    stored = pq.read_table(io.BytesIO(sealed), coerce_int96_timestamp_unit=unit)
    assert stored.drop("ssn") == table.drop("ssn")
    assert pq.read_metadata(io.BytesIO(sealed)).schema.column(1).physical_type == "INT96"

    Path("times.yaml").write_text("rules: [{action: encrypt}]")
    topicveil("protect", "-f", "times.yaml", *KEYS, "in.parquet", "--to", "sealed", exits=1)
    topicveil("cat", *KEYS, "sealed", "--to", "opened")
    assert pq.read_table("opened/in.parquet") == table


def test_parquet_keeps_logical_types_and_encrypts_categories():
    columns = {
        "ssn": pa.array(["a", "b"] * 200, pa.dictionary(pa.int8(), pa.string())),
        "day": pa.array([datetime.date(2020, 1, 1)] * 400, pa.date64()),
        "key": pa.array([bytes(16)] * 400, pa.uuid()),
        "extra": pa.array(["{}"] * 400, pa.json_()),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    topicveil("protect", "-f", "encrypt.yaml", *KEYS, "in.parquet", "--to", "out", exits=1)
    before, after = (pq.read_metadata(name).schema for name in ("in.parquet", "out/in.parquet"))
    assert [it.logical_type.type for it in after] == [it.logical_type.type for it in before]
    assert len(set(pq.read_table("out/in.parquet")["ssn"].to_pylist())) == 400


def test_a_wide_parquet_file_keeps_its_rows_and_its_row_groups():
    rows = range(120_000)
    columns = {f"n{it}": [n * 7919 + it for n in rows] for it in range(6)}
    columns["kind"] = [["a", "b", None][n % 3] for n in rows]
    columns["nested"] = [{"x": n, "y": [str(n)] * (n % 3)} for n in rows]
    table = pa.table({"ssn": [str(n) for n in rows], **columns})
    pq.write_table(table, "in.parquet", row_group_size=100_000, dictionary_pagesize_limit=1 << 16)
    Path("mask.yaml").write_text("rules: [{field: ssn, action: mask}]")
    topicveil("protect", "-f", "mask.yaml", "in.parquet", "--to", "out", exits=1)
    written = pq.ParquetFile("out/in.parquet")
    assert written.read().equals(table.set_column(0, "ssn", pa.array([""] * len(rows))))
    groups = [written.metadata.row_group(it) for it in range(written.num_row_groups)]
    assert [it.num_rows for it in groups] == [100_000, 20_000]
