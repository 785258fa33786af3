from collections.abc import Iterable, Sequence
from typing import Any, final

import pyarrow as pa

__all__ = ["Job", "Settings", "__version__"]
__version__: str

@final
class Settings:
    def __new__(
        cls,
        *,
        policy: Sequence[str],
        keyring: str | None,
        topic: str | None,
        workload: str | None,
        purpose: str | None,
        labels: dict[str, str],
        namespace_labels: dict[str, str],
        makes_keys: bool,
    ) -> Settings: ...
    def warnings(self) -> list[str]: ...
    def policy_checksum(self) -> int: ...
    def generations(self) -> list[str]: ...
    def has_local_subjects(self) -> bool: ...

@final
class Job:
    def __new__(
        cls,
        settings: Settings,
        protects: bool,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        types: pa.Schema | None,
    ) -> Job: ...
    def take(self) -> Any: ...
    def close(self) -> None: ...
    def counts(self) -> dict[str, int]: ...
    def unmatched_rules(self) -> list[str]: ...
    def findings(self) -> list[str]: ...
