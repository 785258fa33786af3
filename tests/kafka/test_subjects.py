"""One key for each person through real Kafka, with SQLite and with PostgreSQL."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema

from harness import eventually, free_port, segments, topicveil, unique
from harness.loads import DIRECT
from harness.postgres import PASSWORD, SubjectsPostgres

from .migration import HOUR, Migrator

EMAIL = {"field": "email", "action": "encrypt", "encrypt": {"key": "people", "subject": "id"}}
RULES = json.dumps({"rules": [EMAIL]})
FIXTURES = Path(__file__).parents[1] / "files/fixtures"


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with SubjectsPostgres(tmp_path_factory.mktemp("postgres")) as postgres:
        yield postgres


@pytest.fixture
def database(postgres):
    return postgres.create_database()


@pytest.fixture
def in_postgres(postgres, database, tmp_path):
    postgres.serve(tmp_path / "keys.json", database)
    return tmp_path / "keys.json"


@pytest.fixture(params=["sqlite", "postgres"])
def keyring(request, tmp_path):
    is_local = request.param == "sqlite"
    return tmp_path / "keys.json" if is_local else request.getfixturevalue("in_postgres")


def records(*ids):
    return [json.dumps({"id": it, "email": f"{it}@example.com"}) for it in ids]


def emails(kafka, topic, proxy, **options):
    read = kafka.consume(topic, via=proxy.bootstrap, **options)
    return [json.loads(it.value())["email"] for it in read]


def subjects(command, keyring, *more, **options):
    return topicveil("subjects", command, "--keyring", keyring, "--key", "people", *more, **options)


def test_erasure_reaches_a_running_group_a_sinks_file_and_a_copy_of_the_brokers_disk(
    kafka, start_proxy, keyring
):
    writer, reader = (start_proxy(RULES, kafka.bootstrap, keyring=keyring) for _ in range(2))
    ann, topics = "customer-4711-ann", [kafka.create_topic(), kafka.create_topic()]
    for topic in topics:
        kafka.produce(topic, records(ann, "bob"), writer.bootstrap)
        assert emails(kafka, topic, reader) == [f"{ann}@example.com", "bob@example.com"]
    disk = b"\n".join(it.value for it in segments.records(kafka, topics[0]))

    done = subjects("erase", keyring, "--yes", ann)
    assert json.loads(done.stdout)["unreached"] == []
    for topic in topics:
        assert emails(kafka, topic, reader) == ["", "bob@example.com"]
    copy = topicveil("cat", "--keyring", keyring, "-", stdin=disk).stdout
    assert b"ann@" not in copy and b"bob@" in copy

    kafka.produce(topics[0], records(ann), writer.bootstrap)
    settings = {"group.id": unique("group"), "auto.offset.reset": "earliest"}
    group, read = Consumer({"bootstrap.servers": reader.bootstrap, **settings}), []
    group.subscribe(topics[:1])
    eventually(lambda: read.extend(group.consume(3, 1)) or len(read) == 3, interval=0)
    assert [it.offset for it in group.commit(asynchronous=False)] == [3]
    group.close()
    expected = ["", "bob@example.com", f"{ann}@example.com"]
    assert [json.loads(it.value())["email"] for it in read] == expected
    assert reader.events() == []
    assert ann not in writer.log() + reader.log() + (done.stdout + done.stderr).decode()


def test_a_holder_that_is_frozen_is_named_and_one_that_was_killed_is_not(
    kafka, start_proxy, keyring
):
    frozen, killed = (start_proxy(RULES, kafka.bootstrap, keyring=keyring) for _ in range(2))
    topic = kafka.create_topic()
    for proxy in (frozen, killed):
        kafka.produce(topic, records(1), proxy.bootstrap)
    assert emails(kafka, topic, frozen) == 2 * ["1@example.com"]
    killed.kill()

    def erased_while_frozen():
        # It may have been stopped while it held SQLite's lock.
        os.kill(frozen.pid, signal.SIGSTOP)
        try:
            return subjects("erase", keyring, "--yes", "1", exits=1)
        finally:
            os.kill(frozen.pid, signal.SIGCONT)

    [unreached] = json.loads(eventually(erased_while_frozen).stdout)["unreached"]
    assert unreached.startswith(f"process {frozen.pid} ")
    eventually(lambda: emails(kafka, topic, frozen) == ["", ""])


def test_a_batch_costs_one_lookup_however_many_people_it_names(kafka, start_proxy, keyring):
    seller = {**EMAIL, "field": "to", "encrypt": {"key": "people", "subject": "seller"}}
    rules, admin = json.dumps({"rules": [EMAIL, seller]}), f"127.0.0.1:{free_port()}"
    proxy = start_proxy(rules, kafka.bootstrap, "--admin", admin, keyring=keyring)
    topic = kafka.create_topic()
    sales = [{"id": n, "email": "a", "seller": -n, "to": "b"} for n in range(1, 1001)]
    kafka.produce(topic, map(json.dumps, sales), proxy.bootstrap, {"linger.ms": 5000})
    assert [json.loads(it.value()) for it in kafka.consume(topic, via=proxy.bootstrap)] == sales
    metrics = DIRECT.open(f"http://{admin}/metrics").read().decode()
    for kind in ("subject_writers", "subject_secrets"):
        assert f'topicveil_lookups_total{{kind="{kind}",result="found"}} 1\n' in metrics
    assert "topicveil_subject_keys 4000\n" in metrics


def test_with_the_store_down_known_people_flow_and_the_others_wait(
    kafka, start_proxy, postgres, database, in_postgres
):
    writer, reader = (start_proxy(RULES, kafka.bootstrap, keyring=in_postgres) for _ in range(2))
    known, new = kafka.create_topic(), kafka.create_topic()
    kafka.produce(known, records(1), writer.bootstrap)
    kafka.produce(new, records(2), writer.bootstrap)
    assert emails(kafka, known, reader) == ["1@example.com"]

    postgres.crash()
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(emails, kafka, new, reader, count=2)
            kafka.produce(known, records(1), writer.bootstrap)
            assert emails(kafka, known, reader) == 2 * ["1@example.com"]
            [refused] = kafka.produce(new, records(3), writer.bootstrap, {"retries": 0})
            assert refused.error().code() == KafkaError.NOT_ENOUGH_REPLICAS
            retrying = pool.submit(kafka.produce, new, records(3), writer.bootstrap)
            assert b"PostgreSQL" in subjects("erase", in_postgres, "--yes", "1", exits=2).stderr
            eventually(lambda: "SubjectKeysUnavailable" in reader.log())
            assert not waiting.done() and not retrying.done()
        finally:
            postgres.start()
        assert not retrying.result()[0].error()
        assert waiting.result() == ["2@example.com", "3@example.com"]
    assert PASSWORD not in writer.log() + reader.log()


def test_writers_that_race_for_new_people_agree_and_a_crash_loses_no_secret(
    kafka, start_proxy, postgres, database, in_postgres
):
    proxies = [start_proxy(RULES, kafka.bootstrap, keyring=in_postgres) for _ in range(4)]
    topic, people = kafka.create_topic(), range(1500)
    small = {"batch.num.messages": 100, "enable.idempotence": True}
    with ThreadPoolExecutor(len(proxies)) as pool:
        send = [
            pool.submit(kafka.produce, topic, records(*people), it.bootstrap, small)
            for it in proxies
        ]
        assert not any(report.error() for it in send for report in it.result())
    postgres.crash()
    postgres.start()
    fresh = start_proxy(RULES, kafka.bootstrap, keyring=in_postgres)
    assert sorted(emails(kafka, topic, fresh)) == sorted(4 * [f"{n}@example.com" for n in people])
    # One more is the key of the keyed hash.
    assert postgres.sql("SELECT count(*) FROM topicveil_secrets", database) == "1501"


def test_an_export_an_older_dump_and_the_receipts_rebuild_everything(
    kafka, start_proxy, postgres, database, in_postgres, tmp_path
):
    proxy, topic = start_proxy(RULES, kafka.bootstrap, keyring=in_postgres), kafka.create_topic()
    kafka.produce(topic, records("customer-ann", "customer-bob"), proxy.bootstrap)
    [first] = json.loads(in_postgres.read_text())["generations"]
    topicveil("keys", "rotate", "people", "--keyring", in_postgres)
    topicveil("keys", "destroy", "people", first["id"], "--yes", "--keyring", in_postgres)
    dump = postgres.dump(database)
    assert "customer" not in dump and b"customer".hex() not in dump
    receipt = subjects("erase", in_postgres, "--yes", "customer-ann").stdout
    topicveil("keys", "export", "--plaintext", tmp_path / "export", "--keyring", in_postgres)

    proxy.kill()
    rebuilt = tmp_path / "rebuilt.json"
    postgres.serve(rebuilt, postgres.create_database(dump))
    topicveil("keys", "import", tmp_path / "export", "--keyring", rebuilt)
    reader = start_proxy(RULES, kafka.bootstrap, keyring=rebuilt)
    assert emails(kafka, topic, reader)[0] == "customer-ann@example.com"
    subjects("replay", rebuilt, "-", stdin=receipt)
    assert emails(kafka, topic, reader) == ["", "customer-bob@example.com"]


def test_after_a_restore_a_writer_gives_up_the_secrets_that_the_backup_lacks(
    kafka, start_proxy, tmp_path
):
    proxy, topic = start_proxy(RULES, kafka.bootstrap), kafka.create_topic()
    store = Path(f"{proxy.keyring}.subjects")
    shutil.copy(store, tmp_path / "backup")
    kafka.produce(kafka.create_topic(), records(1), proxy.bootstrap)
    (tmp_path / "backup").replace(store)
    subjects("replay", proxy.keyring, "-")
    kafka.produce(topic, records(1), proxy.bootstrap)
    stored = kafka.consume(topic)[0].value()
    assert b"1@example" in topicveil("cat", "--keyring", proxy.keyring, "-", stdin=stored).stdout


def test_a_writer_that_regains_the_store_asks_again_for_what_a_failover_may_have_lost(
    kafka, start_proxy, postgres, database, in_postgres
):
    proxy, topic = start_proxy(RULES, kafka.bootstrap, keyring=in_postgres), kafka.create_topic()
    kafka.produce(kafka.create_topic(), records(1), proxy.bootstrap)
    lost = "DELETE FROM topicveil_secrets WHERE subject <> decode(repeat('00', 16), 'hex')"
    postgres.sql(f"SET synchronous_commit = on; {lost}", database)
    postgres.crash()
    eventually(lambda: "ErasuresNotFollowed" in proxy.log())
    postgres.start()

    def is_stored_again():
        kafka.produce(topic, records(1), proxy.bootstrap)
        return postgres.sql("SELECT count(*) FROM topicveil_secrets", database) == "2"

    eventually(is_stored_again)
    last = kafka.consume(topic)[-1].value()
    assert b"1@example" in topicveil("cat", "--keyring", in_postgres, "-", stdin=last).stdout


def test_postgres_is_reached_only_with_its_certificate_and_its_released_tables_open(
    postgres, pki, tmp_path
):
    keyring, stored = tmp_path / "keys.json", FIXTURES / "envelopes-v2.jsonl"
    shutil.copy(FIXTURES / "keyring-v1-people.json", keyring)
    database = postgres.create_database((FIXTURES / "subjects-v1.sql").read_text())
    folder, cat = postgres.serve(keyring, database), ["cat", "--keyring", keyring, stored]
    read = [json.loads(it)["email"] for it in topicveil(*cat).stdout.splitlines()]
    assert read == ["1@example.com", "", "3@example.com"]

    postgres.sql("INSERT INTO topicveil_schema VALUES (999)", database)
    assert b"needs a newer topicveil" in topicveil(*cat, exits=2).stderr
    shutil.copy(pki.ca, folder / "ca.crt")
    assert b"certificate" in topicveil(*cat, exits=2).stderr
    (folder / "sslmode").write_text("disable")
    assert b"no encryption" in topicveil(*cat, exits=2).stderr


def test_export_decodes_one_persons_committed_records_and_says_what_it_could_not_read(
    kafka, registry, start_proxy
):
    fields = [{"name": "id", "type": "long"}, {"name": "email", "type": "string"}]
    schema = Schema(json.dumps({"type": "record", "name": "R", "fields": fields}), "AVRO")
    prefix = unique("shop")
    avro, plain = (kafka.create_topic(f"{prefix}.{it}") for it in ("avro", "json"))
    frame = b"\0" + registry.client().register_schema(f"{avro}-value", schema).to_bytes(4)
    proxy = start_proxy(RULES, kafka.bootstrap, registry=registry.url)
    kafka.produce(avro, [frame + b"\x02\x06ann", frame + b"\x04\x06bob"], proxy.bootstrap, key="k")
    kafka.produce(plain, records(2, 1), proxy.bootstrap, headers={"trace": b"\xff"})
    aborting = Producer({"bootstrap.servers": proxy.bootstrap, "transactional.id": prefix})
    aborting.init_transactions()
    aborting.begin_transaction()
    aborting.produce(plain, records(1)[0])
    aborting.flush()
    aborting.abort_transaction()

    topics = ["1", "--bootstrap", kafka.bootstrap, "--topic", f"{prefix}.*"]
    done = subjects("export", proxy.keyring, *topics, "--registry", registry.url)
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["topic"], first["key"], first["value"]) == (avro, "k", {"id": 1, "email": "ann"})
    assert (second["offset"], second["value"]) == (1, {"id": 1, "email": "1@example.com"})
    assert second["headers"] == [{"name": "trace", "value": {"base64": "/w=="}}]
    assert b"1 records are or may be" in subjects("export", proxy.keyring, *topics, exits=1).stderr


def test_migrate_empties_the_plaintext_from_before_an_erasure(kafka, start_proxy, tmp_path):
    topic, now = kafka.create_topic(), int(time.time() * 1000)
    rule = {**EMAIL, "encrypt": {"subject": "id"}}
    migrator = Migrator(kafka, tmp_path, topic, rule)
    proxy = start_proxy(migrator.rules, kafka.bootstrap, keyring=migrator.keyring)
    kafka.produce(topic, records(1, 2), timestamp=now - HOUR)
    kafka.produce(topic, records(2), proxy.bootstrap)
    topicveil("subjects", "erase", "--keyring", migrator.keyring, "--key=default", "--yes", "1")
    kafka.produce(topic, records(1), timestamp=int(time.time() * 1000) + 10)

    migrator.run("--to", f"{topic}-copy")
    assert kafka.events(f"{topic}-copy")[0]["email"] == ""
    expected = ["", "2@example.com", "2@example.com", "1@example.com"]
    assert emails(kafka, f"{topic}-copy", proxy) == expected
    migrator.in_place()
    assert emails(kafka, topic, proxy) == expected
    rules = ["-f", migrator.folder / "rules.yaml", "--keyring", migrator.keyring]
    topicveil("verify", *rules, "--bootstrap", kafka.bootstrap, "--topic", topic)


def test_an_erased_persons_whole_records_are_withheld_and_a_group_commits_past_them(
    kafka, start_proxy, clients, tmp_path
):
    topic, copy = kafka.create_topic(), unique("copy")
    rule = {"in": "payload", "action": "encrypt", "encrypt": {"subject": "id"}}
    migrator = Migrator(kafka, tmp_path, topic, rule)
    proxy = start_proxy(migrator.rules, kafka.bootstrap, keyring=migrator.keyring)
    kafka.produce(topic, records(1, 2, 3), timestamp=int(time.time() * 1000) - HOUR)
    kafka.produce(topic, records(1, 4), proxy.bootstrap)
    erase = ["subjects", "erase", "--keyring", migrator.keyring, "--key=default", "--yes"]
    topicveil(*erase, "1", "3")

    migrator.run("--to", copy)
    assert [it.value()[:3] for it in kafka.consume(copy)] == 5 * [b"tv2"]
    settings = {"bootstrap.servers": proxy.bootstrap, "group.id": unique("group")}
    assert clients("librdkafka").consume(copy, 2, settings) == records(2, 4)
    with closing(Consumer(settings)) as member:
        assert member.committed([TopicPartition(copy, 0)], 60)[0].offset == 5
