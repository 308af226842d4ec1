"""Reads and checks one shard's index: everything in it but the features."""

import errno
import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from extract.errors import InputError
from extract.settings import FeatureSettings
from extract.store import layout
from extract.store.folder import is_our_shard

MAX_VIDEOS_PER_SHARD = 20_000_000
MAX_ROWS_PER_SHARD = 1_000_000_000
MAX_FEATURE_DIM = 1_000_000

# h5py has no exception of its own: it maps each HDF5 failure to one of these.
_HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)
_ATTRIBUTES = ("format", "format_version", "settings", "checksum")
_COLUMNS = layout.TABLES | layout.VIDEO_TABLES
_REQUIRED = {
    "features": (2, "fiu", "numbers of shape [rows, dim]"),
    "times": (1, "fiu", "seconds of shape [rows]"),
    "offsets": (1, "iu", "integers of shape [videos + 1]"),
    "videos": (1, "SO", "strings of shape [videos]"),
}


class DamagedShardError(InputError):
    """A shard of ours no longer holds what was written. Extracting again repairs the cache."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return (
            f"{self.path} is damaged: {self.reason}. Run `milhead extract` again (for people, "
            "`find-people`) to redo its videos or, to do without them, move it out of the folder."
        )


class ShardGoneError(InputError):
    """A shard has left the folder since the cache was opened, as compacting makes them do."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} was removed while in use. Run this again."


@dataclass(frozen=True)
class Shard:
    """What is needed to read a shard's rows."""

    path: Path
    settings: FeatureSettings | None
    """None for a shard written by other software."""
    feature_dim: int
    row_count: int
    byte_offsets: tuple[int, int] | None
    """Where `features` and `times` start, if both lie in the file just as they do in memory."""
    size_bytes: int
    settings_json: bytes | None
    """As stored, with any keys that this release does not know."""
    has_extras: bool
    """Whether it holds datasets, attributes or columns that this release does not know."""
    table_extents: dict[str, tuple[np.ndarray, np.ndarray]]
    """For each of `layout.VIDEO_TABLES`, if it has them: the videos' offsets and checksums."""


@dataclass(frozen=True)
class ShardIndex:
    """A shard's videos. `tables` are those of `layout.TABLES`; `entries` is always there."""

    shard: Shard
    names: list[str]
    offsets: np.ndarray
    tables: dict[str, np.ndarray]


@contextmanager
def open_shard(path: Path) -> Iterator[h5py.File]:
    """Open without HDF5's locks, and turn its failures into errors that name the shard."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file, so not a shard. Move it out of the folder.")
    try:
        with h5py.File(path, "r", locking=False, rdcc_nbytes=64 << 20) as file:
            yield file
    except FileNotFoundError:
        raise
    except _HDF5_ERRORS as error:
        if isinstance(error, OSError) and error.errno == errno.ESTALE:  # Removed, on NFS.
            raise FileNotFoundError(path) from error
        if isinstance(error, OSError) and error.errno:  # The system's failure, not the file's.
            raise InputError(f"{path} cannot be read: {os.strerror(error.errno)}.") from error
        if is_our_shard(path):
            raise DamagedShardError(path, f"HDF5 cannot read it ({error})") from error
        raise InputError(
            f"{path} is damaged or not a feature shard: HDF5 cannot read it ({error}). "
            "Move it out of the folder."
        ) from error


def open_dataset(file: h5py.File, path: Path, name: str) -> h5py.h5d.DatasetID | None:
    """The named dataset, if there is one, provided that its data are in this very file."""
    key = name.encode()
    if not file.id.links.exists(key):
        return None
    if file.id.links.get_info(key).type == h5py.h5l.TYPE_HARD:
        dataset = h5py.h5o.open(file.id, key)
        if not isinstance(dataset, h5py.h5d.DatasetID):
            raise _invalid(path, f"`{name}` is not a dataset")
        storage = dataset.get_create_plist()
        if storage.get_layout() != h5py.h5d.VIRTUAL and not storage.get_external_count():
            return dataset
    raise _invalid(
        path, f"`{name}` is a link, a virtual dataset or in external storage, which is never read"
    )


def read_index(path: Path) -> ShardIndex:
    """Raises DamagedShardError for a broken shard of ours, and InputError for any other fault."""
    with open_shard(path) as file:
        settings_json = _read_settings_json(file, path)
        datasets = dict(zip(_REQUIRED, _open_required(file, path), strict=True))
        features, times, offsets, videos = datasets.values()
        index = {"offsets": _read(offsets), "videos": _read(videos)}
        if settings_json is not None:
            for table in layout.TABLES:
                if (dataset := open_dataset(file, path, table)) is not None:
                    _check_table(dataset, path, table, MAX_VIDEOS_PER_SHARD)
                    index[table], datasets[table] = _read(dataset), dataset
            if "entries" not in index or len(index["entries"]) != len(index["videos"]):
                raise _invalid(path, "`entries` does not have one row for each video")
            if layout.index_checksum(settings_json, index) != file.attrs["checksum"]:
                raise DamagedShardError(path, "its index fails its checksum")
        extents = {}
        for table in layout.VIDEO_TABLES if "table_extents" in index else ():
            datasets[table], extents[table] = _open_video_table(file, path, table, index)
        has_extras = len(file) != len(datasets) or len(file.attrs) != len(_ATTRIBUTES)
        has_extras |= any(map(h5py.h5a.get_num_attrs, datasets.values())) or any(
            datasets[table].dtype.names != tuple(_COLUMNS[table])
            for table in datasets.keys() & _COLUMNS
        )
        size_bytes = file.id.get_filesize()
        row_count, feature_dim = features.shape
        row_offsets = _checked_offsets(path, index.pop("offsets"), row_count)
        names = layout.decode_text(index.pop("videos"))
        if "" in names:
            raise _invalid(path, f"video {names.index('')} has an empty name")
        if settings_json is None:
            index["entries"] = _infer_entries(path, names, row_offsets, _read(times))
        starts = features.get_offset(), times.get_offset()
        in_place = (
            None not in starts
            and not file.userblock_size
            and features.dtype == layout.FEATURE_TYPE
            and times.dtype == layout.TIME_TYPE
        )
    try:
        settings = None if settings_json is None else _parse_settings(settings_json)
    except (InputError, ValueError, RecursionError) as error:
        raise _invalid(path, str(error)) from error
    people = settings.people if settings else None
    if names and bool(people) != bool(extents):
        raise _invalid(path, "it has only one of `people` in its settings and `table_extents`")
    if people and sum(width for _, width in people.blocks) != feature_dim:
        raise _invalid(path, f"its blocks do not add up to its {feature_dim} features a row")
    place = feature_dim, row_count, starts if in_place else None
    shard = Shard(path, settings, *place, size_bytes, settings_json, has_extras, extents)
    return ShardIndex(shard, names, row_offsets, index)


def _invalid(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} is not a valid feature shard: {reason}. Write it again as docs/cache.md "
        "describes, or move it out of the folder."
    )


def _read_settings_json(file: h5py.File, path: Path) -> bytes | None:
    attributes = file.attrs
    if "format" not in attributes or _as_bytes(attributes["format"]) != layout.FORMAT.encode():
        return None
    version = int(attributes["format_version"])
    if version > layout.FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer milhead; this one reads up to "
            f"version {layout.FORMAT_VERSION}. Upgrade milhead."
        )
    return _as_bytes(attributes["settings"])


def _as_bytes(attribute: object) -> bytes:
    return bytes(attribute) if isinstance(attribute, bytes) else str(attribute).encode()


@functools.lru_cache(maxsize=16)
def _parse_settings(settings_json: bytes) -> FeatureSettings:
    return FeatureSettings.from_json(json.loads(settings_json))


def _open_required(file: h5py.File, path: Path) -> list[Any]:
    datasets, shapes = [], []
    for name, (rank, kinds, expected) in _REQUIRED.items():
        dataset = open_dataset(file, path, name)
        if dataset is None:
            raise _invalid(path, f"it has no `{name}` dataset")
        shape, dtype = dataset.shape, dataset.dtype
        is_text = h5py.check_string_dtype(dtype) is not None
        if len(shape or ()) != rank or dtype.kind not in kinds or (name == "videos") != is_text:
            raise _invalid(path, f"`{name}` is {dtype} of shape {shape}, not {expected}")
        datasets.append(dataset)
        shapes.append(shape)
    (row_count, feature_dim), (time_count,), (offset_count,), (video_count,) = shapes
    if time_count != row_count:
        raise _invalid(path, f"it has {time_count} `times` for {row_count} rows of `features`")
    if offset_count != video_count + 1:
        raise _invalid(path, f"{video_count} videos need one more `offsets`, not {offset_count}")
    for count, least, most, what in (
        (video_count, 0, MAX_VIDEOS_PER_SHARD, "videos"),
        (row_count, 0, MAX_ROWS_PER_SHARD, "rows"),
        (feature_dim, 1, MAX_FEATURE_DIM, "features a row"),
    ):
        if not least <= count <= most:
            raise _invalid(path, f"it has {count:,} {what}, outside {least} to {most:,}")
    if row_count and not datasets[0].get_storage_size():
        raise _invalid(path, "`features` was created but never written")
    return datasets


def _read(dataset: h5py.h5d.DatasetID) -> np.ndarray:
    # The low-level call takes a fraction of the time of `Dataset[:]`, and shards are many.
    values = np.empty(dataset.shape, dataset.dtype)
    if values.size:
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
    return values


def _check_table(dataset: h5py.h5d.DatasetID, path: Path, table: str, most_rows: int) -> None:
    dtype, shape = dataset.dtype, dataset.shape
    if len(shape or ()) != 1 or shape[0] > most_rows:
        raise _invalid(path, f"`{table}` has shape {shape}")
    for column, kind in _COLUMNS[table].items():
        if column not in (dtype.names or ()) or (
            dtype[column].kind != "S" if kind == layout.TEXT else dtype[column] != kind
        ):
            raise _invalid(path, f"`{table}` has no column `{column}` of type {kind}")


def _open_video_table(
    file: h5py.File, path: Path, table: str, index: dict[str, np.ndarray]
) -> tuple[h5py.h5d.DatasetID, tuple[np.ndarray, np.ndarray]]:
    """The dataset, unread, with its videos' offsets and checksums."""
    if (dataset := open_dataset(file, path, table)) is None:
        raise _invalid(path, f"it has no `{table}` dataset")
    _check_table(dataset, path, table, MAX_ROWS_PER_SHARD)
    counts, checksums = (index["table_extents"][f"{table}_{key}"] for key in ("count", "checksum"))
    is_sound = len(counts) == len(index["videos"]) and counts.min(initial=0) >= 0
    if not is_sound or sum(counts.tolist()) != dataset.shape[0]:
        raise _invalid(path, f"`table_extents` does not share out `{table}` among the videos")
    return dataset, (np.append(0, np.cumsum(counts)), checksums.copy())


def _checked_offsets(path: Path, stored: np.ndarray, row_count: int) -> np.ndarray:
    offsets = stored.astype(np.int64)
    if offsets[0] != 0 or offsets[-1] != row_count:
        raise _invalid(
            path, f"`offsets` run from {stored[0]} to {stored[-1]}, not from 0 to {row_count}"
        )
    if (falls := np.flatnonzero(offsets[1:] < offsets[:-1])).size:
        raise _invalid(path, f"`offsets` decrease after position {falls[0]}")
    return offsets


def _infer_entries(
    path: Path, names: list[str], offsets: np.ndarray, stored_times: np.ndarray
) -> np.ndarray:
    """Entries for a shard of the four datasets alone. A video ends one frame gap after its last."""
    times = stored_times.astype(np.float64)
    counts = np.diff(offsets)
    filled = counts > 0
    first_rows, last_rows = offsets[:-1][filled], offsets[1:][filled] - 1
    going_back = np.append(False, times[1:] < times[:-1])
    going_back[first_rows] = False
    for wrong, what in ((~np.isfinite(times), "are not finite"), (going_back, "decrease")):
        if wrong.any():
            name = names[np.searchsorted(offsets, wrong.argmax(), side="right") - 1]
            raise _invalid(path, f'the `times` of "{name}" {what}')
    gaps = (times[last_rows] - times[first_rows]) / np.maximum(counts[filled] - 1, 1)
    entries = np.zeros(len(names), layout.build_table("entries", []).dtype)
    entries["duration_seconds"][filled] = times[last_rows] + np.where(gaps > 0, gaps, 1.0)
    return entries
