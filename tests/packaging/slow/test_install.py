"""Cargo builds each package alone, and installs the command from them outside the checkout."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from harness.artifacts import DEMO_PASSED, package, unpack_crate
from harness.process import run
from harness.settings import ROOT

pytestmark = pytest.mark.timeout(7200)

# A package has no profiles, and the workspace's are quicker to build.
PROFILES = ("--config", ROOT / "Cargo.toml")


@pytest.fixture
def target():
    """A new path each time, or Cargo would reuse an earlier package of the same version."""
    compiled = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "packaged"
    compiled.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "debug").symlink_to(compiled)
        yield Path(folder)


def test_the_command_installs_from_the_packages_and_runs(target, monkeypatch):
    monkeypatch.chdir(target)
    crates = {name: unpack_crate(it, target) for name, it in package(target, "--no-verify").items()}
    command = crates.pop("topicveil")
    del crates["topicveil-bench"]
    # In place of a registry that has them.
    patch = [f'--config=patch.crates-io.{name}.path="{it}"' for name, it in crates.items()]
    # This moves the lock file's entries to the patches, and keeps every version.
    asked = ("metadata", "--format-version=1", "--manifest-path", command / "Cargo.toml")
    used = json.loads(run(["cargo", *asked, *patch]).stdout)["packages"]
    ours = [Path(it["manifest_path"]) for it in used if it["name"].startswith("topicveil")]
    assert len(ours) > 10 and all(it.is_relative_to(target) for it in ours)

    places = ("--path", command, "--root", target / "installed", "--target-dir", target)
    run(["cargo", "install", "--locked", "--debug", *places, *patch, *PROFILES], timeout=7200)

    programs = target / "installed/bin"
    assert DEMO_PASSED in run([programs / "topicveil", "demo"]).stdout
    # With no settings the sidecar stops at once, but by then the loader has said what it ran.
    started = run(["env", "-i", "LD_DEBUG=files", programs / "topicveil", "sidecar"], check=False)
    assert f"transferring control: {programs / 'topicveil-sidecar'}" in started.stderr


def test_every_package_builds_alone(target):
    assert "topicveil" in package(target, *PROFILES)
    assert run([target / "debug/topicveil", "--version"]).stdout.startswith("topicveil ")
