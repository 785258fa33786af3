"""The chapters of `make demo`, which assert as they go, and a search for what they leaked."""

import functools
import re

import pytest

from demo.apps import COPIES, CUSTOMERS, card_of, card_rule_patch
from demo.narrator import Narrator
from demo.story import MONITOR_VIOLATIONS, NAMESPACE, Story
from harness import Release, eventually


@pytest.fixture(scope="module")
def play_through(cluster, release):
    """play_through(chapter) plays it, after each earlier one that no other test has played."""
    story = Story(cluster, Narrator())

    @functools.cache
    def failure_of(chapter):
        try:
            chapter(story)
        except Exception as error:
            return error

    def play_through(last):
        for chapter in CHAPTERS[: CHAPTERS.index(last) + 1]:
            if error := failure_of(chapter):
                raise error

    try:
        story.start_the_applications()
        yield play_through
    finally:
        print(cluster.diagnose(NAMESPACE))
        story.clean_up()


def test_annotating_a_deployment_injects_the_sidecar(play_through):
    play_through(Story.inject_the_sidecars)


def test_sidecars_and_the_monitor_report_every_rule_on_both_topics(play_through):
    play_through(Story.report_violations)


def test_a_change_to_encrypt_takes_effect_within_two_seconds_with_no_restart(play_through):
    play_through(Story.switch_to_encryption)


def test_only_the_granted_consumer_sees_the_original(play_through):
    play_through(Story.decrypt_only_for_the_grant)


def test_a_block_fails_the_send_and_names_the_rule_and_field(play_through):
    play_through(Story.block_a_send)


def test_the_monitor_gives_the_partition_and_offset_of_a_writer_with_no_sidecar(play_through):
    play_through(Story.catch_a_writer_with_no_sidecar)


def test_scan_and_a_monitor_find_undeclared_fields_and_suggest_a_rule(play_through):
    play_through(Story.discover_undeclared_fields)


def test_cards_written_under_encrypt_are_in_no_segment_event_or_log(play_through):
    play_through(search_for_cards)


def test_migrate_cleans_the_history_and_verify_comes_back_clean(play_through):
    play_through(Story.clean_the_history)


def test_erasing_a_customer_empties_their_values_and_rewrites_nothing(play_through):
    play_through(Story.erase_a_customer)


def test_the_same_applications_are_protected_in_a_restricted_namespace(play_through):
    play_through(move_to_a_restricted_namespace)


def card_numbers(content):
    return {match.decode() for match in re.findall(rb"(?=(4[0-9]{15}))", content)}


def search_for_cards(story):
    cluster, release = story.cluster, Release(story.cluster)
    attempts = [re.match(r"(?:sent|failed) (\d+)", line) for line in story.apps.output("producer")]
    ids = [int(attempt[1]) for attempt in attempts if attempt]
    protected = {card_of(id_) for id_ in ids if id_ / 1000 >= story.encrypting_since}
    stored = story.apps.stored(CUSTOMERS)
    assert len(protected) >= 5

    segments = card_numbers(b"".join(path.read_bytes() for path in cluster.kafka.segments()))
    assert {c.card for c in stored if not c.encrypted} <= segments, "the search is blind"
    assert not protected & segments

    # A compressed batch would hide its content from the search of the segments.
    for topic in (CUSTOMERS, COPIES):
        values = b"".join(record.value() for record in cluster.kafka.consume(topic))
        assert not protected & card_numbers(values), topic

    # No card at all belongs in an event or in Topicveil's own logs, whatever the action.
    every_card = {card_of(customer.id) for customer in stored} | protected
    for topic in (release.violations_topic, MONITOR_VIOLATIONS):
        events = b"".join(record.value() for record in cluster.kafka.consume(topic))
        assert events and not every_card & card_numbers(events), topic
    resources = cluster.kubectl("get", "events,piirules,topicmonitors", "-A", "-o", "json")
    assert not every_card & card_numbers(resources.encode())

    searched = set()
    for path in cluster.log_files(NAMESPACE) + cluster.log_files(release.namespace):
        pod, container = path.parts[-3:-1]
        found = card_numbers(path.read_bytes())
        searched.add(container)
        if container != "app":
            assert not every_card & found, path
        elif not pod.startswith(f"{NAMESPACE}_consumer-"):
            # The granted consumer's job is to print the card.
            assert not protected & found, path
    assert len(searched) >= 5, searched


def move_to_a_restricted_namespace(story):
    apps, cluster = story.apps, story.cluster
    apps.remove()
    apps.deploy({"pod-security.kubernetes.io/enforce": "restricted"}, start=False)
    apps.apply("rules.yaml")
    apps.kubectl(*card_rule_patch("encrypt"))
    apps.kubectl("annotate", "deployment", "--all", "topicveil.dev/inject=true")
    earlier = {customer.id for customer in apps.stored(CUSTOMERS)}
    apps.kubectl("scale", "deployment", "--all", "--replicas=1")
    cluster.roll_out(NAMESPACE, "deployment/consumer")

    def new_cards():
        return {i: card for i, card in apps.cards_seen_by("consumer").items() if i not in earlier}

    seen = eventually(new_cards, "a new customer to reach the consumer", 240, 1)
    assert seen == {customer_id: card_of(customer_id) for customer_id in seen}
    assert all(c.encrypted for c in apps.stored(CUSTOMERS) if c.id not in earlier)
    assert all(pod["spec"]["hostAliases"] for pod in apps.pods())


CHAPTERS = [
    Story.inject_the_sidecars,
    Story.report_violations,
    Story.switch_to_encryption,
    Story.decrypt_only_for_the_grant,
    Story.block_a_send,
    Story.catch_a_writer_with_no_sidecar,
    Story.discover_undeclared_fields,
    search_for_cards,
    Story.clean_the_history,
    Story.erase_a_customer,
    move_to_a_restricted_namespace,
]
