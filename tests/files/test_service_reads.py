"""What callers of `topicveil serve` can read, and what they cannot. They share one service."""

import base64
import datetime
import http.client
import io
import json
import shutil
import urllib.request

import fastavro
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.service_client import DESCRIPTION, Refused, ServiceClient

from .served_lake import Lake, jsonl, person

STAFF = [person(n, hasLeft=n % 10 == 0) for n in range(1, 101)]
# Five thousand are more than is sampled for a schema.
FILLER = jsonl([{"id": 1, "text": "x" * 1000}]).encode()
BORN = datetime.date(1980, 1, 2)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    staff = lake.add("staff", splitSize=1)
    pq.write_table(pa.Table.from_pylist(STAFF), staff / "all.parquet", row_group_size=25)
    lake.protect(staff)

    mixed = lake.add("mixed")
    (mixed / "a.jsonl").write_text(jsonl([person(1, tags=None), person(2, score=1, tags=["x"])]))
    (mixed / "b.jsonl").write_text(jsonl([person(3, score=0.1 + 0.2)]))
    narrow = {"id": pa.array([4], pa.int32()), "ssn": ["078-05-0004"], "born": [BORN]}
    pq.write_table(pa.table(narrow), mixed / "c.parquet")
    fields = [{"name": "id", "type": "long"}, {"name": "ssn", "type": "string"}]
    with (mixed / "d.avro").open("wb") as out:
        fastavro.writer(out, {"type": "record", "name": "P", "fields": fields}, [person(5)])
    lake.protect(mixed)

    typed = lake.add("typed", columns={"id": "Int64", "born": "Date32", "rare": "Utf8"})
    (typed / "a.csv").write_text("id;born;name\r\n1;1980-01-02;Ann\r\n2;;Bob\r\n")

    parted = lake.add("parted")
    for number in (1, 2):
        (parted / f"y2026/zip=1000{number}").mkdir(parents=True)
        (parted / f"y2026/zip=1000{number}/a.jsonl").write_text(jsonl([{"id": number}]))
    (parted / "top.jsonl").write_text(jsonl([{"id": 0}]))

    fenced, outside = lake.add("fenced"), lake.folder / "outside"
    outside.mkdir()
    (outside / "secret.jsonl").write_text(jsonl([{"id": 666}]))
    (fenced / "own.jsonl").write_text(jsonl([{"id": 1}]))
    (fenced / "link.jsonl").symlink_to(outside / "secret.jsonl")
    (fenced / "linked").symlink_to(outside)
    shutil.copy(lake.service.keyring, fenced / "keys.json")

    damaged = lake.add("damaged")
    (damaged / "a.jsonl").write_text('{"id":1}\n{"id":2,"ssn":"078-05\n{"id":null}\n')
    (lake.add("late") / "a.jsonl").write_bytes(FILLER * 5000 + b'{"id":2,"new":1}\n')

    envelope = pq.read_table(staff)["ssn"][0].as_py()
    (lake.add("pasted") / "a.jsonl").write_text(jsonl([{"ssn": envelope, "nickname": envelope}]))
    (lake.add("delta") / "_delta_log").mkdir()
    (lake.folder / "delta/_delta_log/00000000000000000000.json").write_text("{}")
    shutil.copy(staff / "all.parquet", lake.folder / "delta")
    zips = polars.Series(["zip-10001", "zip-10002"], dtype=polars.Enum(["zip-10001", "zip-10002"]))
    polars.DataFrame({"id": [1, 2], "zip": zips}).write_parquet(lake.add("enum") / "a.parquet")
    cased = lake.add("cased")
    (cased / "a.csv").write_text("id,ZIP\n1,10001\n2,10002\n")
    (cased / "ZIP=10003").mkdir()
    (cased / "ZIP=10003/b.jsonl").write_text(jsonl([{"id": "3"}]))
    pq.write_table(pa.table({"id": ["4"]}), cased / "ZIP=10003/c.parquet")
    shutil.copytree(cased / "ZIP=10003", cased / "_temporary")
    uneven = lake.add("uneven")
    pq.write_table(pa.table({"id": [2**53 + 1], "items": [[{"a": 1}]]}), uneven / "a.parquet")
    pq.write_table(pa.table({"id": [0.5], "items": [[{"b": 2}]]}), uneven / "b.parquet")
    lake.add("changing")
    lake.add("empty")
    with lake.service:
        yield lake


def test_each_caller_gets_their_own_view_of_one_file(lake):
    assert lake.client("payroll").rows("hr/staff", purpose="salary") == STAFF
    seen = [it | {"zip": "hidden"} for it in STAFF if not it["hasLeft"]]
    assert lake.client("ann").rows("hr/staff") == seen
    closed = lake.client("bob").rows("hr/staff")
    assert len(closed) == 90 and all(it["ssn"].startswith("tv") for it in closed)


def test_a_caller_with_no_grant_or_no_token_gets_nothing(lake):
    for name, request in [("eve", {}), ("payroll", {}), ("payroll", {"purpose": "curiosity"})]:
        with pytest.raises(Refused, match="forbidden: no AccessPolicy grants hr.staff"):
            lake.client(name).open("hr/staff", **request)
    for token in (None, "x" * 32):
        with pytest.raises(Refused, match="unauthenticated"):
            ServiceClient(lake.service, token).open("hr/staff")
    refused = [it for it in lake.service.events() if it["audit"] == "topic-refused"]
    assert "eve" in [it["workload"].get("user") for it in refused]
    assert lake.client("eve").send("/v1/sources") == {"sources": []}
    listed = lake.client("payroll").send("/v1/sources?purpose=salary")["sources"]
    assert listed[0] == {"name": "hr/staff", "kind": "files", "read": True, "write": False}


def test_parquet_is_cut_between_row_groups_and_each_split_has_the_reads_schema(lake):
    ann = lake.client("ann")
    read = ann.open("hr/staff", columns=["ssn", "id"], where="record.id > 74")
    schema = pa.ipc.open_stream(base64.b64decode(read["schema"])).schema
    assert schema == pa.schema({"ssn": pa.string(), "id": pa.int64()})
    tables = [ann.table(read, index)[0] for index in range(len(read["splits"]))]
    assert [(it.schema, len(it)) for it in tables] == [(schema, n) for n in (0, 0, 1, 22)]
    assert ann.lines(read, 2)[0] == [{"ssn": "078-05-0075", "id": 75}]


def test_a_filter_learns_nothing_of_what_its_caller_cannot_see(lake):
    def answers(name, where):
        client = lake.client(name)
        read = client.open("hr/staff", where=where)
        return [client.lines(read, index) for index in range(len(read["splits"]))]

    assert answers("ann", 'record.zip == "10001"') == answers("ann", 'record.zip == "99999"')
    # The last row is withheld, and holds its row group's greatest ID.
    assert answers("ann", "record.id >= 100") == answers("ann", "record.id >= 101")
    real, absent = (answers("bob", f'record.ssn == "078-05-{it}"') for it in ("0001", "9999"))
    assert real == absent and sum(it["undecided"] for _, it in real) == 90
    assert sum(it["rows"] for _, it in answers("ann", 'record.ssn == "078-05-0001"')) == 1


def test_a_masked_value_is_in_neither_the_schema_nor_a_dictionary(lake):
    ann = lake.client("ann")
    read = ann.open("hr/enum")
    assert ann.table(read)[0].to_pylist() == [{"id": n, "zip": "hidden"} for n in (1, 2)]
    assert b"zip-1000" not in base64.b64decode(read["schema"]) + ann.stream(read).read()


def test_no_spelling_in_a_filter_turns_a_mask_off(lake):
    ann = lake.client("ann")
    for where in ("true", "has(record.ZIP) || true", 'has(record.id) || record["10002"] == ""'):
        read = ann.open("hr/cased", where=where)
        rows = [row for at in range(len(read["splits"])) for row in ann.lines(read, at)[0]]
        assert sorted(it.pop("id") for it in rows) == ["1", "2", "3", "4"]
        assert [list(it.values()) for it in rows] == [["hidden"]] * 4


def test_a_wider_type_changes_no_value(lake):
    ann = lake.client("ann")
    items = [it["items"] for it in ann.rows("hr/uneven", columns=["items"])]
    assert items == [[{"a": 1, "b": None}], [{"a": None, "b": 2}]]
    with pytest.raises(Refused, match="unreadable"):
        ann.rows("hr/uneven")


def test_an_envelope_opens_only_under_its_own_field(lake):
    [row] = lake.client("ann").rows("hr/pasted")
    assert row["ssn"] == "078-05-0001" and row["nickname"].startswith("tv")


def test_files_with_other_columns_and_formats_share_one_schema(lake):
    rows = lake.client("payroll").rows("hr/mixed", purpose="salary")
    none = dict.fromkeys(["zip", "tags", "score", "born"])
    assert rows == [
        none | person(1),
        none | person(2, score=1.0, tags=["x"]),
        none | person(3, score=0.1 + 0.2),
        none | person(4, born=BORN, zip=None),
        none | person(5, zip=None),
    ]


def test_declared_columns_give_cells_their_types(lake):
    assert lake.client("ann").rows("hr/typed") == [
        {"id": 1, "born": BORN, "name": "Ann", "rare": None},
        {"id": 2, "born": None, "name": "Bob", "rare": None},
    ]
    assert lake.client("ann").rows("hr/empty") == []


def test_a_partitions_value_is_masked_and_shows_in_no_split_or_path(lake):
    ann = lake.client("ann")
    assert ann.rows("hr/parted/y2026") == [{"id": n, "zip": "hidden"} for n in (1, 2)]
    assert ann.rows("hr/parted/top.jsonl") == [{"id": 0}]
    for split in ann.open("hr/parted")["splits"]:
        assert b"1000" not in base64.urlsafe_b64decode(split + "==")
    for guess in ("10001", "99999"):
        with pytest.raises(Refused, match="invalid: .* partitions cannot be named"):
            ann.open(f"hr/parted/y2026/zip={guess}")


def test_nothing_outside_the_listed_sources_is_served(lake):
    ann = lake.client("ann")
    assert ann.rows("hr/fenced") == [{"id": 1}]
    assert ann.open("hr/fenced")["skippedFiles"] >= 2
    outside = [str(lake.folder / "outside"), "outside", "hr", "hr/fenced-clear"]
    below = ["..", "../outside", "%2e%2e/outside", "/outside", "link.jsonl", "linked", "absent"]
    for source in outside + [
        f"hr/fenced/{it}" for it in [*below, "linked/secret.jsonl", "keys.json"]
    ]:
        with pytest.raises(Refused, match="^(invalid|not-found)"):
            ann.open(source)
    for source in ("hr/delta", "hr/delta/all.parquet"):
        with pytest.raises(Refused, match="table's own engine"):
            ann.open(source)


def test_a_split_cannot_be_altered_or_borrowed(lake):
    ann = lake.client("ann")
    read, other = ann.open("hr/staff", columns=["id"]), ann.open("hr/staff")

    def altered(text):
        return text[:30] + ("A" if text[30] != "A" else "B") + text[31:]

    for client, changed in [
        (ann, {"ticket": altered(read["ticket"])}),
        (ann, {"splits": [altered(read["splits"][0])]}),
        (ann, {"ticket": other["ticket"]}),
        (ann, {"ticket": read["splits"][0]}),
        (lake.client("bob"), {}),
    ]:
        with pytest.raises(Refused, match="forbidden: this (ticket|split) was not given"):
            client.table(read | changed)
    with pytest.raises(Refused, match="forbidden"):
        ann.open("hr/mixed", ticket=read["ticket"])
    assert len(ann.table(read)[0]) == 23


@pytest.mark.parametrize("change", ["append", "remove", "link"])
def test_a_split_is_void_once_its_file_has_changed(lake, change):
    ann, path = lake.client("ann"), lake.folder / f"changing/{change}.jsonl"
    path.write_text(jsonl([{"id": 1}]))
    read = ann.open(f"hr/changing/{path.name}")
    if change == "append":
        path.write_text(jsonl([{"id": 1}, {"id": 2}]))
    else:
        path.unlink()
    if change == "link":
        path.symlink_to(lake.folder / "outside/secret.jsonl")
    with pytest.raises(Refused, match="^changed"):
        ann.table(read)


def test_rows_that_cannot_be_read_or_judged_reach_the_client_as_such(lake):
    ann = lake.client("ann")
    rows, summary = ann.lines(ann.open("hr/damaged"))
    assert (rows, summary["unreadable"], summary["withheld"]) == ([{"id": 1}, {"id": None}], 1, 0)
    read = ann.open("hr/damaged", where="record.id > 0")
    assert ann.table(read)[1]["undecided"] == 1
    with pytest.raises(http.client.IncompleteRead):
        ann.stream(read).read()
    done = lake.cat("ann", "hr/damaged", "--where", "record.id > 0", exits=1)
    assert done.stdout == b'{"id":1}\n'
    assert b"1 records are left out, because they cannot be read" in done.stderr
    assert b"1 records are left out, because the filter" in done.stderr
    lake.cat("ann", "hr/damaged", "--strict", exits=2)


def test_a_stream_that_fails_midway_is_an_error_in_every_client(lake):
    ann = lake.client("ann")
    read = ann.open("hr/late")
    with pytest.raises(http.client.IncompleteRead) as broken:
        ann.stream(read).read()
    # As when curl's output is piped, and its exit status is lost.
    with pytest.raises(pa.ArrowInvalid, match="Expected to read"):
        pa.ipc.open_stream(broken.value.partial).read_all()
    done = lake.cat("ann", "hr/late", "-o", "arrow", exits=2)
    assert b"does not have the columns or types" in done.stderr
    with pytest.raises(pa.ArrowInvalid, match="Expected to read"):
        pa.ipc.open_stream(done.stdout).read_all()


def test_cat_joins_the_splits_in_each_format(lake):
    asked = ["hr/staff", "--purpose", "salary", "--columns", "id,ssn"]
    expected = [{"id": it["id"], "ssn": it["ssn"]} for it in STAFF]
    assert [json.loads(it) for it in lake.cat("payroll", *asked).stdout.splitlines()] == expected
    arrow = io.BytesIO(lake.cat("payroll", *asked, "-o", "arrow").stdout)
    assert pa.ipc.open_stream(arrow).read_all().to_pylist() == expected
    csv = lake.cat("payroll", *asked, "-o", "csv").stdout.decode().splitlines()
    assert csv == ["id,ssn", *(f"{it['id']},{it['ssn']}" for it in STAFF)]
    assert b"10 records are withheld" in lake.cat("ann", "hr/staff", exits=1).stderr
    assert b"no AccessPolicy grants" in lake.cat("eve", "hr/staff", exits=2).stderr


def test_a_bad_request_is_told_its_cause(lake):
    ann = lake.client("ann")
    for request, expected in [
        ({"columns": ["sn"]}, "invalid: .* no column sn"),
        ({"columns": ["id", "id"]}, "invalid: columns"),
        ({"where": "record.id >"}, "invalid: where"),
        ({"purpose": "Not One"}, "invalid: write the purpose"),
        ({"since": "2026-01-01T00:00:00Z"}, "invalid: `since` is for topics"),
    ]:
        with pytest.raises(Refused, match=expected):
            ann.open("hr/staff", **request)
    with pytest.raises(Refused, match="invalid: .*unknown field `filter`"):
        ann.send("/v1/reads", b'{"source": "hr/staff", "filter": "false"}')
    with pytest.raises(Refused, match="too-large"):
        ann.send("/v1/reads", b" " * ((4 << 20) + 1))


def test_it_serves_its_description_health_and_metrics(lake):
    assert ServiceClient(lake.service, None).send("/v1/openapi.json") == DESCRIPTION
    lake.client("ann").rows("hr/pasted")
    admin = f"http://127.0.0.1:{lake.service.admin_port}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert opener.open(f"{admin}/ready").status == 200
    metrics = opener.open(f"{admin}/metrics").read().decode()
    assert 'topicveil_service_requests_total{route="splits",code="200"}' in metrics
    assert "078-05" not in lake.service.log()
