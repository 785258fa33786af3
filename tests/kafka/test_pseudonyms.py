"""Pseudonyms and stand-ins, judged by Kafka Streams, DuckDB and a check of Luhn's digit."""

import json

import duckdb

from harness import eventually, topicveil, unique
from harness.monitor import Monitor

from .migration import Migrator

EMAIL = {"action": "pseudonymize", "pseudonym": {"key": "analytics", "format": "email"}}
STAND_IN = {"inHeader": True, "standIn": {"key": "analytics", "format": "card"}}
CARD = "4111111111111111"


def rules(*rules):
    return json.dumps({"rules": rules})


def passes_luhn(card):
    digits = [int(it) for it in reversed(card)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * it, 10)) for it in digits[1::2])) % 10 == 0


def test_streams_joins_on_a_pseudonymised_email_with_no_sidecar(
    kafka, start_proxy, clients, tmp_path
):
    orders = kafka.create_topic()
    table, joined = (kafka.create_topic(f"{orders}-{it}") for it in ("table", "out"))
    of_customers = start_proxy(rules({"in": "key", **EMAIL}), kafka.bootstrap)
    of_orders = start_proxy(rules(EMAIL), kafka.bootstrap, keyring=of_customers.keyring)
    for email, city in [("ann@example.com", "Oslo"), ("bob@example.com", "Lima")]:
        kafka.produce(table, [city], of_customers.bootstrap, key=email)
    buyers = ["Bob@Example.com", "cy@example.com", "ANN@example.com"]
    kafka.produce(orders, buyers, of_orders.bootstrap, key="order")

    no_sidecar = {"bootstrap.servers": kafka.bootstrap, "state.dir": str(tmp_path)}
    clients("java-4").run("Join", orders, no_sidecar | {"application.id": unique("join")}, count=2)

    assert [it.value() for it in kafka.consume(joined)] == [b"Lima", b"Oslo"]
    stored = [it.value() for it in kafka.consume(orders)] + [
        it.key() for it in kafka.consume(table)
    ]
    assert all(it.endswith(b"@pseudonym.invalid") for it in stored)


def test_duckdb_joins_a_topics_export_with_a_csv(kafka, start_proxy, tmp_path):
    proxy = start_proxy(rules({"field": "email", **EMAIL}), kafka.bootstrap)
    topic, buyers = kafka.create_topic(), [("ann", 5), ("bob", 7), ("Ann", 11), ("cy", 13)]
    orders = [json.dumps({"email": f"{name}@example.com", "total": n}) for name, n in buyers]
    kafka.produce(topic, orders, proxy.bootstrap)
    export, subscribers = tmp_path / "orders.jsonl", tmp_path / "subscribers.csv"
    export.write_bytes(b"\n".join(it.value() for it in kafka.consume(topic)))
    newsletter = b"email,plan\r\nANN@EXAMPLE.COM,gold\r\nbob@example.com,free\r\n"
    protect = ["protect", "-f", proxy.rules, "--keyring", proxy.keyring, "--format=csv", "-"]
    subscribers.write_bytes(topicveil(*protect, stdin=newsletter, exits=1).stdout)

    assert "example" not in (export.read_text() + subscribers.read_text()).lower()
    join = f"SELECT plan, sum(total) FROM '{export}' JOIN '{subscribers}' USING (email)"
    offline = duckdb.connect(config={"autoinstall_known_extensions": False})
    assert dict(offline.sql(f"{join} GROUP BY plan").fetchall()) == {"gold": 16, "free": 7}


def test_a_consumer_that_checks_luhn_accepts_a_stand_in_and_a_granted_one_gets_the_card(
    kafka, start_proxy
):
    rule = {"field": "card", "action": "encrypt", "encrypt": STAND_IN}
    proxy, topic = start_proxy(rules(rule), kafka.bootstrap), kafka.create_topic()
    cards = [card for n in range(4 * 10**15, 4 * 10**15 + 1000) if passes_luhn(card := str(n))]
    kafka.produce(topic, [json.dumps({"card": it}) for it in cards], proxy.bootstrap)

    stand_ins = [it["card"] for it in kafka.events(topic)]
    assert len(set(stand_ins)) == len(cards) == 100
    assert all(passes_luhn(it) and len(it) == 16 and it.startswith("99") for it in stand_ins)
    granted = kafka.consume(topic, via=proxy.bootstrap)
    assert [json.loads(it.value())["card"] for it in granted] == cards
    assert not any(it.headers() for it in granted)


def test_the_monitor_and_verify_tell_a_marked_pseudonym_from_a_look_alike(
    kafka, start_proxy, tmp_path
):
    card = {"field": "card", "action": "encrypt", "encrypt": {**STAND_IN, "subject": "email"}}
    proxy = start_proxy(rules({"field": "email", **EMAIL}, card), kafka.bootstrap)
    topic, events = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, [json.dumps({"email": "ann@example.com", "card": CARD})], proxy.bootstrap)
    source = ["-f", proxy.rules, "--keyring", proxy.keyring, "--bootstrap", kafka.bootstrap]
    topicveil("verify", *source, "--topic", topic, "--discover")

    kafka.produce(topic, [json.dumps({"email": "0" * 40 + "@pseudonym.invalid"})])
    assert b"1 with plaintext" in topicveil("verify", *source, "--topic", topic, exits=1).stdout
    monitor = Monitor(tmp_path, *source, "--topic", topic, "--violations-topic", events)
    monitor.start()
    try:
        [event] = eventually(lambda: kafka.events(events))
    finally:
        monitor.kill()
    assert (event["offset"], event["count"], event["violation"]["field"]) == (1, 1, "email")


def test_migrate_hashes_nothing_twice(kafka, start_proxy, tmp_path):
    topic = kafka.create_topic()
    unmarked = {"action": "pseudonymize", "pseudonym": {"key": "ids", "format": "card"}}
    marked = {"action": "pseudonymize", "pseudonym": {"key": "ids"}}
    migrator = Migrator(
        kafka, tmp_path, topic, {"field": "a", **marked}, {"field": "b", **unmarked}
    )
    proxy = start_proxy(migrator.rules, kafka.bootstrap, keyring=migrator.keyring)
    for via in (None, proxy.bootstrap):
        kafka.produce(topic, [json.dumps({"a": CARD}), json.dumps({"b": CARD})], via)
    assert "unmarked-pseudonym" in migrator.run("--to", f"{topic}-copy", exits=1)
    assert kafka.events(f"{topic}-copy") == 2 * kafka.events(topic)[2:]

    kafka.produce(topic, [json.dumps({**kafka.events(topic)[3], "a": CARD})])
    assert "hashed twice" in migrator.run("--to", f"{topic}-again", exits=2)
