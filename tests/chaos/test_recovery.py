"""The cluster is lost, and an export of its keys is all that is left."""

from harness import ClientPod, Cluster, Release, topicveil
from harness.control import resource

RECORD = '{"card":"4111111111111111","email":"ann@example.com"}'
PASSPHRASE = {"TOPICVEIL_PASSPHRASE": "correct horse battery"}
RULES = [
    {"field": "card", "action": "encrypt"},
    {"field": "email", "action": "encrypt", "encrypt": {"key": "joins"}},
]


def application(cluster):
    grants = [{"serviceAccounts": ["default/default"], "keys": ["default", "joins"]}]
    cluster.apply(
        resource("AccessPolicy", "all", grants=grants), resource("PiiRule", "r", rules=RULES)
    )
    cluster.wait("default", "Ready", "piirule/r")
    return ClientPod(cluster, "default").create()


def test_an_export_opens_old_records_in_a_new_cluster_and_with_cat(tmp_path):
    export = tmp_path / "export.json"
    with Cluster.running(keep=False) as cluster:
        Release(cluster).install()
        cluster.apply(resource("EncryptionKey", "joins", deterministic=True))
        topic = cluster.kafka.create_topic()
        application(cluster).produce(topic, RECORD)
        [stored] = [record.value() for record in cluster.kafka.consume(topic)]
        assert b"TOPICVEIL_PASSPHRASE" in topicveil("keys", "export", export, exits=2).stderr
        topicveil("keys", "export", export, env=PASSPHRASE)

    assert stored.count(b"tv1:") == 2 and "secret" not in export.read_text()
    opened = topicveil("cat", "--keyring", export, "-", env=PASSPHRASE, stdin=stored)
    assert opened.stdout.decode() == RECORD + "\n"

    with Cluster.running(keep=False) as cluster:
        Release(cluster).install()
        cluster.kafka.produce(cluster.kafka.create_topic(topic), [stored])
        topicveil("keys", "import", export, env=PASSPHRASE)
        pod = application(cluster)
        pod.produce(topic, RECORD)
        assert pod.consume(topic) == [RECORD, RECORD]
        old, new = cluster.kafka.events(topic)
        assert old["email"] == new["email"]
