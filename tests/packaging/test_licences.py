"""`make lint`'s check of licences, on a crate with one dependency."""

import pytest

from harness.process import run
from harness.settings import ROOT


def check(folder, licence):
    for path, rest in [
        (
            folder,
            'name = "ours"\nlicense = "Apache-2.0"\n[dependencies]\ntheirs.path = "../theirs"',
        ),
        (folder.with_name("theirs"), f'name = "theirs"\n{licence}'),
    ]:
        (path / "src").mkdir(parents=True)
        (path / "src/lib.rs").touch()
        (path / "Cargo.toml").write_text(f'[package]\nedition = "2024"\n{rest}')
    manifest = folder / "Cargo.toml"
    run(["cargo", "generate-lockfile", "--offline", "--manifest-path", manifest])
    offline = "CARGO_NET_OFFLINE=true"
    return run(["make", "-C", ROOT, "lint-licences", f"MANIFEST={manifest}", offline], check=False)


def test_a_choice_with_an_allowed_licence_passes(tmp_path):
    done = check(tmp_path / "ours", 'license = "MIT OR GPL-3.0-only"')
    assert done.returncode == 0 and "licenses ok" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("licence", "error"),
    [
        ('license = "GPL-3.0-only"', "rejected"),
        ('license = "MIT AND BUSL-1.1"', "rejected"),
        ("", "unlicensed"),
    ],
)
def test_any_other_licence_fails(tmp_path, licence, error):
    done = check(tmp_path / "ours", licence)
    assert done.returncode != 0
    assert f"error[{error}]" in done.stderr and "theirs" in done.stderr
