"""What `streamsApplications` covers, and what happens when a key is missing."""

import json

from aiokafka.errors import for_code

from clients.raw import Connection
from clients.streams import IN_MEMORY
from harness import eventually, segments

from .shop import MANIFEST, edited, is_envelope

TOPICS = "purchases", "refunds", "history", "refunded"
KEYS = "keys: [default, ids]"


def history(shop):
    return [json.loads(shop.words(it.value()))["card"] for it in shop.read("history")]


def run_until(shop, cards, config=None):
    with shop.application("Accumulate", IN_MEMORY | (config or {})) as application:
        application.until(lambda: cards in history(shop))


def test_without_a_deterministic_key_record_keys_are_counted_as_unread(kafka, open_shop):
    manifest = edited(KEYS, "keys: [default]")
    shop = open_shop(manifest.replace("- {in: key, action: encrypt, encrypt: {key: ids}}", ""))
    shop.create_topics(*TOPICS)
    shop.send({"purchases": "ann=c1@1 bob=c2@2"})
    run_until(shop, "c2")

    changelog = f"{shop.name}-history-changelog"
    assert [shop.words(it.key) for it in shop.stored([changelog])] == ["ann", "bob"]
    labels = f'topic="{changelog}"', 'reason="streams-key"'
    assert shop.metric("topicveil_unread_records_total", *labels, "produce") == 2
    segments.assert_absent(kafka, f"c1{shop.planted}", f"c2{shop.planted}", written=[changelog])


def test_the_streams_rebalance_protocol_is_covered_too(kafka, open_shop):
    shop = open_shop()
    shop.create_topics(*TOPICS)
    for card, cards in ("c1", "c1"), ("c2", "c1+c2"):
        shop.send({"purchases": f"ann={card}@1", "refunds": "bob=c9@1"})
        run_until(shop, cards, {"group.protocol": "streams"})
    segments.assert_absent(kafka, shop.planted, written=shop.internal_topics())


def test_an_id_does_not_cover_a_longer_one(kafka, open_shop):
    shop = open_shop()
    shop.create_topics(*TOPICS)
    longer = f"{shop.name}-v2"
    shop.send({"purchases": "ann=c1@1"})
    run_until(shop, "c1", {"application.id": longer})

    [state] = shop.stored([f"{longer}-history-changelog"])
    assert (shop.words(state.key), shop.words(state.value)) == ("ann", "c1")
    eventually(lambda: f"streamsApplications: [{longer}]" in shop.proxy.log(), "the advice")


def fetch_error(shop, topic, offset=0):
    with Connection(shop.proxy.bootstrap) as connection:
        connection.send_fetch(topic, offset)
        return connection.fetched()[0]


def assert_stalls(shop, application, changelog, offset):
    def refusals():
        return shop.metric("topicveil_proxy_refused_batches_total", "fetch")

    before = refusals()
    application.until(lambda: refusals() >= before + 3)
    assert for_code(fetch_error(shop, changelog, offset)).retriable
    assert application.state() == "REBALANCING"
    assert history(shop) == ["c1"]


def test_state_under_a_key_that_left_the_grant_waits_until_it_is_back(kafka, open_shop):
    state_key = "apiVersion: topicveil.dev/v1alpha1\nkind: EncryptionKey\nmetadata: {name: state}\n"
    state_key += "spec: {}\n---\n"
    granted = state_key + edited(KEYS, "keys: [state, default, ids]")
    shop = open_shop(granted)
    topics, changelog = shop.create_topics(*TOPICS), f"{shop.name}-history-changelog"
    shop.send({"purchases": "ann=c1@1"})
    run_until(shop, "c1")

    shop.apply(state_key + MANIFEST)
    eventually(lambda: fetch_error(shop, changelog), "the grant to change")
    shop.send({"purchases": "ann=c2@2"})
    with shop.application("Accumulate", IN_MEMORY) as application:
        assert_stalls(shop, application, changelog, 0)
        assert not application.restored()
        shop.apply(granted)
        application.until(lambda: history(shop) == ["c1", "c1+c2"])
    segments.assert_absent(kafka, shop.planted, written=[topics[2], changelog])


def test_altered_state_is_never_restored(kafka, open_shop):
    shop = open_shop()
    shop.create_topics(*TOPICS)
    changelog = f"{shop.name}-history-changelog"
    shop.send({"purchases": "ann=c1@1"})
    run_until(shop, "c1")

    [state] = shop.stored([changelog])
    assert is_envelope(state.value)
    altered = bytearray(state.value)
    altered[-10] = ord("A") if altered[-10] != ord("A") else ord("B")
    kafka.produce(changelog, [bytes(altered)], key=state.key)
    shop.send({"purchases": "ann=c2@2"})
    with shop.application("Accumulate", IN_MEMORY) as application:
        assert_stalls(shop, application, changelog, state.offset + 1)
