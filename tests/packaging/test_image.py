"""The image of the binaries under test, and its bill of materials as Syft reads it."""

import json
import re
import sys

import pytest

from harness.artifacts import crates_named_in, found_in, listed_in, unpack_image
from harness.process import run
from harness.settings import ROOT, binary


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "topicveil.tar"
    run([ROOT / "lab/image", binary(), "topicveil:test", path])
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def root(archive):
    return unpack_image(archive, archive.with_name("root"))


@pytest.fixture(scope="module")
def sbom(archive):
    path = archive.with_suffix(".cdx.json")
    path.write_text(run([sys.executable, ROOT / "lab/sbom.py", archive]).stdout)
    return path


@pytest.fixture(scope="module")
def listed(sbom):
    return listed_in(sbom)


def names(urls, kind):
    return {url.partition("@")[0].rpartition("/")[2] for url in urls if url.startswith(kind)}


@pytest.mark.parametrize("program", ["topicveil", "topicveil-sidecar"])
def test_the_sbom_lists_every_crate_that_left_its_name_in_a_binary(root, listed, program):
    named = crates_named_in(root / "usr/local/bin" / program)
    assert len(named) > 100
    assert named - listed == set()


def test_the_sbom_lists_our_crates_but_none_that_only_builds_or_tests(listed):
    crates = names(listed, "pkg:cargo/")
    assert {"topicveil", "topicveil-engine", "topicveil-sidecar"} <= crates
    assert not crates & {"cc", "serde_derive", "topicveil-bench", "windows-sys"}


def test_the_sbom_lists_the_c_libraries_with_their_own_versions(listed):
    built_in = dict(url.split("/")[1].split("@") for url in listed if "pkg:generic/" in url)
    assert {"aws-lc", "librdkafka", "sqlite", "zstd", "lz4", "rust-std"} <= built_in.keys()
    assert all(re.fullmatch(r"\d+\.\d+\.\d+(-dev)?", it) for it in built_in.values()), built_in
    # These crates name their library's release after their own.
    for crate, library in [("rdkafka-sys", "librdkafka"), ("zstd-sys", "zstd")]:
        assert any(f"/{crate}@" in url and url.endswith(built_in[library]) for url in listed)


def test_syft_finds_in_the_image_the_debian_packages_that_the_sbom_lists(archive, listed):
    debian = {url for url in listed if url.startswith("pkg:deb/")}
    assert {"libc6", "libssl3", "nftables", "ca-certificates"} <= names(debian, "pkg:deb/")
    assert found_in(archive) == debian


def test_every_library_in_the_image_is_of_a_listed_package_with_its_licence(root, listed):
    paths = [it.relative_to(root).as_posix().removeprefix("usr/") for it in root.rglob("*.so*")]
    # dpkg knows each by one of the two names, and complains of the other.
    both = [prefix + path for path in paths for prefix in ("/", "/usr/")]
    found = run(["dpkg-query", "--search", *both], check=False).stdout
    assert all(f"/{path}\n" in found for path in paths)
    owners = set(re.findall(r"^([^\s:]+):", found, re.MULTILINE))
    assert len(owners) > 10 and owners <= names(listed, "pkg:deb/")
    assert all((root / "usr/share/doc" / it / "copyright").stat().st_size for it in owners)


def test_every_component_is_reached_from_the_image(sbom):
    bill = json.loads(sbom.read_text())
    used = {ref for it in bill["dependencies"] for ref in it["dependsOn"]}
    assert sorted(used) == sorted(it["bom-ref"] for it in bill["components"])
