"""A number for each item that changes whenever its vectors would, and with nothing else."""

import hashlib
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from extract.store.cache import FeatureCache
from extract.store.fingerprints import FileState, file_state
from retrieve.items import Items
from retrieve.searching.embedding import item_spans_seconds
from retrieve.searching.index_files import IndexFile

Keys = NDArray[np.uint64]
_SETTLING_NS = 3_000_000_000  # File times can be coarse: a second write this soon may not show.


def stored_keys(items: Items) -> Keys:
    """For a cache of ours, from its checksums. No feature is read."""
    records, videos = items.cache.catalogue.records, items.videos
    return _mixed(
        [
            *records["fingerprint"][videos].view(np.uint64).reshape(-1, 4).T,
            records["checksum"][videos],
            items.row_counts,
            *item_spans_seconds(items).view(np.uint64).T,
            *([] if items.tubes is None else [items.tubes.numbers]),
        ]
    )


def content_keys(items: Items, states: list[FileState], opened_ns: int) -> Keys:
    """For shards from other software, which have no checksums, from the rows themselves.

    A shard is read again unless its `states` entry is as before. The cache was opened after
    `opened_ns`.
    """
    shards, records = items.cache.catalogue.shards, items.cache.catalogue.records
    owners = records["shard"][items.videos]
    versions = [
        _number(ascii((shard.path.resolve(), state)).encode())
        for shard, state in zip(shards, states, strict=True)
    ]
    places = _mixed([np.array(versions, np.uint64)[owners], records["position"][items.videos]])
    file = IndexFile.of_keys(items.cache.path)
    earlier = file.read("places", "keys") or [places[:0], places[:0]]
    found, keys = find_keys(earlier[0], places), np.empty(len(items), np.uint64)
    keys[found >= 0] = earlier[1][found[found >= 0]]
    unread = np.flatnonzero(found < 0)
    keys[unread] = [
        _number(block.features[start:stop].data, block.times_seconds[start:stop].data)
        for block in items.select(unread).read_in_parts()
        for start, stop in pairwise(block.offsets.tolist())
    ]
    written_ns = np.array([max(state.modified_ns, state.changed_ns) for state in states])
    is_settled = (written_ns < opened_ns - _SETTLING_NS)[owners]
    if is_settled[unread].any():
        file.write(places=places[is_settled], keys=keys[is_settled])
    return keys


def own_shard_states(cache: FeatureCache) -> list[FileState]:
    """Of the shards that other software wrote, and may write again. Ours never change."""
    return [] if cache.settings else [file_state(shard.path) for shard in cache.catalogue.shards]


def find_keys(known: Keys, wanted: Keys) -> NDArray[np.int64]:
    """Where each of `wanted` is in `known`, or -1."""
    found = np.full(len(wanted), -1)
    if len(known):
        # Sorting both is several times faster than looking each up at random.
        known_order, order = known.argsort(), wanted.argsort()
        found[order] = known_order[known[known_order][:-1].searchsorted(wanted[order])]
        found[known[found] != wanted] = -1
    return found


def _number(*parts: bytes | memoryview) -> int:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8])


def _mixed(columns: Iterable[np.ndarray]) -> Keys:
    """One hash for each row of these integer columns, by SplitMix64's finaliser."""
    keys = np.zeros(1, np.uint64)
    for column in columns:
        keys = keys + column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            keys ^= keys >> np.uint64(shift)
            keys *= np.uint64(factor)
    return keys
