import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, which holds these two rule files."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mask.yaml").write_text("rules: [{field: ssn, action: mask, mask: {string: x}}]")
    (tmp_path / "encrypt.yaml").write_text("rules: [{field: '**.ssn', action: encrypt}]")
    return tmp_path
