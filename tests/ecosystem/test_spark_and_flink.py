"""Spark and Flink, each in one process, write a table to Kafka and read it back."""

import json
import secrets

import pytest

from harness import segments, unique
from harness.process import run
from harness.settings import JAVA, classpath

RULES = """
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: ids}
spec: {deterministic: true}
---
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: customers}
spec:
  topics: ["customers-*"]
  rules:
    - {in: key, action: encrypt, encrypt: {key: ids}}
    - {field: email, action: encrypt, encrypt: {key: ids}}
    - {field: phone, action: encrypt}
    - {field: address.street, action: encrypt}
    - {field: cards, action: encrypt}
    - {field: ssn, action: mask, mask: {string: withheld}}
"""
MASKED = {"ssn": "withheld"}


@pytest.fixture
def rows():
    return [
        {
            "email": f"{unique('ann')}@example.com",
            "ssn": unique("ssn"),
            "phone": 10**11 + secrets.randbelow(10**11),
            "address": {"street": unique("street"), "city": "Lyon"},
            "cards": [unique("card"), unique("card")],
        }
        for _ in range(6)
    ]


def planted(rows):
    for row in rows:
        yield from (row["email"], row["ssn"], str(row["phone"]), row["address"]["street"])
        yield from row["cards"]


def by_email(rows):
    return sorted(rows, key=lambda row: row["email"])


def test_spark_writes_a_stream_and_reads_it_as_a_stream_and_a_batch(
    kafka, start_proxy, tmp_path, rows
):
    proxy = start_proxy(RULES, kafka.bootstrap)
    topic = kafka.create_topic(unique("customers"), partitions=2)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/rows.json").write_text("\n".join(map(json.dumps, rows)))
    schema = (
        "email STRING, ssn STRING, phone BIGINT,"
        " address STRUCT<street: STRING, city: STRING>, cards ARRAY<STRING>"
    )
    settings = {
        "master": "local[1]",
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "local.dir": tmp_path,
        "sql.warehouse.dir": tmp_path / "warehouse",
    }
    java = [*JAVA, "-Xmx1g", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED"]
    java += [f"-Dspark.{name}={value}" for name, value in settings.items()]
    run([*java, "-cp", classpath("spark"), "SparkJob", proxy.bootstrap, topic, schema, tmp_path])

    segments.assert_absent(kafka, *planted(rows), written=[topic])
    expected = by_email(row | MASKED | {"key": row["email"]} for row in rows)
    for mode in ("stream", "batch"):
        files = (tmp_path / mode).glob("part-*.json")
        read = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        assert by_email(read) == expected, mode


def test_flink_writes_in_transactions_and_reads_what_it_committed(
    kafka, start_proxy, tmp_path, rows
):
    proxy = start_proxy(RULES, kafka.bootstrap)
    topic = kafka.create_topic(unique("customers"), partitions=2)
    literal = "'{email}', '{ssn}', {phone}, ROW('{address[street]}', 'Lyon'), ARRAY{cards}"
    values = ", ".join(f"({literal.format_map(row)})" for row in rows)
    statements = f"""CREATE TABLE customers (
          key_email STRING, email STRING, ssn STRING, phone BIGINT,
          address ROW<street STRING, city STRING>, cards ARRAY<STRING>
        ) WITH (
          'connector' = 'kafka',
          'topic' = '{topic}',
          'properties.bootstrap.servers' = '{proxy.bootstrap}',
          'properties.compression.type' = 'gzip',
          'properties.isolation.level' = 'read_committed',
          'properties.transaction.timeout.ms' = '600000',
          'key.format' = 'json',
          'key.fields' = 'key_email',
          'key.fields-prefix' = 'key_',
          'value.format' = 'json',
          'value.fields-include' = 'EXCEPT_KEY',
          'sink.delivery-guarantee' = 'exactly-once',
          'sink.transactional-id-prefix' = '{topic}',
          'scan.startup.mode' = 'earliest-offset',
          'scan.bounded.mode' = 'latest-offset'
        );
        INSERT INTO customers SELECT email, * FROM (VALUES {values}) AS t (email, s, p, a, c);
        SELECT JSON_OBJECT(
          'key' VALUE key_email, 'email' VALUE email, 'ssn' VALUE ssn, 'phone' VALUE phone,
          'address' VALUE address, 'cards' VALUE cards
        ) FROM customers;
    """
    java = [*JAVA, "-Xmx1g", f"-Djava.io.tmpdir={tmp_path}", "-cp", classpath("flink")]
    printed = run([*java, "FlinkJob"], statements).stdout

    segments.assert_absent(kafka, *planted(rows), written=[topic])
    expected = by_email(row | MASKED | {"key": row["email"]} for row in rows)
    assert by_email(map(json.loads, printed.splitlines())) == expected
