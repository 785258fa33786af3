"""The file commands on Azurite, judged by Microsoft's client."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.blob import ContentSettings, StandardBlobTier, generate_container_sas

from files.test_stores import (
    FIRST,
    PEOPLE,
    TestEveryBucket,
    TestEveryStore,
    lines,
    padded,
    run,
    said,
)
from harness.tap import Tap

from .servers import ACCOUNT, ACCOUNT_KEY, Container, azurite

__all__ = ["TestEveryBucket", "TestEveryStore"]


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with azurite(tmp_path_factory.mktemp("azurite")) as port:
        yield port


@pytest.fixture
def bucket(port):
    return Container(port)


@pytest.mark.parametrize("mebibytes", [0, 9])
def test_a_rewrite_keeps_type_metadata_tags_and_tier(bucket, mebibytes):
    bucket.put(
        "a.jsonl",
        padded(mebibytes),
        content_settings=ContentSettings("application/x-ndjson"),
        metadata={"a": "b"},
        tags={"t": "p q"},
        standard_blob_tier=StandardBlobTier.COOL,
    )
    assert "soft delete" in said(run(bucket, "purge", *FIRST, "~"))
    blob = bucket.client.get_blob_client("a.jsonl")
    after = blob.get_blob_properties()
    assert after.content_settings.content_type == "application/x-ndjson"
    assert (after.metadata["a"], after.blob_tier) == ("b", "Cool")
    assert blob.get_blob_tags() == {"t": "p q"}
    assert bucket.get("a.jsonl").startswith(lines(PEOPLE[1:]))


def test_a_write_just_before_the_delete_is_not_lost(bucket):
    bucket.put("a.jsonl", lines(PEOPLE))
    time.sleep(2)
    with Tap(bucket.port) as tap:
        tap.before(rb"^DELETE", lambda: bucket.put("a.jsonl", b"{}\n"))
        run(bucket, "purge", "--older-than", "1s", "~", port=tap.port, exits=2)
    assert bucket.get("a.jsonl") == b"{}\n"


def test_an_append_blob_is_left_whole(bucket):
    bucket.put("a.jsonl", lines(PEOPLE), blob_type="AppendBlob")
    assert "block blob" in said(run(bucket, "purge", *FIRST, "~", exits=2))
    assert bucket.get("a.jsonl") == lines(PEOPLE)


def test_the_url_of_spark_must_name_the_account_of_the_endpoint(bucket):
    bucket.put("a.jsonl", lines(PEOPLE))
    url = f"abfss://{bucket.name}@{{}}.dfs.core.windows.net/a.jsonl"
    assert run(bucket, "cat", url.format(ACCOUNT)).stdout == lines(PEOPLE)
    assert "another account" in said(run(bucket, "cat", url.format("other"), exits=2))


def test_a_shared_access_signature_works_and_is_never_shown(bucket):
    def purge(rights, exits):
        expiry = datetime.now(UTC) + timedelta(hours=1)
        token = generate_container_sas(
            ACCOUNT, bucket.name, ACCOUNT_KEY, permission=rights, expiry=expiry
        )
        env = {
            "AZURE_STORAGE_CONNECTION_STRING": "",
            "AZURE_STORAGE_ACCOUNT": ACCOUNT,
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{bucket.port}/{ACCOUNT}",
            "AZURE_STORAGE_SAS_TOKEN": token,
        }
        return said(run(bucket, "purge", *FIRST, "~", env=env, exits=exits))

    bucket.put("a.jsonl", content := padded(9))
    refusal = purge("rl", 2)
    assert "403" in refusal and "sig=" not in refusal
    purge("rwl", 0)
    assert bucket.get("a.jsonl") == content.partition(b"\n")[2]
