"""Retention for files, records and fields."""

import json
import os
import subprocess
import time
from pathlib import Path

import fastavro
import pandas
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
    Path("subjects.txt").write_text("\ufeffb-2 \r\n\r\nunknown\r\n")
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
