"""Retention for files, records and fields."""

import json
import os
import subprocess
import time
import uuid
from decimal import Decimal
from pathlib import Path

import fastavro
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import binary, eventually, topicveil

KEYS = ["--keyring", "keys.json"]
PEOPLE = pandas.DataFrame({"id": [1, 2, 3], "ssn": ["A-1", "B-2", "C-3"], "city": ["x", "y", "z"]})
FIELDS = [
    {"name": name, "type": kind}
    for name, kind in zip(PEOPLE, ["long", "string", "string"], strict=True)
]
DAY = 86_400


def save(name):
    if name.endswith("avro"):
        with open(name, "wb") as file:
            fastavro.writer(
                file, {"type": "record", "name": "P", "fields": FIELDS}, PEOPLE.to_dict("records")
            )
    elif "json" in name:
        PEOPLE.to_json(name, orient="records", lines=name.endswith("l"))
    else:
        getattr(PEOPLE, f"to_{Path(name).suffix[1:]}")(name, index=False)
    return name


def column(name, field, *arguments):
    lines = topicveil("cat", name, "-o", "jsonl", *arguments).stdout.splitlines()
    return [json.loads(line)[field] or "" for line in lines]


def age(name, days):
    os.utime(name, (time.time() - days * DAY,) * 2)


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "avro", "parquet"])
def test_records_and_fields_are_purged_and_nothing_is_decrypted(kind):
    topicveil("protect", "-f", "encrypt.yaml", *KEYS, save(f"in.{kind}"), "--to", "lake", exits=1)
    name = f"lake/in.{kind}"
    Path("subjects.txt").write_text("\ufeffB-2 \r\n\r\nunknown\r\n")
    subjects = ["--subjects", "subjects.txt", "--subject-field", "ssn", "lake"]
    before = Path(name).read_bytes()

    assert b"--keyring" in topicveil("purge", *subjects, exits=1).stderr
    assert b"would be deleted: 1 of 3" in topicveil("purge", *subjects, *KEYS, "--dry-run").stdout
    assert Path(name).read_bytes() == before

    assert b"1 of 2 subjects" in topicveil("purge", *subjects, *KEYS).stderr
    assert column(name, "ssn", *KEYS) == ["A-1", "C-3"]
    topicveil("purge", "--field", "ssn", "--where", "record.city == 'z'", "lake")
    assert [value[:4] for value in column(name, "ssn")] == ["tv1:", ""]
    topicveil("purge", "--where", "int(record.id) < 2", "lake")
    assert column(name, "city") == ["z"] and os.listdir("lake") == [f"in.{kind}"]


def test_age_chooses_files_and_a_rewritten_file_keeps_its_age_and_mode():
    Path("lake").mkdir()
    for name, days in {"lake/old.csv": 40, "lake/middle.csv": 20, "lake/new.csv": 1}.items():
        age(save(name), days)
        Path(name).chmod(0o640)

    topicveil("purge", "--older-than", "10d", "--field", "ssn", "lake")
    assert (column("lake/middle.csv", "ssn"), column("lake/new.csv", "ssn")[0]) == ([""] * 3, "A-1")
    assert Path("lake/middle.csv").stat().st_mode & 0o777 == 0o640

    assert (
        topicveil("purge", "--older-than", "30d", "--dry-run", "lake").stdout
        == b"lake/old.csv: would be deleted\n"
    )
    assert b"months" in topicveil("purge", "--older-than", "1m", "lake", exits=2).stderr
    topicveil("purge", "--older-than", "30d", "lake")
    assert sorted(os.listdir("lake")) == ["middle.csv", "new.csv"]


def large(name, records):
    Path(name).write_bytes(b'{"ssn":"111-22-1212","note":"%s"}\n' % (b"n" * 1000) * records)
    return Path(name).read_bytes()


def test_a_purge_that_is_killed_leaves_the_old_file_and_the_next_cleans_up():
    old, draft = large("in.jsonl", 40_000), Path(".in.jsonl.topicveil")
    with subprocess.Popen([binary(), "purge", "--field", "ssn", "in.jsonl"]) as purge:
        eventually(lambda: draft.exists() and draft.stat().st_size, interval=0.001)
        purge.kill()
    assert Path("in.jsonl").read_bytes() == old

    topicveil("purge", "--field", "ssn", "in.jsonl")
    assert Path("in.jsonl").read_bytes() == old.replace(b"111-22-1212", b"") and not draft.exists()


def test_a_full_disk_leaves_the_old_file():
    large("in.jsonl", 700)
    Path("disk").mkdir()
    script = """mount -t tmpfs -o size=1m none disk && cp in.jsonl disk/
        "$0" purge --field ssn disk; echo "exit $?"; cmp in.jsonl disk/in.jsonl && ls -A disk"""
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script, binary()], capture_output=True)
    assert done.stdout == b"exit 2\nin.jsonl\n" and b"No space left" in done.stderr


def purge_subjects(ids, *files, field="id", exits=0):
    Path("ids.txt").write_text(ids)
    return topicveil("purge", "--subjects=ids.txt", "--subject-field", field, *files, exits=exits)


def test_a_comparison_with_another_type_deletes_nothing():
    Path("a.csv").write_text("id,n\n200,a\n50,b\n")
    topicveil("purge", "--where=record.id != 200", "a.csv", exits=1)
    assert Path("a.csv").read_text() == "id,n\n200,a\n50,b\n"
    topicveil("purge", "--where=int(record.id) != 200", "a.csv")
    assert Path("a.csv").read_text() == "id,n\n200,a\n"


def test_a_record_that_others_share_is_kept():
    Path("a.json").write_text(shared := '{"users":[{"id":42},{"id":43}]}')
    assert b"other subjects" in purge_subjects("42", "a.json", field="users.id", exits=1).stderr
    assert Path("a.json").read_text() == shared


def test_ids_match_in_their_usual_spellings_and_no_others():
    Path("a.csv").write_text("id,n\n42.0,a\naB3x,b\nAb3X,c\n042,d\n")
    purge_subjects("42\naB3x\n", "a.csv")
    assert Path("a.csv").read_text() == "id,n\nAb3X,c\n042,d\n"
    assert b"one ID on each line" in purge_subjects("42,Jon\n", "a.csv", exits=2).stderr

    some = uuid.UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")
    for kind, listed, values in [
        (pa.uint64(), 2**63 + 5, [2**63 + 5, 1]),
        (pa.decimal128(38, 10), 42, [Decimal(42), Decimal("42.5")]),
        (pa.uuid(), str(some).upper(), [some.bytes, bytes(16)]),
    ]:
        pq.write_table(table := pa.table({"id": pa.array(values, kind)}), "a.parquet")
        purge_subjects(str(listed), "a.parquet")
        assert pq.read_table("a.parquet") == table.slice(1)


def test_a_file_without_the_field_is_named_though_another_has_it():
    Path("a.csv").write_text("id,n\n42,a\n")
    Path("b.csv").write_text("user,n\n42,a\n")
    Path("c.log").write_text('{"n":1}\n')
    assert b"b.csv: no record has" in purge_subjects("42", "a.csv", "b.csv", exits=1).stderr
    assert b"c.log: plain text" in topicveil("purge", "--field=n", "b.csv", "c.log", exits=1).stderr


def test_the_keyring_outlives_its_folder():
    Path("old").mkdir()
    Path("old/a.jsonl").write_text('{"ssn":"1"}\n')
    topicveil("protect", "-f", "encrypt.yaml", "--keyring=old/k.json", "old/a.jsonl", exits=1)
    for path in Path("old").iterdir():
        os.utime(path, (0, 0))
    topicveil("purge", "--older-than=1d", "--keyring=old/k.json", "old")
    assert Path("old/k.json").exists() and not Path("old/a.jsonl").exists()


def test_an_index_that_pandas_keeps_as_a_range_is_not_lost():
    PEOPLE.set_index(pandas.RangeIndex(41, 44, name="key")).to_parquet("a.parquet")
    assert b"index=True" in purge_subjects("2", "a.parquet", exits=2).stderr
    assert list(pandas.read_parquet("a.parquet").index) == [41, 42, 43]
