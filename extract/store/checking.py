"""Names every fault of a cache, where a reader stops at the first."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from extract.errors import InputError
from extract.store.cache import FeatureCache
from extract.store.catalogue import merge
from extract.store.indexes import read_folder, read_indexes
from extract.store.shards import DamagedShardError


def check_cache(path: str | Path = "features", *, every_video: bool = True) -> list[str]:
    """One message for each shard with a fault, so none for a sound cache.

    Every shard's length and index are checked. Without `every_video`, features are read only in
    the shards that a reader has flagged.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"There is no feature cache at {path}.")
    damaged: list[DamagedShardError] = []
    if path.is_dir():
        indexes = read_folder(path, damaged.append)
    else:
        indexes = read_indexes([path], damaged.append)
    cache = FeatureCache(path, merge(indexes))
    if not cache.catalogue.shards and not damaged:
        raise InputError(f"{path} holds no features: a cache is a folder of .h5 shards.")
    shards = cache.catalogue.records["shard"]
    suspects = np.flatnonzero(np.isin(shards, cache.suspect_shards()))
    by_shard: dict[int, list[InputError]] = defaultdict(list)
    for video, fault in cache.verify(None if every_video else suspects).items():
        by_shard[shards[video]].append(fault)
    return [str(fault) for fault in damaged] + [
        f"{first} Videos with a fault there: {len(rest) + 1:,}." if rest else str(first)
        for first, *rest in by_shard.values()
    ]
