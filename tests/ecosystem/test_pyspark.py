"""The data source, `protect` and `reveal` on PySpark with two executors."""

import datetime
import decimal
import json
import os
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from harness.command import topicveil as command
from harness.package import stage_package
from harness.process import eventually
from harness.settings import CACHE, JAVA
from python.served import employees, serve_employees

SETTINGS = {
    "spark.master": "local-cluster[2,1,1024]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": " ".join(JAVA[1:]),
    "spark.executor.extraJavaOptions": " ".join(JAVA[1:]),
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.master.rest.enabled": "false",
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
    "spark.task.maxFailures": "1",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "Europe/Berlin",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
}
RULES = """
rules:
  - {field: email, action: encrypt}
  - {field: born, action: encrypt}
  - {field: seen, action: encrypt}
  - {field: account.pay, action: encrypt}
  - {field: notes.ssn, action: encrypt}
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve_employees(tmp_path_factory.mktemp("lake"), files=100, rows_in_each=10) as service:
        yield service


@pytest.fixture(scope="module")
def spark(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    paths = [str(stage_package(folder / "package")), str(CACHE / "pyspark")]
    # The cluster's workers keep their logs below Spark's home.
    (folder / "home").mkdir()
    for part in ("bin", "jars", "python"):
        (folder / "home" / part).symlink_to(CACHE / "pyspark/pyspark" / part)
    (folder / "events").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for path in paths:
            patch.syspath_prepend(path)
        for name, value in {
            "PYTHONPATH": os.pathsep.join(paths),
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_HOME": folder / "home",
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
            "TOPICVEIL_URL": service.url,
            "TOPICVEIL_CA_FILE": service.ca,
            "TOPICVEIL_TOKEN": service.tokens["payroll"],
        }.items():
            patch.setenv(name, str(value))
        from pyspark.sql import SparkSession

        settings = {**SETTINGS, "spark.eventLog.dir": str(folder / "events")}
        session = SparkSession.builder.config(map=settings).getOrCreate()
        gateway = session.sparkContext._gateway
        yield session
        session.stop()
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait(60)


def load(spark, source="hr/employees", **options):
    return (
        spark.read.format("topicveil").option("purpose", "salary").options(**options).load(source)
    )


def reads(service):
    said = command("report", "-o", "json", service.log_path).stdout
    return {it["id"]: it for it in json.loads(said)["reads"]}


def stories(service, known):
    """The reads since `known`. A service writes its last counts as it stops."""
    service.stop()
    service.start()
    return [it for name, it in reads(service).items() if name not in known]


def logged(spark):
    """Spark's event log, which is all that its UI shows, and its executors' logs."""
    folder = Path(spark.conf.get("spark.eventLog.dir")).parent
    files = [*folder.glob("events/**/events_*"), *folder.glob("home/work/**/std*")]
    assert len(files) >= 5
    return "".join(it.read_text(errors="replace") for it in files)


def test_a_hundred_splits_on_two_executors_make_one_story(spark, service):
    staff = spark.read.format("topicveil").option("purpose", "salary").load("hr/employees")
    assert staff.toArrow().to_pylist() == employees(1000).to_pylist()

    def tasks():
        ends = [it for it in logged(spark).splitlines() if '"SparkListenerTaskEnd"' in it[:40]]
        return len(ends) == 100 and [json.loads(it)["Task Info"] for it in ends]

    assert len({it["Executor ID"] for it in eventually(tasks)}) == 2
    (story,) = stories(service, known=())
    assert (story["splits"], story["read"], story["purpose"]) == (100, 1000, "salary")
    assert service.tokens["payroll"] not in logged(spark)


def test_columns_and_filters_reach_the_service(spark, service):
    known = reads(service)
    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    staff = load(spark, "hr/employees/003.parquet", columns="id,name,pay", pushFilters=True)
    chosen = staff.filter((staff.pay > 11) & staff.name.isin("O'Hara", 'x" || true || "', "ann"))
    assert [it.id for it in chosen.collect()] == [33, 34]
    (story,) = stories(service, known)
    assert (sorted(story["columns"]), story["read"]) == (["id", "name", "pay"], 2)


def test_a_frame_can_be_used_again_unless_filters_are_pushed(spark):
    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")

    def counts(**options):
        staff = load(spark, "hr/employees/000.parquet", **options)
        return staff.filter("id > 7").count(), staff.count()

    assert counts() == (2, 10)
    # Spark's fault, of which docs/spark.md warns. Once this fails, push filters by default.
    assert counts(pushFilters=True) == (2, 2)


def test_a_schema_chooses_columns_and_a_refusal_names_its_cause(spark):
    source = spark.read.format("topicveil").option("purpose", "salary").schema("pay long, id long")
    rows = source.option("where", "record.id == 1").load("hr/employees/000.parquet").collect()
    assert [tuple(it) for it in rows] == [(-19, 1)]
    with pytest.raises(Exception, match="AccessError"):
        load(spark, purpose="marketing")


def customers():
    rows = [
        {
            "id": it,
            "email": f"person{it}@example.com",
            "born": None if it < 20 else datetime.date(1990, 1, 1) + datetime.timedelta(it),
            "seen": datetime.datetime(2024, 7, 1, it % 24, tzinfo=datetime.UTC),
            "account": {"pay": decimal.Decimal(it) / 4, "open": True},
            "notes": [("ssn", f"111-22-{it:04}")] if it == 39 else [],
        }
        for it in range(40)
    ]
    account = pa.struct({"pay": pa.decimal128(9, 2), "open": pa.bool_()})
    types = [pa.int64(), pa.string(), pa.date32(), pa.timestamp("us", "UTC"), account]
    schema = pa.schema(zip(rows[0], [*types, pa.map_(pa.string(), pa.string())], strict=True))
    return pa.Table.from_pylist(rows, schema)


def test_a_folder_is_protected_under_one_generation_and_revealed(spark, tmp_path):
    import topicveil.spark

    (tmp_path / "raw").mkdir()
    for index in range(4):
        pq.write_table(customers().slice(10 * index, 10), tmp_path / f"raw/{index}.parquet")
    (tmp_path / "rules.yaml").write_text(RULES)
    engine = topicveil.open(tmp_path / "rules.yaml", tmp_path / "keys.json")
    raw = spark.read.parquet(str(tmp_path / "raw"))
    assert raw.rdd.getNumPartitions() > 1
    topicveil.spark.protect(raw, engine).write.parquet(str(tmp_path / "safe"))

    stored = str(pq.read_table(tmp_path / "safe").to_pylist())
    assert not any(it in stored for it in ("@example", "111-22", "datetime", "Decimal"))
    keys = (tmp_path / "keys.json").read_text()
    assert len(json.loads(keys)["generations"]) == 1
    assert not any(it in logged(spark) for it in keys.split('"') if len(it.strip()) > 30)

    safe = spark.read.parquet(str(tmp_path / "safe"))
    for schema in (None, raw.schema):
        clear = topicveil.spark.reveal(safe, engine, schema)
        assert clear.schema.simpleString() == raw.schema.simpleString()
        assert clear.toArrow().sort_by("id").to_pylist() == customers().to_pylist()
    opened = command("cat", "--keyring", tmp_path / "keys.json", "-o", "arrow", tmp_path / "safe")
    assert pa.ipc.open_stream(opened.stdout).read_all().sort_by("id")["born"] == customers()["born"]

    with pytest.raises(topicveil.IncompleteError, match=r"rule rules\[0\]"):
        topicveil.spark.protect(raw.withColumnRenamed("email", "mail"), engine)


def test_a_delta_table_is_protected_with_deltalake_at_each_end(spark, tmp_path):
    """Delta has no jars for this Spark."""
    import topicveil.spark

    write_deltalake(tmp_path / "old", customers())
    (tmp_path / "rules.yaml").write_text(RULES)
    engine = topicveil.open(tmp_path / "rules.yaml", tmp_path / "keys.json")
    old = spark.read.parquet(*DeltaTable(tmp_path / "old").file_uris()).repartition(2)
    write_deltalake(tmp_path / "new", topicveil.spark.protect(old, engine).toArrow())
    log = "".join(it.read_text() for it in (tmp_path / "new/_delta_log").glob("*.json"))
    assert "minValues" in log and "@example" not in log
    clear = engine.reveal(DeltaTable(tmp_path / "new").scan())
    assert sorted(clear.to_pylist(), key=lambda it: it["id"]) == customers().to_pylist()
