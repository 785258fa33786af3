"""Key material is made once, outlives its resource, and is never made again."""

import json

from harness import eventually, unique
from harness.control import condition, resource


def test_the_default_key_exists_and_comes_back_with_the_same_material(cluster, release):
    def generations():
        done = cluster.run("kubectl", "get", "encryptionkey/default", "-o", "json", check=False)
        assert done.returncode == 0
        key = json.loads(done.stdout)
        return condition(key) == ("True", "Stored") and key["status"]["generations"]

    before = eventually(generations)
    cluster.kubectl("delete", "encryptionkey", "default")
    assert eventually(generations) == before and len(before) == 1


def test_lost_material_is_an_error_until_its_backup_is_restored(
    cluster, release, operator, api, namespace, apply_for_cluster
):
    name = apply_for_cluster(resource("EncryptionKey", unique("cards")))
    rules = [{"field": "card", "action": "encrypt", "encrypt": {"key": name}}]
    cluster.apply(resource("PiiRule", "r", rules=rules), namespace=namespace)
    cluster.wait(namespace, "Ready", f"encryptionkey/{name}", "piirule/r")
    writer = operator.client(api.token(namespace))

    def key():
        return cluster.get("encryptionkey", name)

    def writer_status():
        return writer.request("POST", f"/v1/keys/{name}/writer").status

    [generation] = key()["status"]["generations"]
    where = ["secrets", "-n", release.namespace, "-l", f"topicveil.dev/generation={generation}"]
    backup = cluster.kubectl("get", *where, "-o", "yaml")
    [secret] = cluster.get(*where)["items"]
    assert secret["immutable"] and "ownerReferences" not in secret["metadata"]

    cluster.kubectl("delete", *where)
    eventually(lambda: condition(key()) == ("False", "MaterialMissing"))
    eventually(lambda: writer_status() == 503)
    assert key()["status"]["generations"] == [generation]
    assert name not in cluster.kubectl("get", "secrets", "-n", release.namespace)
    assert name in writer.request("GET", f"/v1/generations/{generation}").text

    cluster.kubectl("create", "-f", "-", stdin=backup)
    eventually(lambda: condition(key()) == ("True", "Stored"))
    eventually(lambda: writer_status() == 200)
    assert key()["status"]["generations"] == [generation]
