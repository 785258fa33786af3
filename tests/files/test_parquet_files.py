"""What a rewritten Parquet file keeps and loses, judged by pyarrow, Polars and DuckDB."""

import json
import struct
from pathlib import Path

import duckdb
import fastavro
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import topicveil

KEYS = ["--keyring", "keys.json"]
ANN, BOB = "ann@example.com", "bob@example.com"


def protect(rules, exits=1):
    Path("rules.yaml").write_text(f"rules: [{rules}]")
    return topicveil("protect", "-f", "rules.yaml", *KEYS, "in.parquet", "--to", "out", exits=exits)


def leaks(path, secret=ANN):
    """In its bytes, or in the schema that Arrow keeps in base64."""
    fields = str([it.metadata for it in pq.read_schema(path)])
    return secret.encode() in Path(path).read_bytes() or secret in fields


def chunk_bytes(path, group, column):
    chunk = pq.read_metadata(path).row_group(group).column(column)
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return Path(path).read_bytes()[start:][: chunk.total_compressed_size]


def may_hold(path, column, value):
    probe = (
        f"SELECT bloom_filter_excludes FROM parquet_bloom_probe('{path}', '{column}', {value!r})"
    )
    return [not it for (it,) in duckdb.sql(probe).fetchall()]


def write_sorted():
    rows = range(6000)
    table = pa.table(
        {"id": rows, "ssn": [f"s{it:04}" for it in rows], "city": [f"c{it}" for it in rows]},
        pa.schema(
            pa.field(name, kind, metadata={"PARQUET:field_id": str(number)})
            for name, kind, number in [
                ("id", pa.int64(), 7),
                ("ssn", pa.string(), 8),
                ("city", pa.string(), 9),
            ]
        ),
    )
    pq.write_table(
        table,
        "in.parquet",
        row_group_size=3000,
        compression="none",
        use_dictionary=["ssn", "city"],
        column_encoding={"id": "DELTA_BINARY_PACKED"},
        sorting_columns=[pq.SortingColumn(0), pq.SortingColumn(1)],
        bloom_filter_options={"ssn": True, "city": True},
        write_page_index=True,
    )
    return table


def test_an_untouched_column_is_the_same_bytes_with_all_that_describes_it():
    table = write_sorted()
    protect("{field: ssn, action: mask, when: 'record.id == 2999'}")

    before, after = pq.ParquetFile("in.parquet"), pq.ParquetFile("out/in.parquet")
    assert str(after.schema).splitlines()[2:] == str(before.schema).splitlines()[2:]
    assert after.read()["ssn"].to_pylist() == [
        it if it != "s2999" else "" for it in table["ssn"].to_pylist()
    ]
    same = [
        chunk_bytes("in.parquet", g, c) == chunk_bytes("out/in.parquet", g, c)
        for g in (0, 1)
        for c in range(3)
    ]
    assert same == [True, False, True, True, True, True]
    groups = [after.metadata.row_group(it) for it in (0, 1)]
    assert [len(it.sorting_columns) for it in groups] == [1, 2]
    assert groups[1].column(2).has_column_index and groups[1].column(0).statistics.min == 3000
    assert not leaks("out/in.parquet", "s2999")
    assert may_hold("out/in.parquet", "city", "c5") == [True, False]
    assert may_hold("in.parquet", "ssn", "s2999") == [True, False]
    assert may_hold("out/in.parquet", "ssn", "s2999") == [False, False]
    assert duckdb.sql("SELECT id FROM 'out/in.parquet' WHERE city = 'c4000'").fetchall() == [
        (4000,)
    ]


def test_purge_keeps_encodings_filters_and_order_and_nothing_of_the_row():
    table = write_sorted()
    second = chunk_bytes("in.parquet", 1, 2)
    topicveil("purge", "--where", "record.id == 2999", "in.parquet")

    after = pq.ParquetFile("in.parquet")
    assert after.read().equals(table.filter(pa.array([it != 2999 for it in range(6000)])))
    first = after.metadata.row_group(0)
    assert "DELTA_BINARY_PACKED" in first.column(0).encodings and len(first.sorting_columns) == 2
    assert first.column(0).statistics.max == 2998 and chunk_bytes("in.parquet", 1, 2) == second
    assert not leaks("in.parquet", "s2999")
    assert may_hold("in.parquet", "city", "c2999") == [False, False]
    assert may_hold("in.parquet", "city", "c5") == [True, False]


@pytest.mark.parametrize("has_schema", [True, False])
def test_a_purged_category_leaves_the_dictionaries_of_other_row_groups(has_schema):
    table = pa.table({"email": pa.array([BOB, ANN]).dictionary_encode()})
    pq.write_table(
        table, "in.parquet", row_group_size=1, compression="none", store_schema=has_schema
    )
    assert ANN.encode() in chunk_bytes("in.parquet", 0, 0)
    topicveil("purge", "--where", f"record.email == '{ANN}'", "in.parquet")
    assert pq.read_table("in.parquet")["email"].to_pylist() == [BOB] and not leaks("in.parquet")


def write_enums():
    columns = {"email": pl.Enum([ANN, BOB]), "size": pl.Enum(["S", "M", "L"])}
    frame = pl.DataFrame({"email": [ANN, BOB] * 200, "size": ["M", "S"] * 200}, columns)
    frame.write_parquet("in.parquet", compression="uncompressed")
    assert ANN in str(pq.read_schema("in.parquet").field("email").metadata)
    return frame


@pytest.mark.parametrize("action", ["mask", "encrypt"])
def test_a_polars_enum_loses_its_values_and_the_file_opens(action):
    frame = write_enums()
    protect(f"{{field: email, action: {action}}}")
    written = pl.read_parquet("out/in.parquet")
    assert not leaks("out/in.parquet") and ANN not in written["email"].cast(pl.String)
    assert written["size"].equals(frame["size"], check_dtypes=True)
    if action == "encrypt":
        opened = pl.read_ipc_stream(topicveil("cat", *KEYS, "-o", "arrow", "out").stdout)
        assert opened.rows() == frame.rows() and opened["size"].dtype == frame["size"].dtype


def test_an_index_that_repeats_a_column_is_not_left_in_clear():
    frame = pd.DataFrame({"email": [ANN, BOB]}).set_index("email", drop=False)
    frame.to_parquet("in.parquet", compression=None)
    assert b"__index_level_0__" in protect("{field: email, action: encrypt}", exits=2).stderr
    assert not Path("out/in.parquet").exists()
    topicveil("purge", "--field=email", "in.parquet", exits=2)
    protect("{field: email, action: encrypt}, {field: __index_level_0__, action: encrypt}")
    assert not leaks("out/in.parquet")


def test_a_polars_enum_loses_a_purged_value():
    write_enums()
    topicveil("purge", "--where", f"record.email == '{ANN}'", "in.parquet")
    assert pl.read_parquet("in.parquet").rows() == [(BOB, "S")] * 200 and not leaks("in.parquet")


@pytest.mark.parametrize(
    "rule",
    [
        "{field: email, regex: ann.*, type: pattern-match, action: block",
        "{field: email, action: mask",
    ],
)
def test_what_a_reader_may_not_see_is_in_no_dictionary_view_or_metadata(rule):
    emails = [ANN] + [BOB] * 5000
    columns = {
        "category": pl.Series(emails, dtype=pl.Categorical),
        "enum": pl.Series(emails, dtype=pl.Enum([ANN, BOB])),
        "view": emails,
    }
    lists = pl.Series([[it] for it in emails], dtype=pl.List(pl.Categorical))
    frame = pl.DataFrame({"email": pl.DataFrame({**columns, "list": lists}).to_struct()})
    frame.write_parquet("in.parquet")
    Path("rules.yaml").write_text(f"rules: [{rule}, direction: fetch}}]")
    stream = topicveil("cat", "-f", "rules.yaml", "-o", "arrow", "in.parquet", exits=1).stdout
    assert pl.read_ipc_stream(stream).height >= 5000 and ANN.encode() not in stream


def duck(query):
    return duckdb.sql(query).fetchall()


def write_special():
    duck(
        """COPY (SELECT id, email, '{"a": 1}'::JSON AS extra,
                ('POINT (' || id || ' 7)')::GEOMETRY AS home,
                {'contact': {'email': email, 'pin': 1234},
                 'tags': [id::VARIANT, 'x'::VARIANT]}::VARIANT AS doc
            FROM (VALUES (1, 'ann@example.com'), (2, 'bob@example.com')) AS t(id, email))
        TO 'in.parquet' (GEOPARQUET_VERSION 'BOTH', COMPRESSION uncompressed)"""
    )
    return duck("SELECT id, extra, home::VARCHAR, doc FROM 'in.parquet'")


def types_of(path):
    return [it.strip() for it in str(pq.read_metadata(path).schema).splitlines()[2:]]


def test_geometry_variant_and_json_columns_stay_what_they_are():
    rows, types = write_special(), types_of("in.parquet")
    assert all(it in str(types) for it in ("Geometry", "Variant", "JSON"))
    protect("{field: email, action: encrypt}")
    assert types_of("out/in.parquet") == types
    assert duck("SELECT id, extra, home::VARCHAR, doc FROM 'out/in.parquet'") == rows
    assert (
        "bbox" in json.loads(pq.read_metadata("out/in.parquet").metadata[b"geo"])["columns"]["home"]
    )

    topicveil("purge", "--where", "record.id == 1", "in.parquet")
    assert types_of("in.parquet") == types and not leaks("in.parquet")
    assert duck("SELECT id, extra, home::VARCHAR, doc FROM 'in.parquet'") == rows[1:]
    assert (
        "bbox" not in json.loads(pq.read_metadata("in.parquet").metadata[b"geo"])["columns"]["home"]
    )


def test_a_geometry_comes_back_as_its_bytes_after_duckdb_has_rewritten_the_file():
    duckdb.sql("COPY (SELECT 'POINT(1 2)'::GEOMETRY AS home) TO 'in.parquet'")
    protect("{field: home, action: encrypt}")
    duckdb.sql("COPY (FROM 'out/in.parquet') TO 'bare.parquet'")
    point = struct.pack("<BIdd", 1, 1, 1, 2)
    topicveil("cat", *KEYS, "bare.parquet", "--to", "opened")
    assert pq.read_table("opened/bare.parquet")["home"].to_pylist() == [point]
    assert json.loads(topicveil("cat", *KEYS, "bare.parquet").stdout) == {"home": point.hex()}


def test_geometry_and_json_stay_valid_under_rules_and_come_back():
    rows, types = write_special(), types_of("in.parquet")
    protect("{field: home, action: mask}, {field: extra, action: mask}")
    assert duck("SELECT json_valid(extra), home::VARCHAR FROM 'out/in.parquet'")[0] == (
        True,
        "GEOMETRYCOLLECTION EMPTY",
    )
    topicveil("verify", "-f", "rules.yaml", "out")

    protect("{field: home, action: encrypt}, {field: extra, action: encrypt}")
    assert duck("SELECT json_valid(extra), home[:4] FROM 'out/in.parquet'")[0] == (True, "tv3:")
    assert b"bbox" not in b"".join(pq.read_metadata("out/in.parquet").metadata.values())
    topicveil("verify", "-f", "rules.yaml", *KEYS, "out")
    topicveil("cat", *KEYS, "out", "--to", "opened")
    assert duck("SELECT id, extra, home::VARCHAR, doc FROM 'opened/in.parquet'") == rows
    assert [it for it in types_of("opened/in.parquet") if " home " in it] == [
        it for it in types if " home " in it
    ]


@pytest.mark.parametrize("shredding", ["", ", SHREDDING {doc: 'BOOLEAN'}"])
def test_rules_read_and_change_what_is_in_a_variant(shredding):
    write_special()
    options = f"COMPRESSION uncompressed{shredding}"
    duck(f"COPY (SELECT id, doc FROM 'in.parquet') TO 'doc.parquet' ({options})")
    Path("doc.parquet").rename("in.parquet")
    rows = duck("FROM 'in.parquet'")
    assert b"doc.contact.email" in topicveil("scan", "in.parquet", exits=1).stdout
    found = topicveil(
        "cat", "in.parquet", "--where", f"record.doc.contact.email == '{BOB}'", "--columns=id"
    )
    assert found.stdout == b'{"id":2}\n'

    protect("{type: detect, action: encrypt}, {field: doc.contact.pin, action: encrypt}")
    (_, doc), _ = duck("FROM 'out/in.parquet'")
    assert doc["contact"]["email"].startswith("tv1:") and doc["tags"] == [1, "x"]
    assert not leaks("out/in.parquet") and doc["contact"]["pin"].startswith("tv3:")
    assert struct.pack("<i", 1234) not in Path("out/in.parquet").read_bytes()
    topicveil("cat", *KEYS, "out", "--to", "opened")
    assert duck("FROM 'opened/in.parquet'") == rows


def test_a_list_of_a_fixed_size_is_masked_item_by_item():
    faces = pl.Series([[1.5, 2.5], None], dtype=pl.Array(pl.Float32, 2))
    pl.DataFrame({"face": faces}).write_parquet("in.parquet")
    protect("{field: face, action: mask}")
    topicveil("verify", "-f", "rules.yaml", "out")
    topicveil("purge", "--field=face", "in.parquet")
    for name in ["out/in.parquet", "in.parquet"]:
        assert pl.read_parquet(name)["face"].to_list() == [[0, 0], None]


def test_a_variant_that_nothing_marks_is_read_and_a_struct_like_one_is_not_harmed():
    metadata, value = b"\x01\x01\x00\x03ssn", b"\x02\x01\x00\x00\x04\x0d123"
    rows = [{"metadata": metadata, "value": value}, {"metadata": b"note", "value": b"text"}]
    pq.write_table(pa.table({"doc": rows}), "in.parquet")
    protect("{field: '**.ssn', action: mask, mask: {string: hidden}}")
    first, second = pq.read_table("out/in.parquet")["doc"].to_pylist()
    assert first["value"].endswith(b"\x19hidden") and second == rows[1]


def test_keys_that_a_variant_keeps_are_never_passed_in_silence():
    rows = f"SELECT {{'{ANN}': 1}}::VARIANT AS doc"
    duck(f"COPY ({rows}) TO 'in.parquet' (SHREDDING {{doc: 'BOOLEAN'}})")
    assert b"map-key" in protect("{field: doc, action: mask}").stderr
    assert b"1 left out" in protect("{type: detect, action: mask}").stderr


def with_footer(change):
    """Rewrites the Thrift of a file with 3 rows."""
    pq.write_table(
        pa.table({"ssn": ["a", "b", "c"]}),
        "in.parquet",
        use_dictionary=False,
        store_schema=False,
        write_statistics=False,
    )
    whole = Path("in.parquet").read_bytes()
    start = len(whole) - 8 - struct.unpack("<I", whole[-8:-4])[0]
    footer = change(whole[start:-8])
    assert footer != whole[start:-8]
    Path("in.parquet").write_bytes(
        whole[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1"
    )


def without_count(footer):
    return footer.replace(b"\x16\x06\x19\x1c", b"\x16\x00\x19\x1c", 1)


def as_dremio_wrote(footer):
    """A dictionary at offset 0, and a list where Parquet now has the length of a bloom filter."""
    start = footer.index(b"\x26\x08\x49")
    end = footer.index(b"\x00\x3c", start)
    statistics = footer[start + 3 : end + 1]
    return (
        footer[:start]
        + b"\x26\x08\x26\x00\x29"
        + statistics
        + b"\x29\x1c\x15\x00\x00\x1c"
        + footer[end + 2 :]
    )


@pytest.mark.parametrize("change", [without_count, as_dremio_wrote])
def test_footers_that_writers_get_wrong_are_read(change):
    with_footer(change)
    assert topicveil("cat", "in.parquet").stdout.count(b"ssn") == 3
    protect("{field: other, action: mask}", exits=0)
    assert pq.read_table("out/in.parquet")["ssn"].to_pylist() == ["a", "b", "c"]
    topicveil("purge", "--where", "record.ssn == 'a'", "in.parquet")
    assert pq.read_table("in.parquet")["ssn"].to_pylist() == ["b", "c"]


def test_a_row_group_that_miscounts_its_rows_is_an_error():
    with_footer(lambda footer: b"\x16\x00\x26".join(footer.rsplit(b"\x16\x06\x26", 1)))
    assert b"rows that its footer counts" in topicveil("cat", "in.parquet", exits=2).stderr


def test_dates_past_arrows_calendar_are_printed_as_dates():
    far = 9089380393200000000
    columns = {
        "at": pa.array([far, 0, None], pa.timestamp("us", "UTC")),
        "day": pa.array([2**31 - 1, -(2**31) + 1, None], pa.date32()),
        "clock": pa.array([86_400_000, 1_000, None], pa.time32("ms")),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    # The dates are numpy's for these counts.
    assert [json.loads(it) for it in topicveil("cat", "in.parquet").stdout.splitlines()] == [
        {"at": "+290000-12-30T23:00:00Z", "day": "+5881580-07-11", "clock": 86_400_000},
        {"at": "1970-01-01T00:00:00Z", "day": "-5877641-06-24", "clock": "00:00:01"},
        {"at": None, "day": None, "clock": None},
    ]


def test_sparks_int96_beyond_the_year_9999_is_read():
    far = 9089380393200000000
    table = pa.table({"at": pa.array([0], pa.timestamp("us"))})
    with pq.ParquetWriter(
        "in.parquet",
        table.schema,
        use_deprecated_int96_timestamps=True,
        store_schema=False,
        compression="none",
    ) as file:
        file.write_table(table)
        file.add_key_value_metadata({"org.apache.spark.version": "3.4.3"})
    # Spark adds the Julian epoch in microseconds, and lets that overflow.
    day, epoch = 86_400_000_000, 2440588
    wrapped = 2**64 - (far + epoch * day)
    stored = struct.pack("<qi", -(wrapped % day) * 1000, -(wrapped // day))
    Path("in.parquet").write_bytes(
        Path("in.parquet").read_bytes().replace(struct.pack("<qi", 0, epoch), stored)
    )
    read = pa.ipc.open_stream(topicveil("cat", "-o", "arrow", "in.parquet").stdout).read_all()
    assert read["at"].cast(pa.int64()).to_pylist() == [far]

    protect("{field: at, action: encrypt}")
    topicveil("cat", *KEYS, "out", "--to", "opened")
    assert pq.read_table("opened/in.parquet")["at"].chunk(0) == pa.array(
        [far], pa.timestamp("us", "UTC")
    )


@pytest.mark.parametrize("name", ["part.parquet", "part.avro"])
def test_folders_add_columns_that_are_not_written_into_the_file(name):
    fields = [{"name": "ssn", "type": "string"}, {"name": "next", "type": ["null", "Row"]}]
    folder = Path("lake/ssn=outer/city=Oslo/team=__HIVE_DEFAULT_PARTITION__")
    folder.mkdir(parents=True)
    if name == "part.avro":
        with open(folder / name, "wb") as file:
            rows = [{"ssn": "1", "next": {"ssn": "2", "next": None}}]
            fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows)
    else:
        pq.write_table(pa.table({"ssn": ["1"], "next": [1]}), folder / name)
    done = topicveil("cat", "lake", "--where", "record.city == 'Oslo'", "--columns=ssn,city,team")
    assert json.loads(done.stdout) == {"ssn": "1", "city": "Oslo", "team": None}

    Path("rules.yaml").write_text(
        "rules: [{field: next, action: encrypt, when: \"record.city == 'Oslo'\"}]"
    )
    topicveil("protect", "-f", "rules.yaml", *KEYS, "lake", "--to", "out", exits=1)
    [written] = Path("out").rglob(name)
    [row] = (
        fastavro.reader(written.open("rb"))
        if name == "part.avro"
        else pq.ParquetFile(written).read().to_pylist()
    )
    assert list(row) == ["ssn", "next"] and "tv" in str(row["next"])


def test_purge_takes_a_person_out_of_the_categories_of_a_file_without_their_rows():
    Path("lake").mkdir()
    enum = pl.Series("email", [BOB], pl.Enum([ANN, BOB]))
    enum.to_frame().write_parquet("lake/polars.parquet")
    category = pd.DataFrame({"email": pd.Categorical([BOB], [ANN, BOB])})
    category.to_parquet("lake/pandas.parquet", compression=None)
    assert all(leaks(it) for it in Path("lake").iterdir())
    topicveil("purge", "--where", f"record.email == '{ANN}'", "lake")
    for path in Path("lake").iterdir():
        assert not leaks(path) and pl.read_parquet(path).rows() == [(BOB,)]


def test_an_enum_with_only_nulls_loses_its_values_too():
    pl.Series("email", [None], pl.Enum([ANN])).to_frame().write_parquet("in.parquet")
    protect("{field: email, action: encrypt}", exits=0)
    assert not leaks("out/in.parquet")


def test_untouched_columns_keep_their_categories_zone_and_type_in_spark():
    level = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    at = pa.array([0, 1], pa.timestamp("s", "Europe/Paris"))
    key = "org.apache.spark.sql.parquet.row.metadata"
    types = {"ssn": "long", "at": "interval day"}
    spark = {"fields": [{"name": it, "type": types[it], "metadata": {}} for it in types]}
    table = pa.table({"ssn": [1, 2], "level": level, "at": at}, metadata={key: json.dumps(spark)})
    pq.write_table(table, "in.parquet")
    protect("{field: '**.ssn', action: encrypt}")
    before, after = pq.read_table("in.parquet"), pq.read_table("out/in.parquet")
    assert after.drop_columns("ssn").equals(before.drop_columns("ssn"))
    fields = json.loads(after.schema.metadata[key.encode()])["fields"]
    assert [it["type"] for it in fields] == ["string", "interval day"]
    topicveil("cat", *KEYS, "out", "--to", "opened")
    assert json.loads(pq.read_schema("opened/in.parquet").metadata[key.encode()]) == spark

    topicveil("purge", "--where", "record.ssn == 2", "in.parquet")
    assert not pq.read_schema("in.parquet").field("level").type.ordered


def test_an_intervals_months_are_never_lost():
    duck("COPY (SELECT 'a' AS ssn, INTERVAL 14 MONTH + INTERVAL 3 DAY AS age) TO 'in.parquet'")
    protect("{field: ssn, action: encrypt}")
    assert duck("SELECT age::VARCHAR FROM 'out/in.parquet'") == [("1 year 2 months 3 days",)]
    assert b"without its months" in topicveil("cat", "in.parquet", "-o", "arrow").stderr
    assert b"months would be lost" in protect("{field: age, action: encrypt}", exits=2).stderr


def test_a_shredded_decimal_comes_back_as_one():
    duck("COPY (SELECT {'pay': -12.50::DECIMAL(9, 2)}::VARIANT AS doc) TO 'in.parquet'")
    protect("{field: doc.pay, action: encrypt}")
    topicveil("cat", *KEYS, "out", "--to", "opened")
    assert duck("FROM 'opened/in.parquet'") == duck("FROM 'in.parquet'")


def test_a_json_columns_statistics_hide_no_row():
    pq.write_table(pa.table({"name": pa.array(['"ann"'], pa.json_())}), "in.parquet")
    assert b"ann" in topicveil("cat", "in.parquet", "--where", "record.name == 'ann'").stdout


def test_a_column_annotated_as_an_enum_stays_text():
    # Its converted type, UTF8, becomes ENUM, and so does its logical type.
    with_footer(lambda it: it.replace(b"ssn\x25\x00\x4c\x1c", b"ssn\x25\x08\x4c\x4c"))
    protect("{field: ssn, action: encrypt}")
    assert duck("SELECT ssn[:4] FROM 'out/in.parquet'") == [("tv1:",)] * 3
