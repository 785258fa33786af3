"""Tables, key files, hidden files and other formats, which are not to be treated as plain data."""

import bz2
import gzip
import io
import json
import lzma
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import snappy
from pyarrow import feather, orc

from harness import topicveil

from .lake import KEYS, records, snapshot, subjects, write

FIXTURES = Path(__file__).parent / "fixtures"
MASK = ["-f", "mask.yaml"]
PEOPLE = pa.table({"ssn": ["536-22-1847", "536-22-1848"], "day": ["1", "1"]})
LINE = '{"ssn":"536-22-1847"}\n'
LOGS = {
    "an Iceberg table": "metadata/00001-8f3c7a52-1d7e-4c43-9d0a-6e2b1f5c9a11.metadata.json",
    "a Hudi table": ".hoodie/hoodie.properties",
}


@pytest.mark.parametrize("kind", ["a Delta table", *LOGS])
def test_a_table_is_refused_however_it_is_named(kind):
    if kind in LOGS:
        pq.write_to_dataset(PEOPLE, "lake/t", partition_cols=["day"])
        write(f"lake/t/{LOGS[kind]}", "{}")
    else:
        deltalake.write_deltalake("lake/t", PEOPLE, partition_by=["day"])
    write("lake/a.jsonl", LINE)
    Path("link").symlink_to("lake/t/day=1")
    data, before = str(next(Path("lake/t/day=1").glob("*.parquet"))), snapshot("lake")

    for path in ["lake", "lake/t", "lake/t/day=1", "link", data]:
        commands = [
            ["purge", "--field=ssn", path],
            ["purge", "--older-than=1s", path],
            ["protect", *MASK, path, "--to", "out"],
        ]
        if path != data:
            commands += [["protect", *MASK, write("b.jsonl", LINE), "--to", path], ["cat", path]]
        for command in commands:
            said = topicveil(*command, exits=2).stderr.decode()
            assert kind in said and "docs/spark.md" in said
    assert snapshot("lake") == before and not Path("out").exists()
    assert b"deleted or replaced" in topicveil("cat", data).stderr


def test_scan_and_verify_see_what_a_table_has_deleted_and_never_vouch_for_its_log():
    deltalake.write_deltalake("t", PEOPLE)
    deltalake.DeltaTable("t").delete()
    assert b"us-ssn" in topicveil("scan", "t", exits=1).stdout
    assert json.loads(topicveil("verify", *MASK, "-ojson", "t", exits=1).stdout)["files"][0][
        "plaintext"
    ]

    deltalake.DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert any(b"536-22" in (it or b"") for it in snapshot("t/_delta_log").values())
    report = json.loads(topicveil("verify", *MASK, "-ojson", "t", exits=1).stdout)
    assert report["result"] == "unread" and "greatest value" in report["files"][0]["skipped"][0]
    assert b"log of a Delta table" in topicveil("scan", "t", exits=1).stderr


def test_a_folder_that_is_only_named_metadata_is_data():
    write("lake/metadata/report.pdf.metadata.json", LINE)
    topicveil("purge", "--field=ssn", "lake")
    assert records("lake") == [{"ssn": ""}]


def test_the_output_of_a_spark_stream_is_copied_but_not_changed():
    write("in/part-0.json", LINE)
    write("in/_spark_metadata/0", 'v1\n{"path":"part-0.json","size":22}')
    assert b"Spark stream" in topicveil("purge", "--field=ssn", "in", exits=2).stderr
    topicveil("protect", *MASK, "in", "--to", "out", exits=1)
    assert list(snapshot("out")) == ["part-0.json"]


@pytest.mark.parametrize("options", [[], ["--format=text"]])
def test_key_files_are_never_copied_printed_or_purged(options):
    keyring = (FIXTURES / "keyring-v1.json").read_text()
    write("lake/a.jsonl", LINE)
    for name in ["export-v1.json", "keyring-v1-plugin.json", "keyring-v1-people.json.subjects"]:
        shutil.copy(FIXTURES / name, "lake")
    shutil.copy(FIXTURES / "receipt-v1.json", "lake/erased.jsonl")
    write("lake/k.json", keyring)
    write("lake/k.json.postgres/password", "{secret}")
    write("lake/backup.txt", json.dumps(json.loads(keyring), sort_keys=True))
    write("lake/saved", "\ufeff" + keyring.replace("\n", "\r\n"))
    write("lake/k.json.gz", gzip.compress(keyring.encode()))
    keys = {name: it for name, it in snapshot("lake").items() if name != "a.jsonl"}

    done = topicveil("cat", "--strict", "lake", *options)
    assert done.stdout.decode() == LINE and done.stderr.count(b"never read as data") == 9
    topicveil("cat", "lake", "--to", "out", *options)
    assert list(snapshot("out")) == ["a.jsonl"]

    for path in Path("lake").rglob("*"):
        os.utime(path, (0, 0))
    topicveil("purge", "--older-than=1d", "lake", *options)
    assert snapshot("lake") == keys


def test_a_key_file_is_refused_by_name_from_a_pipe_and_as_a_destination():
    topicveil("protect", "-f", "encrypt.yaml", *KEYS, write("in/keys.json", LINE), exits=1)
    keyring = Path("keys.json").read_bytes()
    assert not topicveil("cat", "keys.json", exits=2).stdout
    assert not topicveil("cat", "--format=json", "-", stdin=keyring, exits=2).stdout
    assert b"key file" in topicveil("protect", *MASK, "in", "--to", ".", exits=2).stderr
    assert Path("keys.json").read_bytes() == keyring


def test_hidden_files_are_named_and_markers_are_not():
    write("lake/a.jsonl", '{"ssn":"x"}\n')
    for marker in ["_SUCCESS", "._SUCCESS.crc", ".a.jsonl.crc", ".DS_Store", "_committed_1"]:
        write(f"lake/{marker}", "crc")
    assert not topicveil("purge", "--field=ssn", "--dry-run", "--strict", "lake").stderr

    write("lake/.a.jsonl.bak", LINE)
    write("lake/.ipynb_checkpoints/a.jsonl", LINE)
    said = topicveil("purge", *subjects("536-22-1847", "ssn"), "lake", exits=1).stderr
    assert b".a.jsonl.bak is passed over" in said and b".ipynb_checkpoints is passed over" in said
    topicveil("verify", *MASK, "lake", exits=1)
    topicveil("cat", "lake")
    topicveil("cat", "--strict", "lake", exits=2)


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(name):
    def save(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, LINE)

    return saved(save)


def tarred(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.add("mask.yaml")


def encrypted_parquet(file):
    from pyarrow.parquet import encryption

    class Kms(encryption.KmsClient):
        def wrap_key(self, key, _):
            return key.hex()

    settings = encryption.EncryptionConfiguration("k", column_keys={"k": ["ssn"]})
    factory = encryption.CryptoFactory(lambda _: Kms())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(PEOPLE, file, encryption_properties=properties)


OTHERS = {
    "an Excel workbook": lambda: zipped("xl/workbook.xml"),
    "a zip archive": lambda: zipped("a.jsonl"),
    "a tar archive": lambda: saved(tarred),
    "encrypted Parquet": lambda: saved(encrypted_parquet),
    "ORC": lambda: saved(lambda file: orc.write_table(PEOPLE, file)),
    "Arrow IPC": lambda: saved(lambda file: feather.write_feather(PEOPLE, file)),
    "compressed with bzip2": lambda: bz2.compress(LINE.encode()),
    "compressed with xz": lambda: lzma.compress(LINE.encode()),
    "compressed with Snappy": lambda: snappy.StreamCompressor().compress(LINE.encode()),
    "compressed with LZ4": lambda: pa.compress(LINE.encode(), "lz4", asbytes=True),
    "compressed twice": lambda: gzip.compress(gzip.compress(LINE.encode())),
    "Parquet inside gzip": lambda: gzip.compress(saved(lambda it: pq.write_table(PEOPLE, it))),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_a_file_that_cannot_be_read_is_called_what_it_is(kind):
    content, said = OTHERS[kind](), f"it is {kind}".encode()
    assert said in topicveil("protect", *MASK, write("a.csv", content), exits=2).stderr
    write("lake/part-0", content)
    assert said in topicveil("scan", "lake", exits=1).stderr


def test_parquet_that_is_named_after_its_codec_is_read():
    Path("lake").mkdir()
    pq.write_table(PEOPLE, "lake/a.parquet.snappy")
    assert records("lake") == PEOPLE.to_pylist()


def test_hidden_things_that_hold_no_record_change_no_status():
    write("lake/a.jsonl", '{"ssn":"x"}\n')
    write("lake/._a.jsonl", b"\0\5\x16\7\0\2\0\0Mac OS X")
    write("lake/.gitattributes", "*.jsonl text\n")
    Path("lake/.spark-staging").mkdir()
    topicveil("verify", *MASK, "lake")
    topicveil("purge", "--field=ssn", "--dry-run", "--strict", "lake")
    write("lake/._b.jsonl", LINE)
    assert b"._b.jsonl is passed over" in topicveil("purge", "--field=ssn", "lake", exits=1).stderr


def test_a_file_that_only_begins_like_a_marker_is_data():
    write("lake/_committed_orders.jsonl", LINE)
    topicveil("purge", "--field=ssn", "lake")
    assert Path("lake/_committed_orders.jsonl").read_text() == '{"ssn":""}\n'


def test_age_deletes_neither_a_job_s_own_files_nor_the_folder_that_was_named():
    own = ["_READY", "_state/offsets", "checkpoint/metadata", "manifest"]
    for name in [*own, "firehose-1", "_day=1/part-0"]:
        os.utime(write(f"lake/{name}", '{"id":"1"}\n'), (0, 0))
    topicveil("purge", "--older-than=1d", "lake", exits=1)
    assert [name for name, it in snapshot("lake").items() if it] == own

    os.utime(write("env=prod/day=1/a.jsonl", LINE), (0, 0))
    for _ in range(2):
        topicveil("purge", "--older-than=1d", "env=prod/")
    assert not os.listdir("env=prod")
