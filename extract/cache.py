"""The feature cache, as its readers see it. The format is described in docs/cache.md."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from extract import layout
from extract.catalogue import Catalogue, merge
from extract.errors import InputError
from extract.folder import shard_paths, suspect_flag
from extract.rows import block_rows, coalesce, read_rows
from extract.settings import FeatureSettings
from extract.shards import DamagedShardError, ShardIndex, read_index

Indices = Sequence[int] | np.ndarray
# How a name spells a byte of a file name that is not UTF-8.
_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")


@dataclass(frozen=True)
class FeatureBlock:
    """Videos back to back: video i is rows `offsets[i]:offsets[i + 1]`."""

    features: np.ndarray
    """float16 [rows, dim]"""
    times_seconds: np.ndarray
    """float64 [rows]"""
    offsets: np.ndarray
    """int64 [videos + 1]"""


class FeatureCache:
    """The videos that a cache held when it was opened, sorted by name. Holds no file open."""

    def __init__(self, path: Path, catalogue: Catalogue) -> None:
        self.path = path
        self.catalogue = catalogue
        shards, records = catalogue.shards, catalogue.records
        self.settings: FeatureSettings | None = shards[-1].settings if shards else None
        """None for features made by other software."""
        self.feature_dim: int = shards[-1].feature_dim if shards else 0
        self.names: list[str] = catalogue.names
        self.frame_counts: np.ndarray = records["row_count"].copy()
        self.durations_seconds: np.ndarray = records["duration_seconds"].copy()
        self.renamed: dict[str, str] = catalogue.renamed
        """From each retired name to the video's present one."""
        self._checked = np.zeros(len(self.names), dtype=bool)

    @cached_property
    def fingerprints(self) -> list[str]:
        """Equal for files of equal content; "" where unknown."""
        return layout.decode_text(self.catalogue.records["fingerprint"])

    @cached_property
    def roots(self) -> list[Path]:
        """The folders that names are relative to, the one with the most videos first."""
        ids, counts = np.unique(self.catalogue.records["root"], return_counts=True)
        return [Path(self.catalogue.texts[i]) for i in ids[np.argsort(-counts, kind="stable")] if i]

    def video_path(self, index: int) -> Path | None:
        """Where the video was last seen, if that is known."""
        root = self.catalogue.texts[self.catalogue.records["root"][index]]
        if not root:
            return None
        path = Path(root, self.names[index])
        if "\\x" in self.names[index] and not os.path.lexists(path):
            raw = _ESCAPED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), self.names[index])
            return Path(root, raw)
        return path

    def damage(self, index: int) -> str | None:
        """Why only a part of the video could be decoded."""
        return self.catalogue.texts[self.catalogue.records["damage"][index]] or None

    def describe(self) -> dict[str, Any]:
        """Facts for `info`, ready for JSON."""
        frame_count = int(self.frame_counts.sum())
        shards = self.catalogue.shards
        return {
            "path": str(self.path),
            "videos": len(self.names),
            "frames": frame_count,
            "feature_dim": self.feature_dim,
            "duration_seconds": float(self.durations_seconds.sum()),
            "partial_videos": int(np.count_nonzero(self.catalogue.records["damage"])),
            "renamed_videos": len(self.renamed),
            "shards": len(shards),
            "size_bytes": sum(shard.path.stat().st_size for shard in shards),
            "superseded_frames": sum(shard.row_count for shard in shards) - frame_count,
            "roots": [str(root) for root in self.roots],
            "settings": self.settings.to_json() if self.settings else None,
        }

    def read(self, indices: Indices) -> FeatureBlock:
        """These videos' rows, in the order asked. Each video is checked when first read."""
        videos = np.asarray(indices, dtype=np.int64)
        records = self.catalogue.records[videos]
        offsets = np.append(0, np.cumsum(records["row_count"]))
        features, times = self._allocate(offsets[-1])
        order = np.lexsort((records["first_row"], records["shard"]))
        for group in np.split(order, np.flatnonzero(np.diff(records["shard"][order])) + 1):
            runs = group.size and coalesce(
                records["first_row"][group], offsets[group], records["row_count"][group]
            )
            if runs:
                read_rows(self.catalogue.shards[records["shard"][group[0]]], runs, features, times)
            for position in group[~self._checked[videos[group]]].tolist():
                rows = slice(offsets[position], offsets[position + 1])
                self._check(videos[position], [features[rows]], times[rows])
        return FeatureBlock(features, times, offsets)

    def stream(self, index: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One video's features and times, unchecked, in blocks of bounded size."""
        record = self.catalogue.records[index]
        first_row, row_count = int(record["first_row"]), int(record["row_count"])
        step = block_rows(self.feature_dim)
        for done in range(0, row_count, step):
            features, times = self._allocate(min(step, row_count - done))
            run = (first_row + done, 0, len(times))
            read_rows(self.catalogue.shards[record["shard"]], [run], features, times)
            yield features, times

    def verify(self, indices: Indices | None = None) -> dict[int, InputError]:
        """Read these videos, or all, in bounded memory; give the fault of each that has one."""
        videos = np.arange(len(self.names)) if indices is None else np.asarray(indices, np.int64)
        records = self.catalogue.records[videos]
        faults = {}
        for index in videos[np.lexsort((records["first_row"], records["shard"]))].tolist():
            if not self._checked[index]:
                times = np.empty(self.frame_counts[index], layout.TIME_TYPE)
                try:
                    self._check(index, self._stream_features(index, times), times)
                except InputError as fault:
                    faults[index] = fault.with_traceback(None)
        return faults

    def _stream_features(self, index: int, times: np.ndarray) -> Iterator[np.ndarray]:
        """Fills `times` on the way."""
        done = 0
        for features, block_times in self.stream(index):
            times[done : done + len(features)] = block_times
            done += len(features)
            yield features

    def _allocate(self, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        features = np.empty((row_count, self.feature_dim), layout.FEATURE_TYPE)
        return features, np.empty(row_count, layout.TIME_TYPE)

    def _check(
        self, index: int, features: list[np.ndarray] | Iterator[np.ndarray], times: np.ndarray
    ) -> None:
        records, name = self.catalogue.records, self.names[index]
        path = self.catalogue.shards[records["shard"][index]].path
        if self.settings is None:
            if not all(map(layout.all_finite, features)):
                raise InputError(
                    f'{path}: the features of "{name}" are not finite (NaN or infinity). '
                    "Compute them again, or leave that video out."
                )
        # We store only finite features, so the checksum vouches for that too.
        elif layout.rows_checksum(features, times) != records["checksum"][index]:
            with contextlib.suppress(OSError):
                suspect_flag(path).touch()
            raise DamagedShardError(path, f'the features of "{name}" fail their checksum')
        self._checked[index] = True


def open_cache(path: str | Path) -> FeatureCache:
    """Open a folder of shards, or one shard. A damaged shard is an error, never left out."""
    path = Path(path)
    if not path.exists():
        raise InputError(
            f"There is no feature cache at {path}. Make one with `milhead extract --videos DIR`, "
            "or give its place with --features."
        )
    cache = FeatureCache(path, merge(read_indexes(shard_paths(path) if path.is_dir() else [path])))
    if not cache.names:
        raise InputError(
            f"{path} holds no features: a cache is a folder of .h5 shards. "
            "Make one with `milhead extract --videos DIR`."
        )
    return cache


def read_indexes(
    paths: Sequence[Path], on_damage: Callable[[DamagedShardError], None] | None = None
) -> Iterator[ShardIndex]:
    """The shards' indexes. A damaged shard is an error, unless `on_damage` takes it."""
    for path in paths:
        try:
            yield read_index(path)
        except FileNotFoundError as error:
            # Gone since the listing is fine: a run has withdrawn it or set it aside.
            if path.is_symlink():
                raise InputError(f"{path} is a link to a shard that is not there.") from error
        except DamagedShardError as error:
            if on_damage is None:
                raise
            on_damage(error)
