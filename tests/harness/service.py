"""A `topicveil serve` process, with a file of tokens."""

import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from .pki import Pki
from .process import Listener, free_port, run
from .settings import binary


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text)
    draft.replace(path)


class Service(Listener):
    """Clients connect to `url`, and trust `ca`.

    `policy` is the text of the manifests, with an AccessPolicy. `sources` are the entries of the
    sources file. `callers` maps a short name to an entry of the tokens file, less its token, which
    is then `tokens[name]`: {"ann": {"user": "ann", "groups": ["hr"]}, "job": {"serviceAccount":
    "hr/payroll"}}. Counts reach `events()` once it is stopped with `stop()`.
    """

    def __init__(
        self,
        folder: Path,
        policy: str,
        sources: Sequence[Mapping[str, Any]],
        callers: Mapping[str, Mapping[str, Any]],
        *arguments: str | Path,
        keyring: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.policy = folder / "policy.yaml"
        self.keyring = keyring or folder / "keyring"
        self.tokens: dict[str, str] = {}
        self.write_policy(policy)
        self.write_sources(sources)
        self.write_callers(callers)
        (folder / "split-secret").write_text(secrets.token_hex(32))
        pki = Pki(folder / "certificate")
        pki.issue("tls")
        self.ca = pki.ca
        self._common: list[str | Path] = [binary(), "serve", "-f", self.policy]
        if not self.keyring.exists():
            # Replicas make no keys. This makes those of the rules, if they name any.
            run(
                [binary(), "protect", "-f", self.policy, "--keyring", self.keyring, "-"],
                check=False,
            )
        self._common += ["--keyring", self.keyring] if self.keyring.exists() else []
        self._common += ["--certificate", pki.folder]
        self._common += ["--sources", folder / "sources.yaml", "--tokens", folder / "tokens.yaml"]
        self._common += ["--split-secret", folder / "split-secret", *arguments]
        self._listen(env)

    def _listen(self, env: Mapping[str, str] | None) -> None:
        self.port, self.admin_port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        ports = ["--listen", f"127.0.0.1:{self.port}", "--admin", f"127.0.0.1:{self.admin_port}"]
        super().__init__([*self._common, *ports], self.folder / f"serve-{self.port}.log", env)

    def replica(self) -> Self:
        """Another process with the same files, not yet started."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._listen(self.env)
        return other

    def write_policy(self, policy: str) -> None:
        _replace(self.policy, policy)

    def write_sources(self, sources: Sequence[Mapping[str, Any]]) -> None:
        _replace(self.folder / "sources.yaml", json.dumps({"sources": sources}, default=str))

    def write_callers(self, callers: Mapping[str, Mapping[str, Any]]) -> None:
        entries = [
            {"token": self.tokens.setdefault(name, secrets.token_hex(16)), **entry}
            for name, entry in callers.items()
        ]
        _replace(self.folder / "tokens.yaml", json.dumps({"tokens": entries}))

    def events(self) -> list[Any]:
        """The audit events in its log. `topicveil report` takes `log_path` as it is."""
        lines = self.log().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith('{"audit"') and "\n" in line]
