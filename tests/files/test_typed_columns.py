"""Encrypted columns that are not text, in Parquet and Avro, judged by pyarrow and fastavro."""

import base64
import datetime
import io
import json
import random
import struct
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import fastavro
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import ROOT, topicveil
from harness.control import resource

FIXTURES = Path(__file__).with_name("fixtures")
KEYS = ["--keyring", "keys.json"]
DAY = datetime.date(1990, 1, 2)
MOMENT = datetime.datetime(1969, 1, 2, 3, 4, 5, 6000, datetime.UTC)


def protect(rules, name="in.parquet", to="sealed"):
    Path("rules.yaml").write_text(f"rules: [{rules}]")
    return topicveil("protect", "-f", "rules.yaml", *KEYS, name, "--to", to, exits=1)


def as_arrow(*arguments, exits=0):
    return pa.ipc.open_stream(
        topicveil("cat", "-o", "arrow", *arguments, exits=exits).stdout
    ).read_all()


def as_json(*arguments, exits=0):
    lines = topicveil("cat", "-o", "jsonl", *arguments, exits=exits).stdout.splitlines()
    return [json.loads(line) for line in lines]


def drop_metadata(path):
    pq.write_table(pq.read_table(path), path, store_schema=False, write_statistics=False)


def every_type():
    person = pa.struct([("born", pa.date32()), ("pins", pa.list_(pa.int16()))])
    columns = {
        "flag": (pa.bool_(), True, False),
        "tiny": (pa.int8(), -128, 127),
        "small": (pa.uint16(), 65535, 0),
        "wide": (pa.uint32(), 2**32 - 1, 1),
        "long": (pa.int64(), -(2**63), 2**63 - 1),
        "huge": (pa.uint64(), 2**64 - 1, 1),
        "half": (pa.float16(), 1.5, -2.0),
        "ratio": (pa.float32(), float("inf"), 0.1),
        "real": (pa.float64(), 5e-324, -1e300),
        "price": (pa.decimal128(9, 2), Decimal("-1.25"), Decimal("9999999.99")),
        "vast": (pa.decimal256(70, 3), Decimal("9" * 67), Decimal("-0.001")),
        "day": (pa.date32(), DAY, datetime.date(9999, 12, 31)),
        "clock": (pa.time32("ms"), datetime.time(23, 59, 59, 999000), datetime.time()),
        "fine": (pa.time64("ns"), 1, 86_399_999_999_999),
        "at": (pa.timestamp("us", "Europe/Paris"), MOMENT, 0),
        "local": (pa.timestamp("ns"), 1_700_000_000_123_456_789, -1),
        "lasting": (pa.duration("us"), -5, 7),
        "hash": (pa.binary(2), b"\0\xff", b"cd"),
        "key": (pa.uuid(), bytes(range(16)), bytes(16)),
        "person": (person, {"born": DAY, "pins": [1, None]}, {"born": None, "pins": []}),
        "scores": (pa.map_(pa.string(), pa.int32()), [("a", 1), ("b", None)], []),
    }
    return pa.table({name: pa.array([a, None, b], kind) for name, (kind, a, b) in columns.items()})


@pytest.mark.parametrize("when", ["", ", when: 'record.flag == true'"])
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_every_type_is_encrypted_and_comes_back_exactly(when, is_rewritten):
    pq.write_table(every_type(), "in.parquet")
    original = pq.read_table("in.parquet")

    protect(f"{{action: encrypt{when}}}")

    stored = pq.ParquetFile("sealed/in.parquet")
    assert {it.logical_type.type for it in stored.schema} == {"STRING"}
    first, _, last = stored.read().drop_columns(["person", "scores"]).to_pylist()
    assert all(it.startswith("tv3:") for it in first.values())
    assert all(it.startswith("tv0:" if when else "tv3:") for it in last.values())
    if is_rewritten:
        drop_metadata("sealed/in.parquet")
    topicveil("cat", *KEYS, "sealed", "--to", "opened")
    assert pq.read_table("opened/in.parquet").equals(original)
    assert as_arrow(*KEYS, "sealed").equals(as_arrow("in.parquet"))
    for output in ("jsonl", "csv"):
        opened = topicveil("cat", "-o", output, *KEYS, "sealed").stdout
        assert opened == topicveil("cat", "-o", output, "in.parquet").stdout


def test_any_bits_survive_in_an_envelope_and_in_clear():
    rng = random.Random(18)
    kinds = [pa.float32(), pa.float64(), pa.date32(), pa.time64("ns"), pa.uint64()]
    kinds += [pa.timestamp(unit, "UTC") for unit in ("ms", "us", "ns")]
    columns = {"hide": pa.array([rng.random() < 0.5 for _ in range(600)])}
    for kind in kinds:
        width = kind.bit_width // 8
        numbers = [rng.getrandbits(8 * width) >> rng.randrange(8 * width) for _ in range(598)]
        raw = b"".join(it.to_bytes(width, "little") for it in numbers) + b"\xff" * 2 * width
        columns[str(len(columns))] = pa.Array.from_buffers(kind, 600, [None, pa.py_buffer(raw)])
    pq.write_table(pa.table(columns), "in.parquet", use_dictionary=False)
    protect("{action: encrypt, when: record.hide}")
    opened = as_arrow(*KEYS, "sealed").combine_chunks()
    for name, array in list(columns.items())[1:]:
        assert opened[name].type == array.type
        assert (
            opened[name].chunk(0).buffers()[1].to_pybytes()[: array.nbytes]
            == array.buffers()[1].to_pybytes()
        )


def people(born=(DAY, None, datetime.date(2001, 2, 3))):
    table = pa.table(
        {
            "id": pa.array(range(len(born)), pa.int64()),
            "born": pa.array(born, pa.date32()),
            "salary": pa.array([10 ** (3 * it) for it in range(len(born))], pa.int64()),
        }
    )
    pq.write_table(table, "in.parquet", row_group_size=1)
    return table


BOTH = "{field: born, action: encrypt}, {field: salary, action: encrypt}"


@pytest.mark.parametrize("born", [[], [None, None]])
def test_a_column_with_no_value_has_the_schema_of_any_other(born):
    table = people(born)
    Path("rules.yaml").write_text("rules: [{field: born, action: encrypt}]")
    done = topicveil("protect", "-f", "rules.yaml", *KEYS, "in.parquet", "--to", "sealed")
    assert b"warning" not in done.stderr
    assert pq.read_schema("sealed/in.parquet").field("born").type == pa.string()
    topicveil("cat", *KEYS, "sealed", "--to", "opened", exits=0)
    assert pq.read_table("opened/in.parquet").equals(table)
    assert as_arrow(*KEYS, "sealed").equals(table)


def test_the_type_is_found_in_a_later_row_group_after_duckdb_has_rewritten_the_file():
    table = people([None, None, DAY])
    protect(BOTH)
    duckdb.sql("COPY (FROM 'sealed/in.parquet') TO 'duck.parquet'")
    assert as_arrow(*KEYS, "duck.parquet").to_pylist() == table.to_pylist()
    pq.write_table(pq.read_table("duck.parquet"), "split.parquet", row_group_size=1)
    assert as_arrow(*KEYS, "split.parquet").to_pylist() == table.to_pylist()


def test_an_envelopes_length_says_nothing_of_its_value():
    pq.write_table(pa.table({"ill": [True, False], "pay": [1, 10**18]}), "in.parquet")
    protect("{action: encrypt}")
    for column in pq.read_table("sealed/in.parquet").columns:
        assert len({len(it) for it in column.to_pylist()}) == 1


def test_a_reader_without_the_key_keeps_envelopes_and_a_second_hop_changes_nothing():
    people()
    protect(BOTH)
    stored = pq.read_table("sealed/in.parquet")
    assert as_arrow("sealed").to_pylist() == stored.to_pylist()
    Path("keys.json").rename("first.json")
    protect(BOTH, to="second")
    assert as_arrow(*KEYS, "sealed", exits=1).to_pylist() == stored.to_pylist()

    keys = ["--keyring", "first.json"]
    topicveil("protect", "-f", "rules.yaml", *keys, "sealed", "--to", "again")
    assert pq.read_table("again/in.parquet").equals(stored, check_metadata=True)


def test_an_envelope_that_will_not_open_in_a_restored_column_is_null_and_reported():
    people()
    protect(BOTH)
    stored = pq.read_table("sealed/in.parquet").to_pydict()
    prefix, body = (
        stored["salary"][2][:4],
        bytearray(base64.urlsafe_b64decode(stored["salary"][2][4:] + "==")),
    )
    body[-1] ^= 1
    stored["salary"][2] = prefix + base64.urlsafe_b64encode(body).decode().rstrip("=")
    pq.write_table(pa.table(stored), "altered.parquet")
    done = topicveil("cat", *KEYS, "altered.parquet", "--columns=salary", exits=1)
    assert done.stdout.split() == [b'{"salary":1}', b'{"salary":1000}', b'{"salary":null}']
    assert b"altered.parquet:3: found salary: Envelope will not open" in done.stderr


def test_conditions_purge_verify_and_scan_see_the_values():
    table = people()
    protect(BOTH)
    assert as_json(*KEYS, "sealed", "--where", "record.salary > 1000", "--columns=id") == [
        {"id": 2}
    ]
    topicveil("verify", "-f", "rules.yaml", *KEYS, "in.parquet", exits=1)
    topicveil("verify", "-f", "rules.yaml", *KEYS, "sealed")
    topicveil("scan", "sealed")
    Path("ids.txt").write_text("1000\n")
    topicveil("purge", *KEYS, "--subjects", "ids.txt", "--subject-field", "salary", "sealed")
    topicveil("purge", *KEYS, "--where", "record.id == 2", "--field", "salary", "sealed")
    assert pq.read_table("sealed/in.parquet")["salary"][0].as_py().startswith("tv3:")
    expected = table.take([0, 2]).set_column(2, "salary", pa.array([1, 0]))
    assert as_arrow(*KEYS, "sealed").equals(expected)


def test_a_value_that_a_condition_leaves_in_clear_is_still_seen():
    pq.write_table(pa.table({"id": [1, 2], "card": [4111111111111111] * 2}), "in.parquet")
    protect("{field: card, action: encrypt, when: 'record.id == 1'}")
    assert pq.read_table("sealed/in.parquet")["card"][1].as_py() == "tv0:int64=4111111111111111"
    assert b"card" in topicveil("scan", "sealed", exits=1).stdout
    topicveil("verify", "-f", "rules.yaml", *KEYS, "sealed")
    Path("all.yaml").write_text("rules: [{field: card, action: encrypt}]")
    topicveil("verify", "-f", "all.yaml", *KEYS, "sealed", exits=1)
    topicveil("protect", "-f", "all.yaml", *KEYS, "sealed", "--to", "all", exits=1)
    topicveil("verify", "-f", "all.yaml", *KEYS, "all")
    assert as_arrow(*KEYS, "all").equals(pq.read_table("in.parquet"))


def test_masks_and_erased_people_give_the_types_empty_value():
    people([DAY, DAY])
    protect(
        "{field: born, action: encrypt, encrypt: {key: people, subject: id}},"
        "{field: salary, action: encrypt}, {field: salary, action: mask, direction: fetch}"
    )
    topicveil("subjects", "erase", "--key", "people", *KEYS, "--yes", "0")
    opened = as_arrow("-f", "rules.yaml", *KEYS, "sealed", exits=1).to_pydict()
    assert (opened["born"], opened["salary"]) == ([datetime.date(1970, 1, 1), DAY], [0, 0])
    keyless = as_arrow("-f", "rules.yaml", "sealed", exits=1)
    assert keyless["salary"].to_pylist() == [0, 0] and keyless["born"].type == pa.string()


def test_a_policy_that_masks_what_is_not_granted_gives_empty_values():
    people([DAY])
    protect(BOTH)
    spec = {
        "topics": ["staff"],
        "ungranted": "mask",
        "grants": [{"serviceAccounts": ["hr/payroll"], "keys": ["default"]}],
    }
    Path("policy.yaml").write_text(json.dumps(resource("AccessPolicy", "staff", **spec)))
    reader = ["-f", "policy.yaml", *KEYS, "--topic=staff", "sealed", "--workload"]
    assert as_json(*reader, "hr/payroll") == [{"id": 0, "born": "1990-01-02", "salary": 1}]
    assert as_json(*reader, "shop/web") == [{"id": 0, "born": "1970-01-01", "salary": 0}]


def test_a_maps_numeric_keys_stay_and_are_counted():
    table = pa.table({"pay": pa.array([[(2020, 5)]], pa.map_(pa.int32(), pa.int64()))})
    pq.write_table(table, "in.parquet")
    assert b"map-key" in protect("{field: pay, action: encrypt}").stderr
    [(year, pay)] = pq.read_table("sealed/in.parquet")["pay"][0].as_py()
    assert year == 2020 and pay.startswith("tv3:")
    assert as_arrow(*KEYS, "sealed").to_pylist() == table.to_pylist()


def test_a_time_in_utc_comes_back_as_one():
    duckdb.sql("COPY (SELECT '12:01:02+02'::TIMETZ AS alarm) TO 'in.parquet'")
    protect("{action: encrypt}")
    topicveil("cat", *KEYS, "sealed", "--to", "opened")
    assert duckdb.sql("SELECT alarm::VARCHAR FROM 'opened/in.parquet'").fetchall() == [
        ("10:01:02+00",)
    ]


def test_pandas_opens_both_files():
    frame = pd.DataFrame({"pay": pd.array([1, None], "Int64"), "at": pd.to_datetime([MOMENT] * 2)})
    frame.to_parquet("in.parquet")
    protect("{action: encrypt}")
    assert pd.read_parquet("sealed/in.parquet")["at"][0].startswith("tv3:")
    topicveil("cat", *KEYS, "sealed", "--to", "opened")
    pd.testing.assert_frame_equal(pd.read_parquet("opened/in.parquet"), frame)


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


BLOOD = {"type": "enum", "name": "Blood", "symbols": ["A", "AB_POSITIVE"]}
PATIENT = {
    "type": "record",
    "name": "Patient",
    "namespace": "clinic",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "blood", "type": BLOOD, "default": "A"},
        {"name": "needs", "type": "Blood"},
        {"name": "born", "type": ["null", logical("int", "date")], "default": None},
        {"name": "seen", "type": logical("long", "timestamp-micros")},
        {"name": "ill", "type": "boolean", "default": False},
        {"name": "weight", "type": "double"},
        {"name": "bill", "type": logical("bytes", "decimal", precision=9, scale=2)},
        {"name": "token", "type": {"type": "fixed", "name": "Token", "size": 2}},
        {"name": "key", "type": logical("string", "uuid")},
        {"name": "code", "type": ["null", "int", "string", "boolean"]},
        {"name": "doses", "type": {"type": "map", "values": {"type": "array", "items": "float"}}},
        {"name": "parent", "type": ["null", "Patient"]},
    ],
}
SECRET = ["blood", "born", "seen", "ill", "weight", "bill", "token", "key", "code", "doses"]
AVRO_RULES = ", ".join(f"{{field: {it}, action: encrypt}}" for it in SECRET)


def patient(number, parent=None):
    return {
        "id": number,
        "blood": "AB_POSITIVE",
        "needs": "A",
        "born": DAY if number % 2 else None,
        "seen": MOMENT,
        "ill": True,
        "weight": -0.1,
        "bill": Decimal("-1.28"),
        "token": b"\0\xff",
        "key": uuid.UUID(int=number),
        "code": [None, 7, "seven", False][number % 4],
        "doses": {"a": [0.5, 2.0]},
        "parent": parent,
    }


def write_avro(name, schema, records):
    with open(name, "wb") as file:
        fastavro.writer(file, schema, records, "deflate")


def read_avro(name):
    reader = fastavro.reader(io.BytesIO(Path(name).read_bytes()))
    return reader.writer_schema, list(reader)


def test_avro_fields_of_every_type_are_encrypted_and_come_back_with_their_schema():
    write_avro("in.avro", PATIENT, [patient(it, patient(it + 1)) for it in range(8)])
    protect(AVRO_RULES, "in.avro")

    _, stored = read_avro("sealed/in.avro")
    assert all(stored[1][it].startswith("tv3:") for it in SECRET[:-1])
    assert (stored[1]["needs"], stored[0]["parent"]["born"]) == ("A", "tv0:date32=1990-01-02")
    topicveil("verify", "-f", "rules.yaml", *KEYS, "sealed")
    topicveil("protect", "-f", "rules.yaml", *KEYS, "sealed", "--to", "again")
    assert read_avro("again/in.avro") == read_avro("sealed/in.avro")
    assert as_json("sealed")[1]["born"] == stored[1]["born"]

    topicveil("cat", *KEYS, "sealed", "--to", "opened")
    assert read_avro("opened/in.avro") == read_avro("in.avro")
    assert as_json(*KEYS, "sealed") == as_json("in.avro")
    where = "record.ill && record.bill < 0 && record.blood == 'AB_POSITIVE' && record.id < 1"
    assert as_json(*KEYS, "sealed", "--where", where, "--columns=id") == [{"id": 0}]


def test_a_value_of_another_type_in_an_avro_field_is_an_error():
    for unit in ("millis", "micros"):
        write_avro(f"{unit}.avro", logical("long", f"timestamp-{unit}"), [MOMENT])
        protect("{action: encrypt}", f"{unit}.avro")
    schema, own = read_avro("sealed/micros.avro")
    write_avro("joined.avro", schema, own + read_avro("sealed/millis.avro")[1])
    assert b"another type" in topicveil("cat", *KEYS, "joined.avro", exits=2).stderr


def test_avro_from_polars_is_printed_though_its_names_are_not_the_specifications():
    rows = [{"first name": "Ann", "e-mail": "ann@example.com", "home": {"pin": 1234}}]
    pl.DataFrame(rows).write_avro("in.avro")
    assert as_json("in.avro") == rows
    protect("{field: e-mail, action: encrypt}, {field: home.pin, action: encrypt}", "in.avro")
    assert as_json(*KEYS, "sealed") == rows


def test_avro_that_another_program_has_rewritten_gets_its_types_back():
    names = ["born", "seen", "ill", "weight", "bill", "blood"]
    write_avro("in.avro", PATIENT, [patient(it) for it in range(4)])
    protect(AVRO_RULES, "in.avro")
    fields = [{"name": it, "type": ["null", "string"]} for it in names]
    write_avro(
        "bare.avro",
        {"type": "record", "name": "Row", "fields": fields},
        read_avro("sealed/in.avro")[1],
    )
    topicveil("cat", *KEYS, "bare.avro", "--to", "opened")
    assert read_avro("opened/bare.avro")[1] == [
        {it: patient(n)[it] for it in names} for n in range(4)
    ]


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ("bytes", [b"ann@example.com", b"", b"\0\xff" * 200, b"\x02a"]),
        ("string", ["ann@example.com", ""]),
        ("long", [4111111111111111, -1]),
        (logical("int", "date"), [DAY]),
        (BLOOD, ["AB_POSITIVE", "A"]),
        (["null", "bytes"], [b"ann@example.com", None]),
        ({"type": "array", "items": "long"}, [[1, 2], []]),
        ({"type": "map", "values": "bytes"}, [{"a": b"ann@example.com"}, {}]),
    ],
)
def test_an_avro_container_whose_schema_is_no_record(schema, values):
    write_avro("in.avro", schema, values)
    protect("{action: encrypt}", "in.avro")
    assert "tv" in str(read_avro("sealed/in.avro")[1][0])
    topicveil("cat", *KEYS, "sealed", "--to", "opened")
    assert read_avro("opened/in.avro") == read_avro("in.avro")
    assert as_json(*KEYS, "sealed") == as_json("in.avro")
    protect("{action: mask}", "in.avro", "masked")
    masked = read_avro("masked/in.avro")[1]
    assert len(masked) == len(values) and masked[0] != values[0]


@pytest.mark.parametrize("name", ["in.parquet", "in.avro", "in.jsonl"])
@pytest.mark.parametrize("topic", [[], ["--topic", "cards"]])
def test_protect_takes_every_rule_that_scan_suggests(name, topic):
    rows = [
        {"card": 4111111111111111, "other": 4012888888881881 if it == 0 else it} for it in range(20)
    ]
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    fields = [{"name": it, "type": "long"} for it in rows[0]]
    write_avro("in.avro", {"type": "record", "name": "Row", "fields": fields}, rows)
    wrapper = {"type": "struct", "fields": [{"field": it, "type": "int64"} for it in rows[0]]}
    Path("in.jsonl").write_text(
        "".join(json.dumps({"schema": wrapper, "payload": it}) + "\n" for it in rows)
    )

    rules = topicveil("scan", "--suggest", *topic, name, exits=1).stdout
    Path("rules.yaml").write_bytes(rules)
    done = topicveil("protect", "-f", "rules.yaml", *topic, *KEYS, name, "--to", "sealed", exits=1)

    assert b" 0 left out" in done.stderr
    if name == "in.jsonl":
        assert b"NOT PROTECTED" in rules
    else:
        topicveil("scan", "sealed")
        assert as_json(*KEYS, "sealed") == rows


def test_stored_envelopes_of_version_3_open_anywhere_and_by_the_manual():
    keys = ["--keyring", FIXTURES / "keyring-v1.json"]
    expected = {"born": "1990-01-02", "pay": 52000, "ill": True, "bill": -1.25}
    assert as_json(*keys, FIXTURES / "envelopes-v3.jsonl") == [expected, expected]
    stored = json.loads((FIXTURES / "envelopes-v3.jsonl").read_text().splitlines()[0])
    script = [sys.executable, ROOT / "examples/decrypt.py", keys[1]]
    opened = subprocess.run(
        script, input="\n".join(stored.values()), text=True, capture_output=True, check=True
    )
    assert opened.stdout.splitlines() == [
        f"date32 {struct.pack('<i', 7306).hex()}",
        f"int64 {struct.pack('<q', 52000).hex()}",
        "bool 01",
        f"decimal128[9,2] {(-125).to_bytes(16, 'little', signed=True).hex()}",
    ]
