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
