"""Every item's vectors: taken from the last search where they still hold, and else computed."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from extract.errors import InputError
from extract.store.tables import expand_spans
from milhead.labels.wording import counted
from retrieve.items import Items
from retrieve.retriever import Retriever
from retrieve.searching.embedding import embed_in_parts, ranking_window_seconds
from retrieve.searching.index_files import IndexFile
from retrieve.searching.keys import Keys, content_keys, find_keys, own_shard_states, stored_keys

logger = logging.getLogger(__name__)

OnProgress = Callable[[int, int], None]
"""Is told how many items have been embedded, and of how many."""
VERSION = 1
"""Raise it whenever the same retriever would give an item other vectors or spans."""
_ENTRIES_AT_ONCE = 4096
_Part = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Some entries' numbers of vectors, their spans and their vectors."""


@dataclass(frozen=True, eq=False)
class Index:
    """Entry i has the vectors `offsets[i]:offsets[i + 1]`. Items of equal content share one."""

    keys: Keys
    offsets: NDArray[np.int64]
    spans_seconds: NDArray[np.float64]
    vectors: NDArray[np.float16]

    def rows_of(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of these entries' vectors, back to back, and how many each has."""
        counts = self.offsets[entries + 1] - self.offsets[entries]
        return expand_spans(self.offsets[entries], counts), counts


def open_index(
    retriever: Retriever, items: Items, opened_ns: int, on_progress: OnProgress | None = None
) -> tuple[Index, NDArray[np.int64]]:
    """The index of all the items of a cache, and each item's entry in it.

    `opened_ns` is the time just before the cache was opened.
    """
    file, states = _index_file(retriever, items), own_shard_states(items.cache)
    keys = content_keys(items, states, opened_ns) if states else stored_keys(items)
    own = file and _read(file, retriever.dim)
    earlier = own or (file and _read_relative(file, keys, retriever.dim))
    earlier = earlier or _joined(keys[:0], [], retriever.dim)
    entries = find_keys(earlier.keys, keys)
    kept = np.flatnonzero(np.bincount(entries[entries >= 0], minlength=len(earlier.keys)))
    unknown = np.flatnonzero(entries < 0)
    fresh = unknown[np.sort(np.unique(keys[unknown], return_index=True)[1])]
    if own and len(kept) == len(own.keys) and not len(fresh):
        return own, entries

    def parts() -> Iterator[_Part]:
        for start in range(0, len(kept), _ENTRIES_AT_ONCE):
            rows, counts = earlier.rows_of(kept[start : start + _ENTRIES_AT_ONCE])
            yield counts, earlier.spans_seconds[rows], earlier.vectors[rows]
        if len(fresh):
            logger.info("Indexing %s, once", counted(len(unknown), items.kind.removesuffix("s")))
            yield from _embedded(retriever, items.select(fresh), on_progress)

    index = _joined(np.append(earlier.keys[kept], keys[fresh]), parts(), retriever.dim)
    if states != own_shard_states(items.cache):
        raise InputError(f"{items.cache.path} was written to while it was read. Search again")
    if file:
        file.write(**vars(index))
    return index, find_keys(index.keys, keys)


def _index_file(retriever: Retriever, items: Items) -> IndexFile | None:
    """None for a retriever that was never stored. InputError if it cannot read these items."""
    columns, hubs = retriever.columns_in(items), retriever.hubs
    if not (retriever.folder and retriever.digest):
        return None
    method = [
        [VERSION, retriever.digest, retriever.kind, asdict(retriever.architecture)],
        ranking_window_seconds(retriever, items),
        hubs and [hubs.temperature, hubs.typical],
        [[block.start, block.stop] for block in columns],
    ]
    return IndexFile.of_vectors(items.cache.path, retriever.folder, method)


def _read(file: IndexFile, dim: int) -> Index | None:
    if (arrays := file.read("keys", "offsets", "spans_seconds", "vectors")) is None:
        return None
    # An array whose stated shape has shrunk is not read to its end, where its checksum is tested.
    entry_count, count = arrays[0].size, arrays[1].max(initial=0)
    shapes = [(entry_count,), (entry_count + 1,), (count, 2), (count, dim)]
    return Index(*arrays) if [array.shape for array in arrays] == shapes else None


def _read_relative(file: IndexFile, keys: Keys, dim: int) -> Index | None:
    """The index that has the most of these items, if any has one."""
    best, most = None, 0
    for other in file.relatives():
        stored = other.read("keys")
        if stored and (count := np.count_nonzero(find_keys(stored[0], keys) >= 0)) > most:
            best, most = other, int(count)
    return _read(best, dim) if best else None


def _embedded(
    retriever: Retriever, items: Items, on_progress: OnProgress | None
) -> Iterator[_Part]:
    done = 0
    for part in embed_in_parts(retriever, items):
        yield np.diff(part.offsets), part.spans_seconds, part.vectors.half().numpy()
        done += len(part.offsets) - 1
        if on_progress:
            on_progress(done, len(items))


def _joined(keys: Keys, parts: Iterable[_Part], dim: int) -> Index:
    buffers = counts, spans, vectors = bytearray(), bytearray(), bytearray()
    for part in parts:  # Unlike concatenating, this never holds the vectors twice.
        for buffer, values in zip(buffers, part, strict=True):
            buffer.extend(values.tobytes())
    return Index(
        keys,
        np.append(0, np.frombuffer(counts, np.int64).cumsum()),
        np.frombuffer(spans, np.float64).reshape(-1, 2),
        np.frombuffer(vectors, np.float16).reshape(-1, dim),
    )
