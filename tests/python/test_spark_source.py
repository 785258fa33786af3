"""The Spark source's planning and reading, with no Spark. tests/ecosystem runs the real one."""

import operator
import pickle
import random
from dataclasses import make_dataclass

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from topicveil import ConfigError, DataError, IncompleteError
from topicveil.spark.filters import condition
from topicveil.spark.frames import Partitions
from topicveil.spark.scan import Scan
from topicveil.spark.types import conform

from .samples import opened, people
from .served import NAMES, employees

# Spark's filters, by the names of their classes, with what they mean where the value is not null.
MEANINGS = {
    "EqualTo": operator.eq,
    "EqualNullSafe": operator.eq,
    "GreaterThan": operator.gt,
    "GreaterThanOrEqual": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEqual": operator.le,
    "In": lambda value, listed: value in listed,
    "StringStartsWith": str.startswith,
    "StringEndsWith": str.endswith,
    "StringContains": operator.contains,
}
Not = make_dataclass("Not", ["child"])
TYPES = {it.name: it.type for it in employees(1).schema}


def pushed(kind, column, value=None):
    return make_dataclass(kind, ["attribute", "value"])(tuple(column.split(".")), value)


def scan_of(source="hr/employees", **options):
    return pickle.loads(pickle.dumps(Scan({"path": source, "purpose": "salary", **options})))


def rows_of(scan, filters=()):
    tasks = pickle.loads(pickle.dumps(scan.plan(scan.schema.names, filters)))
    return [
        row for it in tasks for batch in scan.read(it, scan.schema) for row in batch.to_pylist()
    ]


def test_each_split_is_a_task_with_only_the_columns_and_rows_asked_for(service):
    scan = scan_of(columns="pay, id", where="record.id >= 50")
    assert rows_of(scan) == employees(60).select(["pay", "id"]).slice(50).to_pylist()
    assert len(scan_of().plan(["id"])) == 3


def test_a_pushed_filter_keeps_exactly_the_rows_that_spark_would(service):
    scan, chance, everyone = scan_of(), random.Random(1), employees(60).to_pylist()
    names = [it for it in NAMES if it is not None]
    cases = [("EqualTo", "name", it) for it in names] + [("EqualTo", "left", False)]
    for kind in MEANINGS:
        for column, values in [("name", names), ("pay", range(-25, 45))]:
            if column == "name" or not kind.startswith("String"):
                value = tuple(chance.sample(values, 3)) if kind == "In" else chance.choice(values)
                cases.append((kind, column, value))
    for kind, column, value in cases:
        is_negated = kind != "EqualNullSafe" and chance.random() < 0.4
        given = pushed(kind, column, value)
        kept = [
            it
            for it in everyone
            if it[column] is not None and MEANINGS[kind](it[column], value) != is_negated
        ]
        assert rows_of(scan, [Not(given) if is_negated else given]) == kept, (given, is_negated)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Town,n\nHull,1\n,2\nYork,03\n"),
        ("a.jsonl", '{"Town":"Hull","n":1}\n{"n":null}\n{"Town":"York","n":3}\n'),
        ("year=2024/shop=a%20b/a.jsonl", '{"n":1}\n{"n":2}\n'),
    ],
)
def test_a_pushed_filter_sees_text_files_and_partitions_as_spark_does(service, folder, name, text):
    file = service.folder.parent / "other" / folder.name / name
    file.parent.mkdir(parents=True)
    file.write_text(text)
    scan = scan_of(f"hr/other/{folder.name}")
    rows = rows_of(scan)
    assert len(rows) > 1
    for column, value in {it for row in rows for it in row.items() if it[1] is not None}:
        kept = [it for it in rows if it[column] == value]
        assert rows_of(scan, [pushed("EqualTo", column, value)]) == kept, column


@pytest.mark.parametrize(
    "given",
    [
        pushed("IsNull", "pay"),
        Not(pushed("EqualNullSafe", "pay", 1)),
        pushed("EqualNullSafe", "pay", None),
        Not(pushed("In", "pay", (1, None))),
        pushed("GreaterThan", "pay", 1.5),
        pushed("GreaterThan", "left", False),
        pushed("EqualTo", "home town", "town 1"),
        pushed("EqualTo", "name.first", "ann"),
        pushed("EqualTo", "name", "x" * 2000),
        pushed("SomethingNew", "pay", 1),
    ],
)
def test_a_filter_that_cel_cannot_say_is_left_to_spark(given):
    assert condition([given], TYPES, None) == ""


def test_many_filters_and_a_where_make_a_condition_that_the_service_takes(service):
    filters = [Not(pushed("EqualTo", "id", it)) for it in range(100)]
    rows = rows_of(scan_of(where="record.id < 2 || record.id > 57 // the ends"), filters)
    assert [it["id"] for it in rows] == [58, 59]


def test_a_filter_on_what_stays_encrypted_fails_even_when_not_strict(service):
    with pytest.raises(IncompleteError, match="pushFilters"):
        rows_of(scan_of(purpose="headcount", strict="false"), [Not(pushed("EqualTo", "name", "a"))])


def test_types_that_spark_lacks_are_widened_and_never_rounded(service):
    frame = polars.DataFrame(
        {"kind": ["a"], "count": [2**64 - 1], "tags": [["b"]]},
        schema_overrides={"kind": polars.Categorical, "count": polars.UInt64},
    )
    pq.write_table(frame.to_arrow(), service.folder.parent / "other/types.parquet")
    scan = scan_of("hr/other/types.parquet")
    assert scan.schema.types == [pa.string(), pa.decimal128(20, 0), pa.list_(pa.string())]
    assert rows_of(scan) == frame.to_dicts()
    precise = pa.record_batch({"at": pa.array([123456789], pa.timestamp("ns"))})
    with pytest.raises(DataError, match="the column at") as raised:
        conform(precise, pa.schema({"at": pa.timestamp("us")}))
    assert "123456789" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "said"),
    [({"wehre": "x"}, "no option wehre"), ({"token": "x"}, "plans"), ({"STRICT": "0"}, "true or")],
)
def test_a_wrong_option_is_named(service, options, said):
    with pytest.raises(ConfigError, match=said):
        scan_of(**options)


def test_a_partition_gets_the_drivers_types_even_if_it_is_empty_or_all_null(engine):
    safe = engine.protect(people())
    work = pickle.loads(
        pickle.dumps(Partitions(engine, False, safe.schema, people().schema, people().schema))
    )
    assert list(work([])) == []
    for start in range(3):
        assert (
            list(work(safe.slice(start, 1).to_batches())) == people().slice(start, 1).to_batches()
        )


def test_times_that_were_protected_in_two_sessions_time_zones_open_together():
    engine = opened("rules: [{field: at, action: encrypt}]")
    utc = pa.table({"at": pa.array([1], pa.timestamp("us", "UTC"))})
    berlin = utc.cast(pa.schema({"at": pa.timestamp("us", "Europe/Berlin")}))
    stored = engine.protect(utc).schema
    work = Partitions(engine, True, utc.schema, stored, stored)
    safe = [batch for it in (utc, berlin) for batch in work(it.to_batches())]
    assert engine.reveal(pa.Table.from_batches(safe)) == pa.concat_tables([utc, utc])


def test_a_column_that_the_schema_missed_is_not_dropped_in_silence(service):
    folder = service.folder.parent / "other/growing"
    folder.mkdir()
    (folder / "a.jsonl").write_text('{"a": 1}\n')
    scan = scan_of("hr/other/growing")
    (folder / "b.jsonl").write_text('{"a": 2, "late": 3}\n')
    with pytest.raises(DataError, match="b.jsonl: a record does not have the columns"):
        rows_of(scan)
