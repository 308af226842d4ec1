"""The feature cache, as its readers see it. The format is described in docs/cache.md."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from extract.errors import InputError
from extract.settings import FeatureSettings
from extract.store import layout
from extract.store.catalogue import Catalogue, merge, relocate
from extract.store.folder import flagged_shards, shard_paths, suspect_flag
from extract.store.indexes import read_folder, read_indexes
from extract.store.rows import block_rows, coalesce, read_rows
from extract.store.shards import DamagedShardError, Shard, ShardGoneError
from extract.store.tables import Table, read_tables

Indices = Sequence[int] | np.ndarray
Result = TypeVar("Result")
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
    """The videos that a cache held when it was opened, sorted by name. Holds no file open.

    If the cache is compacted meanwhile, the same rows are read from their new shards.
    """

    def __init__(self, path: Path, catalogue: Catalogue) -> None:
        self.path = path
        self.catalogue = catalogue
        shards, records = catalogue.shards, catalogue.records
        self.settings: FeatureSettings | None = shards[-1].settings if shards else None
        """None for features made by other software."""
        self.people = self.settings.people if self.settings else None
        """None unless it is a people cache, whose rows are the seconds of tubes."""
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

    def shared_fingerprints(self) -> list[str]:
        """`fingerprints`, with "" for nearly all that are unique: enough to find copies."""
        stored = self.catalogue.records["fingerprint"]
        _, kinds, counts = np.unique(
            layout.fingerprint_keys(stored), return_inverse=True, return_counts=True
        )
        shared = np.full(len(stored), "", dtype=object)
        shared[counts[kinds] > 1] = layout.decode_text(stored[counts[kinds] > 1])
        return shared.tolist()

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

    def suspect_shards(self) -> list[int]:
        """The positions in the catalogue of the shards in which a reader has met damage."""
        flagged = flagged_shards(self.path if self.path.is_dir() else self.path.parent)
        return [at for at, shard in enumerate(self.catalogue.shards) if shard.path.name in flagged]

    def require_frames(self) -> None:
        """Refuse a people cache, whose rows would be taken for a video's frames."""
        if self.people:
            raise InputError(
                f"{self.path} is a people cache, from `milhead find-people`, and tags need the "
                "features of frames. Make those with `milhead extract --videos DIR`."
            )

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
            "size_bytes": sum(shard.size_bytes for shard in shards),
            "superseded_frames": sum(shard.row_count for shard in shards) - frame_count,
            "suspect_shards": len(self.suspect_shards()),
            "roots": [str(root) for root in self.roots],
            "settings": self.settings.to_json() if self.settings else None,
        }

    def read(self, indices: Indices) -> FeatureBlock:
        """These videos' rows, in the order asked. Each video is checked when first read."""
        videos = np.asarray(indices, dtype=np.int64)
        offsets = np.append(0, np.cumsum(self.frame_counts[videos]))
        features, times = self._allocate(offsets[-1])
        self._fill(videos, 0, offsets, features, times)
        for position in np.flatnonzero(~self._checked[videos]).tolist():
            rows = slice(offsets[position], offsets[position + 1])
            self._check(videos[position], [features[rows]], times[rows])
        return FeatureBlock(features, times, offsets)

    def stream(self, index: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One video's features and times, unchecked, in blocks of bounded size."""
        row_count, step = int(self.frame_counts[index]), block_rows(self.feature_dim)
        for done in range(0, row_count, step):
            features, times = self._allocate(min(step, row_count - done))
            self._fill(np.array([index]), done, np.array([0, len(times)]), features, times)
            yield features, times

    def features(self, index: int) -> Iterator[np.ndarray]:
        """The features of `stream`."""
        return (features for features, _ in self.stream(index))

    def times_seconds(self, index: int) -> np.ndarray:
        """All times of one video, unchecked."""
        return np.concatenate([[], *(times for _, times in self.stream(index))])

    def tables(self, indices: Indices, names: Iterable[str] | None = None) -> dict[str, Table]:
        """These videos' tables, checked: the named ones, or all that the cache has."""
        faults: dict[int, InputError] = {}
        tables = self._read_tables(np.asarray(indices, np.int64), names, faults)
        for fault in faults.values():
            raise fault
        return tables

    def verify(self, indices: Indices | None = None) -> dict[int, InputError]:
        """Read these videos, or all, in bounded memory; give the fault of each that has one."""
        videos = np.arange(len(self.names)) if indices is None else np.asarray(indices, np.int64)
        records = self.catalogue.records[videos]
        videos = videos[np.lexsort((records["position"], records["shard"]))]
        faults: dict[int, InputError] = {}
        if self.people:
            for group in np.split(videos, np.flatnonzero(np.diff(np.sort(records["shard"]))) + 1):
                try:
                    self._read_tables(group, None, faults)
                except InputError as fault:
                    faults |= dict.fromkeys(group.tolist(), fault.with_traceback(None))
        for index in videos.tolist():
            if not self._checked[index]:
                times = np.empty(self.frame_counts[index], layout.TIME_TYPE)
                try:
                    self._check(index, self._stream_features(index, times), times)
                except InputError as fault:
                    faults[index] = fault.with_traceback(None)
        return faults

    def _fill(
        self,
        videos: np.ndarray,
        skipped_rows: int,
        offsets: np.ndarray,
        features: np.ndarray,
        times: np.ndarray,
    ) -> None:
        """Read each video, but for its first rows, into its span of `offsets`."""
        counts = np.diff(offsets)

        def read(shard: Shard, group: np.ndarray, records: np.ndarray) -> None:
            if runs := coalesce(records["first_row"] + skipped_rows, offsets[group], counts[group]):
                read_rows(shard, runs, features, times)

        self._by_shard(videos, read)

    def _read_tables(
        self, videos: np.ndarray, names: Iterable[str] | None, faults: dict[int, InputError]
    ) -> dict[str, Table]:
        wanted = list(layout.VIDEO_TABLES if names is None else names) if self.people else []

        def read(shard: Shard, group: np.ndarray, records: np.ndarray) -> tuple[Any, Any]:
            tables, is_damaged = read_tables(shard, records["position"], wanted)
            for video in videos[group[is_damaged]].tolist():
                reason = f'the tubes of "{self.names[video]}" fail their checksum'
                faults[video] = _flagged(shard.path, reason)
            return group, tables

        parts = self._by_shard(videos, read) if wanted else []
        places = np.argsort(np.concatenate([[], *(group for group, _ in parts)]))
        return {
            name: Table.join(name, [tables[name] for _, tables in parts]).take(places)
            for name in wanted
        }

    def _by_shard(
        self, videos: np.ndarray, read: Callable[[Shard, np.ndarray, np.ndarray], Result]
    ) -> list[Result]:
        """`read` of each shard, with the places in `videos` and the records of those it holds."""
        while len(videos):
            catalogue = self.catalogue  # Another thread may replace it.
            records = catalogue.records[videos]
            shards, results = records["shard"], []
            order = np.lexsort((records["position"], shards))
            groups = [order]
            if shards[order[0]] != shards[order[-1]]:
                groups = np.split(order, np.flatnonzero(np.diff(shards[order])) + 1)
            try:
                for group in groups:
                    results.append(read(catalogue.shards[shards[group[0]]], group, records[group]))
                return results
            except ShardGoneError:
                if not self._follow(catalogue, videos[group]):
                    raise
        return []

    def _follow(self, catalogue: Catalogue, needed: np.ndarray) -> bool:
        """Find the videos of every shard that has gone. False if `needed` are nowhere."""
        if self.settings is None or not self.path.is_dir():
            return False
        present = set(shard_paths(self.path))
        is_gone = np.array([shard.path not in present for shard in catalogue.shards])
        is_gone[catalogue.records["shard"][needed]] = True
        # They are nearly always in a new shard, and otherwise a known one had a copy.
        for skipped in ({shard.path for shard in catalogue.shards}, set()):
            homeless = np.flatnonzero(is_gone[catalogue.records["shard"]])
            indexes = read_folder(self.path, lambda _: None, skipped)
            catalogue = relocate(catalogue, homeless, indexes)
            is_gone = np.pad(is_gone, (0, len(catalogue.shards) - len(is_gone)))
            if not is_gone[catalogue.records["shard"][needed]].any():
                self.catalogue = catalogue
                return True
        return False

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
        if self.settings is None:
            is_sound = all(map(layout.all_finite, features))
        else:  # We store only finite features, so the checksum vouches for that too.
            checksum = layout.rows_checksum(features, times)
            is_sound = checksum == self.catalogue.records["checksum"][index]
        if is_sound:
            self._checked[index] = True
            return
        catalogue, name = self.catalogue, self.names[index]
        path = catalogue.shards[catalogue.records["shard"][index]].path
        if self.settings is None:
            raise InputError(
                f'{path}: the features of "{name}" are not finite (NaN or infinity). '
                "Compute them again, or leave that video out."
            )
        raise _flagged(path, f'the features of "{name}" fail their checksum')


def _flagged(shard: Path, reason: str) -> DamagedShardError:
    """The error, once the next extraction has been told to check the shard."""
    with contextlib.suppress(OSError):
        suspect_flag(shard).touch()
    return DamagedShardError(shard, reason)


def open_cache(path: str | Path) -> FeatureCache:
    """Open a folder of shards, or one shard. A damaged shard is an error, never left out."""
    path = Path(path)
    if not path.exists():
        raise InputError(
            f"There is no feature cache at {path}. Make one with `milhead extract --videos DIR`, "
            "or give its place with --features."
        )
    cache = FeatureCache(path, merge(read_folder(path) if path.is_dir() else read_indexes([path])))
    if not cache.names:
        raise InputError(
            f"{path} holds no features: a cache is a folder of .h5 shards. "
            "Make one with `milhead extract --videos DIR`."
        )
    return cache
