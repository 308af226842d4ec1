"""The stored form of a shard, shared by its reader and its writer. See docs/cache.md."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import h5py
import numpy as np

FORMAT = "milhead-features"
FORMAT_VERSION = 2
"""The highest that is read. A shard is given the lowest that its settings allow."""

FEATURE_TYPE = np.dtype("<f2")
TIME_TYPE = np.dtype("<f8")
TEXT = "text"
"""A column of fixed-length UTF-8, as wide as its longest value."""

_FILE_COLUMNS = {
    "root": TEXT,
    "fingerprint": TEXT,
    "size_bytes": "<i8",
    "modified_ns": "<i8",
    "changed_ns": "<i8",
    "stamp": "<i8",
}
VIDEO_TABLES = {
    "pictures": {"width_pixels": "<i4", "height_pixels": "<i4"},
    "tubes": {
        "score": "<f8",
        "start_seconds": "<f8",
        "end_seconds": "<f8",
        "row_count": "<i8",
        "box_count": "<i8",
    },
    "boxes": {"time_seconds": "<f8", "x1": "<f4", "y1": "<f4", "x2": "<f4", "y2": "<f4"},
    "row_tubes": {"tube": "<i4"},
}
"""Each video of a people cache has some rows of each. Like features, they are read on demand."""
TABLES = {
    "entries": {**_FILE_COLUMNS, "duration_seconds": "<f8", "checksum": "<u4", "damage": TEXT},
    "retired": {"video": TEXT, "stamp": "<i8", "successor": TEXT},
    "sightings": {"video": TEXT, **_FILE_COLUMNS},
    "table_extents": {
        f"{table}_{column}": kind
        for table in VIDEO_TABLES
        for column, kind in (("count", "<i8"), ("checksum", "<u4"))
    },
}
"""The tables of a shard's index."""


def table_type(table: str) -> np.dtype:
    """The packed row of one of `VIDEO_TABLES`."""
    return np.dtype(list(VIDEO_TABLES[table].items()))


def table_extents(tables: Mapping[str, np.ndarray]) -> dict[str, int]:
    """The row of `table_extents` for a video with these `VIDEO_TABLES`."""
    counts = {f"{name}_count": len(rows) for name, rows in tables.items()}
    return counts | {
        f"{name}_checksum": zlib.crc32(rows.tobytes()) for name, rows in tables.items()
    }


def encode_text(values: Iterable[str]) -> np.ndarray:
    """Fixed-length UTF-8. A file name that is not valid text keeps its own bytes."""
    encoded = np.array([value.encode(errors="surrogateescape") for value in values], dtype="S")
    return encoded.view(h5py.string_dtype("utf-8", encoded.itemsize))


def decode_text(values: np.ndarray) -> list[str]:
    """The inverse of `encode_text`; also takes variable-length strings."""
    return [value.decode(errors="surrogateescape") for value in values.tolist()]


def build_table(table: str, rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """One of `TABLES`, as a packed structured array."""
    columns = {
        name: encode_text(row[name] for row in rows)
        if kind == TEXT
        else np.array([row[name] for row in rows], dtype=kind)
        for name, kind in TABLES[table].items()
    }
    packed = np.empty(len(rows), [(name, column.dtype) for name, column in columns.items()])
    for name, column in columns.items():
        packed[name] = column
    return packed


def table_rows(table: np.ndarray) -> list[dict[str, Any]]:
    """The inverse of `build_table`."""
    names = table.dtype.names or ()
    columns = [
        decode_text(table[name]) if table[name].dtype.kind == "S" else table[name].tolist()
        for name in names
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def build_index(
    names: Sequence[str],
    row_counts: Sequence[int],
    tables: Mapping[str, Sequence[Mapping[str, Any]]],
) -> dict[str, np.ndarray]:
    """The datasets of a shard of ours, but for `features` and `times`."""
    return {
        "offsets": np.cumsum([0, *row_counts], dtype="<i8"),
        "videos": encode_text(names),
        **{
            table: build_table(table, rows)
            for table, rows in tables.items()
            if rows or table == "entries"
        },
    }


def index_checksum(settings_json: bytes, index: Mapping[str, np.ndarray]) -> int:
    """CRC-32 of everything in a shard but its rows and `VIDEO_TABLES`."""
    checksum = zlib.crc32(settings_json)
    for name in ("offsets", "videos", *TABLES):
        if name in index:
            checksum = zlib.crc32(index[name].tobytes(), checksum)
    return checksum


def rows_checksum(features: Iterable[np.ndarray], times_seconds: np.ndarray) -> int:
    """CRC-32 of one video's features, given in blocks of rows, and then of its times."""
    checksum = 0
    for block in features:
        checksum = zlib.crc32(block.data, checksum)
    return zlib.crc32(times_seconds.data, checksum)


def fingerprint_keys(fingerprints: np.ndarray) -> np.ndarray:
    """Their first eight bytes as numbers, which NumPy sorts far faster than text."""
    return fingerprints.astype("S8").view("u8")


def all_finite(features: np.ndarray) -> bool:
    """`np.isfinite(features).all()` for float16, which NumPy does one value at a time."""
    return bool((features.view(np.uint16) & 0x7FFF).max(initial=0) < 0x7C00)
