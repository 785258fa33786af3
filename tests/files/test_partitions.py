"""Folders named `column=value`, as DuckDB and pyarrow write and read them."""

import json
import os
from pathlib import Path
from urllib.parse import quote

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from harness import topicveil

from .lake import KEYS, records, rules, snapshot, subjects, write

ANN, BOB = "ann@example.com", "b/ob 100%@example.com"
ROWS = [
    {"id": "a", "email": ANN, "day": "d1"},
    {"id": "b", "email": ANN, "day": "d2"},
    {"id": "c", "email": BOB, "day": "d1"},
    {"id": "d", "email": BOB, "day": "d1"},
    {"id": "e", "email": None, "day": "d1"},
]
NULL = "__HIVE_DEFAULT_PARTITION__"
ENCRYPT = "{field: email, action: encrypt}"


@pytest.fixture(params=["parquet", "csv", "json"])
def kind(request):
    """`lake` holds ROWS in this format."""
    if request.param == "json":
        for row in ROWS:
            name = Path(f"lake/email={quote(row['email'] or NULL, '')}/day={row['day']}/p.json")
            before = name.read_text() if name.exists() else ""
            write(str(name), before + json.dumps({"id": row["id"]}) + "\n")
    else:
        options = {"partitioning": ["email", "day"], "partitioning_flavor": "hive"}
        ds.write_dataset(pa.Table.from_pylist(ROWS), "lake", format=request.param, **options)
    return request.param


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def stored(folder, kind):
    return by_id(ds.dataset(folder, format=kind, partitioning="hive").to_table().to_pylist())


def test_cat_gives_filters_and_masks_them(kind):
    assert by_id(records("lake")) == ROWS
    chosen = records(
        "lake", "--columns=day,id", f"--where=record.email != null && record.email == '{ANN}'"
    )
    assert chosen == [{"day": "d1", "id": "a"}, {"day": "d2", "id": "b"}]

    mask = rules("{field: email, direction: fetch, action: mask, mask: {string: x}}")
    done = topicveil("cat", *mask, "lake", exits=1)
    assert b"example" not in done.stdout + done.stderr and b"email=#2/day=d1/" in done.stderr
    topicveil("cat", *mask, "lake", "--to", "out", exits=1)
    assert [row["email"] for row in stored("out", kind)] == ["x"] * 4 + [None]


def test_scan_and_verify_find_them_and_print_no_value(kind):
    scan = topicveil("scan", "-o", "json", "lake", exits=1)
    found = [it["findings"] for it in json.loads(scan.stdout)["files"] if it["findings"]]
    assert [(it["field"], it["kind"], it["records"]) for it in found[0]] == [("email", "email", 1)]
    verify = topicveil("verify", *rules(ENCRYPT), "-o", "json", "lake", exits=1)
    assert sum(it["plaintext"] for it in json.loads(verify.stdout)["files"]) == 4
    assert b"example" not in scan.stdout + scan.stderr + verify.stdout + verify.stderr


def test_protect_encrypts_the_names_and_cat_restores_them(kind):
    protect = ["protect", *rules(ENCRYPT), *KEYS, "lake", "--to", "out"]
    assert b"example" not in topicveil(*protect, "--strict").stderr

    written = snapshot("out")
    assert "example" not in str(written) and len(os.listdir("out")) == 3
    assert [(row["email"] or "")[:4] for row in stored("out", kind)] == ["tv1:"] * 4 + [""]
    topicveil("verify", *rules(ENCRYPT), "out")
    assert by_id(records(*KEYS, "out")) == ROWS
    topicveil("cat", *KEYS, "out", "--to", "back")
    assert list(snapshot("back")) == list(snapshot("lake")) and stored("back", kind) == ROWS

    assert b"twice" in topicveil(*protect, exits=2).stderr and snapshot("out") == written
    topicveil("purge", *subjects(ANN, "email"), *KEYS, "out")
    assert by_id(records(*KEYS, "out")) == ROWS[2:] and len(os.listdir("out")) == 2


def test_purge_takes_the_folder_with_the_person(kind):
    write(f"lake/email={quote(ANN)}/day=d1/_SUCCESS", "")
    before = snapshot("lake")
    topicveil("purge", *subjects(ANN.upper(), "email"), "--dry-run", "lake")
    assert snapshot("lake") == before

    done = topicveil("purge", *subjects(ANN.upper(), "email"), "lake")
    assert snapshot("lake") == {name: it for name, it in before.items() if "ann" not in name}
    assert b"example" not in done.stdout + done.stderr
    topicveil("purge", "--where=record.day == 'd1' && record.id == 'c'", "lake")
    assert stored("lake", kind) == ROWS[3:]
    topicveil("purge", *subjects("d", "id"), "lake")
    assert os.listdir("lake") == [f"email={NULL}"]


def test_emptying_the_column_moves_the_files_and_overwrites_none(kind):
    before = snapshot("lake")
    some = topicveil("purge", "--field=email", "--where=record.id == 'c'", "lake", exits=2)
    assert b"only some" in some.stderr and snapshot("lake") == before

    for path in Path("lake").rglob("*.*"):
        os.utime(path, (1000, 1000))
    topicveil("purge", "--field=email", "--strict", "lake")
    assert os.listdir("lake") == [f"email={NULL}"]
    assert by_id(records("lake")) == [row | {"email": None} for row in ROWS]
    assert {it.stat().st_mtime for it in Path("lake").rglob("*.*")} == {1000}


def test_folders_that_a_mask_merges_keep_all_their_files():
    duckdb.from_arrow(pa.Table.from_pylist(ROWS[:4])).write_csv("lake", partition_by=["email"])
    protect = ["protect", *rules("{field: email, action: mask}"), "lake", "--to", "out"]
    topicveil(*protect, exits=1)
    assert sorted(os.listdir(f"out/email={NULL}")) == ["data_0-2.csv", "data_0.csv"]
    assert duckdb.sql("select count(*), count(email) from 'out/*/*.csv'").fetchall() == [(4, 0)]
    assert b"empty folder" in topicveil(*protect, exits=2).stderr


def test_a_deterministic_key_gives_the_same_folders_each_time():
    write("lake/id=4711/a.jsonl", "{}\n")
    key = "{apiVersion: topicveil.dev/v1alpha1, kind: EncryptionKey, metadata: {name: k}, spec: {deterministic: true}}"  # noqa: E501
    manifests = [
        *rules("{field: id, action: encrypt, encrypt: {key: k}}"),
        "-f",
        write("k.yaml", key),
    ]
    for _ in range(2):
        done = topicveil("protect", *manifests, *KEYS, "lake", "--to", "out", exits=1)
    assert records(*KEYS, "out") == [{"id": "4711"}] and b"4711" not in done.stderr


def test_avro_has_them_too():
    schema = {"type": "record", "name": "P", "fields": [{"name": "id", "type": "string"}]}
    with open(write(f"lake/email={quote(ANN)}/a.avro", ""), "wb") as file:
        fastavro.writer(file, schema, [{"id": "a"}])
    topicveil("protect", *rules(ENCRYPT), *KEYS, "lake", "--to", "out", exits=1)
    with next(Path("out").glob("email=tv1*/a.avro")).open("rb") as file:
        assert list(fastavro.reader(file)) == [{"id": "a"}]
    assert records(*KEYS, "out") == [{"id": "a", "email": ANN}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("app.log", "hello\n"),
        ("empty.csv", "id\n"),
        ("_SUCCESS", ""),
        ("own.jsonl", '{"email":""}\n'),
        ("own.csv", 'id,Email\n1,""\n'),
    ],
)
def test_a_folder_counts_though_no_record_shows_it(name, content):
    write(f"lake/email={quote(ANN)}/{name}", content)
    write("lake/other.jsonl", '{"email":null}\n')
    assert b"email" in topicveil("scan", "lake", exits=1).stdout
    mask = rules("{field: email, action: mask}")
    assert b"plaintext" in topicveil("verify", *mask, "lake", exits=1).stdout
    topicveil("protect", *mask, "lake", "--to", "out", exits=int(name != "_SUCCESS"))
    assert "ann" not in str(snapshot("out"))

    os.remove("lake/other.jsonl")
    done = topicveil("purge", *subjects(ANN, "email"), "lake", exits=int("own" in name))
    assert b"folder names a subject" in done.stderr if "own" in name else not os.listdir("lake")


@pytest.mark.parametrize(
    ("rule", "value", "cause"),
    [
        ("{field: email, action: mask, when: 'has(record.id)'}", ANN, b"stay in clear"),
        (ENCRYPT, "a" * 200, b"255 bytes"),
    ],
)
def test_a_name_that_cannot_be_protected_is_not_written(rule, value, cause):
    write(f"lake/email={value}/a.jsonl", '{"id":1}\n')
    done = topicveil("protect", *rules(rule), *KEYS, "lake", "--to", "out", exits=2)
    assert cause in done.stderr and value.encode() not in done.stderr and not Path("out").exists()


def test_a_blocked_folder_is_not_made_nor_one_that_is_typed_in_clear():
    folder = f"email={quote(ANN)}"
    write(f"lake/{folder}/a.jsonl", '{"id":1}\n')
    for rule in ["{field: email, action: block}", "{field: id, action: block}"]:
        topicveil("protect", *rules(rule), "lake", "--to", "out", exits=1)
    paths = [f"lake/{folder}", "--to", f"out/{folder}"]
    assert b"--to has" in topicveil("protect", *rules(ENCRYPT), *KEYS, *paths, exits=2).stderr
    assert not Path("out").exists()


def test_json_keeps_its_layout_and_connect_its_wrapper():
    fields = [{"field": "ssn", "type": "string"}]
    wrapped = {"schema": {"type": "struct", "fields": fields}, "payload": {"ssn": "1"}}
    texts = {
        "a.json": json.dumps([{"ssn": "1"}, {}, [2]], indent=2) + "\n",
        "b.jsonl": json.dumps(wrapped) + "\n",
        "c.csv": "ssn,n\n1,2,\n1,3,\n",
    }
    for name, text in texts.items():
        write(f"lake/day=d/{name}", text)
    rule = "{field: ssn, action: mask, mask: {string: x}, when: 'record.day == \"d\"'}"
    topicveil("protect", *rules(rule), "lake", "--to", "out", exits=1)
    assert snapshot("out/day=d") == {k: it.replace("1", "x").encode() for k, it in texts.items()}
    assert records("--columns=day,ssn", "out/day=d/b.jsonl") == [{"day": "d", "ssn": "x"}]


def test_hadoop_s_marker_of_a_folder_goes_with_it():
    write(f"lake/email={quote(ANN)}/a.jsonl", '{"id":1}\n')
    write(f"lake/email={quote(ANN)}_$folder$", "")
    topicveil("purge", *subjects(ANN, "email"), "lake")
    assert not os.listdir("lake")
