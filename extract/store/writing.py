"""Writes whole shards into a cache folder, next to any number of other writers."""

import contextlib
import io
import json
import os
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from extract.errors import InputError
from extract.settings import FeatureSettings
from extract.store import layout
from extract.store.fingerprints import Source
from extract.store.folder import (
    new_shard_path,
    new_working_path,
    new_writer_mark,
    shard_paths,
    writing_to,
)
from extract.store.indexes import read_indexes

SHARD_BYTES = 128 << 20
"""Callers close a shard once it holds this much."""


Retirements = tuple[tuple[str, int], ...]
"""The name and stamp of each entry that a new one takes the place of."""


@dataclass(frozen=True)
class Entry:
    """One video for a shard."""

    source: Source
    times_seconds: np.ndarray
    features: Callable[[], Iterable[np.ndarray]]
    """Gives the float16 rows in blocks, so that they need not all be in memory."""
    checksum: int
    duration_seconds: float
    damage: str | None = None
    retires: Retirements = ()
    tables: Mapping[str, np.ndarray] = field(default_factory=dict)
    """In a people cache, the video's rows of each of `layout.VIDEO_TABLES`."""


class ShardWriter:
    """Adds shards of one kind of features to a folder."""

    def __init__(
        self,
        folder: Path,
        settings: FeatureSettings,
        feature_dim: int,
        *,
        latest_stamp: int = 0,
        checked_shards: Iterable[Path] = (),
        mark: str | None = None,
    ) -> None:
        """`latest_stamp` is the cache's, and `checked_shards` are known to be compatible.

        `mark` ends the name of each of this writer's shards.
        """
        self._mark = mark or new_writer_mark()
        self.folder = folder
        self.settings = settings
        self.feature_dim = feature_dim
        self._stamp = latest_stamp
        self._checked_shards = set(checked_shards)
        self._established = False

    def write(self, entries: Sequence[Entry], sightings: Sequence[Source] = ()) -> Path:
        """Write one shard, whole or not at all. `sightings` say where cached videos now are."""
        self._stamp = max(time.time_ns(), self._stamp + 1)
        path = new_shard_path(self.folder, self._stamp, self._mark)
        tables = {
            name: np.concatenate([entry.tables[name] for entry in entries])
            for name in (entries[0].tables if entries else ())
        }
        head = build_head(
            json.dumps(self.settings.to_json(), sort_keys=True).encode(),
            self._build_index(entries, sightings) | tables,
            np.concatenate([[], *(entry.times_seconds for entry in entries)]),
            self.feature_dim,
            self.settings.format_version,
        )
        write_file(path, head, [entry.features for entry in entries], self._publish)
        return path

    def _publish(self, temporary: Path, path: Path) -> None:
        """Rename into place, unless a run with other settings has got there first.

        Of two writers that each rename and then look, at least one sees the other, and steps
        back. Once a shard of ours has stood alone, every later rival will see it.
        """
        while not self._established:
            if differences := self._rival_differences():
                raise incompatible(self.folder, differences)
            temporary.replace(path)
            self._checked_shards.add(path)
            if not self._rival_differences():
                self._established = True
                break
            path.replace(temporary)
            time.sleep(random.SystemRandom().uniform(0.05, 0.5))
        else:
            temporary.replace(path)

    def _rival_differences(self) -> list[str]:
        unchecked = [path for path in shard_paths(self.folder) if path not in self._checked_shards]
        for index in read_indexes(unchecked, on_damage=lambda _: None):
            if differences := cache_differences(index.shard.settings, self.settings):
                return differences
            self._checked_shards.add(index.shard.path)
        return []

    def _build_index(
        self, entries: Sequence[Entry], sightings: Sequence[Source]
    ) -> dict[str, np.ndarray]:
        tables = {
            "entries": [
                {
                    **self._file_columns(entry.source),
                    "duration_seconds": entry.duration_seconds,
                    "checksum": entry.checksum,
                    "damage": entry.damage or "",
                }
                for entry in entries
            ],
            "retired": [
                {"video": name, "stamp": stamp, "successor": entry.source.name}
                for entry in entries
                for name, stamp in entry.retires
            ],
            "sightings": [self._file_columns(source) for source in sightings],
            "table_extents": [layout.table_extents(e.tables) for e in entries if e.tables],
        }
        names = [entry.source.name for entry in entries]
        return layout.build_index(names, [len(entry.times_seconds) for entry in entries], tables)

    def _file_columns(self, source: Source) -> dict[str, Any]:
        return {
            "video": source.name,
            "root": str(source.root),
            "fingerprint": source.fingerprint,
            "size_bytes": source.state.size_bytes,
            "modified_ns": source.state.modified_ns,
            "changed_ns": source.state.changed_ns,
            "stamp": self._stamp,
        }


def cache_differences(stored: FeatureSettings | None, wanted: FeatureSettings) -> list[str]:
    """Why features made as `wanted` cannot join stored ones."""
    return stored.cache_differences(wanted) if stored else ["they were made by other software"]


def incompatible(folder: Path, differences: list[str]) -> InputError:
    """The refusal to add other features to a cache."""
    return InputError(
        f"{folder} holds other features than this run would make ({'; '.join(differences)}). "
        "Use the cache's settings, or another --out."
    )


def build_head(
    settings_json: bytes,
    index: dict[str, np.ndarray],
    times_seconds: np.ndarray,
    feature_dim: int,
    format_version: int = 1,
) -> tuple[bytes, int]:
    """A shard but for its features, which come last, and the byte at which they start.

    `index` has every dataset but `features` and `times`.
    HDF5 builds this in memory and never meets the disk: after a failed write it cannot
    close a file, and may crash the process at exit.
    """
    image, row_count = io.BytesIO(), len(times_seconds)
    # The 1.8 format is the oldest whose own structures have checksums.
    with h5py.File(image, "w", libver=("v108", "v108")) as file:
        file.attrs["format"] = np.bytes_(layout.FORMAT)
        file.attrs["format_version"] = np.int64(format_version)
        file.attrs["settings"] = np.bytes_(settings_json)
        file.attrs["checksum"] = np.uint32(layout.index_checksum(settings_json, index))
        features = file.create_dataset("features", (row_count, feature_dim), layout.FEATURE_TYPE)
        for name, values in {**index, "times": times_seconds.astype(layout.TIME_TYPE)}.items():
            file.create_dataset(name, data=values)
        if row_count:
            features[0, 0] = 0  # The first write sets the space aside, at the file's end.
        features_start = features.id.get_offset() or 0
    return image.getvalue(), features_start


def write_file(
    path: Path,
    head: tuple[bytes, int],
    videos: Sequence[Callable[[], Iterable[np.ndarray]]],
    publish: Callable[[Path, Path], object] = Path.replace,
) -> None:
    """Write a head and the videos' features under a hidden name, sync, and rename to `path`."""
    image, features_start = head
    with writing_to(path.parent):
        while True:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary = new_working_path(path.parent, ".tmp")
            try:
                with temporary.open("xb") as file:
                    file.write(image)
                    file.seek(features_start)
                    for features in videos:
                        for block in features():
                            file.write(block.data)
                    file.flush()
                    os.fsync(file.fileno())
                # If another run took the file for abandoned, it is simply written again.
                with contextlib.suppress(FileNotFoundError):
                    publish(temporary, path)
                    break
            finally:
                temporary.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
