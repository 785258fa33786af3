"""The file commands on fake-gcs-server, judged by Google's client."""

import gzip

import pytest

from files.test_stores import FIRST, PEOPLE, TestEveryBucket, TestEveryStore, lines, run, said

from .servers import GoogleBucket, fake_gcs

__all__ = ["TestEveryBucket", "TestEveryStore"]


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with fake_gcs(tmp_path_factory.mktemp("gcs")) as port:
        yield port


@pytest.fixture
def bucket(port):
    return GoogleBucket(port)


def test_a_rewrite_keeps_type_encoding_and_metadata(bucket):
    settings = {"content_type": "application/x-ndjson", "content_encoding": "gzip"}
    bucket.put("a.jsonl", gzip.compress(lines(PEOPLE)), **settings, metadata={"a": "b"})
    assert "soft delete" in said(run(bucket, "purge", *FIRST, "~"))
    after = bucket.client.get_blob("a.jsonl")
    assert {it: getattr(after, it) for it in settings} == settings and after.metadata["a"] == "b"
    assert gzip.decompress(bucket.get("a.jsonl")) == lines(PEOPLE[1:])


def test_a_bucket_that_keeps_what_was_purged_is_reported(bucket):
    bucket.client.versioning_enabled = True
    bucket.client.patch()
    bucket.put("a.jsonl", lines(PEOPLE))
    assert "keeps old versions" in said(run(bucket, "purge", *FIRST, "~", exits=1))
