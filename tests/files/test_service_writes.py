"""Writes through `topicveil serve`, to a folder and to real S3."""

import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import eventually
from harness.fixtures import s3
from harness.service_client import ARROW, Refused

from .served_lake import Lake, jsonl, person, report

__all__ = ["s3"]

WRITERS = {"users": ["ann"], "serviceAccounts": ["hr/pay*"]}
PEOPLE = [person(n) for n in range(3000)]
JSONL = "application/jsonl"


def arrow(rows, **options):
    table, out = pa.Table.from_pylist(rows), io.BytesIO()
    with pa.ipc.new_stream(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=1000)
    return out.getvalue()


def files(folder):
    return [it for it in folder.rglob("*") if it.is_file()]


def test_a_write_is_protected_and_names_the_reads_that_it_came_from(tmp_path):
    lake = Lake(tmp_path)
    (lake.add("raw") / "a.jsonl").write_text(jsonl(PEOPLE))
    out = lake.add("out", writers=WRITERS)
    with lake.service as first, first.replica() as second:
        job = lake.client("payroll")
        read = job.open("hr/raw", purpose="salary")
        body = arrow(job.table(read)[0].to_pylist())
        query = {"purpose": "salary", "from": read["id"]}
        written = lake.client("payroll", second).write("hr/out/2026", body, **query)
        assert (written["rows"], written["changed"]) == (3000, 3000)
        assert files(out) == [out / written["file"]]
        stored = pq.read_table(out / written["file"])
        assert all(it.startswith("tv") for it in stored["ssn"].to_pylist())
        assert job.rows("hr/out", purpose="salary") == PEOPLE
        with pytest.raises(Refused, match="invalid: from"):
            lake.client("ann").write("hr/out", body, **query)
        lineage = report(first, second)
    [write] = lineage["writes"]
    assert (write["id"], write["source"], write["written"]) == (written["id"], "hr/out", 3000)
    assert write["from"] == [{"id": read["id"], "source": "hr/raw"}]
    [flow] = lineage["flows"]
    assert (flow["reads"], flow["writes"]) == (["hr.out", "hr.raw"], ["hr.out"])
    assert f"hr/raw ({read['id']})" in report(first, second, output="html")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"), "--max-write-size", "1Mi")
    for name in ("text", "refusing"):
        lake.add(name, writers=WRITERS)
    lake.add("read-only")
    lake.add("unruled", writers=WRITERS)
    lake.sources[-1]["name"] = "sales"
    lake.service.write_sources(lake.sources)
    (lake.folder / "refusing/linked").symlink_to(lake.folder / "read-only")
    with lake.service:
        yield lake


@pytest.mark.parametrize(
    ("kind", "body"),
    [(JSONL, '{"ssn":"078-05-0001"}\r\n'), ("text/csv; charset=utf-8", "SSN\n078-05-0001\n")],
)
def test_text_is_stored_in_its_own_format(lake, kind, body):
    ann = lake.client("ann")
    pieces = [bytes([it]) for it in body.encode()]
    name = ann.write("hr/text", iter(pieces), kind)["file"]
    assert "078-05" not in (lake.folder / "text" / name).read_text()
    assert [list(it.values()) for it in ann.rows(f"hr/text/{name}")] == [["078-05-0001"]]


def test_a_number_is_stored_as_an_envelope_and_read_as_a_number(lake):
    ann, rows = lake.client("ann"), [{"id": 1, "ssn": None}, {"id": 2, "ssn": 78050001}]
    name = ann.write("hr/text", arrow(rows))["file"]
    assert pq.read_table(lake.folder / "text" / name)["ssn"][1].as_py().startswith("tv")
    assert ann.rows(f"hr/text/{name}") == rows


@pytest.mark.parametrize(
    ("caller", "source", "body", "kind", "expected"),
    [
        ("bob", "hr/refusing", arrow(PEOPLE), ARROW, "forbidden: user:bob is not among"),
        ("ann", "hr/read-only", arrow(PEOPLE), ARROW, "forbidden: user:ann is not among"),
        ("ann", "sales", arrow(PEOPLE), ARROW, "forbidden: no produce rule covers sales"),
        ("ann", "hr/refusing/../read-only", arrow(PEOPLE), ARROW, "invalid"),
        ("ann", "hr/refusing/linked", arrow(PEOPLE), ARROW, "not-found"),
        ("ann", "hr/refusing/ssn=078", arrow(PEOPLE), ARROW, "invalid: .* no `=`"),
        ("ann", "hr/refusing", arrow([{"banned": "x"}]), ARROW, "blocked: .* 1 rows"),
        ("ann", "hr/refusing", jsonl([*PEOPLE, {"banned": "x"}]).encode(), JSONL, "blocked"),
        ("ann", "hr/refusing", b'{"id":1}\n{"ssn":"078-05', JSONL, "unreadable: .* 1 rows"),
        ("ann", "hr/refusing", arrow(PEOPLE)[:-8], ARROW, "invalid: .* whole Arrow"),
        ("ann", "hr/refusing", arrow(PEOPLE) * 2, ARROW, "invalid: .* whole Arrow"),
        ("ann", "hr/refusing", arrow(PEOPLE, compression="zstd"), ARROW, "without compression"),
        ("ann", "hr/refusing", b"{}\n" * 349_526, JSONL, "too-large"),
        ("ann", "hr/refusing", b"Of 078-05\nid,ssn\n1,2\n3,4\n", "text/csv", "not inspected"),
        ("ann", "hr/refusing", b"1,078-05-0001\n2,078-05-0002\n", "text/csv", "header"),
        ("payroll", "hr/refusing", arrow([{"SSN": "078"}]), ARROW, "nothing was protected"),
        (
            "ann",
            "hr/refusing",
            gzip.compress((b'{"a":"%s"}\n' % (b"x" * 9999)) * 900),
            JSONL,
            "too-large",
        ),
        ("ann", "hr/refusing", b"{}", "application/json", "invalid: give the Content-Type"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_refused_write_stores_nothing(lake, caller, source, body, kind, expected):
    with pytest.raises(Refused, match=expected):
        lake.client(caller).write(source, body, kind)
    assert not [
        it for name in ("refusing", "read-only", "unruled") for it in files(lake.folder / name)
    ]
    written = [it["topic"] for it in lake.service.events() if it["audit"] == "file-written"]
    assert set(written) <= {"hr.text"}


def test_a_client_that_dies_midway_leaves_no_file(lake):
    ann, folder = lake.client("ann"), lake.folder / "refusing"
    connection = ann.connect()
    headers = {"Authorization": f"Bearer {ann.token}", "Content-Type": JSONL}
    headers["Content-Length"] = "1000000"
    connection.request("POST", "/v1/writes?source=hr/refusing", jsonl(PEOPLE), headers)
    [draft] = eventually(lambda: files(folder), "a draft", timeout=20, interval=0.05)
    assert draft.name.startswith(".")
    connection.close()
    eventually(lambda: not files(folder), "the draft to go", timeout=20, interval=0.05)


def test_a_bucket_is_written_and_read_by_its_objects_versions(tmp_path, s3):
    lake, bucket = Lake(tmp_path, env=s3.environment), s3.bucket()
    lake.add("bucket", path=f"{bucket.url}/hr", writers=WRITERS)
    bucket.put("hr-private/a.jsonl", b'{"id":666}\n')
    with lake.service:
        job = lake.client("payroll")
        name = job.write("hr/bucket/new", arrow(PEOPLE))["file"]
        assert sorted(bucket.names()) == ["hr-private/a.jsonl", f"hr/{name}"]
        stored = pq.read_table(io.BytesIO(bucket.get(f"hr/{name}")))
        assert all(it.startswith("tv") for it in stored["ssn"].to_pylist())
        for source in ("hr/bucket", "hr/bucket/new", f"hr/bucket/{name}"):
            assert job.rows(source, purpose="salary") == PEOPLE
        read = job.open("hr/bucket", purpose="salary")
        bucket.put(f"hr/{name}", b"another")
        with pytest.raises(Refused, match="changed"):
            job.table(read)
