"""One key for each person, and pseudonyms, with PostgreSQL and two operator replicas.

The tests share a key and twenty sidecars, and each has people and topics of its own.
CHAOS=full makes the race longer.
"""

import base64
import contextlib
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT, ClientPod, eventually, topicveil, unique
from harness.cluster import NODE_IP, network_of
from harness.control import AUDIENCE, Operator, resource
from harness.kms import Vault
from harness.postgres import PASSWORD
from harness.process import run
from harness.settings import STATE

from .shop import ID_PREFIX, Shop, emptied, order, people, refusals

ROUNDS = 10 if os.environ.get("CHAOS") == "full" else 1
NO_RETRY = {"retries": 0}
# What a sidecar answers for want of a key, and what clients retry.
RETRIABLE = "NOT_ENOUGH_REPLICAS"
CARD = "4111111111111111"


@pytest.fixture(scope="module")
def shop(cluster, release, tmp_path_factory):
    with Shop.open(cluster, tmp_path_factory.mktemp("shop")) as shop:
        yield shop


@pytest.fixture(scope="module")
def apps(shop):
    return shop.apps(20)


@pytest.fixture(scope="module")
def eraser(shop):
    return shop.user("topicveil-subjects-erase")


@pytest.fixture(scope="module")
def exporter(shop):
    return shop.user("topicveil-subjects-export")


def read_by_all(apps, topic):
    with ThreadPoolExecutor(len(apps)) as threads:
        first, *others = threads.map(lambda it: it.read(topic), apps)
    assert all(it == first for it in others)
    return first


def audited(shop, release, kind, user=None):
    def found():
        events = shop.cluster.kafka.events(release.audit_topic)
        wanted = kind, shop.key, user
        return [it for it in events if (it["audit"], it.get("key"), it.get("by")) == wanted]

    return eventually(found, kind, 30)


def cat_in_a_pod(shop, release, records):
    folder = STATE / unique("lake")
    folder.mkdir()
    (folder / "orders.jsonl").write_text("".join(json.dumps(it) + "\n" for it in records))
    job = (ROOT / "examples/lake/read.yaml").read_text()
    for old, new in {
        "topicveil:0.1.0": release.image,
        "name: read": f"name: {folder.name}",
        "restartPolicy: Never": "restartPolicy: Never\n      serviceAccountName: app",
        "persistentVolumeClaim: {claimName: lake}": f"hostPath: {{path: {folder}}}",
    }.items():
        job = job.replace(old, new)
    shop.cluster.apply(job, namespace=shop.namespace)
    shop.cluster.wait(shop.namespace, "Complete", f"job/{folder.name}", timeout=90)
    printed = shop.cluster.kubectl("logs", "-n", shop.namespace, f"job/{folder.name}", "-c", "cat")
    return [json.loads(it) for it in printed.splitlines()]


def followers(cluster, operator):
    """For each replica, how often a sidecar has asked it for erasures."""
    for pod in operator.pods():
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        metrics = cluster.kubectl("get", "--raw", f"{path}:15093/proxy/metrics")
        counts = re.findall(
            r'^\w+_total\{route="erasures",code="200"\} (\d+)', metrics, re.MULTILINE
        )
        yield sum(map(int, counts))


def test_no_reader_opens_an_erased_person_and_one_who_returns_starts_afresh(
    shop, apps, eraser, release, operator
):
    topic, (ann, bob), (user, as_user) = shop.topic(), people(2), eraser
    apps[0].write(topic, [ann, bob])
    apps[1].write(topic, [ann])
    stored = shop.cluster.kafka.events(topic)
    assert not any("@" in it["email"] for it in stored)
    assert read_by_all(apps, topic) == [order(ann), order(bob), order(ann)]
    before = list(followers(shop.cluster, operator))

    receipt = shop.erase(ann, *as_user)

    expected = [emptied(ann), order(bob), emptied(ann)]
    assert read_by_all(apps, topic) == expected
    after = followers(shop.cluster, operator)
    assert all(a < b for a, b in zip(before, after, strict=True)), "a replica had no reader"
    assert cat_in_a_pod(shop, release, stored) == expected
    summary = {name: receipt[name] for name in ("key", "by", "people", "unknown", "unreached")}
    assert summary == {"key": shop.key, "by": user, "people": 1, "unknown": 0, "unreached": []}
    assert receipt in [it["receipt"] for it in audited(shop, release, "subjects-erased", user)]

    # This writer had her key.
    apps[0].write(topic, [ann])
    assert read_by_all(apps, topic) == [*expected, order(ann)]


@contextlib.contextmanager
def frozen(app):
    os.kill(app.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(app.pid, signal.SIGCONT)


@contextlib.contextmanager
def cut_off(app, address):
    def nft(command):
        with network_of(app.pid):
            run(["nft", "-f", "-"], command)

    rule = f"type filter hook input priority 0; ip saddr {address} drop;"
    nft(f"table ip outage {{ chain input {{ {rule} }}; }}")
    try:
        yield
    finally:
        nft("delete table ip outage")


def test_a_receipt_names_readers_that_may_still_hold_the_key_and_none_that_has_ended(
    shop, apps, release
):
    topic, [ann], cluster = shop.topic(), people(1), shop.cluster
    asleep, alone, (deleted, restarted) = apps[0], apps[1], shop.apps(2)
    asleep.write(topic, [ann])
    assert read_by_all([asleep, alone, deleted, restarted], topic) == [order(ann)]
    service = cluster.get("service", "topicveil", "-n", release.namespace)["spec"]["clusterIP"]

    # Neither gets to say that it is leaving.
    with frozen(restarted), frozen(deleted):
        cluster.kubectl("delete", "pod", deleted.pod.name, "-n", shop.namespace)
        os.kill(restarted.pid, signal.SIGKILL)
    eventually(lambda: restarted.pod.sidecar_pid() != restarted.pid, "a new sidecar")
    with frozen(asleep), cut_off(alone, service):
        receipt = shop.erase(ann, exits=1)
        assert alone.read(topic) == [order(ann)]
    cluster.kubectl("delete", "pod", restarted.pod.name, "-n", shop.namespace)

    assert receipt["unreached"] == sorted([asleep.name, alone.name])
    eventually(lambda: read_by_all([asleep, alone], topic) == [emptied(ann)], "both to hear")
    assert shop.erase(ann)["unreached"] == []


def test_each_command_takes_its_own_role(shop, apps, eraser, exporter, release, operator):
    topic, (ann, bob), cluster = shop.topic(), people(2), shop.cluster
    apps[0].write(topic, [ann, bob, ann])
    elsewhere = cluster.get("clusterrole", "topicveil-subjects-erase")
    elsewhere["metadata"] = {"name": shop.key}
    elsewhere["rules"][0]["resourceNames"] = ["another"]
    shop.apply(elsewhere)
    (_, admin), (_, limited) = shop.user("admin", "RoleBinding"), shop.user(shop.key)
    erase = ["subjects", "erase", "--key", shop.key, "--yes", ann]

    for user in (exporter[1], limited, admin):
        assert b"topicveil-subjects-erase" in topicveil(*erase, *user, exits=2).stderr
    for user in (eraser[1], admin):
        refused = shop.export(ann, topic, *user, exits=2)
        assert b"topicveil-subjects-export" in refused.stderr and refused.stdout == b""
    body = {"nonce": "0" * 32, "key": shop.key, "command": {"replay": []}}
    token = cluster.kubectl("create", "token", "app", "-n", shop.namespace, "--audience", AUDIENCE)
    for client in (operator.client(None), operator.client(token.strip(), 1)):
        answer = client.request("POST", "/v1/subjects", body)
        assert answer.status == 403 and "who sends" in answer.text
    mistyped = topicveil("subjects", "erase", "--key", "absent", "--yes", ann, exits=2)
    assert b"no EncryptionKey absent" in mistyped.stderr
    assert apps[1].read(topic) == [order(ann), order(bob), order(ann)]

    exported = shop.export(ann, topic, *exporter[1]).stdout.splitlines()
    found = [(it["offset"], it["value"]) for it in map(json.loads, exported)]
    assert found == [(0, order(ann)), (2, order(ann))]
    event = audited(shop, release, "subject-exported", exporter[0])[-1]
    assert [event["secret"]] == [it["id"] for it in shop.erase(ann, *eraser[1])["secrets"]]


def test_with_the_database_down_or_replaced_only_new_people_wait(shop, apps):
    topic, (ann, bob, cid), database = shop.topic(), people(3), shop.database
    writer, reader, stranger = apps[:3]
    key = f"encryptionkey/{shop.key}"
    writer.write(topic, [ann])
    assert reader.read(topic) == [order(ann)]

    def only_those_with_keys_flow(newcomer):
        writer.write(topic, [ann])
        assert [it.name() for it in writer.send(topic, [order(newcomer)], NO_RETRY)] == [RETRIABLE]
        assert reader.read(topic)[-1] == order(ann)
        with pytest.raises(TimeoutError, match="read only 0 records"):
            stranger.read(topic, timeout=2)

    with ThreadPoolExecutor() as threads:
        database.server.crash()
        try:
            waiting = threads.submit(writer.write, shop.topic(), [bob])
            assert "PostgreSQL" in shop.wait_for(key, "StoreUnavailable")
            only_those_with_keys_flow(bob)
            shop.erase_fails(ann)
            assert not waiting.done()
        finally:
            database.server.start()
        waiting.result()
    shop.wait_for(key, "Stored")
    # A writer drops its keys when it regains the store, which it has once it confirms an erasure.
    eventually(lambda: shop.erase(*people(1)), "the sidecars to regain the store", 60)
    writer.write(shop.topic(), [ann])

    empty = database.server.create_database()
    try:
        database.point_at(empty)
        assert "restore" in shop.wait_for(key, "StoreUnavailable")
        only_those_with_keys_flow(cid)
        shop.erase_fails(ann)
        assert "topicveil_" not in database.server.dump(empty)
    finally:
        database.point_at(database.name)
    shop.wait_for(key, "Stored")
    writer.write(topic, [bob, cid])
    assert stranger.read(topic) == [*map(order, [ann, ann, ann, bob, cid])]


def test_migrate_encrypts_by_person_and_empties_one_who_was_erased(shop, apps):
    topic, (ann, bob), kafka = shop.topic(), people(2), shop.cluster.kafka
    kafka.produce(topic, [json.dumps(order(it)) for it in (ann, bob)])
    assert shop.erase(ann)["unknown"] == 1

    where = ["--bootstrap", kafka.bootstrap, "--registry", shop.cluster.registry.url]
    topicveil("migrate", "--topic", topic, "--in-place", "--yes", *where)

    first, second = kafka.events(topic)
    assert first == emptied(ann) and second["email"].startswith("tv")
    assert apps[0].read(topic) == [emptied(ann), order(bob)]
    shop.erase(bob)
    assert apps[0].read(topic) == [emptied(ann), emptied(bob)]


@pytest.fixture(scope="module")
def analytics(shop):
    """A topic with a stand-in, a pseudonym and a person's value, and the first two's keys."""
    topic, writers = shop.topic(), [f"{shop.namespace}/app"]
    cards, hashes = f"{shop.key}-cards", f"{shop.key}-hashes"
    stand_in = {"key": cards, "inHeader": True, "standIn": {"key": hashes, "format": "card"}}
    rules = [
        {"field": "card", "action": "encrypt", "encrypt": stand_in},
        {"field": "login", "action": "pseudonymize", "pseudonym": {"key": hashes}},
    ]
    shop.apply(
        resource("EncryptionKey", cards, writers=writers),
        resource("EncryptionKey", hashes, writers=writers, deterministic=True),
        resource("PiiRule", "analytics", topics=[topic], rules=rules),
    )
    shop.cluster.wait(shop.namespace, "Ready", "piirule/analytics", timeout=60)
    shop.cluster.wait(shop.namespace, "Propagated", "piirule/analytics", timeout=60)
    return topic, cards, hashes


def test_a_monitor_takes_only_a_look_alike_pseudonym_for_plaintext(shop, apps, analytics):
    (topic, _, _), kafka = analytics, shop.cluster.kafka
    records = [{**order(it), "card": CARD, "login": "ann"} for it in people(2)]
    assert [it.send(topic, [record]) for it, record in zip(apps, records, strict=False)] == [[], []]
    first, second = kafka.events(topic)
    assert first["login"] == second["login"] and re.fullmatch("tvp_[0-9a-f]{40}", first["login"])
    assert first["card"] == second["card"] and re.fullmatch("99[0-9]{14}", first["card"])
    kafka.produce(topic, [json.dumps({"login": it}) for it in ("tvp_" + "5" * 40, first["login"])])
    shop.apply(resource("TopicMonitor", "m", topics=[topic]))

    def findings():
        topics = shop.get("topicmonitor/m").get("status", {}).get("topics", [])
        return [it for it in topics if it["records"] == 4]

    [found] = eventually(findings, "the monitor to read it all")
    shop.cluster.kubectl("delete", "topicmonitor/m", "-n", shop.namespace)
    assert (found["plaintext"], found["unread"]) == (1, 0)
    assert found["lastPlaintext"] == [{"partition": 0, "offset": 2}]


def test_only_writers_get_keys_to_write_with_and_only_a_grant_gives_secrets(
    shop, apps, analytics, operator, api
):
    topic, [ann], (_, cards, hashes) = shop.topic(), people(1), analytics
    # A monitor runs as `default` too.
    listed, other = (operator.client(api.token(shop.namespace, it)) for it in ("app", "default"))
    someone = {"writer": "w", "subjects": base64.b64encode(bytes(12)).decode()}
    for path, body in {
        f"{cards}/writer": None,
        f"{hashes}/pseudonyms": None,
        f"{shop.key}/subjects/writers": someone,
    }.items():
        assert listed.request("POST", f"/v1/keys/{path}", body).status == 200
        refusal = other.request("POST", f"/v1/keys/{path}", body)
        assert refusal.status == 403 and f"add {shop.namespace}/default to" in refusal.text
    whole = listed.request("POST", f"/v1/keys/{hashes}/pseudonyms").json()
    markers = other.request("POST", f"/v1/keys/{hashes}/markers").json()
    assert whole["hash"] and whole["marker"] and markers == {**whole, "hash": None}
    asked = f"/v1/keys/{shop.key}/subjects/secrets", {"secrets": ""}
    assert [it.request("POST", *asked).status for it in (listed, other)] == [200, 403]

    [outsider] = shop.apps(1, "default")
    apps[0].write(topic, [ann])
    assert [it.name() for it in outsider.send(topic, [order(ann)], NO_RETRY)] == [RETRIABLE]
    [stored] = shop.cluster.kafka.events(topic)
    assert outsider.read(topic) == [stored] and stored != order(ann)


def test_a_rule_that_cannot_have_its_key_says_why(shop, analytics, namespace, operator, api):
    (_, cards, hashes), unlisted = analytics, f"{shop.key}-unlisted"
    shop.apply(resource("EncryptionKey", unlisted, deterministic=True))

    def encrypt(**settings):
        return {"field": "x", "action": "encrypt", "encrypt": settings}

    def pseudonymize(key):
        return {"field": "x", "action": "pseudonymize", "pseudonym": {"key": key}}

    cases = [
        (encrypt(key=cards), "KeyNotAllowed", "`writers`"),
        (encrypt(key=shop.key, subject="id"), "KeyNotAllowed", "`writers`"),
        (pseudonymize(hashes), "KeyNotAllowed", "`writers`"),
        (pseudonymize(unlisted), "KeyUnsuitable", "has no `writers`"),
        (pseudonymize(cards), "KeyUnsuitable", "`deterministic: true`"),
        (encrypt(key=shop.key), "KeyUnsuitable", "without a `subject`"),
        (encrypt(key="default", subject="id"), "KeyUnsuitable", "has no `subjects`"),
    ]
    rules = (resource("PiiRule", f"r{n}", rules=[it[0]]) for n, it in enumerate(cases))
    shop.cluster.apply(*rules, namespace=namespace)
    for number, (_, reason, cure) in enumerate(cases):
        assert cure in shop.wait_for(f"piirule/r{number}", reason, namespace)

    client = operator.client(api.token(namespace))
    for path, cure in {
        f"{unlisted}/pseudonyms": "has no `writers`",
        f"{cards}/pseudonyms": "`deterministic: true`",
        f"{shop.key}/writer": "without a `subject`",
    }.items():
        refusal = client.request("POST", f"/v1/keys/{path}")
        assert refusal.status == 503 and cure in refusal.text


def test_writers_wait_while_a_reader_is_too_old_for_their_envelopes(shop, apps, operator):
    topic, elsewhere, (ann, bob), cluster = shop.topic(), shop.topic(), people(2), shop.cluster
    grants = [{"serviceAccounts": [f"{shop.namespace}/old"], "keys": [shop.key]}]
    shop.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "old"}},
        resource("AccessPolicy", f"{shop.key}-old", topics=[topic], grants=grants),
    )
    # The pod is never scheduled. A client that declares no features speaks for its sidecar.
    spec = {"serviceAccountName": "old", "nodeSelector": {"no": "node"}}
    ClientPod(cluster, shop.namespace, "old").create(spec=spec, wait=False)
    bound = ["--bound-object-kind=Pod", "--bound-object-name=old", f"--audience={AUDIENCE}"]
    token = cluster.kubectl("create", "token", "old", "-n", shop.namespace, *bound).strip()

    def warnings():
        done = topicveil("status", "-n", shop.namespace, "-o", "json")
        [old] = [it for it in json.loads(done.stdout)["workloads"] if it["name"] == "old"]
        return [it["reason"] for it in old["warnings"]]

    with ThreadPoolExecutor() as threads, contextlib.closing(operator.client(token)) as old:
        held = [it for it in old.next_policy()["ruleSets"] if it["name"] == "topicveil:envelope-v2"]
        assert [it["spec"]["topics"] for it in held] == [[topic]]
        assert topic in shop.wait_for("piirule/orders", "ReadersTooOld")
        eventually(lambda: "SidecarTooOld" in warnings(), "the warning")
        # The status may come a moment before the writer's policy.
        [error] = eventually(lambda: apps[0].send(topic, [order(ann)], NO_RETRY), "the hold", 10)
        assert error.name() == RETRIABLE
        waiting = threads.submit(apps[0].write, topic, [bob])
        apps[0].write(elsewhere, [bob])
        assert order(bob) not in apps[1].read(topic) and not waiting.done()
    waiting.result()
    cluster.wait(shop.namespace, "Ready", "piirule/orders", timeout=60)
    assert apps[1].read(topic)[-1] == order(bob)


def test_no_id_is_in_the_store_a_log_an_event_or_a_receipt(shop, apps, release):
    topic, (ann, bob), cluster = shop.topic(), people(2), shop.cluster
    apps[0].write(topic, [ann, bob])
    several = {**order(ann), "customer": [{"id": ann}, {"id": bob}]}
    assert [it.name() for it in apps[0].send(topic, [several])] == ["INVALID_RECORD"]
    shop.export(ann, topic)
    receipt = shop.erase(ann)
    [secret] = receipt["secrets"]

    def events(name, sign):
        text = json.dumps(cluster.kafka.events(name))
        return sign in text and text

    logs = cluster.log_files(shop.namespace) + cluster.log_files(release.namespace)
    # The job of `cat` is to print records.
    logs = [it for it in logs if it.parent.name != "cat"]
    assert len(logs) > len(apps)
    resources = "events,certificatesigningrequests,encryptionkeys,piirules,configmaps"
    places = {
        "the receipt": json.dumps(receipt),
        "the dump": shop.database.dump(),
        "PostgreSQL's log": shop.database.server.process.log(),
        "the audit": eventually(lambda: events(release.audit_topic, secret["id"])),
        "the violations": eventually(lambda: events(release.violations_topic, topic)),
        "the resources": cluster.kubectl("get", resources, "-A", "-o", "json"),
        **{path: path.read_text() for path in logs},
    }
    assert secret["index"] in places["the dump"], "the search is blind"
    for place, text in places.items():
        assert not [it for it in (ID_PREFIX, ID_PREFIX.encode().hex(), PASSWORD) if it in text], (
            place
        )


def test_twenty_writers_agree_on_each_secret_while_replicas_and_the_database_die(
    shop, apps, release
):
    topic, cluster, database = shop.topic(), shop.cluster, shop.database
    operator, producers = Operator(cluster), [it.producer() for it in apps]
    met, reports, before = [], [], database.secrets()

    def meet_new_people():
        wave = people(25)
        for producer in producers:
            for person in wave:
                value = json.dumps(order(person))
                producer.produce(topic, value, on_delivery=lambda _, it: reports.append(it))
        assert [it.flush(240) for it in producers] == [0] * len(producers)
        met.extend(wave)

    def kill_the_leader():
        name = operator.leader()
        [pod] = [it for it in operator.pods() if it["metadata"]["name"] == name]
        os.kill(ClientPod._pid(pod["status"]["containerStatuses"][0]), signal.SIGKILL)
        cluster.kubectl("delete", "pod", name, "-n", release.namespace)
        operator.pods()

    def crash_the_database():
        database.server.crash()
        database.server.start()

    meet_new_people()
    with ThreadPoolExecutor(1) as threads:
        for fault in [crash_the_database, kill_the_leader, crash_the_database] * ROUNDS:
            striking = threads.submit(fault)
            while not striking.done():
                meet_new_people()
            striking.result()
            meet_new_people()

    assert refusals(reports) == [] and len(reports) == len(met) * len(apps)
    acknowledged = [json.loads(it.value()) for it in sorted(reports, key=lambda it: it.offset())]
    # It has no key to read these with, so each comes from the database as the crashes left it.
    assert apps[0].read(topic) == acknowledged
    assert database.secrets() - before == len(met)
    assert not any("@" in it["email"] for it in cluster.kafka.events(topic))
    shop.wait_for(f"encryptionkey/{shop.key}", "Stored")


def test_rotation_a_kms_and_destruction_keep_the_living_readable_and_the_erased_erased(
    cluster, release, tmp_path
):
    with Vault.running(tmp_path, NODE_IP) as vault, Shop.open(cluster, tmp_path) as shop:
        topic, (ann, bob, cid), [app] = shop.topic(), people(3), shop.apps(1)
        app.write(topic, [ann, bob])
        shop.erase(ann)
        first = shop.status()["currentGeneration"]
        destroy = ["keys", "destroy", shop.key, first, "--yes"]

        # So that nothing can be rewrapped yet.
        shop.database.server.crash()
        topicveil("keys", "rotate", shop.key)
        assert b"status.subjects.released" in topicveil(*destroy, exits=2).stderr
        shop.database.server.start()
        eventually(lambda: shop.status()["subjects"]["released"] == [first], "the rewrapping")
        topicveil(*destroy)
        assert shop.status()["destroyed"] == [first]

        secret, token = shop.database.secret, json.dumps({"stringData": {"token": vault.token}})
        cluster.kubectl("patch", "secret", secret, "-n", release.namespace, "-p", token)
        kms = {"address": vault.url, "transitKey": "kafka", "credentialsSecret": secret}
        shop.declare(vault=kms)
        audited(shop, release, "key-rewrapped")
        app.write(topic, [bob, cid])

        [newcomer] = shop.apps(1)
        expected = [emptied(ann), order(bob), order(bob), order(cid)]
        assert read_by_all([app, newcomer], topic) == expected
        exported = shop.export(bob, topic).stdout.splitlines()
        assert [json.loads(it)["value"] for it in exported] == [order(bob)] * 2
        shop.erase(bob)
        assert read_by_all([app, newcomer], topic) == [*map(emptied, [ann, bob, bob]), order(cid)]
