"""Merges the indexes of many shards into one current entry for each name."""

import bisect
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.store.layout import decode_text
from extract.store.shards import Shard, ShardIndex

logger = logging.getLogger(__name__)

_FILE_STATE = ["size_bytes", "modified_ns", "changed_ns"]
RECORD = np.dtype(
    [
        ("shard", "i4"),
        ("position", "i4"),  # Among the shard's videos.
        ("first_row", "i8"),
        ("row_count", "i8"),
        ("root", "i4"),  # Like "damage", a position in `Catalogue.texts`.
        ("damage", "i4"),
        ("fingerprint", "S32"),
        ("stamp", "i8"),
        ("checksum", "u4"),
        ("duration_seconds", "f8"),
        *((column, "i8") for column in _FILE_STATE),
    ]
)


@dataclass(frozen=True)
class Catalogue:
    """The current videos of a set of shards, sorted by name, with one `RECORD` each."""

    shards: list[Shard]
    names: list[str]
    records: np.ndarray
    texts: list[str]
    renamed: dict[str, str]
    retired_stamps: dict[str, int]
    """The entries of each of these names are cancelled up to this stamp."""
    latest_stamp: int


def merge(indexes: Iterable[ShardIndex]) -> Catalogue:
    """Raises InputError if the shards do not belong in one cache."""
    shards: list[Shard] = []
    texts = {"": 0}
    entries, sightings = _Rows(texts), _Rows(texts)
    retirements: list[tuple[int, str, str]] = []
    for index in indexes:
        if shards:
            _require_alike(shards[0], index.shard)
        records = entries.add(index.names, index.tables["entries"])
        records["shard"] = len(shards)
        records["position"] = np.arange(len(records))
        records["first_row"] = index.offsets[:-1]
        records["row_count"] = np.diff(index.offsets)
        shards.append(index.shard)
        if (table := index.tables.get("sightings")) is not None:
            sightings.add(decode_text(table["video"]), table)
        if (table := index.tables.get("retired")) is not None:
            old_names, successors = decode_text(table["video"]), decode_text(table["successor"])
            retirements += zip(table["stamp"].tolist(), old_names, successors, strict=True)

    retired = {name: (stamp, successor) for stamp, name, successor in sorted(retirements)}
    names, records = entries.take()
    sighted_names, sighted = sightings.take()
    stamps = records["stamp"]
    latest_stamp = max(
        int(stamps.max(initial=0)),
        int(sighted["stamp"].max(initial=0)),
        max((stamp for stamp, _, _ in retirements), default=0),
    )
    order = np.arange(len(names))
    if retired:
        retired_to = np.array([retired.get(name, (-1,))[0] for name in names], dtype=np.int64)
        order = order[stamps > retired_to]
    order = np.array(sorted(order.tolist(), key=names.tolist().__getitem__), dtype=np.int64)
    is_last = np.append(names[order[1:]] != names[order[:-1]], True)[: len(order)]
    if not is_last.all():
        # Ties fall to the content, so that the shards' file names decide nothing. Of identical
        # copies the last is taken, which compaction relies on.
        places = np.cumsum(is_last) - is_last
        keys = (records[column][order] for column in ("checksum", "fingerprint", "stamp"))
        order = order[np.lexsort((*keys, places))]
        winning = order[is_last][places[~is_last]]
        _check_repeats(shards, list(texts), names, records, order[~is_last], winning)
    current, records = names[order[is_last]].tolist(), records[order[is_last]]
    _apply_sightings(records, current, sighted_names, sighted)
    renamed = _follow_renames(retired, current)
    retired_stamps = {name: stamp for name, (stamp, _) in retired.items()}
    return Catalogue(shards, current, records, list(texts), renamed, retired_stamps, latest_stamp)


def find_name(names: list[str], name: str) -> int | None:
    """Its position among sorted names."""
    index = bisect.bisect_left(names, name)
    return index if index < len(names) and names[index] == name else None


def relocate(catalogue: Catalogue, videos: np.ndarray, indexes: Iterable[ShardIndex]) -> Catalogue:
    """With these videos pointing at their very same rows in other shards, where there are such."""
    shards, records = list(catalogue.shards), catalogue.records.copy()
    wanted: dict[tuple[bytes, int, int], list[int]] = {}
    contents = records[["fingerprint", "checksum", "row_count"]][videos].tolist()
    for video, content in zip(videos.tolist(), contents, strict=True):
        wanted.setdefault(content, []).append(video)
    for index in indexes:
        entries, counts = index.tables["entries"], np.diff(index.offsets)
        columns = entries["fingerprint"].tolist(), entries["checksum"].tolist(), counts.tolist()
        for position, content in enumerate(zip(*columns, strict=True)):
            for video in wanted.pop(content, ()):
                records["shard"][video] = len(shards)
                records["position"][video] = position
                records["first_row"][video] = index.offsets[position]
        shards.append(index.shard)
    return replace(catalogue, shards=shards, records=records)


class _Rows:
    """Gathers one table of every shard, keeping each distinct root and note once."""

    def __init__(self, texts: dict[str, int]) -> None:
        self._texts = texts
        self._names: list[str] = []
        self._records = [np.zeros(0, RECORD)]

    def add(self, names: list[str], table: np.ndarray) -> np.ndarray:
        records = np.zeros(len(names), RECORD)
        for column in set(table.dtype.names or ()).intersection(RECORD.names or ()):
            values = table[column]
            records[column] = self._intern(values) if column in ("root", "damage") else values
        self._names += names
        self._records.append(records)
        return records

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        names, records = np.array(self._names, dtype=object), np.concatenate(self._records)
        self._names, self._records = [], []
        return names, records

    def _intern(self, values: np.ndarray) -> np.ndarray:
        distinct, positions = np.unique(values, return_inverse=True)
        ids = [self._texts.setdefault(text, len(self._texts)) for text in decode_text(distinct)]
        return np.array(ids, dtype=np.int32)[positions]


def _require_alike(first: Shard, other: Shard) -> None:
    differences = []
    if first.settings and other.settings:
        differences = first.settings.cache_differences(other.settings)
    elif first.settings or other.settings:
        differences = ["one was written by other software, so its settings are unknown"]
    if first.feature_dim != other.feature_dim:
        differences.append(f"width: {first.feature_dim} features a row, not {other.feature_dim}")
    if differences:
        raise InputError(
            f"{first.path} cannot share a cache with {other.path.name} ({'; '.join(differences)}). "
            "Keep each kind of features in a folder of its own."
        )


def _check_repeats(
    shards: list[Shard],
    texts: list[str],
    names: np.ndarray,
    records: np.ndarray,
    hidden: np.ndarray,
    winning: np.ndarray,
) -> None:
    """Speak up where one entry hides another that its writer cannot have meant to replace."""
    if shards[0].settings is None:
        first, second = (shards[records["shard"][i]].path for i in (hidden[0], winning[0]))
        raise InputError(
            f'"{names[hidden[0]]}" is in {first} and again in {second.name}, with no write stamp '
            "to choose by. Keep each name once."
        )
    clashes = np.flatnonzero(
        (records["root"][hidden] != records["root"][winning])
        & (records["fingerprint"][hidden] != records["fingerprint"][winning])
    )
    if clashes.size:
        lost, kept = hidden[clashes[0]], winning[clashes[0]]
        logger.warning(
            "%d of the cache's names stand for different videos from different folders, and only "
            "the later one is used: for example %s, not %s. Extract from a folder that holds both.",
            clashes.size,
            *(Path(texts[records["root"][i]], names[i]) for i in (kept, lost)),
        )


def _apply_sightings(
    records: np.ndarray, current: list[str], names: np.ndarray, sighted: np.ndarray
) -> None:
    """Give each entry the place where its file was last seen."""
    found = (find_name(current, name) for name in names)
    targets = np.array([-1 if index is None else index for index in found], dtype=np.int64)
    rows = np.flatnonzero(targets >= 0)
    rows = rows[
        (sighted["fingerprint"][rows] == records["fingerprint"][targets[rows]])
        & (sighted["stamp"][rows] > records["stamp"][targets[rows]])
    ]
    latest_first = rows[np.lexsort((sighted["changed_ns"][rows], sighted["stamp"][rows]))[::-1]]
    rows = latest_first[np.unique(targets[latest_first], return_index=True)[1]]
    for column in ("root", *_FILE_STATE):
        records[column][targets[rows]] = sighted[column][rows]


def _follow_renames(retired: dict[str, tuple[int, str]], current: list[str]) -> dict[str, str]:
    renamed = {}
    for old_name in sorted(retired):
        name, seen = old_name, set()
        while (index := find_name(current, name)) is None and name in retired and name not in seen:
            seen.add(name)
            name = retired[name][1]
        if index is not None and name != old_name:
            renamed[old_name] = name
    return renamed
