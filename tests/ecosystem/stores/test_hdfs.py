"""The file commands on a real NameNode and DataNode."""

import threading
from pathlib import Path

import pyarrow as pa
import pytest

from files.test_stores import FIRST, PEOPLE, TestEveryStore, lines, padded, run, said, wide_parquet
from harness import eventually

from .servers import HdfsFolder, hdfs

__all__ = ["TestEveryStore"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with hdfs(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture
def bucket(server):
    return HdfsFolder(server)


def status(bucket, key):
    return bucket.ask("GET", key, "GETFILESTATUS").json()["FileStatus"]


def test_only_the_needed_columns_of_parquet_are_fetched(server, bucket):
    def fetched(*flags):
        before = server.bytes_written()
        read = run(bucket, "cat", "-o", "arrow", *flags, "~/a.parquet")
        assert pa.ipc.open_stream(read.stdout).read_all().num_rows == 8000
        return (server.bytes_written() - before) / len(content)

    bucket.put("a.parquet", content := wide_parquet())
    assert fetched() > 0.95 and fetched("--columns", "id") < 0.1


def test_a_rewrite_keeps_owner_permissions_replication_and_time(bucket):
    bucket.ask("PUT", "", "MODIFYACLENTRIES", aclspec="default:user:everyone:r--")
    bucket.put("a.jsonl", lines(PEOPLE), replication=2, blocksize=2 << 20)
    bucket.ask("PUT", "a.jsonl", "SETACL", aclspec="user::rw-,user:bob:r--,group::---,other::---")
    bucket.ask("PUT", "a.jsonl", "SETOWNER", owner="ann", group="hr")
    bucket.ask("PUT", "a.jsonl", "SETTIMES", modificationtime=10**12)
    before = bucket.ask("GET", "a.jsonl", "GETACLSTATUS").json()
    run(bucket, "purge", *FIRST, "~")
    after = status(bucket, "a.jsonl")
    assert bucket.ask("GET", "a.jsonl", "GETACLSTATUS").json() == before
    assert (after["replication"], after["blockSize"]) == (2, 2 << 20)
    assert after["modificationTime"] // 1000 == 10**9
    assert bucket.get("a.jsonl") == lines(PEOPLE[1:])


def test_a_new_file_is_not_for_everyone(bucket):
    Path("a.jsonl").write_bytes(lines(PEOPLE))
    run(bucket, "cat", "a.jsonl", "--to", "~")
    assert status(bucket, "a.jsonl")["permission"] == "640"


def test_a_user_without_the_right_is_told_and_changes_nothing(bucket):
    bucket.put("a.jsonl", lines(PEOPLE))
    done = run(bucket, "purge", *FIRST, "~", env={"HADOOP_USER_NAME": "eve"}, exits=2)
    assert "user=eve, access=WRITE): check HADOOP_USER_NAME" in said(done)
    assert bucket.get("a.jsonl") == lines(PEOPLE) and bucket.names() == ["a.jsonl"]


def test_a_file_that_is_being_written_is_neither_passed_nor_replaced(bucket):
    content, may_end = padded(5), threading.Event()

    def slowly():
        yield content
        may_end.wait(60)

    def is_on_its_second_block():
        summary = bucket.ask("GET", "", "GETCONTENTSUMMARY").json()["ContentSummary"]
        return summary["spaceConsumed"] == 8 << 20

    writer = threading.Thread(target=lambda: bucket.put("a.jsonl", slowly(), replication=1))
    writer.start()
    try:
        eventually(is_on_its_second_block, interval=0.1, timeout=30)
        for command in ["verify", "-f", "mask.yaml"], ["purge", *FIRST]:
            assert "still being written" in said(run(bucket, *command, "~", exits=2))
    finally:
        may_end.set()
        writer.join()
    assert bucket.get("a.jsonl") == content


def test_a_snapshot_that_keeps_what_was_purged_is_reported(bucket):
    bucket.put("t/a.jsonl", lines(PEOPLE))
    bucket.ask("PUT", "", "ALLOWSNAPSHOT")
    bucket.ask("PUT", "", "CREATESNAPSHOT", snapshotname="monday")
    assert "snapshot still holds" in said(run(bucket, "purge", *FIRST, "~", exits=1))


def test_a_url_with_no_host_means_the_default_file_system(bucket):
    bucket.put("a.jsonl", lines(PEOPLE))
    setting = f"<name>fs.defaultFS</name><value>hdfs://127.0.0.1:{bucket.port}</value>"
    Path("core-site.xml").write_text(
        f"<configuration><property>{setting}</property></configuration>"
    )
    read = run(bucket, "cat", f"hdfs:///{bucket.name}", env={"HADOOP_CONF_DIR": str(Path.cwd())})
    assert read.stdout == lines(PEOPLE)
