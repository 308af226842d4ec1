"""Reads rows of one shard straight into the caller's arrays."""

import errno
from collections.abc import Iterable
from io import FileIO

import h5py
import numpy as np

from extract.errors import InputError
from extract.store import layout
from extract.store.shards import DamagedShardError, Shard, ShardGoneError, open_dataset, open_shard

BLOCK_BYTES = 16 << 20

Run = tuple[int, int, int]
"""First row in the shard, first row in the destination, number of rows."""


def block_rows(feature_dim: int) -> int:
    """How many rows to handle at a time where memory must not grow with a video's length."""
    return max(1, BLOCK_BYTES // (feature_dim * layout.FEATURE_TYPE.itemsize))


def coalesce(sources: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> list[Run]:
    """Join videos that follow each other both in the shard and in the destination."""
    joined = (sources[1:] == (sources + counts)[:-1]) & (targets[1:] == (targets + counts)[:-1])
    firsts = np.flatnonzero(np.append(True, ~joined))
    totals = np.add.reduceat(counts, firsts)
    runs = zip(sources[firsts].tolist(), targets[firsts].tolist(), totals.tolist(), strict=True)
    return [run for run in runs if run[2]]


def read_rows(shard: Shard, runs: list[Run], features: np.ndarray, times: np.ndarray) -> None:
    """Fill the runs' rows of `features` (float16) and `times` (float64)."""
    try:
        if shard.byte_offsets is None:
            _read_through_hdf5(shard, runs, features, times)
            return
        with FileIO(shard.path) as file:
            for start_bytes, rows in zip(shard.byte_offsets, (features, times), strict=True):
                _read_in_place(shard, file, start_bytes, runs, rows)
    except OSError as error:
        if isinstance(error, FileNotFoundError) or error.errno == errno.ESTALE:
            raise ShardGoneError(shard.path) from error
        raise InputError(f"{shard.path} cannot be read: {error.strerror}.") from error


def _read_in_place(
    shard: Shard, file: FileIO, start_bytes: int, runs: Iterable[Run], rows: np.ndarray
) -> None:
    row_bytes = rows[:1].nbytes
    destination = rows.reshape(-1).view(np.uint8).data
    for source, target, count in runs:
        file.seek(start_bytes + source * row_bytes)
        remaining = destination[target * row_bytes : (target + count) * row_bytes]
        while remaining:  # One call gives 2 GB at most.
            if not (received := file.readinto(remaining)):
                raise DamagedShardError(shard.path, "it ends early")
            remaining = remaining[received:]


def _read_through_hdf5(
    shard: Shard, runs: Iterable[Run], features: np.ndarray, times: np.ndarray
) -> None:
    step = block_rows(shard.feature_dim)
    with open_shard(shard.path) as file, np.errstate(over="raise"):
        stored_features = h5py.Dataset(open_dataset(file, shard.path, "features"), readonly=True)
        stored_times = h5py.Dataset(open_dataset(file, shard.path, "times"), readonly=True)
        for source, target, count in runs:
            times[target : target + count] = stored_times[source : source + count]
            for done in range(0, count, step):
                block = stored_features[source + done : source + min(done + step, count)]
                try:
                    features[target + done : target + done + len(block)] = block
                except FloatingPointError as error:
                    raise InputError(
                        f"{shard.path}: `features` reach {np.abs(block).max():g}, beyond float16, "
                        "which ends at 65504. Scale them down."
                    ) from error
