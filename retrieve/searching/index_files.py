"""Where embeddings are kept, and for how long. The rules are described in docs/search.md.

They only save time: any file may be missing, damaged or unwritable at any moment.
"""

import hashlib
import json
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from extract.networks.memo import user_cache_folder
from milhead.output_paths import partial_beside

logger = logging.getLogger(__name__)

_ANY_DIGEST = "[0-9a-f]" * 16
_DAY_SECONDS = 24 * 3600
UNUSED_DAYS = 30
ORPHANED_DAYS = 1
"""Not at once, since the cache may be on another node, or on a disk that is unplugged."""
_TYPES = {
    "places": "u8",
    "keys": "u8",
    "offsets": "i8",
    "spans_seconds": "f8",
    "vectors": "f2",
    "owners": "u1",
}


@dataclass(frozen=True)
class IndexFile:
    """Arrays under a checksum, named OWNERS-METHOD.npz by a digest of each."""

    path: Path
    owners: tuple[str, ...] = ()
    """The paths without which it has no use."""

    @classmethod
    def of_vectors(cls, cache: Path, retriever: Path, method: object) -> Self:
        """`method` is JSON data: all that decides an item's vectors, but for the item."""
        owners = str(cache.resolve()), str(retriever.resolve())
        name = f"{_digest(owners)}-{_digest(method)}.npz"
        return cls(user_cache_folder() / "search" / name, owners)

    @classmethod
    def of_keys(cls, cache: Path) -> Self:
        return cls.of_vectors(cache, cache, "keys")

    def relatives(self) -> list["IndexFile"]:
        """The others of its method, such as its own from before a folder was moved."""
        paths = self._listed(f"*-{self.path.name.partition('-')[2]}")
        return [IndexFile(path) for path in paths if path != self.path]

    def read(self, *names: str) -> list[np.ndarray] | None:
        """None if it is missing or damaged. An owner's reading counts as use."""
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = [stored[name] for name in names]
        except Exception:  # Damage shows as any of a dozen errors, from zipfile and NumPy.
            return None
        if [array.dtype for array in arrays] != [_TYPES[name] for name in names]:
            return None
        if self.owners:
            with suppress(OSError):
                os.utime(self.path)
        return arrays

    def write(self, **arrays: Any) -> None:
        """Whole or not at all, in place of any earlier one of its owners."""
        owners = np.frombuffer(json.dumps(self.owners).encode(), np.uint8)
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._remove_dead()
            with partial_beside(self.path) as partial:
                with partial.open("wb") as file:
                    np.savez(file, owners=owners, **arrays)
                partial.replace(self.path)
        except OSError as error:
            logger.warning(
                "The search index cannot be kept in %s (%s), so it will be made again next time. "
                "Make room, or set XDG_CACHE_HOME to a folder that can be written",
                self.path.parent,
                error.strerror,
            )

    def _remove_dead(self) -> None:
        own_prefix = self.path.name.partition("-")[0]
        for path in self._listed(f"{_ANY_DIGEST}-{_ANY_DIGEST}.npz") + self._listed(".*.partial"):
            with suppress(OSError):
                unused_days = (time.time() - path.stat().st_mtime) / _DAY_SECONDS
                if path != self.path and (
                    path.name.startswith(own_prefix)
                    or unused_days > UNUSED_DAYS
                    or (unused_days > ORPHANED_DAYS and not IndexFile(path)._has_owners())
                ):
                    path.unlink()

    def _has_owners(self) -> bool:
        stored = self.read("owners") if self.path.suffix == ".npz" else None
        return stored is not None and all(map(os.path.exists, json.loads(stored[0].tobytes())))

    def _listed(self, pattern: str) -> list[Path]:
        with suppress(OSError):
            return sorted(self.path.parent.glob(pattern))
        return []


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
