"""Prints the CycloneDX bill of materials of an image made by lab/image: sbom.py ARCHIVE

Debian's packages are read from the image. The crates are those that this checkout links into the
command, so run it where the image was built.
"""

import email
import json
import re
import subprocess
import sys
import tarfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote

ROOT = Path(__file__).resolve().parent.parent
TARGETS = {"amd64": "x86_64-unknown-linux-gnu", "arm64": "aarch64-unknown-linux-gnu"}
Json = dict[str, Any]
Crate = tuple[str, str]
# Each component, with the references of those it uses.
Parts = Iterator[tuple[Json, list[str]]]


class Library(NamedTuple):
    """C source inside a crate. `macros` matches the names of the parts of its version."""

    name: str
    licence: str
    header: str
    macros: str
    cpe: str | None = None


BUNDLED = {
    "aws-lc-sys": [
        Library(
            "aws-lc",
            "ISC AND (Apache-2.0 OR ISC) AND Apache-2.0 AND MIT AND BSD-3-Clause",
            "aws-lc/include/openssl/base.h",
            "AWSLC_VERSION_NUMBER_STRING",
        )
    ],
    "libsqlite3-sys": [
        Library("sqlite", "blessing", "sqlite3/sqlite3.h", "SQLITE_VERSION", "sqlite:sqlite")
    ],
    "rdkafka-sys": [
        Library("librdkafka", "BSD-2-Clause", "librdkafka/src/rdkafka.h", "RD_KAFKA_VERSION"),
        Library(
            "cjson", "MIT", "librdkafka/src/cJSON.h", "CJSON_VERSION_[A-Z]{5}", "davegamble:cjson"
        ),
        Library(
            "lz4",
            "BSD-2-Clause",
            "librdkafka/src/lz4.h",
            "LZ4_VERSION_(?:MAJOR|MINOR|RELEASE)",
            "lz4_project:lz4",
        ),
        Library(
            "nanopb",
            "Zlib",
            "librdkafka/src/nanopb/pb.h",
            "NANOPB_VERSION",
            "nanopb_project:nanopb",
        ),
        Library(
            "xxhash",
            "BSD-2-Clause",
            "librdkafka/src/rdxxhash.h",
            "XXH_VERSION_(?:MAJOR|MINOR|RELEASE)",
        ),
    ],
    "zstd-sys": [
        Library(
            "zstd",
            "BSD-3-Clause",
            "zstd/lib/zstd.h",
            "ZSTD_VERSION_(?:MAJOR|MINOR|RELEASE)",
            "facebook:zstandard",
        )
    ],
    # These link Debian's library.
    "libz-sys": [],
    "openssl-sys": [],
    # These compile only code of their own.
    "psm": [],
    "stacker": [],
}


def output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def component(kind: str, name: str, version: str, licence: str | None, query: str = "") -> Json:
    purl = f"pkg:{kind}/{quote(name)}@{quote(version)}{query}"
    made: Json = {"type": "library", "bom-ref": purl, "name": name, "version": version}
    return made | {"purl": purl} | ({"licenses": [{"expression": licence}]} if licence else {})


def linked(target: str) -> dict[Crate, set[Crate]]:
    """The command's crates and what each uses, with the features that `make image` builds."""
    tree = ("tree", "--locked", "--workspace", "--edges=normal,no-proc-macro", "--prefix=depth")
    lines = output("cargo", *tree, "--color=never", "--target", target)
    uses: dict[Crate, set[Crate]] = {}
    path: list[Crate] = []
    for depth, name, version in re.findall(r"^(\d+)(\S+) v(\S+)", lines, re.MULTILINE):
        path[int(depth) :] = [(name, version)]
        uses.setdefault(path[-1], set())
        if len(path) > 1:
            uses[path[-2]].add(path[-1])
    reached = [crate for crate in uses if crate[0] == "topicveil"]
    for crate in reached:
        reached += sorted(uses[crate].difference(reached))
    return {crate: uses[crate] for crate in reached}


def c_library(library: Library, folder: Path) -> Json:
    source = (folder / library.header).read_text()
    values = re.findall(rf'^#\s*define {library.macros}\s+"?\D*([^\s"]+)', source, re.MULTILINE)
    if not values:
        sys.exit(f"{folder / library.header} no longer defines {library.macros}")
    version = ".".join(values)
    if version.startswith("0x"):
        version = ".".join(map(str, bytes.fromhex(version[2:8])))
    made = component("generic", library.name, version, library.licence)
    return made | ({"cpe": f"cpe:2.3:a:{library.cpe}:{version}{':*' * 7}"} if library.cpe else {})


def built_in(package: Json) -> list[Json]:
    name = package["name"]
    tools = {it["name"] for it in package["dependencies"] if it["kind"] == "build"}
    if name not in BUNDLED and tools & {"cc", "cmake"}:
        sys.exit(f"{name} can compile C: say what it holds in BUNDLED, in lab/sbom.py")
    return [c_library(it, Path(package["manifest_path"]).parent) for it in BUNDLED.get(name, [])]


def crates(target: str) -> Parts:
    """The command first, then the other crates, the C libraries in them, and Rust's own library."""
    asked = ("metadata", "--locked", "--format-version=1", "--filter-platform", target)
    packages = {
        (p["name"], p["version"]): p for p in json.loads(output("cargo", *asked))["packages"]
    }
    lock = tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]
    checksums = {(it["name"], it["version"]): it.get("checksum") for it in lock}
    for crate, uses in linked(target).items():
        # A slash is Cargo's old way to write OR.
        made = component("cargo", *crate, re.sub(" ?/ ?", " OR ", packages[crate]["license"] or ""))
        if checksums[crate]:
            made["hashes"] = [{"alg": "SHA-256", "content": checksums[crate]}]
        libraries = built_in(packages[crate])
        if crate[0] == "topicveil":
            rust = output("rustc", "--version").split()[1]
            libraries.append(component("generic", "rust-std", rust, "MIT OR Apache-2.0"))
        used = [component("cargo", *it, None) for it in sorted(uses)] + libraries
        yield made, [it["bom-ref"] for it in used]
        yield from ((library, []) for library in libraries)


def debian(layer: tarfile.TarFile) -> Parts:
    text = read(layer, "./etc/os-release").read().decode()
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', text, re.MULTILINE))
    system, version = release["ID"], release["VERSION_ID"]
    yield {"type": "operating-system", "bom-ref": system, "name": system, "version": version}, []
    for path in layer.getnames():
        if path.startswith("./var/lib/dpkg/status.d/"):
            record = email.message_from_binary_file(read(layer, path))
            query = f"?arch={record['Architecture']}&distro={system}-{version}"
            # Debian files its advisories under the source package.
            if source := record["Source"]:
                query += "&upstream=" + quote(source.replace(" (", "@").rstrip(")"))
            yield component(f"deb/{system}", record["Package"], record["Version"], None, query), []


def read(archive: tarfile.TarFile, path: str) -> IO[bytes]:
    return archive.extractfile(path) or sys.exit(f"{path} is not a file")


def bill(image: tarfile.TarFile) -> Json:
    config = json.load(read(image, "config.json"))
    with tarfile.open(fileobj=read(image, "layer.tar")) as layer:
        system = list(debian(layer))
    rust = list(crates(TARGETS[config["architecture"]]))
    name = json.load(read(image, "manifest.json"))[0]["RepoTags"][0]
    subject = {
        "type": "container",
        "bom-ref": "image",
        "name": name,
        "version": config["rootfs"]["diff_ids"][0],
    }
    top = [it["bom-ref"] for it, _ in rust[:1] + system]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": subject},
        "components": [it for it, _ in rust + system],
        "dependencies": [
            {"ref": it["bom-ref"], "dependsOn": uses} for it, uses in [(subject, top), *rust]
        ],
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tarfile.open(sys.argv[1]) as opened:
        print(json.dumps(bill(opened), indent=1))
