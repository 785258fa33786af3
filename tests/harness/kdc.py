"""MIT's KDC, with two realms."""

from pathlib import Path

from .process import Process, free_port, run, unique

REALM = "LAB.TEST"
"""The brokers' realm."""
STAFF_REALM = "STAFF.TEST"
"""One whose principals it trusts."""


class Kdc(Process):
    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.config = folder / "krb5.conf"
        self._host, self._port = host, free_port()
        self.address = f"{host}:{self._port}"
        self.realms = "[realms]\n" + "".join(
            f"{realm} = {{\n kdc = {self.address}\n}}\n" for realm in (REALM, STAFF_REALM)
        )
        self.config.write_text(
            f"[libdefaults]\ndefault_realm = {REALM}\ndns_lookup_kdc = false\n{self.realms}"
        )
        databases = "".join(
            f"{realm} = {{\n database_name = {folder}/{realm}\n"
            f" key_stash_file = {folder}/{realm}.key\n}}\n"
            for realm in (REALM, STAFF_REALM)
        )
        profile = folder / "kdc.conf"
        profile.write_text(
            f"[kdcdefaults]\nkdc_listen = {self.address}\nkdc_tcp_listen = {self.address}\n"
            f"[realms]\n{databases}[logging]\nkdc = STDERR\n"
        )
        self._env = ["env", f"KRB5_CONFIG={self.config}", f"KRB5_KDC_PROFILE={profile}"]
        for realm in (REALM, STAFF_REALM):
            run([*self._env, "kdb5_util", "create", "-s", "-r", realm, "-P", "master"])
            self.admin(realm, "addprinc", "-pw", "trust", f"krbtgt/{REALM}@{STAFF_REALM}")
        command = [*self._env, "krb5kdc", "-n", "-r", REALM, "-r", STAFF_REALM]
        super().__init__(command, folder / "kdc.log")

    def start(self) -> None:
        super().start()
        self.wait_for_port(self._port, self._host)

    def admin(self, realm: str, *command: str | Path) -> None:
        run([*self._env, "kadmin.local", "-r", realm, "-p", "root", *command])

    def add(self, name: str, *options: str, realm: str = REALM) -> None:
        self.admin(realm, "addprinc", "-randkey", *options, f"{name}@{realm}")

    def export(self, name: str, *options: str, realm: str = REALM) -> Path:
        """Gives the principal new keys, which voids its earlier keytabs."""
        keytab = self.folder / f"{unique('exported')}.keytab"
        self.admin(realm, "ktadd", "-k", keytab, *options, f"{name}@{realm}")
        return keytab

    def login(self, name: str, *options: str, realm: str = REALM) -> dict[str, str | bytes]:
        """The Secret of a new principal, who must pre-authenticate unless `options` say not."""
        self.add(name, "+requires_preauth", *options, realm=realm)
        keytab = self.export(name, realm=realm).read_bytes()
        return {"mechanism": "GSSAPI", "keytab": keytab, "kdc": self.address}

    def issued(self, kind: str, client: str) -> int:
        """How many tickets this client got for requests of a kind: AS_REQ or TGS_REQ."""
        words = (kind, "ISSUE", f" {client}@")
        return sum(all(word in line for word in words) for line in self.log().splitlines())
