"""`topicveil verify` on files that other programs wrote."""

import csv
import json

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import topicveil

ROWS = [{"id": n, "email": f"user{n}@example.com"} for n in range(1, 4)]
FIELDS = [{"name": "id", "type": "long"}, {"name": "email", "type": "string"}]


@pytest.fixture
def rules(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text("rules: [{field: email, action: encrypt}]")
    return path


@pytest.fixture
def lake(tmp_path):
    lake = tmp_path / "lake"
    lake.mkdir()
    with (lake / "a.avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "User", "fields": FIELDS}, ROWS)
    with (lake / "b.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "email"])
        writer.writeheader()
        writer.writerows(ROWS)
    (lake / "c.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    pq.write_table(pa.Table.from_pylist(ROWS), lake / "d.parquet")
    return lake


def verify(rules, *arguments, exits):
    done = topicveil("verify", "-f", rules, "-o", "json", *arguments, exits=exits)
    assert b"example.com" not in done.stdout + done.stderr
    return json.loads(done.stdout)


def test_every_format_is_in_clear_until_it_is_protected(rules, lake, tmp_path):
    files = verify(rules, lake, exits=1)["files"]
    assert [(it["records"], it["plaintext"], it["unread"]) for it in files] == [(3, 3, 0)] * 4
    assert [it["lastPlaintextRecord"] for it in files] == [3, 4, 3, 3]

    keyring, safe = tmp_path / "keys.json", tmp_path / "safe"
    topicveil("protect", "-f", rules, "--keyring", keyring, lake, "--to", safe, exits=1)
    for options in ([], ["--keyring", keyring], ["--discover"]):
        report = verify(rules, safe, *options, exits=0)
        assert [(it["records"], it["plaintext"]) for it in report["files"]] == [(3, 0)] * 4
        assert report["warnings"] == []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.jsonl", '{"email": "ann@example.com"\n'),
        ("export.xlsx", "ann@example.com"),
        ("titled.csv", "Made for Ann\n\nid,email\n1,\n"),
    ],
)
def test_what_was_not_read_is_named_and_is_not_clean(rules, tmp_path, name, content):
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake" / name).write_text(content)
    report = verify(rules, tmp_path / "lake", exits=1)
    (file,) = report["files"]
    assert report["result"] == "unread" and file["name"].endswith(name)
    assert file["unread"] or file["skipped"]


def test_a_damaged_file_is_an_error_and_the_others_are_still_read(rules, lake):
    (lake / "a.avro").write_bytes((lake / "a.avro").read_bytes()[:-20])
    report = verify(rules, lake, exits=2)
    assert report["result"] == "incomplete" and "a.avro" in report["files"][0]["error"]
    assert [it["plaintext"] for it in report["files"][1:]] == [3, 3, 3]


def test_an_empty_folder_proves_nothing(rules, tmp_path):
    (tmp_path / "lake").mkdir()
    assert b"no file" in topicveil("verify", "-f", rules, tmp_path / "lake", exits=2).stderr


@pytest.mark.parametrize(
    ("rules", "record", "options"),
    [
        (
            "[{field: country, action: mask}, {field: ssn, when: 'record.country == \"DE\"'}]",
            {"country": "DE", "ssn": "111-22-1212"},
            [],
        ),
        (
            "[{field: ssn, action: mask, mask: {keepLast: 12}}]",
            {"ssn": "my 111-22-1212"},
            ["--discover"],
        ),
        (
            "[{field: ssn, action: mask, when: 'record.country == \"DE\"'}]",
            {"country": "FR", "ssn": "111-22-1212"},
            ["--discover"],
        ),
    ],
)
def test_what_masks_and_conditions_leave_in_clear_is_found(tmp_path, rules, record, options):
    manifest, source, stored = (tmp_path / it for it in ("r.yaml", "in.jsonl", "out.jsonl"))
    manifest.write_text(f"rules: {rules}")
    source.write_text(json.dumps(record) + "\n")
    has_findings = int(record.get("country") != "FR")
    stored.write_bytes(topicveil("protect", "-f", manifest, source, exits=has_findings).stdout)
    (file,) = verify(manifest, stored, *options, exits=1)["files"]
    assert [it["field"] for it in file["findings"]] == ["ssn"]


def test_a_file_with_no_field_of_any_rule_is_named(rules, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"email": null}\n')
    (tmp_path / "b.jsonl").write_text('{"mail": "x"}\n')
    (warning,) = verify(rules, tmp_path / "a.jsonl", tmp_path / "b.jsonl", exits=0)["warnings"]
    assert "b.jsonl" in warning
