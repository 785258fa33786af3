"""The file commands on a real S3 server. tests/ecosystem runs the classes on the other stores."""

import gzip
import io
import json
import random
import time
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import free_port, topicveil
from harness.fixtures import s3
from harness.s3 import KMS_KEY, SECRET
from harness.tap import Tap

__all__ = ["s3"]

KEYS = ["--keyring", "keys.json"]
PEOPLE = [{"id": it, "ssn": f"111-22-121{it}", "mail": f"p{it}@example.com"} for it in (1, 2, 3)]
FIRST = ["--where", "int(record.id) == 1"]
ODD = "a b/100%/é#1?+&/x=%40"


@pytest.fixture
def bucket(s3):
    return s3.bucket()


def lines(records):
    return "".join(json.dumps(it) + "\n" for it in records).encode()


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def rows(content):
    return pq.read_table(io.BytesIO(content)).to_pylist()


def padded(mebibytes):
    """The people, and then this much of records that all differ."""
    noise = random.Random(1)
    return lines(
        PEOPLE + [{"id": 9, "x": noise.randbytes(1 << 17).hex()} for _ in range(4 * mebibytes)]
    )


def run(bucket, *arguments, exits=0, port=None, env=None):
    """`~` in an argument stands for the bucket's URL."""
    url, found = bucket.through(port or bucket.port)
    arguments = [it.replace("~", url) for it in arguments]
    return topicveil(*arguments, exits=exits, env=found | (env or {}))


def said(done):
    return (done.stdout + done.stderr).decode()


class TestEveryStore:
    def test_a_folder_is_scanned_protected_verified_read_and_purged(self, bucket):
        bucket.put("raw/a.jsonl", lines(PEOPLE))
        bucket.put(f"raw/{ODD}.parquet", parquet(pa.Table.from_pylist(PEOPLE)))
        bucket.put("raw/_SUCCESS", b"")
        bucket.put("raw2/beside.jsonl", lines(PEOPLE))
        rules = ["-f", "encrypt.yaml", *KEYS]

        assert "mail" in said(run(bucket, "scan", "~/raw", exits=1))
        run(bucket, "protect", *rules, "~/raw", "--to", "~/safe/", exits=1)
        text, table = "safe/a.jsonl", f"safe/{ODD}.parquet"
        assert [it for it in bucket.names() if it.startswith("safe")] == [table, text]
        stored = rows(bucket.get(table)) + list(map(json.loads, bucket.get(text).splitlines()))
        assert [(it["id"], it["ssn"][:4]) for it in stored] == [
            (it, "tv1:") for it in (1, 2, 3)
        ] * 2

        assert "6 with plaintext" in said(run(bucket, "verify", *rules, "~/raw", exits=1))
        assert "6 records" in said(run(bucket, "verify", *rules, "~/safe"))
        for key in text, table:
            opened = run(bucket, "cat", *KEYS, f"~/{key}").stdout
            assert list(map(json.loads, opened.splitlines())) == PEOPLE

        Path("ids.txt").write_text(PEOPLE[1]["ssn"])
        names = bucket.names()
        run(bucket, "purge", "--subjects=ids.txt", "--subject-field=ssn", *KEYS, "~/safe")
        left = rows(bucket.get(table)) + list(map(json.loads, bucket.get(text).splitlines()))
        assert left == [it for it in stored if it["id"] != 2] and bucket.names() == names

    def test_files_go_up_and_come_down(self, bucket):
        Path("a.jsonl.gz").write_bytes(gzip.compress(lines(PEOPLE)))
        run(bucket, "protect", "-f", "encrypt.yaml", *KEYS, "a.jsonl.gz", "--to", "~", exits=1)
        assert gzip.decompress(bucket.get("a.jsonl.gz")).count(b'"tv1:') == 3
        run(bucket, "cat", *KEYS, "~", "--to", "clear")
        assert gzip.decompress(Path("clear/a.jsonl.gz").read_bytes()) == lines(PEOPLE)

    def test_a_partition_folder_is_a_column_and_goes_with_its_person(self, bucket):
        for name in "ann", "bob":
            bucket.put(f"t/email={name}%40example.com/0.jsonl", lines(PEOPLE[:1]))
        read = run(bucket, "cat", "-o", "jsonl", "--columns", "email", "~/t").stdout
        assert [json.loads(it)["email"][:4] for it in read.splitlines()] == ["ann@", "bob@"]
        bucket.mark_folder("t/email=ann%40example.com")
        bucket.mark_folder("t/email=cy%40example.com")
        Path("ids.txt").write_text("ann@example.com\ncy@example.com")
        run(bucket, "purge", "--subjects=ids.txt", "--subject-field=email", "~/t")
        assert bucket.names() == ["t/email=bob%40example.com/0.jsonl"]

    def test_emptying_the_column_of_a_folder_moves_its_objects(self, bucket):
        for name, person in zip(["ann", "bob"], PEOPLE, strict=False):
            bucket.put(f"t/email={name}%40example.com/0.jsonl", lines([person]))
        run(bucket, "purge", "--field", "email", "~/t")
        assert not [it for it in bucket.names() if "example" in it]
        assert sorted(map(bucket.get, bucket.names())) == [lines([it]) for it in PEOPLE[:2]]

    def test_a_keyring_among_the_data_is_neither_copied_nor_purged(self, bucket):
        bucket.put("t/a.jsonl", lines(PEOPLE))
        run(bucket, "protect", "-f", "encrypt.yaml", *KEYS, "~/t", exits=1)
        bucket.put("t/keys.json", Path("keys.json").read_bytes())
        run(bucket, "protect", "-f", "mask.yaml", "~/t", "--to", "~/u", exits=1)
        assert bucket.names() == ["t/a.jsonl", "t/keys.json", "u/a.jsonl"]
        time.sleep(1)
        run(bucket, "purge", "--older-than", "1s", "~/t")
        assert bucket.names() == ["t/keys.json", "u/a.jsonl"]

    def test_markers_of_folders_are_not_files(self, bucket):
        for folder in "t", "t/full", "t/empty.csv":
            bucket.mark_folder(folder)
        bucket.put("t/full/a.jsonl", lines(PEOPLE))
        done = run(bucket, "cat", "--strict", "~/t")
        assert done.stdout == lines(PEOPLE) and "empty" not in said(done)

    def test_an_object_of_several_parts_is_rewritten_exactly(self, bucket):
        bucket.put("a.jsonl", content := padded(17))
        run(bucket, "purge", *FIRST, "~/a.jsonl")
        assert bucket.get("a.jsonl") == content.partition(b"\n")[2]
        assert bucket.names() == ["a.jsonl"]

    def test_a_copy_that_fails_after_its_first_part_leaves_nothing(self, bucket):
        Path("a.jsonl.gz").write_bytes(gzip.compress(padded(20), 1)[:-1000])
        bucket.put("a.jsonl.gz", b"before")
        with Tap(bucket.port) as tap:
            tap.before(bucket.FIRST_PART, lambda: None)
            run(bucket, "cat", "a.jsonl.gz", "--to", "~", port=tap.port, exits=2)
        assert bucket.get("a.jsonl.gz") == b"before" and bucket.names() == ["a.jsonl.gz"]

    def test_a_folder_is_not_written_over_itself_under_another_name(self, bucket):
        bucket.put("t/a.jsonl", lines(PEOPLE))
        done = run(
            bucket, "protect", "-f", "mask.yaml", "~/t", "--to", bucket.alias + "/t", exits=2
        )
        assert "a.jsonl" in said(done) and bucket.get("t/a.jsonl") == lines(PEOPLE)

    @pytest.mark.parametrize("mebibytes", [0, 9])
    def test_a_write_that_lands_during_a_purge_is_not_lost(self, bucket, mebibytes):
        bucket.put("a.jsonl", padded(mebibytes))
        with Tap(bucket.port) as tap:
            tap.before(bucket.LAST_REQUEST, lambda: bucket.put("a.jsonl", b'{"id": 4}\n'))
            done = run(bucket, "purge", *FIRST, "~", port=tap.port, exits=2)
        assert "changed meanwhile" in said(done)
        assert bucket.get("a.jsonl") == b'{"id": 4}\n' and bucket.names() == ["a.jsonl"]

    def test_a_rewrite_keeps_the_age_of_its_records(self, bucket):
        bucket.put("old.jsonl", lines(PEOPLE))
        time.sleep(5)
        run(bucket, "purge", *FIRST, "~/old.jsonl")
        run(bucket, "protect", "-f", "mask.yaml", "~/old.jsonl", "--to", "~/copy", exits=1)
        bucket.put("new.jsonl", lines(PEOPLE))
        run(bucket, "purge", "--older-than", "5s", "~")
        assert [it for it in bucket.names() if it.endswith(".jsonl")] == ["new.jsonl"]

    def test_a_delta_table_is_refused(self, bucket):
        deltalake.write_deltalake("t", pa.Table.from_pylist(PEOPLE), partition_by=["id"])
        files = {str(it): it.read_bytes() for it in Path("t").rglob("*") if it.is_file()}
        for key, content in files.items():
            bucket.put(key, content)
        for command in ["purge", *FIRST], ["protect", "-f", "mask.yaml", "--to", "~/out"]:
            for url in "~", "~/t", "~/t/id=1":
                assert "Delta" in said(run(bucket, *command, url, exits=2))
        assert {it: bucket.get(it) for it in bucket.names()} == files

    def test_a_folder_that_does_not_exist_is_an_error(self, bucket):
        assert "/typo" in said(run(bucket, "verify", "-f", "mask.yaml", "~/typo", exits=2))

    def test_a_server_that_is_down_is_named(self, bucket):
        done = run(bucket, "cat", "~/a.jsonl", port=free_port(), exits=2)
        assert "cannot be reached" in said(done) and "refused" in said(done)


def wide_parquet():
    noise = random.Random(1)
    bulk = [noise.randbytes(1000) for _ in range(8000)]
    return parquet(pa.table({"id": range(8000), "bulk": bulk}), row_group_size=1000)


class TestEveryBucket:
    def test_only_the_needed_columns_and_row_groups_of_parquet_are_fetched(self, bucket):
        bucket.put("a.parquet", content := wide_parquet())
        for flags, records, share in [
            (["--columns", "id"], 8000, 0.1),
            (["--where", "record.id == 4500"], 1, 0.25),
        ]:
            with Tap(bucket.port) as tap:
                read = run(bucket, "cat", "-o", "arrow", *flags, "~/a.parquet", port=tap.port)
            assert pa.ipc.open_stream(read.stdout).read_all().num_rows == records
            assert 0 < tap.answered < share * len(content)

    def test_a_download_that_is_cut_is_resumed(self, bucket):
        bucket.put("a.jsonl", content := padded(2))
        with Tap(bucket.port) as tap:
            tap.cut_at = 1 << 20
            assert run(bucket, "cat", "~/a.jsonl", port=tap.port).stdout == content
        assert tap.cut_at is None

    def test_two_versions_are_never_read_as_one(self, bucket):
        bucket.put("a.jsonl", content := padded(2))
        with Tap(bucket.port) as tap:
            later = content.replace(b'"id": 9', b'"id": 8')
            tap.before(rb"range: bytes=[1-9]", lambda: bucket.put("a.jsonl", later))
            done = run(bucket, "cat", "~/a.jsonl", port=tap.port, exits=2)
        assert b"changed meanwhile" in done.stderr and content.startswith(done.stdout)

    def test_an_old_object_that_is_written_again_is_not_deleted(self, bucket):
        bucket.put("a.jsonl", lines(PEOPLE))
        time.sleep(2)
        with Tap(bucket.port) as tap:
            tap.before(rb"^HEAD \S+/a(\.|%2E)jsonl", lambda: bucket.put("a.jsonl", b"{}\n"))
            run(bucket, "purge", "--older-than", "1s", "~", port=tap.port, exits=2)
        assert bucket.get("a.jsonl") == b"{}\n"


@pytest.mark.parametrize("mebibytes", [0, 9])
def test_a_rewrite_keeps_encryption_type_metadata_and_tags(bucket, mebibytes):
    settings = {
        "ContentType": "application/x-ndjson",
        "CacheControl": "no-store",
        "ServerSideEncryption": "aws:kms",
        "SSEKMSKeyId": f"arn:aws:kms:{KMS_KEY}",
        "StorageClass": "REDUCED_REDUNDANCY",
    }
    bucket.put("a.jsonl", padded(mebibytes), **settings, Metadata={"a": "b"}, Tagging="t=p q&u=")
    run(bucket, "purge", *FIRST, "~")
    place = {"Bucket": bucket.name, "Key": "a.jsonl"}
    after = bucket.client.head_object(**place)
    assert {it: after.get(it) for it in settings} == settings and after["Metadata"]["a"] == "b"
    tags = bucket.client.get_object_tagging(**place)["TagSet"]
    assert {it["Key"]: it["Value"] for it in tags} == {"t": "p q", "u": ""}
    assert bucket.get("a.jsonl").startswith(lines(PEOPLE[1:]))


@pytest.mark.parametrize("what", [FIRST, ["--older-than", "1s"]])
def test_a_bucket_that_keeps_what_was_purged_is_reported(bucket, what):
    bucket.put("a.jsonl", lines(PEOPLE))
    versioning = {"Status": "Enabled"}
    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration=versioning)
    time.sleep(1)
    assert "keeps old versions" in said(run(bucket, "purge", *what, "~", exits=1))


def test_a_listing_is_read_past_its_first_page(bucket):
    for number in range(1001):
        bucket.put(f"{number:04}.jsonl", b"{}\n")
    time.sleep(1)
    done = run(bucket, "purge", "--dry-run", "--older-than", "1s", bucket.alias)
    assert len(done.stdout.splitlines()) == 1001


def test_a_right_to_one_folder_is_enough(bucket):
    bucket.put("lake/t/a.jsonl", lines(PEOPLE))
    arn, anyone = f"arn:aws:s3:::{bucket.name}", {"Effect": "Allow", "Principal": "*"}
    only_there = {"StringLike": {"s3:prefix": "lake/t/*"}}
    rights = [
        anyone | {"Action": ["s3:GetObject", "s3:PutObject"], "Resource": f"{arn}/lake/t/*"},
        anyone | {"Action": "s3:ListBucket", "Resource": arn, "Condition": only_there},
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": rights})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    unsigned = {"AWS_SKIP_SIGNATURE": "true"}
    assert "403 AccessDenied" in said(run(bucket, "cat", "~/lake", env=unsigned, exits=2))
    run(bucket, "purge", *FIRST, "~/lake/t", env=unsigned)
    assert bucket.get("lake/t/a.jsonl") == lines(PEOPLE[1:])


def test_errors_name_the_cure_and_no_secret(bucket):
    bucket.put("a.jsonl", lines(PEOPLE))
    wrong = {"AWS_SECRET_ACCESS_KEY": "hunter2", "AWS_SESSION_TOKEN": "hunter3"}
    for url, env, cure in [
        ("~/a.jsonl", wrong, "check AWS_ACCESS_KEY_ID"),
        ("s3://no-such-bucket/a", {}, "NoSuchBucket: check the name"),
        (f"s3a://id:{SECRET}@{bucket.name}/a.jsonl", {}, "in the environment"),
        ("~/a.jsonl?X-Amz-Signature=hunter2", {}, "in the environment"),
        ("~//a.jsonl", {}, "write it without"),
        ("s4://lake/a.jsonl", {}, "s3://, gs://, az:// or hdfs://"),
    ]:
        for command in ["cat", url], ["protect", "-f", "mask.yaml", "~/a.jsonl", "--to", url]:
            message = said(run(bucket, *command, env=env, exits=2))
            assert cure in message and "hunter" not in message and SECRET not in message
    assert not list(Path().glob("s*:"))
