"""The Python package, laid out as its wheel is, around the library that Cargo has already built."""

import shutil
from pathlib import Path

from .settings import ROOT, binary


def stage_package(folder: Path) -> Path:
    """Returns `folder`, to be put on the Python path. The library is the one beside `binary()`."""
    library = binary().with_name("libtopicveil_python.so")
    if not library.exists():
        raise FileNotFoundError(f"{library} is missing: run `cargo build --workspace`")
    sources = ROOT / "python/package"
    shutil.copytree(sources, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.so"))
    native = folder / "topicveil/_native.abi3.so"
    native.unlink(missing_ok=True)
    native.symlink_to(library)
    return folder
