"""The cluster is lost. What is left is an export of its keys, an old dump and the receipts."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from demo.database import Database
from harness import ClientPod, Cluster, Release, eventually, topicveil
from harness.control import condition, resource

RECORD = '{"card":"4111111111111111","email":"ann@example.com"}'
PASSPHRASE = {"TOPICVEIL_PASSPHRASE": "correct horse battery"}
RULES = [
    {"field": "card", "action": "encrypt"},
    {"field": "email", "action": "encrypt", "encrypt": {"key": "joins"}},
    {"field": "phone", "action": "encrypt", "encrypt": {"key": "people", "subject": "id"}},
]
STORE = {"postgres": {"credentialsSecret": "people-db"}}


def installed(cluster):
    Release(cluster).install()
    return cluster


def application(cluster):
    grants = [{"serviceAccounts": ["default/default"], "keys": ["default", "joins", "people"]}]
    cluster.apply(
        resource("AccessPolicy", "all", grants=grants), resource("PiiRule", "r", rules=RULES)
    )
    cluster.wait("default", "Ready", "piirule/r")
    return ClientPod(cluster, "default").create()


def calls(*people):
    return [json.dumps({"id": it, "phone": f"phone of {it}"}) for it in people]


def phones(pod):
    return [json.loads(it)["phone"] for it in pod.consume("calls")]


def subjects(command, *arguments, stdin=b""):
    return topicveil("subjects", command, "--key", "people", *arguments, stdin=stdin).stdout


def test_an_export_opens_old_records_in_a_new_cluster_and_with_cat(tmp_path):
    export = tmp_path / "export.json"
    with (
        Cluster.running(keep=False) as cluster,
        Database.running(installed(cluster), "people", tmp_path / "lost") as database,
    ):
        cluster.apply(
            resource("EncryptionKey", "joins", deterministic=True),
            resource("EncryptionKey", "people", subjects=STORE),
        )
        topic, pod = cluster.kafka.create_topic(), application(cluster)
        pod.produce(topic, RECORD)
        [stored] = [record.value() for record in cluster.kafka.consume(topic)]

        pod.produce(cluster.kafka.create_topic("calls"), *calls("ann", "bob", "cid"))
        receipts = subjects("erase", "--yes", "ann")
        dump = database.dump()
        # The dump holds Bob's secret and lacks Dee's, and an earlier generation wraps all of it.
        receipts += subjects("erase", "--yes", "bob")
        topicveil("keys", "rotate", "people")
        pod.produce("calls", *calls("dee"))
        *dumped, later = [record.value() for record in cluster.kafka.consume("calls")]

        assert b"TOPICVEIL_PASSPHRASE" in topicveil("keys", "export", export, exits=2).stderr
        topicveil("keys", "export", export, env=PASSPHRASE)

    assert stored.count(b"tv1:") == 2 and "secret" not in export.read_text()
    opened = topicveil("cat", "--keyring", export, "-", env=PASSPHRASE, stdin=stored)
    assert opened.stdout.decode() == RECORD + "\n"

    with (
        Cluster.running(keep=False) as cluster,
        Database.running(installed(cluster), "people", tmp_path / "new") as database,
    ):
        cluster.kafka.produce(cluster.kafka.create_topic(topic), [stored])
        cluster.kafka.produce(cluster.kafka.create_topic("calls"), dumped)
        topicveil("keys", "import", export, env=PASSPHRASE)

        # The database is still empty, and is not taken in the place of the one that was lost.
        def is_refused():
            return "StoreUnavailable" in (condition(cluster.get("encryptionkey", "people")) or ())

        eventually(is_refused, "the empty database to be refused", 60)
        database.point_at(database.server.create_database(dump))
        cluster.wait("default", "Ready", "encryptionkey/people")
        pod = application(cluster)
        pod.produce(topic, RECORD)
        assert pod.consume(topic) == [RECORD, RECORD]
        old, new = cluster.kafka.events(topic)
        assert old["email"] == new["email"]

        assert phones(pod) == ["", "phone of bob", "phone of cid"]
        # The dump lists the old cluster's pod, which had this one's name, and is not waited for.
        assert b"1 were back" in subjects("replay", "-", stdin=receipts)
        assert phones(pod) == ["", "", "phone of cid"]
        pod.produce("calls", *calls("bob"))
        assert b"0 were back" in subjects("replay", "-", stdin=receipts)

        cluster.kafka.produce("calls", [later])
        with ThreadPoolExecutor() as threads:
            reading = threads.submit(phones, pod)
            cure = r"subjects declare-lost --key people (\w+)"
            lacking = eventually(lambda: re.search(cure, pod.logs("topicveil")), "the error", 60)
            assert not reading.done()
            subjects("declare-lost", "--yes", lacking[1])
            assert reading.result() == ["", "", "phone of cid", "phone of bob", ""]
