"""Key material is made once, outlives its resource, and is never made again."""

import json

from harness import ClientPod, eventually, topicveil, unique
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


def test_a_restore_warns_of_a_key_with_no_spec_and_of_its_unguarded_store(
    cluster, release, tmp_path
):
    name, rules, keyring = unique("people"), tmp_path / "rules.json", tmp_path / "keys.json"
    rule = {"field": "card", "action": "encrypt", "encrypt": {"key": name}}
    rules.write_text(json.dumps({"rules": [rule]}))
    topicveil("protect", "-f", rules, "--keyring", keyring, "-")
    export = json.loads(keyring.read_text()) | {"stores": {name: "1234"}}
    keyring.write_text(json.dumps(export))
    try:
        warnings = topicveil("keys", "import", keyring).stderr.decode()
    finally:
        label = f"topicveil.dev/generation={export['generations'][0]['id']}"
        cluster.kubectl("delete", "secrets", "-n", release.namespace, "-l", label)
    assert f"EncryptionKey {name}, so only its generations" in warnings
    assert ': "1234"`, or the operator will accept any database' in warnings


def test_the_default_key_comes_back_with_its_kms(cluster, release, api):
    # No such Secret exists, so the KMS is never called and the shared key is never rewrapped.
    vault = {"address": "http://127.0.0.1:8200", "transitKey": "k", "credentialsSecret": "absent"}
    spec = {"vault": vault, "rotateEvery": "400d"}
    path = "/apis/topicveil.dev/v1alpha1/encryptionkeys/default"
    try:
        api.request("PATCH", path, {"spec": spec}).json()
        eventually(lambda: condition(api.request("GET", path).json()))
        cluster.kubectl("delete", "encryptionkey", "default")
        assert eventually(lambda: api.request("GET", path).json())["spec"] == spec
    finally:
        eventually(lambda: api.request("PATCH", path, {"spec": dict.fromkeys(spec)}).json())
    cluster.wait(release.namespace, "Ready", "encryptionkey/default")


def test_a_generation_that_no_backup_holds_is_declared_lost_and_opens_if_it_turns_up(
    cluster, release, operator, api, namespace, apply_for_cluster, tmp_path
):
    name, topic = unique("cards"), cluster.kafka.create_topic()
    rules = [{"field": "card", "action": "encrypt", "encrypt": {"key": name}}]
    grants = [{"serviceAccounts": [f"{namespace}/default"], "keys": [name]}]
    apply_for_cluster(resource("EncryptionKey", name))
    apply_for_cluster(resource("AccessPolicy", name, grants=grants))
    cluster.apply(resource("PiiRule", "r", rules=rules), namespace=namespace)
    cluster.wait(namespace, "Ready", f"encryptionkey/{name}", "piirule/r")
    topicveil("keys", "export", "--plaintext", tmp_path / "old")
    topicveil("keys", "rotate", name)
    topicveil("keys", "export", "--plaintext", tmp_path / "mislaid")
    first, newest = cluster.get("encryptionkey", name)["status"]["generations"]
    ClientPod(cluster, namespace, "writer").create().produce(topic, '{"card":"1"}')

    both = f"topicveil.dev/generation in ({first},{newest})"
    cluster.kubectl("delete", "secrets", "-n", release.namespace, "-l", both)
    cure = f"topicveil keys declare-lost {name} {newest}"
    assert cure in topicveil("keys", "import", tmp_path / "old").stderr.decode()
    assert [name, newest, "missing"] in map(
        str.split, topicveil("keys", "list").stdout.decode().splitlines()
    )
    control = operator.client(api.token(namespace))
    eventually(lambda: cure in control.request("GET", f"/v1/generations/{newest}").text)
    reader = ClientPod(cluster, namespace, "reader").create()

    declare = ["keys", "declare-lost", name]
    assert b"--yes" in topicveil(*declare, newest, exits=2).stderr
    assert b"is stored" in topicveil(*declare, first, "--yes", exits=2).stderr
    topicveil(*declare, newest, "--yes")
    status = cluster.get("encryptionkey", name)["status"]
    assert status["lost"] == [newest] and status["currentGeneration"] not in (first, newest)
    reader.produce(topic, '{"card":"2"}')
    closed, opened = reader.consume(topic)
    assert "tv1:" in closed and opened == '{"card":"2"}'

    topicveil("keys", "import", tmp_path / "mislaid")
    eventually(lambda: reader.consume(topic) == ['{"card":"1"}', '{"card":"2"}'])
    cluster.wait(namespace, "Ready", f"encryptionkey/{name}")

    def audited():
        events = [it for it in cluster.kafka.events(release.audit_topic) if it.get("key") == name]
        return {(it["audit"], it.get("generation"), it.get("by")) for it in events}

    user = json.loads(cluster.kubectl("auth", "whoami", "-o", "json"))["status"]["userInfo"]
    expected = {
        ("key-exported", None, user["username"]),
        ("key-rotation-requested", first, user["username"]),
        ("key-secret-deleted", newest, user["username"]),
        ("key-imported", first, user["username"]),
        ("key-declared-lost", newest, user["username"]),
        ("key-recovered", newest, None),
    }
    eventually(lambda: expected <= audited())
