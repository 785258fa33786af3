"""What the test registry holds, and how Confluent's finds it: by context, subject and ID."""

import copy
import hashlib
import json
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
SUBJECT_NOT_FOUND, VERSION_NOT_FOUND, SCHEMA_NOT_FOUND, INVALID_VERSION = 40401, 40402, 40403, 42202


class RegistryError(Exception):
    """Carries Confluent's error code and message."""


def split(subject: str) -> tuple[str, str]:
    """The context with its colons, empty for the default one, and the rest."""
    if not subject.startswith(":."):
        return "", subject
    context, _, name = subject[1:].partition(":")
    return ("" if context == "." else f":{context}:"), name


class Store:
    """Every version of every subject, in order of registration. Outlives the process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.versions: list[Json] = json.loads(path.read_text()) if path.exists() else []

    def as_of(self, moment: float) -> "Store":
        """What a replica that has read only so far holds."""
        replica = copy.copy(self)
        replica.versions = [it for it in self.versions if it["registered"] <= moment]
        return replica

    def register(self, subject: str, request: Json, normalize: bool) -> Json:
        """Each context counts its own IDs. Metadata is part of what an ID means."""
        context, name = split(subject)
        subject, content = context + name, _content(request, normalize)
        earlier = self._of(subject)
        if earlier and "metadata" in earlier[-1]["content"]:
            content.setdefault("metadata", earlier[-1]["content"]["metadata"])
        if known := [it for it in earlier if it["content"] == content]:
            return known[0]
        peers = [it for it in self.versions if split(it["subject"])[0] == context]
        next_id = max((it["id"] for it in peers), default=0) + 1
        digest = hashlib.md5(json.dumps(content, sort_keys=True).encode()).digest()
        version = {
            "subject": subject,
            "version": len(earlier) + 1,
            "id": next((it["id"] for it in peers if it["content"] == content), next_id),
            "guid": str(uuid.UUID(bytes=digest)),
            "content": content,
            "sent": request["schema"],
            "registered": time.time(),
        }
        self.versions.append(version)
        self._path.write_text(json.dumps(self.versions))
        return version

    def look_up(self, subject: str, request: Json, normalize: bool) -> Json:
        content = _content(request, normalize)
        for version in self.of_subject(subject):
            if {**version["content"], "metadata": None} == {**content, "metadata": None}:
                return version
        raise RegistryError(SCHEMA_NOT_FOUND, "Schema not found")

    def of_subject(self, subject: str) -> list[Json]:
        for name in self._spellings(subject):
            if versions := self._of(name):
                return versions
        raise RegistryError(SUBJECT_NOT_FOUND, f"Subject '{subject}' not found.")

    def version(self, subject: str, version: str) -> Json:
        is_latest = version in ("latest", "-1")
        if not is_latest and not (version.isdigit() and int(version) > 0):
            raise RegistryError(INVALID_VERSION, f"'{version}' is not a valid version id.")
        if is_latest:
            return self.of_subject(subject)[-1]
        for name in self._spellings(subject):
            if len(versions := self._of(name)) >= int(version):
                return versions[int(version) - 1]
        self.of_subject(subject)
        raise RegistryError(VERSION_NOT_FOUND, f"Version {version} not found.")

    def by_id(self, schema_id: int, subject: str = "") -> Json:
        """The subject in each context in turn, and then any subject of the default context.

        A subject that names its context gets neither fallback.
        """
        context, name = split(subject)
        having = [it for it in self.versions if it["id"] == schema_id]
        spellings = self._spellings(subject) if name else []
        found = [it for spelling in spellings for it in having if it["subject"] == spelling]
        if not (context and name):
            found += [it for it in having if split(it["subject"])[0] == context]
        if not found:
            raise RegistryError(SCHEMA_NOT_FOUND, f"Schema {schema_id} not found")
        return found[0]

    def by_guid(self, guid: str) -> list[Json]:
        found = [it for it in self.versions if it["guid"] == guid]
        if not found:
            raise RegistryError(SCHEMA_NOT_FOUND, f"Schema {guid} not found")
        return sorted(found, key=lambda it: split(it["subject"])[0])

    def serialized(self, version: Json) -> str:
        """A Protobuf schema as a base64 descriptor."""
        from . import registry_protobuf

        if version["sent"] != version["content"]["schema"]:
            return str(version["sent"])
        imports = {
            name: registry_protobuf.as_text(it["sent"], normalize=True) or it["sent"]
            for name, it in self._imports(version)
        }
        return registry_protobuf.as_descriptor(version["sent"], imports)

    def _imports(self, version: Json) -> Iterator[tuple[str, Json]]:
        for reference in version["content"].get("references", []):
            context, name = split(reference["subject"])
            subject = (context or split(version["subject"])[0]) + name
            imported = self.version(subject, str(reference["version"]))
            yield reference["name"], imported
            yield from self._imports(imported)

    def _of(self, subject: str) -> list[Json]:
        return [it for it in self.versions if it["subject"] == subject]

    def _spellings(self, subject: str) -> list[str]:
        context, name = split(subject)
        contexts = [context] if context else {split(it["subject"])[0] for it in self.versions}
        return [context + name for context in sorted(contexts)]


def _content(request: Json, normalize: bool) -> Json:
    """Without the type of an Avro schema and empty references, and with Protobuf as text."""
    kept = {name: request.get(name) for name in ("schema", "schemaType", "references", "metadata")}
    if kept["schemaType"] == "PROTOBUF":
        # Loaded late, so that the server starts quickly.
        from . import registry_protobuf

        text = registry_protobuf.as_text(request["schema"], normalize)
        kept["schema"] = text or request["schema"]
    return {name: value for name, value in kept.items() if value and value != "AVRO"}
