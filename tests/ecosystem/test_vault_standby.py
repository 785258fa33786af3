"""A real standby of a Vault cluster redirects to the active node."""

import contextlib
import http.client
import json
import urllib.error

from harness import eventually, topicveil
from harness.control import resource
from harness.kms import Vault
from harness.process import free_port
from harness.settings import CACHE
from harness.stand_in import StandIn


@contextlib.contextmanager
def node(folder):
    port, peers = free_port(), f"127.0.0.1:{free_port()}"
    listener = {"address": f"127.0.0.1:{port}", "cluster_address": peers, "tls_disable": True}
    config = {
        "api_addr": f"http://127.0.0.1:{port}",
        "cluster_addr": f"https://{peers}",
        "disable_mlock": True,
        "listener": [{"tcp": listener}],
        "storage": {"raft": {"path": str(folder), "performance_multiplier": 1}},
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    command = [CACHE / "vault/bin/vault", "server", f"-config={folder}/config.json"]
    vault = Vault(command, folder / "vault.log")
    vault.url = config["api_addr"]
    vault.start()
    try:
        vault.wait_for_port(port)
        yield vault
    finally:
        vault.kill()


def write_once_ready(vault, path, **fields):
    def written():
        with contextlib.suppress(urllib.error.HTTPError):
            vault.write(path, **fields)
            return True

    eventually(written, path)


def test_the_token_reaches_the_active_node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with node(tmp_path / "active") as active, node(tmp_path / "standby") as standby:
        made = active.write("sys/init", secret_shares=1, secret_threshold=1)
        active.token = standby.token = made["root_token"]
        active.write("sys/unseal", key=made["keys"][0])
        write_once_ready(active, "sys/mounts/transit", type="transit")
        standby.write("sys/storage/raft/join", leader_api_addr=active.url)
        standby.write("sys/unseal", key=made["keys"][0])
        write_once_ready(standby, "transit/keys/kafka")

        def unforwarded(request):
            """A standby redirects only when it cannot forward, or is told not to."""
            connection = http.client.HTTPConnection(standby.url.removeprefix("http://"))
            headers = request.headers | {"X-Vault-No-Request-Forwarding": "true"}
            with contextlib.closing(connection):
                connection.request("POST", request.path, request.body, headers)
                answer = connection.getresponse()
                return answer.status, {"Location": answer.headers["Location"]}, None

        with StandIn.running(unforwarded) as front:
            spec = {"address": front.url, "transitKey": "kafka"}
            key = resource("EncryptionKey", "default", vault=spec)
            (tmp_path / "key.json").write_text(json.dumps(key))
            (tmp_path / "rules.yaml").write_text("rules: [{field: ssn, action: encrypt}]")
            env = {"VAULT_ADDR": front.url, "VAULT_TOKEN": active.token}
            keys, record = ["--keyring", "keys.json", "-"], b'{"ssn":"1"}\n'
            protect = ["protect", "-f", "rules.yaml", "-f", "key.json", *keys]
            sealed = topicveil(*protect, stdin=record, env=env, exits=1).stdout
            assert b"tv1:" in sealed
            assert topicveil("cat", *keys, stdin=sealed, env=env).stdout == record
