"""What is shipped, opened: the image's files, its SBOM as Syft reads it, and Cargo's packages."""

import re
import tarfile
from pathlib import Path
from urllib.parse import quote

from harness.process import run
from harness.settings import CACHE, ROOT

DEMO_PASSED = "Every step held."


def unpack_image(archive: Path, folder: Path) -> Path:
    with tarfile.open(archive) as image, tarfile.open(fileobj=image.extractfile("layer.tar")) as it:
        it.extractall(folder)
    return folder


def _syft(*arguments: str | Path) -> set[str]:
    command = ("env", "SYFT_CHECK_FOR_APP_UPDATE=false", CACHE / "syft/bin/syft", *arguments)
    return set(run([*command, "--output=purls"]).stdout.split())


def listed_in(sbom: Path) -> set[str]:
    """The URLs of the packages that Syft reads from an SBOM."""
    return _syft("convert", sbom)


def found_in(image: Path) -> set[str]:
    """Those that Syft finds by itself. Without `--from` it may try daemons and registries."""
    return _syft("scan", "--from=docker-archive", image)


def crates_named_in(program: Path) -> set[str]:
    """The URLs of the crates whose source paths the compiler left in a program, for its panics."""
    path = rb"/registry/src/[^/]+/([\w-]+?)-(\d+\.\d+\.[\w.+-]+)/"
    found = set(re.findall(path, program.read_bytes()))
    return {f"pkg:cargo/{quote(name)}@{quote(version)}" for name, version in found}


def package(target: Path, *flags: str | Path) -> dict[str, Path]:
    """Runs `cargo package` on the workspace. Gives each crate's archive, by name."""
    command = ("cargo", "package", "--workspace", "--locked", "--allow-dirty", *flags)
    run([*command, "--manifest-path", ROOT / "Cargo.toml", "--target-dir", target], timeout=7200)
    return {it.name.rpartition("-")[0]: it for it in target.glob("package/*.crate")}


def unpack_crate(archive: Path, folder: Path) -> Path:
    with tarfile.open(archive) as opened:
        opened.extractall(folder)
    return folder / archive.stem
