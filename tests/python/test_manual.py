"""The examples of docs/python.md, and the recipes of docs/spark.md that need no Spark."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from harness import ROOT
from manual.pages import blocks

from .samples import is_encrypted, people


def example(page, holding):
    (found,) = [it.body for it in blocks(ROOT / "docs" / page) if holding in it.body]
    return found


def files_with(text, folder):
    def content(path):
        if path.suffix == ".parquet":
            return str(pq.ParquetFile(path).read().to_pylist())
        return path.read_text()

    return {it.suffix for it in Path(folder).rglob("*") if it.is_file() and text in content(it)}


def test_the_example_of_the_engine():
    Path("rules.yaml").write_text(example("cli.md", "# rules.yaml"))
    names = {}
    exec(example("python.md", "topicveil.open("), names)
    assert is_encrypted(names["safe"]["card"])
    assert names["clear"].to_pylist() == [{"name": "jon", "ssn": "", "card": 4111111111111111}]


# The example writes names alone, and the policy also has a rule for pay.
@pytest.mark.filterwarnings("ignore:.*no row has the path of rule")
def test_the_examples_of_the_service(service, capsys):
    names = {}
    connecting = example("python.md", "topicveil.connect(")
    exec(connecting.replace("https://topicveil.example", service.url), names)
    exec(example("python.md", "read_stream"), names)
    assert names["frame"].shape == (52, 1) and capsys.readouterr().out == "[(60,)]\n"


def test_a_protected_delta_table_holds_no_plaintext_in_its_files_or_its_log(engine):
    write_deltalake("customers", people())
    assert files_with("111-22-", "customers") == {".json", ".parquet"}
    exec(example("spark.md", "write_deltalake"), {"engine": engine})
    assert files_with("111-22-", "customers-protected") == set()
    assert (
        engine.reveal(DeltaTable("customers-protected").scan()).to_pylist() == people().to_pylist()
    )


def test_a_purged_person_is_in_no_file_of_a_delta_table():
    for names in (["ann", "bob"], ["cy"]):
        table = pa.table({"email": [f"{it}@example.com" for it in names]})
        write_deltalake("customers", table, mode="append")
    assert files_with("ann@", "customers") == {".json", ".parquet"}
    exec(example("spark.md", "table.vacuum"), {})
    assert files_with("ann@", "customers") == set()
    left = pa.table(DeltaTable("customers").scan())["email"].to_pylist()
    assert sorted(left) == ["bob@example.com", "cy@example.com"]
