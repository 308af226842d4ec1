"""Joins small shards and drops superseded rows, beside any readers, writers and other compactions.

No lock is needed, for three reasons. A shard is removed only once its successor is on the disk.
Entries keep their stamps, so both together mean what either does. And of identical copies only
the one that is last in `shard_order` counts, while a successor comes after all that it replaces.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from extract.errors import InputError
from extract.store import layout
from extract.store.cache import FeatureCache, open_cache
from extract.store.catalogue import find_name
from extract.store.folder import (
    new_shard_path,
    new_writer_mark,
    remove_abandoned_temporaries,
    shard_order,
    shard_paths,
    suspect_flag,
    writing_to,
)
from extract.store.indexes import read_indexes
from extract.store.shards import Shard, ShardGoneError, ShardIndex
from extract.store.writing import build_head, write_file

JOINED_BYTES = 512 << 20
SMALL_BYTES = 64 << 20
SUPERSEDED_SHARE = 0.1
"""A shard that is not small is rewritten once so much of it is superseded."""
MANY_SHARDS = 200


@dataclass
class CompactionSummary:
    """What compacting did."""

    path: Path
    shard_count: int
    """Before compacting."""
    removed_count: int = 0
    written_count: int = 0
    freed_bytes: int = 0
    left_alone: dict[str, str] = field(default_factory=dict)
    """The names of shards that are small or superseded but must stay as they are, and why."""
    faults: list[str] = field(default_factory=list)
    """Damage that was found. The shards that it touches stay as they are."""


def compact_cache(
    path: str | Path = "features", *, on_progress: Callable[[int, int], None] | None = None
) -> CompactionSummary:
    """Join a cache's small shards and drop what is superseded. It can be killed at any moment.

    `on_progress` is given the shards done and the shards to do.
    """
    cache = open_cache(path)
    if not cache.path.is_dir():
        raise InputError(f"{path} is one shard. Give the folder of a cache.")
    shards = cache.catalogue.shards
    summary = CompactionSummary(cache.path, len(shards))
    remove_abandoned_temporaries(cache.path)
    groups = list(_plan(cache, summary.left_alone))
    compactor = _Compactor(cache, summary)
    done_count, total_count = 0, sum(map(len, groups))
    for group in groups:
        if on_progress:
            on_progress(done_count, total_count)
        with contextlib.suppress(ShardGoneError):  # Another compaction has got there first.
            compactor.replace(group)
        done_count += len(group)
    if on_progress and groups:
        on_progress(done_count, total_count)
    return summary


def repays_compacting(cache: FeatureCache) -> bool:
    """Whether the folder, with the shards that have come since it was opened, is worth it."""
    shards, superseded_bytes = cache.catalogue.shards, _superseded_bytes(cache)
    present = set(shard_paths(cache.path))
    is_free = np.array([each.path in present and not _obstacle(each) for each in shards], bool)
    sizes_bytes = np.array([shard.size_bytes for shard in shards], dtype=np.int64)
    if superseded_bytes[is_free].sum() > max(SMALL_BYTES, 2 * SUPERSEDED_SHARE * sizes_bytes.sum()):
        return True
    newer = map(_size_bytes, present - {shard.path for shard in shards})
    small = (size for size in chain(sizes_bytes[is_free], newer) if size < SMALL_BYTES)
    return len(list(islice(small, MANY_SHARDS))) == MANY_SHARDS


def _size_bytes(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return SMALL_BYTES


def _superseded_bytes(cache: FeatureCache) -> np.ndarray:
    """For each shard."""
    shards, records = cache.catalogue.shards, cache.catalogue.records
    current = np.bincount(records["shard"], records["row_count"], len(shards)).astype(np.int64)
    row_bytes = cache.feature_dim * layout.FEATURE_TYPE.itemsize + layout.TIME_TYPE.itemsize
    return (np.array([shard.row_count for shard in shards], np.int64) - current) * row_bytes


def _obstacle(shard: Shard) -> str | None:
    if shard.settings is None:
        return "written by other software"
    return "holds optional data that this release does not know" if shard.has_extras else None


def _plan(cache: FeatureCache, left_alone: dict[str, str]) -> Iterator[list[int]]:
    """Groups of shards, by position in the catalogue, that are each to become one."""
    superseded_bytes = _superseded_bytes(cache)
    kinds: dict[bytes | None, list[list[int]]] = defaultdict(list)
    filled_bytes: dict[bytes | None, int] = {}
    for at, shard in enumerate(cache.catalogue.shards):
        is_wasteful = superseded_bytes[at] >= SUPERSEDED_SHARE * shard.size_bytes
        if shard.size_bytes >= SMALL_BYTES and not is_wasteful:
            continue
        if reason := _obstacle(shard) or ("a link" if shard.path.is_symlink() else None):
            left_alone[shard.path.name] = reason
            continue
        kind = shard.settings_json
        if filled_bytes.get(kind, JOINED_BYTES) >= JOINED_BYTES:
            kinds[kind].append([])
            filled_bytes[kind] = 0
        kinds[kind][-1].append(at)
        filled_bytes[kind] += shard.size_bytes - int(superseded_bytes[at])
    for group in chain.from_iterable(kinds.values()):
        if len(group) > 1 or superseded_bytes[group[0]]:
            yield group


class _Compactor:
    def __init__(self, cache: FeatureCache, summary: CompactionSummary) -> None:
        self._cache, self._summary = cache, summary
        self._catalogue = cache.catalogue  # As opened: the cache's own follows shards that move.
        self._mark = new_writer_mark()
        self._stamp = max(shard_order(shard.path.name)[0] for shard in cache.catalogue.shards)

    def replace(self, group: list[int]) -> None:
        """Write one shard with all that counts in these, and then remove them."""
        sources: list[ShardIndex] = []
        videos: list[int] = []
        tables: dict[str, list[dict[str, Any]]] = {table: [] for table in layout.TABLES}
        for at in group:
            for index in read_indexes([self._catalogue.shards[at].path]):
                if (kept := self._choose(at, index)) is not None:
                    sources.append(index)
                    videos += kept.values()
                    for table, rows in index.tables.items():
                        is_by_video = table in ("entries", "table_extents")
                        tables[table] += layout.table_rows(
                            rows[list(kept)] if is_by_video else rows
                        )
        if len(sources) < 2 and len(videos) == sum(len(index.names) for index in sources):
            return
        tables["retired"] = _latest(tables["retired"], "video")
        tables["sightings"] = _latest(tables["sightings"], "video", "fingerprint")
        if any(tables.values()):
            self._write(sources[0].shard, videos, tables)
        for index in sources:
            with writing_to(self._cache.path), contextlib.suppress(FileNotFoundError):
                index.shard.path.unlink()
                self._summary.removed_count += 1
                self._summary.freed_bytes += index.shard.size_bytes
                suspect_flag(index.shard.path).unlink()

    def _choose(self, at: int, index: ShardIndex) -> dict[int, int] | None:
        """From each entry to keep to its video in the cache. None if the shard must stay."""
        names, records = self._catalogue.names, self._catalogue.records
        entries = layout.table_rows(index.tables["entries"])
        kept, successors = {}, []
        for position, (name, entry) in enumerate(zip(index.names, entries, strict=True)):
            current_name = self._catalogue.renamed.get(name, name)
            if (video := find_name(names, current_name)) is None:
                continue
            record = records[video]
            is_here = record["shard"] == at and record["position"] == position
            if is_here and name == current_name and record["stamp"] == entry["stamp"]:
                kept[position] = video
            elif (obstacle := self._obstacle(index, name, entry, record)) is not None:
                self._summary.left_alone[index.shard.path.name] = obstacle
                return None
            else:
                successors.append(video)
        # Damage is not copied, and nothing is dropped in favour of damaged rows.
        faults = self._cache.verify([*kept.values(), *successors])
        for fault in islice(faults.values(), 1):
            if isinstance(fault, ShardGoneError):
                raise fault
            if str(fault) not in self._summary.faults:
                self._summary.faults.append(str(fault))
        return None if faults else kept

    def _obstacle(
        self, index: ShardIndex, name: str, entry: dict[str, Any], current: np.void
    ) -> str | None:
        """Why an entry that is not the current one of its name may not be dropped."""
        if entry["stamp"] <= self._catalogue.retired_stamps.get(name, -1):
            return None
        if entry["fingerprint"] != current["fingerprint"].decode():
            is_same_root = entry["root"] == self._catalogue.texts[current["root"]]
            return None if is_same_root else f'holds another folder\'s video named "{name}"'
        holder = self._catalogue.shards[current["shard"]].path
        is_later = shard_order(index.shard.path.name) > shard_order(holder.name)
        return "came while compacting" if is_later and entry["stamp"] == current["stamp"] else None

    def _write(
        self, like: Shard, videos: list[int], tables: dict[str, list[dict[str, Any]]]
    ) -> None:
        cache = self._cache
        index = layout.build_index(
            [cache.names[video] for video in videos], cache.frame_counts[videos].tolist(), tables
        )
        if videos:
            index |= {name: table.rows for name, table in cache.tables(videos).items()}
        times = np.concatenate([[], *(cache.times_seconds(video) for video in videos)])
        self._stamp = max(time.time_ns(), self._stamp + 1)
        path = new_shard_path(cache.path, self._stamp, self._mark)
        assert like.settings and like.settings_json
        version = like.settings.format_version
        head = build_head(like.settings_json, index, times, cache.feature_dim, version)
        write_file(path, head, [partial(cache.features, video) for video in videos])
        self._summary.written_count += 1
        self._summary.freed_bytes -= _size_bytes(path)


def _latest(rows: list[dict[str, Any]], *key: str) -> list[dict[str, Any]]:
    """Of the rows that agree in these columns, the one that a reader goes by."""
    in_order = sorted(rows, key=lambda r: (r["stamp"], r.get("successor"), r.get("changed_ns")))
    return list({tuple(row[column] for column in key): row for row in in_order}.values())
