"""Small caches for tests, made without videos or a network."""

from pathlib import Path

import h5py
import numpy as np

from extract.settings import FeatureSettings, Geometry, Preprocessing, Sampling
from extract.store.cache import open_cache
from extract.store.fingerprints import FileState, Source
from extract.store.layout import rows_checksum
from extract.store.writing import Entry, ShardWriter

SETTINGS = FeatureSettings(
    backbone="resnet18",
    weights="random",
    weights_digest="0123456789abcdef",
    layer="fc7",
    preprocessing=Preprocessing(Geometry(32), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    sampling=Sampling(),
    precision="fp32",
)


def make_entry(name, features, *, root="/videos", fingerprint=None, **fields):
    """One frame a second."""
    features = np.ascontiguousarray(features, dtype=np.float16)
    times = np.arange(len(features), dtype=np.float64)
    checksum = rows_checksum([features], times)
    fingerprint = fingerprint or f"{checksum:032x}"
    source = Source(name, Path(root), Path(root, name), FileState(1, 2, 3), fingerprint)
    return Entry(source, times, lambda: [features], checksum, float(len(features)), **fields)


def write_shard(folder, videos, *, settings=SETTINGS, **fields):
    """A shard of ours from {name: features [frames, dim]}."""
    feature_dim = next(iter(videos.values())).shape[1]
    entries = [make_entry(name, features, **fields) for name, features in videos.items()]
    return ShardWriter(folder, settings, feature_dim).write(entries)


def write_own_shard(path, bags, *, storage=None, **replaced):
    """The four datasets alone, as other software would write them."""
    datasets = {
        "features": np.concatenate(list(bags.values())),
        "times": np.concatenate([np.arange(len(rows), dtype=float) for rows in bags.values()]),
        "offsets": np.cumsum([0, *map(len, bags.values())]),
        "videos": np.array(list(bags), dtype=h5py.string_dtype()),
        **replaced,
    }
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            if values is not None:
                file.create_dataset(name, data=values, **(storage or {}))
    return path


def contents(path):
    """{name: (features, times, duration)} as bytes and numbers, to compare whole caches."""
    cache = open_cache(path)
    blocks = (cache.read([index]) for index in range(len(cache.names)))
    return {
        name: (block.features.tobytes(), block.times_seconds.tolist(), duration_seconds)
        for name, block, duration_seconds in zip(
            cache.names, blocks, cache.durations_seconds, strict=True
        )
    }


def flip_byte(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0x10
    path.write_bytes(data)
