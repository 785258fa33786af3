"""`make image` for arm64, or on arm64 for amd64, and its own files run under QEMU."""

import json
import shutil
import tarfile

import pytest

from harness.artifacts import DEMO_PASSED, crates_named_in, found_in, listed_in, unpack_image
from harness.process import run
from harness.settings import CACHE, ROOT

pytestmark = pytest.mark.timeout(7200)

# The last is the machine's number in an ELF header.
ARCH, CPU, MACHINE = {"amd64": ("arm64", "aarch64", 183), "arm64": ("amd64", "x86_64", 62)}[
    run(["dpkg", "--print-architecture"]).stdout.strip()
]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "topicveil.tar"
    settings = (f"ARCH={ARCH}", "PROFILE=dev", f"ARCHIVE={path}")
    run(["make", "-C", ROOT, "image", *settings], timeout=7200)
    return path


@pytest.fixture(scope="module")
def root(archive):
    return unpack_image(archive, archive.with_name("root"))


@pytest.fixture(scope="module")
def binaries(root):
    files = (it for it in root.rglob("*") if it.is_file() and it.name != "qemu")
    return [it for it in files if it.read_bytes().startswith(b"\x7fELF")]


@pytest.fixture(scope="module")
def emulate(root):
    shutil.copy(CACHE / f"cross-{ARCH}/bin/qemu-{CPU}-static", root / "qemu")
    inside = ("env", "-u", "TMPDIR", "chroot", "--userspec=65532:65532", root, "/qemu")
    return lambda *command: run([*inside, *command]).stdout


def test_the_image_and_all_its_code_are_of_that_architecture(archive, binaries):
    with tarfile.open(archive) as image:
        assert json.load(image.extractfile("config.json"))["architecture"] == ARCH
    assert {it.read_bytes()[18] for it in binaries} == {MACHINE}


def test_the_demo_passes(emulate):
    assert DEMO_PASSED in emulate("/usr/local/bin/topicveil", "demo")


def test_the_other_programs_start(emulate):
    assert emulate("/usr/local/bin/topicveil-sidecar", "--version").startswith("topicveil-sidecar")
    assert "Usage: topicveil capture" in emulate("/usr/local/bin/topicveil", "capture", "--help")


def test_the_loader_finds_all_that_each_program_and_library_needs(root, binaries, emulate):
    (loader,) = (it for it in binaries if it.name.startswith("ld-linux"))
    for file in set(binaries) - {loader}:
        loaded = emulate(f"/{loader.relative_to(root)}", "--list", f"/{file.relative_to(root)}")
        assert "ld-linux" in loaded or "statically linked" in loaded


def test_the_sbom_is_of_that_image(archive, root):
    listed = listed_in(archive.with_suffix(".cdx.json"))
    named = crates_named_in(root / "usr/local/bin/topicveil")
    assert len(named) > 100 and named - listed == set()
    debian = {url for url in listed if url.startswith("pkg:deb/")}
    assert debian == found_in(archive)
    assert any("/libc6@" in url for url in debian)
    assert all(f"arch={ARCH}" in url or "arch=all" in url for url in debian)
