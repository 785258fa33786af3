"""A KMS plugin beside the operator, set up as docs/keys.md says, through rotations and restarts."""

import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from cluster.key_scene import Scene, card, restart
from harness import ROOT, Release, eventually, topicveil
from harness.kms import Plugin
from harness.settings import STATE
from manual.pages import blocks


@pytest.fixture(scope="module")
def plugin():
    """The program and its state, in a folder that pods mount."""
    with tempfile.TemporaryDirectory(dir=STATE) as folder:
        Path(folder).chmod(0o755)
        shutil.copy(Plugin.program, folder)
        yield Plugin(Path(folder))


@pytest.fixture(scope="module")
def release(cluster, plugin):
    """No regular check comes within the test."""
    page = blocks(ROOT / "docs/keys.md")
    values = yaml.safe_load(next(it.body for it in page if "extraContainers" in it.body))
    [container] = values["operator"]["extraContainers"]
    container["image"], container["command"] = "lab.local/tools:1", ["/lab/kms-plugin"]
    container["args"] = ["/kms/plugin.sock", "/lab/state.json"]
    container["volumeMounts"].append({"name": "lab", "mountPath": "/lab"})
    folder = {"name": "lab", "hostPath": {"path": str(plugin.state.parent)}}
    values["operator"]["extraVolumes"].append(folder)
    release = Release(cluster)
    release.install()
    release.upgrade(values, kms_checks="1h")
    yield release
    release.upgrade()


def test_a_deterministic_key_survives_what_its_plugin_does(
    cluster, release, operator, plugin, namespace, apply_for_cluster, tmp_path
):
    scene = Scene(cluster, release, namespace, apply_for_cluster)
    scene.start(deterministic=True).produce(scene.topic, card(1))
    scene.declare(deterministic=True, plugin={"socket": "/kms/plugin.sock"})
    eventually(lambda: scene.forms() == ["wrapped"], "the key to be wrapped")
    eventually(lambda: scene.condition("AlwaysWrapped") == ("False", "WasInClear"))
    [generation] = scene.status()["generations"]
    secrets = ["secrets", "-n", scene.home, "-l", f"topicveil.dev/generation={generation}"]
    etcd_backup = cluster.kubectl("get", *secrets, "-o", "yaml")

    plugin.set("first", "second")
    assert b"rewrapped 1 generations" in topicveil("keys", "rewrap", scene.key).stdout
    assert b"rewrapped 0 generations" in topicveil("keys", "rewrap", scene.key).stdout

    # The replicas' last check, as they stop, is all that can save it.
    plugin.set("third")
    restart(cluster, release, operator)
    assert scene.pod().consume(scene.topic) == [card(1)]
    eventually(lambda: generation in scene.audited("key-rescued"))
    eventually(lambda: scene.forms() == ["wrapped"], "the earlier copies to be deleted")

    export = tmp_path / "export"
    topicveil("keys", "export", "--plaintext", export)
    [stored] = cluster.kafka.consume(scene.topic)
    with Plugin.running() as own:
        own.set("third")
        socket = {"TOPICVEIL_KMS_SOCKET": str(own.socket)}
        opened = topicveil("cat", "--keyring", export, "-", stdin=stored.value(), env=socket)
    assert b"4111000000000001" in opened.stdout

    # A cluster from an old backup has only what the plugin has given up.
    operator.scale(0)
    cluster.kubectl("delete", *secrets)
    cluster.kubectl("create", "-f", "-", stdin=etcd_backup)
    operator.scale(2)
    eventually(lambda: scene.condition() == ("False", "WrappingUnreadable"))
    assert b"1 now have" in topicveil("keys", "import", export).stdout
    eventually(lambda: scene.condition() == ("True", "Stored") and scene.forms() == ["wrapped"])
    assert scene.pod().consume(scene.topic) == [card(1)]
