"""One key for each person, with a keyring and the SQLite file beside it."""

import hashlib
import hmac
import json
import pty
import shutil
import sqlite3
import subprocess
import sys
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from harness import ROOT, binary, topicveil
from harness.control import resource
from harness.kms import Vault
from harness.stand_in import StandIn

KEYS = ["--keyring", "keys.json"]
PEOPLE = [*KEYS, "--key", "people"]
STORE = Path("keys.json.subjects")
RULES = "rules: [{field: email, action: encrypt, encrypt: {key: people, subject: id}}]"
FIXTURES = Path(__file__).parent / "fixtures"


def protect(*ids, to="stored.jsonl"):
    Path("people.yaml").write_text(RULES)
    rows = "".join(json.dumps({"id": it, "email": f"{it}@example.com"}) + "\n" for it in ids)
    done = topicveil("protect", "-f", "people.yaml", *KEYS, "-", stdin=rows.encode(), exits=1)
    assert b"example.com" not in done.stdout
    Path(to).write_bytes(done.stdout)


def emails(name="stored.jsonl", keys=KEYS):
    lines = topicveil("cat", *keys, name).stdout.splitlines()
    return [json.loads(line)["email"] for line in lines]


def erase(*ids):
    return topicveil("subjects", "erase", *PEOPLE, "--yes", *ids)


def declare_lost():
    """Runs the command that a reader's error gives, and returns its audit event."""
    done = topicveil("cat", *KEYS, "stored.jsonl", exits=2)
    command = done.stderr.decode().split("`topicveil ")[1].split("`")[0].split()
    return topicveil(*command, *KEYS, "--yes").stderr


def generations():
    return [it["id"] for it in json.loads(Path("keys.json").read_text())["generations"]]


def test_erasure_reaches_every_format_and_leaves_no_id_and_no_secret_in_the_store():
    Path("people.yaml").write_text(RULES)
    Path("in").mkdir()
    Path("in/a.csv").write_text("id,email\r\n4711000042,ann\r\n7,bob\r\n")
    pq.write_table(pa.table({"id": [4711000042.0, 7.0], "email": ["ann", "bob"]}), "in/b.parquet")
    topicveil("protect", "-f", "people.yaml", *KEYS, "in", "--to", "lake", exits=1)
    assert pq.read_table("lake/b.parquet")["email"][0].as_py().startswith("tv2:")
    where = ["--where", "record.email == 'ann'", "-o", "jsonl"]
    assert topicveil("cat", *KEYS, "lake/b.parquet", *where).stdout.count(b"ann") == 1
    before = {it for [it] in sqlite3.connect(STORE).execute("SELECT wrapped FROM secrets")}

    assert b"--yes" in topicveil("subjects", "erase", *PEOPLE, "4711000042", exits=2).stderr
    done = erase("4711000042")
    assert json.loads(done.stderr.splitlines()[0])["receipt"] == json.loads(done.stdout)
    for name in ("lake/a.csv", "lake/b.parquet"):
        lines = topicveil("cat", *KEYS, name, "-o", "jsonl").stdout.splitlines()
        assert [json.loads(line)["email"] for line in lines] == ["", "bob"]
    assert sum(it not in STORE.read_bytes() for it in before) == 1
    assert b"4711000042" not in STORE.read_bytes() + done.stdout + done.stderr
    assert STORE.stat().st_mode & 0o777 == 0o600


def test_processes_that_meet_the_same_new_people_agree_on_their_secrets():
    Path("people.yaml").write_text(RULES)
    ids = range(400)
    rows = "".join(json.dumps({"id": it, "email": "x"}) + "\n" for it in ids).encode()
    command = ["protect", "-f", "people.yaml", *KEYS, "-"]
    with ThreadPoolExecutor(8) as pool:
        done = list(pool.map(lambda _: topicveil(*command, stdin=rows, exits=1), range(8)))
    Path("stored.jsonl").write_bytes(b"".join(it.stdout for it in done))
    erase("7")
    assert emails() == 8 * ["" if it == 7 else "x" for it in ids]


@pytest.mark.parametrize("saved", ["1\n3\n", "\ufeff1\r\n\r\n3", '"1",\n 3.0 ;\n'])
def test_a_list_of_ids_is_read_as_people_save_it(saved):
    protect(1, 2, 3)
    Path("ids.txt").write_text(saved)
    assert json.loads(erase("--from", "ids.txt").stdout)["people"] == 2
    assert emails() == ["", "2@example.com", ""]


def test_a_mistake_erases_nobody_and_is_named():
    protect(1)
    assert b"never encrypted anything for 1" in erase("2").stderr
    Path("ids.txt").write_text("1,ann\n")
    for arguments, cause in [
        ([*PEOPLE, "--from", "ids.txt"], b"one ID on each line"),
        ([*PEOPLE, " "], b"blank"),
        ([*KEYS, "--key", "peeple", "1"], b"no key peeple"),
    ]:
        assert cause in topicveil("subjects", "erase", "--yes", *arguments, exits=2).stderr
    assert emails() == ["1@example.com"]


def test_rotation_and_destruction_keep_everyone_readable_and_void_older_backups():
    protect(1, 2)
    shutil.copy(STORE, "backup")
    erase("1")
    [first] = generations()
    topicveil("keys", "rotate", "people", *KEYS)
    topicveil("keys", "destroy", "people", first, "--yes", *KEYS)
    protect(2, 3, to="later.jsonl")
    assert emails() == ["", "2@example.com"]
    erase("2")
    assert emails("later.jsonl") == ["", "3@example.com"]

    shutil.copy("backup", STORE)
    assert b"example.com" not in topicveil("cat", *KEYS, "stored.jsonl", exits=2).stdout


def test_a_keyring_takes_no_other_store_and_destroys_nothing_without_its_own():
    protect(1)
    [first] = generations()
    STORE.rename("elsewhere")
    rotated = topicveil("keys", "rotate", "people", *KEYS, exits=2)
    assert b"still wrapped by its earlier generations" in rotated.stderr
    topicveil("keys", "destroy", "people", first, "--yes", *KEYS, exits=2)
    topicveil("keys", "import", "keys.json", "--keyring", "copy.json")
    for keyring in ("keys.json", "copy.json"):
        writer = ["protect", "-f", "people.yaml", "--keyring", keyring, "-"]
        assert b"belongs beside its keyring" in topicveil(*writer, exits=2).stderr

    topicveil("protect", "-f", "people.yaml", "--keyring", "other.json", "-")
    shutil.copy("other.json.subjects", STORE)
    refused = topicveil("subjects", "erase", *PEOPLE, "--yes", "1", exits=2)
    assert b"not the store that held" in refused.stderr
    Path("elsewhere").replace(STORE)
    assert emails() == ["1@example.com"]


def test_replaying_receipts_erases_what_a_backup_brought_back_and_no_later_secret():
    protect(1, 2)
    shutil.copy(STORE, "backup")
    done = erase("1")
    Path("receipts.jsonl").write_bytes(done.stdout)
    Path("audit.jsonl").write_bytes(b'{"audit":"usage"}\r\n' + done.stderr.splitlines()[0])
    for receipts in ("receipts.jsonl", "audit.jsonl"):
        shutil.copy("backup", STORE)
        assert emails() == ["1@example.com", "2@example.com"]
        assert b"1 were back" in topicveil("subjects", "replay", *PEOPLE, receipts).stdout
        protect(1, to="returned.jsonl")
        assert b"0 were back" in topicveil("subjects", "replay", *PEOPLE, receipts).stdout
        assert emails() + emails("returned.jsonl") == ["", "2@example.com", "1@example.com"]
    assert b"no receipt" in topicveil("subjects", "replay", *PEOPLE, "stored.jsonl", exits=2).stderr


def test_a_second_receipt_serves_if_the_first_was_lost():
    protect(1)
    shutil.copy(STORE, "backup")
    erase("1")
    second = erase("1").stdout
    shutil.copy("backup", STORE)
    topicveil("subjects", "replay", *PEOPLE, "-", stdin=second)
    assert emails() == [""]


def test_an_absent_secret_is_unavailable_and_not_erased_until_it_is_declared_lost():
    protect(1)
    shutil.copy(STORE, "backup")
    protect(1, 2)
    STORE.rename("later")
    done = topicveil("cat", *KEYS, "stored.jsonl", exits=2)
    assert b"belongs beside its keyring" in done.stderr and not done.stdout

    shutil.copy("backup", STORE)
    lost = declare_lost()
    assert json.loads(lost)["audit"] == "secrets-declared-lost"
    assert emails() == ["1@example.com", ""]

    shutil.copy("later", STORE)
    replayed = topicveil("subjects", "replay", *PEOPLE, "-", stdin=lost)
    assert json.loads(replayed.stderr)["audit"] == "erasures-replayed"
    assert emails() == ["1@example.com", "2@example.com"]


@pytest.mark.parametrize("is_declared_lost", [False, True])
def test_replay_warns_of_a_secret_that_the_erasure_could_not_name(is_declared_lost):
    protect(1)
    shutil.copy(STORE, "backup")
    protect(1, 2)
    shutil.copy(STORE, "later")
    shutil.copy("backup", STORE)
    lost = declare_lost() if is_declared_lost else b""
    receipt = erase("2").stdout
    shutil.copy("later", STORE)
    replay = ["subjects", "replay", *PEOPLE, "-"]
    warning = topicveil(*replay, stdin=lost + receipt, exits=1).stderr.decode()
    assert f"erased at {json.loads(receipt)['at']} has the secret" in warning
    erase("2")
    assert emails() == ["1@example.com", ""]


def test_an_erasure_has_its_receipt_and_event_even_if_the_store_then_fails():
    protect(1)
    with closing(sqlite3.connect(STORE)) as store:
        store.execute("DROP TABLE holders")
    done = topicveil("subjects", "erase", *PEOPLE, "--yes", "1", exits=1)
    receipt = json.loads(done.stdout)
    assert "the store failed" in receipt["unreached"][0] and len(receipt["secrets"]) == 1
    assert json.loads(done.stderr.splitlines()[0])["receipt"] == receipt


@pytest.mark.parametrize(
    ("typed", "status", "left"), [("y", 2, "1@example.com"), ("people", 0, "")]
)
def test_erase_goes_on_only_if_the_keys_name_is_typed(typed, status, left):
    protect(1)
    keyboard, terminal = pty.openpty()
    with open(keyboard, "w", buffering=1) as keys, open(terminal) as stdin:
        keys.write(f"{typed}\n")
        done = subprocess.run([binary(), "subjects", "erase", *PEOPLE, "1"], stdin=stdin)
    assert (done.returncode, emails()) == (status, [left])


def test_the_kms_is_asked_no_more_for_many_people_than_for_one(tmp_path):
    with (
        Vault.running(tmp_path) as vault,
        StandIn.running(lambda it: it.forward(vault.url + it.path)) as counter,
    ):
        vault.write("transit/keys/k")
        spec = {"address": counter.url, "transitKey": "k"}
        store = {"postgres": {"credentialsSecret": "unused"}}
        key = resource("EncryptionKey", "people", vault=spec, subjects=store)
        Path("r.yaml").write_text(f"{json.dumps(key)}\n---\n{RULES}")
        login = {"VAULT_ADDR": counter.url, "VAULT_TOKEN": vault.token}

        def requests_for(ids):
            counter.requests.clear()
            rows = "".join(json.dumps({"id": it, "email": "x"}) + "\n" for it in ids).encode()
            done = topicveil("protect", "-f", "r.yaml", *KEYS, "-", stdin=rows, env=login, exits=1)
            assert topicveil("cat", *KEYS, "-", stdin=done.stdout, env=login).stdout == rows
            return len(counter.requests)

        requests_for([0])
        assert 0 < requests_for(range(2, 500)) <= requests_for([1])


def test_validate_warns_of_a_pseudonym_that_a_second_hop_would_hash_again():
    for form, is_warned in [("token", False), ("integer", True)]:
        how = f"{{key: k, format: {form}}}"
        Path("r.yaml").write_text(f"rules: [{{field: a, action: pseudonymize, pseudonym: {how}}}]")
        done = topicveil("validate", "-f", "r.yaml")
        assert (b"second hop" in done.stdout + done.stderr) == is_warned


def test_the_key_of_the_index_cannot_be_declared_lost():
    protect(1)
    index_key = json.loads(Path("keys.json").read_text())["stores"]["people"]
    refused = topicveil("subjects", "declare-lost", *PEOPLE, "--yes", index_key, exits=2)
    assert b"no person's secret" in refused.stderr
    assert emails() == ["1@example.com"]


def test_an_envelope_that_names_a_made_up_secret_stops_no_reader():
    protect(1, 2)
    first, second = map(json.loads, Path("stored.jsonl").read_text().splitlines())
    at = len("tv2:") + 42
    first["email"] = first["email"][:at] + "AAAA" + first["email"][at + 4 :]
    Path("stored.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    done = topicveil("cat", *KEYS, "stored.jsonl", exits=1)
    assert b"has been altered" in done.stderr and b"2@example.com" in done.stdout


def test_export_gives_one_persons_records_and_an_export_of_keys_says_what_it_omits():
    protect(1, 2, 1)
    with Path("stored.jsonl").open("a") as file:
        file.write('{"id": 1, "note": "nothing encrypted"}\n')
    done = topicveil("subjects", "export", *PEOPLE, "1", "stored.jsonl")
    assert [json.loads(it)["email"] for it in done.stdout.splitlines()] == 2 * ["1@example.com"]
    assert json.loads(done.stderr)["audit"] == "subject-exported"
    erase("1")
    assert not topicveil("subjects", "export", *PEOPLE, "1", "stored.jsonl").stdout

    done = topicveil("keys", "export", "--plaintext", "export.json", *KEYS)
    assert b"people's secrets are not in the export" in done.stderr


@pytest.mark.parametrize(
    ("key", "rule", "cause"),
    [
        ("subjects: {postgres: {credentialsSecret: s}}", "encrypt, encrypt: {key: k}", "subject"),
        ("deterministic: true", "encrypt, encrypt: {key: k, subject: id}", "is deterministic"),
        ("writers: [a/b]", "pseudonymize, pseudonym: {key: k}", "deterministic: true"),
    ],
)
def test_a_key_that_cannot_do_what_a_rule_asks_is_refused_before_anything_is_read(key, rule, cause):
    head = "apiVersion: topicveil.dev/v1alpha1\nkind: EncryptionKey\nmetadata: {name: k}"
    Path("r.yaml").write_text(f"{head}\nspec: {{{key}}}\n---\nrules: [{{action: {rule}}}]")
    for command in (["validate"], ["protect", *KEYS, "-"]):
        assert cause in topicveil(*command, "-f", "r.yaml", exits=2).stderr.decode()
    assert not Path("keys.json").exists()


def test_the_stored_formats_open_with_the_command_and_with_the_format_page_alone():
    for name in ("keyring-v1-people.json", "keyring-v1-people.json.subjects"):
        shutil.copy(FIXTURES / name, name)
    keys, stored = ["--keyring", "keyring-v1-people.json"], FIXTURES / "envelopes-v2.jsonl"
    assert emails(stored, keys) == ["1@example.com", "", "3@example.com"]

    lines = [json.loads(it)["email"] for it in stored.read_text().splitlines()]
    lines += (FIXTURES / "stand-ins-v2.tsv").read_text().splitlines()
    script = [sys.executable, ROOT / "examples/decrypt.py", keys[1]]
    opened = subprocess.check_output(script, input="\n".join(lines), text=True).splitlines()
    assert opened == ["1@example.com", "", "3@example.com", *3 * ["4111111111111111"]]

    topicveil("subjects", "replay", *keys, "--key", "people", FIXTURES / "receipt-v1.json")
    topicveil("subjects", "erase", *keys, "--key", "people", "--yes", "3")
    assert emails(stored, keys) == ["1@example.com", "", ""]


def test_pseudonyms_stay_as_they_were_released_and_as_the_manual_says():
    shutil.copy(FIXTURES / "keyring-v1-people.json", "keys.json")
    expected = json.loads((FIXTURES / "pseudonyms-v1.json").read_text())
    how = {it: {"key": "analytics", "format": it} for it in expected}
    rules = [{"field": it, "action": "pseudonymize", "pseudonym": how[it]} for it in how]
    Path("r.yaml").write_text(json.dumps({"rules": rules}))
    rows = f"{','.join(how)}\n{','.join(['Ann@Example.com'] * len(how))}\n".encode()
    done = topicveil("protect", "-f", "r.yaml", *KEYS, "--format=csv", "-", stdin=rows, exits=1)
    assert done.stdout.decode().splitlines()[1].split(",") == list(expected.values())

    stored = json.loads(Path("keys.json").read_text())["generations"]
    [plain] = [it["material"]["plain"] for it in stored if it["key"] == "analytics"]

    def keyed(purpose, message):
        derivation = HKDF(SHA256(), 32, bytes.fromhex(plain["id"]), purpose)
        return hmac.digest(derivation.derive(b64decode(plain["secret"])), message, hashlib.sha256)

    digest = keyed(b"topicveil pseudonym hash", b"token\0ann@example.com")[:16]
    marker = keyed(b"topicveil pseudonym marker", digest)[:4]
    assert expected["token"] == f"tvp_{(digest + marker).hex()}"
