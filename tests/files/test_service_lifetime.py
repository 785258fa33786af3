"""`topicveil serve` over time: replicas, expiry, revocation, limits and shutdown."""

import http.client
import json
import os
import signal
from pathlib import Path

import pytest

from harness import eventually, free_port, topicveil
from harness.service_client import Refused, ending

from .served_lake import ANALYSTS, ANN, CALLERS, PAYROLL, RULES, Lake, jsonl, person, policy, report

LONG_ROWS = 20_000


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    """Far more than sockets hold, so its stream waits for a client that does not read."""
    path = tmp_path_factory.mktemp("long") / "long.jsonl"
    path.write_text(jsonl([{"id": 1, "text": "x" * 2000}]) * LONG_ROWS)
    return path


def lake_with(long_file, folder, *arguments):
    lake = Lake(folder, *arguments)
    lake.add("long", path=long_file, columns={"id": "Int64"})
    (lake.add("short") / "a.jsonl").write_text(jsonl([{"id": 1}]))
    return lake


def begin(client, **request):
    response = client.stream(client.open("hr/long"), format="jsonl", **request)
    assert json.loads(response.readline())["id"] == 1
    return response


def refusal(call):
    try:
        call()
    except Refused as refused:
        return str(refused)
    return None


def wait_for(code, call):
    eventually(lambda: (refusal(call) or "").startswith(code), code, timeout=20, interval=0.1)


def streams(lake):
    connection = http.client.HTTPConnection("127.0.0.1", lake.service.admin_port)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    return int(text.split("\ntopicveil_service_streams ")[1].split()[0])


def test_a_hundred_splits_over_two_replicas_make_one_story(tmp_path):
    lake = Lake(tmp_path)
    folder = lake.add("staff")
    for number in range(100):
        rows = [person(2 * number, hasLeft=False), person(2 * number + 1, hasLeft=number < 7)]
        (folder / f"{number:03}.jsonl").write_text(jsonl(rows))
    lake.protect(folder)
    with lake.service as first, first.replica() as second:
        clients = [lake.client("ann", it) for it in (first, second)]
        schema = clients[0].open("hr/staff", schemaOnly=True)
        asked = {"columns": ["ssn"], "where": 'record.ssn != "078-05-0000"'}
        read = clients[1].open("hr/staff", ticket=schema["ticket"], **asked)
        assert (schema["splits"], read["id"], len(read["splits"])) == ([], schema["id"], 100)
        assert [it for it in second.events() if it["audit"] == "read-opened"]
        assert sum(len(clients[n % 2].table(read, n)[0]) for n in range(100)) == 192
        [story] = report(first, second)["reads"]
    assert story | {"time": None} == {
        "id": read["id"],
        "time": None,
        "workload": "user:ann",
        "purpose": None,
        "source": "hr/staff",
        "columns": ["ssn"],
        "filteredBy": ["ssn"],
        "splits": 100,
        "read": 192,
        "decrypted": 192,
        "written": 0,
        "withheld": 7,
    }
    assert report(first, second, output="table").count(read["id"]) == 1
    assert [[it["audit"] for it in one.events()].count("usage") for one in (first, second)] == [
        1,
        1,
    ]
    assert "078-05" not in first.log() + second.log()


def test_a_split_outlives_neither_its_time_nor_its_secret(tmp_path, long_file):
    lake = lake_with(long_file, tmp_path, "--split-lifetime", "2s")
    with lake.service as service:
        ann = lake.client("ann")
        read = ann.open("hr/short")
        assert ann.lines(read)[0] == [{"id": 1}]
        wait_for("expired", lambda: ann.lines(read))
        (service.folder / "split-secret").write_text("another secret " * 3)
        wait_for("forbidden", lambda: ann.lines(read))


@pytest.mark.parametrize(
    ("edit", "ends", "refuses"),
    [
        (lambda it: it.write_policy(policy(PAYROLL, ANALYSTS)), "forbidden", "forbidden"),
        (lambda it: it.write_policy(policy()), "forbidden", "forbidden"),
        (lambda it: it.write_callers({"bob": CALLERS["bob"]}), *["unauthenticated"] * 2),
        (lambda it: it.write_sources([]), "not-found", "not-found"),
        (lambda it: it.write_policy("rules: ["), "unavailable", "unavailable"),
    ],
    ids=["grant", "every-policy", "token", "source", "invalid-edit"],
)
def test_access_ends_in_the_middle_of_a_stream(tmp_path, long_file, edit, ends, refuses):
    lake = lake_with(long_file, tmp_path)
    with lake.service as service:
        ann = lake.client("ann")
        read, response = ann.open("hr/short"), begin(ann, summary=True)
        edit(service)
        eventually(lambda: streams(lake) == 0, "the stream to stop", timeout=20, interval=0.1)
        *rows, last = response.readlines()
        assert len(rows) < LONG_ROWS - 1
        assert refusal(lambda: ending(last)).startswith(ends)
        assert refusal(lambda: ann.lines(read)).startswith(refuses)


def test_a_new_mask_stops_a_stream_and_anothers_grant_does_not(tmp_path, long_file):
    lake = lake_with(long_file, tmp_path)
    with lake.service as service:
        response = begin(lake.client("ann"), summary=True)
        service.write_policy(policy(ANN))
        wait_for("forbidden", lambda: lake.client("bob").open("hr/short"))
        eventually(lambda: streams(lake) == 1, "one stream", timeout=5)
        mask = {"direction": "fetch", "field": "text", "action": "mask"}
        service.write_policy(policy(ANN, rules=[*RULES, mask]))
        eventually(lambda: streams(lake) == 0, "the stream to stop", timeout=20, interval=0.1)
        assert refusal(lambda: ending(response.readlines()[-1])).startswith("changed")


def test_slow_clients_hold_little_and_only_for_a_time(tmp_path, long_file):
    lake = lake_with(long_file, tmp_path, "--max-streams", "4", "--client-timeout", "3s")
    with lake.service as service:
        ann = lake.client("ann")
        read = ann.open("hr/long")
        stalled = [ann.stream(read, format="jsonl") for _ in range(3)]
        assert refusal(lambda: ann.stream(read)).startswith("busy")
        assert lake.client("bob").lines(lake.client("bob").open("hr/short"))[0] == [{"id": 1}]
        eventually(lambda: streams(lake) == 0, "the streams to stop", timeout=20, interval=0.1)
        with pytest.raises(http.client.IncompleteRead) as broken:
            stalled[0].read()
        assert broken.value.partial.splitlines()[-1].startswith(
            b'error {"error":{"code":"too-slow"'
        )
        status = Path(f"/proc/{service.pid}/status").read_text()
        peak, code = (int(status.split(it)[1].split()[0]) << 10 for it in ("VmHWM:", "RssFile:"))
        assert peak - code < len(stalled) * long_file.stat().st_size


def test_on_sigterm_a_stream_may_finish(tmp_path, long_file):
    lake = lake_with(long_file, tmp_path, "--drain-timeout", "2m")
    with lake.service as service:
        response = begin(lake.client("ann"), summary=True)
        os.kill(service.pid, signal.SIGTERM)
        assert ending(response.readlines()[-1])["rows"] == LONG_ROWS
        eventually(lambda: service.pid is None, "the exit", timeout=20, interval=0.05)
    assert [it["read"] for it in report(service)["reads"]] == [LONG_ROWS]


def test_a_stream_that_outlasts_the_drain_fails_and_is_still_audited(tmp_path, long_file):
    lake = lake_with(long_file, tmp_path, "--drain-timeout", "1s")
    with lake.service as service:
        response = begin(lake.client("ann"))
        [story] = report(service)["reads"]
        with pytest.raises(http.client.IncompleteRead) as broken:
            response.read()
    assert 0 < broken.value.partial.count(b"\n") < story["read"] < LONG_ROWS


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("sources.yaml", "sources: [{name: a}]", "sources[0]: give either a `name` and a `path`"),
        ("sources.yaml", "sources: [{name: a, path: b, writer: c}]", "unknown field `writer`"),
        ("sources.yaml", "sources: [{name: a, path: b, columns: {c: int}}]", "an Arrow type"),
        ("tokens.yaml", "tokens: [{token: short, user: a}]", "tokens[0]: give either a `token`"),
        ("split-secret", "short", "32 bytes or more"),
        ("certificate/tls.key", "", "as PEM"),
    ],
)
def test_a_mistake_in_its_files_stops_it_at_the_start(tmp_path, file, text, said):
    service = Lake(tmp_path).service
    (service.folder / file).write_text(text)
    assert said in topicveil(*service.command[1:], exits=2).stderr.decode()


def test_tokens_cross_no_network_in_clear(tmp_path):
    folder = Lake(tmp_path).service.folder
    files = ["--sources", folder / "sources.yaml", "--tokens", folder / "tokens.yaml"]
    listen = ["-f", folder / "policy.yaml", "--listen", f"0.0.0.0:{free_port()}"]
    assert b"give --certificate" in topicveil("serve", *files, *listen, exits=2).stderr
    # Linux takes this address for the machine itself, and the client does not.
    server = ["--server", f"http://0.0.0.0:{free_port()}"]
    done = topicveil("cat", *server, "hr/a", exits=2, env={"TOPICVEIL_TOKEN": "x"})
    assert b"as https://HOST" in done.stderr


def test_a_misspelt_namespace_serves_nothing(tmp_path, long_file):
    lake = Lake(tmp_path)
    lake.add("long", path=long_file, namespace="hrr")
    lake.service.write_policy(policy(ANN).replace("name: hr\n", "name: hr\n  namespace: hr\n", 1))
    with lake.service:
        assert "namespace hrr is in none" in refusal(lambda: lake.client("ann").open("hr/long"))
