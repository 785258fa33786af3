"""Keyrings that Vault, AWS KMS or a KMS plugin wraps, as those rotate, and each way to log in."""

import hashlib
import json
import shutil
import sys
import time
from pathlib import Path

import pytest

from harness import topicveil, unique
from harness.control import resource
from harness.kms import AWS_ENVIRONMENT, Moto, Plugin, Vault
from harness.pki import Pki
from harness.process import free_port, run
from harness.stand_in import StandIn

KEYS = ["--keyring", "keys.json"]
RECORD = b'{"ssn":"1"}\n'
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    with Vault.running(tmp_path_factory.mktemp("vault")) as vault:
        yield vault


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with Moto.running(tmp_path_factory.mktemp("moto")) as moto:
        yield moto


@pytest.fixture
def plugin():
    with Plugin.running() as plugin:
        yield plugin


def declare(**spec):
    Path("key.json").write_text(json.dumps(resource("EncryptionKey", "default", **spec)))
    return "key.json"


def protect(env=None, exits=1, **spec):
    rules = ["-f", "encrypt.yaml", "-f", declare(**spec)]
    return topicveil("protect", *rules, *KEYS, "-", stdin=RECORD, env=env, exits=exits)


def cat(sealed, env=None, keyring="keys.json", exits=0):
    return topicveil("cat", "--keyring", keyring, "-", stdin=sealed, env=env, exits=exits)


def generations():
    return json.loads(Path("keys.json").read_text())["generations"]


def login(vault):
    return {"VAULT_ADDR": vault.url, "VAULT_TOKEN": vault.token}


def follow(env, rotate, retire, **spec):
    """The KMS rotates, the keyring follows, and the KMS then gives up its earlier key."""
    sealed = protect(env, **spec).stdout
    topicveil("keys", "rotate", "default", *KEYS, env=env)
    shutil.copy("keys.json", "old.json")
    assert b"rewrapped 0 generations; 2 were" in topicveil("keys", "rewrap", *KEYS, env=env).stdout

    rotate()
    done = topicveil("keys", "rewrap", "default", *KEYS, env=env)
    assert b"rewrapped 2 generations; 0 were current: export" in done.stdout
    assert done.stderr.count(b"key-rewrapped") == 2
    assert b"rewrapped 0" in topicveil("keys", "rewrap", *KEYS, env=env).stdout
    retire()
    assert cat(sealed, env).stdout == RECORD
    return sealed


def test_a_keyring_follows_vault_and_an_old_one_is_saved_by_a_later_export(vault):
    name, env = unique("key"), login(vault)
    vault.write(f"transit/keys/{name}")
    spec = {"address": vault.url, "transitKey": name}
    sealed = follow(env, lambda: vault.rotate(name), lambda: vault.trim(name, 2), vault=spec)

    old, before = ["--keyring", "old.json"], Path("old.json").read_text()
    assert b"too old" in cat(sealed, env, "old.json", exits=2).stderr
    refused = topicveil("keys", "rewrap", *old, env=env, exits=2).stderr
    assert refused.count(b"import a later export") == 2
    unproven = topicveil("keys", "import", "keys.json", *old, env=env | {"VAULT_TOKEN": "x"})
    assert b"is not taken" in unproven.stderr and Path("old.json").read_text() == before

    topicveil("keys", "import", "old.json", *KEYS, env=env)
    assert b"2 now have" in topicveil("keys", "import", "keys.json", *old, env=env).stdout
    assert cat(sealed, env, "old.json").stdout == cat(sealed, env).stdout == RECORD


def test_a_keyring_follows_an_aws_alias(moto):
    first, second, alias = moto.new_key(), moto.new_key(), f"alias/{unique('key')}"
    moto.call("CreateAlias", AliasName=alias, TargetKeyId=first["keyId"])

    def move():
        moto.call("UpdateAlias", AliasName=alias, TargetKeyId=second["keyId"])

    def check():
        for it in generations():
            blob = it["material"]["wrapped"]["ciphertext"]
            context = {"topicveil.dev/generation": it["id"]}
            opened = moto.call("Decrypt", CiphertextBlob=blob, EncryptionContext=context)
            assert opened["KeyId"] == second["keyId"]

    follow(AWS_ENVIRONMENT, move, check, awsKms=first | {"keyId": alias})


def test_a_keyring_follows_a_plugins_key_id(plugin):
    spec = {"socket": f"unix://{plugin.socket}"}
    rotate, retire = lambda: plugin.set("first", "second"), lambda: plugin.set("second")
    sealed = follow({}, rotate, retire, plugin=spec)
    assert "there is no key «first»" in cat(sealed, {}, "old.json", exits=2).stderr.decode()
    assert topicveil("keys", "list", *KEYS).stdout.count(b"KMS plugin") == 2


def test_a_stored_export_opens_through_a_plugin_at_another_socket(plugin):
    export = FIXTURES / "keyring-v1-plugin.json"
    sealed = (FIXTURES / "keyring-v1-plugin.jsonl").read_bytes()
    assert b"set TOPICVEIL_KMS_SOCKET" in cat(sealed, {}, export, exits=2).stderr
    assert cat(sealed, {"TOPICVEIL_KMS_SOCKET": str(plugin.socket)}, export).stdout == RECORD


@pytest.mark.parametrize(
    ("key", "state", "cause"),
    [
        ("first", {"healthz": "the HSM is locked"}, b"not healthy: the HSM is locked"),
        ("first", {"version": "v1beta1"}, b"run one for v2"),
        ("", {}, b"key_id of 0 bytes"),
        ("k" * 2000, {}, b"key_id of 2000 bytes"),
        ("k" * 100_000, {}, b"length limit"),
    ],
    ids=["unhealthy", "v1", "no-id", "long-id", "huge-answer"],
)
def test_a_plugin_that_breaks_the_protocol_gets_no_key(plugin, key, state, cause):
    plugin.set(key, **state)
    refused = protect(exits=2, plugin={"socket": str(plugin.socket)})
    assert cause in refused.stderr and not refused.stdout and not Path("keys.json").exists()


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_key_that_gets_a_kms_late_is_rotated_or_else_warned_of(plugin, vault, deterministic):
    sealed = protect(deterministic=deterministic).stdout
    assert b"no KMS wraps" in topicveil("keys", "rewrap", "default", *KEYS, exits=2).stderr
    transit = {"address": vault.url, "transitKey": "kafka"}
    for kms in ({"vault": transit}, {"plugin": {"socket": str(plugin.socket)}}):
        manifest = declare(deterministic=deterministic, **kms)
        done = topicveil("keys", "rewrap", *KEYS, "-f", manifest, env=login(vault))
        assert (b"cannot rotate" in done.stderr) == deterministic
        wrapped_by = [it["material"]["wrapped"]["kms"] for it in generations()]
        assert wrapped_by == [kms] * (1 if deterministic else 2)
    assert cat(sealed).stdout == RECORD


def test_a_move_to_another_vault_is_refused_while_the_variable_names_the_old(vault, folder):
    sealed = protect(login(vault), vault={"address": vault.url, "transitKey": "kafka"}).stdout
    before = generations()
    (folder / "new").mkdir()
    with Vault.running(folder / "new") as new, Plugin.running() as plugin:
        target = {"address": new.url, "transitKey": "kafka"}
        move = ["keys", "rewrap", *KEYS, "-f", declare(vault=target)]
        assert f"set it to {new.url}" in topicveil(*move, env=login(vault), exits=2).stderr.decode()
        assert generations() == before

        declare(plugin={"socket": str(plugin.socket)})
        topicveil(*move, env=login(vault))
        declare(vault=target)
        topicveil(*move, env=login(new))
        assert cat(sealed, login(new)).stdout == RECORD


def test_a_move_to_another_plugin_needs_no_variable_and_its_import_is_warned_of(plugin):
    sealed = protect(plugin={"socket": str(plugin.socket)}).stdout
    shutil.copy("keys.json", "old.json")
    with Plugin.running() as new:
        new.set("other")
        move = ["keys", "rewrap", *KEYS, "-f", declare(plugin={"socket": str(new.socket)})]
        env = {"TOPICVEIL_KMS_SOCKET": str(plugin.socket)}
        assert b"unset it" in topicveil(*move, env=env, exits=2).stderr
        topicveil(*move)
        plugin.set("none")
        assert cat(sealed).stdout == RECORD
        imported = topicveil("keys", "import", "keys.json", "--keyring", "old.json")
        assert b"under another KMS, and are not taken" in imported.stderr


def test_a_backup_that_is_refreshed_through_a_keyring_keeps_its_specs(plugin, vault):
    old, new = {"socket": str(plugin.socket)}, {"address": vault.url, "transitKey": "kafka"}
    sealed = protect(deterministic=True, plugin=old).stdout
    subjects = {"postgres": {"credentialsSecret": "people"}}
    rest = {"deterministic": True, "writers": ["shop/*"], "ofALaterRelease": 1}
    specs = {"default": rest | {"plugin": old}, "people": {"subjects": subjects, "plugin": old}}
    backup = json.loads(Path("keys.json").read_text()) | {"keys": specs, "stores": {"people": "1"}}
    Path("backup.json").write_text(json.dumps(backup))
    Path("keys.json").unlink()

    def exported():
        topicveil("keys", "export", "--plaintext", name := unique("export"), *KEYS)
        export = json.loads(Path(name).read_text())
        assert export["stores"] == backup["stores"]
        return export["keys"]

    topicveil("keys", "import", "backup.json", *KEYS)
    plugin.set("first", "second")
    assert b"rewrapped 1" in topicveil("keys", "rewrap", *KEYS).stdout
    move = ["keys", "rewrap", *KEYS, "-f", declare(vault=new)]
    topicveil(*move, env=login(vault) | {"VAULT_TOKEN": "x"}, exits=2)
    assert exported() == specs
    topicveil(*move, env=login(vault))
    assert exported() == specs | {"default": rest | {"vault": new}}
    assert cat(sealed, login(vault)).stdout == RECORD


def test_a_dead_kms_does_not_keep_the_generations_under_another_from_following(plugin):
    with Plugin.running() as dead:
        protect(plugin={"socket": str(dead.socket)})
    shutil.move("keys.json", "old.json")
    sealed = protect(plugin={"socket": str(plugin.socket)}).stdout
    topicveil("keys", "import", "old.json", *KEYS)
    plugin.set("first", "second")
    assert str(dead.socket) in topicveil("keys", "rewrap", *KEYS, exits=2).stderr.decode()
    plugin.set("second")
    assert cat(sealed).stdout == RECORD


def test_validate_names_a_keys_mistakes_and_a_rotation_that_cannot_last():
    vault = {"address": "http://127.0.0.1", "transitKey": "k"}
    for spec, cause in [
        ({"plugin": {"socket": "plugin.sock"}}, b"absolute path"),
        ({"plugin": {"socket": "/s"}, "vault": vault}, b"only one of"),
        ({"vault": vault | {"namespace": "a\nb"}}, b"vault.namespace"),
    ]:
        done = topicveil("validate", "-f", declare(**spec), exits=2)
        assert cause in done.stdout + done.stderr
    done = topicveil("validate", "-f", declare(rotateEvery="3m"))
    assert b"will stop within 11d" in done.stdout + done.stderr


def standby_of(url):
    return lambda request: (307, {"Location": url + request.path}, None)


def test_a_standbys_redirect_keeps_the_token_and_the_namespace(vault):
    def active(request):
        # Vault's free edition has no namespaces. The paid one finds no mount outside its own.
        if request.headers.pop("x-vault-namespace", "") != "admin/payments":
            return 404, {}, {"errors": ["no handler for route"]}
        return request.forward(vault.url + request.path)

    with StandIn.running(active) as leader, StandIn.running(standby_of(leader.url)) as standby:
        env = login(vault) | {"VAULT_ADDR": standby.url}
        spec = {"address": standby.url, "transitKey": "kafka"}
        assert b"404" in protect(env, exits=2, vault=spec).stderr
        sealed = protect(env | {"VAULT_NAMESPACE": "admin/payments"}, vault=spec).stdout
        manifest = declare(vault=spec | {"namespace": "admin/payments"})
        env["VAULT_NAMESPACE"] = "admin"
        topicveil("keys", "rewrap", *KEYS, "-f", manifest, env=env)
        assert cat(sealed, env).stdout == RECORD
        assert not any("renew" in it.path for it in leader.requests)


def test_a_redirect_out_of_tls_or_in_a_circle_is_not_followed(vault, folder):
    pki, spec = Pki(folder / "pki"), {"address": vault.url, "transitKey": "kafka"}
    with (
        StandIn.running(standby_of("")) as plain,
        StandIn.running(standby_of(plain.url), pki.issue("standby")) as standby,
    ):
        env = login(vault) | {"VAULT_ADDR": standby.url, "VAULT_CACERT": str(pki.ca)}
        assert b"from https to http://" in protect(env, exits=2, vault=spec).stderr
        assert standby.requests and not plain.requests
        circle = protect(env | {"VAULT_ADDR": plain.url}, exits=2, vault=spec)
        assert b"more than 3 times" in circle.stderr


@pytest.mark.parametrize(("status", "path"), [(301, None), (302, None), (307, "/login")])
def test_a_redirect_that_is_not_a_standbys_gets_no_token(vault, status, path):
    def redirect(request):
        return status, {"Location": other.url + (path or request.path)}, None

    with StandIn.running(lambda _: (404, {}, {})) as other, StandIn.running(redirect) as proxy:
        env, spec = login(vault) | {"VAULT_ADDR": proxy.url}, {"transitKey": "kafka"}
        refused = protect(env, exits=2, vault=spec | {"address": proxy.url})
        assert b"address of Vault itself" in refused.stderr and not other.requests


def test_no_program_of_a_test_inherits_the_machines_own_logins():
    ambient = [
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_ROLE_ARN",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_ENDPOINT_URL_STS",
        "AWS_EC2_METADATA_DISABLED",
        "AWS_PROFILE",
        "VAULT_ADDR",
    ]
    a_test_run = [sys.executable, "-c", "import conftest, subprocess; subprocess.run('env')"]
    lines = run(["env", *(f"{it}=ambient" for it in ambient), *a_test_run]).stdout.splitlines()
    assert sorted(it for it in lines if it.startswith(("AWS_", "VAULT_"))) == [
        "AWS_CONFIG_FILE=/nonexistent",
        "AWS_EC2_METADATA_DISABLED=true",
        "AWS_SHARED_CREDENTIALS_FILE=/nonexistent",
    ]


@pytest.fixture
def aws_profile(moto, folder, monkeypatch):
    """Gives the environment of a user who has only that profile, a key, and the calls to it."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    env = {"HOME": str(folder), "AWS_CONFIG_FILE": str(folder / "config"), "AWS_PROFILE": "work"}
    # Were an endpoint's variable ignored, the call would still end on loopback.
    env |= dict.fromkeys(["HTTPS_PROXY", "https_proxy"], f"http://127.0.0.1:{free_port()}")
    with StandIn.running(lambda request: request.forward(moto.url)) as kms:
        yield env, moto.new_key() | {"endpoint": kms.url}, kms.requests


def signed_by(requests):
    return {it.headers["authorization"].partition("=")[2].split("/")[0] for it in requests}


def test_an_aws_profile_runs_its_credential_process_once(aws_profile, folder):
    env, key, calls = aws_profile
    credentials = {"Version": 1, "AccessKeyId": "FROMPROCESS", "SecretAccessKey": "test"}
    Path("helper").write_text(f"echo >>runs; echo '{json.dumps(credentials)}'")
    Path("config").write_text(f"[profile work]\ncredential_process = sh {folder}/helper\n")
    sealed = protect(env, awsKms=key).stdout
    assert len(calls) > 1 and Path("runs").read_text() == "\n"
    assert cat(sealed, env).stdout == RECORD and signed_by(calls) == {"FROMPROCESS"}


def test_an_aws_sso_profile_uses_the_cached_login_and_says_when_to_repeat_it(aws_profile, folder):
    env, key, calls = aws_profile
    Path("config").write_text(
        "[profile work]\nsso_session = firm\nsso_account_id = 123456789012\nsso_role_name = Keys\n"
        "[sso-session firm]\nsso_region = eu-west-1\nsso_start_url = https://firm.invalid/start\n"
    )
    cached = folder / ".aws/sso/cache" / f"{hashlib.sha1(b'firm').hexdigest()}.json"
    cached.parent.mkdir(parents=True)

    def portal(request):
        if request.headers["x-amz-sso_bearer_token"] != "live":
            refusal = {"message": "Session token not found or invalid"}
            return 401, {"x-amzn-ErrorType": "UnauthorizedException"}, refusal
        role = {"accessKeyId": "FROMSSO", "secretAccessKey": "test", "sessionToken": "test"}
        return 200, {}, {"roleCredentials": role | {"expiration": int(time.time() + 3600) * 1000}}

    def cache(token, year):
        login = {"accessToken": token, "expiresAt": f"{year}-01-01T00:00:00Z"}
        cached.write_text(json.dumps(login))

    with StandIn.running(portal) as sso:
        env |= dict.fromkeys(["AWS_ENDPOINT_URL_SSO", "AWS_ENDPOINT_URL_SSO_OIDC"], sso.url)
        assert b"aws sso login" in protect(env, exits=2, awsKms=key).stderr
        cache("live", 2100)
        sealed = protect(env, awsKms=key).stdout
        assert cat(sealed, env).stdout == RECORD and signed_by(calls) == {"FROMSSO"}
        assert "role_name=Keys" in sso.requests[0].path
        for token, year in [("live", 2020), ("revoked", 2100)]:
            cache(token, year)
            assert b"aws sso login" in cat(sealed, env, exits=2).stderr
