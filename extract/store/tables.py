"""Reads the tables that a shard may hold for each video, beside its rows of features."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import h5py
import numpy as np

from extract.store import layout
from extract.store.rows import coalesce
from extract.store.shards import Shard, ShardGoneError, open_dataset, open_shard


@dataclass(frozen=True)
class Table:
    """Rows that are shared out among videos, such as one of `layout.VIDEO_TABLES`."""

    rows: np.ndarray
    """The videos' rows, back to back."""
    counts: np.ndarray
    """int64 [videos]"""

    @classmethod
    def join(cls, name: str, parts: Sequence["Table"]) -> "Table":
        rows = np.concatenate([np.empty(0, layout.table_type(name)), *(p.rows for p in parts)])
        return cls(rows, np.concatenate([np.empty(0, np.int64), *(p.counts for p in parts)]))

    def take(self, videos: np.ndarray) -> "Table":
        """The videos at these positions."""
        firsts, counts = (np.cumsum(self.counts) - self.counts)[videos], self.counts[videos]
        return Table(self.rows[expand_spans(firsts, counts)], counts)


def expand_spans(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`counts[i]` numbers from `firsts[i]` on, for each i in turn."""
    return np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def read_tables(
    shard: Shard, positions: np.ndarray, names: Iterable[str]
) -> tuple[dict[str, Table], np.ndarray]:
    """The named tables of the videos at these positions, and which of them fail a checksum."""
    tables, is_damaged = {}, np.zeros(len(positions), bool)
    try:
        with open_shard(shard.path) as file:
            for name in names:
                offsets, checksums = shard.table_extents[name]
                firsts, counts = offsets[positions], offsets[positions + 1] - offsets[positions]
                ends = np.cumsum(counts)
                stored = h5py.Dataset(open_dataset(file, shard.path, name), readonly=True)
                rows = np.empty(ends[-1], stored.dtype)
                for source, target, count in coalesce(firsts, ends - counts, counts):
                    rows[target : target + count] = stored[source : source + count]
                raw, edges = rows.view(np.uint8).data, [0, *(ends * rows.itemsize).tolist()]
                found = [zlib.crc32(raw[start:end]) for start, end in pairwise(edges)]
                is_damaged |= checksums[positions] != found
                known = layout.table_type(name)  # A later release may have added columns.
                tables[name] = Table(rows[list(known.names or ())].astype(known), counts)
    except FileNotFoundError as error:
        raise ShardGoneError(shard.path) from error
    return tables, is_damaged
