"""CSV, JSON and plain text, judged by Python's own readers."""

import csv
import io
import json
import random
from pathlib import Path

import pytest

from harness import topicveil

CLEAN = "name,ssn,note\nJon,111-22-1212,a\nAnn,536-22-1847,b\n"
MASKED = "name,ssn,note\nJon,x,a\nAnn,x,b\n"
KEYS = ["--keyring", "keys.json"]


def protect(name, text, *arguments, rules="mask.yaml", exits=1):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return topicveil("protect", "-f", rules, *KEYS, name, *arguments, exits=exits)


SAVED_AS = {
    "semicolons and CRLF": lambda text: text.replace(",", ";").replace("\n", "\r\n"),
    "tabs and CR": lambda text: text.replace(",", "\t").replace("\n", "\r"),
    "a byte-order mark": lambda text: "\ufeff" + text.replace("name,ssn", "name,SSN"),
    "a title": lambda text: "Customers, May\n\n" + text,
    "a padded title": lambda text: "Customers,,\n,,\n" + text + ",,\n\n",
    "Excel's hint": lambda text: "sep=|\n" + text.replace(",", "|"),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "a quoted line break": lambda text: text.replace(",a", ',"one\r\n""two"", three"'),
    "spaces": lambda text: text.replace(",", " , ").replace("Jon", ' "Jon, Jr"'),
    "no last line end": lambda text: text.strip(),
    "a short row": lambda text: text.replace(",a", ""),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_csv_keeps_its_dialect_and_gives_the_same_findings(how):
    done = protect("people.csv", SAVED_AS[how](CLEAN))
    assert done.stdout.decode() == SAVED_AS[how](MASKED)
    assert done.stderr.count(b"masked ssn") == 2
    assert b"us-ssn" in topicveil("scan", "people.csv", exits=1).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("Ann", "Zoë").encode("latin-1"), "people.csv:3: the line is not UTF-8"),
        (CLEAN.replace("Ann", "Ann\0"), "people.csv:3: the line is not UTF-8 text, or holds a NUL"),
        (CLEAN.replace(",a", ',"a'), "people.csv:2: a quoted cell is not closed"),
        ("Ann,536-22-1847\nBob,536-22-1848\n", "column names"),
        ("a,b;ssn\n1,2;3\n", "--delimiter"),
    ],
)
def test_csv_that_could_be_misread_is_refused_with_the_cause(text, cause):
    done = protect("people.csv", text, exits=2)
    assert cause in done.stderr.decode() and b"536-22" not in done.stdout + done.stderr


def test_a_row_whose_cells_have_shifted_is_left_out():
    done = protect("people.csv", CLEAN.replace("Jon", "Snow, Jon"))
    assert done.stdout == b"name,ssn,note\nAnn,x,b\n" and b"people.csv:2: left out" in done.stderr


def test_a_rule_for_a_column_that_no_file_has_is_a_warning():
    assert b"no record has the path" in protect("a.csv", "name,social\nJon,1\n", exits=0).stderr


def test_a_flattened_column_is_a_nested_field():
    assert b"tv1:" in protect("a.csv", "id,User.SSN\n1,2\n", rules="encrypt.yaml").stdout


@pytest.mark.parametrize("seed", range(6))
def test_any_cells_survive_encryption_across_chunks(seed):
    rng = random.Random(seed)
    dialect = {
        "delimiter": rng.choice(",;\t"),
        "quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    }

    def cell():
        return "".join(rng.choices('ab é,;"\n\r\t', k=rng.randrange(60))).strip()

    rows = [["id", "ssn", "note"], *([str(n), cell(), cell()] for n in range(5000))]
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)

    def parse(done):
        return list(csv.reader(io.StringIO(done.stdout.decode(), newline=""), **dialect))

    sealed = protect("in.csv", text.getvalue(), rules="encrypt.yaml")
    assert [[n, ssn[:4], note] for n, ssn, note in parse(sealed)[1:]] == [
        [n, ssn and "tv1:", note] for n, ssn, note in rows[1:]
    ]
    assert parse(topicveil("cat", *KEYS, "--format=csv", "-", stdin=sealed.stdout)) == rows


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_keeps_its_layout_and_loses_what_is_blocked(indent):
    Path("rules.yaml").write_text("rules: [{field: ssn, action: mask}, {field: x, action: block}]")
    records = [
        {"x": 1} if n % 3 == 0 else {"ssn": str(n), "a": ['"]},\\', {}]} for n in range(9000)
    ]
    expected = [record | {"ssn": ""} for record in records if "x" not in record]

    done = protect("in.json", json.dumps(records, indent=indent), rules="rules.yaml")

    assert json.loads(done.stdout) == expected
    assert not indent or done.stdout.decode() == json.dumps(expected, indent=indent) + "\n"


def test_json_may_be_one_record_or_several_but_not_cut_short():
    assert (
        protect("in.json", '{\n "ssn": "1"\n}\n{"ssn":"2"}').stdout
        == b'{\n "ssn": "x"\n}\n{"ssn":"x"}\n'
    )
    assert protect("in.json", "[]", exits=0).stdout == b"[]\n"
    for broken in ['[{"ssn":"1"}', '[{"ssn":"1"},]', '[{"ssn":"1"} {}]', '{"ssn":"1"', "[{}] [{}]"]:
        assert b"in.json:1" in protect("in.json", broken, exits=2).stderr


def test_plain_text_keeps_its_lines():
    Path("rules.yaml").write_text("rules: [{type: detect, detectors: [email], action: mask}]")
    done = protect("app.log", "{main} mail ann@example.com\r\n\r\nbye", rules="rules.yaml")
    assert done.stdout == b"{main} mail [email]\r\n\r\nbye"


def test_a_folder_is_mirrored_and_nothing_in_it_is_passed_over_in_silence():
    Path("in/day=1").mkdir(parents=True)
    for name, text in {
        "day=1/a.CSV": CLEAN,
        "b.jsonl": '{"ssn":"1"}\n',
        "c.xlsx": "",
        "_SUCCESS": "",
    }.items():
        Path("in", name).write_text(text)

    done = topicveil("protect", "-f", "mask.yaml", "in", "--to", "out", exits=1)

    written = {str(it): it.read_text() for it in Path("out").rglob("*") if it.is_file()}
    assert written == {"out/day=1/a.CSV": MASKED, "out/b.jsonl": '{"ssn":"x"}\n'}
    assert b"c.xlsx is passed over" in done.stderr
    assert (
        b"own source" in topicveil("protect", "-f", "mask.yaml", "in", "--to", "in", exits=2).stderr
    )


def test_a_csv_that_could_hide_a_column_says_so():
    titled = protect("a.csv", "Report,HR,May 2026\n" + CLEAN, exits=2)
    assert b"--header-line" in titled.stderr and not titled.stdout
    shifted = protect("a.csv", "name,ssn,notes\nSmith, Jon,536-22-1001,\nAnn,1,\n")
    assert b"536" not in shifted.stdout and b"a.csv:2: left out" in shifted.stderr
    assert protect("a.csv", 'n,"ssn "\na,1,\nb,2,\n').stdout == b'n,"ssn "\na,x,\nb,x,\n'


def test_a_file_that_no_rule_touched_is_named_among_others():
    Path("app.log").write_text('INFO saved {"ssn":"1"}\n')
    assert b"app.log: no rule matched" in protect("a.jsonl", '{"ssn":"1"}\n', "app.log").stderr
