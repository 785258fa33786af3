"""`topicveil.connect` against `topicveil serve`, and against a server that misbehaves."""

import base64
import contextlib
import http.server
import json
import threading
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import topicveil
from harness.process import eventually, free_port
from topicveil import (
    AccessError,
    ConfigError,
    DataError,
    IncompleteError,
    TopicveilWarning,
    UnavailableError,
)
from topicveil.client import _encode
from topicveil.stream import as_stream

from .samples import is_encrypted, people
from .served import employees


@pytest.fixture
def remote(service):
    return topicveil.connect(service.url, purpose="salary")


def test_polars_pandas_and_duckdb_take_a_read_unchanged(remote):
    frame = polars.from_arrow(remote.read("hr/employees", columns=["name"], where="record.id > 7"))
    assert frame.to_dicts() == employees(60).select(["name"]).slice(8).to_pylist()
    staff = remote.read("hr/employees")
    assert staff.equals(employees(60)) and len(staff.to_pandas()) == 60
    with remote.read_stream("hr/employees") as rows:
        pairs = "select count(*) from rows a join rows b using (id) where a.pay = b.pay"
        assert duckdb.sql(pairs).fetchall() == [(51,)]
        assert polars.DataFrame(rows).height == 60


def test_the_purpose_decides_what_is_opened(service):
    with pytest.warns(TopicveilWarning, match="stay encrypted"):
        staff = topicveil.connect(service.url, purpose="headcount").read("hr/employees")
    assert is_encrypted(staff["pay"])


def test_a_write_is_protected_and_names_the_read_that_it_came_from(service, remote):
    staff = remote.read("hr/employees")
    written = remote.write("hr/reports/a b&c", polars.from_arrow(staff), derived_from=[staff])
    assert written.rows == 60
    stored = pq.read_table(service.folder.parent / "reports" / written.file)
    assert is_encrypted(stored["pay"])
    assert remote.read("hr/reports/a b&c").to_pylist() == staff.to_pylist()
    read = staff.schema.metadata[b"topicveil.read"].decode()
    events = lambda: map(json.dumps, service.events())  # noqa: E731
    eventually(lambda: any(written.id in it and read in it for it in events()), "the write's event")


def test_a_write_whose_input_fails_stores_nothing(service, remote):
    def batches():
        yield from employees(10).to_batches()
        raise FileNotFoundError("the input's own")

    source = pa.RecordBatchReader.from_batches(employees(10).schema, batches())
    with pytest.raises(FileNotFoundError, match="own"):
        remote.write("hr/reports/broken", source)
    assert list((service.folder.parent / "reports").glob("broken/[!.]*")) == []


def test_a_refusal_has_its_type_and_code_even_before_a_large_write_is_sent(service, remote):
    with pytest.raises(AccessError) as raised:
        remote.write("hr/employees", pa.table({"name": ["x" * 1000] * 30_000}))
    assert raised.value.code == "forbidden"
    with pytest.raises(AccessError):
        topicveil.connect(service.url, token="not-one-of-the-tokens").read("hr/employees")
    with pytest.raises(ConfigError, match="nmae"):
        remote.read("hr/employees", columns=["nmae"])
    with pytest.raises(ConfigError, match="CEL"):
        remote.read("hr/employees", where="record.id >")


def test_rows_that_a_filter_cannot_judge_are_an_error_or_else_a_warning(service, remote):
    with pytest.raises(IncompleteError, match="evaluated on 9 rows"):
        remote.read("hr/employees", where="record.pay > 0")
    lenient = topicveil.connect(service.url, purpose="salary", strict=False)
    with pytest.warns(TopicveilWarning, match="evaluated on 9 rows"):
        rows = lenient.read("hr/employees", where="record.pay > 0")
    assert rows == remote.read("hr/employees", where="has(record.pay) && record.pay > 0")


def test_a_file_that_changes_midway_is_an_error_through_duckdb(service, remote):
    folder = service.folder.parent / "other/changing"
    folder.mkdir()
    for name in "ab":
        pq.write_table(people(), folder / f"{name}.parquet")
    with pytest.raises(UnavailableError) as raised, remote.read_stream("hr/other/changing") as rows:
        pq.write_table(people(9), folder / "b.parquet")
        duckdb.connect().from_arrow(rows).fetchall()
    assert raised.value.code == "changed"


@pytest.mark.parametrize("saved", ["{}", "{}\n", "{}\r\n", "\ufeff{}", " {} \n\n"])
def test_a_token_file_is_read_again_when_it_rotates(service, saved):
    remote = topicveil.connect(service.url, purpose="salary", token_file="token")
    Path("token").write_text(saved.format(service.tokens["web"]))
    with pytest.raises((AccessError, ConfigError)) as raised:
        remote.read("hr/employees")
    assert raised.value.code in ("forbidden", "not-found")
    Path("token").write_text(saved.format(service.tokens["payroll"]))
    assert remote.read("hr/employees").num_rows == 60


def test_the_token_goes_only_to_a_trusted_server_and_is_never_shown(service, monkeypatch):
    assert "s3cret" not in repr(topicveil.connect(service.url, token="s3cret"))
    with pytest.raises(ConfigError, match="one word") as raised:
        topicveil.connect(service.url, token="s3cret\r\nX: y").read("hr/employees")
    assert "s3cret" not in str(raised.value)
    with pytest.raises(ConfigError, match="https://"):
        topicveil.connect("http://topicveil.invalid")
    monkeypatch.delenv("TOPICVEIL_CA_FILE")
    with pytest.raises(ConfigError, match="not trusted"):
        topicveil.connect(service.url).read("hr/employees")
    with pytest.raises(UnavailableError, match="connection"):
        topicveil.connect(f"http://127.0.0.1:{free_port()}").read("hr/employees")


def encoded(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    return sink.getvalue().to_pybytes()


def ending(**told):
    return b"\x1e" + json.dumps(told).encode() + b"\n"


@contextlib.contextmanager
def answering(answers):
    """A client of a server whose reads have one split, and whose other answers are these."""
    schema = base64.b64encode(encoded(people(0))).decode()
    read = {"id": "1", "ticket": "t", "schema": schema, "splits": ["s"], "skippedFiles": 0}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            while "Transfer-Encoding" in self.headers:
                size = int(self.rfile.readline(), 16)
                if len(self.rfile.read(size + 2)) == 2:
                    break
            is_opening = self.path == "/v1/reads"
            status, body = (200, json.dumps(read).encode()) if is_opening else answers.pop(0)
            if status is None:
                return
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield topicveil.connect(f"http://127.0.0.1:{server.server_port}", token="t")
        finally:
            server.shutdown()


def test_an_answer_that_is_cut_anywhere_is_an_error():
    whole = encoded(people()) + ending(summary={"rows": 3})
    cuts = [*range(0, len(whole), 8), len(whole) - 1]
    with answering([*((200, whole[:it]) for it in cuts), (200, whole)]) as remote:
        for _ in cuts:
            with pytest.raises(UnavailableError, match="broke off"):
                remote.read("a")
        assert remote.read("a") == people()


def test_a_busy_or_restarting_service_is_asked_again_and_a_late_failure_or_a_redirect_is_an_error():
    late = ending(error={"code": "unreadable", "message": "a damaged file"})
    answers = [(429, b""), (None, b""), (200, encoded(people()) + late), (307, b"")]
    with answering(answers) as remote:
        with pytest.raises(DataError, match="a damaged file"):
            remote.read("a")
        with pytest.raises(ConfigError, match="answered 307"):
            remote.read("a")


def test_a_write_that_may_have_been_stored_is_not_sent_again():
    def refusal(code):
        return ending(error={"code": code, "message": code})[1:]

    answers = [(429, refusal("busy")), (503, refusal("unavailable")), (201, b"{}")]
    with answering(answers) as remote, pytest.raises(UnavailableError, match="unavailable"):
        remote.write("a", people())
    assert len(answers) == 1


def test_a_write_that_was_not_wholly_protected_is_no_quiet_success():
    def stored(**told):
        answer = {"id": "1", "file": "f.parquet", "rows": 3, "changed": 3, "unread": 0, **told}
        return 201, json.dumps(answer).encode()

    with answering(
        [stored(changed=0), stored(unmatchedRules=["r[0]"]), stored(unread=1)]
    ) as remote:
        for said in ("no rule changed", r"rule r\[0\]"):
            with pytest.warns(TopicveilWarning, match=said):
                remote.write("a", people())
        with pytest.raises(IncompleteError, match="f.parquet has been stored"):
            remote.write("a", people())


def test_an_upload_of_polars_text_is_no_larger_than_the_text():
    texts = [f"{it:050}" for it in range(100_000)]
    frame = polars.DataFrame({"a": texts, "b": [[{"c": it}] for it in texts]})
    sent = b"".join(_encode(as_stream(frame)))
    assert len(sent) < 15_000_000
    assert polars.from_arrow(pa.ipc.open_stream(sent).read_all()).equals(frame)
