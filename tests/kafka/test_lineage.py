"""`topicveil report`, on the events that proxies published as they served the HR example."""

import contextlib
import html.parser
import json

import pytest
from confluent_kafka import KafkaException

from harness import ROOT, Proxy, topicveil
from harness.process import run

EXAMPLE = ROOT / "examples/hr"
EMPLOYEES, PAYMENTS = "hr.employees", "finance.payments"
POLICY = (
    EXAMPLE / "policy.yaml"
).read_text() + f"---\ntopics: [{PAYMENTS}]\nrules: [{{type: detect}}]"
HOSTILE = "</td><script>document.title='hacked'</script><img src=x onerror=alert(1)>\"'&\x1b[2J"


@pytest.fixture(scope="module")
def report(kafka, tmp_path_factory):
    """report(*arguments) gives what the command prints."""
    folder = tmp_path_factory.mktemp("lineage")
    kafka.delete_topics(EMPLOYEES, PAYMENTS)
    kafka.create_topic(EMPLOYEES), kafka.create_topic(PAYMENTS)
    violations, audit = kafka.create_topic(), kafka.create_topic()

    @contextlib.contextmanager
    def acting(workload, *purpose):
        who = ["--workload", workload, *(f"--purpose={it}" for it in purpose)]
        events = ["--violations-topic", violations, "--audit-topic", audit]
        with Proxy(
            folder / workload, POLICY, kafka.bootstrap, *who, *events, keyring=folder / "keys"
        ) as proxy:
            yield proxy.bootstrap
            proxy.stop()

    with acting("hr/intake") as via:
        kafka.produce(EMPLOYEES, (EXAMPLE / "employees.jsonl").read_text().splitlines(), via)
    with acting("hr/payroll", "salary") as via:
        kafka.consume(EMPLOYEES, via=via)
        kafka.produce(
            PAYMENTS, ['{"iban":"GB82WEST12345698765432"}'], via, {"client.id": "pay-run"}
        )
    for reader in [("hr/estates",), ("hr/manager-north", "duty-of-care")]:
        with acting(*reader) as via:
            kafka.consume(EMPLOYEES, via=via)
    with acting("finance/ledger") as via:
        kafka.consume(PAYMENTS, via=via)
        with pytest.raises(KafkaException):
            kafka.consume(EMPLOYEES, via=via)

    def report(*arguments):
        source = ["--bootstrap", kafka.bootstrap, "--topic", f"{violations},{audit}"]
        return topicveil("report", *source, *arguments, exits=1).stdout.decode()

    return report


def test_it_says_where_pii_is_who_touches_it_and_how_it_flows(report):
    answer = json.loads(report("-o", "json"))
    states = {(it["topic"], it["field"], it["kind"]): it["state"] for it in answer["fields"]}
    assert states[EMPLOYEES, "bank.*", "declared"] == "protected"
    assert states[PAYMENTS, "iban", "iban"] == "plaintext"

    uses = {(it["workload"], it["topic"]): it for it in answer["records"]}
    counts = {"read": 2, "decrypted": 2, "withheld": 1, "written": 0, "purpose": "duty-of-care"}
    assert counts.items() <= uses["hr/manager-north", EMPLOYEES].items()
    assert (
        uses["hr/intake", EMPLOYEES]["written"] == 3
        and uses["finance/ledger", EMPLOYEES]["refused"]
    )
    flow = {
        "workload": "hr/payroll",
        "purpose": "salary",
        "reads": [EMPLOYEES],
        "writes": [PAYMENTS],
    }
    assert flow in answer["flows"]
    assert ["hr/payroll", "salary", EMPLOYEES, PAYMENTS] in [
        line.split() for line in report().splitlines()
    ]


def test_open_lineage_has_a_job_for_each_workload(report, kafka):
    events = map(json.loads, report("-o", "openlineage").splitlines())
    [payroll] = [it for it in events if it["job"]["name"] == "hr/payroll.salary"]
    [source], [target] = payroll["inputs"], payroll["outputs"]
    assert (source["namespace"], source["name"]) == (f"kafka://{kafka.bootstrap}", EMPLOYEES)
    assert {"key": "pii", "value": "iban", "field": "iban", "source": "TOPICVEIL"} in target[
        "facets"
    ]["tags"]["tags"]


class Rendered(html.parser.HTMLParser):
    """The elements and texts of a page, once Chromium has loaded it with no network."""

    def __init__(self, page, text):
        super().__init__()
        self.tags, self.texts = [], []
        page.write_text(text)
        options = ["--headless", "--no-sandbox", f"--user-data-dir={page.parent}/profile"]
        self.feed(
            run(["unshare", "--net", "chromium", *options, "--dump-dom", page.as_uri()]).stdout
        )

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_draws_the_flow(report, tmp_path):
    page = Rendered(tmp_path / "lineage.html", report("-o", "html"))
    assert (page.tags.count("rect"), page.tags.count("path")) == (7, 7)
    assert "purpose: duty-of-care" in page.texts


def test_no_output_vouches_for_records_that_no_event_is_about(report, tmp_path):
    page = Rendered(tmp_path / "lineage.html", report("-o", "html"))
    assert {"PII: 6, 3 protected on write", "topicveil verify"} <= set(page.texts)
    assert "protected" not in page.texts and "none in clear" not in " ".join(page.texts)
    assert "has not examined what the topics store" in report()
    assert json.loads(report("-o", "json"))["storedRecordsExamined"] is False
    assert '"key":"stored-records","value":"not-examined"' in report("-o", "openlineage")


def test_hostile_names_stay_text(tmp_path):
    who = {
        "workload": {"namespace": HOSTILE, "serviceAccount": "a"},
        "timestamp": "2026-01-01T00:00:00Z",
    }
    detail = {"field": HOSTILE, "message": f"Value contains PII of type {HOSTILE}", "in": "value"}
    fixed = {"partition": 0, "rule": "r", "action": "report", "direction": "produce", "count": 1}
    events = [
        {"topic": HOSTILE, "clientId": HOSTILE, "violation": detail, **fixed, **who},
        {
            "audit": "usage",
            "topic": HOSTILE,
            "purpose": HOSTILE,
            "records": {"read": 1, "written": 1},
            **who,
        },
    ]
    lines = "\n".join(map(json.dumps, events)).encode()

    assert b"\x1b" not in topicveil("report", "-", stdin=lines, exits=1).stdout
    text = topicveil("report", "-", "-o", "html", stdin=lines, exits=1).stdout.decode()
    page = Rendered(tmp_path / "hostile.html", text)
    assert not {"script", "img"} & set(page.tags) and "Topicveil lineage" in page.texts
    assert page.texts.count(HOSTILE.replace("\x1b", "?")) >= 6


WHO = {
    "workload": {"namespace": "shop", "serviceAccount": "app"},
    "timestamp": "2026-01-01T00:00:00Z",
}


def finding(topic, action, message="Value is in a field declared as PII"):
    detail = {"field": "ssn", "message": message, "in": "value"}
    fixed = {"partition": 0, "rule": "r", "direction": "produce", "count": 1}
    return {"topic": topic, "violation": detail, "action": action, **fixed, **WHO}


def usage(topic, **fields):
    return {"audit": "usage", "topic": topic, "records": {"written": 9}, **fields, **WHO}


def report_of(events, output):
    lines = "\n".join(map(json.dumps, events)).encode()
    options = ["-o", output, "--bootstrap", "127.0.0.1:9"]
    return topicveil("report", "-", *options, stdin=lines).stdout.decode()


def test_no_output_calls_a_topic_protected_that_had_unread_records(tmp_path):
    events = [
        finding("people", "encrypt"),
        usage("people", unread={"no-schema": 2}),
        usage("people", unread={"no-schema": 1, "trailing-bytes": 4}),
        usage("blobs", unread={"no-schema": 9}),
    ]
    answer = json.loads(report_of(events, "json"))
    assert [it["state"] for it in answer["fields"]] == ["unverified"]
    rows = [("blobs", "no-schema", 9), ("people", "no-schema", 3), ("people", "trailing-bytes", 4)]
    assert [(it["topic"], it["reason"], it["records"]) for it in answer["unread"]] == rows

    table = [line.split() for line in report_of(events, "table").splitlines()]
    assert ["people", "no-schema", "3"] in table
    assert not any("protected" in row for row in table)

    _, people = json.loads(report_of(events, "openlineage"))["outputs"]
    tags = {(it["key"], it["value"]) for it in people["facets"]["tags"]["tags"]}
    assert {("pii-state", "unverified"), ("unread", "trailing-bytes")} <= tags

    page = Rendered(tmp_path / "unread.html", report_of(events, "html"))
    assert {"PII: 1, some unread", "some records unread", "trailing-bytes"} <= set(page.texts)
    assert not [it for it in page.texts if "none in clear" in it or it == "no PII reported"]


@pytest.mark.parametrize(
    ("event", "state"),
    [
        (finding("people", "report", "Record is unreadable: it is cut short"), "unverified"),
        (finding("people", "block", "Record is unreadable: it is cut short"), "protected"),
        (finding("people", "quarantine", "Record is unreadable: it is cut short"), "protected"),
        (finding("people", "quarantine"), "protected"),
        (usage("*", unread={"no-schema": 1}), "unverified"),
        (usage("others", unread={"no-schema": 1}), "protected"),
    ],
)
def test_only_what_may_have_passed_unread_on_a_topic_casts_doubt_on_it(event, state):
    answer = json.loads(report_of([finding("people", "mask"), event], "json"))
    assert (answer["events"], [it["state"] for it in answer["fields"]]) == (2, [state])


def test_the_lines_of_a_log_around_its_events_are_passed_over():
    line = {"timestamp": WHO["timestamp"], "level": "INFO", "message": "hi", "target": "topicveil"}
    alone = topicveil("report", "-", stdin=json.dumps(line).encode())
    assert b"No events" in alone.stdout and b"--topic" in alone.stderr
    lines = "\n".join(map(json.dumps, [line, finding("people", "mask")])).encode()
    mixed = topicveil("report", "-", stdin=lines)
    assert (mixed.stdout.startswith(b"1 events"), mixed.stderr) == (True, b"")
    topicveil("report", "-", stdin=b'{"ssn": "1"}', exits=2)


def test_what_a_proxy_passes_unread_reaches_the_report(kafka, tmp_path):
    topic, violations, audit = (kafka.create_topic() for _ in range(3))
    rules = f"topics: [{topic}]\nonUnreadable: report\nrules: [{{field: ssn, action: mask}}]"
    events = ["--violations-topic", violations, "--audit-topic", audit]
    with Proxy(tmp_path, rules, kafka.bootstrap, *events) as proxy:
        kafka.produce(topic, ['{"ssn":"1"}', '{"ssn":"2"', '{"ssn":"3"'], proxy.bootstrap)
        proxy.stop()

    [used] = [it for it in kafka.events(audit) if it["audit"] == "usage"]
    [(reason, records)] = used["unread"].items()
    for topics, named in [(f"{violations},{audit}", reason), (violations, "unreadable")]:
        source = ["--bootstrap", kafka.bootstrap, "--topic", topics]
        answer = json.loads(topicveil("report", *source, "-o", "json").stdout)
        assert (records, answer["unread"]) == (2, [{"topic": topic, "reason": named, "records": 2}])
        assert [it["state"] for it in answer["fields"]] == ["unverified"]
