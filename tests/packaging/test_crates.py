"""What `cargo package` puts in each crate. slow/test_install.py compiles them."""

import re
import tomllib

import pytest

from harness.artifacts import package, unpack_crate
from harness.settings import ROOT

INCLUDED = re.compile(r'(?:\binclude(?:_str|_bytes)?!\(|#\[path =)\s*"([^"]+)"')
REGISTRY_LIMIT = 10 * 2**20


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    return package(tmp_path_factory.mktemp("target"), "--no-verify", "--offline")


@pytest.fixture(scope="module")
def crates(archives, tmp_path_factory):
    return [unpack_crate(it, tmp_path_factory.mktemp("crate")) for it in archives.values()]


def test_every_member_is_packaged_small_enough_for_a_registry(archives):
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    assert len(archives) == len(members)
    assert [name for name, it in archives.items() if it.stat().st_size > REGISTRY_LIMIT] == []


def test_every_package_holds_the_licence(crates):
    assert {(it / "LICENSE").read_text() for it in crates} == {(ROOT / "LICENSE").read_text()}


def test_every_included_file_is_in_its_package(crates):
    included = [
        (crate, (source.parent / name).resolve())
        for crate in crates
        for source in crate.rglob("*.rs")
        for name in INCLUDED.findall(source.read_text())
    ]
    assert {"rules.yaml", "lexicon.bin", "NOTICE"} <= {path.name for _, path in included}
    assert [it for crate, it in included if not (it.is_relative_to(crate) and it.is_file())] == []
