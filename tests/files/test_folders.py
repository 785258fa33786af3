"""Compression, files with no extension or header, bad files, and what scripts are told."""

import gzip
import json
import os
from pathlib import Path

import duckdb
import pandas
import pyarrow as pa
import pytest

from harness import topicveil

from .lake import KEYS, records, rules, snapshot, subjects, write

MASK = ["-f", "mask.yaml"]
PEOPLE = pandas.DataFrame({"id": [1, 2], "ssn": ["A-1", "B-2"]})
LINE = '{"ssn":"536-22-1847"}\n'
CODECS = {"gz": "gzip", "zst": "zstd"}


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zst", "a.jsonl.gz", "a.jsonl.zst"])
def test_a_compressed_file_stays_so_through_protect_and_purge(name):
    if "csv" in name:
        PEOPLE.to_csv(name, index=False)
    else:
        PEOPLE.to_json(name, orient="records", lines=True)
    os.utime(name, (1000, 1000))
    topicveil("protect", *MASK, name, "--to", "out", exits=1)
    write(f"out/.{name}.crc", "stale")
    topicveil("purge", "--where=int(record.id) == 1", "out")
    assert duckdb.sql(f"from 'out/{name}'").fetchall() == [(2, "x")]
    assert os.listdir("out") == [name] and os.stat(f"out/{name}").st_mtime == 1000


@pytest.mark.parametrize("extension", CODECS)
def test_every_member_is_read_and_a_cut_one_changes_nothing(extension):
    lines = [b'{"ssn":"%d"}\n' % number for number in range(6000)]
    parts = [b"".join(lines[:3000]), b"".join(lines[3000:])]
    whole = b"".join(pa.compress(it, CODECS[extension], asbytes=True) for it in parts)
    assert topicveil("cat", "-", stdin=whole).stdout == b"".join(lines)

    name = write(f"a.jsonl.{extension}", whole[:-3])
    assert b"cut short" in topicveil("purge", "--field=ssn", name, exits=2).stderr
    assert Path(name).read_bytes() == whole[:-3]


def test_a_small_file_that_unpacks_to_an_endless_line_is_refused():
    write("a.jsonl.gz", gzip.compress(b"{" + b" " * (1 << 20)) * 4096)
    assert b"longer than 64 MiB" in topicveil("cat", "a.jsonl.gz", exits=2).stderr


def test_files_with_no_extension_are_known_by_their_content():
    Path("in").mkdir()
    PEOPLE.to_parquet("in/000000_0")
    PEOPLE.to_csv("in/part-00000", index=False)
    PEOPLE.to_json("in/part-00001.gz", orient="records", lines=True)
    PEOPLE.to_json("in/array", orient="records", indent=2)
    write("in/firehose-1-2026-01-01", '{"id":1,"ssn":"A-1"}{"id":2,"ssn":"B-2"}')
    write("in/one-line", PEOPLE.to_json(orient="records") + "\n")
    write("in/typed", "id, ssn,\r1, A-1,\r2, B-2,\r")
    write("in/README", "People, by day.\nAsk Ann.\n")
    write("in/syslog", "[main] started\n")
    said = topicveil("protect", *MASK, "in", "--to", "out", exits=1).stderr
    assert b"README is passed over" in said and b"syslog is passed over" in said
    assert [row["ssn"] for row in records("out")] == ["x"] * 14


@pytest.mark.parametrize(
    "text",
    [
        "1,Ann Smith,k\n2,Bob Jones,m\n",
        "Ann Smith,zz\nBob Jones,yy\n",
        "Maria,zz\nJames,yy\n",
        "C-1042,zz\nC-1043,yy\n",
        "zz,gold\nyy,gold\n",
        "zz,password\nyy,password\n",
        "zz,email,password\nyy,email,password\n",
        "zz,1984-03-02\n",
    ],
)
def test_a_first_row_that_is_like_the_rest_is_not_taken_for_names(text):
    mask, first = rules("{field: column1, action: mask}"), text.split(",")[0]
    for command in [["protect", *mask], ["scan"], ["cat", "-o", "jsonl"]]:
        done = topicveil(*command, write("a.csv", text), exits=2)
        assert b"--no-header" in done.stderr and not done.stdout
    masked = topicveil("protect", *mask, "--no-header", "a.csv", exits=1).stdout.decode()
    assert masked.splitlines() == [line[line.index(",") :] for line in text.splitlines()]
    assert records("--no-header", "a.csv")[0]["column1"] == first


def test_a_heading_is_one_even_if_a_value_below_repeats_it():
    assert records(write("a.csv", "id,username,password\n1,zz,password\n")) == [
        {"id": "1", "username": "zz", "password": "password"}
    ]


def test_with_no_header_excel_s_hint_is_no_record_and_a_title_is_pointed_out():
    assert records("--no-header", write("a.csv", "sep=;\r\n1;a\r\n")) == [
        {"column1": "1", "column2": "a"}
    ]
    titled = topicveil("cat", "--no-header", write("a.csv", "Report\n1,a\n2,b\n"))
    assert b"line 1 has fewer cells" in titled.stderr


@pytest.mark.parametrize(
    "text",
    [
        "Name,City,Age\nMaria,Paris,3\nJames,Florence,4\n",
        "First Name,Last Name\nMaria,Smith\nJames,Jones\n",
        "country,2020,2021\nDE,1,2\n",
        ",0,1\n0,5,6\n1,7,8\n",
        "id,address2\n1,a\nid,address2\n2,b\n",
        "id,name\n",
    ],
)
def test_usual_headers_are_not_in_doubt(text):
    assert topicveil("cat", write("a.csv", text)).stdout.decode() == text


def test_a_deleted_row_s_event_is_named_or_purged():
    ann, bob = {"email": "ann@example.com"}, {"email": "bob@example.com"}
    changes = [(None, ann), (ann, None), (bob, None), (None, bob)]
    events = [{"before": before, "after": after, "op": "x"} for before, after in changes]
    text = "".join(json.dumps(it) + "\n" for it in events)

    write("a.jsonl", text)
    done = topicveil("purge", *subjects(ann["email"], "after.email"), "a.jsonl", exits=1)
    assert done.stderr.count(b"not judged") == 1 and b"a.jsonl:2: not judged" in done.stderr
    assert b"example" not in done.stderr and records("a.jsonl") == events[1:]

    for fields in [["before.email", "after.email"], ["*.email"], ["**.email"]]:
        write("lake/a.jsonl", text)
        pandas.DataFrame(events).to_parquet("lake/b.parquet", index=False)
        topicveil("purge", *subjects(ann["email"], *fields), "--strict", "lake")
        assert records("lake") == events[2:] * 2
    assert b"whole names" in topicveil("purge", *subjects("1", "a*.b"), "lake", exits=2).stderr


def test_a_bad_file_does_not_stop_the_others():
    for name, content in {"a.jsonl": LINE, "b.json": "[{", "c.jsonl": LINE}.items():
        write(f"lake/{name}", content)

    done = topicveil("protect", *MASK, "lake", "--to", "out", exits=2)
    assert list(snapshot("out")) == ["a.jsonl", "c.jsonl"]
    assert b"error: lake/b.json:1" in done.stderr and b"1 of 3 files failed" in done.stderr
    assert len(records("lake", exits=2)) == 2

    scan = json.loads(topicveil("scan", *MASK, "-o", "json", "lake", exits=2).stdout)
    assert not scan["clean"] and [it["name"] for it in scan["failed"]] == ["lake/b.json"]
    finding = {
        "part": "value",
        "field": "ssn",
        "kind": "us-ssn",
        "confidence": "high",
        "records": 1,
    }
    assert scan["files"][1]["findings"] == [finding | {"protected": False, "covered": True}]

    ids = subjects("536-22-1847\nnobody", "ssn")
    purge = json.loads(topicveil("purge", *ids, "-o", "json", "lake", exits=2).stdout)
    assert purge["files"] == [
        {"name": f"lake/{it}.jsonl", "action": "deleted-records", "records": 1, "of": 1}
        for it in "ac"
    ]
    assert not purge["complete"] and purge["subjects"] == {"listed": 2, "found": 1}
    assert snapshot("lake") == {"a.jsonl": b"", "b.json": b"[{", "c.jsonl": b""}


def shortfall(*arguments, usually):
    topicveil(*arguments, exits=usually)
    return topicveil(*arguments, "--strict", exits=2).stderr.decode().splitlines()[-1]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_strict_counts_envelopes_left_closed(kind):
    if kind == "jsonl":
        PEOPLE.to_json("a.jsonl", orient="records", lines=True)
    else:
        getattr(PEOPLE, f"to_{kind}")(f"a.{kind}", index=False)
    topicveil("protect", "-f", "encrypt.yaml", *KEYS, "--strict", f"a.{kind}", "--to", "out")
    topicveil("cat", *KEYS, "--strict", "out")
    assert shortfall("cat", "out", usually=0).endswith("envelopes left closed: 2")
    topicveil("protect", "-f", "encrypt.yaml", "--keyring=other", f"a.{kind}", exits=1)
    assert shortfall("cat", "--keyring=other", "out", usually=1).endswith("left closed: 2")


def test_strict_fails_on_what_was_not_done_and_not_on_findings():
    write("lake/a.jsonl", LINE)
    topicveil("protect", *MASK, "--strict", "lake")
    topicveil("cat", *MASK, "--strict", "--where=false", "lake")
    topicveil("purge", "--strict", "--field=typo", "--where=false", "lake")

    block, typo = "{field: ssn, action: block}", "{field: snn, action: mask, direction: fetch}"
    assert "records dropped: 1" in shortfall("protect", *rules(block), "lake", usually=1)
    assert "never matched: 1" in shortfall("protect", *rules("{field: snn}"), "lake", usually=0)
    assert "never matched: 1" in shortfall("cat", *rules(typo), "lake", usually=0)
    assert "records dropped: 1" in shortfall("cat", "--where=record.n > 1", "lake", usually=1)
    assert "never matched: 1" in shortfall("purge", "--field=snn", "lake", usually=0)
    assert "not judged" in shortfall("purge", "--where=record.n > 1", "lake", usually=1)
    write("lake/b.xlsx", "")
    for command in [["protect", *MASK], ["cat"], ["purge", "--field=ssn"]]:
        assert "files skipped: 1" in shortfall(*command, "lake", usually=1)


@pytest.mark.parametrize(("field", "old", "new"), [("email", "ann@a.io", "b@a.io"), ("id", 1, 2)])
def test_an_update_that_has_the_person_only_in_its_old_row_is_named(field, old, new):
    event = {"before": {field: old, "ssn": "1"}, "after": {field: new, "ssn": "1"}}
    write("in/a.jsonl", json.dumps(event) + "\n")
    pandas.DataFrame([event]).to_parquet("in/b.parquet", index=False)
    encrypt = rules("{field: '*.ssn', action: encrypt}")
    topicveil("protect", *encrypt, *KEYS, "--strict", "in", "--to", "lake")
    before = snapshot("lake")
    said = topicveil("purge", *subjects(str(old), f"after.{field}"), "lake", exits=1).stderr
    assert b"a.jsonl:1: not judged" in said and b"b.parquet:1: not judged" in said
    assert b"ann@" not in said and snapshot("lake") == before


def test_a_small_number_in_another_field_is_no_subject():
    kept = [
        {"id": 7, "customer": {"id": 8}, "items": [{"id": 7}]},
        {"id": 7, "customer": None, "quantity": 7},
    ]
    write("a.jsonl", "".join(json.dumps(it) + "\n" for it in [*kept, {"customer": {"id": 7}}]))
    done = topicveil("purge", *subjects("7", "customer.id"), "--strict", "a.jsonl")
    assert b"not judged" not in done.stderr and records("a.jsonl") == kept


def test_a_header_that_has_no_column_of_any_rule_points_to_no_header():
    write("a.csv", "red,fox\nblue,owl\n")
    for command, exits in [
        (["protect", *rules("{field: column1, action: mask}")], 0),
        (["purge", *subjects("red", "column1")], 1),
    ]:
        assert b"--no-header" in topicveil(*command, "a.csv", exits=exits).stderr
        said = topicveil(*command, "--header-line=1", "a.csv", exits=exits).stderr
        assert b"--no-header" not in said
    write("day=1/a.csv", "red,fox\nblue,owl\n")
    for field in ["Fox", "day"]:
        assert not topicveil("purge", f"--field={field}", "--dry-run", "day=1").stderr


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_strict_counts_no_envelope_in_a_column_that_is_left_out(kind):
    if kind == "jsonl":
        PEOPLE.to_json("a.jsonl", orient="records", lines=True)
    else:
        getattr(PEOPLE, f"to_{kind}")(f"a.{kind}", index=False)
    topicveil("protect", "-f", "encrypt.yaml", *KEYS, "--strict", f"a.{kind}", "--to", "out")
    topicveil("cat", "--strict", "--columns=id", "out")
    assert shortfall("cat", "--columns=id,ssn", "out", usually=0).endswith("left closed: 2")


def test_no_copy_replaces_another_source():
    write("lake/a.jsonl", LINE)
    write("lake/eu/a.jsonl", '{"ssn":"other"}\n')
    before = snapshot("lake")
    done = topicveil("protect", *MASK, "lake", "--to", "lake/eu", exits=2)
    assert b"one of the sources" in done.stderr and snapshot("lake") == before
