"""Threads, signals, forks and pickles."""

import multiprocessing
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import topicveil
from topicveil import ConfigError

from .samples import opened, people

PEOPLE = "rules: [{field: ssn, action: encrypt, encrypt: {key: people, subject: id}}]"


def test_ctrl_c_ends_a_call_that_waits_and_other_threads_run_meanwhile():
    # The engine reads this keyring until the pipe is closed, which is never.
    os.mkfifo("keys.json")
    script = """
import threading, pyarrow, topicveil
def tell():
    global pipe
    pipe = open("keys.json", "w")
    print("waiting", flush=True)
threading.Thread(target=tell).start()
try:
    topicveil.open("rules.yaml", "keys.json").protect(pyarrow.table({"ssn": ["1"]}))
except KeyboardInterrupt:
    print("interrupted")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"waiting\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == b"interrupted\n"
        finally:
            child.kill()
    assert child.returncode == 0


def test_threads_share_an_engine(engine):
    with ThreadPoolExecutor(4) as threads:
        parts = list(threads.map(engine.protect, [people(it) for it in range(1, 9)]))
    assert [engine.reveal(it) for it in parts] == [people(it) for it in range(1, 9)]


def test_a_forked_child_uses_the_parents_engine_and_the_same_peoples_keys():
    engine, context = opened(PEOPLE), multiprocessing.get_context("fork")
    first, results = engine.protect(people()), context.Queue()
    work = lambda: results.put((engine.reveal(first), engine.protect(people(9))))  # noqa: E731
    children = [context.Process(target=work) for _ in range(2)]
    for child in children:
        child.start()
    for child in children:
        clear, safe = results.get(timeout=60)
        assert clear == people() and engine.reveal(safe) == people(9)
        child.join()


def test_a_pickle_holds_no_key_and_its_copy_uses_the_same_generation(engine):
    pickled = pickle.dumps(engine)
    keys = Path("keys.json").read_bytes()
    assert not any(it in pickled for it in keys.split(b'"') if len(it.strip()) > 30)
    assert engine.reveal(pickle.loads(pickled).protect(people())) == people()
    assert Path("keys.json").read_bytes() == keys


def test_a_copy_refuses_other_files_and_makes_no_key(engine):
    pickled = pickle.dumps(engine)
    shutil.move("keys.json", "original.json")
    with pytest.raises(ConfigError, match="same keyring"):
        pickle.loads(pickled).protect(people())
    assert not Path("keys.json").exists()
    engine.prepare()
    with pytest.raises(ConfigError, match="same keyring"):
        pickle.loads(pickled).protect(people())

    shutil.move("original.json", "keys.json")
    further = opened("rules: [{field: ssn, action: encrypt, encrypt: {key: new}}]")
    with pytest.raises(ConfigError, match='no key "new"'):
        pickle.loads(pickle.dumps(further)).protect(people())
    Path("rules.yaml").write_text("rules: [{field: ssn, action: report}]")
    with pytest.raises(ConfigError, match="not the policy"):
        pickle.loads(pickled).protect(people())


def test_a_copy_on_another_machine_makes_no_secret_in_its_own_file(monkeypatch):
    engine = opened(PEOPLE)
    safe, copy = engine.protect(people()), pickle.loads(pickle.dumps(engine))
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    with pytest.raises(ConfigError, match="PostgreSQL"):
        copy.protect(people())
    assert copy.reveal(safe) == people()


def test_an_error_can_cross_processes():
    error = topicveil.AccessError("no")
    error.code = "forbidden"
    assert pickle.loads(pickle.dumps(error)).code == "forbidden"
