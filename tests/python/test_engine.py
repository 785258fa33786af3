"""`topicveil.open`: what goes in and comes out, and what the caller is told."""

import datetime
import decimal
import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas
import polars
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import topicveil
from harness import ROOT
from harness.command import topicveil as command
from topicveil import AccessError, ConfigError, DataError, IncompleteError, TopicveilWarning

from .samples import is_encrypted, opened, people

HR = ROOT / "examples/hr"


def test_the_command_and_the_package_open_each_others_envelopes(engine):
    safe = engine.protect(people())
    assert is_encrypted(safe["ssn"]) and is_encrypted(safe["age"])
    pq.write_table(safe, "ours.parquet")
    out = command("cat", "--keyring", "keys.json", "-o", "arrow", "ours.parquet").stdout
    assert pa.ipc.open_stream(out).read_all().to_pylist() == people().to_pylist()

    pq.write_table(people(), "clear.parquet")
    flags = ("-f", "rules.yaml", "--keyring", "keys.json")
    theirs = pq.read_table(
        pa.BufferReader(command("protect", *flags, "clear.parquet", exits=1).stdout)
    )
    assert topicveil.open(keyring="keys.json").reveal(theirs).equals(people())


@pytest.mark.parametrize(
    "convert",
    [
        polars.from_arrow,
        lambda it: it.to_pandas(types_mapper={pa.int32(): pandas.Int32Dtype()}.get),
        lambda it: duckdb.connect().from_arrow(it),
        lambda it: it.to_reader(max_chunksize=2),
    ],
    ids=["polars", "pandas", "duckdb", "reader"],
)
def test_each_librarys_frame_goes_through_and_back(engine, convert):
    safe = engine.protect(convert(people()))
    assert is_encrypted(safe["ssn"]) and is_encrypted(safe["age"])
    assert safe.to_pandas()["age"][0].startswith("tv")
    clear = engine.reveal(convert(safe))
    assert clear.to_pylist() == people().to_pylist()
    assert clear.schema.field("age").type == pa.int32()


def test_a_slice_gives_its_own_rows_and_nothing_of_the_rest():
    rows = [
        {
            "kind": f"kind-{it}",
            "home": {"born": datetime.date(1990, 1, it + 1), "n": it},
            "cards": [f"{it}-{n}" for n in range(it % 3)],
            "pay": decimal.Decimal(it) / 4,
        }
        for it in range(20)
    ]
    table = pa.Table.from_pylist(rows)
    table = table.set_column(0, "kind", table["kind"].dictionary_encode())
    rules = [{"field": it, "action": "encrypt"} for it in ("kind", "home.born", "cards", "pay")]
    engine = opened(json.dumps({"rules": rules}))
    safe = engine.protect(table.slice(5, 10))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, safe.schema) as writer:
        writer.write_table(safe)
    assert b"kind-" not in sink.getvalue().to_pybytes()
    assert engine.reveal(safe.slice(3)).to_pylist() == rows[8:15]


def test_an_untouched_column_is_not_copied(engine):
    table = people(1000).append_column("note", pa.array(["some text"] * 1000))
    clear = engine.reveal(engine.protect(table))
    for name in ("id", "note"):
        assert (
            clear[name].chunk(0).buffers()[-1].address == table[name].chunk(0).buffers()[-1].address
        )


def test_an_empty_table_gets_the_schema_of_a_full_one(engine):
    empty = engine.protect(people(0))
    assert empty.num_rows == 0 and empty.schema == engine.protect(people()).schema


def test_a_schema_gives_the_type_of_a_column_that_begins_with_nulls(engine):
    safe = engine.protect(people()).slice(1, 1)
    assert engine.reveal(safe, schema=people().schema).equals(people().slice(1, 1))


def test_each_reader_of_the_hr_example_gets_its_own_view(capfd):
    def reader(workload, purpose=None):
        access = {"topic": "hr.employees", "workload": workload, "purpose": purpose}
        return topicveil.open(HR / "policy.yaml", "keys.json", **access)

    employees = pyarrow.json.read_json(HR / "employees.jsonl")
    safe = topicveil.open(HR / "policy.yaml", "keys.json").protect(employees)
    paid = reader("hr/payroll", "salary").reveal(safe)
    assert paid["bank"].equals(employees["bank"])
    assert paid["emergencyContact"].to_pylist() == [{"phone": ""}] * 3
    with pytest.warns(TopicveilWarning, match="withholds 1 rows") as told:
        managed = reader("hr/manager-north", "duty-of-care").reveal(safe)
    assert told[0].filename == __file__
    assert managed["emergencyContact"].to_pylist() == [{"phone": "07700 900001"}, {"phone": ""}]
    with pytest.raises(AccessError, match="denies"):
        reader("shop/web").reveal(safe)
    Path("audit.jsonl").write_text(capfd.readouterr().err)
    events = [json.loads(it) for it in Path("audit.jsonl").read_text().splitlines()]
    assert {it["workload"]["serviceAccount"] for it in events} == {
        "payroll",
        "manager-north",
        "web",
    }


def test_an_erased_persons_values_come_back_empty():
    engine = opened("rules: [{field: ssn, action: encrypt, encrypt: {key: people, subject: id}}]")
    safe = engine.protect(people())
    assert engine.reveal(safe).equals(people())
    command("subjects", "erase", "--keyring", "keys.json", "--key", "people", "--yes", "1")
    assert engine.reveal(safe)["ssn"].to_pylist() == ["111-22-0000", "", "111-22-0002"]


def test_a_misspelt_rule_is_an_error_in_every_call_or_else_a_warning(engine):
    engine.protect(people())
    with pytest.raises(IncompleteError, match=r"no row has the path of rule rules\[0\]"):
        engine.protect(people().rename_columns(["id", "social", "age"]))
    with pytest.warns(TopicveilWarning, match="no row has the path"):
        lenient = opened("rules: [{field: snn, action: mask}]", strict=False)
        assert lenient.protect(people()).equals(people())
    with pytest.raises(IncompleteError, match="no row has the path"):
        opened("rules: [{field: snn, action: mask, direction: fetch}]").reveal(people())


def test_a_blocked_row_is_an_error_or_else_a_warning():
    policy = "rules: [{field: ssn, action: block, when: record.id == 1}]"
    with pytest.raises(IncompleteError, match=r"1 of 3 rows were left out \(blocked") as raised:
        opened(policy).protect(people())
    assert "111-22" not in str(raised.value)
    with pytest.warns(TopicveilWarning, match="1 of 3 rows"):
        assert opened(policy, strict=False).protect(people())["id"].to_pylist() == [0, 2]


def test_what_a_rule_only_reports_is_a_warning():
    with pytest.warns(TopicveilWarning, match="found ssn"):
        opened("rules: [{field: ssn, action: report}]").protect(people())


def test_a_late_finding_or_block_is_named_after_any_number_of_routine_ones():
    table = people(501).append_column("note", pa.array(["none"] * 500 + ["ann@example.com"]))
    policy = "rules: [{field: ssn, action: encrypt}, {type: detect, action: ACTION, field: note}]"
    with pytest.warns(TopicveilWarning, match=r"1 rows have findings .*\(found note"):
        opened(policy.replace("ACTION", "report")).protect(table)
    with pytest.raises(IncompleteError, match=r"1 of 501 rows were left out \(blocked note"):
        opened(policy.replace("ACTION", "block")).protect(table)


def test_a_row_that_a_fetch_rule_cannot_read_is_lost_and_not_withheld():
    table = pa.table({"doc": ['{"ssn": "1"}', '{"a":' * 5000 + '{"ssn": "2"}' + "}" * 5000]})
    engine = opened("rules: [{field: '**.ssn', action: mask, direction: fetch}]", keyring=None)
    with pytest.raises(IncompleteError, match="1 of 2 rows were left out"):
        engine.reveal(table)


def test_the_wrong_keyring_is_an_error(engine):
    safe = engine.protect(people())
    with pytest.raises(ConfigError, match="other.json"):
        topicveil.open(keyring="other.json").reveal(safe)
    topicveil.open("rules.yaml", "other.json").prepare()
    with pytest.raises(IncompleteError, match="5 envelopes did not open"):
        topicveil.open(keyring="other.json").reveal(safe)


def test_a_key_that_is_refused_or_out_of_reach_midway_says_which():
    key = "apiVersion: topicveil.dev/v1alpha1\nkind: EncryptionKey\nmetadata: {name: default}\n"
    rules = "\n---\nrules: [{field: ssn, action: encrypt}]"
    writer = opened(key + "spec: {writers: [hr/etl]}" + rules, topic="a", workload="shop/web")
    with pytest.raises(AccessError, match="writers"):
        writer.protect(people())

    engine = opened("rules: [{field: ssn, action: encrypt, encrypt: {subject: id}}]")
    safe = engine.protect(people())
    for file in Path().glob("keys.json.subjects*"):
        file.unlink()
    with pytest.raises(topicveil.UnavailableError):
        engine.reveal(safe)


@pytest.mark.parametrize(
    ("policy", "arguments", "said"),
    [
        ("rules:\n- {field: ssn, acton: mask}", {}, "policy.yaml:2"),
        ("", {}, "no Topicveil resource"),
        ("rules: [{field: ssn, action: encrypt}]", {"keyring": None}, "keyring"),
        ("{topics: [a], rules: [{field: ssn, action: mask}]}", {"topic": "b"}, "no rule applies"),
        ("rules: [{field: ssn}]", {"workload": "hr/payroll"}, "`topic`"),
        ("rules: [{field: ssn}]", {"workload": "payroll", "topic": "a"}, "namespace/"),
        ("rules: [{field: ssn}]", {"purpose": "Pay Roll"}, "lower case"),
    ],
)
def test_a_mistake_in_the_settings_is_named(policy, arguments, said):
    with pytest.raises(ConfigError, match=said):
        opened(policy, **arguments).protect(people())


def test_what_is_not_a_table_is_refused(engine):
    with pytest.raises(TypeError, match="__arrow_c_stream__"):
        engine.protect([{"ssn": "1"}])
    with pytest.raises(DataError, match="table"):
        engine.protect(pa.chunked_array([["1"]]))
    with pytest.raises(DataError, match="column ssn") as raised:
        engine.protect(pandas.DataFrame({"ssn": [1, "111-22"]}))
    assert "111-22" not in str(raised.value)


def test_duckdb_can_scan_a_stream_twice_unless_its_input_is_used_up(engine):
    safe = engine.protect(people(5000))
    with engine.reveal_stream(safe) as rows:
        for _ in range(2):
            assert duckdb.sql("select count(distinct ssn) from rows").fetchall() == [(5000,)]
        assert polars.DataFrame(rows).height == 5000
    with (
        pytest.raises(DataError, match="only once"),
        engine.reveal_stream(safe.to_reader()) as rows,
    ):
        assert duckdb.sql("select count(ssn) from rows").fetchall() == [(5000,)]
        duckdb.sql("select count(ssn) from rows").fetchall()


@pytest.mark.parametrize(
    "consume",
    [
        list,
        pa.table,
        polars.DataFrame,
        lambda rows: duckdb.connect().from_arrow(rows).fetchall(),
    ],
    ids=["python", "pyarrow", "polars", "duckdb"],
)
def test_an_error_midway_keeps_its_type_through_another_library(engine, consume):
    def batches():
        yield from people().to_batches()
        raise ZeroDivisionError

    source = pa.RecordBatchReader.from_batches(people().schema, batches())
    with pytest.raises(ZeroDivisionError), engine.protect_stream(source) as rows:
        consume(rows)
    blocking = opened("rules: [{field: ssn, action: block, when: record.id == 2}]")
    with pytest.raises(IncompleteError), blocking.protect_stream(people().to_reader(1)) as rows:
        consume(rows)


def test_a_stream_reads_only_a_little_ahead(engine):
    taken = []

    def endless():
        batch = people(100).to_batches()[0]
        while True:
            taken.append(1)
            yield batch

    rows = iter(
        engine.protect_stream(pa.RecordBatchReader.from_batches(people().schema, endless()))
    )
    assert is_encrypted(next(rows)["ssn"])
    rows.close()
    assert len(taken) < 100


def test_the_stubs_match_the_module():
    Path("mypy.ini").write_text("[mypy]\nignore_missing_imports = True\nfollow_imports = skip\n")
    check = ["-m", "mypy.stubtest", "--mypy-config-file", "mypy.ini", "topicveil._native"]
    done = subprocess.run([sys.executable, *check], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
